//! Who reaches whom, by what name.

use std::net::{Ipv4Addr, UdpSocket};

use muster_lab::{Host, PATIENCE, Switch, can_run, shell, wait_for};

use super::machine::{Machine, WHO_PAGE, wait_for_answers_from};

#[test]
fn a_services_name_is_balanced_over_its_tasks_as_it_scales() {
    let Some(machine) = Machine::start() else { return };
    machine.deploy(
        r#"
        services:
          web:
            <<: *web
            hostname: "web{{.Task.Slot}}"
            networks: {default: {aliases: [site.internal]}}
            deploy: {replicas: 3}
          direct: {<<: *web, deploy: {replicas: 2, endpoint_mode: dnsrr}}
          client: *idle
        "#,
    );
    let (client, web) = (machine.task("app_client"), machine.tasks("app_web"));
    for name in ["web", "app_web", "site.internal"] {
        wait_for_answers_from(&["web1", "web2", "web3"], || machine.fetch(&client, name));
    }
    assert!(machine.fetch(&client, "web").unwrap().ends_with(&format!(" {}", client.ip())));
    // A task may be given its own request.
    wait_for_answers_from(&["web1", "web2", "web3"], || machine.fetch(&web[0], "web"));

    let resolve = |name: &str| machine.resolve(&client, name);
    let addresses = |service| {
        let mut all: Vec<_> =
            machine.tasks(service).iter().map(|t| format!("{}\n", t.ip())).collect();
        all.sort();
        all.concat()
    };
    assert_eq!(resolve("tasks.web"), addresses("app_web"));
    assert_eq!(resolve("direct"), addresses("app_direct"));
    let balanced = resolve("web");
    assert!(balanced.lines().count() == 1 && !addresses("app_web").contains(&balanced));

    machine.run(&["scale", "app_web=1"]).success();
    let left = machine.inside(&machine.task("app_web"), "hostname").success();
    for _ in 0..10 {
        assert!(machine.fetch(&client, "web").unwrap().starts_with(left.trim()));
    }
    assert_eq!([resolve("web"), resolve("tasks.web")], [balanced, addresses("app_web")]);
}

#[test]
fn tasks_meet_only_on_a_network_that_they_share() {
    let Some(machine) = Machine::start() else { return };
    machine.run(&["network", "create", "common"]).success();
    machine.deploy(
        "
        services:
          front: {<<: *web, hostname: front, networks: [front]}
          both: {<<: *web, hostname: both, networks: [front, back, common]}
          back: {<<: *web, hostname: back, networks: [back]}
          alone: {<<: *idle, network_mode: none}
        networks:
          front:
          back: {ipam: {config: [{subnet: 198.19.7.0/24}]}}
          common: {external: true}
        ",
    );
    let other = "
        services: {back: {<<: *web, hostname: other, networks: [common]}}
        networks: {common: {external: true}}
    ";
    machine.deploy_with(other, &["--name", "other"]).success();
    let [alone, back, both, front] = machine.tasks("app").try_into().unwrap();
    let other = machine.task("other_back");

    assert_eq!(both.addresses.len(), 3);
    assert!(back.ip().starts_with("198.19.7."), "{back:?}");
    for (from, name, answer) in [
        (&front, "both", "both"),
        (&back, "both", "both"),
        (&both, "front", "front"),
        (&both, "app_back", "back"),
        (&both, "other_back", "other"),
        (&other, "app_both", "both"),
    ] {
        wait_for_answers_from(&[answer], || machine.fetch(from, name));
    }
    let balanced = machine.json(&["inspect", "app_back"])["addresses"][0].clone();
    let balanced = balanced.as_str().unwrap().split('/').next().unwrap();
    for (from, to) in
        [(&front, "back"), (&front, back.ip()), (&front, balanced), (&other, front.ip())]
    {
        machine.assert_unreachable(from, to);
    }
    assert_eq!(machine.inside(&alone, "ls /sys/class/net").success(), "lo\n");

    assert_eq!(machine.names(&["network", "ls"]), ["app_back", "app_front", "common"]);
    machine.run(&["network", "rm", "common"]).exits(1).says(&["common"]);
    machine.run(&["rm", "app", "other"]).success();
    machine.run(&["network", "rm", "common"]).success();
}

#[test]
fn published_ports_answer_from_outside_and_from_the_machine() {
    let Some(Segment { host, address, outside, outside_address, _switch }) = Segment::new() else {
        return;
    };
    let mut machine = Machine::start_in(&host);
    machine.deploy(
        r#"
        services:
          web:
            <<: *web
            hostname: "web{{.Task.Slot}}"
            ports: ["8080:80", "127.0.0.1:8081:80", "80"]
            deploy: {replicas: 2}
          single: {<<: *web, hostname: single, ports: [{target: 80, published: 8082, mode: host}]}
          shared: {<<: *web, command: httpd -f -p 8083 -h /www, network_mode: host}
          range: {<<: *idle, ports: ["5300-5301:300-301/udp"]}
        "#,
    );
    let at = |port: u64| format!("{address}:{port}");
    let ports = machine.json(&["inspect", "app_web"])["ports"].clone();
    let mut published =
        ports.as_array().unwrap().iter().map(|port| port["published"].as_u64().unwrap());
    let chosen = published.find(|port| ![8080, 8081].contains(port)).unwrap();

    let both = ["web1", "web2"];
    for (client, target) in [
        (&outside, at(8080)),
        (&outside, at(chosen)),
        (&host, at(8080)),
        (&host, "127.0.0.1:8080".to_owned()),
        (&host, "127.0.0.1:8081".to_owned()),
    ] {
        wait_for_answers_from(&both, || client.http_get(&target, "/"));
    }
    let web = &machine.tasks("app_web")[0];
    wait_for_answers_from(&both, || machine.fetch(web, &at(8080)));
    assert!(outside.http_get(&at(8080), "/").unwrap().ends_with(&format!(" {outside_address}")));
    assert!(outside.http_get(&at(8081), "/").is_err());
    wait_for_answers_from(&["single"], || outside.http_get(&at(8082), "/"));
    wait_for("the task on the host's network", || outside.http_get(&at(8083), "/"));

    let server = host.in_network_of(machine.task("app_range").pid.unwrap(), || udp("0.0.0.0:301"));
    let client = outside.in_network(|| udp("0.0.0.0:0"));
    client.connect(at(5301)).unwrap();
    client.send(b"ping").unwrap();
    let mut packet = [0; 4];
    let (_, sender) = server.recv_from(&mut packet).unwrap();
    assert_eq!(sender.ip(), outside_address);
    server.send_to(b"pong", sender).unwrap();
    client.recv(&mut packet).unwrap();
    assert_eq!(&packet, b"pong");

    // A neighbour that routes through the node reaches no port that is not published.
    outside.sh(&format!("ip route add {} via {address}", web.ip()));
    assert!(outside.http_get(&format!("{}:80", web.ip()), "/").is_err());

    machine.run(&["rm", "app"]).success();
    assert!(outside.http_get(&at(8080), "/").is_err());
    machine.down_leaves_nothing();
}

#[test]
fn a_task_has_a_way_out_unless_its_network_is_internal() {
    let Some(Segment { host, address, outside, outside_address, _switch }) = Segment::new() else {
        return;
    };
    outside.write("www/cgi-bin/index.cgi", WHO_PAGE);
    let _site =
        outside.spawn(shell("chmod +x www/*/*; exec busybox httpd -f -p 0.0.0.0:80 -h www"));
    // The node's resolver is on its loopback, as on a machine with systemd-resolved.
    let resolver = host.in_network(|| udp("127.0.0.1:53"));
    std::thread::spawn(move || resolve_everything_to(outside_address, &resolver));

    let machine = Machine::start_in(&host);
    machine.deploy(&format!(
        r#"
        services:
          open: {{<<: *idle, extra_hosts: ["pinned:{outside_address}"]}}
          closed: {{<<: *idle, networks: [closed]}}
        networks: {{closed: {{internal: true}}}}
        "#
    ));
    let [closed, open] = machine.tasks("app").try_into().unwrap();
    for name in [&outside_address.to_string(), "pinned", "outside.test"] {
        let answer = wait_for("the outside", || machine.fetch(&open, name));
        assert_eq!(answer, format!("outside {address}"));
    }
    machine.assert_unreachable(&closed, &outside_address.to_string());
}

/// A host for the node and a neighbour, on one switch.
struct Segment {
    host: Host,
    address: Ipv4Addr,
    outside: Host,
    outside_address: Ipv4Addr,
    _switch: Switch,
}

impl Segment {
    fn new() -> Option<Self> {
        can_run(&[]).then(|| {
            let (switch, host, outside) = (Switch::new(), Host::new("one"), Host::new("outside"));
            let (address, outside_address) = (switch.connect(&host), switch.connect(&outside));
            Self { host, address, outside, outside_address, _switch: switch }
        })
    }
}

fn udp(address: &str) -> UdpSocket {
    let socket = UdpSocket::bind(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Answers DNS questions until none has come for a while.
fn resolve_everything_to(address: Ipv4Addr, socket: &UdpSocket) {
    let mut packet = [0; 512];
    while let Ok((_, asker)) = socket.recv_from(&mut packet) {
        let name_end = 12 + packet[12..].iter().position(|byte| *byte == 0).unwrap();
        let question = &packet[12..name_end + 5];
        let wants_ipv4 = question.ends_with(&[0, 1, 0, 1]);
        let counts = [0, 1, 0, u8::from(wants_ipv4), 0, 0, 0, 0];
        let mut answer = [&packet[..2], &[0x81, 0x80], &counts, question].concat();
        if wants_ipv4 {
            // The question's name, type and class, a minute to live, and four bytes of data.
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
            answer.extend(address.octets());
        }
        socket.send_to(&answer, asker).unwrap();
    }
}
