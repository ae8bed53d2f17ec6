//! Plain commands as tasks, with no image.

use muster_lab::{Signal, wait_for};

use super::machine::Machine;

#[test]
fn a_plain_command_is_supervised_and_limited_like_a_container() {
    let Some(machine) = Machine::start() else { return };
    machine.write("app/.env", &format!("HERE={}", machine.host.dir().display()));
    machine.write("marker", "on-the-host");
    machine.deploy(
        r#"
        services:
          plain:
            x-muster: {driver: process}
            command: sh -c 'setsid sleep 4711 & echo $$(id -u) $$SLOT $$(cat marker) $$(ulimit -n); wait'
            user: "65534"
            working_dir: $HERE
            environment: {SLOT: "slot-{{.Task.Slot}}"}
            ulimits: {nofile: 321}
          greedy:
            x-muster: {driver: process}
            command: sh -c 'until [ -e feast ]; do sleep 0.05; done; exec tail /dev/zero'
            working_dir: $HERE
            ulimits: {as: 1000000000}
            deploy:
              resources: {limits: {memory: 16M}}
              restart_policy: {condition: none}
        "#,
    );
    let first = machine.task("app_plain");
    assert_eq!(machine.wait_for_log(&first.id, "\n"), "65534 slot-1 on-the-host 321\n");
    let strays = || {
        let processes = machine.host.processes().into_iter();
        processes
            .filter(|process| process.command == "sleep 4711")
            .map(|p| p.pid)
            .collect::<Vec<_>>()
    };
    let stray = wait_for("the task's child", || strays().pop());

    machine.host.kill(first.pid.unwrap(), Signal::KILL);
    machine.wait_for_ready("app_plain", 1, &[&first]);
    wait_for("the child to go with its task", || !strays().contains(&stray));

    machine.write("feast", "");
    let greedy = machine.wait_for_state("app_greedy", "failed");
    assert!(greedy.reason.as_ref().unwrap().contains("memory"), "{greedy:?}");

    machine.run(&["rm", "app"]).success();
    assert_eq!(strays(), [0; 0]);
}
