//! The store as its callers see it: proposals in, committed states out.
//!
//! Invariant: a proposal is confirmed only once it is durable and readers can see it.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use muster_model::{change::Change, id::NodeId, state::State};
use muster_pki::SealKey;
use openraft::{errors::ClientWriteError, impls::ProgressResponder};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    Commits, Compaction, MemberInfo, Network, Status, StoreError,
    commits::Feed,
    directory::Directory,
    error::blocking,
    group::{Group, Running},
    machine::Verdict,
    peers::Peers,
    recovery, role,
};

/// How long a read waits for a leader and for this member to catch up with it.
const READ_DEADLINE: Duration = Duration::from_secs(4);
const READ_RETRY_PAUSE: Duration = Duration::from_millis(50);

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

/// Resolves once a proposal is committed. After [`StoreError::InDoubt`] it may or may
/// not be; after any other error it is certainly not. Dropping it withdraws nothing.
pub type Pending = BoxFuture<'static, Result<(), StoreError>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// Resumes, or in a new directory founds a group of one.
    Found,
    /// Resumes, or in a new directory waits for a leader's [`Store::add_member`].
    Join,
    /// Keeps every entry of the log, committed or not, and becomes the only member of
    /// a new group. The old members can come back only with empty stores.
    ForceNewCluster,
}

#[derive(Clone)]
pub struct Options {
    /// A directory of the store's own.
    pub dir: PathBuf,
    pub node: NodeId,
    /// Seals this member's files. Each member has its own.
    pub key: SealKey,
    pub start: Start,
    pub compaction: Compaction,
    /// Without one, the store can have no other members.
    pub network: Option<Network>,
}

impl Options {
    /// Founds or resumes a store that stays alone.
    pub fn new(dir: impl Into<PathBuf>, node: NodeId, key: SealKey) -> Self {
        let compaction = Compaction::default();
        Self { dir: dir.into(), node, key, start: Start::Found, compaction, network: None }
    }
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
    /// Returns once a sole voter leads. Any other member returns as soon as it can take calls.
    pub async fn open(options: Options) -> Result<Self, StoreError> {
        let Options { dir, node, key, start, compaction, network } = options;
        let directory = blocking(move || {
            let directory = Arc::new(Directory::open(&dir, node, &key, start)?);
            if start == Start::ForceNewCluster {
                recovery::force(&directory)?;
            }
            Ok(directory)
        })
        .await?;
        let feed = Feed::new();
        let group = Group {
            peers: Arc::new(Peers::new(&directory, network, feed.latest())),
            directory,
            compaction,
            feed: feed.clone(),
            running: watch::Sender::new(None),
            status: watch::Sender::new(Status::Unavailable(StoreError::NotLeader)),
            opened: watch::Sender::new(false),
        };
        let store = Self {
            feed,
            running: group.running.subscribe(),
            status: group.status.subscribe(),
            stop: watch::Sender::new(false),
        };
        let mut opened = group.opened.subscribe();
        tokio::spawn(group.supervise(store.stop.subscribe()));
        if opened.wait_for(|opened| *opened).await.is_err() {
            return Err(store.stopped().await);
        }
        Ok(store)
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
        let (running, term) = self.leading()?;
        if running.lease_is_running_out() {
            // Raft would refuse this proposal, though the next heartbeat may well be answered.
            self.confirm().await?;
        }
        let Running { raft, fault, .. } = running;
        let (responder, response) = ProgressResponder::complete_only();
        // If Raft has stopped it drops the responder, which is noticed below.
        let _ = raft.client_write_ff(proposal, Some(responder)).await;
        let status = self.status();
        Ok(Box::pin(async move {
            let cause = tokio::select! {
                biased;
                response = response => match response {
                    Ok(Ok(response)) if response.data == Verdict::Applied => return Ok(()),
                    Ok(Ok(_)) => return Err(StoreError::Stale),
                    Ok(Err(ClientWriteError::ForwardToLeader(_))) => return Err(StoreError::NotLeader),
                    Ok(Err(_)) | Err(_) => StoreError::NotLeader,
                },
                cause = role::deposed(status, term) => cause,
            };
            match fault.get().unwrap_or(cause) {
                // The term is spent, so whatever is left of it is refused.
                StoreError::Stale => Err(StoreError::Stale),
                cause => Err(cause.in_doubt()),
            }
        }))
    }

    /// On any member, the state with every commit made before the call. Waits out an election.
    pub async fn read(&self) -> Result<State, StoreError> {
        let deadline = Instant::now() + READ_DEADLINE;
        loop {
            match timeout_at(deadline, self.catch_up()).await {
                Ok(Ok(())) => return Ok(self.watch().borrow().clone()),
                Ok(Err(StoreError::NotLeader | StoreError::Unreachable { .. }))
                    if Instant::now() < deadline =>
                {
                    sleep(READ_RETRY_PAUSE).await
                }
                Ok(Err(cause)) => return Err(cause),
                Err(_) => return Err(StoreError::TimedOut),
            }
        }
    }

    /// The members as this one knows them.
    pub fn members(&self) -> Vec<MemberInfo> {
        self.running.borrow().as_ref().map(Running::members).unwrap_or_default()
    }

    /// On the leader, adds `node` as a learner, unless it is a member. Its store must be
    /// open and answer. Whoever leads makes it a voter once it has caught up.
    pub async fn add_member(&self, node: NodeId) -> Result<(), StoreError> {
        self.leading()?.0.add(node).await
    }

    /// On the leader, removes `node` if it is a member, unless the voters that answer
    /// would then be no majority. A leader that removes itself hands over afterwards.
    pub async fn remove_member(&self, node: NodeId) -> Result<(), StoreError> {
        self.leading()?.0.remove(node).await
    }

    /// Has `to` lead, or else the voter that is furthest along. Returns the new leader.
    pub async fn hand_over(&self, to: Option<NodeId>) -> Result<NodeId, StoreError> {
        self.leading()?.0.hand_over(to).await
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

    /// Stops the store for every handle, and returns once its files are closed. A leader
    /// hands over first, for which its calls must still be served.
    pub async fn shutdown(&self) {
        self.stop.send_replace(true);
        self.stopped().await;
    }

    async fn catch_up(&self) -> Result<(), StoreError> {
        let (running, status) = self.current();
        match (running, status) {
            (Some(running), Status::Following { .. }) => running.catch_up().await,
            _ => self.confirm().await.map(drop),
        }
    }

    async fn confirm(&self) -> Result<Term, StoreError> {
        let (running, term) = self.leading()?;
        loop {
            let cause = match running.confirm().await {
                Ok(read) => return Ok(Term(read.leader_id.term)),
                Err(cause) => running.fault.get().unwrap_or(cause),
            };
            if !matches!(cause, StoreError::TimedOut) {
                return Err(cause);
            }
            // Either the majority answers again, or the status soon names who is missing.
            tokio::select! {
                cause = role::deposed(self.status(), term) => return Err(cause),
                () = sleep(READ_RETRY_PAUSE) => {}
            }
        }
    }

    fn leading(&self) -> Result<(Running, Term), StoreError> {
        match self.current() {
            (Some(running), Status::Leading(term)) => Ok((running, term)),
            (_, status) => Err(status.refusal()),
        }
    }

    fn current(&self) -> (Option<Running>, Status) {
        // Read first, since the status changes before Raft is taken away.
        let running = self.running.borrow().clone();
        (running, self.status.borrow().clone())
    }
}
