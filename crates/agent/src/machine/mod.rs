//! The agent's decisions, as a state machine without I/O.
//!
//! Invariant: the generation that it holds never falls, and only an assignment from a
//! manager removes anything. It reads no clock and iterates only ordered maps, so the same
//! inputs give the same effects.

mod adopt;
mod assign;
mod batch;
mod clock;
mod conduct;
mod end;
mod lease;
mod message;
mod monitor;
mod outgoing;
mod phase;
mod restart;
mod run;
mod status;
mod stop;
mod task;
#[cfg(test)]
mod tests;
mod unit;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use muster_model::{
    assignment::{Assignment, BackendRole, Endpoint, Generation, Standing},
    id::TaskId,
    spec::ServiceSpec,
    time::Span,
};

use self::{
    adopt::Inheritance,
    batch::{Batch, Pace, Ticket},
    lease::Renewal,
    phase::Phase,
    task::Task,
};
pub use self::{
    clock::{Now, Tick},
    message::*,
};

/// How long an agent waits for a manager before it acts alone. What a starting one had saved
/// may be a moment behind the rules in force, and an election is no reason to restart in place.
const MANAGER_PATIENCE: Span = Span::from_secs(3);

#[derive(Debug)]
pub struct Machine {
    cx: Context,
    tasks: BTreeMap<TaskId, Task>,
    /// Present until a manager's first assignment has accounted for all of it.
    inheritance: Option<Inheritance>,
    /// When to stop waiting for that assignment.
    alone_at: Option<Tick>,
    deadlines: BTreeSet<(Tick, TaskId)>,
    /// The tasks that wait for a network apply, a save, or units that are being prepared.
    waiting: BTreeSet<TaskId>,
    starting: BTreeSet<TaskId>,
    reports: Batch,
    unsent: BTreeSet<TaskId>,
    unconfirmed: BTreeSet<TaskId>,
    /// The adopted tasks of which the leader still holds an earlier agent's word.
    arrears: BTreeSet<TaskId>,
    /// Reports wait for the first network apply, before which an adopted task that is
    /// ready could be taken for one that is not.
    first_apply: Option<Ticket>,
    /// The generations of the newest network apply, and of the newest that succeeded.
    applying: Generation,
    in_force: Generation,
    /// What the manager of this session has been told.
    declared: Standing,
    /// The tasks that run on a lease, or wait for one.
    leased: BTreeSet<TaskId>,
    renewal: Renewal,
}

/// What tasks share.
#[derive(Debug)]
struct Context {
    now: Now,
    assignment: Arc<Assignment>,
    has_manager: bool,
    /// Nothing is restarted in place before this.
    patient_until: Tick,
    network: Batch,
    /// How the latest apply went.
    network_outcome: Outcome,
    disk: Batch,
    /// No unit is loaded while there is one, so that all are loaded before any of them starts.
    preparing_units: BTreeSet<TaskId>,
    effects: Vec<Effect>,
}

impl Context {
    fn spec(&self, id: TaskId) -> Option<&ServiceSpec> {
        spec_of(&self.assignment, id)
    }

    fn endpoint(&self, id: TaskId) -> Option<&Endpoint> {
        Some(self.assignment.endpoints.get(&self.assignment.tasks.get(&id)?.service)?)
    }

    fn is_held(&self, id: TaskId) -> bool {
        self.assignment.held.contains(&id)
    }

    /// From other nodes. They hear of a task that the agent stops by itself through the leader.
    fn may_get_connections(&self, id: TaskId) -> bool {
        let role = self.endpoint(id).and_then(|it| it.backends.get(&id)).map(|it| it.role);
        self.is_held(id) || (self.has_manager && role == Some(BackendRole::Serving))
    }
}

fn spec_of(assignment: &Assignment, id: TaskId) -> Option<&ServiceSpec> {
    let task = assignment.tasks.get(&id)?;
    Some(&assignment.revisions.get(&(task.service, task.revision))?.spec)
}

impl Machine {
    pub fn new(memory: Option<Memory>, found: BTreeMap<TaskId, Found>, now: Now) -> Self {
        let alone_at = memory.is_some().then(|| now.tick + MANAGER_PATIENCE);
        let Memory { assignment, notes } = memory.unwrap_or_default();
        Self {
            cx: Context {
                now,
                assignment: assignment.clone(),
                has_manager: false,
                patient_until: now.tick,
                network: Batch::default(),
                network_outcome: Ok(()),
                disk: Batch::default(),
                preparing_units: BTreeSet::new(),
                effects: Vec::new(),
            },
            tasks: BTreeMap::new(),
            inheritance: Some(Inheritance { assignment, notes, found }),
            alone_at,
            deadlines: BTreeSet::new(),
            waiting: BTreeSet::new(),
            starting: BTreeSet::new(),
            reports: Batch::default(),
            unsent: BTreeSet::new(),
            unconfirmed: BTreeSet::new(),
            arrears: BTreeSet::new(),
            first_apply: None,
            applying: Generation::default(),
            in_force: Generation::default(),
            declared: Standing::default(),
            leased: BTreeSet::new(),
            renewal: Renewal::default(),
        }
    }

    pub fn handle(&mut self, input: Input, now: Now) -> Vec<Effect> {
        self.cx.now = now;
        let was_preparing_units = !self.cx.preparing_units.is_empty();
        match input {
            Input::Assigned(assignment) => self.assign(assignment),
            Input::Disconnected => {
                if mem::take(&mut self.cx.has_manager) {
                    self.cx.patient_until = now.tick + MANAGER_PATIENCE;
                }
                self.reports.finish();
                self.unsent.append(&mut self.unconfirmed);
                self.declared = Standing::default();
            }
            Input::Granted(grant) => {
                for id in self.leased.clone() {
                    self.update(id, |task, cx| task.take_grant(&grant, cx));
                }
            }
            Input::Reported => {
                self.reports.finish();
                mem::take(&mut self.unconfirmed).iter().for_each(|id| _ = self.arrears.remove(id));
                self.cx.disk.ask(Pace::Later, now.tick);
            }
            Input::NetworkApplied(outcome) => {
                self.cx.network.finish();
                match outcome {
                    Ok(()) => self.in_force = self.applying,
                    Err(_) => _ = self.cx.network.ask(Pace::Retry, now.tick),
                }
                self.cx.network_outcome = outcome;
                self.advance(self.waiting.clone());
            }
            Input::Saved => {
                self.cx.disk.finish();
                self.advance(self.waiting.clone());
            }
            Input::Task(id, event) => self.update(id, |task, cx| task.handle(event, cx)),
            Input::Deadline => {}
        }
        if was_preparing_units && self.cx.preparing_units.is_empty() {
            self.advance(self.waiting.clone());
        }
        if self.alone_at.take_if(|at| *at <= now.tick).is_some() {
            self.go_alone();
        }
        let due = self.deadlines.iter().take_while(|(at, _)| *at <= now.tick);
        self.advance(due.map(|(_, id)| *id).collect());
        self.begin_batches();
        self.declare();
        mem::take(&mut self.cx.effects)
    }

    /// When to send `Input::Deadline`, if no other input comes first.
    pub fn next_deadline(&self) -> Option<Tick> {
        let task = self.deadlines.first().map(|(at, _)| *at);
        let reports = self.reports.deadline().filter(|_| self.may_report());
        let batches = [self.cx.network.deadline(), self.cx.disk.deadline(), reports];
        let renewal = self.renewal.deadline().filter(|_| self.cx.has_manager);
        batches.into_iter().chain([task, self.alone_at, renewal]).flatten().min()
    }

    /// Whether the leader has stored what became of the node's tasks while it had no agent.
    pub fn has_caught_up(&self) -> bool {
        self.inheritance.is_none() && self.arrears.is_empty()
    }

    pub fn own_tasks(&self) -> OwnTasks {
        let statuses = self.tasks.iter().map(|(id, task)| (*id, task.status.clone()));
        OwnTasks { assignment: self.cx.assignment.clone(), statuses: statuses.collect() }
    }

    pub fn generation(&self) -> Generation {
        self.cx.assignment.generation
    }

    /// What has to be saved before the agent exits, if anything.
    pub fn unsaved(&self) -> Option<Memory> {
        (!self.cx.disk.is_idle()).then(|| self.memory())
    }

    fn advance(&mut self, ids: BTreeSet<TaskId>) {
        ids.into_iter().for_each(|id| self.update(id, |_, _| {}));
    }

    /// The one way to change a task: it is moved on, and filed where it can be found again.
    fn update(&mut self, id: TaskId, change: impl FnOnce(&mut Task, &mut Context)) {
        let (Some(task), cx) = (self.tasks.get_mut(&id), &mut self.cx) else { return };
        let before = task.status.clone();
        if let Some(at) = task.deadline() {
            self.deadlines.remove(&(at, id));
        }
        change(task, cx);
        task.advance(cx);

        if task.status != before && task.has_history() {
            cx.disk.ask(Pace::Later, cx.now.tick);
        }
        let is_unsent = task.listed && (task.status != before || self.unsent.contains(&id));
        if is_unsent && let Some(pace) = task.report_pace(cx) {
            self.reports.ask(pace, cx.now.tick);
        }
        if !task.listed {
            self.arrears.remove(&id);
        }
        let is_over = !task.listed && matches!(task.phase, Phase::Done);
        let is_leased = task.needed_lease().is_some();
        if is_leased && !self.leased.contains(&id) {
            self.renewal.hurry(cx.now.tick);
        }
        let is_waiting = !is_over && task.is_waiting(cx);
        let is_preparing_unit = task.stay.is_some() && matches!(task.phase, Phase::Preparing);
        for (set, belongs) in [
            (&mut self.leased, is_leased),
            (&mut self.unsent, is_unsent),
            (&mut self.waiting, is_waiting),
            (&mut cx.preparing_units, is_preparing_unit),
            (&mut self.starting, matches!(task.phase, Phase::Starting)),
        ] {
            if belongs {
                set.insert(id)
            } else {
                set.remove(&id)
            };
        }
        self.deadlines.extend(task.deadline().map(|at| (at, id)));
        if is_over {
            self.forget(id);
        }
    }

    fn forget(&mut self, id: TaskId) {
        self.tasks.remove(&id);
        if !self.cx.assignment.ended.contains(&id) {
            self.cx.effects.push(Effect::Task(id, Step::Remove));
        }
    }
}
