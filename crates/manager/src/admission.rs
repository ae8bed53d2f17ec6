//! Who may call a node, of those whose certificate is good.
//!
//! Invariant: a caller is refused as removed only on the record of its removal, never
//! because this manager, which may be behind, has not heard of it.

use muster_model::{node::Role, state::State, time::Span};
use muster_store::Status;
use muster_wire::{Access, Peer, Refusal};

use crate::Briefing;

/// A certificate gives its times in whole seconds.
const ROUNDING: Span = Span::from_secs(2);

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
        // Promoted once more, if its certificate is from after the demotion. That matters
        // only while no leader is heard.
        (Some(node), Status::Unavailable(_)) => {
            node.demoted.is_some_and(|demoted| demoted < peer.issued + ROUNDING)
                && node.certificate.is_none_or(|recorded| recorded.key != peer.key)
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

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use muster_model::{
        change::Change, cluster::Removal, id::NodeId, time::Timestamp, trust::Fingerprint,
    };
    use muster_store::{StoreError, Term};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manager_that_may_be_behind_admits_a_manager_that_it_has_not_heard_of() {
        let (node, at) = (NodeId::from_bits(1), Timestamp::default());
        let known = |role, demoted: Option<Timestamp>, key| {
            let key = Fingerprint([key; 32]);
            let node = json!({
                "id": node, "role": role, "availability": "active", "status": "ready",
                "status_since": at, "joined": at, "demoted": demoted,
                "certificate": {"key": key, "root": key, "role": role, "expires": at},
                "description": {"name": "n", "hostname": "n", "platform": "linux", "cpus": 1,
                    "memory": 1, "drivers": [], "volume_drivers": [], "version": ""},
            });
            Change::PutNode(serde_json::from_value(node).unwrap())
        };
        let statuses = [
            Status::Leading(Term(1)),
            Status::Following { leader: node, heard: Instant::now() },
            Status::Unavailable(StoreError::NotLeader),
        ];
        let address = ([127, 0, 0, 1], 1).into();
        let peer =
            Peer { node, role: Role::Manager, key: Fingerprint([1; 32]), issued: at, address };
        let removal = Change::PutRemoval { node, removal: Removal { managed: true, at } };
        for (change, as_manager, as_node) in [
            (known(Role::Manager, None, 1), [true, true, true], true),
            (Change::DeleteNode(node), [false, true, true], true),
            (known(Role::Worker, None, 2), [false, true, true], true),
            (known(Role::Worker, Some(at), 1), [false, false, false], true),
            (known(Role::Worker, Some(at), 2), [false, false, true], true),
            (known(Role::Worker, Some(at + ROUNDING), 2), [false, false, false], true),
            (removal, [false, false, false], false),
        ] {
            let mut state = State::default();
            state.apply(&change);
            let admits = |access| {
                statuses.each_ref().map(|it| on_manager(&state, it, &peer, access).is_ok())
            };
            assert_eq!(admits(Access::Managers), as_manager, "{change:?}");
            assert_eq!(admits(Access::Nodes), [as_node; 3], "{change:?}");
        }
    }
}
