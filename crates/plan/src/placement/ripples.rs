//! Which other services have to be looked at after a change to one.
//!
//! Invariant: a change reaches only the services that a rule or a volume ties to its own, and of
//! those only the slots that wait or are on the same nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_model::{
    change::Change,
    id::{NodeId, ServiceId},
    service::Service,
    spec::ServiceSpec,
    state::{SlotGroup, State},
    task::{DesiredState, Slot},
};

use super::{displacing, ties, volumes};
use crate::{pass::Work, service::rebalance};

#[derive(Default)]
pub struct Ripples {
    noted: BTreeMap<ServiceId, Ripple>,
    /// The last service that was found to have no ties, unless a spec has changed since.
    untied: Option<ServiceId>,
}

struct Ripple {
    /// As it was before the first change.
    spec: Arc<ServiceSpec>,
    nodes: BTreeSet<NodeId>,
}

impl Ripples {
    /// `state` is the one that `change` is about to be applied to.
    pub fn note(&mut self, state: &State, change: &Change) {
        if let Some(subject) = subject(state, change).filter(|(id, ..)| self.untied != Some(*id)) {
            self.note_subject(state, subject);
        }
        if matches!(
            change,
            Change::PutService(_)
                | Change::DeleteService(_)
                | Change::PutRevision(_)
                | Change::DeleteRevision { .. }
        ) {
            self.doubt_ties();
        }
    }

    /// For when specs change in another way than by a noted change.
    pub fn doubt_ties(&mut self) {
        self.untied = None;
    }

    fn note_subject(&mut self, state: &State, (id, slot, node): Subject) {
        let current = state.service(id).map(|service| &service.spec);
        let Some(spec) = current.or_else(|| Some(&state.newest_revision(id)?.spec)) else {
            return;
        };
        if !self.noted.contains_key(&id) && !is_tied(state, id, spec) {
            self.untied = Some(id);
            return;
        }
        let fresh = || Ripple { spec: spec.clone(), nodes: BTreeSet::new() };
        let tasks =
            slot.and_then(|slot| state.slots(id).get(slot)).into_iter().flat_map(|it| &it.tasks);
        let nodes = tasks.filter_map(|task| task.node).chain(node);
        self.noted.entry(id).or_insert_with(fresh).nodes.extend(nodes);
    }

    /// Adds the work that follows from the changes noted so far, and forgets them.
    pub fn spread(&mut self, state: &State, work: &mut BTreeMap<ServiceId, Work>) {
        for (id, Ripple { spec, nodes }) in std::mem::take(&mut self.noted) {
            let tied = ties::reachable(&spec, |spec| neighbours(state, spec));
            let itself = state.service(id).filter(|_| !tied.is_empty());
            for service in tied.into_iter().chain(itself).chain(shunning_globals(state, &spec)) {
                let tasks = nodes.iter().flat_map(|node| state.node_tasks_of(*node, service.id));
                let slots: Vec<_> = tasks.filter(|it| it.is_wanted()).map(|it| it.slot).collect();
                let whole = ties::is_global(&service.spec);
                if whole || !slots.is_empty() || waits(state, service) {
                    let work = work.entry(service.id).or_default();
                    work.whole |= whole;
                    work.slots.extend(slots);
                }
            }
        }
    }
}

/// The service and slot that a change is to, and a node that it brings them to.
type Subject = (ServiceId, Option<Slot>, Option<NodeId>);

fn subject(state: &State, change: &Change) -> Option<Subject> {
    let of = |task, node| state.task(task).map(|task| (task.service, Some(task.slot), node));
    match change {
        Change::PutTask(task) => Some((task.service, Some(task.slot), task.node)),
        Change::PlaceTask { task, placing, .. } => of(*task, Some(placing.node)),
        // Only its reason changes.
        Change::DirectTask { desired: DesiredState::Ready, .. } => None,
        Change::DirectTask { task, .. }
        | Change::ReportTask { task, .. }
        | Change::DeleteTask(task) => of(*task, None),
        Change::DeleteSlot { service, slot } => Some((*service, Some(*slot), None)),
        Change::PutService(service) => Some((service.id, None, None)),
        Change::DeleteService(service) | Change::PutRebalance { service, .. } => {
            Some((*service, None, None))
        }
        _ => None,
    }
}

fn is_tied(state: &State, id: ServiceId, spec: &ServiceSpec) -> bool {
    !spec.task.placement.with.is_empty()
        || state.followers(&spec.name).next().is_some()
        || volumes::sharers(state, spec).iter().any(|sharer| sharer.id != id)
        || shunning_globals(state, spec).next().is_some()
        || !displacing::rivals(state, spec).is_empty()
}

fn neighbours<'s>(state: &'s State, spec: &ServiceSpec) -> Vec<&'s Arc<Service>> {
    let partners =
        spec.task.placement.with.iter().filter_map(|it| state.service_named(it.as_str()));
    let others = volumes::sharers(state, spec).into_iter().chain(displacing::rivals(state, spec));
    state.followers(&spec.name).chain(partners).chain(others).collect()
}

fn shunning_globals<'s>(
    state: &'s State,
    of: &ServiceSpec,
) -> impl Iterator<Item = &'s Arc<Service>> {
    state.shunning_globals().filter(move |it| {
        // The rule may be that of a revision which is on its way out.
        let own = state.service_named(of.name.as_str()).map(|own| state.revisions(own.id));
        let mut specs = own.into_iter().flatten().map(|revision| &*revision.spec).chain([of]);
        let is_shunned =
            it.spec.is_unit() && specs.any(|of| of.task.placement.shuns(&it.spec.name));
        it.spec.name != of.name && (it.spec.task.placement.shuns(&of.name) || is_shunned)
    })
}

fn waits(state: &State, service: &Service) -> bool {
    ties::unplaced(state, service) > 0
        || state.slots(service.id).count(SlotGroup::Accompanied) > 0
        || rebalance::is_under_way(state, service)
}
