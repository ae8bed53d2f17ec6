//! Tasks outlive their node's daemon, and `down` undoes everything.

use muster_lab::{Host, Signal, can_run, shell, wait_for};

use super::machine::{Machine, wait_for_answers_from};
use crate::MUSTER;

/// A little of everything that a node sets up.
const STACK: &str = r#"
    services:
      web:
        <<: *web
        hostname: "web{{.Task.Slot}}"
        ports: ["8080:80"]
        deploy: {replicas: 2}
      store:
        <<: *idle
        volumes: [data:/data, scratch:/scratch]
        secrets: [key]
        networks: [default, private]
        healthcheck: {test: "true", interval: 200ms}
      plain:
        command: [sleep, "3600"]
        x-muster: {driver: process}
    networks: {private: }
    volumes:
      data:
      scratch: {driver_opts: {type: tmpfs, device: tmpfs}}
    secrets: {key: {file: key}}
"#;

fn deploy_everything(machine: &Machine) {
    machine.write("app/key", "hush");
    machine.deploy(STACK);
}

#[test]
fn a_killed_task_comes_back_in_its_slot_and_takes_traffic() {
    let Some(machine) = Machine::start() else { return };
    deploy_everything(&machine);
    let [killed, spared] = machine.tasks("app_web").try_into().unwrap();

    machine.host.kill(killed.pid.unwrap(), Signal::KILL);
    let tasks = machine.wait_for_ready("app_web", 2, &[&killed]);
    assert_eq!((tasks[0].slot, &tasks[1]), (killed.slot, &spared));
    let ended = machine.wait_for_state("app_web", "failed");
    assert_eq!((&ended.id, ended.pid), (&killed.id, None));
    assert!(ended.reason.as_ref().unwrap().contains("SIGKILL"), "{ended:?}");
    wait_for_answers_from(&["web1", "web2"], || machine.host.http_get("127.0.0.1:8080", "/"));
}

#[test]
fn tasks_names_ports_and_logs_outlive_the_daemon() {
    let Some(mut machine) = Machine::start() else { return };
    deploy_everything(&machine);
    machine.host.write("shared/count", "");
    machine.deploy(
        r#"
        services:
          counter:
            <<: *idle
            command: sh -c 'for i in $$(seq 100000); do echo $$i; echo $$i >>/shared/count; sleep 0.02; done'
            volumes: [../shared:/shared]
        "#,
    );
    let count = machine.host.dir().join("shared/count");
    let written = || std::fs::read_to_string(&count).unwrap().lines().count();
    let before = machine.tasks("app");
    let store = machine.task("app_store");

    for signal in [Signal::KILL, Signal::TERM] {
        machine.stop(signal);
        machine.run(&["ls"]).exits(1);
        wait_for_answers_from(&["web1", "web2"], || machine.host.http_get("127.0.0.1:8080", "/"));
        wait_for_answers_from(&["web1", "web2"], || machine.fetch(&store, "web"));
        let at_stop = written();
        wait_for("lines written while the daemon is away", || written() > at_stop + 10);

        machine.serve(&[]);
        // A new task that gets ready shows that the node is at work again, and has had its chance
        // to disturb the others.
        machine.deploy("services: {probe: *idle}");
        machine.run(&["rm", "app_probe"]).success();
        assert_eq!(machine.tasks("app"), before);
        assert!(before.iter().all(|task| machine.has_process(task.pid)));
        wait_for_answers_from(&["web1", "web2"], || machine.fetch(&store, "web"));
    }

    let log = machine.wait_for_log("app_counter", &format!("\n{}\n", written()));
    assert!(log.lines().zip(1..).all(|(line, number)| line == number.to_string()), "{log}");
    machine.down_leaves_nothing();
}

#[test]
fn a_task_that_ends_while_the_daemon_is_dead_is_noticed() {
    let Some(mut machine) = Machine::start() else { return };
    machine.deploy(
        "
        services:
          job:
            <<: *idle
            command: sh -c 'until [ -e /tmp/end ]; do sleep 0.05; done; echo last words; exit 7'
        ",
    );
    let task = machine.task("app_job");
    machine.stop(Signal::KILL);
    machine.inside(&task, "touch /tmp/end");
    wait_for("the task to end", || !machine.has_process(task.pid));

    machine.serve(&[]);
    machine.wait_for_ready("app_job", 1, &[&task]);
    let ended = machine.wait_for_state("app_job", "failed");
    assert!(ended.reason.as_ref().unwrap().contains("code 7"), "{ended:?}");
    assert_eq!(machine.logs(&task.id, &[]), "last words\n");
}

#[test]
fn down_leaves_the_host_as_it_was_and_up_brings_the_stack_back() {
    if !can_run(&[]) {
        return;
    }
    let host = Host::new("one");
    host.sh("ip link add foreign up type bridge; nft add table inet foreign");
    let mut machine = Machine::start_in(&host);
    deploy_everything(&machine);
    machine.inside(&machine.task("app_store"), "echo kept >/data/file").success();
    machine.down_leaves_nothing();
    machine.run(&["ls"]).exits(1);

    // Capturing the output would hang if the node in the background held on to the pipe.
    let up = format!("output=$({MUSTER} up app/stack.yaml --data-dir data 2>&1) || echo $output");
    for _ in 0..2 {
        assert_eq!(host.run(shell(&up)).success(), "");
        let tasks = machine.tasks("app");
        let running = tasks.iter().filter(|task| task.ready && machine.has_process(task.pid));
        assert_eq!(running.count(), 4, "`up` returned before its tasks ran: {tasks:#?}");
    }
    let store = machine.task("app_store");
    assert_eq!(machine.inside(&store, "cat /data/file /run/secrets/key").success(), "kept\nhush\n");
    wait_for_answers_from(&["web1", "web2"], || host.http_get("127.0.0.1:8080", "/"));
    machine.down_leaves_nothing();
}

#[test]
fn down_needs_no_daemon_and_serve_resumes_after_it() {
    let Some(mut machine) = Machine::start() else { return };
    deploy_everything(&machine);
    machine.stop(Signal::KILL);
    machine.down_leaves_nothing();
    machine.down_leaves_nothing();

    machine.serve(&[]);
    wait_for_answers_from(&["web1", "web2"], || machine.host.http_get("127.0.0.1:8080", "/"));
    machine.wait_for_ready("app", 4, &[]);
    machine.down_leaves_nothing();
}

#[test]
fn a_node_works_with_only_cgroup_v2() {
    if !can_run(&[]) {
        return;
    }
    let mut machine = Machine::start_in(&Host::with_cgroup_v2("one"));
    deploy_everything(&machine);
    wait_for_answers_from(&["web1", "web2"], || machine.host.http_get("127.0.0.1:8080", "/"));
    machine.down_leaves_nothing();
}
