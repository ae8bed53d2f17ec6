//! Nodes' roles and removal, and the cluster's feature version.

use muster_model::{
    command::{Action, Command, NodeChange, Outcome},
    id::CommandId,
    node::{NodeStatus, Role},
    state::{FEATURE_VERSION, State},
    time::Span,
};
use serde_json::json;

use crate::cluster::{Cluster, actions, node, service, web};

const DEMOTE: NodeChange = NodeChange::Role(Role::Worker);

fn change(number: u128, change: NodeChange) -> Command {
    Command::Node { node: node(number), change }
}

#[test]
fn a_node_is_removed_when_it_is_a_worker_and_down_or_by_force() {
    for (manager, status, force, refusal) in [
        (true, NodeStatus::Down, false, Some("demote n2")),
        (false, NodeStatus::Suspect, false, Some("--force")),
        (false, NodeStatus::Down, false, None),
        (true, NodeStatus::Ready, true, None),
    ] {
        let mut cluster = Cluster::new(2);
        let global = service("agent", "ok", 0, json!({"mode": "global"}));
        cluster.up(json!({"services": [service("web", "ok", 2, json!({})), global]}));
        if !manager {
            cluster.command(change(2, DEMOTE)).unwrap();
        }
        cluster.set_status(2, status);
        let remove = change(2, NodeChange::Remove { force });
        if let Some(refusal) = refusal {
            assert!(cluster.refused(remove).contains(refusal));
            continue;
        }
        cluster.command(remove).unwrap();
        cluster.run(1000);
        assert_eq!((cluster.summary("web").ready, cluster.summary("agent").desired), (2, 1));
        assert!(cluster.state.node_tasks(node(2)).all(|task| task.has_ended()));
        assert!(cluster.state.removals()[&node(2)].managed);
        for last in [DEMOTE, NodeChange::Remove { force: true }] {
            assert!(cluster.refused(change(1, last)).contains("last manager"));
        }
    }
}

#[test]
fn a_down_worker_is_retired_after_days_unless_a_sticky_slot_waits() {
    for (sticky, days, stays) in [(false, 2, true), (false, 4, false), (true, 4, true)] {
        let mut cluster = Cluster::new(2);
        cluster.command(change(2, DEMOTE)).unwrap();
        cluster.up(web("ok", 2, json!({"task": {"placement": {"sticky": sticky}}})));
        cluster.set_status(2, NodeStatus::Down);
        cluster.now = cluster.now + Span::from_secs(days * 24 * 3600);
        cluster.pass(|pass| pass.retire_workers());
        assert_eq!(cluster.state.node(node(2)).is_some(), stays, "{sticky} {days}");
    }
}

#[test]
fn labels_are_checked_and_move_tasks() {
    let mut cluster = Cluster::new(2);
    let label = |key: &str| {
        change(2, NodeChange::Labels { set: [(key.into(), "a".into())].into(), remove: [].into() })
    };
    cluster.up(web(
        "ok",
        1,
        json!({"task": {"placement": {"constraints": ["node.labels.zone==a"]}}}),
    ));
    assert!(cluster.refused(label("a\nb")).contains("node n2"));
    assert_eq!(actions(&cluster.command(label("zone")).unwrap()), [Action::Update]);
    assert_eq!(actions(&cluster.command(label("zone")).unwrap()), [Action::Unchanged]);
    assert_eq!(cluster.spread("web"), [0, 1]);
}

#[test]
fn the_feature_version_rises_with_the_last_manager_and_then_bars_older_ones() {
    let (mut cluster, next) = (Cluster::new(3), FEATURE_VERSION + 1);
    let version = |cluster: &Cluster| cluster.state.cluster().unwrap().feature_version;
    cluster.command(change(3, DEMOTE)).unwrap();
    cluster.join(1, json!({"feature_version": next}));
    assert_eq!(version(&cluster), FEATURE_VERSION);
    cluster.join(2, json!({"feature_version": next}));
    assert_eq!(version(&cluster), next);
    assert!(cluster.refused(change(3, NodeChange::Role(Role::Manager))).contains("upgrade"));
}

#[test]
fn receipts_are_bounded_and_a_snapshot_keeps_them() {
    let mut cluster = Cluster::new(2);
    cluster.command(change(2, NodeChange::Remove { force: true })).unwrap();
    cluster.pass(|pass| {
        (0..1030).for_each(|id| pass.keep_receipt(CommandId::from_bits(id), Outcome::default()));
    });
    let state = &cluster.state;
    assert_eq!(state.receipts().len(), 1024);
    assert!(state.receipts_forgotten() < state.receipt(CommandId::from_bits(6)).unwrap().sequence);
    let mut copy = State::default();
    state.snapshot().for_each(|change| copy.apply(&change));
    assert!(copy == *state);
}
