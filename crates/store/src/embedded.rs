//! The store that the managers keep themselves, with Raft, as callers reach it.
//!
//! Invariant: a proposal is confirmed only once it is durable and readers can see it.

use std::{sync::Arc, time::Duration};

use openraft::{errors::ClientWriteError, impls::ProgressResponder};
use tokio::{sync::watch, time::sleep};

use crate::{
    MemberInfo, Options, Pending, Progress, Proposal, Start, Status, StoreError, Term,
    commits::Feed,
    directory::Directory,
    error::blocking,
    group::{Group, Running},
    machine::Verdict,
    peers::Peers,
    recovery, role,
};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Embedded {
    running: watch::Receiver<Option<Running>>,
    status: watch::Receiver<Status>,
}

impl Embedded {
    pub async fn open(
        options: Options,
        feed: Feed,
        status: watch::Sender<Status>,
        stop: watch::Receiver<bool>,
    ) -> Result<Self, StoreError> {
        let Options { dir, node, key, start, compaction, network, .. } = options;
        let directory = blocking(move || {
            let directory = Arc::new(Directory::open(&dir, node, &key, start)?);
            if start == Start::ForceNewCluster {
                recovery::force(&directory)?;
            }
            Ok(directory)
        })
        .await?;
        let group = Group {
            peers: Arc::new(Peers::new(&directory, network, feed.latest())),
            directory,
            compaction,
            feed,
            running: watch::Sender::new(None),
            status,
            opened: watch::Sender::new(false),
        };
        let store = Self { running: group.running.subscribe(), status: group.status.subscribe() };
        let mut opened = group.opened.subscribe();
        tokio::spawn(group.supervise(stop));
        if opened.wait_for(|opened| *opened).await.is_err() {
            return Err(role::stopped(store.status).await);
        }
        Ok(store)
    }

    pub async fn propose(&self, proposal: Proposal) -> Result<Pending, StoreError> {
        let (running, term) = self.leading()?;
        if running.lease_is_running_out() {
            // Raft would refuse this proposal, though the next heartbeat may well be answered.
            self.confirm().await?;
        }
        let Running { raft, fault, .. } = running;
        let (responder, response) = ProgressResponder::complete_only();
        // If Raft has stopped it drops the responder, which is noticed below.
        let _ = raft.client_write_ff(proposal.into(), Some(responder)).await;
        let status = self.status.clone();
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

    pub fn members(&self) -> Vec<MemberInfo> {
        self.running.borrow().as_ref().map(Running::members).unwrap_or_default()
    }

    pub fn progress(&self) -> Option<Progress> {
        self.running.borrow().as_ref().map(Running::progress)
    }

    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let (running, status) = self.current();
        match (running, status) {
            (Some(running), Status::Following { .. }) => running.catch_up().await,
            _ => self.confirm().await.map(drop),
        }
    }

    pub async fn confirm(&self) -> Result<Term, StoreError> {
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
                cause = role::deposed(self.status.clone(), term) => return Err(cause),
                () = sleep(RETRY_PAUSE) => {}
            }
        }
    }

    pub fn leading(&self) -> Result<(Running, Term), StoreError> {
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
