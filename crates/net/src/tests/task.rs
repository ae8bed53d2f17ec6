//! A task's interfaces and files.

use insta::assert_snapshot;
use muster_model::spec::{HostAddress, NetworkMode};

use super::cluster::*;
use crate::{NetError, TaskNetwork};

const NODE_RESOLV_CONF: &str =
    "# generated\nnameserver 127.0.0.53\nsearch corp.test\noptions edns0 ndots:3 ; why\n";

#[test]
fn the_way_out_is_by_the_highest_priority_that_is_not_internal() {
    for (networks, priorities, expected) in [
        (&[FRONT, BACK][..], &[0, 0][..], Some("eth0")),
        (&[FRONT, BACK], &[0, 1], Some("eth1")),
        (&[INTERNAL, BACK], &[9, -1], Some("eth1")),
        (&[INTERNAL, EGRESS], &[9], Some("eth1")),
        (&[INTERNAL], &[0], None),
    ] {
        let mut cluster = Cluster::new().service(2, "web", networks, &[10]);
        for (position, &priority) in priorities.iter().enumerate() {
            cluster.attachment(2, position).gateway_priority = priority;
        }
        let task = cluster.task_network(10);
        assert_eq!(task.way_out().map(|i| &*i.name), expected, "{networks:?} {priorities:?}");
    }
}

#[test]
fn default_interface_names_avoid_chosen_ones_and_bad_ones_are_refused() {
    let mut cluster = Cluster::new().service(2, "web", &[FRONT, BACK, INTERNAL], &[10]);
    cluster.attachment(2, 1).interface = Some("eth0".into());
    let names: Vec<_> = cluster.task_network(10).interfaces.into_iter().map(|i| i.name).collect();
    assert_eq!(names, ["eth1", "eth0", "eth2"]);
    for bad in ["", "eth0", "lo", "a/b", "e%d", "..", "sixteen-letters-"] {
        cluster.attachment(2, 0).interface = Some(bad.into());
        let result = TaskNetwork::of(&cluster.0, task_id(10));
        assert!(matches!(result, Err(NetError::InvalidText { .. })), "{bad:?}");
    }
}

#[test]
fn files_follow_the_network_mode() {
    let mut cluster = Cluster::new().service(2, "web", &[INTERNAL, FRONT], &[10]);
    let hosts = [HostAddress::Node, HostAddress::Ip("2001:db8::1".parse().unwrap())];
    cluster.spec(2).resolver.extra_hosts.insert("node".into(), hosts.into());
    let files = |cluster: &Cluster| {
        let task = cluster.task_network(10);
        let hosts = task.hosts_file("web1", Some("shop.test"), "127.0.0.1 localhost").unwrap();
        hosts.replace('\t', " ") + "--\n" + &task.resolv_conf(NODE_RESOLV_CONF).unwrap()
    };
    assert_snapshot!("attached", files(&cluster));
    cluster.spec(2).network = NetworkMode::Host;
    assert_snapshot!("host", files(&cluster));
    cluster.spec(2).network = NetworkMode::None;
    assert_snapshot!("none", files(&cluster));
}

#[test]
fn a_tasks_own_resolver_settings_replace_the_nodes() {
    let mut cluster = Cluster::new().service(2, "web", &[FRONT], &[10]);
    let resolver = &mut cluster.spec(2).resolver;
    resolver.servers = vec!["198.18.0.9".parse().unwrap()];
    (resolver.search, resolver.options) = (vec![".".into()], vec!["ndots:2".into()]);
    let text = |cluster: &Cluster| cluster.task_network(10).resolv_conf(NODE_RESOLV_CONF).unwrap();
    assert_eq!(text(&cluster), "nameserver 127.0.0.11\noptions ndots:2\n");
    cluster.spec(2).network = NetworkMode::Host;
    assert_eq!(text(&cluster), "nameserver 198.18.0.9\noptions ndots:2\n");
}

#[test]
fn a_word_cannot_add_a_line() {
    for bad in ["a\nnameserver 198.18.0.9", "a b", "a#", ""] {
        let mut cluster = Cluster::new().service(2, "web", &[FRONT], &[10]);
        assert!(cluster.task_network(10).hosts_file(bad, None, "").is_err(), "{bad:?}");
        cluster.spec(2).resolver.search = vec![bad.into()];
        cluster.spec(2).resolver.extra_hosts.insert(bad.into(), vec![HostAddress::Node]);
        assert!(cluster.task_network(10).resolv_conf("").is_err(), "{bad:?}");
        assert!(cluster.task_network(10).hosts_file("web", None, "").is_err(), "{bad:?}");
    }
}
