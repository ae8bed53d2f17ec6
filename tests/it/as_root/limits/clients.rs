//! Clients of the APIs. To the node this test's process is one client, and each command another.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
};

use muster_lab::{Host, Node, PATIENCE, ask_api, can_run, shell, wait_for};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::{
    MUSTER,
    as_root::machine::{Console, Machine, test_image},
};

/// A route with a body in the native API, Docker's and fleet's.
const WRITES: [&str; 3] =
    ["POST /api/v1/deploy", "POST /services/create", "PUT /fleet/v1/units/a.service"];

/// Sends a request's head, and no body.
fn begin(node: &Node, request: &str, headers: &str) -> UnixStream {
    let mut stream = UnixStream::connect(node.socket()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The node may refuse a head before it has all of it.
    let _ = stream.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n").as_bytes());
    stream
}

/// The node answers `100 Continue` once it has room for the body.
fn announce(node: &Node, request: &str, bytes: usize) -> UnixStream {
    let headers = "Content-Type: application/json\r\nExpect: 100-continue\r\n";
    begin(node, request, &format!("{headers}Content-Length: {bytes}\r\n"))
}

fn status(stream: &UnixStream) -> u16 {
    let mut line = String::new();
    BufReader::new(stream.take(100)).read_line(&mut line).unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn every_api_refuses_what_is_past_a_limit_and_names_it() {
    let Some(machine) = Machine::start() else { return };
    let refuses = |request: &str, body: String, status: u16, says: &str| {
        let (answered, said) = ask_api(&machine.socket(), request, body).unwrap();
        let start: String = said.chars().take(300).collect();
        assert!(answered == status && said.contains(says), "{request}: {answered} {start}");
        said
    };
    for request in WRITES {
        assert_eq!(status(&announce(&machine, request, (64 << 20) + 1)), 413, "{request}");
        refuses(request, format!("[{}0]", "0,".repeat(1_000_000)), 413, "1000000 JSON values");
    }
    for request in &WRITES[1..] {
        refuses(request, "[".repeat(100_000), 400, "recursion limit");
    }
    let unknown = format!(r#"{{"services": [{{"name": "a", "x": {}"#, "[".repeat(100_000));
    refuses(WRITES[0], unknown, 400, "invalid");
    let long = "a".repeat(200_000);
    assert!(refuses(WRITES[0], json!({&long: 1}).to_string(), 400, "unknown").len() < 140_000);
    assert_eq!(status(&begin(&machine, "GET /_ping", &format!("A: {long}\r\n"))), 431);
    assert_eq!(status(&begin(&machine, &format!("GET /{}", &long[..70_000]), "")), 414);
    let filter = "%7B%22name%22:%5B%22(a%7B999%7D)%7B999%7D%22%5D%7D";
    refuses(&format!("GET /networks?filters={filter}"), String::new(), 400, "too large");

    for (request, name, data) in
        [("POST /api/v1/secrets", "name", "data"), ("POST /secrets/create", "Name", "Data")]
    {
        let secret = |value: Value| json!({name: "key", data: value}).to_string();
        refuses(request, secret(json!("AAAA".repeat(171_000))), 400, "bytes");
        assert!(!refuses(request, secret(json!(271_828)), 400, "base64").contains("271828"));
    }
    let networks = Vec::from_iter((0..=10_000).map(|n| json!({"name": format!("n{n}")})));
    refuses(WRITES[0], json!({"networks": networks}).to_string(), 400, "the limit is 10000");
    let deployed = machine.deploy_with("services: {a: {<<: *idle, scale: 1000001}}", &[]);
    deployed.exits(2).says(&["the limit, 1000000"]);
    assert_eq!(machine.json(&["ls"]), json!([]));
}

#[test]
fn a_client_that_takes_all_it_can_is_refused_and_others_are_served() {
    if !can_run(&["curl"]) {
        return;
    }
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: current.map(|it| it.max(8192)), maximum })
        .unwrap();
    let mut node = Console(Node::new(MUSTER, &Host::new("one")));
    node.serve(&["--api", "127.0.0.1:2376"]);
    node.load(&test_image());
    let socket = node.socket();

    // On a slow machine the first may be closed as idle before the last is open, so it is tried again.
    let idle = wait_for("a refusal on the socket", || {
        let idle = Vec::from_iter((0..4096).map(|_| UnixStream::connect(&socket).unwrap()));
        let (status, said) = ask_api(&socket, "GET /_ping", "").ok()?;
        (status == 503 && said.contains("too many connections")).then_some(idle)
    });
    node.deploy("services: {idle: *idle}");
    drop(idle);
    wait_for("room", || muster_lab::call_api(&socket, "GET /_ping", ""));

    let ask_from = |address: &str, path: &str| {
        let curl = format!("curl -ksm 60 -w %{{http_code}} --interface {address}");
        node.host.run(shell(&format!("{curl} https://127.0.0.1:2376{path}"))).stdout
    };
    let silent = wait_for("a refusal on the port", || {
        let connect = |_| TcpStream::connect("127.0.0.1:2376").unwrap();
        let silent = node.host.in_network(|| Vec::from_iter((0..2048).map(connect)));
        ask_from("127.0.0.1", "/healthz").contains("too many connections").then_some(silent)
    });
    for path in ["/healthz", "/ui/login"] {
        assert!(ask_from("127.0.0.2", path).ends_with("200"), "{path}");
    }
    drop(silent);

    let stalled = WRITES[..2].iter().map(|request| announce(&node, request, 64 << 20));
    let stalled = Vec::from_iter(stalled.inspect(|stream| assert_eq!(status(stream), 100)));
    assert_eq!(status(&announce(&node, WRITES[2], 1 << 20)), 503);
    node.host.write("large", vec![b'a'; 1000 << 10]);
    node.run(&["config", "create", "large", "large"]).success();
    drop(stalled);
    wait_for("room", || status(&announce(&node, WRITES[2], 64 << 20)) == 100);

    let upload = |volume| announce(&node, &format!("POST /api/v1/volumes/v{volume}/archive"), 1024);
    let stalled = (0..32).map(upload).inspect(|stream| assert_eq!(status(stream), 100));
    let _stalled = Vec::from_iter(stalled);
    assert_eq!(status(&upload(32)), 503);
    node.load(&test_image());
}

#[test]
fn a_deploy_waits_for_more_services_than_one_url_can_name() {
    let Some(machine) = Machine::start() else { return };
    let services: String = (0..2500).map(|n| format!("  s{n}: *none\n")).collect();
    machine
        .deploy(&format!("x-none: &none {{<<: *idle, scale: 0}}\nservices:\n{services}  z: *idle"));
    assert!(machine.task("app_z").ready);
}

#[test]
fn a_large_deploy_ends_at_a_failure_that_its_first_services_wait_for() {
    let Some(machine) = Machine::start() else { return };
    let first = "a: {<<: *idle, depends_on: {z: {condition: service_completed_successfully}}}";
    let between: String = (0..2500).map(|n| format!("  s{n}: *none\n")).collect();
    let last = "z: {<<: *idle, command: sh -c 'exit 3'}";
    let stack =
        format!("x-none: &none {{<<: *idle, scale: 0}}\nservices:\n  {first}\n{between}  {last}");
    machine.deploy_with(&stack, &[]).exits(1).says(&["app_z failed"]);
}
