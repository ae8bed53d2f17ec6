//! The steps that every driver takes with a task, and which driver has which task.
//!
//! Invariant: a task has one driver from its preparation, or its adoption, to its removal.

pub mod docker;
mod native;
mod pod;
mod systemd;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use muster_model::{
    assignment::Assignment,
    id::{NodeId, TaskId},
    log::{LogQuery, LogRecord},
    spec::{Driver, Hook, Signal},
    time::Span,
    unit::UnitState,
};
use muster_net::TaskNetwork;
use muster_pod::Gatekeeper;
use muster_runtime::{Console, Exec, ExecOutput, Execution, Launch};
use muster_systemd::Report;
use tokio::sync::mpsc;

pub use self::{
    docker::{Docker, DockerdSockets, tear_down_docker},
    native::Native,
    pod::{PodDriver, tear_down_pods},
};
use crate::{
    AgentError,
    launch::Order,
    lock,
    machine::{Exited, Found, ImageDefaults, Input, Outcome, Process},
    text,
};

/// A step under way. A failure is a sentence for the task's status.
pub type Work<'a, T = ()> = BoxFuture<'a, Outcome<T>>;

pub type Records = mpsc::Receiver<io::Result<LogRecord>>;

/// Each step can be repeated safely. After `release`, a task may begin again with `fetch`.
pub trait TaskDriver: Send + Sync {
    /// Every task that an earlier agent left with this driver, ended ones included.
    fn adopt(&self) -> BoxFuture<'_, Result<Vec<(TaskId, Found)>, AgentError>>;

    /// The runtime's tasks that are only parts of this driver's, and so are nobody's to adopt.
    fn parts(&self) -> BTreeSet<TaskId> {
        BTreeSet::new()
    }

    /// Where to send what no step has asked for. Each new worker calls it.
    fn report_to(&self, _worker: mpsc::Sender<Input>) {}

    /// A manager's latest word to `node`, before any step that follows from it. Must not block.
    fn assigned(&self, _assignment: &Arc<Assignment>, _node: NodeId) {}

    /// Gets the task's images, and tells `say` how that is getting on. Safe to cancel.
    fn fetch<'a>(
        &'a self,
        order: Order<'a>,
        say: &'a (dyn Fn(String) + Sync),
    ) -> Work<'a, ImageDefaults>;

    /// Does all that can be done while the task that this one replaces still runs.
    fn prepare<'a>(&'a self, order: Order<'a>, node: NodeId, launch: &'a mut Launch) -> Work<'a>;

    /// With no `network`, the task is in the node's.
    fn start<'a>(&'a self, launch: &'a Launch, network: Option<TaskNetwork>) -> Work<'a, Process>;

    /// The task's process, if it runs.
    fn pid(&self, id: TaskId) -> BoxFuture<'_, Option<u32>>;

    /// Safe to cancel.
    fn wait(&self, id: TaskId) -> BoxFuture<'_, Exited>;

    /// Sends `signal`, and kills the task after `grace`. `wait` tells when it has ended.
    fn stop(&self, id: TaskId, signal: Signal, grace: Span) -> Work<'_>;

    /// Kills what is left of the task and frees all but its logs.
    fn release(&self, id: TaskId) -> Work<'_>;

    /// Releases the task, and deletes the rest.
    fn remove(&self, id: TaskId) -> Work<'_>;

    /// Following ends when the task has.
    fn logs(&self, id: TaskId, query: LogQuery) -> Records;

    /// Takes the place of the task's probe, for a driver that has a check of its own.
    fn check(&self, _id: TaskId) -> Option<Work<'_>> {
        None
    }

    /// Runs a check or a hook in the task.
    fn exec<'a>(&'a self, _id: TaskId, _hook: &'a Hook, _limit: Duration) -> Work<'a, ExecOutput> {
        async { Err(cannot("run a command in it")) }.boxed()
    }

    /// Starts a command in the task for someone to attend.
    fn execute(&self, _id: TaskId, _exec: Exec) -> Work<'_, Execution> {
        async { Err(cannot("run a command in it")) }.boxed()
    }

    /// Sends its main process a signal, which does not count as asking it to stop.
    fn signal(&self, _id: TaskId, _signal: Signal) -> Work<'_> {
        async { Err(cannot("send it a signal")) }.boxed()
    }

    /// The standard streams of a one-off task.
    fn console(&self, _id: TaskId) -> Work<'_, Console> {
        async { Err(cannot("lend its standard streams")) }.boxed()
    }

    /// Has a unit's task started or stopped, and stay loaded. Must not block.
    fn steer(&self, _id: TaskId, _target: UnitState) {}

    /// Waits until the task's unit is other than `last`. `None` once it has none. Safe to cancel.
    fn observe(&self, _id: TaskId, _last: Option<Box<Report>>) -> BoxFuture<'_, Option<Report>> {
        async { None }.boxed()
    }

    /// Lets an exclusive task live until that uptime. Must not block.
    fn begin_lease(&self, _id: TaskId, _until: Span) -> Outcome {
        Err(cannot("end it when its lease runs out"))
    }

    fn extend_lease(&self, _id: TaskId, _until: Span) -> Outcome {
        Err(cannot("end it when its lease runs out"))
    }
}

fn cannot(action: &str) -> String {
    format!("the task's driver cannot {action}")
}

/// Blocks until `work` is done. It gets a thread, since the caller's may be one of another runtime.
fn on_own_runtime<T: Send>(work: impl Future<Output = Outcome<T>> + Send) -> Outcome<T> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(text)?.block_on(work)
    };
    let outcome = std::thread::scope(|scope| scope.spawn(run).join());
    outcome.unwrap_or_else(|_| Err("the work was cut short".to_owned()))
}

pub struct Drivers {
    /// To be asked before any of them is given a task or a command.
    pub gatekeeper: Arc<Gatekeeper>,
    /// It has every task that no other has.
    native: Arc<dyn TaskDriver>,
    others: BTreeMap<Driver, Arc<dyn TaskDriver>>,
    elsewhere: Mutex<HashMap<TaskId, Arc<dyn TaskDriver>>>,
}

impl Drivers {
    pub fn new(
        native: Native,
        others: BTreeMap<Driver, Arc<dyn TaskDriver>>,
        gatekeeper: Arc<Gatekeeper>,
    ) -> Self {
        Self { gatekeeper, native: Arc::new(native), others, elsewhere: Mutex::default() }
    }

    pub async fn adopt(&self) -> Result<BTreeMap<TaskId, Found>, AgentError> {
        let mut all = BTreeMap::from_iter(self.native.adopt().await?);
        for driver in self.others.values() {
            driver.parts().iter().for_each(|part| drop(all.remove(part)));
            for (id, found) in driver.adopt().await? {
                lock(&self.elsewhere).insert(id, driver.clone());
                all.insert(id, found);
            }
        }
        Ok(all)
    }

    pub fn report_to(&self, worker: &mpsc::Sender<Input>) {
        self.others.values().for_each(|driver| driver.report_to(worker.clone()));
    }

    pub fn assigned(&self, assignment: &Arc<Assignment>, node: NodeId) {
        self.others.values().for_each(|driver| driver.assigned(assignment, node));
    }

    /// Gives a task to the driver that its spec names.
    pub fn entrust(&self, id: TaskId, kind: Driver) -> Outcome<Arc<dyn TaskDriver>> {
        if matches!(kind, Driver::Container | Driver::Process) {
            return Ok(self.native.clone());
        }
        let driver = self.others.get(&kind).ok_or(format!("this node has no {kind} driver"))?;
        lock(&self.elsewhere).insert(id, driver.clone());
        Ok(driver.clone())
    }

    pub fn of(&self, id: TaskId) -> Arc<dyn TaskDriver> {
        lock(&self.elsewhere).get(&id).unwrap_or(&self.native).clone()
    }

    pub async fn remove(&self, id: TaskId) -> Outcome {
        self.of(id).remove(id).await?;
        lock(&self.elsewhere).remove(&id);
        Ok(())
    }
}
