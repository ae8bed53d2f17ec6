//! What tasks write: reading it, following it, and how it is kept.

use muster_lab::{Signal, wait_for};
use serde_json::{Value, json};

use super::machine::Machine;

#[test]
fn logs_are_read_by_service_or_task_and_followed_across_a_restart() {
    let Some(machine) = Machine::start() else { return };
    machine.deploy(
        r#"
        services:
          talker:
            <<: *idle
            environment: {ID: "{{.Task.ID}}"}
            command: sh -c 'echo one; echo two; echo I am $$ID; exec sleep 3600'
          grumbler:
            <<: *idle
            command: sh -c 'echo "ünhappy \"now\"" >&2; exec sleep 3600'
        "#,
    );
    let first = machine.task("app_talker");
    let last_line = format!("I am {}\n", first.id);
    assert_eq!(machine.wait_for_log("app_talker", "I am"), format!("one\ntwo\n{last_line}"));
    assert_eq!(machine.logs(&first.id, &["--tail", "1"]), last_line);
    assert_eq!(machine.json(&["logs", "app_talker"]).as_array().unwrap().len(), 3);
    assert_eq!(machine.json(&["logs", "app_talker", "--since", "2100-01-01T00:00:00Z"]), json!([]));
    assert_eq!(machine.logs("app_talker", &["--since", "1h"]).lines().count(), 3);
    assert!(machine.run(&["logs", "app_talker"]).success().ends_with(&last_line));
    assert_eq!(machine.wait_for_log("app_grumbler", "\n"), "ünhappy \"now\"\n");
    assert_eq!(machine.json(&["logs", "app_grumbler"])[0]["stream"], "stderr");

    let follower = machine.host.spawn(machine.command(&["logs", "-f", "app_talker", "--json"]));
    wait_for("the lines so far", || follower.output().stdout.contains("I am"));
    machine.host.kill(first.pid.unwrap(), Signal::KILL);
    let second = &machine.wait_for_ready("app_talker", 1, &[&first])[0];
    let last_line = format!("I am {}", second.id);
    wait_for("the successor's lines", || follower.output().stdout.contains(&last_line));
    machine.run(&["rm", "app"]).success();
    let followed = follower.wait().success();
    assert_eq!(
        followed.lines().filter_map(|line| line.parse::<Value>().ok()).count(),
        6,
        "{followed}"
    );
}

#[test]
fn log_files_are_dockers_and_rotate() {
    let Some(machine) = Machine::start() else { return };
    machine.deploy(
        r#"
        services:
          chatty:
            <<: *idle
            command: sh -c 'seq 5000; exec sleep 3600'
            logging: {driver: json-file, options: {max-size: 10k, max-file: "3"}}
        "#,
    );
    let log = machine.wait_for_log("app_chatty", "\n5000\n");
    let numbers: Vec<u32> = log.lines().map(|line| line.parse().unwrap()).collect();
    assert!(numbers[0] > 1 && numbers.iter().copied().eq(numbers[0]..=5000), "{log}");

    let folder = machine.data_dir().join("tasks").join(machine.task("app_chatty").id);
    let files = machine.host.sh(&format!("find {} -xdev -type f -name '*.log*'", folder.display()));
    assert_eq!(files.lines().count(), 3, "{files}");
    let mut records = 0;
    for text in files.lines().map(|file| std::fs::read_to_string(file).unwrap()) {
        assert!(text.len() < 11 * 1024, "a file has {} bytes", text.len());
        for record in text.lines().map(|line| line.parse::<Value>().unwrap()) {
            assert!(record["log"].is_string() && record["stream"] == "stdout", "{record}");
            assert!(record["time"].as_str().unwrap().ends_with('Z'), "{record}");
            records += 1;
        }
    }
    assert_eq!(records, numbers.len());
}
