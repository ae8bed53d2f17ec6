//! What the machine sends out for all its tasks together: the network to apply, the memory to
//! save, and its word to the leader.
//!
//! Invariant: each is made from the state at the moment that it leaves, so none is queued.

use std::{mem, sync::Arc};

use muster_model::assignment::{Assignment, BackendRole, Standing, TaskReport};

use super::{Effect, Machine, Memory, Note, Tick, batch::Pace, phase::Phase};

/// Bounds the log entry that one report becomes.
const REPORTS_PER_BATCH_MAX: usize = 512;

impl Machine {
    pub(super) fn begin_batches(&mut self) {
        let (now, calm) = (self.cx.now.tick, self.starting.is_empty());
        if self.cx.network.begin(now, calm) {
            self.applying = self.generation();
            self.cx.effects.push(Effect::ApplyNetwork(Arc::new(self.local_view())));
        }
        if self.cx.disk.begin(now, calm) {
            self.cx.effects.push(Effect::Save(self.memory()));
        }
        if self.may_report() && self.reports.begin(now, calm) {
            self.report();
        }
    }

    pub(super) fn declare(&mut self) {
        if !self.cx.has_manager {
            return;
        }
        let leases = self.leased.iter().filter_map(|id| self.tasks.get(id)?.needed_lease());
        self.renewal.ask(self.cx.now.tick, leases);
        let lease_asked = self.renewal.asked.map(|Tick(at)| at).filter(|_| !self.leased.is_empty());
        let standing = Standing { in_force: self.in_force, lease_asked };
        if mem::replace(&mut self.declared, standing) != standing {
            self.cx.effects.push(Effect::Declare(standing));
        }
    }

    pub(super) fn may_report(&self) -> bool {
        self.cx.has_manager && self.first_apply.is_some_and(|t| self.cx.network.has_served(t))
    }

    fn report(&mut self) {
        let tasks = self.unsent.iter().filter_map(|id| self.tasks.get(id));
        let batch: Vec<TaskReport> = tasks
            .filter(|task| task.report_pace(&self.cx).is_some())
            .map(|task| TaskReport { task: task.id, status: task.status.clone() })
            .take(REPORTS_PER_BATCH_MAX)
            .collect();
        if batch.is_empty() {
            return self.reports.finish();
        }
        if batch.len() == REPORTS_PER_BATCH_MAX {
            self.reports.ask(Pace::Now, self.cx.now.tick);
        }
        for report in &batch {
            self.unsent.remove(&report.task);
            self.unconfirmed.insert(report.task);
        }
        self.cx.effects.push(Effect::Report(batch));
    }

    /// The assignment with the roles of this node's tasks as they are now. The leader's are
    /// a commit behind, and only its `Standby` says something that the node does not know.
    fn local_view(&self) -> Assignment {
        let mut view = Assignment::clone(&self.cx.assignment);
        for (id, assigned) in &self.cx.assignment.tasks {
            let Some((role, _)) = self.tasks.get(id).and_then(|task| task.role) else { continue };
            let backend = view.endpoints.get(&assigned.service).and_then(|e| e.backends.get(id));
            if backend.is_some_and(|backend| ![role, BackendRole::Standby].contains(&backend.role))
                && let Some(endpoint) = view.endpoints.get_mut(&assigned.service)
                && let Some(backend) = Arc::make_mut(endpoint).backends.get_mut(id)
            {
                backend.role = role;
            }
        }
        view
    }

    pub(super) fn memory(&self) -> Memory {
        let noted = self.tasks.values().filter(|t| t.listed && t.has_history());
        let notes = noted.map(|task| {
            let note = Note {
                status: task.status.clone(),
                reported: !self.unsent.contains(&task.id) && !self.unconfirmed.contains(&task.id),
                hooks_ran: matches!(&task.phase, Phase::Running(run) if run.hooks_ran()),
                fault: task.fault.clone(),
            };
            (task.id, note)
        });
        Memory { assignment: self.cx.assignment.clone(), notes: notes.collect() }
    }
}
