//! Nodes that change role or availability, and workers that come and go.

use muster_lab::{Signal, wait_for};

use super::fixture::*;
use super::writer::Writer;
use crate::as_root::machine::test_image;

#[test]
fn any_manager_changes_nodes_while_the_cluster_runs() {
    let Some(mut site) = Site::start() else { return };
    let [leader, second, third] = site.managers_by_rank();
    site.at(second).deploy(SPREAD);
    let tasks = site.settle(10);
    let order = |command: &str| site[third].run(&command.split(' ').collect::<Vec<_>>()).success();

    order("node pause w1");
    order("scale app_some=10");
    assert_eq!(on(&site.settle(15), &["w1"]).len(), 2);
    site.assert_untouched(&tasks);
    order("node drain w1");
    assert_eq!(on(&site.settle(14), &["w1"]), []);
    order("node activate w1");
    assert_eq!(on(&site.settle(15), &["w1"]).len(), 1);
    order("rm app");

    order("node label w2 disk=ssd");
    site.at(second).deploy(
        "services: {fast: {<<: *idle, deploy: {mode: global, placement: {constraints: [node.labels.disk == ssd]}}}}",
    );
    order("node label w1 disk=ssd");
    let tasks = site.settle(2);
    assert_eq!(on(&tasks, &WORKERS).len(), 2);

    order("node promote w1");
    order("node promote w2");
    site.create("w1", "config", "among-five", "x").success();
    order(&format!("node demote {leader}"));
    order(&format!("node demote {second}"));
    assert_eq!(site.node(leader)["role"], "worker");
    wait_for("its state to be erased", || !site[leader].data_dir().join("store").exists());
    site[leader].run(&["config", "ls"]).exits(1).says(&["worker"]);

    // Only the two that were workers are left to make a majority.
    site[third].power_off();
    wait_for("a write", || site.create("w2", "config", "among-two", "x").ok());
    assert_eq!(site.at("w1").names(&["config", "ls"]), ["among-five", "among-two"]);
    site.assert_untouched(&tasks);
}

#[test]
fn a_leader_that_is_stopped_hands_over_and_a_deploy_under_way_succeeds() {
    let Some(mut site) = Site::start() else { return };
    site.deploy("services: {slow: {<<: *idle, deploy: {replicas: 2}}}");
    let [leader, followers @ ..] = site.managers_by_rank();
    let writer = Writer::start(&site);
    writer.wait_for_writes(&MANAGERS);
    let follower = &site[followers[0]];
    let scaling = follower.host.spawn(follower.command(&["scale", "app_slow=10"]));
    wait_for("the change", || follower.json(&["ls"])[0]["desired"] == 10);

    site[leader].stop(Signal::TERM).exits(0);
    writer.wait_for_writes(&followers);
    site[leader].start(&[]);
    scaling.wait().exits(0);
    site.settle(10);
    let mut failed = writer.finish(&site, &MANAGERS);
    failed.retain(|output| !output.to_string().contains(&format!("\"{leader}-")));
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn workers_that_come_and_go_leave_nothing_behind() {
    let Some(mut site) = Site::start() else { return };
    site.order(&["cluster", "set", "--down-retention", "2s"]);
    // So few addresses that the tasks of departed workers must give theirs back.
    let tasks = site.deploy(
        "
        services: {each: {<<: *idle, deploy: {mode: global}}}
        networks: {default: {ipam: {config: [{subnet: 10.99.0.0/28}]}}}
        ",
    );
    let mut last_address = None;
    for round in 0..scaled(2, 25) {
        // One takes a predecessor's name, and the other its address.
        let (leaver, victim) = (format!("leaver{round}"), "victim");
        let join = ["--join", &site["m1"].endpoint(), "--token", &site.token("worker")];
        for name in [&*leaver, victim] {
            let member = site.add(name);
            if let Some(address) = last_address.take() {
                member.renumber_to(address);
            }
            member.start(&join);
        }
        site.wait_until_whole();
        site.load(&test_image());
        site.settle(7);

        last_address = Some(site[victim].address());
        site.destroy(victim);
        site[&*leaver].down();
        site.destroy(&leaver);
        site.wait_until_whole();
    }

    wait_for("them to be forgotten", || site.at_leader().names(&["node", "ls"]) == EVERYONE);
    site.settle(5);
    site.assert_untouched(&tasks);
    let inside = &on(&tasks, &["w1"])[0];
    wait_for("their addresses to leave DNS", || {
        let answer = site.at("w1").resolve(inside, "tasks.each");
        let is_live = |address| tasks.iter().any(|task| task.ip() == address);
        if answer.contains(inside.ip()) && answer.lines().all(is_live) {
            Ok(())
        } else {
            Err(answer)
        }
    });
}
