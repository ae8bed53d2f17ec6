//! Changes to backends and peers, as plain records of big-endian numbers. Each goes to every node
//! that shares a network with its subject, so they are most of a session's bytes, and through
//! serde they would take most of its time.
//!
//! Invariant: the records are a format. A new field takes a new protocol version.

use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, BufMut};
use imbl::{OrdMap, ordmap::DiffItem};
use muster_model::{
    assignment::{Backend, BackendRole},
    content::Payload,
    id::{NetworkId, NodeId, TaskId},
    network::Address,
    overlay::{NodeNumber, OverlayEnd, Peer, PublicKey},
    peers::Peers,
    task::Slot,
};
use serde::{Deserialize, Serialize};

/// A part ends with the record that takes it past this.
const PART_BYTES: usize = 32 << 10;

/// A record is an id, a byte of these flags, and what they announce, in this order.
mod flag {
    /// Otherwise the entry goes.
    pub const PRESENT: u8 = 1;

    /// Of a backend: its slot, node and addresses follow. Otherwise only its role changes.
    pub const WHOLE: u8 = 1 << 1;
    pub const SLOT_IS_NODE: u8 = 1 << 2;
    /// The entrance follows, unless it is the first address.
    pub const ENTRANCE: u8 = 1 << 3;
    pub const ENTRANCE_IS_FIRST: u8 = 1 << 4;
    pub const HOSTNAME: u8 = 1 << 5;
    pub const NOT_READY: u8 = 1 << 6;
    pub const SERVING: u8 = 1 << 7;

    /// Of a peer, whose number, address and port follow.
    pub const IPV6: u8 = 1 << 1;
    pub const KEY: u8 = 1 << 2;
}

type Backends = OrdMap<TaskId, Backend>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changes(Payload);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerChanges(Payload);

impl Changes {
    /// In parts of bounded size, and none if nothing differs.
    pub(crate) fn between<'a>(old: &'a Backends, new: &'a Backends) -> impl Iterator<Item = Self> {
        let put = |to: &mut Vec<u8>, item: DiffItem<TaskId, Backend>| match item {
            DiffItem::Update { old: (_, old), new: (id, new) } if is_alike(old, new) => {
                put_head(to, id.bits(), flag::PRESENT | role_flag(new.role));
            }
            DiffItem::Add(id, new) | DiffItem::Update { new: (id, new), .. } => {
                put_backend(to, *id, new);
            }
            DiffItem::Remove(id, _) => put_head(to, id.bits(), 0),
        };
        parts(old.diff(new), put).map(Self)
    }

    /// `None` if they do not fit.
    pub(crate) fn apply(self, to: &mut Backends) -> Option<()> {
        let from = &mut self.0.as_bytes();
        while !from.is_empty() {
            let (id, flags) =
                (TaskId::from_bits(from.try_get_u128().ok()?), from.try_get_u8().ok()?);
            match (flags & flag::PRESENT != 0, flags & flag::WHOLE != 0) {
                (false, _) => drop(to.remove(&id)?),
                (true, false) => to.get_mut(&id)?.role = role(flags),
                (true, true) => drop(to.insert(id, take_backend(from, flags)?)),
            }
        }
        Some(())
    }
}

impl PeerChanges {
    /// In parts of bounded size, and none if nothing differs.
    pub(crate) fn between(old: &Peers, new: &Peers) -> impl Iterator<Item = Self> + use<> {
        let put = |to: &mut Vec<u8>, (node, peer): (NodeId, Option<Peer>)| match peer {
            Some(peer) => put_peer(to, node, peer),
            None => put_head(to, node.bits(), 0),
        };
        parts(new.changes_since(old), put).map(Self)
    }

    /// `None` if a record is cut short.
    pub(crate) fn apply(self, to: &mut Peers) -> Option<()> {
        let from = &mut self.0.as_bytes();
        while !from.is_empty() {
            let (id, flags) =
                (NodeId::from_bits(from.try_get_u128().ok()?), from.try_get_u8().ok()?);
            to.set(
                id,
                if flags & flag::PRESENT != 0 { Some(take_peer(from, flags)?) } else { None },
            );
        }
        Some(())
    }
}

fn parts<T>(
    mut items: impl Iterator<Item = T>,
    put: impl Fn(&mut Vec<u8>, T),
) -> impl Iterator<Item = Payload> {
    const USUAL_BYTES: usize = 1024;
    std::iter::from_fn(move || {
        let (first, mut part) = (items.next()?, Vec::with_capacity(USUAL_BYTES));
        put(&mut part, first);
        while part.len() < PART_BYTES
            && let Some(item) = items.next()
        {
            put(&mut part, item);
        }
        Some(part.into())
    })
}

/// But for the role.
fn is_alike(old: &Backend, new: &Backend) -> bool {
    let Backend { slot, node, addresses, entrance, role: _, hostname } = new;
    (slot, node, addresses, entrance, hostname)
        == (&old.slot, &old.node, &old.addresses, &old.entrance, &old.hostname)
}

fn role_flag(role: BackendRole) -> u8 {
    match role {
        BackendRole::Standby => 0,
        BackendRole::NotReady => flag::NOT_READY,
        BackendRole::Serving => flag::SERVING,
    }
}

fn role(flags: u8) -> BackendRole {
    match flags {
        _ if flags & flag::SERVING != 0 => BackendRole::Serving,
        _ if flags & flag::NOT_READY != 0 => BackendRole::NotReady,
        _ => BackendRole::Standby,
    }
}

fn flag_if(flag: u8, holds: bool) -> u8 {
    flag * u8::from(holds)
}

fn put_head(to: &mut Vec<u8>, id: u128, flags: u8) {
    to.put_u128(id);
    to.put_u8(flags);
}

fn put_backend(to: &mut Vec<u8>, id: TaskId, backend: &Backend) {
    let Backend { slot, node, addresses, entrance, role, hostname } = backend;
    let is_first = entrance.is_some() && entrance.as_ref() == addresses.first();
    let flags = flag::PRESENT
        | flag::WHOLE
        | flag_if(flag::SLOT_IS_NODE, matches!(slot, Slot::Node(_)))
        | flag_if(flag::ENTRANCE, entrance.is_some())
        | flag_if(flag::ENTRANCE_IS_FIRST, is_first)
        | flag_if(flag::HOSTNAME, hostname.is_some())
        | role_flag(*role);
    put_head(to, id.bits(), flags);
    match slot {
        Slot::Number(number) => to.put_u32(*number),
        Slot::Node(node) => to.put_u128(node.bits()),
    }
    to.put_u128(node.bits());
    to.put_u32(addresses.len() as u32);
    for Address { network, ip } in addresses.iter().chain(entrance.as_ref().filter(|_| !is_first)) {
        to.put_u128(network.bits());
        to.put_u32(ip.to_bits());
    }
    if let Some(hostname) = hostname {
        to.put_u32(hostname.len() as u32);
        to.put_slice(hostname.as_bytes());
    }
}

fn take_backend(from: &mut &[u8], flags: u8) -> Option<Backend> {
    let has = |flag: u8| flags & flag != 0;
    let slot = match has(flag::SLOT_IS_NODE) {
        true => Slot::Node(NodeId::from_bits(from.try_get_u128().ok()?)),
        false => Slot::Number(from.try_get_u32().ok()?),
    };
    let (node, count) = (NodeId::from_bits(from.try_get_u128().ok()?), from.try_get_u32().ok()?);
    let mut backend = Backend {
        slot,
        node,
        addresses: Default::default(),
        entrance: None,
        role: role(flags),
        hostname: None,
    };
    for _ in 0..count {
        backend.addresses.push(take_address(from)?);
    }
    if has(flag::ENTRANCE) {
        backend.entrance = Some(match has(flag::ENTRANCE_IS_FIRST) {
            true => *backend.addresses.first()?,
            false => take_address(from)?,
        });
    }
    if has(flag::HOSTNAME) {
        let length = from.try_get_u32().ok()? as usize;
        backend.hostname = Some(str::from_utf8(from.split_off(..length)?).ok()?.to_owned());
    }
    Some(backend)
}

fn take_address(from: &mut &[u8]) -> Option<Address> {
    let network = NetworkId::from_bits(from.try_get_u128().ok()?);
    Some(Address { network, ip: from.try_get_u32().ok()?.into() })
}

fn put_peer(to: &mut Vec<u8>, node: NodeId, Peer { number, end }: Peer) {
    let OverlayEnd { address, key } = end;
    let flags = flag_if(flag::IPV6, address.is_ipv6()) | flag_if(flag::KEY, key.is_some());
    put_head(to, node.bits(), flag::PRESENT | flags);
    to.put_u16(number.0);
    match address.ip() {
        IpAddr::V4(ip) => to.put_u32(ip.to_bits()),
        IpAddr::V6(ip) => to.put_u128(ip.to_bits()),
    }
    to.put_u16(address.port());
    key.iter().for_each(|key| to.put_slice(&key.0));
}

fn take_peer(from: &mut &[u8], flags: u8) -> Option<Peer> {
    let number = NodeNumber(from.try_get_u16().ok()?);
    let ip = match flags & flag::IPV6 {
        0 => IpAddr::V4(from.try_get_u32().ok()?.into()),
        _ => IpAddr::V6(from.try_get_u128().ok()?.into()),
    };
    let address = SocketAddr::new(ip, from.try_get_u16().ok()?);
    let key = match flags & flag::KEY {
        0 => None,
        _ => Some(PublicKey(from.split_off(..32)?.try_into().ok()?)),
    };
    Some(Peer { number, end: OverlayEnd { address, key } })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(network: u128) -> Address {
        Address { network: NetworkId::from_bits(network), ip: [10, 0, 0, 7].into() }
    }

    fn plain() -> Backend {
        Backend {
            slot: Slot::Number(3),
            node: NodeId::from_bits(2),
            addresses: [address(4)].into(),
            entrance: Some(address(4)),
            role: BackendRole::Serving,
            hostname: None,
        }
    }

    fn peer(address: &str, key: Option<PublicKey>) -> Peer {
        Peer { number: NodeNumber(258), end: OverlayEnd { address: address.parse().unwrap(), key } }
    }

    fn backends(all: impl IntoIterator<Item = Backend>) -> Backends {
        (1..).map(TaskId::from_bits).zip(all).collect()
    }

    #[test]
    fn the_records_keep_their_layout() {
        let id = |last: u8| [&[0; 15][..], &[last]].concat();
        let (none, one) = (Backends::new(), backends([plain()]));
        let sent = |old, new| Changes::between(old, new).next().unwrap().0.as_bytes().to_vec();
        let (slot, count, ip) = (vec![0, 0, 0, 3], vec![0, 0, 0, 1], vec![10, 0, 0, 7]);
        assert_eq!(sent(&none, &one), [id(1), vec![0x9b], slot, id(2), count, id(4), ip].concat());
        let unready = backends([Backend { role: BackendRole::NotReady, ..plain() }]);
        assert_eq!(sent(&one, &unready), [id(1), vec![0x41]].concat());
        assert_eq!(sent(&one, &none), [id(1), vec![0]].concat());

        let peers = Peers::from_iter([(NodeId::from_bits(1), peer("198.18.0.1:4789", None))]);
        let sent = PeerChanges::between(&Peers::default(), &peers).next().unwrap();
        assert_eq!(sent.0.as_bytes(), [id(1), vec![1, 1, 2, 198, 18, 0, 1, 0x12, 0xb5]].concat());
    }

    #[test]
    fn every_kind_of_record_arrives_and_one_that_is_cut_short_is_refused() {
        let rare = Backend {
            slot: Slot::Node(NodeId::from_bits(9)),
            addresses: vec![address(4), address(5)].into(),
            entrance: Some(address(5)),
            role: BackendRole::Standby,
            hostname: Some("héte".into()),
            ..plain()
        };
        for one in [
            plain(),
            rare,
            Backend { addresses: [].into_iter().collect(), entrance: None, ..plain() },
        ] {
            let (none, new) = (Backends::new(), backends([one]));
            let Changes(whole) = Changes::between(&none, &new).next().unwrap();
            for length in 1..=whole.as_bytes().len() {
                let (cut, mut to) =
                    (Changes(whole.as_bytes()[..length].to_vec().into()), none.clone());
                let arrived = cut.apply(&mut to).map(|()| to);
                assert_eq!(arrived, (length == whole.as_bytes().len()).then(|| new.clone()));
            }
        }
        let new = Peers::from_iter([(
            NodeId::from_bits(1),
            peer("[fd00::1]:1", Some(PublicKey([7; 32]))),
        )]);
        let PeerChanges(whole) = PeerChanges::between(&Peers::default(), &new).next().unwrap();
        for length in 1..=whole.as_bytes().len() {
            let (cut, mut to) =
                (PeerChanges(whole.as_bytes()[..length].to_vec().into()), Peers::default());
            let arrived = cut.apply(&mut to).map(|()| to);
            assert_eq!(arrived, (length == whole.as_bytes().len()).then(|| new.clone()));
        }
    }

    #[test]
    fn many_changes_go_in_bounded_parts() {
        let (none, many) = (Backends::new(), backends(vec![plain(); 2000]));
        let (parts, mut to) = (Changes::between(&none, &many).collect::<Vec<_>>(), none.clone());
        assert_eq!(parts.len(), 4);
        parts.into_iter().for_each(|part| part.apply(&mut to).unwrap());
        assert_eq!(to, many);
    }
}
