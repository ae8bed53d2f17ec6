//! What a service's new tasks wait for in other services.
//!
//! Invariant: the gate orders starts. It never stops a task, nor delays the restart of
//! one that crashed.

use muster_model::{
    reason::Reason,
    service::Service,
    spec::{DependencyCondition, Driver},
    state::{Activity, SlotGroup, State},
};

use super::scale;
use crate::placement::{filter, ties};

pub fn awaited(state: &State, service: &Service) -> Option<Reason> {
    let dependency = service.spec.depends_on.iter().find_map(|(name, dependency)| {
        let (other, condition) = (state.service_named(name.as_str())?, dependency.condition);
        let reason = || Reason::AwaitsDependency { service: other.spec.name.clone(), condition };
        (!is_met(state, other, condition)).then(reason)
    });
    let removal = match service.spec.task.driver {
        Driver::Systemd => Reason::AwaitsUnload,
        Driver::Pod => Reason::AwaitsHalt,
        _ => Reason::AwaitsRemoval,
    };
    dependency.or_else(|| has_namesake_in_its_way(state, service).then_some(removal))
}

/// Every slot has to meet it, and with the current revision unless the rollout to that waits for
/// a person.
fn is_met(state: &State, service: &Service, condition: DependencyCondition) -> bool {
    // Its next run may be months away.
    if service.spec.schedule.is_some() {
        return true;
    }
    let slots = state.slots(service.id);
    let resting = state.rollout(service.id).is_some_and(|rollout| rollout.phase.is_at_rest());
    let kept = slots.count(SlotGroup::Kept);
    if !resting && slots.count(SlotGroup::At(service.revision)) < kept {
        return false;
    }
    let working = slots.groups().filter(|group| match (group, condition) {
        (SlotGroup::Finished, _) => true,
        (_, DependencyCondition::CompletedSuccessfully) => false,
        (SlotGroup::Doing(_, Activity::Serving), _) => true,
        (SlotGroup::Doing(_, Activity::Up), DependencyCondition::Started) => true,
        _ => false,
    });
    let needed = scale::count(&service.spec).unwrap_or(kept.max(1));
    working.map(|group| slots.count(group)).sum::<u32>() >= needed
}

fn has_namesake_in_its_way(state: &State, service: &Service) -> bool {
    // A slot that waits may have an earlier revision, whose promises hold as well.
    let specs = || state.revisions(service.id).map(|revision| &revision.spec);
    let exclusive =
        || specs().any(|spec| spec.task.placement.exclusive || spec.is_unit() || spec.is_pod());
    let has_data = || specs().any(|spec| spec.task.has_local_data());
    let is_namesake = |other: &_| {
        state.service_name(*other).is_some_and(|it| ties::is_same(it, &service.spec.name))
    };
    let mut revisions =
        state.departing_services().filter(is_namesake).flat_map(|it| state.revisions(it));
    revisions.any(|old| {
        state.slots(old.service).nodes().any(|node| {
            state.node_tally(node, old.service, old.number).unended > 0
                && ((exclusive() && !filter::is_lost(state, &old.spec, node))
                    || (has_data() && !filter::is_down(state, node)))
        })
    })
}
