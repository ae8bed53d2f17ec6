//! Stating what should run, and changing it.

use muster_lab::shell;
use serde_json::json;

use super::machine::Machine;
use crate::MUSTER;

const STACK: &str = r#"
    services:
      web:
        <<: *web
        ports: ["8080:80", "81"]
        configs: [motd]
        environment: [GREETING]
        deploy: {replicas: 2}
      agent:
        <<: *idle
        deploy: {mode: global}
    configs:
      motd: {content: hello}
"#;

#[test]
fn listings_have_the_fields_that_scripts_rely_on() {
    let Some(machine) = Machine::start() else { return };
    assert_eq!(machine.json(&["ls"]), json!([]));
    machine.deploy(STACK);

    let services = machine.json(&["ls"]);
    for (name, mode, count) in [("app_agent", "global", 1), ("app_web", "replicated", 2)] {
        let row = services.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
        let expected = json!({
            "stack": "app", "mode": mode, "desired": count, "running": count, "ready": count,
            "revision": 1, "rollout": "none",
        });
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&row[field], value, "{field} of {row}");
        }
    }

    let tasks = machine.tasks("app_web");
    assert_eq!(tasks.iter().map(|task| task.slot.unwrap()).collect::<Vec<_>>(), [1, 2]);
    for task in &tasks {
        assert_eq!((task.state.as_str(), task.ready, task.revision), ("running", true, 1));
        assert_eq!((task.service.as_str(), task.node.as_deref()), ("app_web", Some("one")));
        let process = machine.host.processes().into_iter().find(|p| Some(p.pid) == task.pid);
        assert!(process.unwrap().command.starts_with("httpd "));
        assert!(machine.inside(task, "ip address").success().contains(&format!("{}/", task.ip())));
    }
    assert_eq!(machine.json(&["ps"]).as_array().unwrap().len(), 3);
    assert_eq!(machine.json(&["inspect", "app_web"])["name"], "app_web");
    assert_eq!(machine.json(&["inspect", &tasks[0].id[..10]])["id"], tasks[0].id);

    let table = machine.run(&["ls"]).success();
    assert!(
        table.contains("app_web") && table.contains("2/2") && !table.contains('\x1b'),
        "{table}"
    );
    assert_eq!(machine.run(&["ps", "app_wev"]).exits(1).says(&["app_web"]).stdout, "");

    let mut closed_pipe = shell(&format!("{MUSTER} ps --json | true"));
    closed_pipe.env("MUSTER_HOST", format!("unix://{}", machine.socket().display()));
    assert_eq!(machine.host.run(closed_pipe).stderr, "");
}

#[test]
fn only_what_changed_is_replaced() {
    let Some(machine) = Machine::start() else { return };
    machine.deploy(STACK);
    let state = || (machine.json(&["ls"]), machine.history("app"), machine.json(&["config", "ls"]));
    let before = state();
    machine.deploy(STACK);
    assert_eq!(state(), before);

    let (agent, web) = (machine.task("app_agent"), machine.tasks("app_web"));
    machine.write("app/.env", "GREETING=hi");
    machine.deploy(STACK);
    assert_eq!(machine.task("app_agent"), agent);
    let rolled = machine.tasks("app_web");
    assert_eq!(rolled.len(), 2);
    for task in &rolled {
        assert!(task.ready && task.revision == 2, "{task:?}");
        assert!(machine.inside(task, "cat /proc/1/environ").success().contains("GREETING=hi\0"));
    }
    assert!(!web.iter().any(|task| machine.has_process(task.pid)));
}

#[test]
fn a_deploy_that_is_refused_changes_nothing() {
    let Some(machine) = Machine::start() else { return };
    machine.deploy(STACK);
    let listings = [&["ls"][..], &["ps", "--all"], &["network", "ls"], &["config", "ls"]];
    let state = || listings.map(|listing| machine.json(listing));
    let before = state();

    let with = |last: &str| {
        let stack = format!(
            "
            services:
              web: {{<<: *web, hostname: changed}}
              extra: {{<<: *idle, networks: [extra], configs: [extra]}}
              last: {{<<: *idle, {last}}}
            networks: {{extra: }}
            configs: {{extra: {{content: extra}}}}
            secrets: {{absent: {{external: true}}}}
            "
        );
        machine.deploy_with(&stack, &[])
    };
    with("secrets: [absent]").exits(1).says(&["absent"]);
    assert_eq!(state(), before);
    with("replicas: 2").exits(2).says(&["stack.yaml:"]);
    assert_eq!(state(), before);
}

#[test]
fn scale_restart_prune_and_rm_return_once_it_is_so() {
    let Some(machine) = Machine::start() else { return };
    machine.deploy(STACK);
    let two = machine.tasks("app_web");

    machine.run(&["scale", "app_web=5"]).success();
    let five = machine.tasks("app_web");
    assert!(five.len() == 5 && five.iter().all(|task| task.ready), "{five:#?}");
    assert_eq!(five[..2], two);
    machine.run(&["scale", "app_web=1"]).success();
    let one = machine.task("app_web");
    assert_eq!(five.iter().filter(|task| machine.has_process(task.pid)).count(), 1);
    machine.run(&["scale", "app_agent=2"]).says(&["global"]).ok().unwrap_err();

    machine.run(&["restart", "app_web"]).success();
    let restarted = machine.task("app_web");
    assert!(restarted.ready && restarted.id != one.id && !machine.has_process(one.pid));

    let agent = machine.task("app_agent");
    machine.deploy("services: {extra: *idle}");
    assert_eq!(machine.names(&["ls"]), ["app_agent", "app_extra", "app_web"]);
    machine.run(&["rm", "app_agent"]).success();
    assert!(!machine.has_process(agent.pid));
    machine.deploy_with("services: {extra: *idle}", &["--prune"]).success();
    assert_eq!(machine.names(&["ls"]), ["app_extra"]);
    assert!(!machine.has_process(restarted.pid));

    machine.deploy_with(STACK, &["--name", "other", "--detach"]).success();
    let other = machine.wait_for_ready("other", 3, &[]);
    machine.run(&["rm", "app", "other"]).success();
    assert!(!other.iter().any(|task| machine.has_process(task.pid)));
    for listing in [&["ls"][..], &["ps", "--all"], &["network", "ls"], &["config", "ls"]] {
        assert_eq!(machine.json(listing), json!([]), "{listing:?}");
    }
    machine.run(&["rm", "app"]).exits(1);
}
