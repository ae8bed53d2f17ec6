//! The resolver, asked by real clients.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, UdpSocket},
    thread,
};

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{RData, Record, RecordType, rdata::A},
};
use muster_lab::wait_for;

use super::*;
use crate::tests::cluster::*;

/// Runs `command` as task `number` would, with its own `resolv.conf`.
fn in_task(place: &Place, cluster: &Cluster, number: u8, command: &str) -> String {
    let nodes = fs::read_to_string("/etc/resolv.conf").unwrap();
    fs::write("task.conf", cluster.task_network(number).resolv_conf(&nodes).unwrap()).unwrap();
    place.sh(&format!(
        "unshare --mount sh -c 'mount --bind task.conf /etc/resolv.conf; {command}; true'"
    ))
}

/// The addresses that the C library finds.
pub fn resolve(place: &Place, cluster: &Cluster, number: u8, name: &str) -> String {
    in_task(
        place,
        cluster,
        number,
        &format!("getent ahosts {name} | grep STREAM | cut -d\" \" -f1 | sort | xargs"),
    )
    .trim()
    .to_owned()
}

/// A resolver for which names that start with `real` are at 198.18.9.`last`. It cuts its UDP
/// answer for `real-long`.
fn upstream(place: &Place, address: &str, last: u8) {
    let answer = move |packet: &[u8], udp: bool| {
        let mut reply = Message::from_vec(packet).unwrap().into_response();
        reply.metadata.recursion_available = true;
        let query = reply.queries[0].clone();
        let name = query.name().to_ascii();
        if !name.starts_with("real") {
            reply.metadata.response_code = ResponseCode::NXDomain;
        } else if udp && name.starts_with("real-long") {
            reply.metadata.truncation = true;
        } else if query.query_type() == RecordType::A {
            let data = RData::A(A::new(198, 18, 9, last));
            reply.add_answer(Record::from_rdata(query.name().clone(), 60, data));
        }
        reply.to_vec().unwrap()
    };
    let (udp, tcp) =
        place.run(|| Ok((UdpSocket::bind(address)?, TcpListener::bind(address)?))).unwrap();
    thread::spawn(move || {
        let mut packet = [0; 512];
        while let Ok((length, from)) = udp.recv_from(&mut packet) {
            udp.send_to(&answer(&packet[..length], true), from).unwrap();
        }
    });
    thread::spawn(move || {
        for mut stream in tcp.incoming().flatten() {
            let mut length = [0; 2];
            stream.read_exact(&mut length).unwrap();
            let mut packet = vec![0; u16::from_be_bytes(length).into()];
            stream.read_exact(&mut packet).unwrap();
            let reply = answer(&packet, false);
            stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).unwrap();
        }
    });
}

#[test]
fn real_resolvers_find_services_and_port_53_stays_free() {
    on_a_node(|| {
        let many: Vec<u8> = (100..200).collect();
        let mut cluster = Cluster::new().service(2, "web", &[FRONT], &[10, 11]).service(
            3,
            "many",
            &[FRONT],
            &many,
        );
        let network = open(&cluster);
        let mut task = start(&network, &cluster, 10);
        task.serve("0.0.0.0:53", "own");
        for packet in [&b"?"[..], &[0; 12], &[0x7f; 600]] {
            task.flow("127.0.0.11:53").unwrap().send(packet).unwrap();
        }

        for (name, expected) in [
            ("web", "10.0.1.2"),
            ("Shop_Web", "10.0.1.2"),
            ("tasks.web", "10.0.1.10 10.0.1.11"),
            ("2.web", "10.0.1.11"),
            ("db", ""),
        ] {
            assert_eq!(resolve(&task, &cluster, 10, name), expected, "{name}");
        }
        assert_eq!(resolve(&task, &cluster, 10, "tasks.many").split(' ').count(), many.len());
        assert!(in_task(&task, &cluster, 10, "getent hosts 10.0.1.11").contains("2.shop_web"));
        assert!(in_task(&task, &cluster, 10, "busybox nslookup web").contains("Address: 10.0.1.2"));
        assert!(in_task(&task, &cluster, 10, "busybox nslookup absent.test").contains("SERVFAIL"));
        assert_eq!(task.tcp("127.0.0.1:53"), "own sees 127.0.0.1");

        cluster = cluster.service(4, "db", &[FRONT], &[]);
        network.apply(&cluster.wanted()).unwrap();
        assert_eq!(resolve(&task, &cluster, 10, "db"), "10.0.1.4");
    });
}

#[test]
fn other_names_go_to_the_right_resolver() {
    on_a_node(|| {
        fs::write(
            "/etc/resolv.conf",
            "nameserver 127.0.0.9\nnameserver 127.0.0.53\nsearch corp.test\n",
        )
        .unwrap();
        let node = Place::node();
        upstream(&node, "127.0.0.53:53", 1);
        upstream(&node, "127.0.0.54:53", 2);
        let mut cluster = Cluster::new()
            .service(2, "real-web", &[FRONT], &[10])
            .service(3, "db", &[INTERNAL], &[11])
            .service(4, "own", &[FRONT], &[12])
            .service(5, "near", &[FRONT], &[13]);
        cluster.spec(4).resolver.servers = vec!["127.0.0.54".parse().unwrap()];
        cluster.spec(4).resolver.options = vec!["ndots:5".into()];
        cluster.spec(5).resolver.servers = vec![ip(FRONT, 2).into()];
        let network = open(&cluster);
        let tasks = [10, 11, 12, 13].map(|n| start(&network, &cluster, n));
        upstream(&tasks[0], "0.0.0.0:53", 3);
        let find = |task: u8, name| resolve(&tasks[usize::from(task - 10)], &cluster, task, name);

        for (task, name, expected) in [
            (10, "real.test", "198.18.9.1"),
            (10, "real-long.test", "198.18.9.1"),
            (10, "real-web", "10.0.1.2"),
            (10, "real-web.corp.test", "198.18.9.1"),
            (10, "own.corp.test", "10.0.1.4"),
            (10, "absent.test", ""),
            (11, "real.test", ""),
            (11, "db", "10.0.3.3"),
            (12, "real.test", "198.18.9.2"),
            (12, "near", "10.0.1.5"),
            (13, "real-long.test", "198.18.9.3"),
        ] {
            assert_eq!(find(task, name), expected, "task {task} asks for {name}");
        }
        fs::write("/etc/resolv.conf", "nameserver 127.0.0.54\n").unwrap();
        wait_for("the node's new resolver", || find(10, "real.test") == "198.18.9.2");
    });
}
