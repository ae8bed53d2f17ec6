//! The stored shape of changes, and changes that find nothing to change.

use serde_json::json;

use super::*;
use crate::{
    change::Change,
    codec,
    event::{Event, EventBatch},
};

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

#[test]
fn reservations_are_summed_whichever_of_a_task_and_its_revision_comes_first() {
    let task = json!({"resources": {"reservations": {"cpus": 3, "memory": 5}}});
    let spec = json!({"name": "web", "task": task});
    let revision = json!({"service": ID, "number": 1, "spec": spec, "created": TIME});
    let changes = changes();
    let is_task = |it: &&Change| matches!(it, Change::PutTask(_) | Change::PlaceTask { .. });
    let node = NodeId::from_bits(1);
    for at in 0..3 {
        let mut steps: Vec<_> = changes.iter().filter(is_task).cloned().collect();
        steps.insert(at, Change::PutRevision(serde_json::from_value(revision.clone()).unwrap()));
        let mut state = State::default();
        steps.iter().for_each(|change| state.apply(change));
        assert_eq!(state.reserved(node), Reserved { nano_cpus: 3, memory_bytes: 5 });
        let (service, number) = (ServiceId::from_bits(1), RevisionNumber(1));
        for end in
            [Change::DeleteTask(TaskId::from_bits(1)), Change::DeleteRevision { service, number }]
        {
            let mut state = state.clone();
            state.apply(&end);
            assert_eq!(state.reserved(node), Reserved::default());
        }
    }
}

#[test]
fn events_are_kept_and_forgotten_one_by_one_whatever_their_batches() {
    let (mut state, mut kept) = (State::default(), 1..1);
    for (count, keep_from) in [(3, 0), (1, 2), (4, 0), (2, 6), (1, 9), (5, 14)] {
        let (first, at) = (kept.end, Timestamp::default());
        let events = (first..first + count).map(|epoch| Arc::new(Event::Restored { epoch }));
        state.apply(&Change::AddEvents(EventBatch {
            first,
            at,
            events: events.collect(),
            keep_from,
        }));
        kept = kept.start.max(keep_from)..first + count;
        let events = state.events();
        assert_eq!((events.forgotten(), events.last()), (kept.start - 1, kept.end - 1));
        for seen in 0..=kept.end {
            let later = kept.clone().filter(|number| *number > seen);
            let found = events.after(seen).map(|(number, _, event)| (number, event.clone()));
            assert!(found.eq(later.map(|epoch| (epoch, Event::Restored { epoch }))));
        }
        let mut rebuilt = State::default();
        state.snapshot().for_each(|change| rebuilt.apply(&change));
        assert_eq!(rebuilt, state);
    }
}

#[test]
fn a_receipt_is_found_by_its_command_until_it_is_forgotten() {
    let mut state = State::default();
    for (sequence, command) in [(1, 9), (2, 4), (3, 6)] {
        let (command, at, outcome) =
            (CommandId::from_bits(command), Timestamp::default(), Default::default());
        state.apply(&Change::PutReceipt(Arc::new(Receipt { command, sequence, at, outcome })));
    }
    state.apply(&Change::ForgetReceipts { through: 2 });
    let found = [4, 5, 6, 9].map(|bits| Some(state.receipt(CommandId::from_bits(bits))?.sequence));
    assert_eq!(found, [None, None, Some(3), None]);
}

#[test]
fn a_task_is_found_on_a_node_whose_name_is_a_number() {
    let node = json!({
        "id": ID, "role": "worker", "availability": "active", "status": "ready",
        "status_since": TIME, "joined": TIME,
        "description": {
            "name": "101", "hostname": "101", "platform": "linux/amd64", "cpus": 1, "memory": 1,
            "drivers": [], "volume_drivers": [], "version": "1",
        },
    });
    let mut state = State::default();
    let is_wanted = |it: &&Change| matches!(it, Change::PutService(_) | Change::PutTask(_));
    changes().iter().filter(is_wanted).for_each(|change| state.apply(change));
    state.apply(&Change::PutNode(serde_json::from_value(node).unwrap()));
    let (task, slot) = (TaskId::from_bits(1), crate::task::Slot::Node(NodeId::from_bits(1)));
    assert_eq!(state.find_task("web.1").unwrap().id, task);
    state.apply(&Change::ReslotTask { task, slot });
    assert_eq!(state.find_task("web.101").unwrap().id, task);
}
