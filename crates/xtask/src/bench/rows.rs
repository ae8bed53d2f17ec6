//! What is measured, and how.
//!
//! Invariant: a clock starts at the request, and stops when the processes exist and the API
//! reports them running.

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use muster_lab::{Host, Image, Signal, Switch};

use super::Options;
use super::system::{IMAGE, Kind, System, WORKLOAD};
use crate::Result;

/// Room for a thousand containers under Swarm.
const POLL_LIMIT: Duration = Duration::from_secs(900);

/// Lets a daemon finish what it does after reporting, and give back what it no longer needs.
const REST: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Row {
    /// Start to a ready node
    Start,
    /// Idle memory
    Idle,
    /// From no container to many
    Scale,
    /// Memory per task, the workload aside
    PerTask,
    /// A killed task is back
    Restart,
}

impl Row {
    pub(super) fn title(self, tasks: u32) -> String {
        match self {
            Self::Start => "Start to a ready node".to_owned(),
            Self::Idle => "Idle memory".to_owned(),
            Self::Scale => format!("0 to {tasks} containers"),
            Self::PerTask => "Memory per task, the workload aside".to_owned(),
            Self::Restart => "A killed task is back".to_owned(),
        }
    }

    /// In either unit, less is better.
    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Start | Self::Scale | Self::Restart => "s",
            Self::Idle | Self::PerTask => "MiB",
        }
    }

    /// Takes one sample, on a new host.
    pub(super) fn measure(self, kind: Kind, options: &Options) -> Result<f64> {
        let mut subject = Subject::new(kind, options);
        if self != Self::Start {
            subject.start()?;
            subject.load()?;
        }
        match self {
            Self::Start => timed(|| subject.start()),
            Self::Idle => subject.overhead_at_rest(),
            Self::Scale => timed(|| subject.run_tasks(options.tasks)),
            Self::PerTask => {
                let idle = subject.overhead_at_rest()?;
                subject.run_tasks(options.tasks)?;
                Ok((subject.overhead_at_rest()? - idle) / f64::from(options.tasks))
            }
            Self::Restart => {
                subject.run_tasks(1)?;
                sleep(REST);
                timed(|| subject.replace_killed_task())
            }
        }
    }
}

/// A system in its test host.
struct Subject {
    system: Box<dyn System>,
    host: Host,
    /// The processes that make up an empty host.
    furniture: BTreeSet<u32>,
    _switch: Switch,
}

impl Subject {
    fn new(kind: Kind, options: &Options) -> Self {
        let (switch, host) = (Switch::new(), Host::new("bench"));
        let system = kind.install(&host, &switch.connect(&host).to_string(), options);
        let furniture = host.processes().iter().map(|process| process.pid).collect();
        Self { system, host, furniture, _switch: switch }
    }

    fn start(&mut self) -> Result<()> {
        self.system.start()?;
        poll("a ready node", || Ok(self.system.is_ready()))
    }

    fn load(&mut self) -> Result<()> {
        let archive = self.host.dir().join("image.tar");
        let id = Image::busybox(IMAGE).save(&archive);
        self.system.load(&archive, &id)
    }

    fn run_tasks(&self, count: u32) -> Result<()> {
        self.system.create_service(count)?;
        // Listing processes costs more than asking, so it only confirms the answer.
        poll("the tasks to run", || {
            Ok(self.system.running()? == u64::from(count)
                && self.workload().len() == count as usize)
        })
    }

    fn replace_killed_task(&self) -> Result<()> {
        let killed = self.workload().pop_first().ok_or("the task has no process")?;
        self.host.kill(killed, Signal::KILL);
        poll("the task to be back", || {
            Ok(self.workload().iter().any(|pid| *pid != killed) && self.system.running()? == 1)
        })
    }

    fn workload(&self) -> BTreeSet<u32> {
        let command = WORKLOAD.join(" ");
        let processes = self.host.processes().into_iter();
        processes.filter(|process| process.command == command).map(|process| process.pid).collect()
    }

    /// The proportional set size, in MiB, of every process but the workload's.
    fn overhead_at_rest(&self) -> Result<f64> {
        sleep(REST);
        let aside = &self.workload() | &self.furniture;
        let mut kibibytes = 0.0;
        for process in self.host.processes().iter().filter(|p| !aside.contains(&p.pid)) {
            // A process that has just ended holds nothing.
            let path = self.host.path(format!("/proc/{}/smaps_rollup", process.pid));
            let rollup = fs::read_to_string(path).unwrap_or_default();
            if let Some(size) = rollup.lines().find_map(|line| line.strip_prefix("Pss:")) {
                kibibytes += size.trim_end_matches("kB").trim().parse::<f64>()?;
            }
        }
        Ok(kibibytes / 1024.0)
    }
}

/// The seconds that `work` takes, once the machine is quiet.
fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    wait_for_quiet()?;
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// Asks ever less often, so that the answer is at most 2% or 2 ms late and asking takes no core.
pub fn poll(what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        if start.elapsed() > POLL_LIMIT {
            return Err(format!("waited {POLL_LIMIT:?} for {what}").into());
        }
        sleep(Duration::from_millis(2).max(start.elapsed() / 50));
    }
    Ok(())
}

/// The kernel goes on dismantling the previous host for a while after its processes have gone.
fn wait_for_quiet() -> Result<()> {
    let idle_and_total = || -> Result<(u64, u64)> {
        let stat = fs::read_to_string("/proc/stat")?;
        let ticks = stat.split_whitespace().skip(1).take(8).map(str::parse);
        let ticks = ticks.collect::<std::result::Result<Vec<u64>, _>>()?;
        Ok((ticks.get(3).copied().unwrap_or_default(), ticks.iter().sum()))
    };
    for _ in 0..20 {
        let before = idle_and_total()?;
        sleep(Duration::from_millis(250));
        let after = idle_and_total()?;
        if after.0.saturating_sub(before.0) * 10 >= after.1.saturating_sub(before.1) * 9 {
            return Ok(());
        }
    }
    eprintln!("warning: the machine is busy, so the next time is too long");
    Ok(())
}
