//! Divides something scarce among those who ask for it, without knowing how many will.
//!
//! Invariant: nobody is given more if it would then hold more than is left. One alone gets half,
//! and those who keep asking end up with equal parts and leave as much again for a newcomer.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv6Addr},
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
        if held > ledger.free.saturating_sub(more) {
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

/// The holder that a caller at `address` counts as. One machine commonly has a whole /64 of IPv6.
pub fn machine_at(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(shares: &Shares<u8>, holder: u8) -> Vec<Share<u8>> {
        std::iter::from_fn(|| shares.take(holder, 1)).collect()
    }

    #[test]
    fn each_who_takes_all_it_can_leaves_half_of_that_to_the_next() {
        let shares = Shares::new(64);
        let held: Vec<_> = (0..4).map(|holder| fill(&shares, holder)).collect();
        assert_eq!(held.iter().map(Vec::len).collect::<Vec<_>>(), [32, 16, 8, 4]);
        drop(held);
        assert!(shares.ledger().held.is_empty());
        assert_eq!(fill(&shares, 9).len(), 32);
    }

    #[test]
    fn many_who_keep_asking_leave_room_for_a_newcomer() {
        let shares = Shares::new(110);
        let asks = (0..1000).map(|ask| shares.take((ask % 10) as u8, 1));
        let held: Vec<_> = asks.flatten().collect();
        assert!((100..=105).contains(&held.len()), "{}", held.len());
        assert!(shares.take(99, 5).is_some());
    }

    #[test]
    fn a_share_that_cannot_grow_keeps_what_it_has() {
        let shares = Shares::new(100);
        let mut share = shares.take(0, 40).unwrap();
        assert!(!share.grow_to(51) && !share.grow_to(usize::MAX) && share.grow_to(10));
        assert!(shares.take(1, 31).is_none() && shares.take(1, 30).is_some());
    }

    #[test]
    fn a_few_large_shares_leave_room_for_small_ones() {
        let shares = Shares::new(256);
        assert!(shares.take(0, 129).is_none());
        let held = [0, 0, 1, 2].map(|holder| shares.take(holder, 64));
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, true, false]);
        assert!(shares.take(3, 32).is_some());
    }
}
