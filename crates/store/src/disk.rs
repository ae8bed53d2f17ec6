//! A store's open files, from one start of Raft to its stop.
//!
//! Invariant: the first failure is kept with its type, which Raft would flatten to
//! text, and the files are not opened again until every user has let go of them.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use openraft::LogIdOptionExt;
use tokio::sync::{mpsc, watch};

use crate::{
    StoreError,
    directory::{Directory, LOG, SNAPSHOT},
    error::blocking,
    log_file::{Edit, Extent, LogFile},
    machine::Image,
    snapshot::Snapshots,
};

pub(crate) struct Disk {
    pub log: LogFile,
    pub snapshots: Snapshots,
    /// What the log held when it was opened, and all that was appended since.
    pub growth: watch::Sender<Extent>,
    pub fault: Fault,
    /// Dropped last, after the files.
    _open: mpsc::Sender<()>,
}

/// Why this run of Raft has to stop.
#[derive(Clone, Default)]
pub(crate) struct Fault(Arc<(OnceLock<StoreError>, tokio::sync::Notify)>);

impl Fault {
    /// Returns the first failure, of which later ones are consequences.
    pub fn raise(&self, error: StoreError) -> StoreError {
        let (first, raised) = &*self.0;
        let first = first.get_or_init(|| error).clone();
        raised.notify_one();
        first
    }

    pub fn get(&self) -> Option<StoreError> {
        self.0.0.get().cloned()
    }

    /// For one waiter.
    pub async fn raised(&self) -> StoreError {
        loop {
            if let Some(error) = self.get() {
                return error;
            }
            self.0.1.notified().await;
        }
    }
}

impl Disk {
    /// Checks the files and loads the snapshot. `open` is dropped once they are closed.
    pub fn open(
        directory: Arc<Directory>,
        open: mpsc::Sender<()>,
    ) -> Result<(Arc<Self>, Image), StoreError> {
        let (snapshots, image) = Snapshots::open(directory.clone())?;
        let log = LogFile::open(directory.sealer(LOG), directory.witness()?)?;
        let growth = watch::Sender::new(log.verify()?);
        let bounds = log.bounds()?;
        match (image.applied, bounds.last_purged_log_id) {
            (None, Some(_)) => return Err(directory.missing(SNAPSHOT)),
            (applied, purged) if applied < purged => {
                let detail = "it is older than the start of the log";
                return Err(StoreError::damaged(&directory.path(SNAPSHOT), detail));
            }
            (Some(applied), purged) if Some(applied) > purged => {
                // The last run may have ended before the snapshot's name was synced.
                directory.sync()?;
                // Raft finishes an interrupted install itself only if the log ends in no later term.
                if bounds.last_log_id.next_index() <= applied.index {
                    log.write(&[Edit::Purge(applied)])?;
                }
            }
            _ => {}
        }
        let disk = Self { log, snapshots, growth, fault: Fault::default(), _open: open };
        Ok((Arc::new(disk), image))
    }

    /// Does work that Raft cannot go on without.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, StoreError> + Send + 'static,
    ) -> io::Result<T> {
        let disk = self.clone();
        let result = blocking(move || work(&disk)).await;
        result.map_err(|error| io::Error::other(self.fault.raise(error)))
    }
}
