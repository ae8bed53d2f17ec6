//! What the leader tells a node besides its assignment.
//!
//! Invariant: the unlock key is in a manager's briefing only.

use std::net::SocketAddr;

use muster_model::{content::Payload, id::NodeId, node::Role, state::State, trust::Fingerprint};
use muster_pki::{Credentials, trusted_roots, verify};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub node: NodeId,
    /// Absent if it advertises none.
    pub address: Option<SocketAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Briefing {
    /// The node runs a manager if and only if this says so.
    pub role: Role,
    pub managers: Vec<Contact>,
    /// To be trusted in place of those that the node has. The last signs new certificates.
    pub roots: Vec<Payload>,
    /// For a manager under autolock, the bytes of the key that seals its identity.
    pub unlock_key: Option<Payload>,
}

impl Briefing {
    pub(crate) fn of(state: &State, role: Role) -> Self {
        Self {
            role,
            managers: managers(state),
            roots: state.trust().map(|trust| trusted_roots(trust)).unwrap_or_default(),
            unlock_key: state.settings().unlock_key.clone().filter(|_| role == Role::Manager),
        }
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.managers.iter().filter_map(|manager| manager.address).collect()
    }

    /// Whether the node is to renew now: its certificate has another role, or an outgoing root.
    pub fn wants_renewal(&self, credentials: &Credentials) -> bool {
        let newest = self.roots.last().map(|root| Fingerprint::of(root.as_bytes()));
        credentials.certified().is_ok_and(|it| it.subject.role != self.role)
            || (self.roots.len() > 1 && issuer(&credentials.chain, &self.roots) != newest)
    }
}

pub(crate) fn managers(state: &State) -> Vec<Contact> {
    state
        .managers()
        .map(|node| Contact { node: node.id, address: node.description.advertised })
        .collect()
}

/// The one of `roots` that signed the chain's leaf itself, whatever the time is now.
pub(crate) fn issuer(chain: &[Payload], roots: &[Payload]) -> Option<Fingerprint> {
    let (leaf, at) = (chain.get(..1)?, muster_pki::Certified::read(chain).ok()?.expires);
    let signed = |root: &&Payload| verify(leaf, std::slice::from_ref(root), None, at).is_ok();
    roots.iter().rfind(signed).map(|root| Fingerprint::of(root.as_bytes()))
}
