use std::{collections::BTreeMap, net::Ipv4Addr};

use insta::assert_snapshot;
use muster_model::{
    assignment::BackendRole,
    spec::{
        NetworkMode,
        Protocol::{Tcp, Udp},
    },
    task::DesiredState,
};

use super::{layout::Layout, pools, text::*};
use crate::{
    NetError,
    forwarding::Borrowed,
    kernel::conntrack::Flow,
    overlay::Carrier,
    site::Block,
    tests::cluster::*,
    wanted::{Members, Pool, Port},
};

fn shop() -> Cluster {
    let mut cluster = Cluster::new().service(2, "web", &[FRONT, INTERNAL], &[10, 11]);
    cluster.endpoint(2).ports =
        vec![port(Tcp, None, 8080, 80), port(Udp, Some("127.0.0.1"), 53, 5353)];
    cluster
}

fn empty() -> Layout {
    Layout::empty(Block("169.254.32.0/26".parse().unwrap()))
}

fn after(layout: &Layout, cluster: &Cluster) -> Layout {
    layout.next(&cluster.wanted().traffic, [(Carrier::Plain, 1450)].into(), |_| false)
}

#[test]
fn tables_in_full() {
    let layout = after(&empty(), &shop().spread(2, &[(11, 2)]));
    let borrowed =
        Borrowed { links: [(2, "eth0".into())].into(), macs: [[2, 0, 0, 0, 0, 10]].into() };
    assert_snapshot!(
        "host",
        with_patience(host_table("muster1", &layout, &borrowed), "muster1").replacement("t")
    );
    assert_snapshot!("router", router_table(&layout).replacement("t"));
}

#[test]
fn a_script_follows_the_change() {
    let mut cluster = shop().service(3, "db", &[BACK], &[12]);
    let before = after(&empty(), &cluster);
    let script = |cluster: &Cluster| {
        let layout = after(&before, cluster);
        let host = |layout| host_table("muster1", layout, &Borrowed::default());
        assert_eq!(host(&layout).difference("t", &host(&before)).unwrap(), "");
        router_table(&layout).difference("t", &router_table(&before)).unwrap()
    };
    cluster = cluster.service(3, "db", &[BACK], &[12, 13]);
    cluster.backend(13).role = BackendRole::NotReady;
    assert_eq!(script(&cluster), "", "a task that starts changes no rule");
    cluster.backend(13).role = BackendRole::Serving;
    assert_snapshot!("task_ready", script(&cluster));
    assert_snapshot!("service_removed", script(&shop()));
}

#[test]
fn a_remote_task_that_starts_changes_no_rule_and_one_out_of_reach_is_in_no_pool() {
    let mut cluster = shop().spread(2, &[(11, 2)]);
    let starting = cluster.endpoint(2).backends.remove(&task_id(11)).unwrap();
    let before = after(&empty(), &cluster);
    cluster.endpoint(2).backends.insert(task_id(11), starting);
    cluster.backend(11).role = BackendRole::NotReady;
    assert_eq!(router_table(&after(&before, &cluster)), router_table(&before));

    cluster.backend(11).role = BackendRole::Serving;
    let members = |layout: Layout, network| -> Vec<_> {
        layout.traffic.pools[&Pool::Address(ip(network, 2))].tasks.keys().copied().collect()
    };
    cluster.network(INTERNAL).spec.options.insert("encrypted".into(), String::new());
    assert_eq!(members(after(&before, &cluster), FRONT), [ip(FRONT, 10), ip(FRONT, 11)]);
    assert_eq!(members(after(&before, &cluster), INTERNAL), [ip(INTERNAL, 10)]);
    cluster.0.peers.to_mut().remove(&node_id(2));
    assert_eq!(members(after(&before, &cluster), FRONT), [ip(FRONT, 10)]);
}

#[test]
fn a_slot_that_comes_or_goes_moves_only_its_own_clients() {
    let slots = |tasks: &[(u8, u64)]| -> Vec<u64> {
        let tasks: BTreeMap<_, _> = tasks.iter().map(|&(n, slot)| (ip(FRONT, n), slot)).collect();
        let members = Members { tasks, by_client: true };
        (0..1024).map(|share| members.tasks[&pools::owner(share, &members).unwrap()]).collect()
    };
    let four = slots(&[(10, 1), (11, 2), (12, 3), (13, 4)]);
    let held = [1, 2, 3, 4].map(|slot| four.iter().filter(|owner| **owner == slot).count());
    assert!(held.iter().all(|shares| (205..=307).contains(shares)), "{held:?}");
    // Nodes of different releases must agree.
    assert_eq!(four[..8], [4, 4, 2, 1, 3, 2, 4, 2]);
    let three = slots(&[(10, 1), (12, 3), (13, 4)]);
    assert!(four.iter().zip(&three).all(|(was, now)| was == now || *was == 2));
    assert_eq!(slots(&[(10, 1), (99, 2), (12, 3), (9, 4)]), four, "successors inherit");
}

#[test]
fn a_host_port_belongs_to_the_running_task_of_those_that_share_it() {
    for (running, held) in [(10, 11), (11, 10)] {
        let mut cluster = Cluster::new().service(2, "web", &[FRONT], &[10, 11]);
        cluster.task(running).ports = vec![port(Tcp, None, 80, 80)];
        cluster.task(held).ports = vec![port(Tcp, Some("0.0.0.0"), 80, 80)];
        cluster.task(held).desired = DesiredState::Ready;
        let pools: Vec<_> = cluster.wanted().traffic.ports.values().map(|to| to.pool).collect();
        assert_eq!(pools, [Pool::Task(task_id(running))]);
    }
}

#[test]
fn ports_of_a_task_on_the_hosts_network_are_left_to_it() {
    let mut cluster = shop();
    cluster.task(10).ports = vec![port(Tcp, None, 81, 81)];
    cluster.spec(2).network = NetworkMode::Host;
    assert!(cluster.wanted().traffic.ports.is_empty());
}

#[test]
fn doors_stay_with_their_address_and_run_out_with_an_error() {
    let on = |last: u8| port(Tcp, Some(&format!("198.18.0.{last}")), 80, 80);
    let key = |last| Port::try_from(&on(last)).unwrap();
    let mut cluster = shop();
    cluster.endpoint(2).ports = vec![on(5), on(6)];
    let first = after(&empty(), &cluster);
    cluster.endpoint(2).ports = vec![on(4), on(6)];
    let second = after(&first, &cluster);
    assert_eq!(second.doors[&key(6)], first.doors[&key(6)]);
    assert!(!first.doors.values().any(|&door| door == second.doors[&key(4)]));

    cluster.endpoint(2).ports = (1..=61).map(on).collect();
    let full = after(&empty(), &cluster);
    assert_eq!(full.doors.len(), 60);
    let refusal = full.check(&[key(61)], |_| false);
    assert!(matches!(refusal, Err(NetError::TooManyAddresses { limit: 60, .. })));
}

#[test]
fn only_udp_flows_that_the_rules_would_now_send_elsewhere_are_stale() {
    let mut cluster = shop();
    cluster.backend(11).role = BackendRole::Standby;
    let layout = after(&empty(), &cluster);
    let flow = |asked: &str, sent: &str| {
        let source = "198.18.0.2:4000".parse().unwrap();
        let (destination, new_destination) = (asked.parse().unwrap(), sent.parse().unwrap());
        Flow { udp: true, source, new_source: source, destination, new_destination }
    };
    for (asked, sent, stale) in [
        ("10.0.1.2:7", "10.0.1.10:7", false),
        ("10.0.1.2:7", "10.0.1.11:7", true),
        ("10.0.1.11:7", "10.0.1.11:7", false),
        ("10.0.1.1:7", "169.254.32.1:7", false),
        ("169.254.32.3:53", "10.0.1.10:5353", false),
        ("169.254.32.3:53", "10.0.1.10:53", true),
        ("169.254.32.3:54", "10.0.1.10:54", true),
    ] {
        assert_eq!(layout.stale_in_router()(&flow(asked, sent)), stale, "{asked} to {sent}");
        assert!(!layout.stale_in_router()(&Flow { udp: false, ..flow(asked, sent) }));
    }
    for (asked, sent, stale) in [
        ("127.0.0.1:53", "169.254.32.3:53", false),
        ("127.0.0.1:53", "127.0.0.1:53", true),
        ("198.18.0.1:53", "169.254.32.2:53", true),
        ("198.18.0.1:53", "198.18.0.1:53", false),
        ("198.18.0.1:54", "172.17.0.2:54", false),
        ("198.18.0.9:53", "198.18.0.9:53", false),
    ] {
        let own = [Ipv4Addr::new(198, 18, 0, 1)];
        assert_eq!(layout.stale_on_host(&own, &flow(asked, sent)), stale, "{asked} to {sent}");
    }
}
