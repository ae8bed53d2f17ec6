//! Passes stay bounded, and their changes follow the event, however large a service is.

use muster_model::{
    assignment::TaskReport,
    codec,
    command::{Command, NodeChange},
    limits::{LABELS_BYTES_MAX, LISTED_MAX, REPLICAS_MAX},
    node::NodeStatus,
    task::TaskState,
};
use muster_plan::{CHANGES_PER_PASS, Pass, progress::Verdict};
use rand::{SeedableRng, rngs::StdRng};
use serde_json::json;

use crate::cluster::{Cluster, deployment, service, status, web};

#[test]
fn a_huge_service_comes_in_bounded_passes_and_holds_up_no_other() {
    let Cluster { state, now, .. } = Cluster::new(20);
    let rng = &mut StdRng::seed_from_u64(0);
    let mut pass = Pass::new(state, now, rng);
    let services = [service("huge", "ok", 3000, json!({})), service("small", "ok", 3, json!({}))];
    pass.command(deployment(json!({"services": services}))).unwrap();
    let mut planned = pass.finish();
    let [huge, small] = ["huge", "small"].map(|name| planned.state.find_service(name).unwrap().id);
    assert_eq!(planned.state.service_tasks(small).count(), 3);
    assert_eq!(planned.unfinished, [huge].into());
    while !planned.unfinished.is_empty() {
        assert!(planned.changes.len() <= CHANGES_PER_PASS);
        let mut pass = Pass::new(planned.state, now, rng);
        pass.wake(planned.unfinished);
        planned = pass.finish();
    }
    let state = planned.state;
    assert!(state.nodes().all(|node| state.slots(huge).on_node(node.id).wanted == 150));

    let task = state.service_tasks(huge).nth(1234).unwrap().clone();
    let mut pass = Pass::new(state, now, rng);
    let report = TaskReport { task: task.id, status: status(TaskState::Running, now) };
    pass.reports(task.node.unwrap(), vec![report]);
    let changes = pass.finish().changes;
    let [report, event] = &changes[..] else { panic!("{changes:?}") };
    assert!(codec::encode(report).unwrap().len() < 150);
    assert!(codec::encode(event).unwrap().len() < 170);
}

#[test]
fn work_that_does_not_fit_in_a_pass_is_finished_by_the_next() {
    let all_at_once = json!({"update": {"parallelism": 0}});
    let mut cluster = Cluster::new(2);
    for (image, replicas) in [("checked:1", 1100), ("checked:2", 1100), ("checked:2", 50)] {
        cluster.deploy(web(image, replicas, all_at_once.clone()));
        assert_eq!((cluster.wait("web"), cluster.summary("web").ready), (Verdict::Done, replicas));
    }
    cluster.scale("web", 1100);
    cluster.set_status(1, NodeStatus::Down);
    assert_eq!(cluster.spread("web"), [0, 1100]);
    cluster.set_status(1, NodeStatus::Ready);
    let services = vec![cluster.id("web")];
    cluster.command(Command::Remove { services, stacks: Vec::new() }).unwrap();
    cluster.step();
    assert_eq!((cluster.state.tasks().count(), cluster.state.departing_services().count()), (0, 0));
}

#[test]
fn what_adds_up_over_commands_is_bounded_too() {
    let Cluster { state, now, .. } = Cluster::new(1);
    let node = state.nodes().next().unwrap().id;
    let rng = &mut StdRng::seed_from_u64(0);
    let mut pass = Pass::new(state, now, rng);
    let mut deploy = |name, replicas| {
        pass.command(deployment(json!({"services": [service(name, "ok", replicas, json!({}))]})))
    };
    deploy("a", REPLICAS_MAX).unwrap();
    deploy("b", REPLICAS_MAX).unwrap();
    let refusal = deploy("c", 1).unwrap_err().to_string();
    assert!(refusal.contains("2000001 replicas in all"), "{refusal}");
    deploy("b", REPLICAS_MAX - 1).unwrap();
    deploy("c", 1).unwrap();

    let mut label = |key: &str| {
        let set = [(key.to_owned(), "v".repeat(LABELS_BYTES_MAX / 2))].into();
        let change = NodeChange::Labels { set, remove: Default::default() };
        pass.command(Command::Node { node, change })
    };
    label("a").unwrap();
    label("a").unwrap();
    assert!(label("b").unwrap_err().to_string().contains("bytes of labels"));

    let options: serde_json::Value = (0..600).map(|n| (n.to_string(), "")).collect();
    let idle = deployment(json!({"networks": [{"name": "net", "options": options}]}));
    let warnings = pass.command(idle).unwrap().warnings;
    assert_eq!(warnings[LISTED_MAX..], ["100 more warnings are not shown"]);
}
