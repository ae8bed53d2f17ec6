//! Keeps this node's member of the Raft group running.
//!
//! Invariant: after a failed write nothing in memory is trusted. Raft stops, and
//! starts again from what is on disk, in a new term.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, mpsc, watch},
    time::Instant,
};

use crate::{
    Compaction, Status, StoreError,
    commits::Feed,
    directory::Directory,
    disk::{Disk, Fault},
    error::blocking,
    inbound::Inbox,
    log::Log,
    machine::Machine,
    outbound::Links,
    peers::Peers,
    raft::{self, Raft},
};

/// Each start replays the log, so starts on a full disk are spaced by this.
const RESTART_PERIOD_MIN: Duration = Duration::from_secs(1);

/// One run of Raft, as callers reach it.
#[derive(Clone)]
pub(crate) struct Running {
    pub raft: Raft,
    pub fault: Fault,
    pub peers: Arc<Peers>,
    pub inbox: Arc<Inbox>,
    /// Held from deciding on a change of members until it is committed.
    pub changing: Arc<Mutex<()>>,
}

pub(crate) struct Group {
    pub peers: Arc<Peers>,
    pub directory: Arc<Directory>,
    pub compaction: Compaction,
    pub feed: Feed,
    pub running: watch::Sender<Option<Running>>,
    pub status: watch::Sender<Status>,
    /// Before this, any failure is final and goes to whoever opens the store.
    pub opened: watch::Sender<bool>,
}

impl Group {
    /// Runs until `stop` turns true or is dropped, or until a failure that will not pass.
    pub async fn supervise(self, mut stop: watch::Receiver<bool>) {
        let cause = loop {
            let started = Instant::now();
            let (open, mut closed) = mpsc::channel(1);
            let cause = self.run(open, stop.clone()).await;
            closed.recv().await;
            if !*self.opened.borrow() || !cause.may_pass() {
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
    async fn run(&self, open: mpsc::Sender<()>, mut stop: watch::Receiver<bool>) -> StoreError {
        let directory = self.directory.clone();
        let (disk, image) = match blocking(|| Disk::open(directory, open)).await {
            Ok(opened) => opened,
            Err(error) => return error,
        };
        let machine = Machine::new(disk.clone(), image, self.feed.clone());
        let image = machine.image();
        let start = async {
            let log = Log::start(disk.clone());
            let raft =
                Raft::new(self.peers.me, raft::config()?, Links(self.peers.clone()), log, machine)
                    .await;
            raft.map_err(StoreError::internal)
        };
        let raft = match start.await {
            Ok(raft) => raft,
            Err(error) => return disk.fault.raise(error),
        };
        let running = Running {
            raft: raft.clone(),
            fault: disk.fault.clone(),
            peers: self.peers.clone(),
            inbox: Arc::default(),
            changing: Arc::default(),
        };
        self.running.send_replace(Some(running.clone()));
        let routes = self.peers.network.as_ref().map(|network| network.serve(&running));
        let founder = self.directory.identity().founder;

        let cause = tokio::select! {
            _ = stop.wait_for(|stop| *stop) => StoreError::Closed,
            cause = disk.fault.raised() => cause,
            Err(cause) = running.follow_role(founder, &self.status, &self.opened) => cause,
            cause = running.tend_members(self.status.subscribe()) => cause,
            cause = self.peers.announce(self.status.subscribe()) => cause,
            cause = self.peers.stand_by(self.status.subscribe()) => cause,
            cause = self.compaction.run(&raft, &disk, image) => cause,
        };
        let cause = disk.fault.raise(cause);
        if *self.opened.borrow() {
            self.status.send_replace(Status::Unavailable(cause.clone()));
        }
        if matches!(cause, StoreError::Closed | StoreError::Stale)
            && raft.is_leader()
            && let Err(error) = running.hand_over(None).await
        {
            tracing::debug!("the store stops without handing over: {error}");
        }
        drop(routes);
        self.running.send_replace(None);
        if let Err(error) = raft.shutdown().await {
            tracing::warn!("the store's Raft task did not end cleanly: {error}");
        }
        cause
    }
}
