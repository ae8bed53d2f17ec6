//! What is measured, and how.
//!
//! Invariant: a clock starts at the request or the fault, and stops when the processes exist and
//! the API reports them running.

use muster_lab::Switch;

use super::system::{Service, Shape};
use super::timing::timed;
use super::{
    Column, Kind, Options, bare, detour, group::Group, subject::Subject, traffic::Pair, writes,
};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Row {
    /// Start to a ready node
    Start,
    /// Idle memory
    Idle,
    /// Memory per task, the workload aside
    PerTask,
    /// Create a service, to its task running
    Create,
    /// From no container to many
    Scale,
    /// The same on an overlay network
    Overlay,
    /// From no plain process to many
    Processes,
    /// Roll a service to its next version
    Roll,
    /// A killed task is back
    Restart,
    /// Leader killed, to the next write
    Failover,
    /// Two of three managers killed, to a write's refusal
    NoQuorum,
    /// Worker cut off, to tasks replaced
    Replace,
    /// Worker cut off, to traffic avoiding it
    Detour,
    /// Elections while many containers start on three managers
    Elections,
    /// Creates a second on one manager
    Writes,
    /// Creates a second on three managers
    ReplicatedWrites,
    /// Tasks that fit nowhere, to a verdict on all
    Verdicts,
    /// Memory with those tasks
    VerdictMemory,
    /// Throughput between containers on two nodes: direct, by a service address, and encrypted
    Throughput,
    /// A round trip by each of those ways
    Latency,
}

/// The sizes of the rows, which all follow from `--tasks`.
struct Sizes {
    rolled: u32,
    writes: u32,
    unplaceable: u32,
}

impl Sizes {
    fn of(tasks: u32) -> Self {
        Self { rolled: tasks.div_ceil(5), writes: tasks * 48, unplaceable: tasks * 100 }
    }
}

impl Row {
    pub(super) fn title(self, tasks: u32) -> String {
        let Sizes { rolled, unplaceable, .. } = Sizes::of(tasks);
        match self {
            Self::Start => "Start to a ready node".to_owned(),
            Self::Idle => "Idle memory".to_owned(),
            Self::PerTask => "Memory per task, the workload aside".to_owned(),
            Self::Create => "Create a service, to its task running".to_owned(),
            Self::Scale => format!("0 to {tasks} containers"),
            Self::Overlay => format!("0 to {tasks} containers on an overlay network"),
            Self::Processes => format!("0 to {tasks} plain processes"),
            Self::Roll => format!("Roll {rolled} replicas, {} at a time", Service::PARALLELISM),
            Self::Restart => "A killed task is back".to_owned(),
            Self::Failover => "Leader killed, to the next write".to_owned(),
            Self::NoQuorum => "Quorum lost, to a write's refusal".to_owned(),
            Self::Replace => "Worker cut off, to tasks replaced".to_owned(),
            Self::Detour => "Worker cut off, to traffic avoiding it".to_owned(),
            Self::Elections => format!("Elections while {tasks} containers start"),
            Self::Writes => "Creates, 16 clients, 1 manager".to_owned(),
            Self::ReplicatedWrites => "Creates, 16 clients, 3 managers".to_owned(),
            Self::Verdicts => format!("{unplaceable} unplaceable tasks, to a verdict on all"),
            Self::VerdictMemory => format!("Memory with {unplaceable} unplaceable tasks"),
            Self::Throughput => "Throughput between two nodes".to_owned(),
            Self::Latency => "Round trip between two nodes".to_owned(),
        }
    }

    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Start | Self::Create | Self::Scale | Self::Overlay | Self::Processes => "s",
            Self::Roll | Self::Restart | Self::Failover | Self::NoQuorum | Self::Replace => "s",
            Self::Detour | Self::Verdicts => "s",
            Self::Idle | Self::PerTask | Self::VerdictMemory => "MiB",
            Self::Elections => "elections",
            Self::Writes | Self::ReplicatedWrites => "a second",
            Self::Throughput => "Gbit/s",
            Self::Latency => "µs",
        }
    }

    /// Whether it compares systems by a figure of which more is better.
    pub(super) fn is_rate(self) -> bool {
        matches!(self, Self::Writes | Self::ReplicatedWrites)
    }

    /// Whether it compares Muster's own ways for traffic, and not systems.
    pub(super) fn is_traffic(self) -> bool {
        matches!(self, Self::Throughput | Self::Latency)
    }

    /// Those of `systems` that can do its work.
    pub(super) fn systems(self, systems: &[Kind]) -> Vec<Kind> {
        let can = |kind: &Kind| match kind {
            Kind::Muster => true,
            _ if self.is_traffic() || self == Self::Detour => false,
            Kind::Swarm => self != Self::Processes,
            Kind::Nomad => !matches!(self, Self::Overlay | Self::Verdicts | Self::VerdictMemory),
            Kind::Bare => self == Self::Scale,
        };
        systems.iter().copied().filter(can).collect()
    }

    /// Takes one sample for each column, on new hosts.
    pub(super) fn round(self, systems: &[Kind], options: &Options) -> Result<Vec<(Column, f64)>> {
        let each = |measure: &dyn Fn(Kind) -> Result<f64>| {
            systems.iter().map(|&kind| Ok((Column::System(kind), measure(kind)?))).collect()
        };
        let idle = |kind| Subject::new(kind, options, &Switch::new(), "bench");
        let ready = |kind| -> Result<Subject> {
            let mut subject = idle(kind)?;
            subject.start()?;
            subject.load()?;
            Ok(subject)
        };
        let running = |kind, service| -> Result<Subject> {
            let subject = ready(kind)?;
            subject.time_create(service)?;
            Ok(subject)
        };
        let group = |kind, workers| Group::start(kind, options, workers);
        let sizes = Sizes::of(options.tasks);
        let containers = |count| Service::new(count, Shape::Containers);
        let many = |shape| Service::new(options.tasks, shape);
        let unplaceable = Service::new(sizes.unplaceable, Shape::Unplaceable);
        match self {
            Self::Start => each(&|kind| {
                let mut subject = idle(kind)?;
                timed(|| subject.start())
            }),
            Self::Idle => each(&|kind| ready(kind)?.overhead_at_rest()),
            Self::PerTask => each(&|kind| {
                let subject = ready(kind)?;
                let idle = subject.overhead_at_rest()?;
                subject.time_create(many(Shape::Containers))?;
                Ok((subject.overhead_at_rest()? - idle) / f64::from(options.tasks))
            }),
            Self::Create => each(&|kind| ready(kind)?.time_create(containers(1))),
            Self::Scale => each(&|kind| match kind {
                Kind::Bare => bare::measure(options.tasks),
                _ => ready(kind)?.time_create(many(Shape::Containers)),
            }),
            Self::Overlay => each(&|kind| ready(kind)?.time_create(many(Shape::OnOverlay))),
            Self::Processes => each(&|kind| ready(kind)?.time_create(many(Shape::Processes))),
            Self::Roll => each(&|kind| {
                running(kind, containers(sizes.rolled))?.time_update(containers(sizes.rolled))
            }),
            Self::Restart => {
                each(&|kind| running(kind, containers(1))?.time_restart(containers(1)))
            }
            Self::Failover => each(&|kind| group(kind, 0)?.time_failover()),
            Self::NoQuorum => each(&|kind| group(kind, 0)?.time_refusal()),
            Self::Replace => each(&|kind| group(kind, 2)?.time_replacement()),
            Self::Detour => each(&|_| detour::measure(&options.muster)),
            Self::Elections => each(&|kind| group(kind, 0)?.count_elections(options.tasks)),
            Self::Writes => each(&|kind| writes::rate(ready(kind)?.api(), sizes.writes)),
            Self::ReplicatedWrites => {
                each(&|kind| writes::rate(group(kind, 0)?.leader().api(), sizes.writes))
            }
            Self::Verdicts => each(&|kind| ready(kind)?.time_verdicts(unplaceable)),
            Self::VerdictMemory => each(&|kind| {
                let subject = ready(kind)?;
                subject.time_verdicts(unplaceable)?;
                subject.overhead_at_rest()
            }),
            Self::Throughput => Pair::start(&options.muster)?.compare(Pair::throughput),
            Self::Latency => Pair::start(&options.muster)?.compare(Pair::latency),
        }
    }
}
