//! How often a node and its leader show that they are there, and the waits that follow from it.
//!
//! Invariant: a leader gets fewer than 2,000 heartbeats a second, and below 2,000 nodes nothing
//! here lengthens any wait.

use std::time::Duration;

pub(crate) const PERIOD_MIN: Duration = Duration::from_secs(1);

const NODES_PER_SECOND: usize = 1000;

pub(crate) fn period(nodes: usize) -> Duration {
    Duration::from_secs((nodes / NODES_PER_SECOND) as u64).max(PERIOD_MIN)
}

/// The part of a node's silence that is not held against it.
pub(crate) fn slack(period: Duration) -> Duration {
    2 * spread(period)
}

/// For how long the leader may be silent before a node asks who leads.
pub(crate) fn quiet(period: Duration) -> Duration {
    PERIOD_MIN * 3 / 2 + slack(period)
}

/// Over how long the nodes that have lost their leader together call the next.
pub(crate) fn spread(period: Duration) -> Duration {
    period.saturating_sub(PERIOD_MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_cluster_waits_longer() {
        for (nodes, seconds) in
            [(0, [1.0, 0.0, 1.5]), (1999, [1.0, 0.0, 1.5]), (5003, [5.0, 8.0, 9.5])]
        {
            let period = period(nodes);
            assert_eq!([period, slack(period), quiet(period)].map(|it| it.as_secs_f64()), seconds);
        }
    }
}
