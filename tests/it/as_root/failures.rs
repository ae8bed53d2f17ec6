//! A deploy that cannot succeed ends with exit code 1 and the cause.

use std::net::{TcpListener, TcpStream};

use muster_lab::wait_for;

use super::machine::Machine;

#[test]
fn a_task_that_cannot_start_or_stay_up_fails_the_deploy() {
    let Some(machine) = Machine::start() else { return };
    let cases: [(&str, &[&str]); 7] = [
        ("image: localhost:5000/absent:1", &["localhost:5000/absent:1"]),
        ("command: [no-such-program]", &["no-such-program"]),
        ("command: [/etc/passwd]", &["/etc/passwd"]),
        ("user: stranger", &["stranger"]),
        ("volumes: [{type: bind, source: /no/such/path, target: /mnt}]", &["/no/such/path"]),
        (
            "command: sh -c 'echo step $$((40 + 1)); echo fault $$((40 + 2)) >&2; exit 3'",
            &["code 3", "step 41", "fault 42"],
        ),
        (
            "healthcheck: {test: 'echo sick $$((40 + 3)); exit 1', interval: 100ms, retries: 1}",
            &["sick 43"],
        ),
    ];
    for (setting, cause) in cases {
        let stack = format!("services:\n  bad:\n    <<: *idle\n    {setting}");
        machine.deploy_with(&stack, &[]).exits(1).says(&["app_bad"]).says(cause);
        machine.run(&["rm", "app"]).success();
    }
}

#[test]
fn a_taken_port_fails_the_deploy() {
    let Some(machine) = Machine::start() else { return };
    let publish = |stack: &str, port: u16| {
        let file = format!("services: {{web: {{<<: *web, ports: ['{port}:80']}}}}");
        machine.deploy_with(&file, &["--name", stack])
    };
    publish("first", 8080).success();
    publish("second", 8080).exits(1).says(&["8080", "first_web"]);
    assert_eq!(machine.names(&["ls"]), ["first_web"]);

    let listener = machine.host.in_network(|| TcpListener::bind("0.0.0.0:9090").unwrap());
    publish("third", 9090).exits(1).says(&["9090"]);
    // A change of port replaces no task, and must not pass unchecked.
    publish("first", 9090).exits(1).says(&["first_web", "9090", "Nothing was changed"]);
    wait_for("an answer", || machine.host.http_get("127.0.0.1:8080", "/"));
    // The program that held the port still gets its connections.
    machine.host.in_network(|| TcpStream::connect("127.0.0.1:9090").unwrap());
    listener.set_nonblocking(true).unwrap();
    wait_for("the connection", || listener.accept());

    drop(listener);
    publish("third", 9090).success();
    wait_for("an answer", || machine.host.http_get("127.0.0.1:9090", "/"));
    // A moved port answers by the time that the deploy says so.
    publish("first", 7070).success();
    machine.host.http_get("127.0.0.1:7070", "/").unwrap();
}

#[test]
fn a_deploy_that_runs_out_of_time_says_what_it_waited_for() {
    let Some(machine) = Machine::start() else { return };
    let stack = "services: {picky: {<<: *idle, deploy: {placement: {constraints: [node.labels.disk==ssd]}}}}";
    machine.deploy_with(stack, &["--timeout", "2s"]).exits(1).says(&["app_picky", "disk"]);
    let task = machine.task("app_picky");
    assert_eq!((task.state.as_str(), task.node, task.pid), ("pending", None, None));
    assert!(task.reason.unwrap().contains("disk"));
}

#[test]
fn a_working_task_stays_when_its_successor_has_no_image() {
    let Some(machine) = Machine::start() else { return };
    machine.deploy("services: {web: *web}");
    let working = machine.task("app_web");
    let broken = "services: {web: {<<: *web, image: 'localhost:5000/absent:1'}}";
    machine.deploy_with(broken, &[]).exits(1).says(&["localhost:5000/absent:1"]);
    assert!(machine.tasks("app_web").contains(&working) && machine.has_process(working.pid));

    machine.deploy("services: {web: *web}");
    assert!(machine.task("app_web").ready);
}
