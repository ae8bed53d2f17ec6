//! Losing the leader, and losing the quorum.

use std::time::Duration;

use muster_lab::{Signal, wait_for};

use super::fixture::*;
use super::writer::Writer;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    PowerOff,
    Partition,
    /// Parted from the other managers, and not from the workers.
    Estranged,
    /// What it sends is lost.
    Unheard,
    /// What is sent to it is lost.
    Deaf,
    Pause,
}

#[test]
fn no_write_is_lost_and_no_other_task_restarts_whatever_befalls_the_leader() {
    use Fault::*;
    let Some(mut site) = Site::start() else { return };
    site.deploy(SPREAD);
    let writer = Writer::start(&site);

    for fault in [Kill, Partition, Estranged, Unheard, Deaf, Pause, PowerOff].repeat(scaled(1, 5)) {
        let tasks = site.settle(10);
        writer.wait_for_writes(&MANAGERS);
        let [leader, followers @ ..] = site.managers_by_rank();
        println!("{fault:?}: {leader}");
        match fault {
            Kill => site[leader].kill(),
            PowerOff => site[leader].power_off(),
            Partition => site.partition(&[leader]),
            Estranged => followers.iter().for_each(|follower| {
                site[leader].mute_towards(&site[*follower]);
                site[*follower].mute_towards(&site[leader]);
            }),
            Unheard => site.members().iter().for_each(|peer| site[leader].mute_towards(peer)),
            Deaf => site.members().iter().for_each(|peer| peer.mute_towards(&site[leader])),
            Pause => site[leader].pause(),
        }
        writer.wait_for_writes(&followers);
        match fault {
            Kill | PowerOff => site[leader].start(&[]),
            Partition | Estranged | Unheard | Deaf => site.heal(),
            Pause => site[leader].resume(),
        }
        writer.wait_for_writes(&MANAGERS);
        site.wait_until_whole();
        site.assert_untouched(&on(&tasks, &without(&EVERYONE, leader)));
    }

    let tasks = site.settle(10);
    site.stop_all(&MANAGERS, Signal::KILL);
    site.start_all(&MANAGERS, &[]);
    writer.wait_for_writes(&MANAGERS);
    site.wait_until_whole();
    site.assert_untouched(&tasks);

    MANAGERS.iter().for_each(|name| site[*name].cut());
    MANAGERS.iter().for_each(|name| site[*name].power_off());
    site.start_all(&MANAGERS, &[]);
    writer.wait_for_writes(&MANAGERS);
    site.wait_until_whole();
    site.settle(10);
    site.assert_untouched(&on(&tasks, &WORKERS));
    writer.finish(&site, &MANAGERS);
}

#[test]
fn without_a_quorum_tasks_go_on_and_one_survivor_recovers_the_cluster() {
    let Some(mut site) = Site::start() else { return };
    site.create("m1", "secret", "password", "open sesame").success();
    let tasks = site.deploy(
        "
        services:
          each: {<<: *idle, deploy: {mode: global}, secrets: [password]}
          frail: {<<: *idle, deploy: {placement: {constraints: [node.hostname == w1]}}}
        secrets: {password: {external: true}}
        ",
    );
    let [survivor, first, second] = site.managers_by_rank();
    let frail = site.at(survivor).task("app_frail");
    let steady: Vec<_> = tasks.iter().filter(|task| task.id != frail.id).cloned().collect();

    site.destroy(first);
    site.wait_for_node(first, "reachability", "unreachable");
    site[survivor].run(&["node", "demote", second]).exits(1).says(&["quorum", first]);

    site.destroy(second);
    assert_timer_within(Duration::from_secs(5), "a write without a quorum", || {
        let remedy = [first, second, "--force-new-cluster"];
        timed(|| site.create(survivor, "config", "unsure", "x").exits(1).says(&remedy))
    });

    site["w1"].host.kill(frail.pid.unwrap(), Signal::KILL);
    let revived = wait_for("the task to restart with no leader", || {
        Some(site.at("w1").task("app_frail")).filter(|it| it.ready && it.pid != frail.pid)
    });
    assert_eq!(revived.id, frail.id);
    assert_eq!(site.at("w1").resolve(&revived, "tasks.frail").trim(), frail.ip());

    site[survivor].stop(Signal::TERM).exits(0);
    site[survivor].start(&["--force-new-cluster"]);
    site.wait_until_whole();
    site.create(survivor, "config", "after", "x").success();
    site.order(&["node", "rm", first]);
    site.order(&["node", "rm", second]);
    site.settle(4);
    site.assert_untouched(&[on(&steady, &[survivor, "w1", "w2"]), vec![revived]].concat());

    site.order(&["restart", "app_each"]);
    let fresh = &on(&site.at(survivor).tasks("app_each"), &["w2"])[0];
    assert_eq!(site.at("w2").inside(fresh, "cat /run/secrets/password").success(), "open sesame");
    site.join("m4", "manager");
    site.wait_until_whole();
    assert!(site.at("m4").names(&["config", "ls"]).contains(&"after".to_owned()));
}
