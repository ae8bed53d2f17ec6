//! What a node's silence does to its tasks.

use muster_model::{
    assignment::BackendRole,
    node::{NodeStatus, Silence, SilenceCause},
    time::Span,
};
use muster_plan::progress::task_reason;
use serde_json::json;

use crate::cluster::{Cluster, node, web};

fn silence(cluster: &mut Cluster, seconds: u64, cause: SilenceCause) {
    let silence = Silence { passed: Span::from_secs(seconds), cause };
    cluster.pass(|pass| pass.set_silence(node(2), silence)).unwrap();
    cluster.run(1000);
}

#[test]
fn a_task_is_replaced_once_its_services_limit_is_passed() {
    use SilenceCause::{Doubted, Restart, Unknown};
    for (lost_after, passed, cause, spread, reason) in [
        (None, 3, Unknown, [1, 1], ""),
        (None, 10, Unknown, [2, 0], "is down"),
        (None, 3, Doubted, [1, 1], "one node at a time"),
        (None, 0, Restart, [1, 1], ""),
        (Some("30s"), 10, Unknown, [1, 1], "silent for 30s"),
        (Some("30s"), 30, Unknown, [2, 0], "is down"),
        (Some("5s"), 3, Unknown, [1, 1], ""),
        (Some("5s"), 5, Unknown, [2, 0], "is down"),
    ] {
        let mut cluster = Cluster::new(2);
        cluster.up(web("ok", 2, json!({"task": {"placement": {"lost_after": lost_after}}})));
        let task = cluster.state.node_tasks(node(2)).next().unwrap().id;
        silence(&mut cluster, passed, cause);
        let case = format!("{lost_after:?} {passed} {cause:?}");
        assert_eq!(cluster.spread("web"), spread, "{case}");
        assert_eq!(cluster.summary("web").ready, 2, "{case}");
        let said = task_reason(&cluster.state, cluster.state.task(task).unwrap());
        let said = said.unwrap_or_default();
        assert!(said.contains(reason) && said.is_empty() == reason.is_empty(), "{case}: {said}");

        silence(&mut cluster, 0, Unknown);
        assert_eq!(cluster.state.tasks().filter(|task| !task.has_ended()).count(), 2, "{case}");
    }
}

#[test]
fn a_silent_node_leaves_balancing_unless_that_leaves_none() {
    let mut cluster = Cluster::new(2);
    cluster.up(web("ok", 2, json!({"endpoint": {"ports": [{"target": 80}]}})));
    for (first, second, serving) in [
        (NodeStatus::Ready, NodeStatus::Suspect, vec![node(1)]),
        (NodeStatus::Suspect, NodeStatus::Suspect, vec![node(1), node(2)]),
        (NodeStatus::Suspect, NodeStatus::Ready, vec![node(2)]),
        (NodeStatus::Ready, NodeStatus::Ready, vec![node(1), node(2)]),
    ] {
        cluster.set_status(1, first);
        cluster.set_status(2, second);
        let endpoint = &cluster.assignments.get(node(1)).unwrap().endpoints[&cluster.id("web")];
        let backends = endpoint.backends.values().filter(|it| it.role == BackendRole::Serving);
        let mut nodes: Vec<_> = backends.map(|backend| backend.node).collect();
        nodes.sort();
        assert_eq!(nodes, serving, "{first:?} {second:?}");
    }
}

#[test]
fn a_node_that_restarts_gets_no_new_task() {
    let mut cluster = Cluster::new(2);
    silence(&mut cluster, 0, SilenceCause::Restart);
    cluster.up(web("ok", 2, json!({})));
    assert_eq!(cluster.spread("web"), [2, 0]);
}
