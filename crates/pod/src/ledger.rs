//! What a later agent needs to know of pods: how far each task has come, and what was launched.
//!
//! Invariant: only root can write here, and a process is on record before it exists.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs, mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use muster_image::Image;
use muster_model::{
    id::TaskId,
    name::{LaunchableId, ServiceName},
    pod::Pod,
    task::{Exit, Remark, TaskStatus},
    time::Timestamp,
};
use muster_runtime::stored;
use serde::{Deserialize, Serialize};
use tokio::sync::{self, OnceCell, watch};

use crate::{
    blocking,
    error::{PodError, Result},
    home::Home,
    layout::Variables,
    lock,
    part::{self, Part},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Installing,
    /// Its files are in place, and are now its `after_install` hooks' to change.
    Furnished,
    Installed,
    Launching,
    Running,
    Halting,
    Ended,
}

/// How a task stands to what was last launched on its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    /// Another manifest: every step is taken.
    Deploy,
    /// The same, by `muster restart`: it is launched again, with no hooks.
    Restart,
    /// The same, after a crash, a reboot or a drain: only what is to last is started.
    Revival,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// Nothing of it is acted on before it has been admitted.
    pub pod: Arc<Pod>,
    pub force_update: u64,
    pub occasion: Occasion,
    pub stage: Stage,
    /// Present once it is installed.
    pub home: Option<Home>,
    /// Each launchable's, as they were at its launch.
    pub variables: BTreeMap<LaunchableId, Variables>,
    /// Before its launch, those that it has taken over from the task before it.
    pub services: Vec<Service>,
    /// Whether `services` are those of its own manifest.
    pub has_own_services: bool,
    /// The hooks and scripts that have been seen to their end, and so are not run again.
    pub done: BTreeSet<String>,
    /// The one that was begun last, and when.
    pub errand: Option<(String, Timestamp)>,
    /// What has been told of it, as far as a status has room.
    pub remarks: Vec<Remark>,
    pub launched: Option<Timestamp>,
    pub end: Option<End>,
}

/// An entry point or a container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Service {
    pub id: TaskId,
    pub launchable: LaunchableId,
    /// P2's, without the pod's id.
    pub name: String,
    pub part: Part,
    pub runs_once: bool,
    /// The install that its process runs from, which `no_halt_on_update` can leave behind.
    pub install: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct End {
    /// Absent if it had no process, or nobody saw that end.
    pub exit: Option<Exit>,
    pub at: Timestamp,
    /// Whether it had been told to stop.
    pub stopped: bool,
}

/// P2's reality: the version of a pod that was launched last, and whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reality {
    pub home: Home,
    pub force_update: u64,
    /// The entry points of a pod that is hooks, by their names as hooks.
    pub hooks: BTreeMap<String, Part>,
}

impl Record {
    pub fn new(pod: Arc<Pod>, force_update: u64) -> Self {
        Self {
            pod,
            force_update,
            occasion: Occasion::Deploy,
            stage: Stage::Installing,
            home: None,
            variables: BTreeMap::new(),
            services: Vec::new(),
            has_own_services: false,
            done: BTreeSet::new(),
            errand: None,
            remarks: Vec::new(),
            launched: None,
            end: None,
        }
    }
}

pub struct Task {
    pub id: TaskId,
    pub name: ServiceName,
    record: watch::Sender<Record>,
    /// Held while the file is written. `None` once the task is removed.
    file: Arc<Mutex<Option<PathBuf>>>,
    /// Held to launch it, to start one of its services again, or to halt it.
    pub turn: sync::Mutex<()>,
    /// Held until the runtime has started a part, even if nobody waits for that any more.
    pub forking: Arc<sync::Mutex<()>>,
    /// Marked whenever a part has been started, and at the end.
    pub pulse: watch::Sender<()>,
    /// Held, so that they are not pruned.
    pub images: Mutex<Vec<Arc<Image>>>,
    pub status_client: OnceCell<reqwest::Client>,
}

impl Task {
    pub fn read<T>(&self, look: impl FnOnce(&Record) -> T) -> T {
        look(&self.record.borrow())
    }

    pub fn stage(&self) -> Stage {
        self.read(|record| record.stage)
    }

    pub fn home(&self) -> Result<Home> {
        self.read(|record| record.home.clone()).ok_or(PodError::NotInstalled)
    }

    pub fn services(&self) -> Vec<Service> {
        self.read(|record| record.services.clone())
    }

    /// The runtime's tasks that are part of it.
    pub fn parts(&self) -> Vec<TaskId> {
        let errand = [part::errand_id(self.id)].into_iter();
        self.read(|record| errand.chain(record.services.iter().map(|it| it.id)).collect())
    }

    pub async fn reaches(&self, stage: Stage) {
        drop(self.record.subscribe().wait_for(|record| record.stage >= stage).await);
    }

    /// It is written with the next change.
    pub fn remember(&self, remark: Remark) {
        self.record.send_modify(|record| {
            let remarks = mem::take(&mut record.remarks);
            let mut status = TaskStatus { remarks, ..TaskStatus::default() };
            status.remarks.push(remark);
            status.bound_remarks();
            record.remarks = status.remarks;
        });
    }

    /// The change holds for this agent even if it cannot be written.
    pub async fn update(&self, change: impl FnOnce(&mut Record)) -> Result {
        self.record.send_modify(change);
        let (file, record) = (self.file.clone(), self.record.subscribe());
        blocking(move || {
            let file = lock(&file);
            let newest = record.borrow().clone();
            Ok(file.iter().try_for_each(|path| stored::write(path, &newest))?)
        })
        .await
    }

    /// For a step that a full disk must not hold up. A later agent would take it again.
    pub async fn note(&self, change: impl FnOnce(&mut Record)) {
        if let Err(error) = self.update(change).await {
            tracing::warn!("{error}");
        }
    }
}

pub struct Ledger {
    dir: PathBuf,
    tasks: Mutex<HashMap<TaskId, Arc<Task>>>,
}

impl Ledger {
    /// Blocks. A task whose record is damaged counts as lost: its processes are stopped, its home
    /// stays, and its successor takes that over.
    pub fn load(data_dir: &Path) -> Self {
        let ledger = Self { dir: data_dir.join("pod-state"), tasks: Mutex::default() };
        for name in names(&ledger.dir.join("tasks")) {
            let Ok(id) = name.parse() else { continue };
            match stored::read(&ledger.task_file(id)) {
                Ok(record) => record.into_iter().for_each(|it| drop(ledger.enter(id, it))),
                Err(error) => {
                    tracing::warn!("{error}");
                    drop(fs::remove_file(ledger.task_file(id)));
                }
            }
        }
        ledger
    }

    /// The task of that id, which begins as `record` unless it is known.
    pub fn enter(&self, id: TaskId, record: Record) -> Arc<Task> {
        let task = || Task {
            id,
            name: record.pod.manifest.id.clone(),
            record: watch::Sender::new(record),
            file: Arc::new(Mutex::new(Some(self.task_file(id)))),
            turn: sync::Mutex::default(),
            forking: Arc::default(),
            pulse: watch::Sender::default(),
            images: Mutex::default(),
            status_client: OnceCell::new(),
        };
        lock(&self.tasks).entry(id).or_insert_with(|| Arc::new(task())).clone()
    }

    pub fn get(&self, id: TaskId) -> Option<Arc<Task>> {
        lock(&self.tasks).get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Task>> {
        lock(&self.tasks).values().cloned().collect()
    }

    /// The other tasks of the same pod.
    pub fn kin(&self, task: &Task) -> Vec<Arc<Task>> {
        self.all().into_iter().filter(|it| it.name == task.name && it.id != task.id).collect()
    }

    pub async fn forget(&self, task: &Task) -> Result {
        let file = task.file.clone();
        blocking(move || lock(&file).take().map_or(Ok(()), remove)).await?;
        lock(&self.tasks).remove(&task.id);
        Ok(())
    }

    /// One that is damaged counts as absent, so the pod is checked and installed anew.
    pub async fn reality(&self, pod: &ServiceName) -> Option<Reality> {
        let file = self.reality_file(pod);
        let read = blocking(move || Ok(stored::read(&file)?)).await;
        read.inspect_err(|error| tracing::warn!("{error}")).ok()?
    }

    /// The pods that have one.
    pub fn launched(&self) -> Vec<ServiceName> {
        let names = names(&self.dir.join("launched")).into_iter();
        names.filter_map(|name| name.strip_suffix(".pod")?.parse().ok()).collect()
    }

    pub async fn set_reality(&self, pod: &ServiceName, reality: Option<Reality>) -> Result {
        let file = self.reality_file(pod);
        blocking(move || match reality {
            Some(reality) => Ok(stored::write(&file, &reality)?),
            None => remove(file),
        })
        .await
    }

    fn task_file(&self, id: TaskId) -> PathBuf {
        self.dir.join("tasks").join(id.to_string())
    }

    fn reality_file(&self, pod: &ServiceName) -> PathBuf {
        self.dir.join("launched").join(format!("{pod}.pod"))
    }
}

fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

fn remove(path: PathBuf) -> Result {
    Ok(stored::remove(&path)?)
}
