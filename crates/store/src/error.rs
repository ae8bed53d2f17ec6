//! What can go wrong with a store. Every error about a file names it.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::id::NodeId;

use crate::record::FORMAT;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}{}", path.display(), advice(cause))]
    Disk { path: PathBuf, cause: Arc<io::Error> },
    #[error(
        "{} is damaged: {detail}; replace the directory that holds it with a copy from a backup, \
         or move that directory away to found a new cluster and deploy again (volumes are kept); \
         either way, delete agent/assignment in the data directory before starting",
        path.display()
    )]
    Damaged { path: PathBuf, detail: String },
    #[error(
        "{} has format {format}, and this release of Muster reads up to format {FORMAT}; \
         run the newer release that wrote it",
        path.display()
    )]
    Newer { path: PathBuf, format: u16 },
    #[error("{} is in use by another process; stop it, or choose another data directory", path.display())]
    InUse { path: PathBuf },
    #[error(
        "{} belongs to node {owner}, and this is node {node}; use the data directory that it came from",
        path.display()
    )]
    OtherNode { path: PathBuf, owner: NodeId, node: NodeId },
    #[error("this manager is not the leader; try again")]
    NotLeader,
    #[error(
        "the change was planned on a state that is no longer current, and was not made; try again"
    )]
    Stale,
    #[error("the store has been shut down")]
    Closed,
    #[error("the store has stopped on an internal error: {0}")]
    Internal(String),
}

impl StoreError {
    pub(crate) fn disk(path: &Path, cause: io::Error) -> Self {
        Self::Disk { path: path.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn damaged(path: &Path, detail: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), detail: detail.to_string() }
    }

    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self::Internal(cause.to_string())
    }

    /// Whether starting again from what is on disk can cure it.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Disk { .. } | Self::InUse { .. } | Self::NotLeader | Self::Stale)
    }
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free some space there",
        _ => "",
    }
}

/// Runs disk work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::internal)?
}
