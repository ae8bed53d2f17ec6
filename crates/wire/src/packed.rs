//! Changes to backends and peers, without field names and with ids as numbers. Each goes to every
//! node that shares a network with its subject, so they are most of a session's bytes.
//!
//! Invariant: the order of each tuple is a format. A new field takes a new protocol version.

use std::net::{Ipv4Addr, SocketAddr};

use imbl::{OrdMap, ordmap::DiffItem};
use muster_model::{
    assignment::{Backend, BackendRole},
    id::{NetworkId, NodeId, TaskId},
    network::Address,
    overlay::{NodeNumber, OverlayEnd, Peer, PublicKey},
    peers::Peers,
    task::Slot,
};
use serde::{Deserialize, Serialize};

const CHANGES_MAX: usize = 1024;

type Backends = OrdMap<TaskId, Backend>;

/// Those that are set whole, those of which only the role changes, and those that go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes(Vec<(u128, Packed)>, Vec<(u128, BackendRole)>, Vec<u128>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Packed(Slot, u128, Vec<(u128, u32)>, Option<(u128, u32)>, BackendRole, Option<String>);

impl Changes {
    /// In parts of bounded size, and none if nothing differs.
    pub(crate) fn between(old: &Backends, new: &Backends) -> Vec<Self> {
        let mut parts = Vec::new();
        for (count, item) in old.diff(new).enumerate() {
            parts.extend(count.is_multiple_of(CHANGES_MAX).then(Self::default));
            let Some(Self(whole, roles, gone)) = parts.last_mut() else { continue };
            match item {
                DiffItem::Update { old: (_, old), new: (id, new) } if is_alike(old, new) => {
                    roles.push((id.bits(), new.role));
                }
                DiffItem::Add(id, new) | DiffItem::Update { new: (id, new), .. } => {
                    whole.push((id.bits(), new.into()));
                }
                DiffItem::Remove(id, _) => gone.push(id.bits()),
            }
        }
        parts
    }

    /// `None` if they do not fit.
    pub(crate) fn apply(self, to: &mut Backends) -> Option<()> {
        let Self(whole, roles, gone) = self;
        for (id, backend) in whole {
            to.insert(TaskId::from_bits(id), backend.into());
        }
        for (id, role) in roles {
            to.get_mut(&TaskId::from_bits(id))?.role = role;
        }
        gone.into_iter().try_for_each(|id| to.remove(&TaskId::from_bits(id)).map(drop))
    }
}

/// Those that are set, and those that go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerChanges(Vec<(u128, u16, SocketAddr, Option<PublicKey>)>, Vec<u128>);

impl PeerChanges {
    /// In parts of bounded size, and none if nothing differs.
    pub(crate) fn between(old: &Peers, new: &Peers) -> impl Iterator<Item = Self> + use<> {
        let mut changes = new.changes_since(old).peekable();
        std::iter::from_fn(move || {
            changes.peek()?;
            let mut part = Self::default();
            for (node, peer) in changes.by_ref().take(CHANGES_MAX) {
                match peer {
                    Some(Peer { number, end: OverlayEnd { address, key } }) => {
                        part.0.push((node.bits(), number.0, address, key));
                    }
                    None => part.1.push(node.bits()),
                }
            }
            Some(part)
        })
    }

    pub(crate) fn apply(self, to: &mut Peers) {
        for (node, number, address, key) in self.0 {
            let peer = Peer { number: NodeNumber(number), end: OverlayEnd { address, key } };
            to.set(NodeId::from_bits(node), Some(peer));
        }
        self.1.into_iter().for_each(|node| to.set(NodeId::from_bits(node), None));
    }
}

/// But for the role.
fn is_alike(old: &Backend, new: &Backend) -> bool {
    let Backend { slot, node, addresses, entrance, role: _, hostname } = new;
    (slot, node, addresses, entrance, hostname)
        == (&old.slot, &old.node, &old.addresses, &old.entrance, &old.hostname)
}

impl From<&Backend> for Packed {
    fn from(Backend { slot, node, addresses, entrance, role, hostname }: &Backend) -> Self {
        let pack = |Address { network, ip }: &Address| (network.bits(), ip.to_bits());
        let (addresses, entrance) = (addresses.iter().map(pack), entrance.as_ref().map(pack));
        Self(*slot, node.bits(), addresses.collect(), entrance, *role, hostname.clone())
    }
}

impl From<Packed> for Backend {
    fn from(Packed(slot, node, addresses, entrance, role, hostname): Packed) -> Self {
        let unpack = |(network, ip)| Address {
            network: NetworkId::from_bits(network),
            ip: Ipv4Addr::from_bits(ip),
        };
        let (node, entrance) = (NodeId::from_bits(node), entrance.map(unpack));
        let addresses = addresses.into_iter().map(unpack).collect();
        Self { slot, node, addresses, entrance, role, hostname }
    }
}
