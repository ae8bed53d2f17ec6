//! What the routes need of a node, and which of it they may have.
//!
//! Invariant: only a manager speaks for the cluster. Any other node says why it does not.

use std::{io, sync::Arc, time::Duration};

use axum::{extract::FromRequestParts, http::request::Parts};
use futures_util::future::BoxFuture;
use muster_agent::{AgentError, OwnTasks};
use muster_image::ImageStore;
use muster_manager::Manager;
use muster_model::{
    id::{ServiceId, TaskId},
    log::{LogQuery, LogRecord},
    node::Role,
    state::State,
    task::PublishedPort,
};
use muster_pki::SealKey;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

use crate::{
    Caller, Member, Node, Standing, Unlock, extract,
    view::{Error, ErrorCode},
};

/// For the leader to confirm a read that can do without. It outlasts most elections.
const CONFIRMATION_PATIENCE: Duration = Duration::from_secs(1);

const AGENT_PATIENCE: Duration = Duration::from_secs(5);

/// The answer may wait for a large store to be read.
const UNLOCK_PATIENCE: Duration = Duration::from_secs(120);

pub type Records = mpsc::Receiver<io::Result<LogRecord>>;

/// A node, apart from its volumes.
#[derive(Clone)]
pub struct Backend {
    pub caller: Caller,
    pub standing: watch::Receiver<Standing>,
    pub images: ImageStore,
    pub logs: Arc<dyn Fn(TaskId, LogQuery) -> Records + Send + Sync>,
    pub console: Arc<dyn Fn(TaskId) -> Attaching + Send + Sync>,
    pub check_ports: Arc<dyn Fn(Ports) -> Result<(), AgentError> + Send + Sync>,
    pub publishes: Arc<dyn Fn(ServiceId, Ports) -> BoxFuture<'static, ()> + Send + Sync>,
    pub tasks: Arc<dyn Fn() -> BoxFuture<'static, Option<OwnTasks>> + Send + Sync>,
}

type Attaching = BoxFuture<'static, Result<muster_runtime::Console, AgentError>>;
type Ports = Vec<PublishedPort>;

impl Backend {
    pub fn of(Node { agent, standing, caller, .. }: &Node) -> Self {
        let [reader, attendant, checker, publisher, keeper] = [(); 5].map(|()| agent.clone());
        Self {
            caller: caller.clone(),
            standing: standing.clone(),
            images: agent.images().clone(),
            logs: Arc::new(move |task, query| reader.logs(task, query)),
            console: Arc::new(move |task| {
                let agent = attendant.clone();
                Box::pin(async move { agent.console(task).await })
            }),
            check_ports: Arc::new(move |ports| checker.check_ports(&ports)),
            publishes: Arc::new(move |service, ports| {
                let agent = publisher.clone();
                Box::pin(async move { agent.publishes(service, &ports).await })
            }),
            tasks: Arc::new(move || {
                let agent = keeper.clone();
                Box::pin(async move { agent.tasks().await })
            }),
        }
    }

    pub fn member(&self) -> Result<Arc<Member>, Error> {
        match &*self.standing.borrow() {
            Standing::Member(member) => Ok(member.clone()),
            Standing::Outside(reason) => Err(ErrorCode::Unavailable.because(reason)),
            Standing::Inactive => Err(ErrorCode::Unavailable.because(
                "this node is in no cluster; run `docker swarm init` or `docker swarm join` against it",
            )),
            Standing::Locked(_) => Err(ErrorCode::Locked
                .because("this manager is locked; give it the unlock key with `muster unlock`")),
        }
    }

    /// This node, if it is a worker. What one says of itself is not narrowed to stacks.
    pub fn worker(&self) -> Option<Arc<Member>> {
        self.member().ok().filter(|member| member.role == Role::Worker && !self.caller.is_limited())
    }

    /// It acts for the caller, and shows only the caller's stacks.
    pub fn manager(&self) -> Result<Manager, Error> {
        let member = self.member()?;
        match (member.role, &member.manager) {
            (Role::Worker, _) => Err(ask_a_manager(&member, "answers only about itself")),
            (Role::Manager, Some(manager)) => {
                Ok(self.caller.through(manager, &member.description.name))
            }
            (Role::Manager, None) => Err(ErrorCode::Unavailable.because(format!(
                "the manager of {} is not running at the moment; the node's log says why",
                member.description.name
            ))),
        }
    }

    /// The state with every acknowledged change.
    pub async fn read(&self) -> Result<State, Error> {
        Ok(self.manager()?.read().await?)
    }

    /// As [`Self::read`] if there is a quorum, and otherwise the last known state.
    pub async fn read_or_recall(&self) -> Result<State, Error> {
        let manager = self.manager()?;
        match timeout(CONFIRMATION_PATIENCE, manager.read()).await {
            Ok(Ok(state)) => Ok(state),
            Ok(Err(_)) | Err(_) => self.recall(),
        }
    }

    /// With every stack, for an answer that depends on them all. `seen` is what the caller has read.
    pub(crate) fn whole(&self, seen: State) -> Result<State, Error> {
        if !self.caller.is_limited() {
            return Ok(seen);
        }
        Ok(self.manager()?.seeing_all().watch().borrow().clone())
    }

    fn recall(&self) -> Result<State, Error> {
        let state = self.manager()?.watch().borrow().clone();
        // An empty state would pass for a cluster with nothing in it.
        state.cluster().is_some().then_some(state).ok_or_else(|| {
            ErrorCode::Unavailable.because("this manager has no copy of the cluster's state yet")
        })
    }

    /// A key that does not fit leaves the node `Locked`.
    pub async fn unlock(&self, key: &str) -> Result<(), Error> {
        let Standing::Locked(lock) = self.standing.borrow().clone() else {
            return Err(ErrorCode::Conflict.because("this node is not locked"));
        };
        let key = key.parse::<SealKey>().map_err(|error| ErrorCode::Invalid.because(error))?;
        let (answer, answered) = oneshot::channel();
        let attempt = timeout(UNLOCK_PATIENCE, async {
            drop(lock.send(Unlock { key, answer }).await);
            answered.await
        });
        let verdict = attempt.await.ok().and_then(Result::ok).ok_or_else(|| {
            ErrorCode::Unavailable.because("the node did not say whether the key fits; see its log")
        })?;
        verdict.map_err(|cause| ErrorCode::Locked.because(cause))
    }

    pub async fn own_tasks(&self) -> Result<OwnTasks, Error> {
        let tasks = timeout(AGENT_PATIENCE, (self.tasks)()).await.ok().flatten();
        tasks.ok_or_else(|| ErrorCode::Unavailable.because("this node's agent does not answer"))
    }
}

/// `limit` completes a sentence whose subject is the worker.
pub fn ask_a_manager(worker: &Member, limit: &str) -> Error {
    let managers: Vec<_> = worker.managers.iter().map(ToString::to_string).collect();
    let managers = if managers.is_empty() { "none is known".into() } else { managers.join(", ") };
    ErrorCode::NotManager.because(format!(
        "{} is a worker, and {limit}; run the command on a manager: {managers}",
        worker.description.name
    ))
}

/// Ends a stream whose watch of the state has closed.
pub fn manager_stopped() -> Error {
    ErrorCode::Unavailable.because("this node's manager has stopped")
}

/// A request that only looks, and may have asked for the last known state.
pub struct Looking {
    pub node: Backend,
    pub stale: bool,
}

impl Looking {
    pub async fn state(&self) -> Result<State, Error> {
        if self.stale {
            return self.node.recall();
        }
        self.node.manager()?.read().await.map_err(|cause| {
            let Error { code, message } = cause.into();
            code.because(format!("{message}\nAdd --stale to see the last known state."))
        })
    }
}

impl FromRequestParts<Backend> for Looking {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, node: &Backend) -> Result<Self, Error> {
        Ok(Self { node: node.clone(), stale: extract::freshness(parts)?.stale })
    }
}
