//! Nodes that fall silent, for a moment or for good.

use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use muster_lab::{Signal, wait_for};

use super::fixture::*;
use crate::as_root::machine::Task;

#[test]
fn the_tasks_of_a_worker_that_is_cut_off_are_replaced_once_and_the_count_is_exact_after() {
    let Some(site) = Site::start() else { return };
    site.deploy("services: {some: {<<: *idle, deploy: {replicas: 5}}}");

    assert_timer_within(Duration::from_secs(12), "replacing a silent node's tasks", || {
        // After an earlier attempt the worker has no task.
        site.order(&["scale", "app_some=0"]);
        site.order(&["scale", "app_some=5"]);
        let before = site.settle(5);
        let [lost] = &on(&before, &["w1"])[..] else { panic!("not spread: {before:#?}") };
        let known = site.at_leader().history("app");

        site["w1"].cut();
        let cut = Timestamp::now();
        let is_successor = |task: &Task| task.slot == lost.slot && task.id != lost.id && task.ready;
        let successor = wait_for("a successor", || {
            site.at_leader().tasks("app").into_iter().find(is_successor)
        });
        assert_eq!(site.node("w1")["status"], "down");
        assert!(site.at("w1").has_process(lost.pid), "a node that is alone stopped its task");

        site.heal();
        site.wait_until_whole();
        site.settle(5);
        site.assert_untouched(&on(&before, &without(&EVERYONE, "w1")));
        let mut new = site.at_leader().history("app");
        new.retain(|task| known.iter().all(|old| old.id != task.id));
        assert_eq!(new, std::slice::from_ref(&successor));

        let running = site.leader().json(&["inspect", &successor.id])["since"].take();
        cut.duration_until(running.as_str().unwrap().parse().unwrap()).unsigned_abs()
    });
}

#[test]
fn a_hiccup_restarts_nothing_and_a_longer_absence_each_task_once() {
    let Some(site) = Site::start() else { return };
    let tasks = site.deploy(
        "services: {some: {<<: *idle, deploy: {replicas: 5}, x-muster: {lost_after: 30s}}}",
    );
    // Each is longer than the silence after which a node is down.
    let hiccup = Duration::from_secs(scaled(11, 20));
    let outage = Duration::from_secs(scaled(11, 120));
    let assert_nothing_restarted = || {
        site.wait_until_whole();
        site.settle(5);
        site.assert_untouched(&tasks);
        assert_eq!(site.at_leader().history("app").len(), 5);
    };

    site["w1"].pause();
    site["w2"].cut();
    sleep(hiccup);
    site["w1"].resume();
    site.heal();
    assert_nothing_restarted();

    let leader = site.leader();
    leader.pause();
    sleep(hiccup);
    leader.resume();
    assert_nothing_restarted();

    MANAGERS.iter().for_each(|name| site[*name].pause());
    sleep(outage);
    MANAGERS.iter().for_each(|name| site[*name].resume());
    assert_nothing_restarted();

    let lost = on(&tasks, &["w2"]);
    site["w2"].cut();
    let is_successor = |task: &Task| task.slot == lost[0].slot && task.id != lost[0].id;
    wait_for("a successor", || site.at_leader().tasks("app").iter().any(is_successor));
    site.heal();
    site.settle(5);
    site.assert_untouched(&on(&tasks, &without(&EVERYONE, "w2")));
    assert_eq!(site.at_leader().history("app").len(), 5 + lost.len());
}

#[test]
fn logs_come_from_every_node_and_one_that_is_cut_off_is_named() {
    let Some(site) = Site::start() else { return };
    site.deploy(
        r#"
        services:
          greet:
            <<: *idle
            hostname: "{{.Node.Hostname}}"
            command: [sh, -c, "echo from $$HOSTNAME; exec sleep 3600"]
            deploy: {mode: global}
          count:
            <<: *idle
            command: [sh, -c, "for i in $$(seq 9000); do printf '%d %0400d\n' $$i 0; sleep 0.1; done"]
            logging: {driver: json-file, options: {max-size: 10k, max-file: "50"}}
            deploy: {placement: {constraints: [node.hostname == w2]}}
        "#,
    );
    let follower = site.at(site.managers_by_rank()[1]);
    let greetings = |log: &str| EVERYONE.map(|name| log.matches(&format!("from {name}\n")).count());
    wait_for("every node's line", || greetings(&follower.logs("app_greet", &[])) == [1; 5]);

    let follow = || follower.host.spawn(follower.command(&["logs", "--raw", "-f", "app_count"]));
    let (reader, stalled) = (follow(), follow());
    wait_for("a reader to start", || !stalled.output().stdout.is_empty());
    stalled.signal(Signal::STOP);
    for _ in 0..scaled(10, 100) {
        let interrupted = follow();
        wait_for("a reader to start", || !interrupted.output().stdout.is_empty());
    }
    let numbers = || -> Vec<usize> {
        let text = reader.output().stdout;
        text.lines().filter_map(|line| line.split_once(' ')?.0.parse().ok()).collect()
    };
    wait_for("the log to be rotated twice", || numbers().len() > 60);
    site.order(&["restart", "app_count"]);
    wait_for("lines of the next task", || numbers().iter().filter(|it| **it == 3).count() == 2);
    let numbers = numbers();
    let is_whole = numbers.windows(2).all(|pair| pair[1] == pair[0] + 1 || pair[1] == 1);
    assert!(numbers[0] == 1 && is_whole, "{numbers:?}");

    site["w1"].cut();
    assert_timer_within(Duration::from_secs(5), "`logs` with a node cut off", || {
        timed(|| {
            let output = follower.run(&["logs", "--raw", "app_greet"]).exits(1).says(&["w1"]);
            assert_eq!(greetings(&output.stdout), [1, 1, 1, 0, 1], "{output}");
        })
    });
}
