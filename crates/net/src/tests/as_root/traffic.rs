//! From a task to tasks, to services and out.

use std::net::UdpSocket;

use muster_lab::{PATIENCE, wait_for};
use muster_model::{assignment::BackendRole, spec::NetworkMode};

use super::{place::*, *};
use crate::{connect_in, tests::cluster::*};

#[test]
fn a_task_has_its_interfaces_and_reaches_its_own_networks_only() {
    on_a_node(|| {
        let mut cluster = Cluster::new()
            .service(2, "web", &[FRONT], &[10])
            .service(3, "api", &[FRONT, BACK], &[11])
            .service(4, "db", &[BACK], &[12, 13])
            .service(5, "lone", &[EGRESS], &[14, 15]);
        cluster.attachment(3, 1).gateway_priority = 1;
        cluster.attachment(3, 1).mac_address = Some([2, 0, 0, 0, 0, 7]);
        cluster
            .network(BACK)
            .spec
            .options
            .insert("com.docker.network.driver.mtu".into(), "1400".into());
        cluster.network(BACK).subnets.push("10.0.9.0/24".parse::<ipnet::Ipv4Net>().unwrap().into());
        cluster.task(13).addresses[0].ip = ip(9, 13);
        let network = open(&cluster);
        let [web, api, _db, far, lone, _other] =
            [10, 11, 12, 13, 14, 15].map(|n| start(&network, &cluster, n));

        let links = api.sh("ip address; ip route");
        for part in [
            "10.0.1.11/24",
            "10.0.2.11/24",
            "mtu 1400",
            "02:00:00:00:00:07",
            "via 10.0.2.1 dev eth1",
        ] {
            assert!(links.contains(part), "{part} in {links}");
        }
        assert!(!links.contains("fe80"), "{links}");
        web.gets("10.0.1.11:80", "11 sees 10.0.1.10");
        api.gets("10.0.2.12:80", "12 sees 10.0.2.11");
        far.gets("10.0.2.12:80", "12 sees 10.0.9.13");
        for elsewhere in ["10.0.2.12:80", "10.0.2.11:80", "10.0.2.4:80", "10.0.1.99:80"] {
            web.is_refused(elsewhere);
        }
        lone.is_refused("10.0.4.15:80");

        cluster.spec(2).network = NetworkMode::None;
        let mut none = start(&network, &cluster, 10);
        none.serve("[::1]:81", "six");
        assert_eq!(none.tcp("[::1]:81"), "six sees ::1");
        none.gets("127.0.0.1:80", "10 sees 127.0.0.1");
        none.gets("10.0.1.11:80", "NetworkUnreachable");
    });
}

#[test]
fn a_task_cannot_send_as_another() {
    on_a_node(|| {
        let cluster = Cluster::new().service(2, "web", &[FRONT], &[10, 11, 12]);
        let network = open(&cluster);
        let [sender, _owner, receiver] = [10, 11, 12].map(|n| start(&network, &cluster, n));
        let inbox = receiver.run(|| UdpSocket::bind("0.0.0.0:7")).unwrap();
        inbox.set_read_timeout(Some(PATIENCE)).unwrap();
        sender.sh("ip address add 10.0.1.11/32 dev eth0; ip address add 10.0.1.99/32 dev eth0");
        for source in ["10.0.1.11:0", "10.0.1.99:0", "10.0.1.10:0"] {
            sender.run(|| UdpSocket::bind(source)?.send_to(b"?", "10.0.1.12:7")).unwrap();
        }
        assert_eq!(inbox.recv_from(&mut [0; 8]).unwrap().1.ip(), ip(FRONT, 10));
        assert_eq!(receiver.tcp("10.0.1.11:80"), "11 sees 10.0.1.12");
    });
}

#[test]
fn a_service_address_takes_turns_among_serving_tasks() {
    on_a_node(|| {
        let mut cluster = Cluster::new().service(2, "web", &[FRONT], &[10, 11, 12]).service(
            3,
            "client",
            &[FRONT],
            &[13],
        );
        cluster.backend(12).role = BackendRole::NotReady;
        let network = open(&cluster);
        let [first, second, _third, client] =
            [10, 11, 12, 13].map(|n| start(&network, &cluster, n));
        let round = |from: &Place, ask: fn(&Place, &str) -> String| {
            [0; 2].map(|_| ask(from, "10.0.1.2:80"))
        };
        for ask in [Place::tcp, Place::udp] {
            assert_eq!(round(&client, ask), ["10 sees 10.0.1.13", "11 sees 10.0.1.13"]);
            assert_eq!(round(&first, ask), ["10 sees 10.0.1.2", "11 sees 10.0.1.10"]);
        }

        cluster.backend(10).role = BackendRole::Standby;
        network.apply(&cluster.wanted()).unwrap();
        let (open_connection, _) = client.connect("10.0.1.2:80").unwrap();
        let flow = client.flow("10.0.1.2:80").unwrap();
        assert_eq!(ask(&flow), "11 sees 10.0.1.13");
        cluster.backend(11).role = BackendRole::Standby;
        cluster.backend(12).role = BackendRole::Serving;
        network.apply(&cluster.wanted()).unwrap();
        assert_eq!(echo(&open_connection), "echo", "a stopping task keeps its connections");
        assert_eq!(ask(&flow), "12 sees 10.0.1.13");

        second.sh("ip link delete eth0");
        assert_eq!(echo(&open_connection), "ConnectionReset");
        cluster.backend(12).role = BackendRole::Standby;
        network.apply(&cluster.wanted()).unwrap();
        client.is_refused("10.0.1.2:80");
        assert_eq!(ask(&flow), "ConnectionRefused");
    });
}

#[test]
fn the_router_waits_an_hour_for_the_reply_on_a_half_closed_connection() {
    on_a_node(|| {
        open(&Cluster::new());
        let settings =
            "cd /proc/sys/net/netfilter; cat *_tcp_timeout_close_wait *_tcp_timeout_fin_wait";
        assert_eq!(Place::at("/run/node/net/router").sh(settings), "3600\n3600\n");
    });
}

#[test]
fn the_way_out_is_for_networks_that_have_one() {
    on_a_node(|| {
        let (_host, outside) = neighbour(0);
        let mut node = Place::node();
        node.serve("0.0.0.0:90", "node");
        let mut cluster = Cluster::new()
            .service(2, "api", &[INTERNAL, FRONT], &[10])
            .service(3, "db", &[INTERNAL], &[11])
            .service(4, "lone", &[EGRESS], &[12]);
        cluster.endpoint(3).ports = ports::both(None, 8080);
        let network = open(&cluster);
        let [api, db, lone] = [10, 11, 12].map(|n| start(&network, &cluster, n));
        api.gets("198.18.0.2:80", "outside sees 198.18.0.1");
        lone.gets("198.18.0.2:80", "outside sees 198.18.0.1");
        assert!(
            api.udp("10.0.1.1:90").starts_with("node sees 169.254."),
            "the gateway is the node"
        );
        api.gets("10.0.3.3:80", "11 sees 10.0.3.10");

        outside.gets("198.18.0.1:8080", "11 sees 198.18.0.2");
        for address in ["198.18.0.2:80", "198.18.0.1:90", "10.0.3.1:90", "10.0.1.10:80"] {
            db.is_refused(address);
        }
    });
}

#[test]
fn the_newest_namespace_holds_an_address_and_an_ended_one_leaves_nothing() {
    on_a_node(|| {
        let tasks: Vec<u8> = (10..30).collect();
        let cluster = Cluster::new().service(2, "web", &[FRONT], &tasks);
        let network = open(&cluster);
        let router = Place::at("/run/node/net/router");
        let list = || router.sh("ip -brief link; ip route");
        let before = list();
        let (network, cluster) = (&network, &cluster);
        let mut places = std::thread::scope(|scope| {
            let starts: Vec<_> =
                tasks.iter().map(|&n| scope.spawn(move || start(network, cluster, n))).collect();
            starts.into_iter().map(|start| start.join().unwrap()).collect::<Vec<_>>()
        });
        // Not TCP: a connection that is still closing when its address moves keeps the old
        // namespace for as long as the kernel retries, which is about two minutes.
        for (place, task) in places.iter().zip(&tasks).skip(1) {
            assert_eq!(place.udp("10.0.1.10:80"), format!("10 sees 10.0.1.{task}"));
        }

        let mut successor = Place::new(network.attach(&cluster.task_network(10)).unwrap());
        successor.serve("0.0.0.0:80", "successor");
        places[1].gets("10.0.1.10:80", "successor sees 10.0.1.11");
        places[0].hears_nothing_from("10.0.1.11:80");
        drop(places.remove(0));
        wait_for("the old link to go", || list().matches("\nt0a00010a-").count() == 1);
        successor.gets("10.0.1.11:80", "11 sees 10.0.1.10");

        drop((places, successor));
        wait_for("the links to go", || list() == before);
    });
}

#[test]
fn a_probe_connects_from_inside_a_task() {
    on_a_node(|| {
        let cluster = Cluster::new().service(2, "web", &[FRONT], &[10]);
        let task = start(&open(&cluster), &cluster, 10);
        let mut process = task.run(|| muster_lab::shell("exec sleep 600").spawn()).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let probe =
            |address: &str| runtime.block_on(connect_in(process.id(), address.parse().unwrap()));
        assert!(probe("127.0.0.1:80").is_ok());
        assert_eq!(
            probe("127.0.0.1:81").unwrap_err().kind(),
            std::io::ErrorKind::ConnectionRefused
        );
        process.kill().unwrap();
        process.wait().unwrap();
    });
}
