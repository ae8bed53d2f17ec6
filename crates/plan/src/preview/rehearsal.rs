//! Plays a deploy forward, standing in for the nodes and the clock.
//!
//! Every task that is told to start does so and gets ready, all at one pace; a job's task
//! succeeds; whatever else runs stays as it is. Invariant: the work is bounded by the effort, and
//! goes only to the deploy's services, those that they wait for, and those that it sets moving.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    assignment::TaskReport,
    change::Change,
    command::{Command, Deployment, Outcome},
    id::{NodeId, ServiceId, TaskId},
    refusal::Refusal,
    rollout::{FailureCause, RolloutAction, RolloutPhase},
    spec::{DependencyCondition, HealthTest, RestartCondition, ServiceSpec},
    state::{Activity, SlotGroup, State},
    task::{DesiredState, Exit, Slot, Task, TaskState, TaskStatus},
    time::{Span, Timestamp},
};
use rand::{SeedableRng, rngs::StdRng};

use super::{Effort, service_of};
use crate::{Pass, placement::filter};

/// Ranking this many nodes costs about as much as one change.
const NODES_PER_CHANGE: usize = 8;

pub struct Rehearsal {
    pub state: State,
    pub now: Timestamp,
    pub logs: BTreeMap<ServiceId, Log>,
    /// Whether the effort ran out first.
    pub cut_short: bool,
    /// The services that the deploy names.
    named: BTreeSet<ServiceId>,
    rng: StdRng,
    effort_left: usize,
    nodes: usize,
    timers: BTreeMap<ServiceId, Timestamp>,
    /// The tasks whose nodes may have something to say.
    stirring: BTreeSet<TaskId>,
    /// Counts the rounds of reports and timers.
    beat: u32,
    /// Set once two things were under way of which either may really come first.
    racing: bool,
}

/// What happened to one service.
#[derive(Default)]
pub struct Log {
    pub slots: BTreeMap<Slot, Mark>,
    /// The state just before its rollout ran out of time. What came after is not logged.
    pub overdue: Option<(Span, State)>,
    /// The beat at which its canaries were promoted.
    pub promoted: Option<u32>,
}

/// When a slot was set moving.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub beat: u32,
    pub got_task: bool,
    /// Its node was chosen while `racing`.
    pub raced: bool,
}

impl Rehearsal {
    pub fn begin(
        state: &State,
        deployment: Deployment,
        now: Timestamp,
        effort: Effort,
    ) -> Result<(Self, Outcome), Refusal> {
        let mut rehearsal = Self {
            state: state.clone(),
            now,
            logs: BTreeMap::new(),
            cut_short: false,
            named: BTreeSet::new(),
            // Real ids are drawn from entropy, so these meet none of them.
            rng: StdRng::seed_from_u64(state.sequence()),
            effort_left: effort.0,
            nodes: state.node_count(),
            timers: BTreeMap::new(),
            stirring: BTreeSet::new(),
            beat: 0,
            racing: false,
        };
        let outcome = rehearsal.pass(|pass| pass.command(Command::Deploy(Box::new(deployment))))?;
        rehearsal.named = outcome.effects.iter().filter_map(service_of).collect();
        rehearsal.take_up_what_is_under_way();
        Ok((rehearsal, outcome))
    }

    /// The services that the deploy does not name and whose tasks it moves, by name.
    pub fn bystanders(&self) -> impl Iterator<Item = ServiceId> {
        let moved =
            self.logs.iter().filter(|(id, log)| !self.named.contains(id) && !log.slots.is_empty());
        let mut services: Vec<_> = moved.map(|(id, _)| *id).collect();
        services.sort_by_key(|id| self.state.service_name(*id));
        services.into_iter()
    }

    fn take_up_what_is_under_way(&mut self) {
        let state = self.state.clone();
        let (mut seen, mut queue) = (self.named.clone(), Vec::from_iter(self.named.clone()));
        while let Some(id) = queue.pop() {
            let spec = state.service(id).map(|service| &*service.spec);
            let awaited = spec.into_iter().flat_map(|spec| spec.depends_on.keys());
            let awaited = awaited.filter_map(|name| state.service_named(name.as_str()));
            queue.extend(awaited.map(|it| it.id).filter(|id| seen.insert(*id)));

            let (slots, ends) = (state.slots(id), spec.is_some_and(|it| runs_once(&state, it)));
            let restless = slots.groups().filter(|group| match group {
                SlotGroup::Doing(_, activity) => ends || *activity != Activity::Serving,
                group => matches!(group, SlotGroup::Unsettled | SlotGroup::Stopping),
            });
            let views = restless.flat_map(|it| slots.group(it)).filter_map(|it| slots.get(it));
            self.stirring.extend(views.flat_map(|view| &view.tasks).map(|task| task.id));
            let rolls = state.rollout(id).is_some_and(|rollout| rollout.phase.is_active());
            if (rolls || slots.due().next().is_some()) && !self.logs.contains_key(&id) {
                self.timers.insert(id, self.now);
            }
        }
    }

    /// Until nothing more would happen by itself.
    pub fn play(&mut self) {
        loop {
            let reports = self.reports();
            let next = self.timers.values().min().copied();
            if reports.is_empty() && next.is_none() {
                if self.promote() {
                    continue;
                }
                return;
            }
            if self.effort_left == 0 {
                self.cut_short = true;
                return;
            }
            // What is due already belongs to the beat that left it.
            if next.is_some_and(|next| next <= self.now) {
                self.stirring.extend(reports.iter().map(|(_, report)| report.task));
                self.pass(|_| ());
                continue;
            }
            self.beat += 1;
            self.racing = self.racing || self.is_race(&reports);
            self.now = next.filter(|_| reports.is_empty()).unwrap_or(self.now);
            self.pass(|pass| {
                reports.into_iter().for_each(|(node, report)| pass.reports(node, vec![report]));
            });
        }
    }

    /// Does what a person would with the first service whose canaries work, if there is one.
    fn promote(&mut self) -> bool {
        let waits = |id: &ServiceId| {
            self.state.rollout(*id).is_some_and(|it| it.phase == RolloutPhase::AwaitingPromotion)
                && self.logs.get(id).is_none_or(|log| log.promoted.is_none())
        };
        let waiting = self.named.iter().copied().filter(waits);
        let Some(service) = waiting.min_by_key(|id| self.state.service_name(*id)) else {
            return false;
        };
        self.beat += 1;
        self.logs.entry(service).or_default().promoted = Some(self.beat);
        // The planner has no cause to refuse, and the slots would then show as not reached.
        drop(self.pass(|pass| {
            pass.command(Command::Rollout { service, action: RolloutAction::Promote })
        }));
        true
    }

    /// Whether the service was not at rest when the effort ran out.
    pub fn is_under_way(&self, id: ServiceId) -> bool {
        let slots = self.state.slots(id);
        self.timers.contains_key(&id) || slots.total().serving < slots.total().unended
    }

    fn reports(&mut self) -> Vec<(NodeId, TaskReport)> {
        let stirring = std::mem::take(&mut self.stirring);
        let tasks = stirring.into_iter().filter_map(|id| self.state.task(id));
        let reports = tasks.filter_map(|task| {
            let node = task.node.filter(|node| !filter::is_down(&self.state, *node))?;
            let status = next_status(&self.state, task, self.now)?;
            Some((node, TaskReport { task: task.id, status }))
        });
        reports.collect()
    }

    /// Whether more than one slot is waiting for its node or for a time.
    fn is_race(&self, reports: &[(NodeId, TaskReport)]) -> bool {
        let tasks = reports.iter().filter_map(|(_, report)| self.state.task(report.task));
        let timed = self
            .timers
            .keys()
            .flat_map(|id| self.state.slots(*id).due().take(2).map(move |(_, slot)| (*id, slot)));
        let mut moving = tasks.map(|task| (task.service, task.slot)).chain(timed);
        moving.next().is_some_and(|first| moving.any(|other| other != first))
    }

    fn pass<T>(&mut self, input: impl FnOnce(&mut Pass) -> T) -> T {
        let mut pass = Pass::new(self.state.clone(), self.now, &mut self.rng);
        pass.wake(self.timers.iter().filter(|(_, due)| **due <= self.now).map(|(id, _)| *id));
        let result = input(&mut pass);
        let planned = pass.finish();
        let before = std::mem::replace(&mut self.state, planned.state);
        for (id, due) in planned.wake {
            // A schedule's runs are not the deploy's doing, and have no end.
            let unscheduled = self.state.service(id).is_none_or(|it| it.spec.schedule.is_none());
            self.timers.remove(&id);
            self.timers.extend(due.filter(|_| unscheduled).map(|due| (id, due)));
            self.note_deadline(id, &before);
        }
        self.timers.extend(planned.unfinished.into_iter().map(|id| (id, self.now)));
        let placing: BTreeSet<_> = planned.changes.iter().filter_map(|it| self.note(it)).collect();
        let rankings = placing.len() + self.state.unplaced_services().count();
        let cost = 1 + planned.changes.len() + rankings * self.nodes / NODES_PER_CHANGE;
        self.effort_left = self.effort_left.saturating_sub(cost);
        result
    }

    fn note_deadline(&mut self, id: ServiceId, before: &State) {
        let log = self.logs.entry(id).or_default();
        let failure = |state: &State| state.rollout(id)?.failure.clone();
        if log.overdue.is_none()
            && let Some(new) =
                failure(&self.state).filter(|new| failure(before).as_ref() != Some(new))
            && let FailureCause::Deadline(deadline) | FailureCause::Stalled { deadline, .. } =
                new.cause
        {
            log.overdue = Some((deadline, before.clone()));
        }
    }

    /// Gives the service if the change chose a node for it.
    fn note(&mut self, change: &Change) -> Option<ServiceId> {
        let (id, is_new, placed) = match change {
            Change::PutTask(task) => (task.id, true, task.node.is_some()),
            Change::PlaceTask { task, .. } => (*task, false, true),
            Change::DirectTask { task, .. } => (*task, false, false),
            Change::ReportTask { task, .. } => {
                self.stirring.insert(*task);
                return None;
            }
            _ => return None,
        };
        self.stirring.insert(id);
        let task = self.state.task(id)?;
        let is_stopped = !task.is_wanted() && !task.has_ended();
        let log = self.logs.entry(task.service).or_default();
        if log.overdue.is_none() && (is_new || placed || is_stopped) {
            let mark =
                log.slots.entry(task.slot).or_insert(Mark { beat: self.beat, ..Mark::default() });
            // A job's slot is emptied at once, and runs again when its turn comes.
            if is_new && !std::mem::replace(&mut mark.got_task, true) {
                mark.beat = self.beat;
            }
            mark.raced |= self.racing && (is_new || placed) && self.nodes > 1;
        }
        placed.then_some(task.service)
    }
}

/// What the task's node would say next.
fn next_status(state: &State, task: &Task, now: Timestamp) -> Option<TaskStatus> {
    let spec = &state.revision_of(task)?.spec;
    let current = state.service(task.service).is_some_and(|it| it.revision == task.revision);
    let next = match (task.desired, task.status.state) {
        _ if task.has_ended() => return None,
        (DesiredState::Shutdown | DesiredState::Remove, _) => TaskState::Shutdown,
        (_, TaskState::Assigned | TaskState::Preparing) => TaskState::Ready,
        (DesiredState::Ready, _) => return None,
        (_, TaskState::Running) if runs_once(state, spec) => TaskState::Complete,
        // An old task that is not ready may be what the deploy is meant to mend.
        (_, TaskState::Running) if task.status.ready || !current => return None,
        _ => TaskState::Running,
    };
    let health = spec.task.health.test.as_ref().is_some_and(|it| *it != HealthTest::Disabled);
    Some(TaskStatus {
        state: next,
        since: now,
        ready: next == TaskState::Running,
        checked: health
            || spec.task.readiness.is_some()
            || spec.pod().is_some_and(|pod| pod.manifest.status.is_some()),
        started: task.status.started.or((next == TaskState::Running).then_some(now)),
        exit: (next == TaskState::Complete).then_some(Exit::SUCCESS),
        ..TaskStatus::default()
    })
}

/// Whether it is a job, or another service expects it to end.
fn runs_once(state: &State, spec: &ServiceSpec) -> bool {
    let expected_to_end = || {
        let dependents = state.dependents(&spec.name).filter_map(|id| state.service(id));
        (dependents.filter_map(|other| other.spec.depends_on.get(&spec.name)))
            .any(|it| it.condition == DependencyCondition::CompletedSuccessfully)
    };
    spec.mode.is_job()
        || (spec.task.restart.condition != RestartCondition::Any && expected_to_end())
}
