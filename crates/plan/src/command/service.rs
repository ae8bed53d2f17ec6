//! Stores a service's spec, and decides whether that makes a new revision.
//!
//! Invariant: tasks are replaced exactly when the task spec, its bindings or the
//! host-mode ports change, and `version` rises exactly when the spec does.

use std::{collections::BTreeSet, sync::Arc};

use muster_model::{
    Labels,
    change::Change,
    command::{Action, Outcome},
    id::ServiceId,
    refusal::Refusal,
    rollout::RolloutPhase,
    service::{Bindings, Previous, Revision, RevisionNumber, Service},
    spec::{Mode, PublishMode, ServiceSpec},
    validate,
};

use super::{endpoint::Reserved, is_in_use, refuse_any, service_effect, unit::refuse_inactive};
use crate::{Pass, ports, service::canary};

impl Pass<'_> {
    pub(super) fn scale(
        &mut self,
        id: ServiceId,
        to: u32,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        let old = self.lasting_service(id)?;
        let mut spec = ServiceSpec::clone(&old.spec);
        match &mut spec.mode {
            Mode::Replicated { replicas } => *replicas = to,
            Mode::ReplicatedJob { completions, .. } => *completions = to,
            Mode::Global | Mode::GlobalJob => {
                return Err(Refusal::NotScalable { service: spec.name, mode: spec.mode });
            }
        }
        // The floor and the canaries give way to a smaller count.
        let problems = validate::service(&spec).into_iter();
        refuse_any(problems.filter(|problem| !problem.field.starts_with("rollout.")).collect())?;
        if let (Some(floor @ 1..), 1..) = (spec.rollout.min_healthy, to)
            && floor >= to
            && !spec.mode.is_job()
            && !canary::may_start_first(&spec)
        {
            out.warnings.push(format!(
                "service {}: min_healthy is {floor} and its tasks have to stop first, so at this \
                 size none can be replaced; scale it up, or lower min_healthy",
                spec.name
            ));
        }
        self.amend(&old, spec, self.bindings_of(&old), out)?;
        out.warnings.extend(self.abandoned_homes(&*self.stored_service(id)?));
        Ok(())
    }

    pub(super) fn restart(&mut self, id: ServiceId, out: &mut Outcome) -> Result<(), Refusal> {
        let old = self.lasting_service(id)?;
        refuse_inactive(&old.spec)?;
        let mut spec = ServiceSpec::clone(&old.spec);
        spec.task.force_update = spec.task.force_update.wrapping_add(1);
        self.amend(&old, spec, self.bindings_of(&old), out)
    }

    pub(super) fn label_service(
        &mut self,
        id: ServiceId,
        set: Labels,
        remove: &BTreeSet<String>,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        let old = self.stored_service(id)?;
        let mut spec = ServiceSpec::clone(&old.spec);
        spec.labels.retain(|key, _| !remove.contains(key));
        spec.labels.extend(set);
        let problems = validate::service(&spec).into_iter();
        refuse_any(problems.filter(|it| ["labels", "name"].contains(&it.field)).collect())?;
        self.amend(&old, spec, self.bindings_of(&old), out)
    }

    /// Moves the service to the newest versions of its secrets and configs. Whoever brings the
    /// bytes has not decided on a rollout that a person holds, and a one-off keeps what it has.
    pub(super) fn rebind_contents(
        &mut self,
        id: ServiceId,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        let old = self.stored_service(id)?;
        if old.spec.task.one_off.is_some() {
            return Ok(());
        }
        let held = self.state.rollout(id).and_then(|rollout| rollout.held_since());
        let Bindings { secrets, configs, .. } = self.bind_contents(&old.spec)?;
        let bindings = Bindings { secrets, configs, ..self.bindings_of(&old) };
        self.amend(&old, ServiceSpec::clone(&old.spec), bindings, out)?;
        if let Some(since) = held {
            self.hold_rollout(id, since);
            self.runs_into_hold(&old, out);
        }
        Ok(())
    }

    pub(super) fn bindings_of(&self, service: &Service) -> Bindings {
        let revision = self.state.revision(service.id, service.revision);
        revision.map(|revision| revision.bindings.clone()).unwrap_or_default()
    }

    pub(super) fn amend(
        &mut self,
        old: &Arc<Service>,
        spec: ServiceSpec,
        bindings: Bindings,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        let reserved = Reserved::by([&spec]);
        let (service, action) = self.put_service(Some(old), spec, bindings, &reserved)?;
        out.effects.push(service_effect(action, &service));
        Ok(())
    }

    pub(super) fn put_service(
        &mut self,
        old: Option<&Arc<Service>>,
        spec: ServiceSpec,
        bindings: Bindings,
        reserved: &Reserved,
    ) -> Result<(Arc<Service>, Action), Refusal> {
        let spec = Arc::new(spec);
        let mut service = match old {
            Some(old) => Service::clone(old),
            None => self.blank_service(spec.clone()),
        };
        service.revision = self.revision_for(&service, &spec, bindings);
        let rolls = old.filter(|old| old.revision != service.revision);
        match (rolls, &mut service.previous) {
            (Some(old), _) => service.previous = self.last_good(old, service.revision),
            // A rollback undoes an update, and not the scaling that was done meanwhile.
            (None, Some(previous)) if spec.mode != service.spec.mode => {
                Arc::make_mut(&mut previous.spec).mode = spec.mode;
            }
            (None, _) => {}
        }
        self.respecify(&mut service, spec, reserved)?;
        if let Some(old) = old.filter(|old| ***old == service) {
            return Ok((old.clone(), Action::Unchanged));
        }
        service.updated = self.now;
        let service = Arc::new(service);
        self.emit(Change::PutService(service.clone()));
        old.into_iter().for_each(|old| self.dismiss_pod(old, &service));
        if rolls.is_some() && !service.spec.mode.is_job() {
            let canaries = canary::needed(&self.state, &service);
            self.start_rollout(&service, RolloutPhase::Updating, None, canaries);
        }
        let action = match (old, rolls) {
            (None, _) => Action::Create,
            (_, Some(_)) => Action::Roll,
            (_, None) => Action::Update,
        };
        Ok((service, action))
    }

    fn blank_service(&mut self, spec: Arc<ServiceSpec>) -> Service {
        Service {
            id: ServiceId::from_bits(self.random_bits()),
            spec,
            version: 1,
            revision: RevisionNumber(0),
            previous: None,
            networks: Default::default(),
            addresses: Vec::new(),
            ports: Vec::new(),
            created: self.now,
            updated: self.now,
        }
    }

    pub(super) fn respecify(
        &mut self,
        service: &mut Service,
        spec: Arc<ServiceSpec>,
        reserved: &Reserved,
    ) -> Result<(), Refusal> {
        if service.spec != spec {
            (service.spec, service.version) = (spec, service.version + 1);
        }
        service.ports =
            ports::ingress(&self.state, &service.spec, &service.ports, &reserved.ports)?;
        self.join_networks(service, reserved)
    }

    /// A revision that is still in use is taken again, so that going back to it by
    /// deploying the old file restarts no task that the update never reached.
    fn revision_for(
        &mut self,
        service: &Service,
        spec: &Arc<ServiceSpec>,
        bindings: Bindings,
    ) -> RevisionNumber {
        let host_ports = |spec| ports::in_mode(spec, PublishMode::Host);
        let same = self.state.revisions(service.id).filter(|revision| {
            is_in_use(&self.state, service, revision.number)
                && (revision.spec.task == spec.task && revision.bindings == bindings)
                && host_ports(&revision.spec).eq(host_ports(spec))
        });
        if let Some(number) = same.map(|it| it.number).max_by_key(|it| *it == service.revision) {
            return number;
        }
        let last = self.state.revisions(service.id).next_back().map_or(0, |last| last.number.0);
        let (number, spec, created) =
            (RevisionNumber(last.saturating_add(1)), spec.clone(), self.now);
        let revision = Revision { service: service.id, number, spec, bindings, created };
        self.emit(Change::PutRevision(Arc::new(revision)));
        number
    }

    /// What an update of `old` would be rolled back to. An update that never completed
    /// is passed over.
    pub(super) fn last_good(&self, old: &Service, next: RevisionNumber) -> Option<Previous> {
        let phase = self.state.rollout(old.id).map(|rollout| rollout.phase);
        let unfinished = phase.is_some_and(RolloutPhase::is_unfinished_update);
        let current = Previous { spec: old.spec.clone(), revision: old.revision };
        let good = old.previous.clone().filter(|_| unfinished).unwrap_or(current);
        (good.revision != next).then_some(good)
    }
}
