//! What is measured, and how.
//!
//! Invariant: a clock starts at the request or the fault, and stops when the processes exist and
//! the API reports them running.

use std::thread::sleep;

use muster_lab::Switch;

use super::timing::{REST, timed};
use super::{Kind, Options, group::Group, subject::Subject};
use crate::Result;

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
    /// Leader killed, to the next write
    Failover,
    /// Two of three managers killed, to a write's refusal
    NoQuorum,
    /// Worker cut off, to tasks replaced
    Replace,
    /// Elections while many containers start on three managers
    Elections,
}

impl Row {
    pub(super) fn title(self, tasks: u32) -> String {
        match self {
            Self::Start => "Start to a ready node".to_owned(),
            Self::Idle => "Idle memory".to_owned(),
            Self::Scale => format!("0 to {tasks} containers"),
            Self::PerTask => "Memory per task, the workload aside".to_owned(),
            Self::Restart => "A killed task is back".to_owned(),
            Self::Failover => "Leader killed, to the next write".to_owned(),
            Self::NoQuorum => "Quorum lost, to a write's refusal".to_owned(),
            Self::Replace => "Worker cut off, to tasks replaced".to_owned(),
            Self::Elections => format!("Elections while {tasks} containers start"),
        }
    }

    /// In every unit, less is better.
    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Start | Self::Scale | Self::Restart => "s",
            Self::Idle | Self::PerTask => "MiB",
            Self::Failover | Self::NoQuorum | Self::Replace => "s",
            Self::Elections => "elections",
        }
    }

    /// Takes one sample, on new hosts.
    pub(super) fn measure(self, kind: Kind, options: &Options) -> Result<f64> {
        let idle = || Subject::new(kind, options, &Switch::new(), "bench");
        let ready = || -> Result<Subject> {
            let mut subject = idle();
            subject.start()?;
            subject.load()?;
            Ok(subject)
        };
        match self {
            Self::Start => {
                let mut subject = idle();
                timed(|| subject.start())
            }
            Self::Idle => ready()?.overhead_at_rest(),
            Self::Scale => {
                let subject = ready()?;
                timed(|| subject.run_tasks(options.tasks))
            }
            Self::PerTask => {
                let subject = ready()?;
                let idle = subject.overhead_at_rest()?;
                subject.run_tasks(options.tasks)?;
                Ok((subject.overhead_at_rest()? - idle) / f64::from(options.tasks))
            }
            Self::Restart => {
                let subject = ready()?;
                subject.run_tasks(1)?;
                sleep(REST);
                timed(|| subject.replace_killed_task())
            }
            Self::Failover => Group::start(kind, options, 0)?.time_failover(),
            Self::NoQuorum => Group::start(kind, options, 0)?.time_refusal(),
            Self::Replace => Group::start(kind, options, 2)?.time_replacement(),
            Self::Elections => Group::start(kind, options, 0)?.count_elections(options.tasks),
        }
    }
}
