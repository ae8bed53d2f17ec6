//! The docker driver: has the node's dockerd run tasks, on the node's own networks.
//!
//! dockerd pulls, confines, mounts and logs. The agent still decides all else, and runs the checks.

mod attend;
mod begin;
mod config;
mod container;
mod custody;
mod engine_options;
mod exec;
mod fill;
mod image;
mod ledger;
mod life;
mod link;
mod logs;
mod mounts;
mod sandbox;

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use futures_util::future::{BoxFuture, join_all};
use muster_image::ImageConfig;
use muster_model::{
    id::{NodeId, TaskId},
    image::PullPolicy,
    log::LogQuery,
    node::NodeDescription,
    spec::{Driver, Hook, ImageSpec, MountSource, Signal},
    time::{Span, Timestamp},
};
use muster_net::{NodeNetwork, TaskNetwork};
use muster_runtime::{Exec, ExecOutput, Execution, Launch, Runtime};

pub use self::custody::tear_down_docker;
use self::{
    custody::Custody,
    image::Images,
    ledger::{Fate, Ledger, Task},
    link::Link,
};
use super::{Records, TaskDriver, Work};
use crate::{
    AgentError, blocking,
    images::registry,
    launch::Order,
    lock,
    machine::{Exited, Found, ImageDefaults, Outcome, Process},
    text,
};

/// Marks every container that this driver makes, with its task's id.
const TASK_LABEL: &str = "muster.task.id";

pub struct DockerdSockets {
    pub dockerd: Option<PathBuf>,
    /// The node's own, which must never be taken for dockerd's.
    pub own: PathBuf,
}

pub struct Docker {
    custody: Arc<Custody>,
    runtime: Runtime,
    network: NodeNetwork,
    /// A node that is no longer given a dockerd only sees its old tasks out.
    takes_tasks: bool,
    images: Images,
    /// From `fetch` to `prepare`.
    fetched: Mutex<HashMap<TaskId, ImageConfig>>,
    importing: tokio::sync::Mutex<()>,
}

impl Docker {
    /// `None` if the node has no dockerd, and no task is left with one.
    pub async fn open(
        DockerdSockets { dockerd, own }: DockerdSockets,
        data_dir: PathBuf,
        runtime: Runtime,
        network: NodeNetwork,
    ) -> Outcome<Option<Self>> {
        let ledger = blocking(move || Ledger::load(&data_dir)).await?;
        let takes_tasks = dockerd.is_some();
        let Some(socket) = dockerd.or_else(|| ledger.socket()) else { return Ok(None) };
        for task in ledger.all().iter().filter(|task| task.entry().fate == Fate::Held) {
            task.entry().volumes.iter().for_each(|name| runtime.volumes().adopt(task.id, name));
        }
        let custody = Arc::new(Custody { ledger, link: Link::open(socket, own).await });
        tokio::spawn(custody.clone().keep_catching_up());
        let (images, fetched, importing) = Default::default();
        Ok(Some(Self { custody, runtime, network, takes_tasks, images, fetched, importing }))
    }

    /// Adds the driver and dockerd's volume plugins, while dockerd answers.
    pub fn equip(&self, node: &mut NodeDescription) {
        if let Some(engine) = self.custody.link.engine().ok().filter(|_| self.takes_tasks) {
            node.drivers.insert(Driver::Docker);
            node.volume_drivers.extend(engine.volume_drivers.iter().cloned());
        }
    }

    /// Resolves once `equip` may do otherwise than at the time of this call.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut presence = self.custody.link.presence.subscribe();
        async move { _ = presence.changed().await }
    }

    fn task(&self, id: TaskId) -> Outcome<Arc<Task>> {
        self.custody.ledger.get(id).ok_or_else(|| "it has not been prepared".to_owned())
    }

    fn container(&self, id: TaskId) -> Outcome<String> {
        self.task(id)?.entry().main.id.ok_or_else(|| "the task is not running".to_owned())
    }

    /// What dockerd cannot do now, it is asked for when it is back.
    async fn free(&self, id: TaskId, fate: Fate) -> Outcome {
        lock(&self.fetched).remove(&id);
        if let Some(task) = self.custody.ledger.get(id) {
            let _turn = task.turn.lock().await;
            if let Err(cause) = self.custody.settle(&task, fate).await {
                tracing::warn!("the containers of task {id} are cleared away later: {cause}");
            }
        }
        let runtime = self.runtime.clone();
        blocking(move || {
            // It is on the tmpfs, and absent for a task that was never prepared.
            _ = fs::remove_dir_all(mounts::live_dir(&runtime, id));
            runtime.volumes().release(id).map_err(text)
        })
        .await
    }
}

impl TaskDriver for Docker {
    fn adopt(&self) -> BoxFuture<'_, Result<Vec<(TaskId, Found)>, AgentError>> {
        Box::pin(async {
            let mut tasks = self.custody.ledger.all();
            tasks.retain(|task| task.entry().fate != Fate::Removed);
            let looks = tasks.iter().map(|task| async { (task.id, self.custody.look(task).await) });
            Ok(join_all(Vec::from_iter(looks)).await)
        })
    }

    fn fetch<'a>(
        &'a self,
        Order { assignment, task, revision }: Order<'a>,
        say: &'a (dyn Fn(String) + Sync),
    ) -> Work<'a, ImageDefaults> {
        Box::pin(async move {
            let (spec, link) = (&revision.spec.task, &self.custody.link);
            let own = spec.image.as_ref().ok_or("it names no image")?;
            let login = assignment.logins.get(&task.service);
            let config = self.images.ensure(link, own, login, say).await?;
            for mount in &spec.mounts {
                let MountSource::Image { reference, .. } = &mount.source else { continue };
                let image = ImageSpec { pull: PullPolicy::Missing, ..reference.clone().into() };
                let login = login.filter(|_| registry(reference) == registry(&own.reference));
                self.images.ensure(link, &image, login, say).await?;
            }
            let defaults = ImageDefaults::from(&config);
            lock(&self.fetched).insert(task.id, config);
            Ok(defaults)
        })
    }

    fn prepare<'a>(&'a self, order: Order<'a>, node: NodeId, launch: &'a mut Launch) -> Work<'a> {
        Box::pin(async move {
            let image = lock(&self.fetched).remove(&launch.id).unwrap_or_default();
            self.make(order, node, launch, &image).await
        })
    }

    fn start<'a>(&'a self, launch: &'a Launch, network: Option<TaskNetwork>) -> Work<'a, Process> {
        Box::pin(async move { self.run(&*self.task(launch.id)?, network).await })
    }

    fn pid(&self, id: TaskId) -> BoxFuture<'_, Option<u32>> {
        Box::pin(async move {
            let main = self.task(id).ok()?.entry().main;
            main.life().map(|_| main.pid)
        })
    }

    fn wait(&self, id: TaskId) -> BoxFuture<'_, Exited> {
        Box::pin(async move {
            match self.task(id) {
                Ok(task) => self.custody.wait(&task).await,
                Err(_) => custody::unseen(),
            }
        })
    }

    fn stop(&self, id: TaskId, signal: Signal, grace: Span) -> Work<'_> {
        Box::pin(async move { self.custody.stop(&*self.task(id)?, signal, grace).await })
    }

    fn release(&self, id: TaskId) -> Work<'_> {
        Box::pin(self.free(id, Fate::Released))
    }

    fn remove(&self, id: TaskId) -> Work<'_> {
        Box::pin(self.free(id, Fate::Removed))
    }

    fn logs(&self, id: TaskId, query: LogQuery) -> Records {
        logs::stream(self.custody.clone(), self.custody.ledger.get(id), query)
    }

    fn exec<'a>(&'a self, id: TaskId, hook: &'a Hook, limit: Duration) -> Work<'a, ExecOutput> {
        Box::pin(
            async move { exec::check(&self.custody.link, self.container(id)?, hook, limit).await },
        )
    }

    fn execute(&self, id: TaskId, exec: Exec) -> Work<'_, Execution> {
        Box::pin(
            async move { attend::execute(&self.custody.link, self.container(id)?, exec).await },
        )
    }

    fn signal(&self, id: TaskId, signal: Signal) -> Work<'_> {
        Box::pin(async move { self.custody.signal(&self.task(id)?.entry().main, signal).await })
    }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

pub fn list_payloads(census: &mut impl muster_wire::Census) {
    census.payload::<ledger::Entry>("a task of dockerd's");
}
