//! Whether this member leads, follows or is cut off, and what it may conclude from that.
//!
//! Invariant: the status says `Leading` only while a majority answers, and only once
//! every entry written before is applied. A leader with no other member never wakes.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use muster_model::id::NodeId;
use openraft::{
    Instant as _, ReadPolicy, ServerState,
    async_runtime::WatchReceiver,
    errors::{LinearizableReadError, RaftError},
};
use tokio::{sync::watch, time::sleep};

use crate::{
    StoreError, Term,
    group::Running,
    hesitation::Hesitation,
    message::{Answer, Message},
    raft::{self, LogId, Metrics},
};

/// After this long without a word a member counts as missing. Longer than an election takes.
pub(crate) const SILENCE_MAX: Duration = Duration::from_millis(1500);

/// How often a member with others looks at the clock, and a leader sends a heartbeat.
pub(crate) const LOOK_PERIOD: Duration = Duration::from_millis(100);

/// Three quarters of the lease, without which Raft takes no proposal.
const LEASE_LOW: Duration = Duration::from_millis(300);

#[derive(Clone, Debug)]
pub enum Status {
    /// Takes proposals of this term. All earlier entries are applied. The same term can
    /// come back after `Unavailable`.
    Leading(Term),
    /// `heard` is kept fresh without waking those who wait for a change.
    Following { leader: NodeId, heard: Instant },
    /// Neither, for now: `NotLeader` in an election, `NoQuorum`, `Unfilled`, a failed disk,
    /// or trouble with etcd.
    Unavailable(StoreError),
    /// For good, with its files closed.
    Stopped(StoreError),
}

impl Status {
    /// Why a proposal is not taken.
    pub fn refusal(&self) -> StoreError {
        match self {
            Self::Leading(_) | Self::Following { .. } => StoreError::NotLeader,
            Self::Unavailable(cause) | Self::Stopped(cause) => cause.clone(),
        }
    }

    pub(crate) fn says_the_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Leading(a), Self::Leading(b)) => a == b,
            (Self::Following { leader: a, .. }, Self::Following { leader: b, .. }) => a == b,
            (Self::Unavailable(a), Self::Unavailable(b)) => a.to_string() == b.to_string(),
            _ => false,
        }
    }
}

/// Resolves with the cause once the status is no longer `Leading(term)`.
pub(crate) async fn deposed(mut status: watch::Receiver<Status>, term: Term) -> StoreError {
    let over = status.wait_for(|status| !matches!(status, Status::Leading(now) if *now == term));
    over.await.map_or(StoreError::Closed, |status| status.refusal())
}

/// Resolves with the cause once the store has stopped for good.
pub(crate) async fn stopped(mut status: watch::Receiver<Status>) -> StoreError {
    match status.wait_for(|status| matches!(status, Status::Stopped(_))).await.as_deref() {
        Ok(Status::Stopped(cause)) => cause.clone(),
        _ => StoreError::internal("its task has ended"),
    }
}

fn is_sole_voter(metrics: &Metrics) -> bool {
    metrics.membership_config.voter_ids().eq([metrics.id])
}

pub(crate) fn is_alone(metrics: &Metrics) -> bool {
    metrics.membership_config.nodes().map(|(member, _)| member).eq([&metrics.id])
}

/// Whether a majority has answered this leader within `period`.
fn is_backed(metrics: &Metrics, period: Duration) -> bool {
    is_sole_voter(metrics)
        || metrics.last_quorum_acked.is_some_and(|at| at.into_inner().elapsed() < period)
}

impl Running {
    /// Keeps `status` true. Ends only when Raft has stopped.
    pub async fn follow_role(
        &self,
        founder: bool,
        status: &watch::Sender<Status>,
        opened: &watch::Sender<bool>,
    ) -> Result<(), StoreError> {
        let (raft, me) = (&self.raft, self.peers.me);
        let voters = raft.with_raft_state(|state| {
            state.membership_state.effective().voter_ids().collect::<Vec<_>>()
        });
        let voters = voters.await.map_err(StoreError::internal)?;
        let founds = founder && voters.is_empty();
        if founds {
            raft.initialize(BTreeSet::from([me])).await.map_err(StoreError::internal)?;
        } else if voters == [me] {
            // The only voter need not wait for an election timeout.
            raft.trigger().elect(false).await.map_err(StoreError::internal)?;
        }
        let will_lead = founds || voters == [me];

        let mut server = raft.server_metrics();
        let (mut in_touch, mut ticking) = (Instant::now(), false);
        let mut hesitation = Hesitation::default();
        loop {
            server.borrow_and_update();
            let metrics = raft::metrics(raft);
            let idle = is_alone(&metrics) && metrics.state == ServerState::Leader;
            if ticking == idle {
                ticking = !idle;
                raft.runtime_config().tick(ticking);
            }
            if ticking && metrics.state == ServerState::Leader {
                raft.trigger().heartbeat().await.map_err(StoreError::internal)?;
            }
            let before = status.borrow().clone();
            let now = self.assess(&metrics, &before, &mut in_touch).await;
            let leads = matches!(now, Status::Leading(_));
            status.send_if_modified(|status| {
                *status = now;
                !status.says_the_same(&before)
            });
            if leads || !will_lead {
                opened.send_if_modified(|opened| !std::mem::replace(opened, true));
            }
            let due = Instant::now() + LOOK_PERIOD;
            raft.runtime_config().elect(!hesitation.holds_back(
                metrics.current_term,
                in_touch,
                Instant::now(),
            ));
            tokio::select! {
                changed = server.changed() => if changed.is_err() {
                    let fatal = raft.is_initialized().await.err();
                    return Err(fatal.map_or(StoreError::Closed, StoreError::internal));
                },
                () = sleep(LOOK_PERIOD), if !(idle && leads) => hesitation.woke(due, Instant::now()),
            }
        }
    }

    /// `in_touch` is when this member last led or followed, or else when it started.
    async fn assess(&self, metrics: &Metrics, before: &Status, in_touch: &mut Instant) -> Status {
        let term = Term(metrics.current_term);
        if metrics.state == ServerState::Leader {
            let leads = match before {
                Status::Leading(led) if *led == term => is_backed(metrics, SILENCE_MAX),
                _ => self.settle().await.is_some_and(|settled| settled == term),
            };
            if leads {
                *in_touch = Instant::now();
                return Status::Leading(term);
            }
        } else if let Some(leader) = metrics.current_leader
            && let Some(heard) = self.peers.last_led(leader).filter(|at| at.elapsed() < SILENCE_MAX)
        {
            *in_touch = heard;
            return Status::Following { leader: leader.node, heard };
        }
        let membership = metrics.membership_config.membership();
        if membership.voter_ids().next().is_none() {
            return Status::Unavailable(StoreError::Unfilled);
        }
        let silent = |member: &_| !self.peers.answers(*member);
        let outvoted = membership
            .get_joint_config()
            .iter()
            .any(|voters| 2 * voters.iter().filter(|voter| silent(voter)).count() >= voters.len());
        let waited = metrics.state == ServerState::Leader || in_touch.elapsed() >= SILENCE_MAX;
        Status::Unavailable(if outvoted && waited {
            StoreError::NoQuorum {
                missing: self.peers.names(membership.voter_ids().filter(silent)),
            }
        } else {
            StoreError::NotLeader
        })
    }

    /// Waits for entries that were left in doubt, so that nothing is planned without them.
    async fn settle(&self) -> Option<Term> {
        let read = self.confirm().await.ok()?;
        let written = raft::metrics(&self.raft).last_log_index;
        self.raft.wait(Some(SILENCE_MAX)).applied_index_at_least(written, "lead").await.ok()?;
        Some(Term(read.leader_id.term))
    }

    pub fn lease_is_running_out(&self) -> bool {
        !is_backed(&self.raft.metrics().borrow_watched(), LEASE_LOW)
    }

    /// Returns the last committed entry once a majority has confirmed that this member
    /// leads, and that entry is applied.
    pub async fn confirm(&self) -> Result<LogId, StoreError> {
        match self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await {
            Ok(read) => Ok(*read.log_id()),
            Err(RaftError::APIError(LinearizableReadError::QuorumNotEnough(_))) => {
                Err(StoreError::TimedOut)
            }
            Err(RaftError::APIError(_)) => Err(StoreError::NotLeader),
            Err(RaftError::Fatal(fatal)) => Err(StoreError::internal(fatal)),
        }
    }

    /// On a follower, waits until it has applied all that the leader has committed by now.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let leader = self.raft.current_leader().await.ok_or(StoreError::NotLeader)?;
        let Answer::ReadIndex(index) = self.peers.call(leader, Message::ReadIndex).await? else {
            return Err(StoreError::NotLeader);
        };
        let applied = self.raft.wait(None).applied_index_at_least(Some(index), "read").await;
        applied.map(drop).map_err(|_| self.fault.get().unwrap_or(StoreError::NotLeader))
    }
}
