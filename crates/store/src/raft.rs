//! The types and settings that openraft is given. None of them leaves this crate.

use std::{fmt, sync::Arc};

use muster_model::id::NodeId;
use openraft::{
    Config, EmptyNode, SnapshotPolicy, async_runtime::WatchReceiver, type_config::alias,
};
use serde::{Deserialize, Serialize};

use crate::{
    StoreError,
    entry::Logged,
    machine::{Machine, Verdict},
    snapshot::Contents,
};

/// Raft discards an answer that takes longer than its heartbeat interval, so this is as
/// long as it may be, and `role` sends the heartbeats in between.
const HEARTBEAT_MS: u64 = 290;

/// A follower waits out the leader's lease, which is the maximum, and then a time in
/// this range: 700 to 800 ms of silence in all, or seven heartbeats lost in a row.
const ELECTION_MS_MIN: u64 = 300;
const ELECTION_MS_MAX: u64 = 400;

openraft::declare_raft_types!(
    pub(crate) Types: D = Logged, R = Verdict, NodeId = Member, Node = EmptyNode
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, Contents>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;

/// One store of one node. A store that starts empty has forgotten its node's votes and
/// entries, so to Raft it is someone else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Member {
    pub node: NodeId,
    pub incarnation: u64,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:x}", self.node, self.incarnation)
    }
}

pub(crate) fn metrics(raft: &Raft) -> Metrics {
    raft.metrics().borrow_watched().clone()
}

pub(crate) fn config() -> Result<Arc<Config>, StoreError> {
    let config = Config {
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_MS_MIN,
        election_timeout_max: ELECTION_MS_MAX,
        // `role` turns ticks on once there is someone to time out.
        enable_tick: false,
        enable_pre_vote: Some(true),
        // Each start is a new term, which voids whatever was planned before it.
        enable_leader_restore: Some(false),
        // A follower put back to an earlier copy of its disk must not stop the leader.
        allow_log_reversion: Some(true),
        // `compaction` decides, because it also counts bytes and outlives a failed attempt.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    };
    config.validate().map(Arc::new).map_err(StoreError::internal)
}
