//! Tasks go where their data is, and away from where they fail.

use muster_model::{
    command::Command,
    node::{Availability, NodeStatus},
    task::TaskState,
};
use muster_plan::progress::Verdict;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, node, service, web, with},
    placement::affinity::{offer, rules, stack},
};

fn mounts(names: &[&str], read_only: bool) -> Value {
    let mount = |name: &&str| json!({"target": format!("/{}", &name[..1]), "read_only": read_only, "source": {"volume": {"name": name}}});
    json!({"task": {"mounts": names.iter().map(mount).collect::<Vec<_>>()}})
}

#[test]
fn services_that_share_a_local_volume_share_a_node() {
    let (writes, reads) = (mounts(&["v"], false), mounts(&["v"], true));
    let apart = with(writes.clone(), rules(json!({"constraints": ["node.hostname==n3"]})));
    let free = with(writes.clone(), rules(json!({"sticky": false})));
    let own = mounts(&["v{{.Service.Name}}"], false);
    for (a, z, spreads) in [
        ((1, &writes), (1, &writes), [[1, 0, 0], [1, 0, 0]]),
        ((3, &reads), (1, &writes), [[3, 0, 0], [1, 0, 0]]),
        ((1, &writes), (3, &writes), [[1, 0, 0], [1, 1, 1]]),
        ((1, &writes), (1, &apart), [[1, 0, 0], [0, 0, 1]]),
        ((1, &writes), (1, &free), [[1, 0, 0], [0, 1, 0]]),
        ((1, &own), (1, &own), [[1, 0, 0], [0, 1, 0]]),
    ] {
        let mut cluster = Cluster::new(3);
        cluster.up(stack([("a", a.0, a.1.clone()), ("z", z.0, z.1.clone())]));
        assert_eq!([cluster.spread("a"), cluster.spread("z")], spreads, "{a:?} {z:?}");
    }
}

#[test]
fn a_slot_that_returns_to_its_data_counts_when_the_next_is_placed() {
    let mut cluster = Cluster::new(3);
    cluster.up(web("ok", 2, mounts(&["v"], false)));
    cluster.scale("web", 0);
    cluster.run(1000);
    cluster.pass(|pass| pass.set_availability(node(1), Availability::Drain)).unwrap();
    // Only the second slot has a node to return to.
    cluster.scale("web", 4);
    assert_eq!(cluster.spread("web"), [0, 2, 2]);
}

#[test]
fn a_service_with_two_volumes_brings_their_writers_together() {
    let mut cluster = Cluster::new(3);
    let (v, w, both) = (mounts(&["v"], false), mounts(&["w"], false), mounts(&["v", "w"], true));
    cluster.up(stack([("a", 1, v), ("b", 1, w), ("z", 1, both)]));
    assert_eq!(["a", "b", "z"].map(|name| cluster.spread(name)), [[1, 0, 0]; 3]);
}

#[test]
fn a_reader_waits_for_the_node_that_has_the_volume() {
    let mut cluster = Cluster::new(2);
    cluster.up(stack([("a", 1, mounts(&["v"], false)), ("z", 1, mounts(&["v"], true))]));
    cluster.set_status(1, NodeStatus::Down);
    assert_eq!(
        cluster.says("z"),
        "converging: z.1 waits for a node: of 2, 1 does not hold the volume \"v\" that it shares \
         with service a, 1 is down"
    );
    cluster.set_status(1, NodeStatus::Ready);
    assert_eq!((cluster.wait("z"), cluster.spread("z")), (Verdict::Done, vec![1, 0]));
}

#[test]
fn a_slot_that_was_scaled_away_or_removed_returns_to_its_data() {
    let database = web("ok", 2, mounts(&["v"], false));
    let nodes =
        |cluster: &Cluster| cluster.tasks("web").iter().map(|it| it.node).collect::<Vec<_>>();
    let mut cluster = Cluster::new(3);
    cluster.up(database.clone());
    let before = nodes(&cluster);
    let crowd = rules(json!({"constraints": ["node.hostname!=n3"]}));
    cluster.up(stack([("crowd", 8, crowd)]));

    cluster.scale("web", 1);
    cluster.run(1000);
    cluster.set_status(2, NodeStatus::Down);
    cluster.scale("web", 2);
    assert!(cluster.says("web").contains("web.2 waits for node n2, which holds its data"));
    cluster.set_status(2, NodeStatus::Ready);
    assert_eq!((cluster.wait("web"), nodes(&cluster)), (Verdict::Done, before.clone()));

    let services = vec![cluster.id("web")];
    cluster.command(Command::Remove { services, stacks: Vec::new() }).unwrap();
    cluster.run(1000);
    cluster.up(database);
    assert_eq!((nodes(&cluster), cluster.state.former_homes().len()), (before, 0));
}

#[test]
fn a_failing_slot_gets_past_several_bad_nodes_and_other_slots_avoid_the_worst() {
    let mut cluster = Cluster::new(4);
    let busy = rules(json!({"constraints": ["node.hostname==n4"]}));
    cluster.up(stack([("busy", 2, busy)]));
    cluster.up(web("ok", 1, json!({})));
    let nodes = [(); 5].map(|()| {
        cluster.end(cluster.ids("web")[0], TaskState::Failed);
        cluster.run(2000);
        cluster.tasks("web")[0].node.unwrap()
    });
    assert_eq!(nodes, [1, 1, 2, 3, 4].map(node));

    let mut cluster = Cluster::new(2);
    cluster.up(web("ok", 1, json!({})));
    for _ in 0..3 {
        cluster.end(cluster.ids("web")[0], TaskState::Failed);
        cluster.run(1000);
    }
    cluster.scale("web", 2);
    assert_eq!(cluster.spread("web"), [0, 2]);
    offer(&mut cluster, 2, Availability::Pause);
    cluster.scale("web", 3);
    assert_eq!(cluster.spread("web"), [1, 2], "a bad node is better than none");
    offer(&mut cluster, 2, Availability::Active);
    cluster.run(300_000);
    cluster.scale("web", 4);
    assert_eq!(cluster.spread("web"), [2, 2]);
}

#[test]
fn start_first_without_spare_room_replaces_in_place_above_the_floor_or_stops_nothing() {
    let port = json!({"target": 80, "mode": "host", "published": {"first": 80, "last": 80}});
    for full in [
        rules(json!({"max_per_node": 1})),
        rules(json!({"apart": ["web"]})),
        json!({"endpoint": {"ports": [port]}}),
        json!({"task": {"resources": {"reservations": {"memory": 600 << 20}}}}),
    ] {
        let update = |image, rollout: Value| {
            let settings = json!({"update": {"order": "start-first"}, "rollout": rollout});
            json!({"services": [service("web", image, 3, with(full.clone(), settings))]})
        };
        let mut cluster = Cluster::new(3);
        cluster.up(update("ok:1", json!({})));
        let before = cluster.ids("web");
        cluster.deploy(update("ok:2", json!({"deadline": "30s"})));
        assert!(cluster.says("web").contains("cannot start beside the task"), "{full}");
        assert!(matches!(cluster.wait("web"), Verdict::Failed { .. }), "{full}");
        assert_eq!((cluster.ids("web"), cluster.least_ready), (before, 3), "{full}");

        cluster.deploy(update("ok:3", json!({"min_healthy": 2})));
        assert_eq!((cluster.wait("web"), cluster.least_ready), (Verdict::Done, 2), "{full}");
        assert_eq!(cluster.revisions("web"), [3; 3], "{full}");
    }
}
