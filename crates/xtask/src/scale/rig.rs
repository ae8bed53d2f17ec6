//! The managers and the processes of simulated nodes, each in a test host, and what they use.
//!
//! Invariant: every wait ends, at the latest when one of these processes does.

use std::{
    env, fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use muster_lab::{Cluster, Host, Member, Process, call_api};
use serde_json::{Value, json};

use super::agents::{TALLY_FILE, Tally};
use crate::Result;

/// Each has an equal share of the nodes. One of them is lost.
const AGENT_HOSTS: u32 = 10;

/// Together as much as two managers. As equals they would leave the leader a thirteenth.
const AGENT_HOST_WEIGHT: u32 = 20;

/// So that the addresses which simulated nodes claim are not those of test hosts.
const FIRST_NODE: u32 = 1200;

const WAIT_MAX: Duration = Duration::from_secs(900);
const PROGRESS_PERIOD: Duration = Duration::from_secs(10);
const LOG_LINES_SHOWN: usize = 20;

pub struct Rig {
    agents: Vec<Agents>,
    pub cluster: Cluster,
    /// Of managers that have been powered off.
    peak_mib: f64,
}

struct Agents {
    process: Process,
    host: Host,
    address: Ipv4Addr,
}

/// Processor time so far, in seconds.
#[derive(Clone, Copy)]
pub struct Effort {
    pub leader: f64,
    pub followers: f64,
    pub agents: f64,
}

impl Rig {
    /// Three managers that take no tasks, and `nodes` that have begun to join.
    pub fn start(muster: &Path, nodes: u32, warm_kib: u32) -> Result<Self> {
        let cluster = Cluster::start(muster, 3, 0);
        let (token, share) = (cluster.token("worker"), nodes / AGENT_HOSTS);
        for manager in cluster.members() {
            let route = format!("POST /api/v1/nodes/{}", manager.name());
            call_api(&manager.socket(), &route, json!({"availability": "drain"}).to_string())?;
        }
        // A build must not change it under the run.
        let program = cluster.dir().join("xtask");
        fs::copy(env::current_exe()?, &program)?;
        let hosts =
            (0..AGENT_HOSTS).map(|number| cluster.addressed_outsider(&format!("a{number}")));
        let agents =
            hosts.collect::<Vec<_>>().into_iter().zip(0..).map(|((host, address), number)| {
                host.set_cpu_weight(AGENT_HOST_WEIGHT);
                let mut command = Command::new(&program);
                command.args(["scale-agents", "--token", &token, "--count", &share.to_string()]);
                command.args(["--warm-kib", &warm_kib.to_string()]);
                command.args(["--first", &(FIRST_NODE + number * share).to_string()]);
                command.args(
                    cluster.members().iter().map(|it| format!("--manager={}", it.endpoint())),
                );
                Agents { process: host.spawn(command), host, address }
            });
        Ok(Self { agents: agents.collect(), cluster, peak_mib: 0.0 })
    }

    pub fn tally(&self) -> Tally {
        let read = |agents: &Agents| {
            serde_json::from_slice(&fs::read(agents.host.path(TALLY_FILE)).ok()?).ok()
        };
        self.agents.iter().filter_map(read).fold(Tally::default(), Tally::plus)
    }

    /// Asks ever less often, so that the answer is at most 2% or a millisecond late.
    pub fn wait(&self, what: &str, mut is_done: impl FnMut() -> bool) -> Result<()> {
        let (start, mut told) = (Instant::now(), Duration::ZERO);
        while !is_done() {
            if start.elapsed() > told + PROGRESS_PERIOD {
                told = start.elapsed();
                eprintln!("{told:.0?} of waiting for {what}, at {:?}", self.tally());
            }
            if let Some(ended) = self.agents.iter().find(|it| !it.process.is_running()) {
                return Err(format!("simulated nodes ended: {}", ended.process.output()).into());
            }
            if start.elapsed() > WAIT_MAX || !self.managers().all(|it| it.is_serving()) {
                let (tally, logs) = (self.tally(), self.logs());
                return Err(format!("waited in vain for {what}, at {tally:?}{logs}").into());
            }
            sleep(Duration::from_millis(1).max(start.elapsed() / 50));
        }
        Ok(())
    }

    /// Those that are on.
    pub fn managers(&self) -> impl Iterator<Item = &Member> {
        self.cluster.members().iter().filter(|member| member.is_on())
    }

    /// Asks about single nodes, since a list of thousands would add to what is measured.
    pub fn leader(&self) -> Result<&Member> {
        let leads = |it: &&Member| {
            let row = get(&it.socket(), &format!("nodes/{}", it.name()));
            row.is_ok_and(|row| row["leader"] == true)
        };
        let mut leader = None;
        self.wait("a leader", || {
            leader = self.managers().find(leads);
            leader.is_some()
        })?;
        Ok(leader.ok_or("there is no leader")?)
    }

    pub fn power_off(&mut self, manager: &str) -> Result<()> {
        self.peak_mib = self.peak_mib()?;
        self.cluster[manager].power_off();
        Ok(())
    }

    /// Cuts a tenth of the nodes off before it ends them, so that no manager hears of it.
    pub fn lose_nodes(&mut self) {
        if let Some(lost) = self.agents.pop() {
            self.cluster.lose(&[format!("ip saddr {}", lost.address)]);
            lost.host.end();
        }
    }

    pub fn effort(&self, leader: &str) -> Result<Effort> {
        let mut effort = Effort { leader: 0.0, followers: 0.0, agents: 0.0 };
        for manager in self.managers() {
            let leads = manager.name() == leader;
            *(if leads { &mut effort.leader } else { &mut effort.followers }) +=
                processor_seconds(&serve_dir(manager)?)?;
        }
        for Agents { host, process, .. } in &self.agents {
            effort.agents += processor_seconds(&host.path(format!("/proc/{}", process.pid())))?;
        }
        Ok(effort)
    }

    /// The most that any manager has had resident at any time.
    pub fn peak_mib(&self) -> Result<f64> {
        self.managers().try_fold(self.peak_mib, |most, it| Ok(most.max(mib(it, "VmHWM:")?)))
    }

    /// How often a manager has begun to lead.
    pub fn terms(&self) -> usize {
        let logs = self.cluster.members().iter().map(|manager| manager.log());
        logs.map(|log| log.matches("this manager leads").count()).sum()
    }

    /// The last thing that each process of simulated nodes has said.
    pub fn complaints(&self) -> Vec<String> {
        let last = |it: &Agents| it.process.output().stderr.lines().next_back().map(str::to_owned);
        self.agents.iter().filter_map(last).collect()
    }

    fn logs(&self) -> String {
        let tail = |manager: &Member| {
            let log = manager.log();
            let lines = log.lines().skip(log.lines().count().saturating_sub(LOG_LINES_SHOWN));
            format!("\n--- the log of {}\n{}", manager.name(), lines.collect::<Vec<_>>().join("\n"))
        };
        self.cluster.members().iter().map(tail).collect()
    }
}

pub fn get(socket: &Path, route: &str) -> std::io::Result<Value> {
    Ok(serde_json::from_str(&call_api(socket, &format!("GET /api/v1/{route}"), "")?)?)
}

/// A field of the manager's `/proc/PID/status`.
pub fn mib(manager: &Member, field: &str) -> Result<f64> {
    let status = fs::read_to_string(serve_dir(manager)?.join("status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(value.ok_or_else(|| format!("a process has no {field}"))?.parse::<f64>()? / 1024.0)
}

fn serve_dir(manager: &Member) -> Result<PathBuf> {
    let processes = manager.host.processes().into_iter();
    let serve = processes.filter(|it| it.command.contains("muster serve")).min();
    let serve = serve.ok_or_else(|| format!("{} does not serve", manager.name()))?;
    Ok(manager.host.path(format!("/proc/{}", serve.pid)))
}

/// In user space and in the kernel.
fn processor_seconds(process: &Path) -> Result<f64> {
    let stat = fs::read_to_string(process.join("stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: std::result::Result<f64, _> = fields.skip(11).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / rustix::param::clock_ticks_per_second() as f64)
}
