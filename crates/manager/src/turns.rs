//! Whose turn it is to be told, without I/O. In a small cluster it is always everyone's. In a large
//! and busy one, a node that waits gets all its news in one message, which costs far less.
//!
//! Invariant: a node waits in one place, and every line in which one waits gets its turns.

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
const BULK_FACTOR: u32 = 32;

/// Each task that is placed adds this to a store of time that holds [`BULK_MAX`]. They come in
/// bulk while that is over half full: at a thousand a second or more.
const BULK_PER_TASK: Duration = Duration::from_millis(1);
const BULK_MAX: Duration = Duration::from_secs(1);

/// While other lines wait, [`Line::News`] gets one turn for so many of each of theirs. The tasks
/// that those are about to start would make its news old again.
const NEWS_FACTOR: u64 = 16;

/// What a node waits to be told. It waits in the highest line that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Line {
    /// Of other nodes' tasks, or that its reports are stored.
    News,
    /// To start or stop a task of a large change, or to confirm news for which a task is held.
    Orders,
    /// To start or stop a task of a small change, or that a task is no longer held.
    Hurried,
    /// The first assignment of its session.
    First,
}

impl Line {
    const ROUND: [Self; 4] = [Self::First, Self::Hurried, Self::Orders, Self::News];
}

pub(crate) struct Turns {
    /// Each by the numbers of its places.
    lines: [BTreeMap<u64, NodeId>; Line::ROUND.len()],
    places: HashMap<NodeId, (Line, u64)>,
    serial: u64,
    /// How often a line has been offered a turn.
    offers: u64,
    /// When all of [`AT_ONCE`] can be had again.
    rested: Instant,
    /// When the store of time is empty.
    bulk_until: Instant,
    /// Until when news gets as many turns as any line.
    pressing_until: Instant,
}

impl Turns {
    pub fn new(now: Instant) -> Self {
        let (lines, places) = Default::default();
        let [rested, bulk_until, pressing_until] = [now; 3];
        Self { lines, places, serial: 0, offers: 0, rested, bulk_until, pressing_until }
    }

    pub fn placed(&mut self, tasks: usize, now: Instant) {
        let added = BULK_PER_TASK.saturating_mul(u32::try_from(tasks).unwrap_or(u32::MAX));
        self.bulk_until = now + BULK_MAX.min(self.bulk_until.duration_since(now) + added);
    }

    /// For news that must not wait for a bulk of tasks.
    pub fn press(&mut self, now: Instant) {
        self.pressing_until = now + 2 * ROUND_MAX;
    }

    pub fn wait(&mut self, node: NodeId, line: Line) {
        match self.places.get(&node) {
            Some((old, number)) if *old < line => _ = self.lines[*old as usize].remove(number),
            Some(_) => return,
            None => {}
        }
        self.serial += 1;
        self.lines[line as usize].insert(self.serial, node);
        self.places.insert(node, (line, self.serial));
    }

    /// When the next turn comes, if anyone waits for it.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let ahead = self.rested.saturating_duration_since(now);
        (!self.places.is_empty()).then(|| now + ahead.saturating_sub(INTERVAL * (AT_ONCE - 1)))
    }

    pub fn next(&mut self, now: Instant) -> Option<NodeId> {
        self.due(now).filter(|due| *due <= now)?;
        let (waiting, is_pressing) = (self.places.len(), now < self.pressing_until);
        let is_bulk = !is_pressing && self.bulk_until > now + BULK_MAX / 2;
        let factor = if is_bulk { BULK_FACTOR } else { 1 };
        let interval = INTERVAL.min(ROUND_MAX / u32::try_from(waiting).unwrap_or(u32::MAX));
        self.rested = self.rested.max(now) + interval * factor;

        let is_all_news = self.lines[Line::News as usize].len() == waiting;
        let (count, every) =
            (Line::ROUND.len() as u64, if is_pressing || is_all_news { 1 } else { NEWS_FACTOR });
        let node = (0..count).find_map(|_| {
            let (round, line) = (self.offers / count, Line::ROUND[(self.offers % count) as usize]);
            self.offers += 1;
            let is_open = line != Line::News || round.is_multiple_of(every);
            Some(is_open.then(|| self.lines[line as usize].pop_first())??.1)
        })?;
        self.places.remove(&node);
        Some(node)
    }
}

#[cfg(test)]
mod tests {
    use super::{Line::*, *};

    fn served(turns: &mut Turns, now: Instant) -> Vec<u128> {
        std::iter::from_fn(|| turns.next(now)).map(NodeId::bits).collect()
    }

    fn crowd(turns: &mut Turns, nodes: std::ops::Range<u128>, line: Line) {
        nodes.for_each(|node| turns.wait(NodeId::from_bits(node), line));
    }

    #[test]
    fn a_few_are_served_at_once_each_once_and_line_by_line_in_turn() {
        let now = Instant::now();
        let mut turns = Turns::new(now);
        let waiting = [(1, News), (2, News), (3, News), (1, News), (4, Hurried), (3, Hurried)];
        for (node, line) in waiting.into_iter().chain([(4, Orders), (5, Orders), (6, First)]) {
            turns.wait(NodeId::from_bits(node), line);
        }
        assert_eq!(served(&mut turns, now), [6, 4, 5, 1, 3, 2]);
        assert_eq!(turns.due(now), None);
    }

    #[test]
    fn a_crowd_is_served_at_a_bounded_rate() {
        let now = Instant::now();
        let mut turns = Turns::new(now);
        crowd(&mut turns, 0..4000, News);
        assert_eq!(served(&mut turns, now).len(), 1000);
        assert_eq!(turns.due(now), Some(now + INTERVAL));
        assert_eq!(served(&mut turns, now + Duration::from_millis(100)).len(), 200);
    }

    #[test]
    fn news_gives_way_to_orders_unless_it_presses() {
        for (presses, told) in [(false, 59), (true, 500)] {
            let now = Instant::now();
            let mut turns = Turns::new(now);
            crowd(&mut turns, 0..2000, News);
            crowd(&mut turns, 2000..4000, Orders);
            if presses {
                turns.press(now);
            }
            assert_eq!(served(&mut turns, now).iter().filter(|node| **node < 2000).count(), told);
        }
    }

    #[test]
    fn turns_are_further_apart_for_as_long_as_tasks_are_placed_in_bulk() {
        let start = Instant::now();
        let (mut turns, at) = (Turns::new(start), |millis| start + Duration::from_millis(millis));
        crowd(&mut turns, 0..4000, News);
        served(&mut turns, start);
        turns.placed(100, start);
        assert_eq!(served(&mut turns, at(100)).len(), 200, "a few are no bulk");
        turns.placed(5000, at(100));
        assert_eq!(served(&mut turns, at(500)).len(), 25);
        assert_eq!(served(&mut turns, at(600)).len(), 200);
        turns.placed(5000, at(600));
        turns.press(at(600));
        assert_eq!(served(&mut turns, at(700)).len(), 200);
    }
}
