//! Who is in the group: adding, promoting, removing, and handing over.
//!
//! Invariant: a store votes only after it has caught up, a node never has two votes,
//! and no change is begun that the voters who answer could not finish.

use std::{
    collections::BTreeSet,
    fmt,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use muster_model::id::NodeId;
use openraft::{ChangeMembers, EmptyNode, async_runtime::WatchReceiver};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Status, StoreError,
    group::Running,
    raft::{self, LogId, Member, Metrics},
    role::{self, LOOK_PERIOD},
};

const CHANGE_DEADLINE: Duration = Duration::from_secs(4);
const HAND_OVER_DEADLINE: Duration = Duration::from_secs(2);

type MemberChange = ChangeMembers<Member, EmptyNode>;

#[derive(Clone, Debug)]
pub struct MemberInfo {
    pub node: NodeId,
    /// False while it catches up, be it new or being refilled.
    pub voter: bool,
    pub leader: bool,
    /// When it last called or answered this member, since this one was opened.
    pub heard: Option<Instant>,
    /// Whether that was in the last moments.
    pub reachable: bool,
}

/// A member, with its name if the state has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub node: NodeId,
    pub name: Option<String>,
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => name.fmt(f),
            None => self.node.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names(pub Vec<Named>);

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().map(Named::to_string).collect::<Vec<_>>().join(", ").fmt(f)
    }
}

fn everyone(metrics: &Metrics) -> impl Iterator<Item = Member> {
    metrics.membership_config.nodes().map(|(member, _)| *member)
}

fn voters_without(metrics: &Metrics, node: NodeId) -> BTreeSet<Member> {
    metrics.membership_config.voter_ids().filter(|voter| voter.node != node).collect()
}

fn matched(metrics: &Metrics, member: Member) -> Option<LogId> {
    *metrics.replication.as_ref()?.get(&member)?
}

fn add_learner(member: Member) -> MemberChange {
    ChangeMembers::AddNodes([(member, EmptyNode {})].into())
}

/// What a leader does unasked. `present` gives the store that now answers for a node,
/// and a learner has caught up once it holds `goal`.
fn next_change(
    metrics: &Metrics,
    goal: Option<LogId>,
    present: impl Fn(NodeId) -> Option<Member>,
) -> Option<MemberChange> {
    let membership = metrics.membership_config.membership();
    if let [_, last] = &membership.get_joint_config()[..] {
        // A change was interrupted halfway.
        return Some(ChangeMembers::ReplaceAllVoters(last.clone()));
    }
    let mut successors = everyone(metrics).filter_map(|member| present(member.node));
    if let Some(emptied) = successors.find(|store| membership.get_node(store).is_none()) {
        return Some(add_learner(emptied));
    }
    membership.learner_ids().find_map(|learner| {
        if present(learner.node)? != learner {
            return Some(ChangeMembers::RemoveNodes([learner].into()));
        }
        let mut voters = voters_without(metrics, learner.node);
        voters.insert(learner);
        let answering = voters.iter().filter(|voter| present(voter.node) == Some(**voter)).count();
        let ready =
            goal.is_some() && matched(metrics, learner) >= goal && 2 * answering > voters.len();
        ready.then_some(ChangeMembers::ReplaceAllVoters(voters))
    })
}

impl Running {
    pub fn members(&self) -> Vec<MemberInfo> {
        let metrics = raft::metrics(&self.raft);
        let nodes: BTreeSet<_> = everyone(&metrics).map(|member| member.node).collect();
        let describe = |node| {
            let last = self.peers.last_heard(node);
            let is_current =
                |voter: Member| voter.node == node && last.is_none_or(|(store, _)| store == voter);
            MemberInfo {
                node,
                voter: metrics.membership_config.voter_ids().any(is_current),
                leader: metrics.current_leader.is_some_and(is_current),
                heard: last.map(|(_, at)| at),
                reachable: self.peers.present(node).is_some(),
            }
        };
        nodes.into_iter().map(describe).collect()
    }

    pub async fn add(&self, node: NodeId) -> Result<(), StoreError> {
        let _changing = self.changing.lock().await;
        if everyone(&raft::metrics(&self.raft)).any(|member| member.node == node) {
            return Ok(());
        }
        self.change(add_learner(self.peers.greet(node).await?)).await
    }

    pub async fn remove(&self, node: NodeId) -> Result<(), StoreError> {
        let _changing = self.changing.lock().await;
        let metrics = raft::metrics(&self.raft);
        let stores: BTreeSet<_> = everyone(&metrics).filter(|member| member.node == node).collect();
        if stores.is_empty() {
            return Ok(());
        }
        // Learners go first, or a refilled store would take the place of its voter.
        let learners: BTreeSet<_> = metrics
            .membership_config
            .membership()
            .learner_ids()
            .filter(|learner| learner.node == node)
            .collect();
        let votes = learners != stores;
        let rest = voters_without(&metrics, node);
        if votes {
            if rest.is_empty() {
                return Err(StoreError::LastVoter(self.peers.name(node)));
            }
            let missing = &rest - &self.roll_call(&rest).await;
            if 2 * missing.len() >= rest.len() {
                let (member, missing) = (self.peers.name(node), self.peers.names(missing));
                return Err(StoreError::WouldLoseQuorum { member, missing });
            }
        }
        if !learners.is_empty() {
            self.change(ChangeMembers::RemoveNodes(learners)).await?;
        }
        if votes {
            self.change(ChangeMembers::ReplaceAllVoters(rest)).await?;
        }
        Ok(())
    }

    pub async fn hand_over(&self, to: Option<NodeId>) -> Result<NodeId, StoreError> {
        let (metrics, me) = (raft::metrics(&self.raft), self.peers.me);
        if to == Some(me.node) {
            return Ok(me.node);
        }
        let mut others = voters_without(&metrics, me.node);
        others.retain(|voter| to.is_none_or(|to| voter.node == to) && self.peers.answers(*voter));
        let ready = self.roll_call(&others).await;
        let heir = ready.into_iter().max_by_key(|voter| matched(&metrics, *voter));
        let heir = heir.ok_or(StoreError::NoSuccessor)?;
        self.raft.trigger().transfer_leader(heir).await.map_err(StoreError::internal)?;
        let moved = |metrics: &Metrics| metrics.current_leader.is_some_and(|leader| leader != me);
        let after = self.raft.wait(Some(HAND_OVER_DEADLINE)).metrics(moved, "hand over").await;
        after
            .ok()
            .and_then(|metrics| metrics.current_leader)
            .map(|leader| leader.node)
            .ok_or(StoreError::TimedOut)
    }

    /// While this member leads, promotes learners and refills emptied stores. Ends only
    /// when Raft has stopped.
    pub async fn tend_members(&self, mut status: watch::Receiver<Status>) -> StoreError {
        let mut server = self.raft.server_metrics();
        loop {
            if status.wait_for(|status| matches!(status, Status::Leading(_))).await.is_err() {
                return StoreError::Closed;
            }
            server.borrow_and_update();
            let before = raft::metrics(&self.raft);
            if role::is_alone(&before) {
                // `follow_role` reports why Raft has stopped.
                if server.changed().await.is_err() {
                    return std::future::pending().await;
                }
                continue;
            }
            sleep(LOOK_PERIOD).await;
            let _changing = self.changing.lock().await;
            let present = |node| self.peers.present(node);
            if let Some(change) =
                next_change(&raft::metrics(&self.raft), before.last_applied, present)
                && let Err(error) = self.change(change).await
            {
                tracing::debug!("a change of managers will be tried again: {error}");
            }
        }
    }

    /// Those that answer now. One that died a moment ago still counts as heard from.
    async fn roll_call(&self, members: &BTreeSet<Member>) -> BTreeSet<Member> {
        let answers = join_all(members.iter().map(|member| self.peers.greet(member.node))).await;
        answers.into_iter().flatten().filter(|store| members.contains(store)).collect()
    }

    async fn change(&self, change: MemberChange) -> Result<(), StoreError> {
        match timeout(CHANGE_DEADLINE, self.raft.change_membership(change, false)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => {
                tracing::debug!("a change of managers failed: {error}");
                Err(self.fault.get().unwrap_or(StoreError::NotLeader).in_doubt())
            }
            Err(_) => Err(StoreError::TimedOut.in_doubt()),
        }
    }
}
