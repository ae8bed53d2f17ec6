//! Whose turn it is to be told, without I/O. In a small cluster it is always everyone's. In a large
//! and busy one, a node that waits gets all its news in one message, which costs far less.
//!
//! Invariant: a node waits in one place. Those in a hurry get every other turn, and so do the rest.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use muster_model::id::NodeId;

const AT_ONCE: u32 = 1000;

/// Between turns beyond those. It shrinks where that many wait that the last would wait too long.
const INTERVAL: Duration = Duration::from_micros(500);
const ROUND_MAX: Duration = Duration::from_millis(2500);

/// While tasks are placed in bulk, turns are this many times as far apart. Whatever a node is told
/// then is soon overtaken, and telling it takes the processor from the planner.
const BULK_FACTOR: u32 = 8;

/// Each task that is placed adds this to a store of time that holds [`BULK_MAX`]. They come in
/// bulk while that is over half full: at a thousand a second or more.
const BULK_PER_TASK: Duration = Duration::from_millis(1);
const BULK_MAX: Duration = Duration::from_secs(1);

/// Whether the node is in a hurry, and its number in that line.
type Place = (bool, u64);

pub(crate) struct Turns {
    lines: [BTreeMap<u64, NodeId>; 2],
    places: HashMap<NodeId, Place>,
    serial: u64,
    was_hurried: bool,
    /// When all of [`AT_ONCE`] can be had again.
    rested: Instant,
    /// When the store of time is empty.
    bulk_until: Instant,
}

impl Turns {
    pub fn new(now: Instant) -> Self {
        let (lines, places) = Default::default();
        Self { lines, places, serial: 0, was_hurried: false, rested: now, bulk_until: now }
    }

    pub fn placed(&mut self, tasks: usize, now: Instant) {
        let added = BULK_PER_TASK.saturating_mul(u32::try_from(tasks).unwrap_or(u32::MAX));
        self.bulk_until = now + BULK_MAX.min(self.bulk_until.duration_since(now) + added);
    }

    /// For news that must not wait for a bulk of tasks.
    pub fn resume(&mut self, now: Instant) {
        self.bulk_until = now;
    }

    pub fn wait(&mut self, node: NodeId, hurries: bool) {
        match self.places.get(&node) {
            Some((false, number)) if hurries => _ = self.lines[0].remove(number),
            Some(_) => return,
            None => {}
        }
        self.serial += 1;
        self.lines[usize::from(hurries)].insert(self.serial, node);
        self.places.insert(node, (hurries, self.serial));
    }

    /// When the next turn comes, if anyone waits for it.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let ahead = self.rested.saturating_duration_since(now);
        (!self.places.is_empty()).then(|| now + ahead.saturating_sub(INTERVAL * (AT_ONCE - 1)))
    }

    pub fn next(&mut self, now: Instant) -> Option<NodeId> {
        self.due(now).filter(|due| *due <= now)?;
        let waiting = u32::try_from(self.places.len()).unwrap_or(u32::MAX);
        let factor = if self.bulk_until > now + BULK_MAX / 2 { BULK_FACTOR } else { 1 };
        self.rested = self.rested.max(now) + INTERVAL.min(ROUND_MAX / waiting) * factor;
        self.was_hurried = !self.was_hurried;
        let line = usize::from(self.was_hurried);
        let (_, node) =
            self.lines[line].pop_first().or_else(|| self.lines[1 - line].pop_first())?;
        self.places.remove(&node);
        Some(node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn served(turns: &mut Turns, now: Instant) -> Vec<u128> {
        std::iter::from_fn(|| turns.next(now)).map(NodeId::bits).collect()
    }

    #[test]
    fn a_few_are_served_at_once_each_once_and_the_hurried_in_every_other_turn() {
        let now = Instant::now();
        let mut turns = Turns::new(now);
        for (node, hurries) in
            [(1, false), (2, false), (3, false), (1, false), (4, true), (3, true), (4, false)]
        {
            turns.wait(NodeId::from_bits(node), hurries);
        }
        assert_eq!(served(&mut turns, now), [4, 1, 3, 2]);
        assert_eq!(turns.due(now), None);
    }

    #[test]
    fn a_crowd_is_served_at_a_bounded_rate() {
        let now = Instant::now();
        let mut turns = Turns::new(now);
        (0..4000).for_each(|node| turns.wait(NodeId::from_bits(node), false));
        assert_eq!(served(&mut turns, now).len(), 1000);
        assert_eq!(turns.due(now), Some(now + INTERVAL));
        assert_eq!(served(&mut turns, now + Duration::from_millis(100)).len(), 200);
    }

    #[test]
    fn turns_are_further_apart_for_as_long_as_tasks_are_placed_in_bulk() {
        let start = Instant::now();
        let (mut turns, at) = (Turns::new(start), |millis| start + Duration::from_millis(millis));
        (0..4000).for_each(|node| turns.wait(NodeId::from_bits(node), false));
        served(&mut turns, start);
        turns.placed(100, start);
        assert_eq!(served(&mut turns, at(100)).len(), 200, "a few are no bulk");
        turns.placed(5000, at(100));
        assert_eq!(served(&mut turns, at(500)).len(), 100);
        assert_eq!(served(&mut turns, at(600)).len(), 200);
        turns.placed(5000, at(600));
        turns.resume(at(600));
        assert_eq!(served(&mut turns, at(700)).len(), 200);
    }
}
