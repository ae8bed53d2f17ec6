//! What is done to one cluster, and measured, in order.
//!
//! Invariant: a clock starts before the first request or fault, and stops at what a node has had
//! confirmed or the API shows.

use std::{
    io,
    path::Path,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

use muster_lab::{ask_api, call_api};
use muster_model::spec::Mode;
use muster_workload::Shape;
use serde_json::{Value, json};

use super::{
    Options,
    agents::PROBE,
    report::{Figure, Figures},
    rig::{self, Effort, Rig, get},
};
use crate::Result;

const CLIENTS: usize = 16;

/// Between small deploys during the large one.
const PROBE_PAUSE: Duration = Duration::from_millis(500);
const PROBE_WAIT_MAX: Duration = Duration::from_secs(120);

/// A deploy is sent again if no leader could take it.
const ATTEMPTS_MAX: u32 = 20;

/// For the last news to reach every node.
const REST: Duration = Duration::from_secs(8);
/// Holds whole periods of heartbeats at either usual size.
const IDLE: Duration = Duration::from_secs(10);
const CHANGES: u32 = 400;

/// Without a new assignment at any node, after which all have had their news.
const CALM: Duration = Duration::from_secs(2);

/// What a simulated node holds of each of its tasks' neighbours, with its share of the rest.
const WARM_KIB_PER_TASK: u32 = 25;

struct Trial {
    rig: Rig,
    figures: Figures,
}

pub fn run(options: &Options, shape: Shape, nodes: u32) -> Result<Figures> {
    let warm_kib = match shape {
        Shape::Large => 0,
        Shape::Stacks => WARM_KIB_PER_TASK * options.tasks_per_node,
    };
    let (rig, start) = (Rig::start(&options.muster, nodes, warm_kib)?, Instant::now());
    let figures = Figures::new(shape, nodes, nodes * options.tasks_per_node);
    let mut trial = Trial { rig, figures };
    trial.rig.wait("the nodes to join", || trial.rig.tally().connected == nodes)?;
    trial.figures.add(Figure::Join, start.elapsed().as_secs_f64());
    sleep(REST / 2);
    let (terms, sessions) = (trial.rig.terms(), trial.rig.tally().sessions);
    trial.deploy()?;
    let idle = trial.idle()?;
    trial.change(idle)?;
    trial.figures.add(Figure::Elections, (trial.rig.terms() - terms) as f64);
    trial.figures.add(Figure::SessionsLost, trial.rig.tally().sessions - sessions);
    trial.rig.complaints().iter().for_each(|line| eprintln!("{line}"));
    if !options.no_faults {
        trial.kill_leader()?;
        trial.lose_nodes()?;
    }
    trial.figures.add(Figure::PeakMemory, trial.rig.peak_mib()?);
    Ok(trial.figures)
}

impl Trial {
    fn deploy(&mut self) -> Result<()> {
        let (rig, shape, tasks) = (&self.rig, self.figures.shape, self.figures.tasks);
        let bodies = shape.deployments(tasks).map(|it| serde_json::to_string(&it?));
        let bodies = Mutex::new(bodies.collect::<serde_json::Result<Vec<_>>>()?.into_iter());
        let next = || bodies.lock().unwrap_or_else(PoisonError::into_inner).next();
        let leader = rig.leader()?;
        let (socket, over) = (&leader.socket(), &AtomicBool::new(false));
        let (before, start) = (rig.effort(leader.name())?, Instant::now());
        let (took, after, probes) = thread::scope(|scope| -> Result<_> {
            let send = || std::iter::from_fn(next).try_for_each(|body| deploy(socket, &body));
            let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(send)).collect();
            let prober = scope.spawn(move || probe(socket, shape, over));
            let sent: Vec<_> = clients.into_iter().map(|client| client.join()).collect();
            let ran = (|| {
                sent.into_iter()
                    .try_for_each(|it| -> Result<()> { Ok(it.or(Err("a panic"))??) })?;
                rig.wait("the tasks to run", || rig.tally().running == tasks)
            })();
            let (took, after) = (start.elapsed(), rig.effort(leader.name()));
            over.store(true, Ordering::Relaxed);
            ran?;
            Ok((took, after?, prober.join().or(Err("a panic"))??))
        })?;
        let (mut told, mut since) = (rig.tally().told, Instant::now());
        rig.wait("the news to be out", || {
            let now = rig.tally().told;
            if std::mem::replace(&mut told, now) != now {
                since = Instant::now();
            }
            since.elapsed() >= CALM
        })?;
        self.confirm_running()?;
        self.figures.add(Figure::Deploy, took.as_secs_f64());
        self.figures.add(Figure::Told, (since - start).as_secs_f64());
        self.figures.add(Figure::DeployLeader, after.leader - before.leader);
        self.figures.add(Figure::DeployFollower, (after.followers - before.followers) / 2.0);
        self.figures.add(Figure::DeployAgents, after.agents - before.agents);
        let slowest = |step: usize| probes.iter().map(|it| it[step]).fold(0.0, f64::max);
        self.figures.add(Figure::SmallAssigned, slowest(0));
        self.figures.add(Figure::SmallRunning, slowest(1));
        Ok(())
    }

    /// Returns the share of a core that the leader takes.
    fn idle(&mut self) -> Result<f64> {
        sleep(REST);
        let leader = self.rig.leader()?;
        let before = self.rig.effort(leader.name())?;
        sleep(IDLE);
        let share = (self.rig.effort(leader.name())?.leader - before.leader) / IDLE.as_secs_f64();
        self.figures.add(Figure::IdleLeader, share * 100.0);
        self.figures.add(Figure::IdleMemory, rig::mib(leader, "VmRSS:")?);
        Ok(share)
    }

    /// Scales the first small deploy's service up and down by one.
    fn change(&mut self, idle: f64) -> Result<()> {
        let (rig, leader) = (&self.rig, self.rig.leader()?);
        // So that looking costs the leader nothing.
        let follower = rig.managers().find(|it| it.name() != leader.name()).ok_or("it is alone")?;
        let service = match self.figures.shape {
            Shape::Large => format!("{PROBE}0"),
            Shape::Stacks => format!("{PROBE}0_api"),
        };
        let look = || tasks(&follower.socket(), &format!("{service}&stale=true"));
        let (usual, mut times) = (look().len(), Vec::new());
        let (before, began) = (rig.effort(leader.name())?, Instant::now());
        for replicas in [usual + 1, usual].into_iter().cycle().take(CHANGES as usize) {
            let (body, start) = (json!({"replicas": {&service: replicas}}), Instant::now());
            call_api(&leader.socket(), "POST /api/v1/scale", body.to_string())?;
            rig.wait("a service to be scaled", || {
                let tasks = look();
                tasks.len() == replicas && tasks.iter().all(|task| task["state"] == "running")
            })?;
            times.push(start.elapsed().as_secs_f64());
        }
        let (Effort { leader: after, .. }, took) = (rig.effort(leader.name())?, began.elapsed());
        let spent = after - before.leader - idle * took.as_secs_f64();
        times.sort_by(f64::total_cmp);
        self.figures.add(Figure::Change, times[times.len() / 2] * 1000.0);
        self.figures.add(Figure::ChangeLeader, spent / f64::from(CHANGES) * 1000.0);
        Ok(())
    }

    fn kill_leader(&mut self) -> Result<()> {
        let (dead, nodes) = (self.rig.leader()?.name().to_owned(), self.figures.nodes);
        let (before, start) = (self.rig.tally(), Instant::now());
        self.rig.power_off(&dead)?;
        let (rig, effort) = (&self.rig, self.rig.effort("")?);
        rig.wait("the nodes to come back", || {
            let now = rig.tally();
            now.connected == nodes && now.sessions >= before.sessions + nodes
        })?;
        self.figures.add(Figure::Return, start.elapsed().as_secs_f64());
        let after = rig.effort("")?;
        self.figures.add(Figure::ReturnManagers, after.followers - effort.followers);
        self.figures.add(Figure::ReturnAgents, after.agents - effort.agents);
        // Until then the new leader judges no node, and so would move no task anyway.
        let socket = rig.leader()?.socket();
        rig.wait("the old leader to count as down", || {
            get(&socket, &format!("nodes/{dead}")).is_ok_and(|row| row["status"] == "down")
        })?;
        sleep(REST);
        let now = rig.tally();
        self.figures.add(Figure::Moved, (now.given - before.given).max(now.taken - before.taken));
        self.confirm_running()
    }

    fn lose_nodes(&mut self) -> Result<()> {
        let start = Instant::now();
        self.rig.lose_nodes();
        let (rig, tasks) = (&self.rig, self.figures.tasks);
        rig.wait("the lost tasks to run elsewhere", || rig.tally().running == tasks)?;
        self.figures.add(Figure::Repair, start.elapsed().as_secs_f64());
        self.confirm_running()
    }

    fn confirm_running(&self) -> Result<()> {
        let services = get(&self.rig.leader()?.socket(), "services")?;
        let counted = services.as_array().into_iter().flatten().filter(|service| {
            service["name"].as_str().is_some_and(|name| !name.starts_with(PROBE))
        });
        let running: u64 = counted.filter_map(|service| service["running"].as_u64()).sum();
        if running != u64::from(self.figures.tasks) {
            return Err(format!("the API shows {running} of {} tasks", self.figures.tasks).into());
        }
        Ok(())
    }
}

fn deploy(socket: &Path, body: &str) -> io::Result<()> {
    let mut attempts = 1..=ATTEMPTS_MAX;
    loop {
        match ask_api(socket, "POST /api/v1/deploy", body)? {
            (200, _) => return Ok(()),
            (503, _) if attempts.next().is_some() => sleep(PROBE_PAUSE),
            (status, said) => return Err(io::Error::other(format!("deploy: {status} {said}"))),
        }
    }
}

/// None if the API does not answer.
fn tasks(socket: &Path, of: &str) -> Vec<Value> {
    match get(socket, &format!("tasks?of={of}")) {
        Ok(Value::Array(tasks)) => tasks,
        _ => Vec::new(),
    }
}

/// Makes small deploys, one after the other and at least one, until the large one is `over`.
/// Returns the seconds until each one's tasks all had a node, and until they all ran.
fn probe(socket: &Path, shape: Shape, over: &AtomicBool) -> io::Result<Vec<[f64; 2]>> {
    let mut times = Vec::new();
    sleep(PROBE_PAUSE / 5);
    while times.is_empty() || !over.load(Ordering::Relaxed) {
        let name = format!("{PROBE}{}", times.len());
        let deployment = match shape {
            Shape::Large => muster_workload::single(&name, 3)?,
            Shape::Stacks => muster_workload::stack(&name, false)?,
        };
        let replicas = deployment.services.iter().map(|service| match service.mode {
            Mode::Replicated { replicas } => replicas as usize,
            _ => 0,
        });
        let (count, start) = (replicas.sum(), Instant::now());
        deploy(socket, &serde_json::to_string(&deployment)?)?;
        let until = |holds: fn(&Value) -> bool| {
            while tasks(socket, &name).iter().filter(|task| holds(task)).count() < count {
                if start.elapsed() > PROBE_WAIT_MAX {
                    return Err(io::Error::other(format!("waited in vain for {name}")));
                }
                sleep(Duration::from_millis(10).max(start.elapsed() / 20));
            }
            Ok(start.elapsed().as_secs_f64())
        };
        let assigned = until(|task| task["node"].is_string())?;
        times.push([assigned, until(|task| task["state"] == "running")?]);
        sleep(PROBE_PAUSE);
    }
    Ok(times)
}
