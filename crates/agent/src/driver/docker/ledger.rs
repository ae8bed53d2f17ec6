//! What the node remembers of each task that it gave to dockerd, in a file for each.
//!
//! Invariant: a task's entry is on disk before any container of it exists, and goes after them.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use muster_model::{
    id::TaskId,
    name::VolumeName,
    spec::Signal,
    task::Exit,
    time::{Span, Timestamp},
};
use serde::{Deserialize, Serialize};

use crate::{
    blocking, lock,
    machine::{Exited, ImageDefaults, Outcome},
    record, text,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub socket: PathBuf,
    pub main: Container,
    /// It holds the task's network namespace.
    pub sandbox: Container,
    /// Its volumes are filled from this one.
    pub filler: Container,
    pub image: ImageDefaults,
    pub volumes: Vec<VolumeName>,
    pub stop_signal: Option<Signal>,
    pub grace: Span,
    pub is_job: bool,
    pub has_terminal: bool,
    /// Of its latest run.
    pub started: Option<Timestamp>,
    pub stopped: bool,
    pub ended: Option<(Option<Exit>, Timestamp)>,
    pub fate: Fate,
    /// Whether dockerd has yet to carry that out.
    pub is_owed: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    /// Empty if the task has no such container.
    pub name: String,
    pub id: Option<String>,
    pub pid: u32,
    /// Whether that process was seen in the container's cgroup, as it is not in a virtual machine.
    pub is_traceable: bool,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Fate {
    #[default]
    Held,
    /// Its containers are stopped.
    Released,
    /// They are deleted.
    Cleared,
    /// So is the entry.
    Removed,
}

impl Entry {
    pub fn end(&self) -> Option<Exited> {
        self.ended.map(|(exit, at)| Exited { exit, at, stopped: self.stopped, lapsed: false })
    }
}

pub struct Task {
    pub id: TaskId,
    path: PathBuf,
    entry: Mutex<Entry>,
    /// Held by whoever makes, starts or deletes its containers.
    pub turn: tokio::sync::Mutex<()>,
    file: tokio::sync::Mutex<File>,
}

enum File {
    Current,
    /// The last write failed.
    Behind,
    Deleted,
}

impl Task {
    pub fn entry(&self) -> Entry {
        lock(&self.entry).clone()
    }

    pub async fn write(&self, change: impl FnOnce(&mut Entry)) -> Outcome {
        let mut file = self.file.lock().await;
        let (before, mut entry) = (self.entry(), self.entry());
        change(&mut entry);
        match *file {
            File::Deleted => return Ok(()),
            File::Current if entry == before => return Ok(()),
            File::Current | File::Behind => *file = File::Behind,
        }
        *lock(&self.entry) = entry.clone();
        let path = self.path.clone();
        blocking(move || record::write(&path, &entry).map_err(text)).await?;
        *file = File::Current;
        Ok(())
    }

    /// As `write`, for what a full disk must not hold up.
    pub async fn note(&self, change: impl FnOnce(&mut Entry)) {
        if let Err(cause) = self.write(change).await {
            tracing::warn!("{cause}");
        }
    }
}

pub struct Ledger {
    dir: PathBuf,
    tasks: Mutex<HashMap<TaskId, Arc<Task>>>,
}

impl Ledger {
    /// Blocks.
    pub fn load(data_dir: &Path) -> Outcome<Self> {
        let ledger = Self { dir: data_dir.join("docker"), tasks: Mutex::default() };
        let unreadable = |cause| format!("cannot list {}: {cause}", ledger.dir.display());
        let files = match fs::read_dir(&ledger.dir) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(ledger),
            files => files.map_err(unreadable)?,
        };
        for file in files {
            let file = file.map_err(unreadable)?;
            let Ok(id) = file.file_name().to_string_lossy().parse() else { continue };
            match record::read(&file.path()) {
                Ok(entry) => *lock(&ledger.ensure(id).entry) = entry.unwrap_or_default(),
                Err(error) => tracing::warn!("{error}; remove its containers with `docker rm -f`"),
            }
        }
        Ok(ledger)
    }

    pub fn ensure(&self, id: TaskId) -> Arc<Task> {
        let new = || {
            let (path, file) = (self.dir.join(id.to_string()), File::Current.into());
            Arc::new(Task { id, path, entry: Mutex::default(), turn: ().into(), file })
        };
        lock(&self.tasks).entry(id).or_insert_with(new).clone()
    }

    pub fn get(&self, id: TaskId) -> Option<Arc<Task>> {
        lock(&self.tasks).get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Task>> {
        lock(&self.tasks).values().cloned().collect()
    }

    /// That of the dockerd which has the tasks, if there are any.
    pub fn socket(&self) -> Option<PathBuf> {
        self.all().first().map(|task| task.entry().socket)
    }

    pub async fn forget(&self, task: &Task) {
        *task.file.lock().await = File::Deleted;
        lock(&self.tasks).remove(&task.id);
        // One that stays is found by the next agent.
        _ = tokio::fs::remove_file(&task.path).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_change_that_could_not_be_written_is_written_when_it_is_made_again() {
        let (dir, id) = (tempfile::tempdir().unwrap(), TaskId::from_bits(1));
        let task = Ledger::load(dir.path()).unwrap().ensure(id);
        let change = |entry: &mut Entry| entry.socket = "/a".into();
        fs::write(dir.path().join("docker"), "in the way").unwrap();
        assert!(task.write(change).await.is_err());
        fs::remove_file(dir.path().join("docker")).unwrap();
        task.write(change).await.unwrap();
        assert_eq!(Ledger::load(dir.path()).unwrap().socket(), Some("/a".into()));
    }
}
