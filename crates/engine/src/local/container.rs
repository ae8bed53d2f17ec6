//! Finds the tasks of this node that Docker would have containers for.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use muster_agent::{NodeIdentity, OwnTasks, as_launched};
use muster_api::{Caller, Standing};
use muster_docker::show::{self, container_id};
use muster_image::Image;
use muster_model::{
    Labels,
    assignment::AssignedTask,
    id::{NetworkId, NodeId, TaskId},
    network::Network,
    service::Revision,
    spec::{Driver, TaskSpec},
    state::State,
    task::{Exit, TaskState, TaskStatus},
    time::Timestamp,
};

use crate::{Engine, error::Error};

pub struct Container {
    pub id: TaskId,
    pub status: TaskStatus,
    /// A worker keeps only the log and the exit of a task that has ended.
    pub origin: Option<Origin>,
}

pub struct Origin {
    pub node: NodeId,
    pub task: AssignedTask,
    pub revision: Arc<Revision>,
    /// With its templates expanded and its host name settled. It holds no secret.
    pub spec: TaskSpec,
    pub image: Option<Arc<Image>>,
    pub networks: Vec<Arc<Network>>,
    /// Where the files of each named volume that it mounts are.
    pub volumes: BTreeMap<String, PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Created,
    Running,
    Exited,
}

impl Phase {
    pub fn word(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Running => "running",
            Self::Exited => "exited",
        }
    }
}

impl Container {
    pub fn name(&self) -> String {
        name(
            self.id,
            self.origin.as_ref().map(|origin| (origin.node, &origin.task, &*origin.revision)),
        )
    }

    pub fn phase(&self) -> Phase {
        match self.status.state {
            TaskState::Running => Phase::Running,
            state if state.has_ended() => Phase::Exited,
            _ => Phase::Created,
        }
    }

    pub fn running(self) -> Result<Self, Error> {
        if self.phase() == Phase::Running {
            return Ok(self);
        }
        Err(Error::conflict(format!("container {} is not running", container_id(self.id))))
    }

    /// Refuses a caller who may not do `deed` to it, and otherwise has that audited.
    pub async fn enter(&self, engine: &Engine, deed: &str) -> Result<(), Error> {
        let spec = self.origin.as_ref().map(|origin| &*origin.revision.spec);
        Ok(engine.node.enter(spec, format!("{deed} {}", self.name())).await?)
    }

    pub fn created(&self) -> Timestamp {
        self.status.started.unwrap_or(self.status.since)
    }

    /// Docker gives 255 for a container that it lost sight of.
    pub fn exit_code(&self) -> i32 {
        self.status.exit.map_or(if self.phase() == Phase::Exited { 255 } else { 0 }, Exit::code)
    }

    /// `None` without a health or readiness check.
    pub fn health(&self) -> Option<&'static str> {
        match &self.status {
            status if status.was_unhealthy() => Some("unhealthy"),
            TaskStatus { state: TaskState::Running, checked: true, ready, .. } => {
                Some(if *ready { "healthy" } else { "starting" })
            }
            _ => None,
        }
    }

    /// The image's, the spec's and Swarm's, each overriding those before.
    pub fn labels(&self) -> Labels {
        let image = self.origin.as_ref().and_then(|origin| origin.image.as_ref());
        let mut labels = image.map(|image| image.config.labels.clone()).unwrap_or_default();
        let origin = self.origin.as_ref().map(|it| (it.node, &it.task, &*it.revision.spec));
        labels.extend(show::container_labels(self.id, origin));
        labels
    }
}

fn name(id: TaskId, origin: Option<(NodeId, &AssignedTask, &Revision)>) -> String {
    match origin {
        Some((node, task, revision)) => show::task_name(&revision.spec, task.slot, Some(node), id),
        None => format!("task.{id}"),
    }
}

/// Newest first. Those that have ended are left out unless `all` are wanted.
pub async fn list(engine: &Engine, all: bool) -> Result<Vec<Container>, Error> {
    let Some(survey) = Survey::take(engine).await? else { return Ok(Vec::new()) };
    let mut containers = Vec::new();
    for id in survey.ids(all) {
        containers.extend(survey.container(engine, id).await);
    }
    containers.sort_by_key(|container| std::cmp::Reverse((container.created(), container.id)));
    Ok(containers)
}

pub async fn find(engine: &Engine, text: &str) -> Result<Container, Error> {
    let absent = || Error::not_found(format!("No such container: {text}"));
    let survey = Survey::take(engine).await?.ok_or_else(absent)?;
    let names = survey.ids(true).map(|id| {
        let entry = survey.entry(id);
        (
            id,
            name(
                id,
                entry.as_ref().map(|(task, revision, _)| (survey.node.id, task, &***revision)),
            ),
        )
    });
    let id = choose(names, text)?.ok_or_else(absent)?;
    survey.container(engine, id).await.ok_or_else(absent)
}

/// By its name or the start of its id. Never by its task's id, with which `docker inspect` must
/// find the task.
pub fn choose(
    names: impl Iterator<Item = (TaskId, String)>,
    text: &str,
) -> Result<Option<TaskId>, Error> {
    let mut by_prefix = Vec::new();
    for (id, name) in names.filter(|_| !text.is_empty()) {
        if name == text.strip_prefix('/').unwrap_or(text) {
            return Ok(Some(id));
        }
        by_prefix.extend(container_id(id).starts_with(text).then_some(id));
    }
    match by_prefix[..] {
        [] | [_] => Ok(by_prefix.pop()),
        _ => Err(Error::invalid(format!("multiple IDs found with provided prefix: {text}"))),
    }
}

/// Its main process, while it runs.
pub async fn pid(engine: &Engine, id: TaskId) -> Option<u32> {
    let own = engine.node.own_tasks().await.ok()?;
    own.statuses.get(&id).filter(|status| status.state == TaskState::Running)?.pid
}

/// What the node knows of its tasks at one moment.
struct Survey {
    node: NodeIdentity,
    own: OwnTasks,
    /// A manager's last known state, for the tasks that have ended.
    state: State,
    caller: Caller,
}

impl Survey {
    /// `None` on a node that is in no cluster.
    async fn take(engine: &Engine) -> Result<Option<Self>, Error> {
        if matches!(*engine.node.standing.borrow(), Standing::Outside(_) | Standing::Inactive) {
            return Ok(None);
        }
        let member = engine.node.member()?;
        let node = NodeIdentity { id: member.id, hostname: member.description.hostname.clone() };
        let own = engine.node.own_tasks().await?;
        let state = engine.node.manager().map(|manager| manager.watch().borrow().clone());
        let caller = engine.node.caller.clone();
        Ok(Some(Self { node, own, state: state.unwrap_or_default(), caller }))
    }

    fn ids(&self, all: bool) -> impl Iterator<Item = TaskId> {
        let assignment = &self.own.assignment;
        let ids = assignment.tasks.keys().chain(assignment.ended.iter().filter(move |_| all));
        ids.copied().filter(|id| {
            !self.caller.is_limited()
                || self.entry(*id).is_some_and(|(_, revision, _)| self.caller.sees(&revision.spec))
        })
    }

    fn entry(&self, id: TaskId) -> Option<(AssignedTask, &Arc<Revision>, &TaskStatus)> {
        let assignment = &self.own.assignment;
        if let Some(task) = assignment.tasks.get(&id) {
            let revision = assignment.revisions.get(&(task.service, task.revision))?;
            return Some(((**task).clone(), revision, self.own.statuses.get(&id)?));
        }
        let task = self.state.task(id).filter(|task| task.has_ended())?;
        Some(((&**task).into(), self.state.revision_of(task)?, &task.status))
    }

    async fn container(&self, engine: &Engine, id: TaskId) -> Option<Container> {
        let Some((task, revision, status)) = self.entry(id) else {
            self.own.assignment.ended.contains(&id).then_some(())?;
            let (exit, since) = engine.agent.ending(id).await?;
            let state = TaskState::Shutdown;
            let status = TaskStatus { state, since, exit: Some(exit), ..TaskStatus::default() };
            return Some(Container { id, status, origin: None });
        };
        let asked = &revision.spec.task;
        let exists = match status.state.has_ended() {
            true => status.started.is_some() || status.exit.is_some(),
            false => status.state >= TaskState::Ready,
        };
        if !exists || !matches!(asked.driver, Driver::Container | Driver::Docker | Driver::Process)
        {
            return None;
        }
        let networks = task.addresses.iter().filter_map(|address| self.network(address.network));
        let spec = as_launched(&task, revision, &self.node);
        let volumes = spec.mounts.iter().filter_map(|mount| {
            let name = mount.local_volume()?;
            Some((name.to_owned(), engine.agent.volumes().path(&name.parse().ok()?)))
        });
        let origin = Origin {
            node: self.node.id,
            image: asked.image.as_ref().and_then(|image| engine.node.images.held(image)),
            networks: networks.cloned().collect(),
            volumes: volumes.collect(),
            spec,
            revision: revision.clone(),
            task,
        };
        Some(Container { id, status: status.clone(), origin: Some(origin) })
    }

    fn network(&self, id: NetworkId) -> Option<&Arc<Network>> {
        self.own.assignment.networks.get(&id).or_else(|| self.state.network(id))
    }
}
