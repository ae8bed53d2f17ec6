//! What members say to each other. Later releases must read these names.
//!
//! Invariant: a request says which group and which store it is meant for, so that a
//! store which was emptied or recovered never answers for what it once was.

use muster_model::content::Payload;
use muster_wire::Lane;
use openraft::raft::{
    AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};

use crate::{
    directory::GroupId,
    piece::Piece,
    raft::{LogId, Member, Types, Vote},
    snapshot::Head,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub group: Option<GroupId>,
    pub from: Member,
    /// Where the sender takes calls.
    pub address: Option<String>,
    /// Absent only in a greeting.
    pub to: Option<Member>,
    pub message: Message,
}

/// A place in a series of messages that make up one thing.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub series: u64,
    pub number: u64,
}

impl Step {
    pub fn first() -> Self {
        Self { series: rand::random(), number: 0 }
    }

    pub fn next(self) -> Self {
        Self { number: self.number.saturating_add(1), ..self }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Hello,
    /// A greeting on the connection that entries would take.
    Standby,
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    ReadIndex,
    /// The start or the middle of an `Append`'s `entries`, when those are too long for one message.
    AppendPart {
        step: Step,
        bytes: Payload,
    },
    /// Without entries, a heartbeat.
    Append {
        vote: Vote,
        previous: Option<LogId>,
        committed: Option<LogId>,
        entries: Option<(Step, Payload)>,
    },
    SnapshotPiece {
        step: Step,
        piece: Piece,
    },
    SnapshotEnd {
        step: Step,
        vote: Vote,
        head: Head,
    },
}

impl Message {
    /// Whether it may be large, and so must stay out of the way of heartbeats and votes.
    pub fn lane(&self) -> Lane {
        match self {
            Self::Standby | Self::AppendPart { .. } | Self::Append { entries: Some(_), .. } => {
                Lane::Control
            }
            Self::SnapshotPiece { .. } | Self::SnapshotEnd { .. } => Lane::Bulk,
            _ => Lane::Urgent,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub from: Member,
    pub answer: Answer,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Done,
    Vote(VoteResponse<Types>),
    TransferLeader(TransferLeaderResponse<Types>),
    ReadIndex(u64),
    Append(AppendEntriesResponse<Types>),
    Snapshot(SnapshotResponse<Types>),
    OtherGroup,
    Failed(String),
}
