//! One service's slots, grouped by what they are waiting for.
//!
//! Invariant: a slot's groups follow from its record and its tasks alone. They let
//! the planner count slots, and find those with work to do, without visiting the rest.

use std::sync::{Arc, LazyLock};

use imbl::{OrdMap, OrdSet};
use smallvec::SmallVec;

use super::{
    index::set_member,
    slot_set::SlotSet,
    tally::{Recount, Tally},
};
use crate::{
    id::NodeId,
    reason::Reason,
    service::RevisionNumber,
    slot::{SlotEnd, SlotRecord, StepPhase},
    task::{DesiredState, Slot, Task},
    time::Timestamp,
};

/// A copy is one pointer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slots(Arc<Tables>);

/// The two vectors are in the order of their keys, and have no entry that counts nothing.
#[derive(Clone, Debug, Default, PartialEq)]
struct Tables {
    views: OrdMap<Slot, Arc<SlotView>>,
    groups: Vec<(SlotGroup, SlotSet)>,
    due: OrdSet<(Timestamp, Slot)>,
    by_revision: Vec<(RevisionNumber, Tally)>,
    by_node: OrdMap<NodeId, Tally>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotView {
    /// Absent once the service has given up the slot.
    pub record: Option<Arc<SlotRecord>>,
    /// Oldest first.
    pub tasks: SmallVec<[Arc<Task>; 2]>,
}

/// The most that a slot's wanted tasks are doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Idle,
    /// Running, and not ready.
    Up,
    Serving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SlotGroup {
    /// The slots that the service has.
    Kept,
    At(RevisionNumber),
    Doing(RevisionNumber, Activity),
    /// As `Doing`, less those that a rollout is replacing or has failed on.
    Replaceable(RevisionNumber, Activity),
    /// Planning it may change something.
    Unsettled,
    /// Its only unended task has no node, and any node would do.
    Unplaced(RevisionNumber),
    /// It has a task without a node, which is tied to a node or to another task.
    UnplacedTied,
    /// It waits for another service.
    Gated,
    AtFloor,
    /// It waits for a service that `with` ties it to.
    Accompanied,
    /// A rebalance is taking it to another node.
    Moving,
    Stopping,
    Restarted,
    Replacing,
    Canary,
    Resting,
    Finished,
    GaveUp,
}

impl SlotView {
    pub fn activity(&self) -> Activity {
        let of = |task: &Arc<Task>| match (task.is_up(), task.status.ready) {
            (true, true) => Activity::Serving,
            (true, false) => Activity::Up,
            (false, _) => Activity::Idle,
        };
        self.tasks.iter().map(of).max().unwrap_or(Activity::Idle)
    }

    fn groups(&self) -> SmallVec<[SlotGroup; 8]> {
        let mut groups = SmallVec::new();
        let mut unsettled = false;
        let unended = self.tasks.iter().filter(|task| !task.has_ended()).count();
        let homeless = self.record.as_ref().is_some_and(|record| record.home.is_none());
        for task in &self.tasks {
            if task.node.is_none() {
                let free = unended == 1 && homeless && matches!(task.slot, Slot::Number(_));
                groups.push(match free {
                    true => SlotGroup::Unplaced(task.revision),
                    false => SlotGroup::UnplacedTied,
                });
            }
            groups.extend(task.is_stopping().then_some(SlotGroup::Stopping));
            match task.reason {
                Reason::AwaitsDependency { .. }
                | Reason::AwaitsRemoval
                | Reason::AwaitsUnload
                | Reason::AwaitsHalt => {
                    groups.push(SlotGroup::Gated);
                }
                Reason::AwaitsPartner { .. } | Reason::AwaitsFollower { .. } => {
                    groups.push(SlotGroup::Accompanied);
                }
                Reason::HoldsFloor { .. } => groups.push(SlotGroup::AtFloor),
                Reason::AwaitsNode { .. } => unsettled = true,
                _ => {}
            }
            unsettled |= match task.desired {
                DesiredState::Ready => true,
                DesiredState::Running | DesiredState::Remove => task.has_ended(),
                DesiredState::Shutdown => false,
            };
        }
        if let Some(record) = &self.record {
            let (revision, activity) = (record.revision, self.activity());
            groups.extend([
                SlotGroup::Kept,
                SlotGroup::At(revision),
                SlotGroup::Doing(revision, activity),
            ]);
            let phase = record.step.map(|step| step.phase);
            groups.extend(match phase {
                None | Some(StepPhase::Watched) => Some(SlotGroup::Replaceable(revision, activity)),
                Some(StepPhase::Replacing) => Some(SlotGroup::Replacing),
                Some(StepPhase::Canary) => Some(SlotGroup::Canary),
                Some(StepPhase::Resting { .. }) => Some(SlotGroup::Resting),
                Some(StepPhase::Failed) => None,
            });
            groups.extend(record.moving.map(|_| SlotGroup::Moving));
            unsettled |= record.moving.is_some();
            groups.extend(record.restarts.as_ref().map(|_| SlotGroup::Restarted));
            groups.extend(record.end.map(|end| match end {
                SlotEnd::Finished => SlotGroup::Finished,
                SlotEnd::GaveUp => SlotGroup::GaveUp,
            }));
            let wanted = self.tasks.iter().filter(|task| task.is_wanted()).count();
            unsettled |= wanted != usize::from(record.end.is_none())
                || phase.is_some_and(|phase| phase != StepPhase::Watched)
                || self.tasks.len() > crate::limits::TASKS_PER_SLOT_MAX;
        }
        groups.extend(unsettled.then_some(SlotGroup::Unsettled));
        groups
    }

    fn due(&self) -> Option<Timestamp> {
        self.record.as_ref()?.due
    }
}

impl Slots {
    pub(super) fn none() -> &'static Self {
        static NONE: LazyLock<Slots> = LazyLock::new(Slots::default);
        &NONE
    }

    /// Whether the service has neither a slot nor a task.
    pub fn is_empty(&self) -> bool {
        self.0.views.is_empty()
    }

    pub fn get(&self, slot: Slot) -> Option<&SlotView> {
        self.0.views.get(&slot).map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &SlotView)> {
        self.0.views.iter().map(|(slot, view)| (*slot, view.as_ref()))
    }

    /// The group's slots, in order.
    pub fn group(&self, group: SlotGroup) -> impl DoubleEndedIterator<Item = Slot> {
        static NONE: LazyLock<SlotSet> = LazyLock::new(SlotSet::default);
        value(&self.0.groups, group).unwrap_or(&NONE).iter()
    }

    pub fn count(&self, group: SlotGroup) -> u32 {
        value(&self.0.groups, group).map_or(0, SlotSet::len)
    }

    /// The groups that have a slot.
    pub fn groups(&self) -> impl Iterator<Item = SlotGroup> {
        self.0.groups.iter().map(|(group, _)| *group)
    }

    /// Soonest first.
    pub fn due(&self) -> impl Iterator<Item = (Timestamp, Slot)> {
        self.0.due.iter().copied()
    }

    /// Counts of the tasks of one revision.
    pub fn tally(&self, revision: RevisionNumber) -> Tally {
        value(&self.0.by_revision, revision).copied().unwrap_or_default()
    }

    /// Counts of all the service's tasks.
    pub fn total(&self) -> Tally {
        self.0.by_revision.iter().fold(Tally::default(), |sum, (_, tally)| sum.plus(*tally))
    }

    pub fn on_node(&self, node: NodeId) -> Tally {
        self.0.by_node.get(&node).copied().unwrap_or_default()
    }

    /// The nodes that have a task of the service, history included.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.0.by_node.keys().copied()
    }

    /// The same nodes, each with its counts.
    pub fn by_node(&self) -> &OrdMap<NodeId, Tally> {
        &self.0.by_node
    }

    pub(super) fn recount(&mut self, revision: RevisionNumber, recount: Recount) {
        let Tables { by_revision, by_node, .. } = Arc::make_mut(&mut self.0);
        edit_value(by_revision, revision, |tally| {
            *tally = recount.applied_to(*tally);
            tally.stored > 0
        });
        if let Some(node) = recount.node {
            recount.apply(by_node, node);
        }
    }

    pub(super) fn edit(&mut self, slot: Slot, edit: impl FnOnce(&mut SlotView)) {
        let Tables { views, groups, due, .. } = Arc::make_mut(&mut self.0);
        let mut fresh = None;
        let view = match views.get_mut(&slot) {
            Some(view) => Arc::make_mut(view),
            None => fresh.insert(SlotView::default()),
        };
        let (before, was_due) = (view.groups(), view.due());
        edit(view);
        let (after, is_due) = (view.groups(), view.due());
        if view.record.is_none() && view.tasks.is_empty() {
            views.remove(&slot);
        } else if let Some(fresh) = fresh {
            views.insert(slot, Arc::new(fresh));
        }
        for (these, others, member) in [(&before, &after, false), (&after, &before, true)] {
            for group in these.iter().filter(|group| !others.contains(group)) {
                edit_value(groups, *group, |slots| {
                    slots.set(slot, member);
                    slots.len() > 0
                });
            }
        }
        for (time, member) in [(was_due, false), (is_due, true)] {
            if let Some(time) = time.filter(|_| was_due != is_due) {
                set_member(due, (time, slot), member);
            }
        }
    }
}

fn value<K: PartialEq, V>(entries: &[(K, V)], key: K) -> Option<&V> {
    entries.iter().find(|(other, _)| *other == key).map(|(_, value)| value)
}

/// `edit` says whether the entry is to be kept.
fn edit_value<K: Ord, V: Default>(
    entries: &mut Vec<(K, V)>,
    key: K,
    edit: impl FnOnce(&mut V) -> bool,
) {
    let at = entries.iter().position(|(other, _)| *other >= key).unwrap_or(entries.len());
    if entries.get(at).is_none_or(|(other, _)| *other != key) {
        entries.insert(at, (key, V::default()));
    }
    if !edit(&mut entries[at].1) {
        entries.remove(at);
    }
}
