//! The types, settings and network that openraft is given. None of them leaves this crate.

use std::{fmt, fs::File, sync::Arc};

use muster_model::id::NodeId;
use openraft::{
    AnyError, Config, EmptyNode, RaftNetworkFactory, RaftNetworkV2, SnapshotPolicy,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
    },
    type_config::alias,
};
use serde::{Deserialize, Serialize};

use crate::{
    Proposal, StoreError,
    machine::{Machine, Verdict},
};

openraft::declare_raft_types!(
    pub(crate) Types: D = Proposal, R = Verdict, NodeId = Member, Node = EmptyNode
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
/// A snapshot travels as its open file, which a newer snapshot does not disturb.
pub(crate) type Snapshot = alias::SnapshotOf<Types, File>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Member(pub NodeId);

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(crate) fn config() -> Result<Arc<Config>, StoreError> {
    let config = Config {
        // A sole member has nobody to time out, and an idle node should not wake.
        enable_tick: false,
        enable_pre_vote: Some(true),
        // Each start is a new term, which voids whatever was planned before it.
        enable_leader_restore: Some(false),
        // `compaction` decides, because it also counts bytes and outlives a failed attempt.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    };
    config.validate().map(Arc::new).map_err(StoreError::internal)
}

/// The network of a group of one.
pub(crate) struct NoPeers;

fn unreachable() -> Unreachable<Types> {
    Unreachable::new(&AnyError::error("this store has no connection to other managers"))
}

impl RaftNetworkFactory<Types> for NoPeers {
    type Network = Self;

    async fn new_client(&mut self, _: Member, _: &EmptyNode) -> Self {
        Self
    }
}

impl RaftNetworkV2<Types> for NoPeers {
    type SnapshotData = File;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Err(unreachable().into())
    }

    async fn vote(
        &mut self,
        _: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Err(unreachable().into())
    }

    async fn full_snapshot(
        &mut self,
        _: Vote,
        _: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Err(unreachable().into())
    }
}
