//! What each service's tasks have used on this node lately.
//!
//! Invariant: it is kept in memory here, has a fixed length, and leaves the node only when asked for.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use muster_model::{
    id::{ServiceId, TaskId},
    task::TaskState,
};
use muster_runtime::Meter;
use muster_wire::{Access, Call, Client, Route, Server, Target, WireError};
use serde::{Deserialize, Serialize};
use tokio::{
    task::spawn_blocking,
    time::{Instant, MissedTickBehavior, interval},
};

use crate::{Agent, AgentError, OwnTasks, lock, reach::LOADS_PATIENCE};

pub const HISTORY_STEP: Duration = Duration::from_secs(10);

/// A quarter of an hour, which takes 4 kB for each service.
const STEPS_MAX: usize = 90;

/// What some tasks used together over one step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub cpus: f64,
    pub memory: u64,
    pub tasks: u64,
}

impl Sample {
    pub fn plus(self, other: Self) -> Self {
        Self {
            cpus: self.cpus + other.cpus,
            memory: self.memory.saturating_add(other.memory),
            tasks: self.tasks.saturating_add(other.tasks),
        }
    }
}

type Step = Arc<[(ServiceId, Sample)]>;

/// Newest first.
#[derive(Default)]
pub(crate) struct History(VecDeque<Step>);

impl History {
    /// A reading that came late stands for every step that has `passed`.
    fn record(&mut self, step: &Step, passed: Duration) {
        let steps = passed.div_duration_f64(HISTORY_STEP).round() as usize;
        for _ in 0..steps.min(STEPS_MAX) {
            self.0.truncate(STEPS_MAX - 1);
            self.0.push_front(step.clone());
        }
    }

    fn of(&self, services: &BTreeSet<ServiceId>) -> Vec<Sample> {
        let sum = |step: &Step| {
            let wanted = step.iter().filter(|(service, _)| services.contains(service));
            wanted.fold(Sample::default(), |sum, (_, sample)| sum.plus(*sample))
        };
        self.0.iter().map(sum).collect()
    }
}

/// Each running task's meter, with the CPU time that it last showed.
#[derive(Default)]
struct Meters(BTreeMap<TaskId, (Meter, u64)>);

impl Meters {
    /// A task's CPU time counts from its first reading. Blocks.
    fn read(mut self, own: &OwnTasks, passed: Duration) -> (Self, Step) {
        let (mut next, mut step) = (Self::default(), BTreeMap::<_, Sample>::new());
        for (id, status) in own.statuses.iter().filter(|(_, it)| it.state == TaskState::Running) {
            let (Some(task), Some(pid)) = (own.assignment.tasks.get(id), status.pid) else {
                continue;
            };
            let known = self.0.remove(id).map(|(meter, before)| (meter, Some(before)));
            let found = || Some((Meter::find(*id, pid).ok()?, None));
            let Some((meter, before)) = known.or_else(found) else { continue };
            let (cpu, memory) = meter.cpu_and_memory();
            let busy = Duration::from_nanos(cpu.saturating_sub(before.unwrap_or(cpu)));
            let cpus = busy.div_duration_f64(passed.max(HISTORY_STEP / 2));
            let sum = step.entry(task.service).or_default();
            *sum = sum.plus(Sample { cpus, memory, tasks: 1 });
            next.0.insert(*id, (meter, cpu));
        }
        (next, step.into_iter().collect())
    }
}

pub(crate) struct Recall;

impl Call for Recall {
    const NAME: &'static str = "agent.history";
    const ACCESS: Access = Access::Managers;
    type Request = BTreeSet<ServiceId>;
    type Reply = Vec<Sample>;
}

impl Agent {
    pub async fn keep_history(&self) -> Result<Infallible, AgentError> {
        let (mut meters, mut last) = (Meters::default(), Instant::now());
        let mut ticks = interval(HISTORY_STEP);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let Some(own) = self.tasks().await else { continue };
            let passed = std::mem::replace(&mut last, Instant::now()).elapsed();
            let step;
            (meters, step) = spawn_blocking(move || meters.read(&own, passed)).await?;
            lock(&self.history).record(&step, passed);
        }
    }

    /// The sum over `services` at each [`HISTORY_STEP`], newest first.
    pub fn history(&self, services: &BTreeSet<ServiceId>) -> Vec<Sample> {
        lock(&self.history).of(services)
    }

    /// Answers [`remote_history`] for as long as the route is kept.
    pub fn serve_history(&self, server: &Server) -> Route {
        let agent = self.clone();
        server.handle::<Recall, _>(move |_, services| std::future::ready(agent.history(&services)))
    }
}

/// What [`Agent::history`] gives on `node`.
pub async fn remote_history(
    client: &Client,
    node: &Target,
    services: &BTreeSet<ServiceId>,
) -> Result<Vec<Sample>, WireError> {
    let mut samples = client.call::<Recall>(node, services, LOADS_PATIENCE).await?;
    samples.truncate(STEPS_MAX);
    Ok(samples)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_even_bounded_and_summed_over_the_services_asked_for() {
        let [a, b, c] = [1, 2, 3].map(ServiceId::from_bits);
        let sample = |memory| Sample { cpus: 0.5, memory, tasks: 1 };
        let step = |memory| Step::from([(a, sample(memory)), (b, sample(100)), (c, sample(7))]);
        let memory = |history: &History| {
            Vec::from_iter(history.of(&[a, b].into()).iter().map(|sample| sample.memory))
        };
        let mut history = History::default();
        for (bytes, millis) in [(9, 3), (1, 9_990), (2, 31_000), (3, 10_020)] {
            history.record(&step(bytes), Duration::from_millis(millis));
        }
        assert_eq!(memory(&history), [103, 102, 102, 102, 101]);
        assert_eq!(history.of(&[a, c].into())[0], Sample { cpus: 1.0, memory: 10, tasks: 2 });

        history.record(&step(4), Duration::MAX);
        assert_eq!(memory(&history), [104; STEPS_MAX]);
    }
}
