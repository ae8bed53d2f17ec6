//! What has to hold once the faults have stopped.
//!
//! Invariant: each check compares what Muster says with what the hosts hold.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use muster_lab::{Output, PATIENCE, wait_for};
use serde_json::Value;

use crate::api::{self, Service, State, Task};
use crate::clients::{Client, Reads};
use crate::history::Outcome;
use crate::processes::Process;
use crate::site::{MANAGERS, NODES, Operator, Site};
use crate::watch::Watch;
use crate::workload::{self, POD, PORT, PRIVATE, SECRET, STACK, STEADY, UNITS, WEB};

/// A new leader has planned everything, and every node has heard from it, well within this.
const STILLNESS: Duration = Duration::from_secs(2);

/// I1: the last write to each register has outlasted all that came after, on every manager.
pub fn read_back(site: &Site, watch: &Watch) {
    let keys = BTreeSet::from_iter(watch.journal.operations().into_iter().map(|it| it.key));
    for manager in MANAGERS {
        let client = Client::new(&site[manager], PATIENCE, Reads::Current, watch.journal);
        for key in keys.iter().filter(|key| *key != STACK) {
            wait_for("an answer", || client.read(key) == Outcome::Done);
        }
    }
}

/// I15: every slot is ready, and the listed tasks are exactly the processes on the hosts.
#[track_caller]
pub fn converge(site: &Site, watch: &Watch) -> Vec<Process> {
    site.wait_until_whole();
    let running = wait_for("I15: the cluster to converge", || converged(site, watch));
    watch.journal.note("the cluster has converged");
    running
}

fn converged(site: &Site, watch: &Watch) -> Result<Vec<Process>, String> {
    let socket = site[MANAGERS[0]].socket();
    let release = watch.stack_release(MANAGERS[0], &socket).ok_or("the stack is not listed")?;
    let services: Vec<Service> = api::get(&socket, "/services")?;
    let tasks: Vec<Task> = api::get(&socket, "/tasks")?;
    if let Some(task) = tasks.iter().find(|it| !it.ready || it.state != State::Running) {
        return Err(format!("{} is not ready: {:?}, in {task:?}", task.place(), task.reason));
    }
    // A rollout that the faults made fail rests, until the next deploy.
    let moves = |it: &&Service| ["updating", "rolling-back"].contains(&it.rollout.as_str());
    if let Some(service) = services.iter().find(|it| moves(it) || it.ready != it.desired) {
        return Err(format!("{} is on its way: {service:?}", service.name));
    }

    let running = watch.look();
    let mut counts = BTreeMap::new();
    running.iter().for_each(|it| *counts.entry(it.service.as_str()).or_default() += 1);
    let listed =
        BTreeSet::from_iter(tasks.iter().map(|it| (&it.service, it.node.as_ref(), it.pid)));
    let real = running.iter().map(|it| (&it.service, Some(&it.node), Some(it.pid))).collect();
    if listed != real || counts != workload::task_counts(release, NODES.len()) {
        let (unreal, unlisted) = (&listed - &real, &real - &listed);
        return Err(format!("{counts:?} run; only listed: {unreal:?}; not listed: {unlisted:?}"));
    }
    let sides = running.iter().filter(|it| UNITS.contains(&it.service.as_str()));
    if BTreeSet::from_iter(sides.map(|it| &it.node)).len() < UNITS.len() {
        return Err("I7: units that conflict are on one node".to_owned());
    }
    for process in running.iter().filter(|it| it.task.is_some()) {
        let task = tasks.iter().find(|it| Some(&it.id) == process.task.as_ref());
        let given = task.iter().flat_map(|it| &it.addresses).filter_map(|it| it.split('/').next());
        if process.addresses.is_empty() || !given.eq(&process.addresses) {
            return Err(format!("I5: {process:?} does not have the address of {task:?}"));
        }
    }
    Ok(running)
}

/// I15: every node's published port leads to every replica, and to nothing else.
pub fn check_routes(site: &Site, running: &[Process]) {
    let webs = running.iter().filter(|it| it.service == WEB);
    let replicas = BTreeSet::from_iter(webs.filter_map(|it| it.task.clone()));
    for member in site.members() {
        let address = format!("{}:{PORT}", member.address());
        wait_for(&format!("I15: the port of {} to lead to {replicas:?}", member.name()), || {
            let answers = (0..2 * replicas.len()).map(|_| member.host.http_get(&address, "/"));
            let answers: BTreeSet<_> =
                answers.collect::<Result<_, _>>().map_err(|it| it.to_string())?;
            if answers == replicas { Ok(()) } else { Err(format!("{answers:?}")) }
        });
    }
}

/// I2: the managers' own copies come to be equal.
pub fn compare_managers(site: &Site) {
    for path in ["/services?stale=true", "/configs?stale=true", "/tasks?all=true&stale=true"] {
        wait_for(&format!("I2: the managers to agree on {path}"), || {
            let copies = MANAGERS.map(|name| api::get::<Value>(&site[name].socket(), path));
            let agree = copies.iter().all(|copy| copy.is_ok() && *copy == copies[0]);
            if agree { Ok(()) } else { Err(format!("{copies:?}")) }
        });
    }
}

/// I8: a rollout reaches every process, and never has fewer replicas running than it should.
pub fn roll_out(site: &Site, watch: &Watch, operator: &Operator, release: u64) -> Vec<Process> {
    let replicas = || watch.look().iter().filter(|it| it.service == WEB).count();
    let floor = replicas().min(workload::web_replicas(release));
    std::thread::scope(|scope| {
        let deploy = scope.spawn(|| operator.roll_out(MANAGERS[1], release));
        while !deploy.is_finished() {
            if replicas() < floor {
                watch
                    .journal
                    .violation(format!("I8: fewer than {floor} replicas ran in a rollout"));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        deploy.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    let running = converge(site, watch);
    for old in running.iter().filter(|it| it.release.is_some_and(|it| it != release)) {
        watch.journal.violation(format!("I15: {old:?} is left after the rollout of {release}"));
    }
    running
}

/// I16: neither the same files nor a new leader start or stop anything.
pub fn hold_still(site: &mut Site, watch: &Watch, operator: &Operator, release: u64) {
    // An exclusive task rightly ends if a busy machine takes longer than its lease over an election.
    let lasting =
        || Vec::from_iter(watch.look().into_iter().filter(|it| it.service != workload::EXCLUSIVE));
    let before = lasting();
    operator.roll_out(MANAGERS[2], release);
    let leader = site.leader().name().to_owned();
    site[&leader].stop(muster_lab::Signal::TERM);
    site.serve(&leader, &[]);
    site.wait_until_whole();
    let began = Instant::now();
    while began.elapsed() < STILLNESS {
        let now = lasting();
        assert!(now == before, "I16: {before:#?} became {now:#?}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// I11: only the node whose task has the secret holds it, and only in memory.
pub fn look_for_secret(site: &Site, watch: &Watch, running: &[Process]) {
    let holds = |path: &Path| {
        let mut grep = Command::new("grep");
        grep.args(["-rqsaF", "-Dskip", SECRET]).arg(path).env("LC_ALL", "C");
        Output::of(grep).code == Some(0)
    };
    for member in site.members() {
        let name = member.name();
        let needs_it = running.iter().any(|it| it.service == PRIVATE && it.node == name);
        let memory = member.host.path(member.data_dir().join("run"));
        let what = format!("I11: {name} to hold the secret only if it needs it ({needs_it})");
        wait_for(&what, || holds(&memory) == needs_it);
        member.host.sh(&format!("sync -f '{}'", member.data_dir().display()));
        if holds(member.disk().unwrap().image()) || member.log().contains(SECRET) {
            watch
                .journal
                .violation(format!("I11: the secret is on the disk or in the log of {name}"));
        }
    }
    if site.leader().run(&["events", "--json"]).success().contains(SECRET) {
        watch.journal.violation("I11: the secret is in an event");
    }
}

/// I15: with the workload removed, no node keeps a process, a file or a unit of it.
pub fn remove_all(site: &Site, watch: &Watch, operator: &Operator) {
    NODES.iter().for_each(|name| watch.excuse(name));
    let everything = ["rm", STACK, POD, UNITS[0], UNITS[1], STEADY[1]];
    operator.run(MANAGERS[0], &everything, PATIENCE).success();
    wait_for("I15: the workload to leave nothing", || {
        let mut left = Vec::from_iter(watch.look().iter().map(|it| format!("{it:?}")));
        for member in site.members() {
            for folder in ["tasks", "unit-tasks", "run/units"] {
                let entries = fs::read_dir(member.host.path(member.data_dir().join(folder)));
                let names = entries.into_iter().flatten().flatten().map(|it| it.file_name());
                left.extend(
                    names.map(|it| format!("{}: {folder}/{}", member.name(), it.display())),
                );
            }
        }
        if left.is_empty() { Ok(()) } else { Err(left.join(", ")) }
    });
}
