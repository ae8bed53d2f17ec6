//! Applies committed entries to the state.
//!
//! Invariant: whether an entry takes effect depends on the log alone, so every
//! member and every replay decides alike. It does only in the term and on the state
//! that it was planned for, and only if nothing planned before it was refused.

use std::{io, sync::Arc};

use futures_util::{Stream, TryStreamExt};
use muster_model::{change::Change, state::State};
use openraft::{
    EntryPayload, RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    Proposal, StoreError, Term,
    commits::Feed,
    disk::Disk,
    entry::{self, CHANGES_IN_PLACE_MAX, Logged},
    raft::{Entry, LogId, Membership, Snapshot, SnapshotMeta, Types},
    snapshot::Contents,
};

/// The result of the log up to an entry.
#[derive(Clone, Default)]
pub(crate) struct Image {
    pub applied: Option<LogId>,
    pub membership: Membership,
    /// The last term whose leader planned on a wrong state. The rest of that term is
    /// refused, since a later entry's sequence number could match by chance.
    pub spent: Option<Term>,
    pub state: State,
}

/// What became of a committed proposal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Applied,
    OtherTerm,
    OtherState,
}

impl Image {
    pub fn apply(&mut self, entry: &Entry) -> Verdict {
        self.follow(entry, |state, changes| changes.iter().for_each(|change| state.apply(change)))
    }

    /// `apply` is called for changes that take effect.
    fn follow(&mut self, entry: &Entry, apply: impl FnOnce(&mut State, &Arc<[Change]>)) -> Verdict {
        self.applied = Some(entry.log_id);
        match &entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                self.membership = Membership::new(self.applied, members.clone());
            }
            EntryPayload::Normal(Logged { proposal, .. }) => {
                let term = Term(entry.log_id.leader_id.term);
                let verdict = proposal.judge(term, &self.state, &mut self.spent);
                if verdict == Verdict::Applied {
                    apply(&mut self.state, &proposal.changes);
                }
                return verdict;
            }
        }
        Verdict::Applied
    }
}

impl Proposal {
    /// Applies it as an entry of `term`. `spent` is the last term that planned on a wrong state.
    pub fn apply(&self, term: Term, state: &mut State, spent: &mut Option<Term>) -> Verdict {
        let verdict = self.judge(term, state, spent);
        if verdict == Verdict::Applied {
            self.changes.iter().for_each(|change| state.apply(change));
        }
        verdict
    }

    fn judge(&self, term: Term, state: &State, spent: &mut Option<Term>) -> Verdict {
        if self.term != term {
            return Verdict::OtherTerm;
        }
        if *spent == Some(term) || self.sequence != state.sequence() {
            *spent = Some(term);
            return Verdict::OtherState;
        }
        Verdict::Applied
    }
}

pub(crate) struct Machine {
    disk: Arc<Disk>,
    image: watch::Sender<Image>,
    feed: Feed,
}

impl Machine {
    pub fn new(disk: Arc<Disk>, image: Image, feed: Feed) -> Self {
        feed.publish(&image.state, None);
        Self { disk, image: watch::Sender::new(image), feed }
    }

    pub fn image(&self) -> watch::Receiver<Image> {
        self.image.subscribe()
    }

    async fn take(&self, entry: Entry) -> io::Result<Verdict> {
        let changes = entry::proposal(&entry).map(|proposal| proposal.changes.clone());
        let is_large = changes.as_ref().is_some_and(|it| it.len() > CHANGES_IN_PLACE_MAX);
        let (current, feed) = (self.image.clone(), self.feed.clone());
        let work = move || {
            let foreseen = changes.and_then(|changes| feed.foresight.take(&changes));
            let (mut verdict, mut replaced) = (Verdict::Applied, None);
            current.send_modify(|image| {
                verdict = image.follow(&entry, |state, changes| match foreseen {
                    Some(result) => {
                        replaced = Some(std::mem::replace(state, result));
                        feed.publish(state, Some(changes.clone()));
                    }
                    None => feed.advance(state, changes),
                });
            });
            // Outside the lock.
            drop(replaced);
            verdict
        };
        if is_large { self.disk.run(|_| Ok(work())).await } else { Ok(work()) }
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Contents;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let image = self.image.borrow();
        Ok((image.applied, image.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, proposer)) = entries.try_next().await? {
            let verdict = self.take(entry).await?;
            if let Some(proposer) = proposer {
                if verdict == Verdict::OtherState {
                    // Our own term is spent, and starting again begins another.
                    self.disk.fault.raise(StoreError::Stale);
                }
                proposer.send(verdict);
            }
        }
        Ok(())
    }

    /// Unless forced, Raft gets the snapshot that `compaction` has already saved.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        let unsaved = force.then(|| self.image.borrow().clone());
        Some(Builder { disk: self.disk.clone(), unsaved })
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { disk: self.disk.clone(), unsaved: Some(self.image.borrow().clone()) }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, contents: Contents) -> io::Result<()> {
        let image = self.disk.run(|disk| disk.snapshots.install(contents)).await?;
        self.feed.publish(&image.state, None);
        self.image.send_replace(image);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.disk.run(|disk| disk.snapshots.current()).await
    }
}

pub(crate) struct Builder {
    disk: Arc<Disk>,
    unsaved: Option<Image>,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Contents;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let unsaved = self.unsaved.take();
        let build = move |disk: &Disk| {
            unsaved.map(|image| disk.snapshots.save(&image)).transpose()?;
            disk.snapshots.current()?.ok_or_else(|| StoreError::internal("the snapshot is gone"))
        };
        self.disk.run(build).await
    }
}
