//! The stored shape of changes, and changes that find nothing to change.

use serde_json::json;

use super::*;
use crate::{change::Change, codec};

const ID: &str = "0000000000000000000000001";
const TIME: &str = "2026-01-01T00:00:00Z";

/// A name that changes here is a change of the format on disk.
fn changes() -> Vec<Change> {
    let spec = json!({"name": "web", "task": {"image": {"reference": "web"}}});
    let slot = json!({"number": 1});
    let restarts = json!({
        "revision": 1, "last_task": ID, "last_end": TIME, "streak": 1, "streak_began": TIME,
        "attempts": 1, "not_before": TIME,
    });
    let changes = json!([
        {"put_cluster": {"id": ID, "epoch": 1, "feature_version": 1, "created": TIME}},
        {"put_network": {"id": ID, "spec": {"name": "net"}, "subnets": [], "created": TIME}},
        {"put_content": {
            "id": ID, "version": 1, "created": TIME,
            "spec": {"kind": "secret", "name": "key", "data": "AAAA"},
        }},
        {"put_revision": {"service": ID, "number": 1, "spec": spec, "created": TIME}},
        {"put_service": {
            "id": ID, "spec": spec, "version": 1, "revision": 1, "created": TIME, "updated": TIME,
        }},
        {"put_rollout": {"service": ID, "rollout": {
            "number": 1, "phase": "rolling_back", "started": TIME, "slots": 1, "watch_until": TIME,
            "failure": {"at": TIME, "cause": {"deadline": "1m0s"}},
        }}},
        {"put_logins": {"service": ID, "logins": {"docker.io": {"registry_token": "AAAA"}}}},
        {"put_slot": {"service": ID, "slot": slot, "record": {
            "revision": 1, "restarts": restarts, "step": {"rollout": 1, "phase": "replacing"},
        }}},
        {"put_task": {
            "id": ID, "service": ID, "slot": slot, "revision": 1, "desired": "ready", "status": {},
            "reason": {"no_node_fits": {"ruled_out": [["down", 1]]}}, "created": TIME,
        }},
        {"place_task": {"task": ID, "at": TIME, "placing": {
            "node": ID, "addresses": [{"network": ID, "ip": "192.0.2.2"}],
        }}},
        {"direct_task": {"task": ID, "desired": "running", "reason": "new_slot"}},
        {"report_task": {"task": ID, "status": {"state": "running", "ready": true}, "at": TIME}},
        {"move_cursor": {"network": ID, "ip": "192.0.2.2"}},
        {"retire_network": ID},
        {"retire_content": ID},
        {"delete_service": ID},
        {"delete_slot": {"service": ID, "slot": slot}},
        {"delete_task": ID},
        {"delete_revision": {"service": ID, "number": 1}},
        {"delete_network": ID},
        {"delete_content": ID},
        {"delete_node": ID},
    ]);
    serde_json::from_value(changes).unwrap()
}

#[test]
fn any_order_of_changes_gives_a_state_that_its_snapshot_rebuilds() {
    let changes = changes();
    // Each stride visits the changes in another order, and twice over.
    for stride in [1, 3, 5, 7, changes.len() - 1] {
        let mut state = State::default();
        for step in 0..2 * changes.len() {
            state.apply(&changes[step * stride % changes.len()]);
            let mut rebuilt = State::default();
            for change in state.snapshot() {
                rebuilt.apply(&codec::decode(&codec::encode(&change).unwrap()).unwrap());
            }
            assert_eq!(rebuilt, state, "stride {stride}, step {step}");
        }
    }
}

#[test]
fn deleting_everything_leaves_no_index_entry() {
    let mut state = State::default();
    changes().iter().skip(1).for_each(|change| state.apply(change));
    assert_eq!(state, State { sequence: changes().len() as u64 - 1, ..State::default() });
}
