//! The ports on which the host's programs listen.
//!
//! They are read from `/proc`: trying to bind would mistake an outgoing connection for a
//! listener, and for a moment keep the port from its owner.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    net::{Ipv4Addr, Ipv6Addr},
};

use muster_model::spec::Protocol;
use rustix::io::Errno;

use super::is;
use crate::wanted::Port;

const TCP_LISTENING: &str = "0A";
const UDP_UNCONNECTED: &str = "07";

/// An unspecified address stands for all.
#[derive(Default)]
pub struct Listeners(BTreeMap<(Protocol, u16), Vec<Ipv4Addr>>);

impl Listeners {
    pub fn read() -> io::Result<Self> {
        let mut listeners = Self::default();
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            for version in ["", "6"] {
                match File::open(format!("/proc/thread-self/net/{protocol}{version}")) {
                    Err(error) if is(Errno::NOENT, &error) => {}
                    file => listeners.add(protocol, BufReader::new(file?))?,
                }
            }
        }
        Ok(listeners)
    }

    fn add(&mut self, protocol: Protocol, table: impl BufRead) -> io::Result<()> {
        for line in table.lines().skip(1) {
            let line = line?;
            let [_, local, _, state, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                continue;
            };
            match (protocol, state) {
                (Protocol::Tcp, TCP_LISTENING) | (Protocol::Udp, UDP_UNCONNECTED) => {}
                // Listeners come first, and connections may be very many.
                (Protocol::Tcp, _) => break,
                _ => continue,
            }
            if let Some((address, port)) = parse_local(local) {
                self.0.entry((protocol, port)).or_default().push(address);
            }
        }
        Ok(())
    }

    pub fn hold(&self, port: Port) -> bool {
        let mut addresses = self.0.get(&(port.protocol, port.number)).into_iter().flatten();
        addresses.any(|held| held.is_unspecified() || port.address.is_none_or(|a| a == *held))
    }
}

/// An address is printed as 32-bit words in the machine's byte order.
fn parse_local(text: &str) -> Option<(Ipv4Addr, u16)> {
    let (address, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..address.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 16]>::try_from(&bytes[..]).map(Ipv6Addr::from) {
        Ok(Ipv6Addr::UNSPECIFIED) => Ipv4Addr::UNSPECIFIED,
        Ok(address) => address.to_ipv4_mapped()?,
        Err(_) => <[u8; 4]>::try_from(bytes).ok()?.into(),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?))
}
