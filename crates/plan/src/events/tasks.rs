//! The turns in a task's life that are events. The states between them are not.

use std::sync::Arc;

use muster_model::{
    event::{Event, TaskEvent},
    id::TaskId,
    reason::Reason,
    task::Task,
};

use super::{Teller, quote};

impl Teller<'_> {
    pub(super) fn task_made(&mut self, task: &Arc<Task>) {
        let reason = Box::new(task.reason.clone());
        let what = match task.node {
            Some(_) => TaskEvent::Placed(reason),
            None => TaskEvent::Waiting(reason),
        };
        self.task_event(task, what);
        if self.edits_tasks {
            self.seen.tasks.insert(task.id, task.clone());
        }
    }

    pub(super) fn task_edited(&mut self, id: TaskId, edit: impl FnOnce(&mut Task)) {
        let stored = || self.before.task(id).cloned();
        let Some(old) = self.seen.tasks.get(&id).cloned().or_else(stored) else { return };
        let mut new = Task::clone(&old);
        edit(&mut new);
        for remark in new.status.remarks.iter().filter(|it| !old.status.remarks.contains(it)) {
            let text = quote(self.before, self.before.revision_of(&new), &remark.text);
            self.task_event(&new, TaskEvent::Remarked { text, is_failure: remark.is_failure });
        }
        if let Some(what) = self.turn(&old, &new) {
            self.task_event(&new, what);
        }
        self.seen.tasks.insert(id, Arc::new(new));
    }

    fn turn(&self, old: &Task, new: &Task) -> Option<TaskEvent> {
        let (status, reason) = (&new.status, || Box::new(new.reason.clone()));
        let message = || {
            let message = status.message.as_deref()?;
            Some(quote(self.before, self.before.revision_of(new), message))
        };
        let is_last = matches!(new.reason, Reason::NotRestarted | Reason::AttemptsExhausted { .. });
        Some(if old.node.is_none() && new.node.is_some() {
            // Its reason is still that of its wait, and a later change brings the new one.
            let placed = self.after.task(new.id).filter(|task| task.is_wanted());
            TaskEvent::Placed(Box::new(placed.map_or(Reason::NewSlot, |it| it.reason.clone())))
        } else if !old.has_ended() && new.has_ended() {
            TaskEvent::Ended { state: status.state, exit: status.exit, message: message() }
        } else if old.is_wanted() && new.is_stopping() {
            TaskEvent::Stopping(reason())
        } else if old.is_wanted() && is_last {
            TaskEvent::Abandoned(reason())
        } else if old.is_serving() == new.is_serving() {
            return None;
        } else if new.is_serving() {
            TaskEvent::Ready
        } else if status.ready {
            TaskEvent::Unready(Some(new.reason.to_string().into()))
        } else {
            TaskEvent::Unready(message())
        })
    }

    fn task_event(&mut self, task: &Task, what: TaskEvent) {
        let states = [self.after, self.before];
        let Some(revision) = states.iter().find_map(|state| state.revision_of(task)) else {
            return;
        };
        let node = task.node.and_then(|id| states.iter().find_map(|state| state.node(id)));
        self.push(Event::Task {
            id: task.id,
            service: revision.spec.name.clone(),
            stack: revision.spec.stack.clone(),
            slot: task.slot,
            node: node.map(|node| node.description.name.clone()),
            revision: task.revision,
            what,
        });
    }
}
