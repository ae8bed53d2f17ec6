//! Limits how often something may happen, for each of many callers.
//!
//! Invariant: it remembers a bounded number of callers, and only those that it would still slow.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

const CALLERS_MAX: usize = 4096;

pub struct Throttle<K> {
    interval: Duration,
    burst: u32,
    /// When each caller has its whole burst again.
    rested: BTreeMap<K, Instant>,
}

impl<K: Ord> Throttle<K> {
    /// `burst` at once, and then one in every `interval`.
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { interval, burst, rested: BTreeMap::new() }
    }

    pub fn allow(&mut self, caller: K, now: Instant) -> bool {
        if self.rested.len() >= CALLERS_MAX {
            self.rested.retain(|_, rested| *rested > now);
        }
        let known = self.rested.get(&caller).copied();
        let rested = known.map_or(now, |rested| rested.max(now)) + self.interval;
        let allowed = rested <= now + self.interval * self.burst
            && (known.is_some() || self.rested.len() < CALLERS_MAX);
        if allowed {
            self.rested.insert(caller, rested);
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_gets_a_burst_and_then_one_in_each_interval() {
        let (mut throttle, start) = (Throttle::new(2, Duration::from_secs(1)), Instant::now());
        for (caller, millis, allowed) in [
            ('a', 0, true),
            ('a', 0, true),
            ('a', 999, false),
            ('b', 999, true),
            ('a', 1000, true),
            ('a', 1000, false),
        ] {
            let now = start + Duration::from_millis(millis);
            assert_eq!(throttle.allow(caller, now), allowed, "{caller} at {millis}");
        }
    }

    #[test]
    fn callers_beyond_its_memory_wait_until_others_are_forgotten() {
        let (mut throttle, start) = (Throttle::new(1, Duration::from_secs(1)), Instant::now());
        assert!((0..CALLERS_MAX).all(|caller| throttle.allow(caller, start)));
        assert!(!throttle.allow(CALLERS_MAX, start));
        assert!(throttle.allow(CALLERS_MAX, start + Duration::from_secs(1)));
    }
}
