//! Makes the kernel forget flows, so that their next packet meets the rules afresh.

use std::{io, net::SocketAddrV4};

use netlink_packet_core::{DefaultNla, NLA_F_NESTED, NLM_F_DUMP};
use netlink_sys::protocols::NETLINK_NETFILTER;
use rustix::io::Errno;

use super::{
    netlink::{Netlink, attribute, bytes_of, fixed},
    tolerate,
};

const GET: u16 = 1 << 8 | 1;
const DELETE: u16 = 1 << 8 | 2;
const IPV4_HEADER: [u8; 4] = [2, 0, 0, 0];
const TUPLE_ORIGINAL: u16 = 1;
const TUPLE_REPLY: u16 = 2;
const TUPLE_IP: u16 = 1;
const TUPLE_PROTOCOL: u16 = 2;
const PROTOCOL_NUMBER: u16 = 1;
const UDP: u8 = 17;

/// A flow, before and after its addresses were translated.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub udp: bool,
    pub source: SocketAddrV4,
    pub destination: SocketAddrV4,
    pub new_source: SocketAddrV4,
    pub new_destination: SocketAddrV4,
}

/// Acts in the calling thread's namespace.
pub fn forget(stale: impl Fn(&Flow) -> bool) -> io::Result<()> {
    let mut netlink = Netlink::open(NETLINK_NETFILTER)?;
    let mut tuples = Vec::new();
    netlink.request(GET, NLM_F_DUMP, &IPV4_HEADER, |reply| {
        let found = parse(reply).filter(|(flow, _)| stale(flow));
        tuples.extend(found.map(|(_, tuple)| tuple.to_vec()));
    })?;
    for tuple in tuples {
        let tuple = bytes_of(&DefaultNla::new(TUPLE_ORIGINAL | NLA_F_NESTED, tuple));
        let body = [&IPV4_HEADER, &tuple[..]].concat();
        tolerate(Errno::NOENT, netlink.request(DELETE, 0, &body, |_| {}))?;
    }
    Ok(())
}

/// Returns the flow, and the tuple by which the kernel knows it.
fn parse(reply: &[u8]) -> Option<(Flow, &[u8])> {
    let original = attribute(reply.get(4..)?, TUPLE_ORIGINAL)?;
    let [source, destination] = ends(original)?;
    let [new_destination, new_source] = ends(attribute(&reply[4..], TUPLE_REPLY)?)?;
    let udp = fixed(attribute(original, TUPLE_PROTOCOL)?, PROTOCOL_NUMBER) == Some([UDP]);
    Some((Flow { udp, source, destination, new_source, new_destination }, original))
}

/// Source and destination: addresses are attributes 1 and 2, ports 2 and 3.
fn ends(tuple: &[u8]) -> Option<[SocketAddrV4; 2]> {
    let (addresses, ports) = (attribute(tuple, TUPLE_IP)?, attribute(tuple, TUPLE_PROTOCOL)?);
    let end = |kind| {
        let port = fixed(ports, kind + 1).map_or(0, u16::from_be_bytes);
        Some(SocketAddrV4::new(fixed::<4>(addresses, kind)?.into(), port))
    };
    Some([end(1)?, end(2)?])
}
