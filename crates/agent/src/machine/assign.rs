//! Takes in an assignment, and makes each task that it touches agree with it.
//!
//! Invariant: one of an older generation changes nothing. Past a session's first, only the tasks
//! that differ are looked at.

use std::{collections::BTreeSet, mem, sync::Arc};

use imbl::{ordmap, ordset};
use muster_model::{assignment::Assignment, id::TaskId, task::DesiredState};

use super::{Machine, adopt::Inheritance, batch::Pace, task::Task};

impl Machine {
    pub(super) fn assign(&mut self, new: Arc<Assignment>) {
        if new.generation < self.generation() {
            return;
        }
        let now = self.cx.now.tick;
        let old = mem::replace(&mut self.cx.assignment, new.clone());
        let is_new_session = !mem::replace(&mut self.cx.has_manager, true);
        let is_restored = new.generation.epoch != old.generation.epoch;
        self.alone_at = None;
        let apply = self.cx.network.ask(Pace::Soon, now);
        self.first_apply.get_or_insert(apply);
        self.cx.disk.ask(Pace::Later, now);

        let mut touched = BTreeSet::new();
        touched.extend(old.tasks.diff(&new.tasks).map(|change| match change {
            ordmap::DiffItem::Add(id, _)
            | ordmap::DiffItem::Remove(id, _)
            | ordmap::DiffItem::Update { new: (id, _), .. } => *id,
        }));
        touched.extend(old.ended.diff(&new.ended).filter_map(|change| match change {
            ordset::DiffItem::Remove(id) => Some(*id),
            ordset::DiffItem::Add(_) => None,
        }));
        touched.extend(
            old.held
                .iter()
                .copied()
                .filter(|id| old.tasks.contains_key(id) && !new.held.contains(id)),
        );
        if is_new_session {
            self.renewal.hurry(now);
            touched.extend(new.tasks.keys().chain(self.tasks.keys()));
        }
        let is_first = self.inheritance.is_some();
        let mut inheritance = self.inheritance.take().unwrap_or_default();
        touched.extend(inheritance.found.keys());
        for id in touched {
            self.account_for(id, &mut inheritance);
        }
        if is_first {
            let has_history = |id: &TaskId| self.tasks.get(id).is_some_and(Task::has_history);
            self.arrears = self.unsent.iter().copied().filter(has_history).collect();
        }
        if is_restored {
            self.unsent.extend(new.tasks.keys());
            self.reports.ask(Pace::Now, now);
        }
    }

    /// Makes one task agree with the assignment.
    fn account_for(&mut self, id: TaskId, inheritance: &mut Inheritance) {
        let desired = self.cx.assignment.tasks.get(&id).map(|task| task.desired);
        if self.tasks.contains_key(&id) {
            self.update(id, |task, cx| {
                task.listed = desired.is_some();
                task.want(desired.unwrap_or(DesiredState::Remove), cx);
            });
        } else if desired.is_some() || inheritance.found.contains_key(&id) {
            let (task, reported) = inheritance.recall(id, &self.cx);
            self.tasks.insert(id, task);
            if !reported {
                self.unsent.insert(id);
            }
            self.update(id, |task, cx| inheritance.resume(task, cx));
        } else {
            self.forget(id);
        }
    }

    /// Looks after the saved assignment's tasks that have started. The rest wait for a
    /// manager, as does everything that the saved assignment does not know.
    pub(super) fn go_alone(&mut self) {
        let Some(mut inheritance) = self.inheritance.take() else { return };
        self.first_apply = Some(self.cx.network.ask(Pace::Now, self.cx.now.tick));
        for id in self.cx.assignment.clone().tasks.keys() {
            if inheritance.has_history(*id) {
                self.account_for(*id, &mut inheritance);
            }
        }
        self.inheritance = Some(inheritance);
    }
}
