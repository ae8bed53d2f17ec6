//! Keeps this node's member of the Raft group running.
//!
//! Invariant: after a failed write nothing in memory is trusted. Raft stops, and
//! starts again from what is on disk, in a new term. The status says `Leading` only
//! once every earlier entry is applied.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use muster_model::id::NodeId;
use openraft::{ReadPolicy, ServerState, async_runtime::WatchReceiver};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use crate::{
    Compaction, Status, StoreError, Term,
    commits::Feed,
    directory::Directory,
    disk::{Disk, Fault},
    error::blocking,
    log::Log,
    machine::Machine,
    raft::{self, Member, NoPeers, Raft},
};

/// Each start replays the log, so starts on a full disk are spaced by this.
const RESTART_PERIOD_MIN: Duration = Duration::from_secs(1);

/// One run of Raft, as callers reach it.
#[derive(Clone)]
pub(crate) struct Running {
    pub raft: Raft,
    pub fault: Fault,
}

pub(crate) struct Group {
    pub node: NodeId,
    pub directory: Arc<Directory>,
    pub compaction: Compaction,
    pub feed: Feed,
    pub running: watch::Sender<Option<Running>>,
    pub status: watch::Sender<Status>,
}

impl Group {
    /// Runs until `stop` turns true or is dropped, or until a failure that will not pass.
    pub async fn supervise(self, mut stop: watch::Receiver<bool>) {
        let mut has_led = false;
        let cause = loop {
            let started = Instant::now();
            let (open, mut closed) = mpsc::channel(1);
            let cause = self.run(open, stop.clone(), &mut has_led).await;
            closed.recv().await;
            if !has_led || !cause.may_pass() {
                break cause;
            }
            tracing::warn!("the store takes no writes until it has started again: {cause}");
            self.status.send_replace(Status::Unavailable(cause));
            tokio::select! {
                () = tokio::time::sleep_until(started + RESTART_PERIOD_MIN) => {}
                _ = stop.wait_for(|stop| *stop) => break StoreError::Closed,
            }
        };
        // Whoever sees it stopped may open the directory at once.
        drop(self.directory);
        self.status.send_replace(Status::Stopped(cause));
    }

    /// Runs Raft until something stops it, and returns what.
    async fn run(
        &self,
        open: mpsc::Sender<()>,
        mut stop: watch::Receiver<bool>,
        has_led: &mut bool,
    ) -> StoreError {
        let directory = self.directory.clone();
        let (disk, image) = match blocking(|| Disk::open(directory, open)).await {
            Ok(opened) => opened,
            Err(error) => return error,
        };
        let machine = Machine::new(disk.clone(), image, self.feed.clone());
        let image = machine.image();
        let start = async {
            let log = Log::start(disk.clone());
            let raft = Raft::new(Member(self.node), raft::config()?, NoPeers, log, machine).await;
            raft.map_err(StoreError::internal)
        };
        let raft = match start.await {
            Ok(raft) => raft,
            Err(error) => return disk.fault.raise(error),
        };
        self.running.send_replace(Some(Running { raft: raft.clone(), fault: disk.fault.clone() }));

        let cause = tokio::select! {
            _ = stop.wait_for(|stop| *stop) => StoreError::Closed,
            cause = disk.fault.raised() => cause,
            Err(cause) = self.follow_leadership(&raft, has_led) => cause,
            cause = self.compaction.run(&raft, &disk, image) => cause,
        };
        let cause = disk.fault.raise(cause);
        if *has_led {
            self.status.send_replace(Status::Unavailable(cause.clone()));
        }
        self.running.send_replace(None);
        if let Err(error) = raft.shutdown().await {
            tracing::warn!("the store's Raft task did not end cleanly: {error}");
        }
        cause
    }

    async fn follow_leadership(&self, raft: &Raft, has_led: &mut bool) -> Result<(), StoreError> {
        // The only voter need not wait for an election timeout.
        let campaign = if raft.is_initialized().await.map_err(StoreError::internal)? {
            raft.trigger().elect(false).await.map_err(StoreError::internal)
        } else {
            raft.initialize(BTreeSet::from([Member(self.node)])).await.map_err(StoreError::internal)
        };
        campaign?;

        let mut server = raft.server_metrics();
        loop {
            let is_leader = server.borrow_and_update().state == ServerState::Leader;
            let term = if is_leader { confirm(raft).await.ok() } else { None };
            match term {
                Some(term) => {
                    *has_led = true;
                    self.status.send_replace(Status::Leading(term));
                }
                None if matches!(*self.status.borrow(), Status::Leading(_)) => {
                    self.status.send_replace(Status::Unavailable(StoreError::NotLeader));
                }
                None => {}
            }
            if server.changed().await.is_err() {
                let fatal = raft.is_initialized().await.err();
                return Err(fatal.map_or(StoreError::Closed, StoreError::internal));
            }
        }
    }
}

/// Returns the term once a quorum has confirmed that we lead, and all that it has
/// committed is applied.
pub(crate) async fn confirm(raft: &Raft) -> Result<Term, StoreError> {
    match raft.ensure_linearizable(ReadPolicy::ReadIndex).await {
        Ok(read) => Ok(Term(read.log_id().leader_id.term)),
        Err(error) => Err(error.fatal().map_or(StoreError::NotLeader, StoreError::internal)),
    }
}
