//! The ways to other nodes through damage, restarts and changes of address.

use muster_model::overlay::NodeNumber;

use super::{machines::*, place::*, ports::both, *};
use crate::tests::cluster::*;

/// The nodes' numbers lie in different groups of routing rules.
fn shop() -> Cluster {
    let mut cluster = Cluster::new()
        .service(2, "web", &[FRONT], &[10])
        .service(3, "client", &[FRONT], &[11])
        .spread(3, &[(10, 2)]);
    cluster.peer(1).number = NodeNumber::LAST;
    cluster.endpoint(2).ports = both(None, 8080);
    cluster
}

#[track_caller]
fn assert_works(lab: &Machines, client: &Place) {
    lab.task(11).gets("10.0.1.2:80", "10 sees 10.0.1.11");
    lab.task(10).gets("10.0.1.3:80", "11 sees 10.0.1.10");
    for door in ["198.18.0.1:8080", "198.18.0.3:8080"] {
        client.gets(door, "10 sees 198.18.0.9");
    }
}

#[test]
fn repair_puts_back_what_leads_to_other_nodes() {
    on_a_node(|| {
        let (lab, client) = (Machines::start(3, &shop()), plug(9));
        let node = lab.node(2);
        let whole = node.ways();
        for damage in [
            "ip link delete $link",
            "ip link set $link down",
            "ip link set $link address 02:00:00:00:00:01",
            "ip address flush $link",
            "ip route delete 10.0.1.11",
            "ip route replace 10.0.1.11 via 169.254.192.3 dev $link onlink proto static",
            "ip route flush table 65539",
            "ip rule delete priority 2; ip rule delete lookup 65539",
            "ip neigh flush dev $link nud permanent",
            "ip neigh replace 169.254.192.3 dev $link lladdr 02:00:00:00:00:01",
            "bridge fdb delete 02:4d:00:00:00:03 dev $link",
            "bridge fdb replace 02:4d:00:00:00:03 dev $link dst 198.18.0.77",
            "nft flush ruleset",
        ] {
            println!("after {damage}");
            node.router.sh(&format!("link=overlay-plain; {damage}"));
            node.repair();
            assert_eq!(node.ways(), whole);
            assert_works(&lab, &client);
        }

        // A change that meets the damage first does not wait for a repair.
        node.router.sh("ip link delete overlay-plain");
        node.apply(&shop().service(4, "new", &[FRONT], &[12]).wanted_on(2));
        assert_works(&lab, &client);
    });
}

#[test]
fn a_new_daemon_and_a_repair_change_nothing_that_is_whole() {
    on_a_node(|| {
        let (mut lab, client) = (Machines::start(3, &shop()), plug(9));
        let (connection, _) = client.connect("198.18.0.1:8080").unwrap();
        let state = |node: &Machine| {
            let links = node.router.sh("ip link");
            (links, node.ways(), [&node.host, &node.router].map(|it| it.sh("nft -a list ruleset")))
        };
        for number in [1, 2] {
            let before = state(lab.node(number));
            lab.node_mut(number).reopen();
            lab.node(number).repair();
            lab.node(number).apply(&shop().wanted_on(number));
            assert_eq!(state(lab.node(number)), before);
        }
        assert_eq!(echo(&connection), "echo");
    });
}

#[test]
fn traffic_follows_a_node_to_a_new_address_or_port_and_a_task_to_a_new_node() {
    on_a_node(|| {
        let mut cluster = shop();
        let (mut lab, client) = (Machines::start(3, &cluster), plug(9));
        // The address that peers know need not be the one that the host's routes prefer.
        lab.node(2).host.sh("ip address add 198.18.0.22/24 dev eth0");
        for end in ["198.18.0.22:4789", "198.18.0.2:5000"] {
            cluster.peer(2).end.address = end.parse().unwrap();
            lab.apply(&cluster);
            assert_works(&lab, &client);
            assert_eq!(lab.node(1).ways().matches(" dst ").count(), 2);
        }

        // Programs that gossip send from the port that they listen on.
        let gossip = |lab: &Machines, task| {
            let socket = lab.task(task).run(|| std::net::UdpSocket::bind("0.0.0.0:7")).unwrap();
            socket.set_read_timeout(Some(muster_lab::PATIENCE)).unwrap();
            socket
        };
        let stayer = gossip(&lab, 11);
        for node in [2, 3, 1, 2] {
            cluster.backend(10).node = node_id(node);
            lab.apply(&cluster);
            lab.start_task(&cluster, 10);
            let mover = gossip(&lab, 10);
            for (from, to, address) in
                [(&mover, &stayer, "10.0.1.11:7"), (&stayer, &mover, "10.0.1.10:7")]
            {
                from.send_to(b"?", address).unwrap();
                assert_eq!(to.recv_from(&mut [0]).unwrap().1.port(), 7, "on node {node}");
            }
            assert_works(&lab, &client);
        }
    });
}

#[test]
fn peers_that_go_and_a_tear_down_leave_nothing() {
    on_a_node(|| {
        let host = plug(1);
        let listing = "ip -brief link; ip route show table all; ip rule; nft list ruleset; ss -uan";
        let listing = &format!("({listing}) | grep -v -e :: -e fe80");
        let pristine = host.sh(listing);
        let node = Machine::open(host, 1);
        let state = |count| {
            let mut cluster = shop();
            cluster.0.peers = cluster.0.peers.to_mut().take(count).into_iter().collect();
            node.apply(&cluster.wanted_on(1));
            (node.ways(), node.host.sh(listing), node.router.sh("nft list ruleset"))
        };
        let (alone, pair, _) = (state(1), state(2), state(3));
        assert!(!alone.0.contains("overlay") && !alone.1.contains(":4789"), "{alone:?}");
        assert_eq!((state(2), state(1)), (pair, alone));

        // The test's hold on the router keeps its namespace alive.
        state(3);
        node.tear_down();
        assert_eq!(node.host.sh(listing), pristine);
    });
}
