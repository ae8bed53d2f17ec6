//! What a manager can say of its own work, with or without a quorum.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use muster_store::Progress;

use crate::{Manager, Seat, lock};

/// How long something took, each time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timings {
    /// For each of [`Self::BOUNDS`], the times that were no longer.
    pub within: [u64; Self::BOUNDS.len()],
    pub count: u64,
    pub total: Duration,
}

impl Timings {
    pub const BOUNDS: [Duration; 8] = [
        Duration::from_millis(1),
        Duration::from_millis(5),
        Duration::from_millis(25),
        Duration::from_millis(100),
        Duration::from_millis(250),
        Duration::from_millis(500),
        Duration::from_secs(1),
        Duration::from_secs(5),
    ];

    pub fn add(&mut self, took: Duration) {
        for (count, bound) in self.within.iter_mut().zip(Self::BOUNDS) {
            *count += u64::from(took <= bound);
        }
        self.count += 1;
        self.total += took;
    }
}

/// Of the leader's loop, since this manager was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effort {
    /// The times that it has begun to lead.
    pub terms: u64,
    pub passes: Timings,
    pub changes: u64,
    /// From the end of a pass that changed something to its commit.
    pub commits: Timings,
}

impl Effort {
    pub(crate) fn passed(&mut self, took: Duration, changes: u64) {
        self.passes.add(took);
        self.changes += changes;
    }
}

pub(crate) type Meter = Arc<Mutex<Effort>>;

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    pub effort: Effort,
    /// Requests that wait for the loop.
    pub waiting: usize,
    /// As this manager sees them.
    pub seats: Vec<Seat>,
    /// Absent if the log is in etcd, or while Raft starts again.
    pub raft: Option<Progress>,
}

impl Manager {
    pub fn vitals(&self) -> Vitals {
        let effort = *lock(&self.meter);
        Vitals {
            effort,
            waiting: self.requests.waiting(),
            seats: self.seats(),
            raft: self.store.progress(),
        }
    }
}
