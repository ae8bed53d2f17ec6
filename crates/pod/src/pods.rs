//! A node's pods, and the ways into those that run.
//!
//! Invariant: a pod's task is a set of the runtime's tasks, its parts, and nothing else starts or
//! stops those.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use muster_image::{Image, ImageConfig, ImageStore};
use muster_model::{
    assignment::{AssignedTask, Assignment},
    id::TaskId,
    spec::{ServiceSpec, Signal},
    task::{DesiredState, Remark},
    time::{Span, Timestamp},
};
use muster_runtime::{Ended, Launch, Runtime, RuntimeError, create_public_dir, node_file};
use tokio::sync::{self, OnceCell, watch};

use crate::{
    PodSettings, blocking, container,
    errand::Verdict,
    error::{PodError, Result},
    hooks,
    ledger::{End, Ledger, Stage, Task},
    lock, now,
    part::Part,
};

/// What the driver has to say of a task between the answers to its steps.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Remark(Remark),
    /// Its main process is now this one, or it has none.
    Process(Option<u32>),
}

type Listener = Box<dyn Fn(TaskId, News) + Send + Sync>;

/// What an earlier agent left of a task.
#[derive(Clone, Copy, Debug)]
pub enum Left {
    /// Its install or launch is taken up where it stopped.
    Unlaunched,
    Launched {
        at: Timestamp,
        pid: Option<u32>,
    },
    Ended(End),
}

pub struct Pods {
    pub(crate) runtime: Runtime,
    /// Absent where nothing is started but scripts.
    pub(crate) images: Option<ImageStore>,
    pub(crate) settings: PodSettings,
    /// The pod root, which need not exist yet.
    pub(crate) root: PathBuf,
    pub(crate) ledger: Ledger,
    /// A manager's latest. It is empty until one has spoken.
    pub(crate) assignment: watch::Sender<Arc<Assignment>>,
    /// Set once the hooks of `preparer_init` have run, to what no task has yet told of them.
    pub(crate) initialised: OnceCell<Mutex<Vec<Remark>>>,
    /// Held to delete a home, and to find that one may be counted on.
    pub(crate) homes: sync::Mutex<()>,
    /// Held while a pod's variables are written or read.
    pub(crate) furnishing: Arc<sync::Mutex<()>>,
    listener: Mutex<Option<Listener>>,
}

impl Pods {
    /// Reads what earlier agents left, and changes nothing. Blocks.
    pub fn open(
        data_dir: &Path,
        settings: PodSettings,
        runtime: Runtime,
        images: Option<ImageStore>,
    ) -> Self {
        Self {
            runtime,
            images,
            root: settings.root.clone().unwrap_or_else(|| data_dir.join("pods")),
            settings,
            ledger: Ledger::load(data_dir),
            assignment: watch::Sender::default(),
            initialised: OnceCell::new(),
            homes: sync::Mutex::default(),
            furnishing: Arc::default(),
            listener: Mutex::default(),
        }
    }

    /// `listener` must not block.
    pub fn report_to(&self, listener: impl Fn(TaskId, News) + Send + Sync + 'static) {
        *lock(&self.listener) = Some(Box::new(listener));
    }

    pub fn assigned(&self, assignment: Arc<Assignment>) {
        self.assignment.send_replace(assignment);
    }

    pub async fn adopt(&self) -> Vec<(TaskId, Left)> {
        let mut all = Vec::new();
        for task in self.ledger.all() {
            if task.stage() < Stage::Ended {
                self.hold_images(&task);
            }
            if task.stage() == Stage::Running {
                self.notice_end(&task).await;
            }
            let left = match task.read(|record| (record.launched, record.stage, record.end)) {
                (None, ..) => Left::Unlaunched,
                (_, stage, Some(end)) if stage == Stage::Ended || !end.stopped => Left::Ended(end),
                (Some(at), ..) => Left::Launched { at, pid: self.pid(task.id).await },
            };
            all.push((task.id, left));
        }
        all
    }

    /// The runtime's tasks that belong to pods.
    pub fn parts(&self) -> BTreeSet<TaskId> {
        let parts = self.ledger.all().into_iter().flat_map(|task| task.parts());
        parts.chain([hooks::init_id()]).collect()
    }

    pub async fn pid(&self, id: TaskId) -> Option<u32> {
        self.main_process(id).await.map(|(_, pid)| pid)
    }

    /// The runtime's task in which commands are run, and which gets signals.
    pub async fn main_part(&self, id: TaskId) -> Result<TaskId> {
        self.main_process(id).await.map(|(part, _)| part).ok_or(PodError::NoProcess)
    }

    /// The first service that runs, of those that are to last if it can be.
    async fn main_process(&self, id: TaskId) -> Option<(TaskId, u32)> {
        let task = self.ledger.get(id)?;
        let mut services: Vec<_> =
            task.read(|record| record.services.iter().map(|it| (it.runs_once, it.id)).collect());
        services.sort_by_key(|(runs_once, _)| *runs_once);
        for (_, part) in services {
            if let Ok(Some(started)) = self.runtime.running(part).await {
                return Some((part, started.pid));
            }
        }
        None
    }

    /// Halts the task, and deletes its logs and its record. Its pod's home stays.
    pub async fn remove(&self, id: TaskId) -> Result {
        let Some(task) = self.ledger.get(id) else { return Ok(()) };
        self.halt(&task).await;
        for part in task.parts() {
            self.runtime.remove(part).await?;
        }
        self.ledger.forget(&task).await
    }

    /// Makes the pod root if it is absent, and returns it free of links.
    pub(crate) async fn root(&self) -> Result<PathBuf> {
        let path = self.root.clone();
        blocking(move || {
            create_public_dir(&path)?;
            path.canonicalize().map_err(|cause| PodError::File { action: "open", path, cause })
        })
        .await
    }

    /// Whether a manager has it run, or get ready to.
    pub(crate) fn is_wanted(&self, id: TaskId) -> bool {
        wants(&self.assignment.borrow(), id)
    }

    /// Resolves once a manager says that it is not wanted.
    pub(crate) async fn unwanted(&self, id: TaskId) {
        let says_so = |all: &Arc<Assignment>| is_a_managers(all) && !wants(all, id);
        drop(self.assignment.subscribe().wait_for(says_so).await);
    }

    pub(crate) fn tell(&self, task: &Task, news: News) {
        if let News::Remark(remark) = &news {
            task.remember(remark.clone());
        }
        self.pass_on(task, news);
    }

    /// An agent saves nothing of a task that has not started, so the next one is told again.
    pub(crate) fn retell(&self, task: &Task) {
        let remarks = task.read(|record| record.remarks.clone());
        remarks.into_iter().for_each(|remark| self.pass_on(task, News::Remark(remark)));
    }

    fn pass_on(&self, task: &Task, news: News) {
        lock(&self.listener).iter().for_each(|listener| listener(task.id, news.clone()));
    }

    pub(crate) fn remark(&self, task: &Task, opening: &str, verdict: &Verdict) {
        verdict.remark(opening).into_iter().for_each(|it| self.tell(task, News::Remark(it)));
    }

    pub(crate) fn complain(&self, task: &Task, text: String) {
        tracing::warn!("task {} {text}", task.id);
        self.tell(task, News::Remark(Remark { at: now(), text, is_failure: true }));
    }

    /// Returns once its command has been executed. Safe to cancel.
    pub(crate) async fn start_part(&self, task: &Task, id: TaskId, part: &Part) -> Result {
        let (runtime, launch) = (self.runtime.clone(), self.draw(id, part)?);
        let (forking, pulse) = (task.forking.clone().lock_owned().await, task.pulse.clone());
        let started = tokio::spawn(async move {
            let started = runtime.start(&launch, None).await;
            pulse.send_replace(());
            drop(forking);
            started
        });
        Ok(started.await?.map(drop)?)
    }

    /// Returns once it has ended, which it may have long ago.
    pub(crate) async fn stop_part(&self, id: TaskId, signal: Signal, grace: Span) -> Ended {
        /// Between requests that did not reach the shim.
        const PAUSE: Span = Span::from_secs(1);
        while let Err(error) = self.runtime.stop(id, signal, grace).await {
            tracing::warn!("{error}");
            tokio::time::sleep(PAUSE.duration()).await;
        }
        self.runtime.wait(id).await
    }

    /// What cannot be freed is found by the next agent.
    pub(crate) async fn release_part(&self, id: TaskId) {
        if let Err(error) = self.runtime.release(id).await {
            tracing::warn!("{error}");
        }
    }

    pub(crate) fn draw(&self, id: TaskId, part: &Part) -> Result<Launch> {
        let lacking =
            |what: String| RuntimeError::Invalid(format!("this node does not hold {what}"));
        let image = match (&part.spec.image, &part.rootfs) {
            (Some(spec), _) => {
                let held = self.images.as_ref().and_then(|store| store.held(spec));
                Some(held.ok_or_else(|| lacking(format!("the image {}", spec.reference)))?)
            }
            (None, Some(rootfs)) => {
                // A bundle is in no store, so nothing goes by its id.
                let id = format!("sha256:{:064}", 0).parse().map_err(|_| lacking("it".into()))?;
                let (layers, config) = (vec![rootfs.clone()], ImageConfig::default());
                Some(Arc::new(Image { id, layers, config }))
            }
            (None, None) => None,
        };
        let read = |path: &str| image.is_some().then(|| node_file(path));
        Ok(Launch {
            id,
            spec: part.spec.clone(),
            hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            hosts: read("/etc/hosts").unwrap_or_default(),
            resolv_conf: read("/etc/resolv.conf").unwrap_or_default(),
            image,
            mounted_images: BTreeMap::new(),
            files: Vec::new(),
            within: part.within.clone(),
            refuses_links: part.rootfs.is_some(),
        })
    }

    fn hold_images(&self, task: &Task) {
        let (pod, Some(store)) = (task.read(|record| record.pod.clone()), &self.images) else {
            return;
        };
        let held = container::images(&pod).into_iter().filter_map(|image| store.held(&image));
        *lock(&task.images) = held.collect();
    }
}

pub(crate) fn is_a_managers(assignment: &Assignment) -> bool {
    assignment.generation != Default::default()
}

/// The tasks that are to run or get ready to, each with its spec if the assignment holds that.
pub(crate) fn wanted(
    all: &Assignment,
) -> impl Iterator<Item = (&AssignedTask, Option<&ServiceSpec>)> {
    let tasks = all.tasks.values().filter(|task| wants(all, task.id));
    tasks.map(|task| {
        (&**task, all.revisions.get(&(task.service, task.revision)).map(|it| &*it.spec))
    })
}

fn wants(assignment: &Assignment, id: TaskId) -> bool {
    assignment.tasks.get(&id).is_some_and(|task| task.desired <= DesiredState::Running)
}
