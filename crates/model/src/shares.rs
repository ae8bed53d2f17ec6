//! Divides something scarce among those who ask for it, without knowing how many will.
//!
//! Invariant: nobody is given more if it would then hold more than was free. One alone gets half,
//! and those who keep asking end up with equal parts and leave as much again for a newcomer.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

#[derive(Clone)]
pub struct Shares<K>(Arc<Mutex<Ledger<K>>>);

struct Ledger<K> {
    free: usize,
    held: BTreeMap<K, usize>,
}

/// Counts against its holder until it is dropped.
pub struct Share<K: Ord + Copy> {
    of: Shares<K>,
    holder: K,
    amount: usize,
}

impl<K: Ord + Copy> Shares<K> {
    pub fn new(total: usize) -> Self {
        Self(Arc::new(Mutex::new(Ledger { free: total, held: BTreeMap::new() })))
    }

    pub fn take(&self, holder: K, amount: usize) -> Option<Share<K>> {
        let mut share = Share { of: self.clone(), holder, amount: 0 };
        share.grow_to(amount).then_some(share)
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger<K>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Ord + Copy> Share<K> {
    /// Whether it now has at least `amount`. If not, it keeps what it had.
    pub fn grow_to(&mut self, amount: usize) -> bool {
        let Some(more @ 1..) = amount.checked_sub(self.amount) else { return true };
        let mut ledger = self.of.ledger();
        let held = ledger.held.get(&self.holder).unwrap_or(&0).saturating_add(more);
        if held > ledger.free {
            return false;
        }
        ledger.held.insert(self.holder, held);
        ledger.free -= more;
        self.amount = amount;
        true
    }
}

impl<K: Ord + Copy> Drop for Share<K> {
    fn drop(&mut self) {
        let mut ledger = self.of.ledger();
        ledger.free += self.amount;
        match ledger.held.get(&self.holder).map_or(0, |held| held - self.amount) {
            0 => ledger.held.remove(&self.holder),
            rest => ledger.held.insert(self.holder, rest),
        };
    }
}
