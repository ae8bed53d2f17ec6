//! Counts of tasks, and of what they reserve.

use imbl::OrdMap;

use crate::{
    id::NodeId,
    spec::Reservations,
    task::{Task, TaskState},
};

/// Counts of tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// History included.
    pub stored: u32,
    pub unended: u32,
    /// Unended, and not told to stop.
    pub wanted: u32,
    /// Wanted, and not yet prepared.
    pub unprepared: u32,
    /// Running, and meant to.
    pub up: u32,
    pub serving: u32,
}

impl Tally {
    pub(super) fn of(task: &Task) -> Self {
        let wanted = task.is_wanted() && !task.has_ended();
        Self {
            stored: 1,
            unended: (!task.has_ended()).into(),
            wanted: wanted.into(),
            unprepared: (wanted && task.status.state < TaskState::Ready).into(),
            up: task.is_up().into(),
            serving: task.is_serving().into(),
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.combine(other, u32::saturating_add)
    }

    fn combine(self, other: Self, operation: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            stored: operation(self.stored, other.stored),
            unended: operation(self.unended, other.unended),
            wanted: operation(self.wanted, other.wanted),
            unprepared: operation(self.unprepared, other.unprepared),
            up: operation(self.up, other.up),
            serving: operation(self.serving, other.serving),
        }
    }
}

/// What one task counted for at a node, or among those without one, and what it does now.
#[derive(Clone, Copy)]
pub(super) struct Recount {
    pub node: Option<NodeId>,
    pub from: Tally,
    pub to: Tally,
}

impl Recount {
    /// Those that follow from a task's change from `old` to `new`.
    pub fn between(old: Option<&Task>, new: Option<&Task>) -> impl Iterator<Item = Self> + Clone {
        let tally = |task: Option<&Task>| task.map(Tally::of).unwrap_or_default();
        let (from, to, none) = (tally(old), tally(new), Tally::default());
        let (left, node) = (old.and_then(|it| it.node), new.and_then(|it| it.node));
        let recounts = match left == node {
            true => [Self { node, from, to }, Self { node, from: none, to: none }],
            false => [Self { node: left, from, to: none }, Self { node, from: none, to }],
        };
        recounts.into_iter().filter(|it| it.from != it.to)
    }

    pub fn applied_to(self, tally: Tally) -> Tally {
        tally.plus(self.to).combine(self.from, u32::saturating_sub)
    }

    /// The map has an entry for as long as that counts a task.
    pub fn apply<K: Ord + Clone>(self, map: &mut OrdMap<K, Tally>, key: K) {
        let Some(tally) = map.get_mut(&key) else { return map.extend([(key, self.to)]) };
        *tally = self.applied_to(*tally);
        if tally.stored == 0 {
            map.remove(&key);
        }
    }
}

/// The sums of the reservations of a node's unended tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reserved {
    pub nano_cpus: u128,
    pub memory_bytes: u128,
}

impl Reserved {
    /// After the addition of so many tasks, or their removal if that is negative.
    pub(super) fn with(self, each: &Reservations, tasks: i64) -> Self {
        let sum = |held: u128, amount: u64| {
            held.saturating_add_signed(i128::from(amount) * i128::from(tasks))
        };
        Self {
            nano_cpus: sum(self.nano_cpus, each.cpus.0),
            memory_bytes: sum(self.memory_bytes, each.memory.0),
        }
    }
}
