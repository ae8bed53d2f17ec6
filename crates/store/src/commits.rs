//! Tells readers what has been committed.
//!
//! Invariant: the published state never goes back, even while the log is replayed,
//! and a commit never waits for a reader. One that falls behind is told of the gap.

use std::sync::Arc;

use muster_model::{change::Change, state::State};
use tokio::sync::{
    broadcast::{self, error::RecvError},
    watch,
};

use crate::foresight::Foresight;

/// Commits kept for the slowest reader. Each holds a version of the state in memory.
const BACKLOG_MAX: usize = 64;

/// Changes for which readers may be kept waiting, Raft's calls among them. It is a full pass.
const IN_PLACE_MAX: usize = 8192;

#[derive(Clone, Debug)]
pub struct Commit {
    pub state: State,
    /// What leads here from the reader's previous commit; `None` if that is not known.
    pub changes: Option<Arc<[Change]>>,
}

#[derive(Clone)]
pub(crate) struct Feed {
    latest: watch::Sender<State>,
    commits: broadcast::Sender<Commit>,
    pub foresight: Foresight,
}

impl Feed {
    pub fn new() -> Self {
        Self {
            latest: watch::Sender::default(),
            commits: broadcast::Sender::new(BACKLOG_MAX),
            foresight: Foresight::default(),
        }
    }

    pub fn publish(&self, state: &State, changes: Option<Arc<[Change]>>) {
        // The old state is freed after the lock, for which every call to a manager waits.
        let mut other = state.clone();
        let is_news = self.latest.send_if_modified(|latest| {
            let is_news = other.sequence() > latest.sequence();
            if is_news {
                std::mem::swap(latest, &mut other);
            }
            is_news
        });
        if is_news {
            // It is no error that nobody is watching.
            let _ = self.commits.send(Commit { state: state.clone(), changes });
        }
    }

    /// Applies `changes` to `state`, and publishes the result.
    ///
    /// If `state` is the published one, that is changed in place while readers wait. A copy beside
    /// it would have every part of its maps that changes copied, which takes twice as long.
    pub fn advance(&self, state: &mut State, changes: &Arc<[Change]>) {
        let apply = |state: &mut State| changes.iter().for_each(|change| state.apply(change));
        let is_usual = (1..=IN_PLACE_MAX).contains(&changes.len())
            && !changes.iter().any(|change| matches!(change, Change::SetSequence(_)));
        let in_place = self.latest.send_if_modified(|latest| {
            let in_place = is_usual && latest.sequence() == state.sequence();
            if in_place {
                drop(std::mem::take(state));
                apply(latest);
                *state = latest.clone();
            }
            in_place
        });
        if in_place {
            let _ =
                self.commits.send(Commit { state: state.clone(), changes: Some(changes.clone()) });
        } else {
            apply(state);
            self.publish(state, Some(changes.clone()));
        }
    }

    pub fn latest(&self) -> watch::Receiver<State> {
        self.latest.subscribe()
    }

    pub fn commits(&self) -> Commits {
        Commits { commits: self.commits.subscribe(), latest: self.latest(), seen: None }
    }
}

/// A reader's place among the commits.
pub struct Commits {
    commits: broadcast::Receiver<Commit>,
    latest: watch::Receiver<State>,
    seen: Option<u64>,
}

impl Commits {
    /// The current state at first and after a gap, otherwise the next commit; `None`
    /// once the store is gone. Safe to cancel.
    pub async fn next(&mut self) -> Option<Commit> {
        let commit = loop {
            let Some(seen) = self.seen else {
                break Commit { state: self.latest.borrow().clone(), changes: None };
            };
            match self.commits.recv().await {
                Ok(commit) if commit.state.sequence() > seen => break commit,
                Ok(_) => {}
                Err(RecvError::Lagged(_)) => {
                    self.commits = self.commits.resubscribe();
                    self.seen = None;
                }
                Err(RecvError::Closed) => return None,
            }
        };
        self.seen = Some(commit.state.sequence());
        Some(commit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn advancing_leaves_a_readers_copy_alone_and_a_replay_takes_nothing_back() {
        let (feed, mut state) = (Feed::new(), State::default());
        let (mut commits, changes) =
            (feed.commits(), [Change::ForgetReceipts { through: 0 }].into());
        let first = commits.next().await.unwrap().state;
        feed.advance(&mut state, &changes);
        feed.advance(&mut state, &changes);
        assert_eq!((first.sequence(), state.sequence()), (0, 2));

        let mut replayed = State::default();
        for expected in [2, 2, 3] {
            feed.advance(&mut replayed, &changes);
            assert_eq!(feed.latest().borrow().sequence(), expected);
        }
        for expected in 1..=3 {
            let commit = commits.next().await.unwrap();
            assert_eq!(
                (commit.state.sequence(), commit.changes.as_ref()),
                (expected, Some(&changes))
            );
        }
    }
}
