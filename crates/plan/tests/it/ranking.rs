//! The order of nodes that is kept between passes, against one worked out anew for every task.

use std::collections::BTreeMap;

use muster_model::{
    change::Change,
    command::{Command, NodeChange},
    id::NodeId,
    node::{Availability, Node, NodeStatus},
    reason::{Filter, Reason},
    spec::ServiceSpec,
    state::State,
    task::{Task, TaskState},
};
use muster_plan::Pass;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::cluster::{Cluster, deployment, node, service};

/// Enough for a service to get a ranking of its own.
const NODES: u128 = 22;

fn cluster() -> Cluster {
    let mut cluster = Cluster::new(0);
    for number in 1..=NODES {
        let disk = if number % 8 == 0 { "hdd" } else { "ssd" };
        let labels = json!({"zone": format!("z{}", number % 3), "rack": format!("r{}", number % 5), "disk": disk});
        cluster.join(number, json!({"labels": labels}));
    }
    cluster
}

/// Each kind has its own rules.
fn stack(kind: usize, replicas: u32) -> Value {
    let (zone, rack, ssd) = ("node.labels.zone", "node.labels.rack", "node.labels.disk==ssd");
    let placement = match kind % 4 {
        0 => json!({}),
        1 => json!({"spread": [zone, rack]}),
        2 => json!({"constraints": [ssd]}),
        _ => json!({"constraints": [ssd], "spread": [zone]}),
    };
    let task = json!({"task": {"placement": placement, "network": "none"}});
    json!({"services": [service(&format!("s{kind}"), "ok", replicas, task)]})
}

fn label<'a>(node: &'a Node, key: &str) -> &'a str {
    let key = key.trim_start_matches("node.labels.");
    node.labels.get(key).or(node.description.labels.get(key)).unwrap()
}

fn suits(node: &Node, spec: &ServiceSpec) -> bool {
    (node.status, node.availability) == (NodeStatus::Ready, Availability::Active)
        && (spec.task.placement.constraints.is_empty() || label(node, "disk") == "ssd")
}

fn plain_choice(state: &State, task: &Task) -> Option<NodeId> {
    let spec = &state.revision_of(task).unwrap().spec;
    let wanted: Vec<_> = state.tasks().filter(|it| it.is_wanted() && !it.has_ended()).collect();
    let load = |nodes: &[&Node]| {
        let here = || wanted.iter().filter(|it| nodes.iter().any(|node| it.node == Some(node.id)));
        (here().filter(|it| it.service == task.service).count(), here().count())
    };
    let mut nodes: Vec<&Node> = state.nodes().map(|node| &**node).collect();
    for key in &spec.task.placement.spread {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        nodes.into_iter().for_each(|node| groups.entry(label(node, key)).or_default().push(node));
        let open = groups.into_values().filter(|group| group.iter().any(|it| suits(it, spec)));
        nodes = open.min_by_key(|group| load(group))?;
    }
    Some(nodes.into_iter().filter(|it| suits(it, spec)).min_by_key(|it| load(&[it]))?.id)
}

/// On a copy, as a preview is, so that the kept order has been elsewhere when the cluster moves on.
fn rehearse(cluster: &Cluster, state: State, command: Command) -> Vec<Change> {
    let rng = &mut StdRng::seed_from_u64(state.sequence());
    let mut pass = Pass::new(state, cluster.now, rng);
    pass.command(command).unwrap();
    pass.finish().changes
}

#[test]
fn every_new_task_gets_the_node_that_a_plain_search_finds() {
    let (mut cluster, rng) = (cluster(), &mut StdRng::seed_from_u64(7));
    let mut checked = 0;
    for _ in 0..40 {
        let (number, kind) = (rng.random_range(1..=NODES), rng.random_range(0..6));
        let change = |change| Command::Node { node: node(number), change };
        let command = match rng.random_range(0..8) {
            0 => change(NodeChange::Availability(Availability::Drain)),
            1 => {
                let set = [("disk".to_owned(), "hdd".to_owned())].into();
                change(NodeChange::Labels { set, remove: Default::default() })
            }
            _ => deployment(stack(kind, rng.random_range(1..25))),
        };
        let mut fresh = State::default();
        cluster.state.snapshot().for_each(|change| fresh.apply(&change));
        let changes = rehearse(&cluster, cluster.state.clone(), command.clone());
        assert_eq!(changes, rehearse(&cluster, fresh.clone(), command.clone()));
        for change in &changes {
            if let (Command::Deploy(_), Change::PutTask(task)) = (&command, change) {
                assert_eq!(task.node, plain_choice(&fresh, task), "{task:?}");
                checked += 1;
            }
            fresh.apply(change);
        }
        if rng.random_bool(0.8) {
            cluster.command(command).unwrap();
            cluster.step();
        }
    }
    assert!(checked > 100, "{checked}");
}

#[test]
fn a_service_on_most_nodes_leaves_those_that_no_longer_suit_it() {
    let mut cluster = cluster();
    cluster.up(stack(3, 40));
    assert!(cluster.spread("s3").iter().filter(|tasks| **tasks > 0).count() > 16);
    let set = [("disk".to_owned(), "hdd".to_owned())].into();
    let relabel = NodeChange::Labels { set, remove: Default::default() };
    for (number, change) in [(1, relabel), (2, NodeChange::Availability(Availability::Drain))] {
        cluster.command(Command::Node { node: node(number), change }).unwrap();
    }
    cluster.set_status(3, NodeStatus::Down);
    let pause = NodeChange::Availability(Availability::Pause);
    cluster.command(Command::Node { node: node(4), change: pause }).unwrap();
    let paused = cluster.spread("s3")[3];
    cluster.run(60_000);
    assert_eq!((&cluster.spread("s3")[..4], paused > 0), (&[0, 0, 0, paused][..], true));
    let running =
        cluster.tasks("s3").into_iter().filter(|it| it.status.state == TaskState::Running);
    assert_eq!(running.count(), 40);
}

#[test]
fn nodes_that_are_never_tried_are_still_counted_in_the_reason() {
    let mut cluster = cluster();
    cluster.set_status(8, NodeStatus::Down);
    let mut file = stack(2, 21);
    file["services"][0]["task"]["placement"]["max_per_node"] = json!(1);
    cluster.deploy(file);
    let ssd = Filter::Constraint("node.labels.disk==ssd".parse().unwrap());
    let ruled_out = vec![(Filter::MaxPerNode(1), 20), (ssd, 1), (Filter::Down, 1)];
    assert_eq!(cluster.tasks("s2")[20].reason, Reason::NoNodeFits { ruled_out });
}
