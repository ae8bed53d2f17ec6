//! Takes on a task, reconciling the assignment with what an earlier agent left of it.
//!
//! Invariant: a task that anyone knows to have started is never taken for a new one. Only a
//! unit is started again under the task that it had.

use std::{collections::BTreeMap, sync::Arc};

use muster_model::{
    assignment::Assignment,
    id::TaskId,
    task::{DesiredState, TaskState},
};

use super::{
    Context,
    batch::Ticket,
    conduct::Conduct,
    end::End,
    message::{Exited, Found, ImageDefaults, Note},
    phase::Phase,
    restart::Restarts,
    task::Task,
    unit::Stay,
};

/// What was on the node when the agent started, and has not been taken on yet.
#[derive(Debug, Default)]
pub(super) struct Inheritance {
    /// The saved assignment, for the specs of tasks that have left the leader's since.
    pub assignment: Arc<Assignment>,
    pub notes: BTreeMap<TaskId, Note>,
    pub found: BTreeMap<TaskId, Found>,
}

impl Inheritance {
    /// Whether the saved assignment's task has been started or has ended.
    pub fn has_history(&self, id: TaskId) -> bool {
        self.notes.contains_key(&id)
            || self.assignment.tasks.get(&id).is_some_and(|task| task.started)
            || matches!(self.found.get(&id), Some(Found::Running(..) | Found::Exited(_)))
    }

    /// The task as it was left, and whether the leader holds that status of it.
    pub fn recall(&mut self, id: TaskId, cx: &Context) -> (Task, bool) {
        let assigned = cx.assignment.tasks.get(&id);
        let note = self.notes.get(&id).cloned().unwrap_or_default();
        let image = match self.found.get(&id) {
            Some(Found::Running(_, image)) => image,
            _ => &ImageDefaults::default(),
        };
        let spec = cx.spec(id).or_else(|| super::spec_of(&self.assignment, id));
        let known = assigned.or_else(|| self.assignment.tasks.get(&id));
        let mut task = Task {
            id,
            desired: assigned.map_or(DesiredState::Remove, |task| task.desired),
            listed: assigned.is_some(),
            address: known.and_then(|task| Some(task.addresses.first()?.ip)),
            conduct: Conduct::new(spec, image),
            status: note.status,
            phase: Phase::New,
            fault: note.fault,
            restarts: Restarts::default(),
            role: None,
            leased_until: None,
            stay: spec.is_some_and(|spec| spec.is_unit()).then(Stay::default),
            saved_by: Ticket::default(),
        };
        task.restarts.count(&task.conduct, task.status.restarts_in_place, cx.now.tick);
        (task, note.reported)
    }

    /// Brings a recalled task up to what has become of its process.
    pub fn resume(&mut self, task: &mut Task, cx: &mut Context) {
        let hooks_ran = self.notes.remove(&task.id).is_some_and(|note| note.hooks_ran);
        let has_started = task.status.state == TaskState::Running
            || cx.assignment.tasks.get(&task.id).is_some_and(|task| task.started);
        let exited = match self.found.remove(&task.id) {
            Some(Found::Running(process, _)) => {
                if task.status.started.is_some_and(|started| started != process.started) {
                    // It was restarted in place after the note was written.
                    task.status.restarts_in_place = task.status.restarts_in_place.saturating_add(1);
                    task.status.ready = false;
                }
                return task.watch(process, hooks_ran, cx);
            }
            _ if task.status.state.has_ended() => return task.phase = Phase::Ending,
            Some(Found::Exited(exited)) => exited,
            // A unit belongs to its node, so after a reboot it is loaded there again.
            _ if has_started && task.stay.is_some() && !task.is_unwanted() => {
                task.enter(TaskState::Running, cx.now.wall);
                (task.status.ready, task.status.pid, task.status.unit) = (false, None, None);
                return;
            }
            _ if has_started => {
                Exited { exit: None, at: cx.now.wall, stopped: false, lapsed: false }
            }
            Some(Found::NeverStarted) | None => return,
        };
        task.enter(TaskState::Running, exited.at);
        let asked = task.is_unwanted() && (exited.stopped || exited.exit.is_none());
        let fault = task.fault.take();
        task.end(End::exited(exited, asked, fault), cx);
    }
}
