//! Whether a series of measurements has levelled off.

/// What the last third may exceed the middle one by, in percent, unless the slack is more.
const RISE_PERCENT_MAX: u64 = 5;

/// The medians of the thirds of a series. The first is for bounded histories and caches to fill, and
/// a median is not moved by a burst, or by where the log's compaction happens to fall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trend(pub [u64; 3]);

impl Trend {
    /// `samples` are at least three.
    pub fn of(samples: &[u64]) -> Self {
        Self(std::array::from_fn(|third| {
            let edge = |third| samples.len() * third / 3;
            let mut part = samples[edge(third)..edge(third + 1)].to_vec();
            part.sort_unstable();
            part[part.len() / 2]
        }))
    }

    pub fn is_level(self, slack: u64) -> bool {
        let [_, middle, last] = self.0;
        last <= middle + slack.max(middle * RISE_PERCENT_MAX / 100)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_is_told_from_a_filling_cache_a_sawtooth_and_a_burst() {
        let is_level =
            |at: fn(u64) -> u64| Trend::of(&Vec::from_iter((0..300).map(at))).is_level(4);
        assert!(is_level(|round| 1000 + 10 * round.min(120)));
        assert!(is_level(|round| 1000 + 50 * (round % 17)));
        assert!(is_level(|round| if round > 280 { 9000 } else { 1000 }));
        assert!(is_level(|round| 20 + 3 * (round / 200)));
        assert!(!is_level(|round| 1000 + round));
        assert!(!is_level(|round| 20 + round / 15));
        assert!(!is_level(|round| if round > 220 { 2000 } else { 1000 }));
    }
}
