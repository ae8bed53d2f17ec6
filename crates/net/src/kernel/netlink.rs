//! Requests and replies on a netlink socket.
//!
//! Replies are read attribute by attribute and not decoded whole, so that one which a newer kernel
//! has added or changed cannot fail a request that has no use for it.

use std::{io, time::Duration};

use netlink_packet_core::{
    Emitable, NLM_F_ACK, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NlasIterator,
};
use netlink_sys::Socket;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

const HEADER_BYTES: usize = 16;

/// The most that the kernel puts in one datagram of a dump.
const REPLY_BYTES_MAX: usize = 32 * 1024;

/// The kernel answers at once, unless it is stuck.
const REPLY_WAIT_MAX: Duration = Duration::from_secs(30);

/// Acts in the namespace where it was opened, whichever thread uses it.
pub struct Netlink {
    socket: Socket,
    sequence: u32,
    reply: Vec<u8>,
}

impl Netlink {
    pub fn open(protocol: isize) -> io::Result<Self> {
        let socket = Socket::new(protocol)?;
        set_socket_timeout(&socket, Timeout::Recv, Some(REPLY_WAIT_MAX))?;
        Ok(Self { socket, sequence: 0, reply: Vec::with_capacity(REPLY_BYTES_MAX) })
    }

    /// Sends one message, and gives the body of each reply to `each`.
    pub fn request(
        &mut self,
        kind: u16,
        flags: u16,
        body: &[u8],
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let mut message = [&[0; HEADER_BYTES], body].concat();
        let length = u32::try_from(message.len()).map_err(io::Error::other)?;
        let mut header = NetlinkBuffer::new(&mut message[..]);
        header.set_length(length);
        header.set_message_type(kind);
        header.set_flags(flags | NLM_F_REQUEST | NLM_F_ACK);
        header.set_sequence_number(self.sequence);
        self.socket.send(&message, 0)?;

        loop {
            self.reply.clear();
            match self.socket.recv(&mut self.reply, 0) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            };
            let mut rest = &self.reply[..];
            while !rest.is_empty() {
                let reply = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                rest = rest.get((reply.length() as usize).next_multiple_of(4)..).unwrap_or(&[]);
                if reply.sequence_number() != self.sequence {
                    continue;
                }
                if !matches!(reply.message_type(), NLMSG_ERROR | NLMSG_DONE) {
                    each(reply.payload());
                    continue;
                }
                return match reply.payload().first_chunk().map_or(0, |b| i32::from_ne_bytes(*b)) {
                    0.. => Ok(()),
                    code => Err(io::Error::from_raw_os_error(-code)),
                };
            }
        }
    }
}

pub fn bytes_of(value: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; value.buffer_len()];
    value.emit(&mut bytes);
    bytes
}

pub fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let mut found = NlasIterator::new(attributes).map_while(Result::ok);
    let attribute = found.find(|attribute| attribute.kind() == kind)?;
    let length = usize::from(attribute.length());
    attribute.into_inner().get(4..length)
}

pub fn fixed<const N: usize>(attributes: &[u8], kind: u16) -> Option<[u8; N]> {
    attribute(attributes, kind)?.try_into().ok()
}

/// A string attribute, without the zero that ends it.
pub fn text(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    attribute(attributes, kind)?.split(|&byte| byte == 0).next()
}
