//! Where services stand to each other under `with` and `apart`.
//!
//! Invariant: `apart` is judged in both directions whenever a task is placed, so no later event
//! breaks it. `with` can be broken by the partner, and then it is the follower that gives way.

use std::{collections::BTreeSet, sync::Arc};

use muster_model::{
    id::{NodeId, ServiceId},
    name::ServiceName,
    reason::Filter,
    service::Service,
    slot::SlotEnd,
    spec::{Mode, ServiceSpec},
    state::{SlotGroup, SlotView, State},
    task::{DesiredState, Slot, Task, TaskState},
};

use super::{displacing, filter};
use crate::service::scale;

/// How far a service can be counted on to run on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Absent,
    /// Its task there has a successor on another node.
    Leaving,
    /// A slot was last there, and is between attempts or has given up.
    Idle,
    Placed,
    /// Prepared, running or finished.
    Prepared,
}

/// A slot that is to be judged as if it had left every node.
pub type Vacating = Option<(ServiceId, Slot)>;

pub fn presence(state: &State, name: &ServiceName, node: NodeId, except: Vacating) -> Presence {
    let Some(service) = state.service_named(name.as_str()) else { return Presence::Absent };
    let of = |task: &Arc<Task>| {
        let view = state.slots(service.id).get(task.slot)?;
        let (record, latest) = (view.record.as_ref()?, seated(view)?);
        Some(if latest.node != Some(node) {
            if task.is_wanted() { Presence::Leaving } else { Presence::Absent }
        } else if record.end == Some(SlotEnd::Finished) {
            Presence::Prepared
        } else if !latest.is_wanted()
            && service.spec.is_unit()
            && view.tasks.iter().any(|it| it.is_wanted())
        {
            // It would have been loaded there again if it could be, so its followers go too.
            Presence::Absent
        } else if !latest.is_wanted() || latest.has_ended() {
            Presence::Idle
        } else if task.is_wanted() && task.status.state >= TaskState::Ready {
            Presence::Prepared
        } else {
            Presence::Placed
        })
    };
    let tasks = state.node_tasks_of(node, service.id);
    let counted = tasks.filter(|task| except != Some((task.service, task.slot)));
    counted.filter_map(of).max().unwrap_or(Presence::Absent)
}

/// The task whose node is the slot's: the newest that is placed, and wanted if any is.
pub fn seated(view: &SlotView) -> Option<&Arc<Task>> {
    view.tasks.iter().filter(|task| task.node.is_some()).max_by_key(|task| task.is_wanted())
}

/// The spec's `with`, less what the service has since dropped: a deploy that removes both a rule
/// and its partner must not stop the old tasks.
pub fn partners<'s>(
    state: &'s State,
    spec: &'s ServiceSpec,
) -> impl Iterator<Item = &'s ServiceName> {
    spec.task.placement.with.iter().filter(|partner| {
        let newest = state.service_named(spec.name.as_str());
        newest.is_none_or(|newest| newest.spec.task.placement.with.contains(partner))
    })
}

pub fn is_same(one: &ServiceName, other: &ServiceName) -> bool {
    one.as_str().eq_ignore_ascii_case(other.as_str())
}

pub fn is_global(spec: &ServiceSpec) -> bool {
    matches!(spec.mode, Mode::Global | Mode::GlobalJob)
}

/// The services that `next` leads to from `first`, in any number of steps, the nearest first.
pub fn reachable<'s>(
    first: &ServiceSpec,
    next: impl Fn(&ServiceSpec) -> Vec<&'s Arc<Service>>,
) -> Vec<&'s Arc<Service>> {
    let mut step = next(first);
    if step.is_empty() {
        return step;
    }
    let (mut found, mut seen) = (Vec::new(), BTreeSet::from([first.name.clone()]));
    for visited in 0.. {
        found.extend(step.into_iter().filter(|service| seen.insert(service.spec.name.clone())));
        let Some(service) = found.get(visited) else { break };
        step = next(&service.spec);
    }
    found
}

/// The services that are `with` this one, directly or through others.
pub fn retinue<'s>(state: &'s State, spec: &ServiceSpec) -> Vec<&'s Arc<Service>> {
    reachable(spec, |spec| state.followers(&spec.name).collect())
}

/// The services that this one is `with`, directly or through others.
pub fn leaders<'s>(state: &'s State, spec: &ServiceSpec) -> Vec<&'s Arc<Service>> {
    reachable(spec, |spec| named_partners(state, spec))
}

pub fn named_partners<'s>(state: &'s State, spec: &ServiceSpec) -> Vec<&'s Arc<Service>> {
    partners(state, spec).filter_map(|name| state.service_named(name.as_str())).collect()
}

/// The partner of this name, if it is in turn `with` the service.
pub fn mutual<'s>(
    state: &'s State,
    spec: &ServiceSpec,
    partner: &ServiceName,
) -> Option<&'s Arc<Service>> {
    let partner = state.service_named(partner.as_str())?;
    leaders(state, &partner.spec).iter().any(|it| it.spec.name == spec.name).then_some(partner)
}

pub fn has_mutual_partner(state: &State, spec: &ServiceSpec) -> bool {
    partners(state, spec).any(|partner| mutual(state, spec, partner).is_some())
}

/// Whether one of the service's partners has left the node, or is leaving it.
pub fn is_deserted(state: &State, spec: &ServiceSpec, node: NodeId) -> bool {
    partners(state, spec).any(|partner| presence(state, partner, node, None) < Presence::Idle)
}

/// Whether a service that is `with` this one has a task on the node.
pub fn is_followed(state: &State, spec: &ServiceSpec, node: NodeId) -> bool {
    state.followers(&spec.name).any(|follower| state.slots(follower.id).on_node(node).wanted > 0)
}

/// The partner for whose sake the task may not stay on its node.
pub fn deserted_by<'s>(state: &'s State, task: &Task) -> Option<&'s ServiceName> {
    let (node, spec) = (task.node?, &state.revision_of(task)?.spec);
    partners(state, spec).find(|partner| {
        // Of two that need each other, one is placed first.
        let is_coming = || {
            task.desired == DesiredState::Ready
                && mutual(state, spec, partner).is_some_and(|it| unseated(state, it, None) > 0)
        };
        presence(state, partner, node, None) < Presence::Idle && !is_coming()
    })
}

/// The first partner that is less present on the task's node than `needed`.
pub fn lacks<'s>(state: &'s State, task: &Task, needed: Presence) -> Option<&'s ServiceName> {
    let (node, spec) = (task.node?, &state.revision_of(task)?.spec);
    partners(state, spec).find(|partner| presence(state, partner, node, None) < needed)
}

/// The service's tasks on the node that have yet to look for another, because a service that
/// they are `with`, directly or not, is leaving it.
pub fn stranded<'s>(
    state: &'s State,
    service: &Service,
    node: NodeId,
    except: Vacating,
) -> impl Iterator<Item = &'s Arc<Task>> {
    settled_on(state, service.id, node).filter(move |task| {
        let Some(revision) = state.revision_of(task) else { return false };
        let leaves =
            |it: &&Arc<Service>| presence(state, &it.spec.name, node, except) < Presence::Idle;
        let is_running_job = revision.spec.mode.is_job();
        task.desired == DesiredState::Running
            && !is_running_job
            && leaders(state, &revision.spec).iter().any(leaves)
    })
}

/// The wanted tasks on the node that have no placed successor.
fn settled_on(state: &State, service: ServiceId, node: NodeId) -> impl Iterator<Item = &Arc<Task>> {
    state.node_tasks_of(node, service).filter(move |task| {
        let latest = state.slots(service).get(task.slot).and_then(seated);
        task.is_wanted() && latest.is_some_and(|latest| latest.id == task.id)
    })
}

/// The service's slots that have no task on a node yet, those still to be opened included.
pub fn unplaced(state: &State, service: &Service) -> u32 {
    let slots = state.slots(service.id);
    let waiting = slots
        .groups()
        .filter(|group| matches!(group, SlotGroup::Unplaced(_) | SlotGroup::UnplacedTied));
    let unopened =
        scale::count(&service.spec).unwrap_or(0).saturating_sub(slots.count(SlotGroup::Kept));
    unopened + waiting.map(|group| slots.count(group)).sum::<u32>()
}

/// How many of the service's slots are looking for a node, or are about to.
pub fn unseated(state: &State, service: &Service, except: Vacating) -> u32 {
    if is_global(&service.spec) {
        return u32::MAX;
    }
    let slots = state.slots(service.id);
    let has_no_successor = |task: &&Arc<Task>| {
        slots.get(task.slot).is_some_and(|view| view.tasks.iter().all(|it| it.node.is_some()))
    };
    let leaving = slots.nodes().map(|node| match filter::eviction(state, &service.spec, node) {
        Some(_) => settled_on(state, service.id, node).filter(has_no_successor).count(),
        None => stranded(state, service, node, except).filter(has_no_successor).count(),
    });
    unplaced(state, service) + leaving.sum::<usize>() as u32
}

/// The `apart` rule, of either side, that keeps a task of `spec` off the node. The tasks in
/// `yielding` end before it starts.
pub fn clash(state: &State, spec: &ServiceSpec, node: NodeId, yielding: &[Task]) -> Option<Filter> {
    if !state.has_apart_rules() {
        return None;
    }
    state.node_revisions(node).find_map(|(other, tally)| {
        let yields = |task: &&Task| {
            (task.service, task.revision, task.node) == (other.service, other.number, Some(node))
                && state.task(task.id).is_some_and(|stored| !stored.has_ended())
        };
        let name = &other.spec.name;
        // Two tasks of one unit take turns on a node, so neither is in the other's way.
        let filter = if spec.is_unit() && *name == spec.name {
            return None;
        } else if spec.task.placement.shuns(name) {
            Filter::Apart(name.clone())
        } else if other.spec.task.placement.shuns(&spec.name) {
            Filter::ShunnedBy(name.clone())
        } else {
            return None;
        };
        (tally.unended as usize > yielding.iter().filter(yields).count()).then_some(filter)
    })
}

/// Why a global service's own rules leave the node out. A partner has to be as present as `needed`.
pub fn leaves_out(
    state: &State,
    spec: &ServiceSpec,
    node: NodeId,
    needed: Presence,
) -> Option<Filter> {
    let lacking = partners(state, spec).find(|partner| {
        presence(state, partner, node, None) < needed
            && mutual(state, spec, partner).is_none_or(|it| !is_global(&it.spec))
    });
    let rules = &spec.task.placement;
    let shunned = || {
        let mut names = state.node_revisions(node).map(|(other, _)| &other.spec.name);
        names.find(|name| !is_same(name, &spec.name) && rules.shuns(name)).cloned()
    };
    let shunned = || match spec.is_unit() {
        true => clash(state, spec, node, &[]).or_else(|| displacing::displaced(state, spec, node)),
        false => (!rules.apart.is_empty()).then(shunned).flatten().map(Filter::Apart),
    };
    lacking.cloned().map(Filter::With).or_else(shunned)
}

/// A service tied to the task's that still serves from its node, while its own successor starts
/// on another.
pub fn straggler<'s>(state: &'s State, task: &Task) -> Option<&'s ServiceName> {
    let (node, spec) = (task.node?, &state.revision_of(task)?.spec);
    let is_changing_over = |task: &Arc<Task>| {
        let next = state.slots(task.service).get(task.slot).and_then(seated);
        task.is_serving()
            && next.is_some_and(|next| {
                next.node != Some(node)
                    && next.desired == DesiredState::Running
                    && !next.is_serving()
            })
    };
    let mut tied = state.followers(&spec.name).chain(named_partners(state, spec));
    tied.find(|it| state.node_tasks_of(node, it.id).any(is_changing_over)).map(|it| &it.spec.name)
}
