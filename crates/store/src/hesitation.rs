//! When a member holds back an election that Raft's fixed timeouts would call. On an overloaded
//! machine the leader is more likely slow than dead, and a ballot can outlast the timeout.
//!
//! Invariant: a member whose timers are on time holds back no first election, and none waits
//! longer than [`WAIT_MAX`]. Safety does not depend on any of this.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

const WAIT_MAX: Duration = Duration::from_secs(2);

/// For how long a late timer or a new term is remembered.
const MEMORY: Duration = Duration::from_secs(10);

/// A leader may be silent for this many times as long as a timer here was late.
const LATENESS_FACTOR: u32 = 8;

/// Each term that follows another closely gets this much longer to find its leader.
const TERM_STEP: Duration = Duration::from_millis(500);
const TERMS_MAX: usize = 4;

#[derive(Default)]
pub(crate) struct Hesitation {
    /// The worst of late, and when that was.
    lateness: Option<(Duration, Instant)>,
    term: Option<u64>,
    /// When the latest terms began.
    terms: VecDeque<Instant>,
}

impl Hesitation {
    pub fn woke(&mut self, due: Instant, now: Instant) {
        let late = now.duration_since(due);
        if self.lateness.is_none_or(|(worst, at)| late >= worst || now >= at + MEMORY) {
            self.lateness = Some((late, now));
        }
    }

    /// `heard` is when this member last led, or heard a leader.
    pub fn holds_back(&mut self, term: u64, heard: Instant, now: Instant) -> bool {
        if self.term.replace(term).is_some_and(|last| last != term) {
            self.terms.push_back(now);
        }
        while self.terms.len() > TERMS_MAX
            || self.terms.front().is_some_and(|at| now >= *at + MEMORY)
        {
            self.terms.pop_front();
        }
        let late = self.lateness.map_or(Duration::ZERO, |(late, _)| late);
        let patience = (late * LATENESS_FACTOR).min(WAIT_MAX);
        let ballot = patience.max(TERM_STEP * self.terms.len() as u32);
        now < heard + patience || self.terms.back().is_some_and(|began| now < *began + ballot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_timers_and_repeated_terms_put_an_election_off_for_a_while() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut member = Hesitation::default();
        member.woke(at(0), at(2));
        assert!(!member.holds_back(1, at(0), at(700)));

        member.woke(at(800), at(1000));
        assert!(member.holds_back(1, at(1000), at(2599)));
        assert!(!member.holds_back(1, at(1000), at(2600)));
        member.woke(at(3000), at(60_000));
        assert!(!member.holds_back(1, at(60_000), at(62_000)), "it is bounded");
        member.woke(at(70_000), at(70_000));
        assert!(!member.holds_back(1, at(70_000), at(70_700)), "it is forgotten");

        for (term, began, free) in [(2, 71_000, 71_500), (3, 72_000, 73_000), (4, 90_000, 90_500)] {
            assert!(member.holds_back(term, at(0), at(began)));
            assert!(member.holds_back(term, at(0), at(free - 1)));
            assert!(!member.holds_back(term, at(0), at(free)));
        }
    }
}
