//! How a task is checked, restarted and stopped.

use muster_lab::wait_for;
use serde_json::json;

use super::machine::{Machine, test_image, wait_for_answers_from};

#[test]
fn the_restart_policy_decides_what_follows_an_exit() {
    let Some(machine) = Machine::start() else { return };
    let stack = r#"
        x-fails: &fails {<<: *idle, command: ["false"]}
        x-ends: &ends {<<: *idle, command: ["true"]}
        services:
          never: {<<: *fails, deploy: {restart_policy: {condition: none}}}
          done: {<<: *ends, deploy: {restart_policy: {condition: on-failure}}}
          twice: {<<: *fails, deploy: {restart_policy: {max_attempts: 2, delay: 10ms}}}
          later: {<<: *fails, deploy: {restart_policy: {delay: 1h}}}
          always:
            <<: *idle
            command: sh -c 'echo >>/runs/count; sleep 0.1'
            volumes: [../runs:/runs]
            deploy: {restart_policy: {condition: any, delay: 10ms}}
    "#;
    let count = machine.host.write("runs/count", "");
    machine.deploy_with(stack, &["--detach"]).success();
    let ended = |service: &str, state: &str| {
        machine.history(service).iter().filter(|task| task.state == state).count()
    };
    wait_for("two restarts", || ended("app_twice", "failed") == 3);
    for (service, state) in
        [("app_never", "failed"), ("app_later", "failed"), ("app_done", "complete")]
    {
        machine.wait_for_state(service, state);
    }

    // While one service restarts eight more times, the others would have too.
    let runs = || std::fs::read(&count).unwrap().len();
    let so_far = runs();
    wait_for("more restarts", || runs() >= so_far + 8);
    for (service, tasks) in [("app_never", 1), ("app_done", 1), ("app_twice", 3)] {
        assert_eq!(machine.history(service).len(), tasks, "{service}");
    }
    assert_eq!(ended("app_later", "failed"), 1);
    let kept = machine.history("app_always");
    assert!(kept.len() <= 5, "history is bounded: {kept:#?}");
}

#[test]
fn a_task_gets_traffic_once_healthy_and_is_replaced_when_it_no_longer_is() {
    let Some(machine) = Machine::start() else { return };
    let stack = r#"
        services:
          web:
            <<: *web
            hostname: "web{{.Task.Slot}}"
            ports: ["8080:80"]
            healthcheck:
              test: [CMD, test, -e, /tmp/well]
              interval: 100ms
              retries: 2
              start_period: 1h
              start_interval: 100ms
            deploy: {replicas: 2}
    "#;
    machine.deploy_with(stack, &["--detach"]).success();
    let [first, second] = wait_for("two running tasks", || {
        let tasks = <[_; 2]>::try_from(machine.tasks("app_web")).ok()?;
        tasks.iter().all(|task| task.state == "running").then_some(tasks)
    });
    assert!(!first.ready && !second.ready);
    let ask = || machine.host.http_get("127.0.0.1:8080", "/");
    assert!(ask().is_err());

    machine.inside(&first, "touch /tmp/well").success();
    wait_for("the healthy task's answer", ask);
    assert!((0..20).all(|_| ask().unwrap().starts_with("web1 ")));
    let service = &machine.json(&["ls"])[0];
    assert_eq!((&service["running"], &service["ready"]), (&json!(2), &json!(1)));

    machine.inside(&second, "touch /tmp/well").success();
    wait_for_answers_from(&["web1", "web2"], ask);
    machine.inside(&first, "rm /tmp/well").success();
    let failed = machine.wait_for_state("app_web", "failed");
    assert!(
        failed.id == first.id && failed.reason.as_ref().unwrap().contains("health"),
        "{failed:?}"
    );
    wait_for("its successor", || {
        machine.tasks("app_web").iter().all(|task| task.state == "running")
    });
    assert!((0..20).all(|_| ask().unwrap().starts_with("web2 ")));
}

#[test]
fn an_images_health_check_counts_unless_it_is_disabled() {
    let Some(machine) = Machine::start() else { return };
    let check =
        json!({"Test": ["CMD-SHELL", "test -n \"$WELL\""], "Interval": 100_000_000, "Retries": 1});
    machine.load(&test_image().config("Healthcheck", check));
    machine.deploy(
        "
        services:
          well: {<<: *idle, environment: [WELL=1]}
          unchecked: {<<: *idle, healthcheck: {disable: true}}
        ",
    );
    machine.deploy_with("services: {sick: *idle}", &[]).exits(1).says(&["app_sick", "health"]);
    assert!(machine.task("app_well").ready && machine.task("app_unchecked").ready);
}

#[test]
fn a_task_gets_its_stop_signal_and_its_grace_and_then_is_killed() {
    let Some(machine) = Machine::start() else { return };
    machine.host.write("notes/.keep", "");
    machine.deploy(
        r#"
        x-noting: &noting
          image: localhost:5000/busybox:1
          pull_policy: never
          volumes: [../notes:/notes]
          command:
            - sh
            - -c
            - |
              for signal in TERM USR1; do
                trap "sleep 0.3; echo $$signal >>/notes/$$NAME; $$THEN" $$signal
              done
              echo listening
              while :; do sleep 0.05; done
        services:
          default: {<<: *noting, environment: [NAME=default, THEN=exit], stop_grace_period: 1h}
          init: {<<: *noting, environment: [NAME=init, THEN=exit], stop_grace_period: 1h, init: true}
          chosen:
            <<: *noting
            environment: [NAME=chosen, THEN=exit]
            stop_signal: SIGUSR1
            stop_grace_period: 1h
          stubborn: {<<: *noting, environment: [NAME=stubborn], stop_grace_period: 2s}
        "#,
    );
    let tasks = machine.tasks("app");
    tasks.iter().for_each(|task| drop(machine.wait_for_log(&task.id, "listening")));

    let start = std::time::Instant::now();
    machine.run(&["rm", "app"]).success();
    assert!(start.elapsed().as_secs() >= 2, "the stubborn task did not get its grace");
    assert!(!tasks.iter().any(|task| machine.has_process(task.pid)));
    let notes = machine.host.sh("cd notes; grep . default init chosen");
    assert_eq!(notes, "default:TERM\ninit:TERM\nchosen:USR1\n");
}
