//! Nodes that start again from a new binary, or at a new address.

use muster_lab::{Signal, wait_for};

use super::fixture::*;
use super::writer::Writer;
use crate::MUSTER;

#[test]
fn an_upgrade_restarts_no_task_breaks_no_connection_and_loses_no_line() {
    let Some(mut site) = Site::start() else { return };
    let tasks = site.deploy(
        r#"
        x-count: &count "for i in $$(seq 9000); do echo $$i; sleep 0.2; done"
        services:
          each: {<<: *idle, command: [sh, -c, *count], deploy: {mode: global}}
          listener:
            <<: *idle
            command: [sh, -c, "sleep 3600 | nc -l -p 9000"]
            deploy: &w1 {placement: {constraints: [node.hostname == w1]}}
            healthcheck: {test: "netstat -tan | grep :9000", interval: 1h}
          talker:
            <<: *idle
            environment: {COUNT: *count}
            command: [sh, -c, 'sh -c "$$COUNT" | nc tasks.listener 9000']
            depends_on: {listener: {condition: service_healthy}}
            deploy: *w1
        "#,
    );
    let writer = Writer::start(&site);
    for signal in [Signal::TERM, Signal::KILL] {
        site.install(MUSTER);
        for name in EVERYONE {
            site[name].stop(signal);
            site[name].start(&[]);
            site.wait_until_whole();
        }
    }
    writer.wait_for_writes(&MANAGERS);
    writer.finish(&site, &MANAGERS);

    site.assert_untouched(&tasks);
    for task in tasks.iter().filter(|task| task.service != "app_talker") {
        let log = || site.at("m1").logs(&task.id, &[]);
        let before = log().len();
        let log = wait_for("another line", || Some(log()).filter(|log| log.len() > before));
        let is_whole = log.lines().zip(1..).all(|(line, number)| line.parse() == Ok(number));
        assert!(is_whole, "{task:#?} wrote {log}");
    }
}

#[test]
fn managers_come_back_at_new_addresses_one_or_all_at_once() {
    let Some(mut site) = Site::start() else { return };
    let (tasks, ids) = (site.deploy(SPREAD), site.ids());
    let writer = Writer::start(&site);

    let [moved, ..] = site.managers_by_rank();
    site[moved].stop(Signal::TERM);
    site[moved].renumber();
    site[moved].start(&[]);
    site.wait_for_node(moved, "advertised", site[moved].endpoint());
    writer.wait_for_writes(&MANAGERS);
    assert_eq!(site.ids(), ids);

    site.stop_all(&EVERYONE, Signal::TERM);
    EVERYONE.iter().for_each(|name| site[*name].renumber());
    let managers = MANAGERS.map(|name| site[name].endpoint()).join(",");
    site.start_all(&EVERYONE, &["--join", &managers]);
    for name in EVERYONE {
        site.wait_for_node(name, "advertised", site[name].endpoint());
    }
    writer.wait_for_writes(&MANAGERS);
    assert_eq!(site.ids(), ids);

    // The new addresses are remembered.
    site.stop_all(&EVERYONE, Signal::TERM);
    site.start_all(&EVERYONE, &[]);
    site.wait_until_whole();
    writer.finish(&site, &MANAGERS);
    site.assert_untouched(&tasks);
}
