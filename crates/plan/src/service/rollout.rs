//! Brings a service's slots to its current revision, a few at a time.
//!
//! Invariant: a rollout stops a ready task only if that leaves the floor ready, and
//! a rollback is never itself rolled back.

use std::sync::Arc;

use muster_model::{
    change::Change,
    rollout::{FailureCause, Rollout, RolloutFailure, RolloutPhase},
    service::{RevisionNumber, Service},
    spec::{FailureAction, UpdateConfig, UpdateOrder},
    state::{Activity, SlotGroup},
    task::Task,
    time::{Span, Timestamp},
};

use super::{Round, canary::may_start_first, pod, queue};
use crate::{Pass, progress};

/// How long a task with no check has to stay up before it is believed.
pub const PROBATION: Span = Span::from_secs(1);

/// Swarm's default for `monitor`.
const MONITOR_DEFAULT: Span = Span::from_secs(5);

/// How long after it is ready the end of a new task fails its step outright. With
/// settings that ask for no such thing, only a crash loop does.
pub fn monitor(config: &UpdateConfig) -> Option<Span> {
    let implied = (config.failure_action == FailureAction::Rollback).then_some(MONITOR_DEFAULT);
    config.monitor.filter(|monitor| *monitor > Span::ZERO).or(implied)
}

/// When a ready task will have stayed up for `monitor`, or for its probation.
pub fn trusted_at(task: &Task, monitor: Option<Span>) -> Option<Timestamp> {
    let probation = if task.status.checked { Span::ZERO } else { PROBATION };
    Some(task.first_ready? + monitor.filter(|monitor| *monitor > Span::ZERO).unwrap_or(probation))
}

/// With the time at which it passes. It does not run while a person decides.
pub fn deadline_of(service: &Service, rollout: &Rollout) -> Option<(Span, Timestamp)> {
    let deadline = service.spec.rollout.deadline.filter(|it| *it > Span::ZERO)?;
    let due = rollout.promoted.unwrap_or(rollout.started) + deadline;
    (rollout.phase == RolloutPhase::Updating).then_some((deadline, due))
}

impl Pass<'_> {
    /// Takes over from any rollout that is under way.
    pub(crate) fn start_rollout(
        &mut self,
        service: &Service,
        phase: RolloutPhase,
        failure: Option<RolloutFailure>,
        canaries: u32,
    ) {
        let slots = self.state.slots(service.id);
        let rollout = Rollout {
            number: self.state.rollout(service.id).map_or(1, |last| last.number + 1),
            phase,
            started: self.now,
            ordered: self.now,
            slots: slots.count(SlotGroup::Kept) - slots.count(SlotGroup::At(service.revision)),
            slots_failed: 0,
            proven: false,
            watch_until: self.now,
            failure,
            rollback_failure: None,
            canaries,
            promoted: None,
            queued: phase == RolloutPhase::Updating && queue::applies(service),
        };
        self.emit(Change::PutRollout { service: service.id, rollout: Arc::new(rollout) });
    }
}

impl Round<'_, '_> {
    /// The rollout, while it is replacing slots.
    pub fn rollout(&self) -> Option<&Arc<Rollout>> {
        self.pass.state.rollout(self.service.id).filter(|rollout| rollout.phase.is_active())
    }

    pub fn config(&self) -> &UpdateConfig {
        let spec = &self.service.spec;
        let back = self.rollout().is_some_and(|rollout| rollout.phase.is_rollback());
        if back { &spec.rollback } else { &spec.update }
    }

    pub(super) fn parallelism(&self) -> u32 {
        match self.config().parallelism {
            None => 1,
            Some(0) => u32::MAX,
            Some(slots) => slots,
        }
    }

    /// The slots that are meant to be ready.
    pub fn replicas(&self) -> u32 {
        self.slots().count(SlotGroup::Kept) - self.slots().count(SlotGroup::Finished)
    }

    /// The ready tasks that have to remain when one is stopped for its successor.
    pub fn floor(&self) -> u32 {
        match (self.service.spec.rollout.min_healthy, self.config().order) {
            (Some(floor), _) => floor.min(self.replicas()),
            (None, _) if pod::ignores_health(&self.service.spec) => 0,
            (None, UpdateOrder::StopFirst) => self.replicas().saturating_sub(self.parallelism()),
            (None, UpdateOrder::StartFirst) => self.replicas(),
        }
    }

    /// Also for canaries, and where `min_healthy` leaves no other way.
    pub fn starts_first(&self) -> bool {
        self.config().order == UpdateOrder::StartFirst
            || (self.floor() >= self.replicas().max(1) && may_start_first(&self.service.spec))
            || self.canaries_run_beside()
    }

    /// The revisions other than the current one that a slot is still at.
    pub fn outdated_revisions(&self) -> Vec<RevisionNumber> {
        let revisions = self.slots().groups().filter_map(|group| match group {
            SlotGroup::At(revision) if revision != self.service.revision => Some(revision),
            _ => None,
        });
        revisions.collect()
    }

    pub(super) fn advance_rollout(&mut self) {
        // Until every slot has been seen, the counts below mix this rollout with the last.
        if self.rollout().is_none() || self.whole || !self.has_budget() {
            return;
        }
        if queue::is_queued(&self.pass.state, self.service.id) {
            if queue::ahead(&self.pass.state, &self.service).is_some() {
                return;
            }
            let now = self.pass.now;
            self.edit_rollout(|rollout| (rollout.queued, rollout.started) = (false, now));
        }
        self.begin_steps();
        self.allow_for_the_clock();
        let Some(rollout) = self.rollout().cloned().filter(|_| !self.cut_short) else { return };
        let (now, back) = (self.pass.now, rollout.phase.is_rollback());
        if self.canaries_work() {
            if rollout.phase == RolloutPhase::Updating && now >= rollout.watch_until {
                self.enter(RolloutPhase::AwaitingPromotion);
            }
            return;
        }
        if self.slots().count(SlotGroup::Replacing) == 0 {
            if self.outdated_revisions().is_empty() {
                if now >= rollout.watch_until {
                    self.enter(if back {
                        RolloutPhase::RolledBack
                    } else {
                        RolloutPhase::Completed
                    });
                }
                return;
            } else if self.slots().count(SlotGroup::Resting) == 0 {
                // What is left are slots whose failures were tolerated.
                return self.pause();
            }
        }
        if let Some((deadline, _)) = self.deadline().filter(|(_, due)| now >= *due) {
            self.note_failure(match progress::stalled_step(&self.pass.state, self.service.id) {
                Some((task, doing)) => FailureCause::Stalled { deadline, task, doing },
                None => FailureCause::Deadline(deadline),
            });
            self.act_on_failure();
        }
    }

    /// A clock that is set back begins the deadline and the watch anew, and stretches neither.
    fn allow_for_the_clock(&mut self) {
        let now = self.pass.now;
        let watch_end = now + monitor(self.config()).unwrap_or_default().max(PROBATION);
        self.edit_rollout(|rollout| {
            rollout.started = rollout.started.min(now);
            rollout.promoted = rollout.promoted.map(|promoted| promoted.min(now));
            rollout.watch_until = rollout.watch_until.min(watch_end);
        });
    }

    /// A slot with nothing running loses nothing, so it goes at once. One that is not
    /// ready goes next, and past steps that wait at the floor, since they wait for it.
    /// Newer revisions go first, being those of updates that never completed.
    fn begin_steps(&mut self) {
        let slots = self.slots().clone();
        for activity in [Activity::Idle, Activity::Up, Activity::Serving] {
            let groups = self.outdated_revisions().into_iter().rev();
            for slot in groups.flat_map(|it| slots.group(SlotGroup::Replaceable(it, activity))) {
                let count = |group| self.slots().count(group);
                let in_flight = count(SlotGroup::Replacing) + count(SlotGroup::Resting);
                let counted = match activity {
                    Activity::Idle => 0,
                    Activity::Up => in_flight.saturating_sub(count(SlotGroup::AtFloor)),
                    Activity::Serving => in_flight,
                };
                if counted >= self.parallelism() || self.has_its_canaries() || !self.has_budget() {
                    break;
                }
                self.replace_slot(slot);
            }
        }
    }

    fn deadline(&self) -> Option<(Span, Timestamp)> {
        deadline_of(&self.service, self.rollout()?)
    }

    pub(super) fn rollout_due(&self) -> Option<Timestamp> {
        let rollout = self.rollout().filter(|rollout| !rollout.queued)?;
        if self.canaries_work() {
            return (rollout.phase == RolloutPhase::Updating).then_some(rollout.watch_until);
        }
        if self.slots().count(SlotGroup::Replacing) == 0 && self.outdated_revisions().is_empty() {
            return Some(rollout.watch_until);
        }
        self.deadline().map(|(_, due)| due)
    }

    /// Notes that a step has put a working task in its slot, which is to be watched until then.
    pub fn step_succeeded(&mut self, watch_until: Timestamp) {
        self.whole |= self.rollout().is_some_and(|rollout| !rollout.proven);
        self.edit_rollout(|rollout| {
            rollout.proven = true;
            rollout.watch_until = rollout.watch_until.max(watch_until);
        });
    }

    pub fn step_failed(&mut self, cause: FailureCause) {
        self.edit_rollout(|rollout| rollout.slots_failed += 1);
        self.note_failure(cause);
        let Some(rollout) = self.rollout() else { return };
        let ratio = rollout.slots_failed as f32 / rollout.slots.max(1) as f32;
        let config = self.config();
        let tolerated =
            ratio <= config.max_failure_ratio || config.failure_action == FailureAction::Continue;
        if !tolerated || rollout.is_on_trial() {
            self.act_on_failure();
        }
    }

    fn note_failure(&mut self, cause: FailureCause) {
        let at = self.pass.now;
        self.edit_rollout(|rollout| rollout.set_back(at, cause));
    }

    fn act_on_failure(&mut self) {
        let Some(rollout) = self.rollout().cloned() else { return };
        if !rollout.phase.is_rollback() {
            self.pass.call_off_queued(&self.service, &rollout);
        }
        let turns_back =
            !rollout.phase.is_rollback() && self.config().failure_action == FailureAction::Rollback;
        match turns_back.then(|| self.pass.restore_previous(&self.service)).flatten() {
            Some(restored) => {
                self.pass.start_rollout(
                    &restored,
                    RolloutPhase::RollingBack,
                    rollout.failure.clone(),
                    0,
                );
                self.gate = super::gate::awaited(&self.pass.state, &restored);
                (self.service, self.whole) = (restored, true);
            }
            None => self.pause(),
        }
    }

    fn pause(&mut self) {
        if let Some(phase) = self.rollout().map(|rollout| rollout.phase.paused()) {
            self.enter(phase);
        }
    }

    fn enter(&mut self, phase: RolloutPhase) {
        self.edit_rollout(|rollout| rollout.phase = phase);
        self.whole = true;
    }

    fn edit_rollout(&mut self, edit: impl FnOnce(&mut Rollout)) {
        let Some(old) = self.rollout() else { return };
        let mut rollout = Rollout::clone(old);
        edit(&mut rollout);
        if rollout != **old {
            self.pass
                .emit(Change::PutRollout { service: self.service.id, rollout: Arc::new(rollout) });
        }
    }
}
