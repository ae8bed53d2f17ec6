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

/// Whether the node is in a hurry, and its number in that line.
type Place = (bool, u64);

pub(crate) struct Turns {
    lines: [BTreeMap<u64, NodeId>; 2],
    places: HashMap<NodeId, Place>,
    serial: u64,
    was_hurried: bool,
    /// When all of [`AT_ONCE`] can be had again.
    rested: Instant,
}

impl Turns {
    pub fn new(now: Instant) -> Self {
        let (lines, places) = Default::default();
        Self { lines, places, serial: 0, was_hurried: false, rested: now }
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
        self.rested = self.rested.max(now) + INTERVAL.min(ROUND_MAX / waiting);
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
}
