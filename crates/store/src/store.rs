//! The store as its callers see it: proposals in, committed states out.
//!
//! Invariant: a proposal is confirmed only once it is durable and readers can see it.

use std::{fmt, path::Path, sync::Arc};

use futures_util::future::BoxFuture;
use muster_model::{change::Change, id::NodeId, state::State};
use openraft::impls::ProgressResponder;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    Commits, Compaction, StoreError,
    commits::Feed,
    directory::Directory,
    error::blocking,
    group::{self, Group, Running},
    machine::Verdict,
};

/// One spell of leadership. A later one is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term(pub u64);

/// Changes that take effect together, if at all.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    /// The term that they were planned in.
    pub term: Term,
    /// The sequence number of the state that they were planned on.
    pub sequence: u64,
    pub changes: Arc<[Change]>,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} changes to state {} in term {}",
            self.changes.len(),
            self.sequence,
            self.term.0
        )
    }
}

/// Raft traces its entries, and changes hold secrets.
impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Resolves once a proposal is committed. After an error other than
/// [`StoreError::Stale`] it may or may not be. Dropping it withdraws nothing.
pub type Pending = BoxFuture<'static, Result<(), StoreError>>;

#[derive(Clone, Debug)]
pub enum Status {
    /// Takes proposals of this term. All earlier terms' entries are applied.
    Leading(Term),
    /// Takes none for now.
    Unavailable(StoreError),
    /// For good, with its files closed.
    Stopped(StoreError),
}

/// A handle on the store, which stops when the last one is dropped.
#[derive(Clone)]
pub struct Store {
    feed: Feed,
    running: watch::Receiver<Option<Running>>,
    status: watch::Receiver<Status>,
    stop: watch::Sender<bool>,
}

impl Store {
    /// Opens the store in `dir`, or founds one with `node` as its only member, and
    /// returns once it leads.
    pub async fn open(
        dir: &Path,
        node: NodeId,
        compaction: Compaction,
    ) -> Result<Self, StoreError> {
        let path = dir.to_owned();
        let directory = Arc::new(blocking(move || Directory::open(&path, node)).await?);
        let group = Group {
            node,
            directory,
            compaction,
            feed: Feed::new(),
            running: watch::Sender::new(None),
            status: watch::Sender::new(Status::Unavailable(StoreError::NotLeader)),
        };
        let mut store = Self {
            feed: group.feed.clone(),
            running: group.running.subscribe(),
            status: group.status.subscribe(),
            stop: watch::Sender::new(false),
        };
        tokio::spawn(group.supervise(store.stop.subscribe()));
        let settled = store.status.wait_for(|status| !matches!(status, Status::Unavailable(_)));
        match settled.await.map(|status| status.clone()).map_err(StoreError::internal)? {
            Status::Leading(_) => Ok(store),
            Status::Unavailable(cause) | Status::Stopped(cause) => Err(cause),
        }
    }

    /// Queues a proposal behind those before it, without waiting for their commits.
    ///
    /// One that does not fit the state is refused along with the rest of its term,
    /// and a new term begins. One without changes writes nothing, and confirms only
    /// that its term still lasts when it is awaited.
    pub async fn propose(&self, proposal: Proposal) -> Result<Pending, StoreError> {
        if proposal.changes.is_empty() {
            let store = self.clone();
            return Ok(Box::pin(async move {
                let current = store.confirm().await? == proposal.term;
                current.then_some(()).ok_or(StoreError::Stale)
            }));
        }
        let Running { raft, fault } = self.running()?;
        let (responder, response) = ProgressResponder::complete_only();
        // If Raft has stopped it drops the responder, which is noticed below.
        let _ = raft.client_write_ff(proposal, Some(responder)).await;
        Ok(Box::pin(async move {
            match response.await {
                Ok(Ok(response)) if response.data == Verdict::Applied => Ok(()),
                Ok(Ok(_)) => Err(StoreError::Stale),
                Ok(Err(_)) | Err(_) => Err(fault.get().unwrap_or(StoreError::NotLeader)),
            }
        }))
    }

    /// The state with every commit so far, after confirming that this node leads.
    pub async fn read(&self) -> Result<State, StoreError> {
        self.confirm().await?;
        Ok(self.watch().borrow().clone())
    }

    /// The last state known to be committed, whether or not this node leads.
    pub fn watch(&self) -> watch::Receiver<State> {
        self.feed.latest()
    }

    pub fn commits(&self) -> Commits {
        self.feed.commits()
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.status.clone()
    }

    /// Resolves with the cause once the store has stopped for good.
    pub async fn stopped(&self) -> StoreError {
        let mut status = self.status();
        match status.wait_for(|status| matches!(status, Status::Stopped(_))).await.as_deref() {
            Ok(Status::Stopped(cause)) => cause.clone(),
            _ => StoreError::internal("its task has ended"),
        }
    }

    /// Stops the store for every handle, and returns once its files are closed.
    pub async fn shutdown(&self) {
        self.stop.send_replace(true);
        self.stopped().await;
    }

    async fn confirm(&self) -> Result<Term, StoreError> {
        let Running { raft, fault } = self.running()?;
        group::confirm(&raft).await.map_err(|error| fault.get().unwrap_or(error))
    }

    fn running(&self) -> Result<Running, StoreError> {
        // Read first, since the status changes before Raft is taken away.
        let running = self.running.borrow().clone();
        match &*self.status.borrow() {
            Status::Leading(_) => running.ok_or(StoreError::NotLeader),
            Status::Unavailable(cause) | Status::Stopped(cause) => Err(cause.clone()),
        }
    }
}
