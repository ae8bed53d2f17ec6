//! What can go wrong with a store. Every error about a file names it.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::id::NodeId;

use crate::{EtcdError, Named, Names, record::FORMAT};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}{}", path.display(), advice(cause))]
    Disk { path: PathBuf, cause: Arc<io::Error> },
    #[error(
        "{} is damaged: {detail}; other managers refill it if there are any, and otherwise \
         restore a backup with `muster restore`",
        path.display()
    )]
    Damaged { path: PathBuf, detail: String },
    #[error(
        "{} has format {format}, and this release of Muster reads up to format {FORMAT}; \
         run the newer release that wrote it",
        path.display()
    )]
    Newer { path: PathBuf, format: u16 },
    /// Its bytes are as they were written, so this is no damage, and a refill would bring the same.
    #[error(
        "{} holds a value that this release of Muster does not know ({detail}); \
         run the newer release that wrote it",
        path.display()
    )]
    Unreadable { path: PathBuf, detail: String },
    #[error("{} has format {format}, which is not encrypted and which this release does not read; \
         move its directory away and deploy again (volumes are kept)", path.display())]
    Older { path: PathBuf, format: u16 },
    #[error("{} is sealed with another key; give the key that it was written with", path.display())]
    WrongKey { path: PathBuf },
    #[error(
        "the backup cannot be read: {0}; check the key file, and that the backup was copied whole"
    )]
    BadBackup(String),
    #[error("{} is not empty; restore into an empty data directory", path.display())]
    NotEmpty { path: PathBuf },
    #[error("{} holds no cluster to recover; use another manager, or restore a backup", path.display())]
    NothingToRecover { path: PathBuf },
    #[error("{} is in use by another process; stop it, or choose another data directory", path.display())]
    InUse { path: PathBuf },
    #[error(
        "{} belongs to node {owner}, and this is node {node}; use the data directory that it came from",
        path.display()
    )]
    OtherNode { path: PathBuf, owner: NodeId, node: NodeId },
    #[error(
        "{} belongs to a cluster that keeps its state in etcd; give --store etcd://… as before",
        path.display()
    )]
    MadeForEtcd { path: PathBuf },
    #[error(
        "{} is an embedded store; leave out --store, or to move the cluster to etcd, take a backup \
         and restore it with `muster restore --store etcd://…`",
        path.display()
    )]
    MadeForRaft { path: PathBuf },
    #[error(transparent)]
    Etcd(#[from] EtcdError),
    #[error("this manager is not the leader; try again")]
    NotLeader,
    #[error(
        "the change was planned on a state that is no longer current, and was not made; try again"
    )]
    Stale,
    #[error(
        "the managers have no majority: no answer from {missing}; bring them back, or if they are \
         gone for good, start one survivor with --force-new-cluster"
    )]
    NoQuorum { missing: Names },
    #[error(
        "this manager has no copy of the cluster's state yet, and waits for the leader to send one"
    )]
    Unfilled,
    /// The only error after which a proposal or a change of members may have taken effect.
    #[error("the change may or may not have been made: {0}")]
    InDoubt(Arc<StoreError>),
    #[error(
        "without {member} the managers would have no majority: no answer from {missing}; \
         bring those back or remove them first"
    )]
    WouldLoseQuorum { member: Named, missing: Names },
    #[error("{0} is the only manager that votes; promote another node first")]
    LastVoter(Named),
    #[error("no other manager is ready to lead; wait until one answers and has caught up")]
    NoSuccessor,
    #[error("manager {member} does not answer: {detail}")]
    Unreachable { member: Named, detail: String },
    #[error(
        "manager {0} holds a store from before the cluster was recovered; set that store aside to have it refilled"
    )]
    OtherGroup(Named),
    #[error(
        "the managers have not answered in time; check their disks and the network between them"
    )]
    TimedOut,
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

    pub(crate) fn in_doubt(self) -> Self {
        Self::InDoubt(Arc::new(self))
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
