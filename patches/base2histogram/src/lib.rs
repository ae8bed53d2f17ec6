//! Takes the place of the `base2histogram` crate, as far as openraft uses it.
//!
//! openraft always keeps histograms of its batch sizes. On first use the published
//! crate (0.2.3 and 0.2.4) builds tables for all sixteen of its precisions and keeps
//! them: 26 MiB, more than a whole idle node may take. This one has a bucket for each
//! power of two, and no tables. It can go once the published crate builds only the
//! table in use, or openraft makes it optional.

use std::{fmt, marker::PhantomData};

const BUCKETS: usize = u64::BITS as usize + 1;

/// Counts values by their number of bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram<T = ()> {
    counts: [u64; BUCKETS],
    /// openraft names this parameter.
    tag: PhantomData<T>,
}

impl<T> Default for Histogram<T> {
    fn default() -> Self {
        Self { counts: [0; BUCKETS], tag: PhantomData }
    }
}

impl<T> Histogram<T> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn record(&mut self, value: u64) {
        self.record_n(value, 1);
    }

    pub fn record_n(&mut self, value: u64, times: u64) {
        let count = &mut self.counts[(u64::BITS - value.leading_zeros()) as usize];
        *count = count.saturating_add(times);
    }

    /// Each percentile is the highest value of its bucket.
    pub fn percentile_stats(&self) -> PercentileStats {
        let samples = self.counts.iter().copied().fold(0, u64::saturating_add);
        let at = |permille: u128| {
            let (rank, mut seen) = ((u128::from(samples) * permille).div_ceil(1000), 0);
            let bits = self.counts.iter().position(|count| {
                seen += u128::from(*count);
                seen >= rank
            });
            bits.map_or(u64::MAX, |bits| ((1u128 << bits) - 1) as u64)
        };
        let [p0_1, p1, p5, p10, p50, p90, p99, p99_9] =
            [1, 10, 50, 100, 500, 900, 990, 999].map(at);
        PercentileStats { samples, p0_1, p1, p5, p10, p50, p90, p99, p99_9 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

impl fmt::Display for PercentileStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} samples, median {}, 99% up to {}", self.samples, self.p50, self.p99)
    }
}

/// Histograms as text, one on each line.
#[derive(Default)]
pub struct AsciiChart(String);

impl AsciiChart {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add(self, name: &str, histogram: Histogram) -> Self {
        Self(format!("{}{name}: {}\n", self.0, histogram.percentile_stats()))
    }

    pub fn detailed(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_top_of_its_bucket() {
        let mut histogram = Histogram::<()>::new();
        assert_eq!(histogram.percentile_stats().p50, 0);
        histogram.record(0);
        histogram.record_n(5, 97);
        histogram.record_n(u64::MAX, 2);
        let stats = histogram.percentile_stats();
        assert_eq!((stats.samples, stats.p1, stats.p50, stats.p99), (100, 0, 7, u64::MAX));
    }
}
