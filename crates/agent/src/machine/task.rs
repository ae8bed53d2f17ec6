//! One task's way from its assignment to its end.
//!
//! Invariant: it starts, turns ready and gets its stop signal only once the network has been
//! applied with the role that goes with that, and it neither starts nor is signalled while the
//! leader holds it for other nodes. Its end is on disk before its traces are released or a
//! manager hears of it, so no later agent starts it again.

use std::net::Ipv4Addr;

use muster_model::{
    assignment::{BackendRole, NAME_TTL, START_HOLD_MAX, STOP_HOLD_MAX},
    id::TaskId,
    task::{DesiredState, TaskState, TaskStatus},
    time::Span,
};

use super::{
    Context,
    batch::{Pace, Ticket},
    clock::Tick,
    conduct::Conduct,
    end::End,
    message::{Effect, Errand, Event, Outcome, Process, Purpose, Step, Subject},
    phase::Phase,
    restart::Restarts,
    run::Run,
    unit::Stay,
};

/// An end is reported once the task's address and volumes are free for a successor, or
/// after this long: a hung unmount must not keep the task from being replaced.
const RELEASE_PATIENCE: Span = Span::from_millis(500);

/// The leader bounds a hold. The agent waits this much longer, for when no leader is left to.
const HOLD_ALLOWANCE: Span = Span::from_secs(2);

#[derive(Debug)]
pub(super) struct Task {
    pub id: TaskId,
    pub desired: DesiredState,
    /// Whether it is among the assignment's tasks. Only those are reported on.
    pub listed: bool,
    /// A task without one has no part in the node's rules and names.
    pub address: Option<Ipv4Addr>,
    pub conduct: Conduct,
    pub status: TaskStatus,
    pub phase: Phase,
    /// Why the agent stops it of its own accord.
    pub fault: Option<String>,
    pub restarts: Restarts,
    /// Its part in balancing, and the network apply that puts that in force.
    pub role: Option<(BackendRole, Ticket)>,
    /// The save that has to finish before its status is reported.
    pub saved_by: Ticket,
    pub leased_until: Option<Tick>,
    /// Present if it is a unit's.
    pub stay: Option<Stay>,
}

impl Task {
    pub fn want(&mut self, desired: DesiredState, cx: &mut Context) {
        let was_wanted = !self.is_unwanted();
        self.desired = self.desired.max(desired);
        if was_wanted && self.is_unwanted() && self.is_launching() {
            self.ask(Step::Cancel, cx);
        }
    }

    pub fn handle(&mut self, event: Event, cx: &mut Context) {
        let has_lapsed = self.has_lapsed(cx);
        match (event, &mut self.phase) {
            (Event::Progress(text), Phase::Preparing) => self.say(Some(text)),
            (Event::Remarked(remark), _) if !self.status.state.has_ended() => self.remark(remark),
            (Event::Moved(pid), Phase::Running(_)) => self.status.pid = pid,
            (Event::Prepared(Ok(image)), Phase::Preparing) => {
                self.conduct = Conduct::new(cx.spec(self.id), &image);
                self.say(None);
                let patient_until = Some(cx.now.tick + START_HOLD_MAX + HOLD_ALLOWANCE);
                let patient_until = patient_until.filter(|_| cx.is_held(self.id));
                self.phase = Phase::Prepared { patient_until };
            }
            (Event::Started(Err(_)), Phase::Starting) if has_lapsed => {
                self.end(End::lapsed(cx.now.wall), cx);
            }
            (Event::Prepared(Err(cause)), Phase::Preparing)
            | (Event::Started(Err(cause)), Phase::Starting) => self.reject(cause, cx),
            (Event::Started(Ok(process)), Phase::Starting) => {
                if self.status.state == TaskState::Running {
                    self.status.restarts_in_place = self.status.restarts_in_place.saturating_add(1);
                    self.restarts.count(&self.conduct, 1, cx.now.tick);
                }
                self.watch(process, false, cx);
            }
            (Event::HooksRan(errand, outcome) | Event::Checked(errand, outcome), _) => {
                self.hear(errand, outcome, cx);
            }
            (Event::Observed(Some(report)), _) => self.hear_of_unit(report, cx),
            (Event::Exited(exited), Phase::Running(_)) => {
                self.end(End::exited(exited, false, None), cx);
            }
            (Event::Exited(exited), phase) if phase.is_stopping() => {
                let fault = self.fault.take();
                self.end(End::exited(exited, true, fault), cx);
            }
            (Event::Released, Phase::Resting { released, .. }) => *released = true,
            (Event::Released, Phase::Releasing { .. }) => self.phase = Phase::Done,
            (
                Event::Progress(_)
                | Event::Remarked(_)
                | Event::Moved(_)
                | Event::Prepared(_)
                | Event::Started(_)
                | Event::Exited(_)
                | Event::Observed(None)
                | Event::Released,
                _,
            ) => {}
        }
    }

    /// Does all that can be done now. Safe to call at any time.
    pub fn advance(&mut self, cx: &mut Context) {
        self.route(cx);
        while let Some(next) = self.next_phase(cx) {
            self.phase = next;
            self.route(cx);
        }
    }

    fn next_phase(&mut self, cx: &mut Context) -> Option<Phase> {
        let now = cx.now;
        let unwanted = self.is_unwanted();
        let network = self.network(cx);
        if let Phase::Prepared { patient_until } | Phase::Draining { patient_until } =
            &mut self.phase
        {
            patient_until.take_if(|until| *until <= now.tick);
        }
        let must_wait = self.lacks_lease(cx) || self.awaits_other_units(cx);
        match &mut self.phase {
            Phase::New | Phase::Prepared { .. } if unwanted => {
                Some(self.close(End::shutdown(now.wall), cx))
            }
            Phase::New => {
                self.enter(TaskState::Preparing, now.wall);
                self.ask(Step::Prepare(cx.assignment.clone()), cx);
                Some(Phase::Preparing)
            }
            Phase::Prepared { .. } if self.desired == DesiredState::Ready => {
                self.enter(TaskState::Ready, now.wall);
                None
            }
            Phase::Prepared { patient_until: Some(_) } if cx.has_manager && cx.is_held(self.id) => {
                None
            }
            Phase::Prepared { .. } if must_wait => None,
            Phase::Prepared { .. } => Some(match network? {
                Ok(()) => {
                    if let Some(until) = self.leased_until {
                        self.ask(Step::BeginLease(until), cx);
                    }
                    self.enter(TaskState::Starting, now.wall);
                    self.ask(Step::Start(cx.assignment.clone()), cx);
                    Phase::Starting
                }
                Err(cause) => self.close(End::rejected(cause, now.wall), cx),
            }),
            Phase::Running(_) if unwanted || self.fault.is_some() => {
                self.show_ready(false, cx);
                Some(Phase::Draining {
                    patient_until: Some(now.tick + STOP_HOLD_MAX + HOLD_ALLOWANCE),
                })
            }
            Phase::Running(_) if self.stay.is_some() => {
                self.tend_unit(cx);
                None
            }
            Phase::Running(run) => {
                let restarts = self.status.restarts_in_place;
                let address = self.address.unwrap_or(Ipv4Addr::LOCALHOST);
                let subject = Subject { pid: self.status.pid.unwrap_or(0), address };
                while let Some(step) = run.next_step(&self.conduct, subject, restarts, now.tick) {
                    cx.effects.push(Effect::Task(self.id, step));
                }
                let ready = run.passes() && (self.status.ready || network == Some(Ok(())));
                let complaint = run.complaint().or(network.and_then(Result::err));
                self.say(complaint.filter(|_| !ready));
                self.show_ready(ready, cx);
                None
            }
            Phase::Draining { patient_until: Some(_) } if cx.may_get_connections(self.id) => None,
            // Rules that cannot be changed are no reason to keep a task running.
            Phase::Draining { .. } => network.map(|_| match self.may_be_remembered(cx) {
                true => Phase::Fading { until: now.tick + NAME_TTL },
                false => self.begin_stop(cx),
            }),
            Phase::Fading { until } if *until <= now.tick => Some(self.begin_stop(cx)),
            Phase::Signalled { retry_at } if *retry_at <= now.tick => {
                Some(self.signal(Span::ZERO, cx))
            }
            Phase::Resting { end, released: true, .. } if cx.has_manager || unwanted => {
                let end = end.clone();
                Some(self.close(end, cx))
            }
            Phase::Resting { until, released: true, .. } if *until <= now.tick => Some(Phase::New),
            Phase::Ending if cx.disk.has_served(self.saved_by) => {
                self.ask(Step::Release, cx);
                Some(Phase::Releasing { quiet_until: Some(now.tick + RELEASE_PATIENCE) })
            }
            Phase::Releasing { quiet_until: Some(until) } if *until <= now.tick => {
                Some(Phase::Releasing { quiet_until: None })
            }
            Phase::Preparing
            | Phase::Starting
            | Phase::Fading { .. }
            | Phase::PreStop { .. }
            | Phase::Signalled { .. }
            | Phase::Resting { .. }
            | Phase::Ending
            | Phase::Releasing { .. }
            | Phase::Done => None,
        }
    }

    pub fn deadline(&self) -> Option<Tick> {
        match &self.phase {
            Phase::Running(run) => match &self.stay {
                Some(stay) => stay.deadline(run),
                None => run.deadline(),
            },
            Phase::Prepared { patient_until } | Phase::Draining { patient_until } => *patient_until,
            Phase::Fading { until } => Some(*until),
            Phase::Signalled { retry_at } => Some(*retry_at),
            Phase::Resting { until, released, .. } => released.then_some(*until),
            Phase::Releasing { quiet_until } => *quiet_until,
            Phase::New
            | Phase::Preparing
            | Phase::Starting
            | Phase::PreStop { .. }
            | Phase::Ending
            | Phase::Done => None,
        }
    }

    /// Whether the end of a network apply, of a save or of units' preparation may let it go on.
    pub fn is_waiting(&self, cx: &Context) -> bool {
        matches!(self.phase, Phase::Draining { .. })
            || self.awaits_other_units(cx)
            || self.network(cx) != Some(Ok(()))
            || !cx.disk.has_served(self.saved_by)
    }

    /// Takes up a living process, just started or adopted.
    pub fn watch(&mut self, process: Process, hooks_ran: bool, cx: &mut Context) {
        self.enter(TaskState::Running, process.started);
        match &mut self.stay {
            Some(stay) => *stay = Stay::begin(cx.now.tick),
            None => self.status.pid = Some(process.pid).filter(|pid| *pid != 0),
        }
        self.status.started = Some(process.started);
        self.status.checked = self.conduct.is_checked();
        self.ask(Step::Watch, cx);
        let run = Run::new(&self.conduct, hooks_ran, self.status.ready, cx.now.tick);
        self.phase = Phase::Running(run);
    }

    pub fn end(&mut self, end: End, cx: &mut Context) {
        self.phase = self.close(end, cx);
    }

    /// Ends the task, unless it falls to the agent to restart it.
    fn close(&mut self, mut end: End, cx: &mut Context) -> Phase {
        let has_run = self.status.state == TaskState::Running;
        if has_run && end.state == TaskState::Rejected {
            end.state = TaskState::Failed;
        }
        (self.status.pid, self.status.unit) = (None, None);
        self.show_ready(false, cx);
        self.say(end.message.clone());
        if has_run
            && !cx.has_manager
            && self.conduct.lease.is_none()
            && !self.is_unwanted()
            && let Some(until) = self.restarts.next(&self.conduct, end.state, cx.now.tick)
        {
            self.ask(Step::Release, cx);
            return Phase::Resting { end, until: until.max(cx.patient_until), released: false };
        }
        self.enter(end.state, end.at);
        self.status.exit = end.exit;
        self.save_first(cx);
        Phase::Ending
    }

    fn reject(&mut self, cause: String, cx: &mut Context) {
        let at = cx.now.wall;
        self.end(if self.is_unwanted() { End::shutdown(at) } else { End::rejected(cause, at) }, cx);
    }

    fn hear(&mut self, errand: Errand, outcome: Outcome, cx: &mut Context) {
        if errand.restarts != self.status.restarts_in_place {
            return;
        }
        match (&mut self.phase, errand.purpose) {
            // A hook that fails is no reason to keep a task running.
            (Phase::PreStop { kill_at }, Purpose::PreStop) => {
                let grace = kill_at.since(cx.now.tick);
                self.phase = self.signal(grace, cx);
            }
            (Phase::Running(run), purpose) => {
                self.fault = run.record(&self.conduct, purpose, outcome, cx.now.tick).err();
                if self.fault.is_some() {
                    self.say(self.fault.clone());
                }
            }
            _ => {}
        }
    }

    /// Asks for the network to be applied if its part in it has changed.
    fn route(&mut self, cx: &mut Context) {
        let wanted = self.desired == DesiredState::Running && self.fault.is_none();
        let (role, pace) = match &self.phase {
            _ if !wanted || self.status.state.has_ended() => (BackendRole::Standby, Pace::Now),
            Phase::Running(run) if run.passes() => (BackendRole::Serving, Pace::Soon),
            _ => (BackendRole::NotReady, Pace::Now),
        };
        if self.address.is_some() && self.role.is_none_or(|(held, _)| held != role) {
            self.role = Some((role, cx.network.ask(pace, cx.now.tick)));
        }
    }

    /// Whether its role is in force; `None` until that has been tried.
    fn network(&self, cx: &Context) -> Option<Outcome> {
        let Some((_, ticket)) = self.role else { return Some(Ok(())) };
        cx.network.has_served(ticket).then(|| cx.network_outcome.clone())
    }

    pub fn ask(&self, step: Step, cx: &mut Context) {
        cx.effects.push(Effect::Task(self.id, step));
    }

    /// Whether it has started or ended.
    pub fn has_history(&self) -> bool {
        self.status.state >= TaskState::Running
    }

    pub fn is_unwanted(&self) -> bool {
        self.desired >= DesiredState::Shutdown
    }

    fn is_launching(&self) -> bool {
        matches!(self.phase, Phase::Preparing | Phase::Starting)
    }
}
