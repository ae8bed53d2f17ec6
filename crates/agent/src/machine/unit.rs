//! A task that is a systemd unit's stay on the node.
//!
//! Invariant: whatever becomes of the unit, the task ends only on the leader's word. A unit that
//! runs is ready only once one run of it has lasted, so one that keeps crashing never is.

use std::net::Ipv4Addr;

use muster_model::{time::Span, unit::UnitState};
use muster_systemd::{Health, Report};

use super::{
    Context,
    clock::Tick,
    message::{Effect, Step, Subject},
    phase::Phase,
    run::Run,
    task::Task,
};

/// systemd calls a plain service active before its program has so much as been found.
const STEADY_AFTER: Span = Span::from_millis(500);
const STEADY_AFTER_RESTART: Span = Span::from_secs(5);

/// Each look can become a write to the cluster's log, and a unit may crash ten times a second.
const LOOK_PAUSE_AFTER_RESTART: Span = Span::from_secs(1);

/// Checks find a unit in the network of the machine's init.
const SUBJECT: Subject = Subject { pid: 1, address: Ipv4Addr::LOCALHOST };

#[derive(Debug, Default)]
pub(super) struct Stay {
    /// The target that the driver has been given.
    told: Option<UnitState>,
    report: Option<Box<Report>>,
    /// When the present run will have lasted long enough; `None` once it has.
    steady_at: Option<Tick>,
    /// When to ask for the next report; `None` while that is under way.
    look_at: Option<Tick>,
}

impl Stay {
    /// For a unit that has just been loaded or adopted.
    pub fn begin(now: Tick) -> Self {
        Self { look_at: Some(now), ..Self::default() }
    }

    pub fn deadline(&self, run: &Run) -> Option<Tick> {
        let check = run.deadline().filter(|_| self.run().is_some());
        [self.steady_at, self.look_at, check].into_iter().flatten().min()
    }

    fn run(&self) -> Option<u64> {
        match self.report.as_ref()?.health {
            Health::Up { run } => Some(run),
            Health::Content | Health::Unsettled(_) | Health::Failed(_) => None,
        }
    }
}

impl Task {
    pub(super) fn hear_of_unit(&mut self, report: Box<Report>, cx: &mut Context) {
        let Some(stay) = &mut self.stay else { return };
        let now = cx.now.tick;
        let has_restarted = report.status.was_restarted();
        let status = Some(Box::new(report.status.clone()));
        match &mut self.phase {
            Phase::Running(checks) => {
                // An earlier agent has waited for this run already.
                let is_proven =
                    stay.report.is_none() && self.status.ready && self.status.unit == status;
                (self.status.pid, self.status.unit) = (report.pid, status);
                let before = stay.run();
                stay.report = Some(report);
                if stay.run() != before {
                    let wait = if has_restarted { STEADY_AFTER_RESTART } else { STEADY_AFTER };
                    stay.steady_at = stay.run().filter(|_| !is_proven).map(|_| now + wait);
                    *checks = Run::new(&self.conduct, true, is_proven, now);
                }
                let pause = if has_restarted { LOOK_PAUSE_AFTER_RESTART } else { Span::ZERO };
                stay.look_at = Some(now + pause);
            }
            phase if phase.is_stopping() => {
                (self.status.pid, self.status.unit) = (report.pid, status);
                self.ask(Step::Observe(Some(report)), cx);
            }
            _ => {}
        }
    }

    /// Does all that can be done now for a unit that is loaded and wanted.
    pub(super) fn tend_unit(&mut self, cx: &mut Context) {
        let (Some(stay), Phase::Running(checks)) = (&mut self.stay, &mut self.phase) else {
            return;
        };
        let (id, now) = (self.id, cx.now.tick);
        let target = cx.assignment.tasks.get(&id).map(|task| task.target.max(UnitState::Loaded));
        let mut ask = |step| cx.effects.push(Effect::Task(id, step));
        if let Some(target) = target.filter(|target| stay.told != Some(*target)) {
            stay.told = Some(target);
            ask(Step::Steer(target));
        }
        if stay.look_at.take_if(|at| *at <= now).is_some() {
            ask(Step::Observe(stay.report.clone()));
        }
        stay.steady_at.take_if(|at| *at <= now);
        // Until systemd has answered, an earlier agent's word stands.
        let Some(report) = &stay.report else { return };
        let (ready, complaint) = match &report.health {
            Health::Up { .. } => {
                let restarts = self.status.restarts_in_place;
                while let Some(step) = checks.next_step(&self.conduct, SUBJECT, restarts, now) {
                    ask(step);
                }
                (stay.steady_at.is_none() && checks.passes(), checks.complaint())
            }
            Health::Content => (true, None),
            Health::Unsettled(reason) | Health::Failed(reason) => (false, Some(reason.clone())),
        };
        self.say(complaint.filter(|_| !ready));
        self.show_ready(ready, cx);
    }

    /// Whether its unit has just been loaded, and systemd's first word on it is about to come.
    pub(super) fn awaits_word_of_unit(&self) -> bool {
        self.stay.is_some() && self.status.unit.is_none() && matches!(self.phase, Phase::Running(_))
    }

    /// Whether it must not start yet, because a unit that it may need is still being prepared.
    pub(super) fn awaits_other_units(&self, cx: &Context) -> bool {
        self.stay.is_some()
            && matches!(self.phase, Phase::Prepared { .. })
            && cx.preparing_units.iter().any(|other| *other != self.id)
    }
}
