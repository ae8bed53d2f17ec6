//! What people do to a rollout: pause, resume, promote, abort and undo.
//!
//! Invariant: going back restores a stored spec and revision, and looks up no tag or name anew.
//! Only `resume`, going back or a new spec for its tasks ends a pause that a person asked for.

use std::sync::Arc;

use muster_model::{
    change::Change,
    command::{Action, Outcome},
    id::ServiceId,
    refusal::{ObjectKind, Refusal},
    rollout::{FailureCause, Obstacle, Rollout, RolloutAction, RolloutFailure, RolloutPhase},
    service::{Previous, RevisionNumber, Service},
    spec::ServiceSpec,
    time::Timestamp,
};

use super::{endpoint::Reserved, service_effect};
use crate::Pass;

impl Pass<'_> {
    pub(super) fn steer_rollout(
        &mut self,
        id: ServiceId,
        action: RolloutAction,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        use RolloutPhase::*;
        let (service, now) = (self.lasting_service(id)?, self.now);
        let rollout = self.state.rollout(id).cloned();
        let on_trial = rollout.as_ref().is_some_and(|rollout| rollout.is_on_trial());
        let promoted = rollout.as_ref().is_some_and(|rollout| rollout.promoted.is_some());
        let refuse = |obstacle| Err(obstructed(&service, obstacle));
        let effect = match (action, rollout.map(|rollout| rollout.phase)) {
            (RolloutAction::Undo { to }, _) => self.undo(&service, to)?,
            (RolloutAction::Abort, Some(Updating | AwaitingPromotion | Paused)) => {
                self.undo(&service, None)?
            }
            (RolloutAction::Pause, Some(Updating | RollingBack)) => {
                self.hold_rollout(id, now);
                Action::Update
            }
            (RolloutAction::Resume, Some(Paused | RollbackPaused)) => {
                self.resume(&service);
                self.retry_slots(&service);
                Action::Roll
            }
            (RolloutAction::Promote, Some(AwaitingPromotion)) => {
                self.amend_rollout(id, |it| (it.phase, it.promoted) = (Updating, Some(now)));
                Action::Roll
            }
            (RolloutAction::Abort, Some(RollingBack | RolledBack))
            | (RolloutAction::Pause, Some(AwaitingPromotion | Paused | RollbackPaused))
            | (RolloutAction::Resume, Some(Updating | AwaitingPromotion | RollingBack)) => {
                Action::Unchanged
            }
            (RolloutAction::Promote, Some(Updating | Completed)) if promoted => Action::Unchanged,
            (RolloutAction::Promote, Some(Updating)) if on_trial => {
                return refuse(Obstacle::CanariesUnproven);
            }
            (RolloutAction::Promote, Some(Paused)) => return refuse(Obstacle::Paused),
            (RolloutAction::Promote, _) => return refuse(Obstacle::NoCanary),
            (RolloutAction::Abort, Some(RollbackPaused)) => {
                return refuse(Obstacle::RollbackPaused);
            }
            (_, None | Some(Completed | RolledBack)) => return refuse(Obstacle::NoneUnderWay),
        };
        out.effects.push(service_effect(effect, &service));
        Ok(())
    }

    /// Pauses it in the name of a person, who asked for that at `since`.
    pub(super) fn hold_rollout(&mut self, service: ServiceId, since: Timestamp) {
        let now = self.now;
        self.amend_rollout(service, |rollout| {
            rollout.phase = rollout.phase.paused();
            rollout.set_back(now, FailureCause::Paused { since });
        });
    }

    /// Lets a paused rollout go on in its direction, with its failures and deadline counted anew.
    pub(super) fn resume(&mut self, service: &Service) {
        let Some(paused) = self.state.rollout(service.id).cloned() else { return };
        match paused.phase {
            RolloutPhase::Paused => {
                let canaries = if paused.is_on_trial() { paused.canaries } else { 0 };
                self.start_rollout(service, RolloutPhase::Updating, None, canaries);
            }
            RolloutPhase::RollbackPaused => {
                self.start_rollout(service, RolloutPhase::RollingBack, paused.failure.clone(), 0);
            }
            _ => {}
        }
    }

    /// Whether a person holds the service's rollout. The deploy that asks has then failed to
    /// bring its spec about, and its wait is to say so.
    pub(super) fn runs_into_hold(&mut self, service: &Service, out: &mut Outcome) -> bool {
        let Some(since) = self.state.rollout(service.id).and_then(|it| it.held_since()) else {
            return false;
        };
        let (now, name) = (self.now, &service.spec.name);
        self.amend_rollout(service.id, |it| it.set_back(now, FailureCause::Paused { since }));
        out.warnings.push(format!(
            "service {name}: its rollout stays paused until `muster rollout resume {name}`"
        ));
        true
    }

    fn amend_rollout(&mut self, service: ServiceId, edit: impl FnOnce(&mut Rollout)) {
        let Some(mut rollout) = self.state.rollout(service).cloned() else { return };
        edit(Arc::make_mut(&mut rollout));
        self.emit(Change::PutRollout { service, rollout });
    }

    /// A revision is gone back to with the present number of replicas, since scaling makes none.
    fn undo(&mut self, service: &Service, to: Option<RevisionNumber>) -> Result<Action, Refusal> {
        if to == Some(service.revision) {
            return Ok(Action::Unchanged);
        }
        let previous = service.previous.clone().filter(|it| to.is_none_or(|to| to == it.revision));
        let target = match (previous, to) {
            (Some(previous), _) => previous,
            (None, None) => return Err(obstructed(service, Obstacle::NoPrevious)),
            (None, Some(to)) => {
                let kept = self.state.revision(service.id, to);
                let kept = kept.ok_or_else(|| obstructed(service, Obstacle::NoRevision(to)))?;
                let spec =
                    ServiceSpec { mode: service.spec.mode, ..ServiceSpec::clone(&kept.spec) };
                Previous { spec: Arc::new(spec), revision: to }
            }
        };
        let previous = match target.revision == service.revision {
            true => Some(Previous { spec: service.spec.clone(), revision: service.revision }),
            false => self.last_good(service, target.revision),
        };
        let restored = self.restore(service, target, previous)?;
        if !restored.spec.mode.is_job() {
            let undone = RolloutFailure { at: self.now, cause: FailureCause::Undone };
            self.start_rollout(&restored, RolloutPhase::RollingBack, Some(undone), 0);
        }
        Ok(Action::Roll)
    }

    /// Puts the earlier spec back. `None` if there is none, if what it needs is gone or taken, or
    /// if it is a pod that is no longer trusted.
    pub(crate) fn restore_previous(&mut self, service: &Service) -> Option<Arc<Service>> {
        let previous = service.previous.clone()?;
        previous.spec.pod().map_or(Ok(()), |pod| self.admit(pod)).ok()?;
        self.attempt(|pass| pass.restore(service, previous, None)).ok()
    }

    fn restore(
        &mut self,
        service: &Service,
        Previous { mut spec, revision }: Previous,
        previous: Option<Previous>,
    ) -> Result<Arc<Service>, Refusal> {
        self.check_intact(service.id, revision).map_err(|it| obstructed(service, it))?;
        // Going back changes a unit's file, and not whether it runs.
        if spec.target != service.spec.target {
            Arc::make_mut(&mut spec).target = service.spec.target;
        }
        // It changes a pod's manifest, and not its nodes: leaving one deletes its home there.
        if spec.is_pod() {
            spec = Arc::new(ServiceSpec {
                task: spec.task.clone(),
                ..ServiceSpec::clone(&service.spec)
            });
        }
        let mut service = Service { revision, previous, updated: self.now, ..service.clone() };
        self.respecify(&mut service, spec.clone(), &Reserved::by([&*spec]))?;
        let service = Arc::new(service);
        self.emit(Change::PutService(service.clone()));
        self.check_conflicts(std::slice::from_ref(&service)).map(|()| service)
    }

    /// Whether everything that the revision is bound to still exists.
    pub(crate) fn check_intact(
        &self,
        service: ServiceId,
        revision: RevisionNumber,
    ) -> Result<(), Obstacle> {
        let state = &self.state;
        let bindings =
            &state.revision(service, revision).ok_or(Obstacle::NoRevision(revision))?.bindings;
        let gone = |kind, name: &str| Err(Obstacle::Gone { revision, kind, name: name.to_owned() });
        for (name, id) in &bindings.networks {
            if state.network(*id).is_none() || state.retired_networks().contains(id) {
                return gone(ObjectKind::Network, name.as_str());
            }
        }
        let contents =
            [(ObjectKind::Secret, &bindings.secrets), (ObjectKind::Config, &bindings.configs)];
        for (kind, bound) in contents {
            for (name, id) in bound {
                if state.content(*id).is_none() || state.retired_contents().contains(id) {
                    return gone(kind, name.as_str());
                }
            }
        }
        Ok(())
    }
}

fn obstructed(service: &Service, obstacle: Obstacle) -> Refusal {
    Refusal::Rollout { service: service.spec.name.clone(), obstacle }
}
