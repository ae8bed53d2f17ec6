//! A model of systemd. A task's process stands for its unit's being loaded.
//!
//! Invariant: what a unit does follows from its release and the time since it was started, so it
//! goes on while no daemon runs.

use std::time::Duration;

use muster_agent::machine::Event as News;
use muster_model::{
    id::TaskId,
    unit::{UnitState, UnitStatus},
};
use muster_systemd::{Health, Report};

use crate::{
    daemon::Duty,
    driver::{Container, Work},
    registry::Release,
    world::World,
};

/// After this, a unit that is left alone stays as it is.
pub const SETTLES: Duration = Duration::from_secs(4);

const LOOK_PERIOD: Duration = Duration::from_millis(250);

/// The last target that a loaded unit was given.
#[derive(Clone, Copy)]
pub struct Steered {
    pub target: UnitState,
    pub since: Duration,
}

/// `None` unless the unit is loaded and has been given a target.
pub fn report(container: &Container, now: Duration) -> Option<Report> {
    let (live, file) = (container.process.as_ref()?, container.revision.spec.task.unit.as_ref()?);
    let Steered { target, since } = live.steered?;
    let run = |restarts| Health::Up { run: since.as_nanos() as u64 + restarts };
    let millis = (now - since).as_millis();
    let (active, sub, restarts, health) = match (container.image.release, millis) {
        _ if target != UnitState::Launched => ("inactive", "dead", 0, Health::Content),
        (_, ..200) => ("activating", "start", 0, Health::Unsettled("is starting".to_owned())),
        (Release::Finishes, _) => ("inactive", "dead", 0, Health::Content),
        (Release::Crashes, 1000..) => ("failed", "failed", 0, Health::Failed("crashed".to_owned())),
        (Release::CrashesLate, 3000..) => ("active", "running", 1, run(1)),
        _ => ("active", "running", 0, run(0)),
    };
    let [load, active, sub] = ["loaded", active, sub].map(String::from);
    let (hash, failed) = (file.hash(), matches!(health, Health::Failed(_)));
    let status = UnitStatus { target, load, active, sub, hash, restarts, failed, stopped: false };
    Some(Report { status, pid: None, health })
}

impl World {
    pub fn steer(&mut self, host: usize, task: TaskId, target: UnitState) {
        let container = self.hosts[host].containers.get_mut(&task);
        if let Some(live) = container.and_then(|container| container.process.as_mut())
            && live.steered.is_none_or(|last| last.target != target)
        {
            live.steered = Some(Steered { target, since: self.now });
        }
        self.post(host, Duration::ZERO, Duty::Work(task, Work::Look));
    }

    /// Answers whoever waits for the unit to be other than they know it.
    pub fn look(&mut self, host: usize, task: TaskId) {
        let (now, container) = (self.now, self.hosts[host].containers.get(&task));
        let steered = container.and_then(|it| it.process.as_ref()?.steered);
        let Some(seen) = container.and_then(|it| report(it, now)).map(Box::new) else { return };
        let known = &mut self.held(host, task).known;
        if known.take_if(|known| known.as_ref() != Some(&seen)).is_some() {
            self.inform(host, task, News::Observed(Some(seen)));
        } else if known.is_some() && steered.is_some_and(|it| now < it.since + SETTLES) {
            self.post(host, LOOK_PERIOD, Duty::Work(task, Work::Look));
        }
    }
}
