//! What people do to a task of this node by hand: run a command in it, signal it, measure it.
//!
//! Invariant: the machine is not told. It learns what comes of it as it would of any exit.

use std::time::Duration;

use muster_model::{
    id::TaskId,
    spec::Signal,
    task::{Exit, TaskState},
    time::Timestamp,
};
use muster_runtime::{Exec, Execution, RuntimeError, Usage};
use muster_wire::{Access, Call, Client, Route, Server, Target, WireError};
use serde::{Deserialize, Serialize};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::{Agent, AgentError};

/// Over which the use of the CPUs is measured.
const SAMPLE_TIME: Duration = Duration::from_millis(500);

/// For a node to say what its tasks use. A silent one delays all others' figures by this much.
pub(crate) const LOADS_PATIENCE: Duration = Duration::from_millis(3500);

/// A driver has the end of a task on record.
const ENDING_PATIENCE: Duration = Duration::from_secs(1);

/// What a running task takes of its node.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub task: TaskId,
    pub cpus: f64,
    pub memory: u64,
    pub memory_limit: u64,
    pub pids: u64,
}

pub(crate) struct Loads;

impl Call for Loads {
    const NAME: &'static str = "agent.loads";
    const ACCESS: Access = Access::Managers;
    type Request = ();
    type Reply = Result<Vec<Load>, String>;
}

impl Agent {
    pub async fn execute(&self, task: TaskId, exec: Exec) -> Result<Execution, AgentError> {
        self.drivers.gatekeeper.admit_command()?;
        self.drivers.of(task).execute(task, exec).await.map_err(AgentError::Driver)
    }

    /// If the signal ends the task, its restart policy applies.
    pub async fn signal(&self, task: TaskId, signal: Signal) -> Result<(), AgentError> {
        self.drivers.of(task).signal(task, signal).await.map_err(AgentError::Driver)
    }

    pub async fn usage(&self, task: TaskId) -> Result<Usage, AgentError> {
        let pid = self.drivers.of(task).pid(task).await.ok_or(RuntimeError::NotRunning)?;
        Ok(spawn_blocking(move || muster_runtime::usage(task, pid)).await??)
    }

    /// How and when a task that is kept as history ended, if it ran and that is known.
    pub async fn ending(&self, task: TaskId) -> Option<(Exit, Timestamp)> {
        let ended = timeout(ENDING_PATIENCE, self.drivers.of(task).wait(task)).await.ok()?;
        Some((ended.exit?, ended.at))
    }

    /// Of each task that runs throughout the measurement.
    pub async fn loads(&self) -> Result<Vec<Load>, AgentError> {
        let statuses = self.tasks().await.unwrap_or_default().statuses.into_iter();
        let running = statuses.filter(|(_, status)| status.state == TaskState::Running);
        let running: Vec<_> = running.filter_map(|(id, status)| Some((id, status.pid?))).collect();
        let measure = || {
            let running = running.clone().into_iter();
            let usages = running.map(|(task, pid)| muster_runtime::usage(task, pid).ok());
            spawn_blocking(move || usages.collect::<Vec<_>>())
        };
        let before = measure().await?;
        sleep(SAMPLE_TIME).await;
        let readings = running.iter().zip(before.into_iter().zip(measure().await?));
        let loads = readings.filter_map(|((task, _), (before, after))| {
            let (before, Usage { at, cpu, memory, pids, .. }) = (before?, after?);
            let passed = at.since(before.at).duration().max(SAMPLE_TIME);
            let busy = Duration::from_nanos(cpu.total.saturating_sub(before.cpu.total));
            let (cpus, memory_limit) = (busy.div_duration_f64(passed), memory.limit);
            Some(Load { task: *task, cpus, memory: memory.working_set(), memory_limit, pids })
        });
        Ok(loads.collect())
    }

    /// Answers [`remote_loads`] for as long as the route is kept.
    pub fn serve_loads(&self, server: &Server) -> Route {
        let agent = self.clone();
        server.handle::<Loads, _>(move |_, ()| {
            let agent = agent.clone();
            async move { agent.loads().await.map_err(crate::text) }
        })
    }
}

/// What [`Agent::loads`] gives on `node`.
pub async fn remote_loads(client: &Client, node: &Target) -> Result<Vec<Load>, WireError> {
    client.call::<Loads>(node, &(), LOADS_PATIENCE).await?.map_err(WireError::Failed)
}
