//! What nodes hold after many failures and runs.

use muster_lab::{Holdings, Member, wait_for};
use muster_model::limits::{EVENTS_BASE, EVENTS_PER_TASK, RUNS_MAX, TASKS_PER_SLOT_MAX};

use super::fixture::*;

/// A run of each is two runs and eight failures.
const JOBS: &str = "
    x-rare: &rare {schedule: 0 0 29 2 *}
    services:
      good: {<<: *idle, command: [echo, done], x-muster: *rare, deploy: {mode: global-job}}
      bad:
        <<: *idle
        command: [sh, -c, 'echo failing; exit 1']
        x-muster: *rare
        deploy: {mode: replicated-job, replicas: 4, restart_policy: {max_attempts: 1}}
";
const PER_ROUND: usize = 10;
/// The log is compacted at least once in this many, so the least stored bytes among them are
/// those after a compaction.
const COMPACTION_ROUNDS: usize = 15;
const SLOTS: usize = EVERYONE.len() + 4;

/// Brings about `count` failures and runs, and gives what each node holds at their end.
fn churn(site: &Site, count: usize) -> [Holdings; EVERYONE.len()] {
    let mut samples = Vec::new();
    for _ in 0..count / PER_ROUND {
        site["m1"].run(&["job", "run", "app_good"]).success();
        site["m2"].run(&["job", "run", "app_bad"]).exits(1).says(&["max_attempts (1)"]);
        assert!(site.at("m3").history("app").len() <= SLOTS * TASKS_PER_SLOT_MAX);
        samples.push(EVERYONE.map(|name| site[name].holdings()));
    }
    let recent = samples.iter().rev().take(COMPACTION_ROUNDS);
    let least = |at: usize, of: fn(&Holdings) -> u64| {
        recent.clone().map(|sample| of(&sample[at])).min().unwrap()
    };
    std::array::from_fn(|at| Holdings {
        stored_bytes: least(at, |it| it.stored_bytes),
        store_bytes: least(at, |it| it.store_bytes),
        ..at_rest(&site[EVERYONE[at]])
    })
}

/// Once it has cleared up after the tasks that have ended.
fn at_rest(node: &Member) -> Holdings {
    let mut last = None;
    wait_for("the node to come to rest", || {
        let has_shim = node.host.sh("cat /proc/*/comm || true").contains("shim");
        let now = node.holdings();
        let counts = (now.all().descriptors, now.files);
        (last.replace(counts) == Some(counts) && !has_shim).then_some(now)
    })
}

#[test]
fn nodes_hold_no_more_after_many_failures_and_runs_than_after_a_few() {
    let Some(site) = Site::start() else { return };
    site.deploy(JOBS);
    let (few, many) = scaled((50, 80), (500, 2000));
    let (early, late) = (churn(&site, few), churn(&site, many - few));
    for ((name, early), late) in EVERYONE.iter().zip(early).zip(late) {
        println!("{name} after {few}: {early:?}\n{name} after {many}: {late:?}");
    }

    let job = site["m1"].json(&["inspect", "app_bad"]);
    assert_eq!(job["last_run"]["number"], many / PER_ROUND);
    assert_eq!((job["runs"].as_array().unwrap().len(), &job["revision"]), (RUNS_MAX, &1.into()));
    let tasks = site.at("m1").history("app").len();
    assert_eq!(tasks, SLOTS * TASKS_PER_SLOT_MAX);
    let events = site["m1"].json(&["events"]).as_array().unwrap().len() as u64;
    assert!(events <= EVENTS_BASE + EVENTS_PER_TASK * tasks as u64, "{events}");

    // Logs lie where their tasks ran, so files are counted over all nodes. Each manager may
    // have added its snapshot.
    let files = early.iter().map(|it| it.files).sum::<u64>() + MANAGERS.len() as u64;
    let within = |early: u64, late: u64| late * 100 <= early * 120;
    wait_for("old logs and descriptors to go", || {
        let now = EVERYONE.map(|name| site[name].holdings());
        let closed = early
            .iter()
            .zip(&now)
            .all(|(old, new)| within(old.all().descriptors, new.all().descriptors));
        let gone = now.iter().map(|it| it.files).sum::<u64>() <= files;
        if closed && gone { Ok(()) } else { Err(format!("{now:#?}")) }
    });
    for (early, late) in early.iter().zip(&late).filter(|_| scaled(false, true)) {
        let (before, after) = (early.all().memory_kib, late.all().memory_kib);
        assert!(within(before, after), "{early:?} became {late:?}");
        assert!(within(early.stored_bytes, late.stored_bytes), "{early:?} became {late:?}");
    }
}
