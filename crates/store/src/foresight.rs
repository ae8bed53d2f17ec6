//! The states that a leader's proposals lead to, as it worked them out while planning.
//!
//! Invariant: a state is handed out only for the very changes that it came with. Taking it saves
//! applying them again, and keeping a second copy of every index.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use muster_model::{change::Change, state::State};

/// More than a leader has in flight. The changes of any others are applied.
const STATES_MAX: usize = 8;

type Foreseen = VecDeque<(Arc<[Change]>, State)>;

#[derive(Clone, Default)]
pub(crate) struct Foresight(Arc<Mutex<Foreseen>>);

impl Foresight {
    pub fn note(&self, changes: &Arc<[Change]>, result: State) {
        let mut foreseen = self.lock();
        if foreseen.len() == STATES_MAX {
            foreseen.pop_front();
        }
        foreseen.push_back((changes.clone(), result));
    }

    /// Forgets those that were proposed earlier, which can no longer take effect.
    pub fn take(&self, changes: &Arc<[Change]>) -> Option<State> {
        let mut foreseen = self.lock();
        let mut oldest_first = std::iter::from_fn(|| foreseen.pop_front());
        oldest_first.find(|(noted, _)| Arc::ptr_eq(noted, changes)).map(|(_, state)| state)
    }

    fn lock(&self) -> MutexGuard<'_, Foreseen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_given_once_and_only_for_its_own_changes() {
        let changes = [1, 2, 3, 3].map(|to| Arc::<[_]>::from([Change::SetSequence(to)]));
        let foresight = Foresight::default();
        let note = |changes: &Arc<[Change]>| {
            let mut state = State::default();
            state.apply(&changes[0]);
            foresight.note(changes, state.clone());
            state
        };
        let states: Vec<_> = changes[..3].iter().map(note).collect();
        assert_eq!(foresight.take(&changes[1]).as_ref(), Some(&states[1]));
        assert_eq!(foresight.take(&changes[3]), None, "equal changes may be on another state");
        assert!(changes.iter().all(|changes| foresight.take(changes).is_none()));
    }
}
