//! Answers other members' requests.
//!
//! Invariant: Raft sees only requests from this store's group that were meant for this
//! very store, and only entries and snapshots whose every part arrived in order.

use std::{
    path::Path,
    sync::{Mutex, PoisonError},
};

use muster_model::{content::Payload, state::State};
use openraft::raft::AppendEntriesRequest;

use crate::{
    StoreError, entry,
    error::blocking,
    group::Running,
    message::{Answer, Message, Request, Step},
    piece::Piece,
    raft::{Entry, Snapshot},
    record,
    snapshot::Contents,
};

/// Far more than the API takes in one command.
const APPEND_BYTES_MAX: usize = 1 << 30;
/// More are decoded off the threads that heartbeats run on.
const BYTES_IN_PLACE_MAX: usize = 32 << 10;
const ORIGIN: &str = "the leader's message";

/// What has arrived of the series in progress. A new series displaces the old one.
#[derive(Default)]
struct Partial<T>(Mutex<Option<(Step, T)>>);

impl<T: Default> Partial<T> {
    fn take(&self, step: Step) -> Result<T, StoreError> {
        let mut partial = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if step.number == 0 {
            *partial = None;
            return Ok(T::default());
        }
        let so_far = partial.take_if(|(expected, _)| *expected == step).map(|(_, value)| value);
        so_far.ok_or_else(|| StoreError::internal("a part arrived out of order"))
    }

    fn keep(&self, step: Step, value: T) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((step.next(), value));
    }
}

#[derive(Default)]
pub(crate) struct Inbox {
    entries: Partial<Vec<u8>>,
    snapshot: Partial<State>,
}

impl Inbox {
    fn entries_with(&self, step: Step, more: &Payload) -> Result<Vec<u8>, StoreError> {
        let mut bytes = self.entries.take(step)?;
        if bytes.len() + more.as_bytes().len() > APPEND_BYTES_MAX {
            return Err(StoreError::internal("an entry is too long"));
        }
        bytes.extend(more.as_bytes());
        Ok(bytes)
    }
}

impl Running {
    /// The caller has checked that the request is from the manager that it names.
    pub async fn answer(&self, request: Request) -> Result<Answer, StoreError> {
        let Request { group, from, address, to, message } = request;
        if group.zip(self.peers.group()).is_some_and(|(theirs, ours)| theirs != ours) {
            return Ok(Answer::OtherGroup);
        }
        self.peers.called_by(from, address);
        if matches!(message, Message::Hello | Message::Standby) {
            return Ok(Answer::Done);
        }
        if to != Some(self.peers.me) {
            return Ok(Answer::Failed("its store has been replaced".into()));
        }
        match group {
            Some(group) if self.peers.adopt(group).await? => {}
            _ => return Ok(Answer::OtherGroup),
        }
        if matches!(message, Message::Append { .. } | Message::SnapshotPiece { .. }) {
            self.peers.led_by(from);
        }
        self.obey(message).await
    }

    async fn obey(&self, message: Message) -> Result<Answer, StoreError> {
        let (raft, inbox, origin) = (&self.raft, &self.inbox, Path::new(ORIGIN));
        Ok(match message {
            Message::Hello | Message::Standby => Answer::Done,
            Message::Vote(request) => {
                Answer::Vote(raft.vote(request).await.map_err(StoreError::internal)?)
            }
            Message::PreVote(request) => {
                Answer::Vote(raft.pre_vote(request).await.map_err(StoreError::internal)?)
            }
            Message::TransferLeader(request) => Answer::TransferLeader(
                raft.handle_transfer_leader(request).await.map_err(StoreError::internal)?,
            ),
            Message::ReadIndex => Answer::ReadIndex(self.confirm().await?.index),
            Message::AppendPart { step, bytes } => {
                inbox.entries.keep(step, inbox.entries_with(step, &bytes)?);
                Answer::Done
            }
            Message::Append { vote, previous, committed, entries } => {
                let entries = match entries {
                    Some((step, rest)) => {
                        let bytes = inbox.entries_with(step, &rest)?;
                        match bytes.len() > BYTES_IN_PLACE_MAX {
                            true => blocking(move || decode_entries(&bytes, origin)).await?,
                            false => decode_entries(&bytes, origin)?,
                        }
                    }
                    None => Vec::new(),
                };
                let request = AppendEntriesRequest {
                    vote,
                    prev_log_id: previous,
                    entries,
                    leader_commit: committed,
                };
                Answer::Append(raft.append_entries(request).await.map_err(StoreError::internal)?)
            }
            Message::SnapshotPiece { step, piece } => {
                let mut state = inbox.snapshot.take(step)?;
                let state = blocking(move || piece.apply(&mut state, origin).map(|()| state));
                inbox.snapshot.keep(step, state.await?);
                Answer::Done
            }
            Message::SnapshotEnd { step, vote, head } => {
                let meta = head.meta();
                let snapshot = Contents::Received(Box::new(head.with(inbox.snapshot.take(step)?)));
                let installed = raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await;
                Answer::Snapshot(installed.map_err(StoreError::internal)?)
            }
        })
    }
}

fn decode_entries(bytes: &[u8], origin: &Path) -> Result<Vec<Entry>, StoreError> {
    let Piece(entries) = record::decode(bytes, origin)?;
    entries.into_iter().map(|bytes| entry::decode(bytes, origin)).collect()
}
