//! Who may call a node, of those whose certificate is good.
//!
//! Invariant: a caller is refused as removed only on the record of its removal, never
//! because this manager, which may be behind, has not heard of it.

use muster_model::{node::Role, state::State};
use muster_store::Status;
use muster_wire::{Access, Peer, Refusal};

use crate::Briefing;

pub(crate) fn on_manager(
    state: &State,
    status: &Status,
    peer: &Peer,
    access: Access,
) -> Result<(), Refusal> {
    if state.removals().contains_key(&peer.node) {
        return Err(Refusal::Removed);
    }
    let manages = match (state.node(peer.node), status) {
        _ if access != Access::Managers => true,
        (Some(node), _) if node.role == Role::Manager => true,
        (_, Status::Leading(_)) => false,
        // Its manager's certificate is news to this manager, and it may be the leader.
        (None, _) => true,
        (Some(node), _) if node.demoted.is_none() => true,
        // Promoted once more, perhaps. That matters only while no leader is heard.
        (Some(node), Status::Unavailable(_)) => {
            node.certificate.is_none_or(|recorded| recorded.key != peer.key)
        }
        (Some(_), _) => false,
    };
    manages.then_some(()).ok_or(Refusal::WrongRole)
}

/// Until its first briefing, a worker goes by the certificate alone.
pub(crate) fn on_worker(
    briefing: Option<&Briefing>,
    peer: &Peer,
    access: Access,
) -> Result<(), Refusal> {
    let listed = |briefing: &Briefing| briefing.managers.iter().any(|it| it.node == peer.node);
    let admitted = access != Access::Managers || briefing.is_none_or(listed);
    admitted.then_some(()).ok_or(Refusal::WrongRole)
}
