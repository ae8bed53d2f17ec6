//! Raft's requests to another member.
//!
//! Invariant: no message is much longer than a piece, however long the log or an entry
//! is, and a large one is encoded off the threads that heartbeats run on.

use std::sync::Arc;

use muster_model::content::Payload;
use openraft::{
    AnyError, EmptyNode, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};

use crate::{
    StoreError,
    entry::{self, CHANGES_IN_PLACE_MAX},
    error::blocking,
    message::{Answer, Message, Step},
    peers::Peers,
    piece::{PIECE_BYTES, Piece},
    raft::{Entry, LogId, Member, Snapshot, Types, Vote},
    record,
    snapshot::Contents,
};

pub(crate) struct Links(pub Arc<Peers>);

impl RaftNetworkFactory<Types> for Links {
    type Network = Link;

    async fn new_client(&mut self, to: Member, _: &EmptyNode) -> Link {
        Link { peers: self.0.clone(), to }
    }
}

pub(crate) struct Link {
    peers: Arc<Peers>,
    to: Member,
}

fn failed(cause: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(cause))
}

fn mismatch() -> Unreachable<Types> {
    failed("the answer does not fit the request")
}

impl Link {
    async fn call(&self, message: Message) -> Result<Answer, Unreachable<Types>> {
        self.peers.call(self.to, message).await.map_err(failed)
    }

    async fn ballot(&self, message: Message) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let Answer::Vote(response) = self.call(message).await? else {
            return Err(mismatch().into());
        };
        Ok(response)
    }

    /// Sends all but the end of as many entries as fill a piece. Returns that end, and
    /// the last entry taken if some were left.
    async fn send_ahead(
        &self,
        entries: Vec<Entry>,
    ) -> Result<((Step, Payload), Option<LogId>), Unreachable<Types>> {
        let changes: usize =
            entries.iter().filter_map(entry::proposal).map(|it| it.changes.len()).sum();
        let encode = move || {
            let piece = Piece::fill(entries.iter().map(entry::encode))?;
            let (taken, left) = entries.split_at(piece.0.len());
            let last = taken.last().filter(|_| !left.is_empty()).map(|entry| entry.log_id);
            Ok::<_, StoreError>((record::encode(&piece)?, last))
        };
        let encoded =
            if changes > CHANGES_IN_PLACE_MAX { blocking(encode).await } else { encode() };
        let (bytes, last) = encoded.map_err(failed)?;
        let (mut parts, mut step) = (bytes.chunks(2 * PIECE_BYTES), Step::first());
        let end = parts.next_back().unwrap_or_default();
        for part in parts {
            self.call(Message::AppendPart { step, bytes: part.to_vec().into() }).await?;
            step = step.next();
        }
        Ok(((step, end.to_vec().into()), last))
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        contents: Contents,
    ) -> Result<Answer, Unreachable<Types>> {
        let Contents::Stored(mut reader) = contents else {
            return Err(failed("the snapshot is not stored"));
        };
        let mut step = Step::first();
        loop {
            let piece;
            (piece, reader) =
                blocking(move || Ok((reader.piece()?, reader))).await.map_err(failed)?;
            if piece.0.is_empty() {
                return self.call(Message::SnapshotEnd { step, vote, head: reader.head }).await;
            }
            self.call(Message::SnapshotPiece { step, piece }).await?;
            step = step.next();
        }
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Contents;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let AppendEntriesRequest { vote, prev_log_id: previous, entries, leader_commit: committed } =
            request;
        let (entries, cut_at) = if entries.is_empty() {
            (None, None)
        } else {
            self.send_ahead(entries).await.map(|(end, cut_at)| (Some(end), cut_at))?
        };
        match self.call(Message::Append { vote, previous, committed, entries }).await? {
            Answer::Append(AppendEntriesResponse::Success) if cut_at.is_some() => {
                Ok(AppendEntriesResponse::PartialSuccess(cut_at))
            }
            Answer::Append(response) => Ok(response),
            _ => Err(mismatch().into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(Message::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(Message::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.call(Message::TransferLeader(request)).await? {
            Answer::TransferLeader(response) => Ok(response),
            _ => Err(mismatch().into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            answer = self.send_snapshot(vote, snapshot.snapshot) => match answer? {
                Answer::Snapshot(response) => Ok(response),
                _ => Err(mismatch().into()),
            },
        }
    }
}
