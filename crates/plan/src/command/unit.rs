//! What commands do for units alone, above all take them between fleet's three states.
//!
//! Invariant: a change of target makes no revision, and between loaded and launched no task,
//! unless a unit that is down is started anew.

use muster_model::{
    command::{Action, Outcome},
    id::ServiceId,
    refusal::{ObjectKind, Refusal},
    service::Service,
    spec::{Mode, ServiceSpec},
    task::Task,
    unit::UnitState,
    validate::{self, Problem},
};

use super::refuse_any;
use crate::{Pass, placement::filter, restart};

impl Pass<'_> {
    pub(super) fn set_target(
        &mut self,
        id: ServiceId,
        target: UnitState,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        let old = self.stored_service(id)?;
        let mut spec = ServiceSpec { target, ..ServiceSpec::clone(&old.spec) };
        refuse_any(validate::service(&spec))?;
        let revives = self.revive_unit(&old, &mut spec);
        self.amend(&old, spec, self.bindings_of(&old), out)?;
        if let Some(effect) = out.effects.last_mut().filter(|_| revives) {
            effect.action = Action::Roll;
        }
        Ok(())
    }

    /// Deploying or starting a broken or stopped unit again is how people say that they have
    /// mended the cause. Says whether it is started anew, for which `new` may be changed.
    pub(super) fn revive_unit(&mut self, old: &Service, new: &mut ServiceSpec) -> bool {
        let state = self.state.clone();
        let rollout = state.rollout(old.id);
        let is_repeated = new.is_unit() && old.spec.task == new.task;
        let is_held = rollout.is_some_and(|it| it.held_since().is_some());
        if !is_repeated || is_held || new.target != UnitState::Launched {
            return false;
        }
        let was_stopped = |task: &Task| task.status.unit.as_ref().is_some_and(|unit| unit.stopped);
        let is_down = |task: &Task| restart::is_broken(task) || was_stopped(task);
        let tasks = state.service_tasks(old.id);
        let down: Vec<_> =
            tasks.filter(|it| it.is_up() && it.revision == old.revision && is_down(it)).collect();
        if down.is_empty() {
            return false;
        }
        let is_rolling = rollout.is_some_and(|it| it.phase.is_active() || it.phase.is_paused());
        if new.mode != Mode::Global || is_rolling {
            new.task.force_update = new.task.force_update.wrapping_add(1);
            return true;
        }
        // A new revision would also restart it on the nodes where it is well.
        down.into_iter().for_each(|task| self.replace_task(task));
        true
    }

    /// A warning, if the unit's own rules leave it no node.
    pub(super) fn unsuited_unit(&self, spec: &ServiceSpec) -> Option<String> {
        if !spec.is_unit() || spec.target == UnitState::Inactive {
            return None;
        }
        let mut able = self.state.nodes().filter(|it| filter::missing_driver(spec, it).is_none());
        let lack = match able.next() {
            None => "no node runs systemd".to_owned(),
            Some(first) => {
                let unmet = filter::unmet_constraint(spec, first)?;
                able.try_for_each(|node| filter::unmet_constraint(spec, node).map(drop))?;
                format!("no node suits it; {} {unmet}", first.description.name)
            }
        };
        Some(format!("unit {}: {lack}", spec.name))
    }

    /// A warning, if it is a template and has instances with another file.
    pub(super) fn unreached_instances(&self, spec: &ServiceSpec) -> Option<String> {
        let (name, _) = spec.unit().filter(|(name, _)| name.is_template())?;
        let mut others =
            self.state.instances(&name).filter(|it| it.spec.task.unit != spec.task.unit);
        let first = &others.next()?.spec.name;
        let keep = match others.count() {
            0 => format!("its instance {first} keeps its own file"),
            more => format!("{first} and {more} more of its instances keep their own files"),
        };
        Some(format!("unit {name}: {keep}; deploy an instance by name to update it"))
    }
}

/// For a restart, which would seem to have worked.
pub(super) fn refuse_inactive(spec: &ServiceSpec) -> Result<(), Refusal> {
    let Some((name, _)) = spec.unit().filter(|_| spec.target == UnitState::Inactive) else {
        return Ok(());
    };
    let message = match name.is_template() {
        true => "a template never runs; restart its instances by name".to_owned(),
        false => format!("it is inactive; start it with `muster unit start {name}`"),
    };
    let (kind, name) = (ObjectKind::Service, name.to_string());
    refuse_any(vec![Problem { kind, name, field: "target", item: None, message }])
}
