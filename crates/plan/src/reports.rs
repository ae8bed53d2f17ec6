//! Takes in what nodes say of their tasks.
//!
//! Invariant: a task's state only rises, only its own node can raise it, and
//! nothing is heard of it after its end. A report may come twice, or late.

use muster_model::{
    assignment::TaskReport,
    change::Change,
    id::NodeId,
    limits::{STATUS_TEXT_BYTES_MAX, UNIT_WORD_BYTES_MAX},
    state::State,
    task::{Task, TaskState, TaskStatus},
};

use crate::{Pass, masking::mask};

impl Pass<'_> {
    pub fn reports(&mut self, node: NodeId, reports: Vec<TaskReport>) {
        let mut freed = Vec::new();
        for report in reports {
            let Some(task) = self.state.task(report.task).cloned() else { continue };
            let Some(status) = accept(&self.state, &task, node, report.status) else { continue };
            if status.state.has_ended() {
                freed.extend(task.addresses.iter().map(|address| address.ip));
                self.room_changed = true;
            }
            self.emit(Change::ReportTask { task: task.id, status, at: self.now });
            self.touch(task.service, task.slot);
        }
        self.rest_addresses(freed);
    }
}

/// The status to store, if the report is news.
fn accept(state: &State, task: &Task, node: NodeId, mut status: TaskStatus) -> Option<TaskStatus> {
    let stored = &task.status;
    if task.node != Some(node) || task.has_ended() || status.state < stored.state {
        return None;
    }
    status.ready &= status.state == TaskState::Running;
    status.pid = status.pid.filter(|_| !status.state.has_ended());
    status.started = status.started.or(stored.started);
    status.checked |= stored.checked;
    status.restarts_in_place = status.restarts_in_place.max(stored.restarts_in_place);
    // From here on it may quote a check or a hook. Before, it names images and paths.
    if status.state >= TaskState::Running && status.state != TaskState::Rejected {
        status.message = status.message.map(|said| mask(state, state.revision_of(task), said));
    }
    if let Some(message) = &mut status.message {
        message.truncate(message.floor_char_boundary(STATUS_TEXT_BYTES_MAX));
    }
    if let Some(unit) = &mut status.unit {
        for word in [&mut unit.load, &mut unit.active, &mut unit.sub] {
            word.truncate(word.floor_char_boundary(UNIT_WORD_BYTES_MAX));
        }
    }
    status.bound_remarks();
    (status != *stored).then_some(status)
}
