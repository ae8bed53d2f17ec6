//! The commits that the dispatcher has yet to follow, as one.
//!
//! Invariant: however long the dispatcher takes, this holds one state and a bounded number of
//! changes. The store would drop them after a few commits, and all would be worked out afresh.

use muster_model::{change::Change, state::State};
use muster_store::{Commit, Commits};
use tokio::{sync::mpsc, task::JoinSet};

/// Following more would cost as much as starting again.
const CHANGES_MAX: usize = 1 << 19;

pub(crate) struct Gathered {
    pub state: State,
    /// `None` if anything may have changed.
    pub changes: Option<Vec<Change>>,
}

pub(crate) struct Backlog {
    gathered: mpsc::Receiver<Gathered>,
    _gathering: JoinSet<()>,
}

impl Backlog {
    pub fn new(mut commits: Commits) -> Self {
        let ((hand, gathered), mut gathering) = (mpsc::channel(1), JoinSet::new());
        gathering.spawn(async move {
            let mut waiting = None;
            loop {
                tokio::select! {
                    biased;
                    Ok(permit) = hand.reserve(), if waiting.is_some() => {
                        if let Some(gathered) = waiting.take() {
                            permit.send(gathered);
                        }
                    }
                    commit = commits.next() => match commit {
                        Some(commit) => waiting = Some(join(waiting.take(), commit)),
                        None => return,
                    },
                }
            }
        });
        Self { gathered, _gathering: gathering }
    }

    /// The current state at first, and `None` once the store is gone. Safe to cancel.
    pub async fn next(&mut self) -> Option<Gathered> {
        self.gathered.recv().await
    }
}

fn join(earlier: Option<Gathered>, Commit { state, changes }: Commit) -> Gathered {
    let earlier = earlier.map_or(Some(Vec::new()), |earlier| earlier.changes);
    let changes =
        earlier.filter(|it| it.len() < CHANGES_MAX).zip(changes).map(|(mut all, more)| {
            all.extend_from_slice(&more);
            all
        });
    Gathered { state, changes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_add_up_in_order_and_a_gap_swallows_them() {
        let commit = |to: Option<u64>| Commit {
            state: State::default(),
            changes: to.map(|to| [Change::SetSequence(to)].into()),
        };
        let joined = |all: &[Option<u64>]| {
            all.iter().fold(None, |so_far, to| Some(join(so_far, commit(*to)))).unwrap().changes
        };
        assert_eq!(joined(&[Some(1), Some(2)]), Some([1, 2].map(Change::SetSequence).into()));
        assert_eq!(joined(&[Some(1), None]), None);
        assert_eq!(joined(&[None, Some(2)]), None);
    }
}
