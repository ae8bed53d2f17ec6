//! Published ports, and what the host lets through.

use std::net::TcpListener;

use muster_model::{
    assignment::BackendRole,
    spec::Protocol::{Tcp, Udp},
    task::PublishedPort,
};

use super::{place::*, *};
use crate::{NetError, site::Site, tests::cluster::*};

pub fn both(host_ip: Option<&str>, published: u16) -> Vec<PublishedPort> {
    [Tcp, Udp].map(|protocol| port(protocol, host_ip, published, 80)).into()
}

#[test]
fn a_published_port_answers_from_everywhere_and_keeps_the_clients_address() {
    on_a_node(|| {
        let ((_host, outside), node) = (neighbour(0), Place::node());
        let mut cluster = Cluster::new().service(2, "web", &[INTERNAL, FRONT], &[10]).service(
            3,
            "other",
            &[BACK],
            &[11],
        );
        let network = open(&cluster);
        let [web, other] = [10, 11].map(|n| start(&network, &cluster, n));
        let early = outside.flow("198.18.0.1:8080").unwrap();
        assert_eq!(ask(&early), "ConnectionRefused");
        cluster.endpoint(2).ports = both(None, 8080);
        cluster.task(11).ports = both(None, 8081);
        network.apply(&cluster.wanted()).unwrap();

        assert_eq!(ask(&early), "10 sees 198.18.0.2");
        outside.gets("198.18.0.1:8080", "10 sees 198.18.0.2");
        outside.gets("198.18.0.1:8081", "11 sees 198.18.0.2");
        node.gets("198.18.0.1:8080", "10 sees 198.18.0.1");
        let rewritten = node.tcp("127.0.0.1:8080");
        assert!(rewritten.starts_with("10 sees 169.254."), "{rewritten}");
        node.gets("127.0.0.1:8080", &rewritten);
        web.gets("198.18.0.1:8080", &rewritten);
        other.gets("198.18.0.1:8080", &rewritten);
        other.gets("10.0.2.1:8080", &rewritten);

        // A client whose address is also a task's.
        outside.sh(
            "ip address add 10.0.1.10/32 dev eth0; ip route add 198.18.0.1 dev eth0 src 10.0.1.10",
        );
        node.sh("ip route add 10.0.1.10 dev eth0");
        outside.gets("198.18.0.1:8080", &rewritten);
        outside.sh("ip route delete 198.18.0.1");

        cluster.backend(10).role = BackendRole::NotReady;
        network.apply(&cluster.wanted()).unwrap();
        outside.is_refused("198.18.0.1:8080");
        node.is_refused("127.0.0.1:8080");
        cluster.endpoint(2).ports.clear();
        network.apply(&cluster.wanted()).unwrap();
        let mut node = node;
        node.serve("0.0.0.0:8080", "node");
        assert_eq!(ask(&early), "node sees 198.18.0.2");
    });
}

#[test]
fn a_port_on_one_address_answers_there_alone() {
    on_a_node(|| {
        let ((_host, outside), node) = (neighbour(0), Place::node());
        node.sh("ip address add 198.18.0.3/24 dev eth0");
        let mut cluster = Cluster::new();
        for (n, address) in [(2, "198.18.0.1"), (3, "198.18.0.3"), (4, "127.0.0.2")] {
            cluster = cluster.service(n, &format!("s{n}"), &[FRONT], &[n + 10]);
            cluster.endpoint(n).ports = both(Some(address), 8080);
        }
        let network = open(&cluster);
        let [task, _second, _third] = [12, 13, 14].map(|n| start(&network, &cluster, n));
        outside.gets("198.18.0.1:8080", "12 sees 198.18.0.2");
        outside.gets("198.18.0.3:8080", "13 sees 198.18.0.2");
        assert!(node.udp("127.0.0.2:8080").starts_with("14 sees"));
        node.is_refused("127.0.0.1:8080");
        task.is_refused("10.0.1.1:8080");

        outside.sh("echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet
            ip route add table local 127.0.0.2 via 198.18.0.1 src 198.18.0.2");
        outside.hears_nothing_from("127.0.0.2:8080");

        cluster.backend(12).role = BackendRole::Standby;
        network.apply(&cluster.wanted()).unwrap();
        outside.is_refused("198.18.0.1:8080");
    });
}

#[test]
fn a_large_range_keeps_each_ports_target() {
    on_a_node(|| {
        let mut cluster = Cluster::new().service(2, "web", &[FRONT], &[10]);
        cluster.endpoint(2).ports = (1..=5000).map(|n| port(Udp, None, 10_000 + n, n)).collect();
        let network = open(&cluster);
        let mut task = start(&network, &cluster, 10);
        task.serve("0.0.0.0:5000", "last");
        assert!(Place::node().udp("127.0.0.1:10080").starts_with("10 sees"));
        assert!(Place::node().udp("127.0.0.1:15000").starts_with("last sees"));
    });
}

#[test]
fn a_taken_port_is_reported_and_left_to_its_program() {
    on_a_node(|| {
        let mut program = Place::node();
        program.serve("127.0.0.1:8080", "program");
        let _dual_stack = TcpListener::bind("[::]:8081").unwrap();
        let _ipv6_only = TcpListener::bind("[::1]:8082").unwrap();
        let mut cluster = Cluster::new().service(2, "web", &[FRONT], &[10]);
        cluster.endpoint(2).ports = vec![port(Tcp, None, 8080, 80)];
        let network = open(&cluster);
        let _task = start(&network, &cluster, 10);
        for (protocol, address, number, taken) in [
            (Tcp, None, 8080, true),
            (Udp, Some("127.0.0.1"), 8080, true),
            (Tcp, Some("127.0.0.2"), 8080, false),
            (Tcp, Some("127.0.0.2"), 8081, true),
            (Udp, None, 8081, false),
            (Tcp, None, 8082, false),
        ] {
            let said = network
                .check_ports(&[port(protocol, address, number, 80)])
                .map_err(|e| e.to_string());
            let named = |said: String| {
                said.contains("taken port") && said.contains(&format!("{number}/{protocol}"))
            };
            assert_eq!(said.is_err_and(named), taken, "{address:?} {number}/{protocol}");
        }
        let on_ipv6 = network.check_ports(&[port(Tcp, Some("::1"), 1, 80)]);
        assert!(matches!(on_ipv6, Err(NetError::PortOnIpv6 { .. })));
        assert_eq!(Place::node().tcp("127.0.0.1:8080"), "program sees 127.0.0.1");

        drop(program);
        network.repair().unwrap();
        assert!(Place::node().tcp("127.0.0.1:8080").starts_with("10 sees"));
    });
}

#[test]
fn the_host_opens_no_other_way_in_or_through() {
    on_a_node(|| {
        let ((_a, outside), (_b, beyond)) = (neighbour(0), neighbour(1));
        let mut node = Place::node();
        node.sh("echo 0 >/proc/sys/net/ipv4/ip_forward");
        node.serve("127.0.0.2:90", "private");
        let mut cluster = Cluster::new().service(2, "web", &[FRONT], &[10]);
        cluster.endpoint(2).ports = both(None, 8080);
        let network = open(&cluster);
        let task = start(&network, &cluster, 10);
        let site = Site::of(RUN_DIR.as_ref()).unwrap();
        let block = crate::site::load::<crate::site::Block>(&site.dir.join("block")).unwrap();
        outside.sh(&format!(
            "for to in 198.18.1.2 10.0.1.10 {}; do ip route add $to via 198.18.0.1; done",
            block.0
        ));
        beyond.sh("ip route add 198.18.0.2 via 198.18.1.1");
        node.sh(&format!("ip route add 10.0.1.10 via {}", block.router()));

        outside.gets("198.18.0.1:8080", "10 sees 198.18.0.2");
        for address in ["198.18.1.2:80", "10.0.1.10:80", &format!("{}:8080", block.router())] {
            outside.hears_nothing_from(address);
        }
        node.hears_nothing_from("10.0.1.10:80");

        task.sh("ip route add table local 127.0.0.2 via 10.0.1.1 src 10.0.1.10");
        assert_eq!(task.tcp("127.0.0.2:90"), "ConnectionRefused");
        let router = Place::at("/run/node/net/router");
        router.sh(&format!(
            "echo 1 >/proc/sys/net/ipv4/conf/uplink/route_localnet
            ip route add table local 127.0.0.2 via {} dev uplink onlink src {}",
            block.host(),
            block.router()
        ));
        router.hears_nothing_from("127.0.0.2:90");

        node.sh("echo 1 >/proc/sys/net/ipv4/ip_forward");
        network.repair().unwrap();
        outside.gets("198.18.1.2:80", "outside sees 198.18.0.2");
        crate::tear_down(RUN_DIR.as_ref()).unwrap();
        outside.gets("198.18.1.2:80", "outside sees 198.18.0.2");
    });
}

#[test]
fn a_bridge_on_the_host_keeps_switching() {
    on_a_node(|| {
        let ((_a, left), (_b, right)) = (neighbour(0), neighbour(1));
        Place::node().sh("echo 0 >/proc/sys/net/ipv4/ip_forward; ip link add br0 up type bridge
            for port in eth0 eth1; do ip address flush $port; ip link set $port master br0; done");
        right.sh("ip address add 198.18.0.3/24 dev eth0");
        open(&Cluster::new());
        assert_eq!(left.tcp("198.18.0.3:80"), "outside sees 198.18.0.2");
    });
}
