//! The store as its callers see it: proposals in, committed states out.
//!
//! Invariant: a proposal is confirmed only once it is durable and readers can see it.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use muster_model::{change::Change, id::NodeId, state::State};
use muster_pki::SealKey;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    Commits, Compaction, EndpointHealth, Etcd, MemberInfo, Network, Progress, Status, StoreError,
    commits::Feed, embedded::Embedded, etcd::Replica, role,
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
    /// Keeps the log there, and in `dir` only the key to it.
    pub etcd: Option<Etcd>,
}

impl Options {
    /// Founds or resumes a store that stays alone.
    pub fn new(dir: impl Into<PathBuf>, node: NodeId, key: SealKey) -> Self {
        let compaction = Compaction::default();
        Self {
            dir: dir.into(),
            node,
            key,
            start: Start::Found,
            compaction,
            network: None,
            etcd: None,
        }
    }
}

/// A handle on the store, which stops when the last one is dropped.
#[derive(Clone)]
pub struct Store {
    feed: Feed,
    home: Home,
    status: watch::Receiver<Status>,
    stop: watch::Sender<bool>,
}

/// Where the log is kept.
#[derive(Clone)]
enum Home {
    Embedded(Embedded),
    Etcd(Arc<Replica>),
}

impl Store {
    /// Returns once a sole voter leads. Any other member returns as soon as it can take calls.
    pub async fn open(mut options: Options) -> Result<Self, StoreError> {
        let (feed, stop) = (Feed::new(), watch::Sender::new(false));
        let (shown, status) = watch::channel(Status::Unavailable(StoreError::NotLeader));
        let (fed, stopped) = (feed.clone(), stop.subscribe());
        let home = match options.etcd.take() {
            None => Home::Embedded(Embedded::open(options, fed, shown, stopped).await?),
            Some(etcd) => Home::Etcd(Replica::open(options, etcd, fed, shown, stopped).await?),
        };
        Ok(Self { feed, home, status, stop })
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
        match &self.home {
            Home::Embedded(raft) => raft.propose(proposal).await,
            Home::Etcd(etcd) => etcd.propose(proposal).await,
        }
    }

    /// As [`propose`](Self::propose), by one who has applied the changes already. `result`
    /// must be just what they make of the state that they were planned on.
    pub async fn propose_foreseen(
        &self,
        proposal: Proposal,
        result: State,
    ) -> Result<Pending, StoreError> {
        if matches!(self.home, Home::Embedded(_)) && !proposal.changes.is_empty() {
            self.feed.foresight.note(&proposal.changes, result);
        }
        self.propose(proposal).await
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
                Err(_) => match self.status.borrow().refusal() {
                    cause @ StoreError::Etcd(_) => return Err(cause),
                    _ => return Err(StoreError::TimedOut),
                },
            }
        }
    }

    /// The members as this one knows them.
    pub fn members(&self) -> Vec<MemberInfo> {
        match &self.home {
            Home::Embedded(raft) => raft.members(),
            Home::Etcd(etcd) => etcd.members(),
        }
    }

    /// Absent if the log is in etcd, or while Raft starts again.
    pub fn progress(&self) -> Option<Progress> {
        match &self.home {
            Home::Embedded(raft) => raft.progress(),
            Home::Etcd(_) => None,
        }
    }

    /// On the leader, adds `node` as a learner, unless it is a member. Its store must be
    /// open and answer. Whoever leads makes it a voter once it has caught up.
    pub async fn add_member(&self, node: NodeId) -> Result<(), StoreError> {
        match &self.home {
            Home::Embedded(raft) => raft.leading()?.0.add(node).await,
            Home::Etcd(etcd) => etcd.add_member(node).await,
        }
    }

    /// On the leader, removes `node` if it is a member, unless the voters that answer
    /// would then be no majority. A leader that removes itself hands over afterwards.
    pub async fn remove_member(&self, node: NodeId) -> Result<(), StoreError> {
        match &self.home {
            Home::Embedded(raft) => raft.leading()?.0.remove(node).await,
            Home::Etcd(etcd) => etcd.remove_member(node).await,
        }
    }

    /// Has `to` lead, or else the voter that is furthest along. Returns the new leader.
    pub async fn hand_over(&self, to: Option<NodeId>) -> Result<NodeId, StoreError> {
        match &self.home {
            Home::Embedded(raft) => raft.leading()?.0.hand_over(to).await,
            Home::Etcd(etcd) => etcd.hand_over(to).await,
        }
    }

    /// Where in etcd the log is, if it is there.
    pub fn etcd_prefix(&self) -> Option<&str> {
        match &self.home {
            Home::Embedded(_) => None,
            Home::Etcd(etcd) => Some(etcd.prefix()),
        }
    }

    /// Tries each of etcd's endpoints. The embedded store has none.
    pub async fn endpoints(&self) -> Vec<EndpointHealth> {
        match &self.home {
            Home::Embedded(_) => Vec::new(),
            Home::Etcd(etcd) => etcd.health().await,
        }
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
        role::stopped(self.status()).await
    }

    /// Stops the store for every handle, and returns once its files are closed. A leader
    /// hands over first, for which its calls must still be served.
    pub async fn shutdown(&self) {
        self.stop.send_replace(true);
        self.stopped().await;
    }

    async fn catch_up(&self) -> Result<(), StoreError> {
        match &self.home {
            Home::Embedded(raft) => raft.catch_up().await,
            Home::Etcd(etcd) => etcd.catch_up().await,
        }
    }

    async fn confirm(&self) -> Result<Term, StoreError> {
        match &self.home {
            Home::Embedded(raft) => raft.confirm().await,
            Home::Etcd(etcd) => etcd.confirm().await,
        }
    }
}
