//! A working copy of one slot, and the smallest changes that store it.
//!
//! Invariant: a draft that nothing was done to makes no change.

use std::sync::Arc;

use muster_model::{
    change::Change,
    id::{ServiceId, TaskId},
    limits::TASKS_PER_SLOT_MAX,
    reason::Reason,
    service::RevisionNumber,
    slot::{Restarts, SlotRecord},
    state::Slots,
    task::{DesiredState, Placing, Slot, Task, TaskStatus},
    time::{Span, Timestamp},
};

use crate::Pass;

pub struct Draft {
    service: ServiceId,
    pub slot: Slot,
    pub record: SlotRecord,
    /// Oldest first.
    pub tasks: Vec<Task>,
}

impl Draft {
    /// The due time is cleared: whatever still waits for a time sets it again.
    pub fn new(service: ServiceId, slot: Slot, record: SlotRecord, slots: &Slots) -> Self {
        let tasks = slots.get(slot).into_iter().flat_map(|view| &view.tasks);
        let tasks = tasks.map(|task| Task::clone(task)).collect();
        Self { service, slot, record: SlotRecord { due: None, ..record }, tasks }
    }

    /// The place in `tasks` of the newest wanted task.
    pub fn newest(&self) -> Option<usize> {
        self.tasks.iter().rposition(Task::is_wanted)
    }

    /// The task that is being replaced and its successor, if there are two.
    pub fn pair(&self) -> Option<(usize, usize)> {
        let (first, last) = (self.tasks.iter().position(Task::is_wanted)?, self.newest()?);
        (first != last).then_some((first, last))
    }

    pub fn restarts(&self, revision: RevisionNumber) -> Option<&Restarts> {
        self.record.restarts.as_ref().filter(|restarts| restarts.revision == revision)
    }

    pub fn task(&self, id: TaskId) -> Option<&Task> {
        self.tasks.iter().find(|task| task.id == id)
    }

    pub fn stop(&mut self, at: usize, reason: Reason) {
        let task = &mut self.tasks[at];
        (task.desired, task.reason) = (task.desired.max(DesiredState::Shutdown), reason);
    }

    /// Stops the task at `old` in favour of the one at `new`.
    pub fn hand_over(&mut self, old: usize, new: usize) {
        self.stop(old, Reason::ReplacedBy { task: self.tasks[new].id });
        self.record.revision = self.tasks[new].revision;
    }

    /// Whether `moment` has come. If not, the slot is due again then.
    pub fn has_come(&mut self, moment: Timestamp, now: Timestamp) -> bool {
        if moment > now {
            self.record.due = Some(self.record.due.map_or(moment, |due| due.min(moment)));
        }
        moment <= now
    }

    /// As `has_come`, but a clock that was set back to before `from` ends the wait
    /// instead of stretching it.
    pub fn has_waited(&mut self, from: Timestamp, until: Timestamp, now: Timestamp) -> bool {
        now < from || self.has_come(until, now)
    }

    /// Why the task at `at` exists.
    pub fn origin(&self, at: usize) -> Reason {
        let before = self.tasks[..at].iter().rfind(|task| task.node.is_some());
        before.map_or(Reason::NewSlot, |task| Reason::Replaces { task: task.id })
    }

    pub fn add_task(&mut self, id: TaskId, revision: RevisionNumber, now: Timestamp) {
        let after_last = self.tasks.last().map(|last| last.created + Span::from_nanos(1));
        self.tasks.push(Task {
            id,
            service: self.service,
            slot: self.slot,
            revision,
            node: None,
            desired: DesiredState::Ready,
            status: TaskStatus { since: now, ..TaskStatus::default() },
            addresses: Vec::new(),
            ports: Vec::new(),
            shares_room: false,
            reason: self.origin(self.tasks.len()),
            created: after_last.map_or(now, |after_last| after_last.max(now)),
            first_ready: None,
        });
    }

    pub fn commit(mut self, pass: &mut Pass) {
        self.prune();
        let (service, slot) = (self.service, self.slot);
        let stored = pass.state.slots(service).get(slot).cloned().unwrap_or_default();
        for gone in stored.tasks.iter().filter(|task| self.task(task.id).is_none()) {
            pass.emit(Change::DeleteTask(gone.id));
        }
        if stored.record.as_deref() != Some(&self.record) {
            let last = pass.last_record.take().filter(|last| **last == self.record);
            let record =
                pass.last_record.insert(last.unwrap_or_else(|| self.record.into())).clone();
            pass.emit(Change::PutSlot { service, slot, record });
        }
        for task in self.tasks {
            let Some(old) = stored.tasks.iter().find(|old| old.id == task.id) else {
                pass.emit(Change::PutTask(Arc::new(task)));
                continue;
            };
            let Task { id, node, addresses, ports, shares_room, desired, reason, .. } = task;
            if let Some(node) = node.filter(|_| old.node.is_none()) {
                let placing = Placing { node, addresses, ports, shares_room };
                pass.emit(Change::PlaceTask { task: id, placing, at: pass.now });
            }
            if (desired, &reason) != (old.desired, &old.reason) {
                pass.emit(Change::DirectTask { task: id, desired, reason });
            }
        }
    }

    fn prune(&mut self) {
        self.tasks.retain(|task| match task.desired {
            DesiredState::Ready | DesiredState::Running => true,
            DesiredState::Shutdown => task.node.is_some(),
            DesiredState::Remove => !task.has_ended(),
        });
        let mut surplus = self.tasks.len().saturating_sub(TASKS_PER_SLOT_MAX);
        self.tasks.retain(|task| {
            let goes = surplus > 0 && task.has_ended() && !task.is_wanted();
            surplus -= usize::from(goes);
            !goes
        });
    }
}
