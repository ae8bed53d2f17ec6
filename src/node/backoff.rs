//! Pauses between attempts.
//!
//! Invariant: no two nodes keep step, so those that lost a manager together do not return together.

use std::time::Duration;

pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
    /// What was last logged, so that a lasting fault is told once.
    complaint: String,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first, complaint: String::new() }
    }

    /// Between half of the pause that is due and all of it. The next is half as long again.
    pub fn pause(&mut self) -> Duration {
        let due = self.next;
        self.next = self.longest.min(due + due / 2);
        due.mul_f64(rand::random_range(0.5..=1.0))
    }

    pub fn complain(&mut self, complaint: String) {
        if complaint != self.complaint {
            tracing::warn!("{complaint}");
            self.complaint = complaint;
        }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.first, self.longest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_start_short_grow_to_a_limit_and_start_again() {
        let (first, longest) = (Duration::from_millis(20), Duration::from_secs(1));
        let mut backoff = Backoff::new(first, longest);
        let pauses: Vec<_> = (0..50).map(|_| backoff.pause()).collect();
        assert!(pauses[0] <= first);
        assert!(pauses[20..].iter().all(|pause| (longest / 2..=longest).contains(pause)));
        assert!(pauses[20..].iter().any(|pause| *pause != pauses[20]));
        backoff.reset();
        assert!(backoff.pause() <= first);
    }
}
