//! What a node's silence means for each service.
//!
//! Invariant: all of it follows from the silence that the leader has recorded on the
//! node, never from a clock, so a step of the clock or a new leader loses no task.

use std::{collections::BTreeSet, sync::Arc};

use muster_model::{
    id::{NodeId, ServiceId},
    node::{DOWN_AFTER, Node, NodeStatus, Role, SUSPECT_AFTER, SilenceCause},
    reason::Reason,
    spec::ServiceSpec,
    state::{SlotGroup, State},
    task::Task,
    time::{Span, Timestamp},
};

/// The lengths of silence at which something happens to the node or to one of its tasks.
pub fn limits(state: &State, node: NodeId) -> BTreeSet<Span> {
    let services = state.node_revisions(node).map(|(it, _)| lost_after(state, &it.spec));
    services.chain([SUSPECT_AFTER, DOWN_AFTER]).collect()
}

/// The workers that have been down for longer than the cluster keeps them.
pub fn expired(state: &State, now: Timestamp) -> impl Iterator<Item = &Arc<Node>> {
    let retention = state.settings().down_retention;
    let silent = state.silent_nodes().iter().filter_map(|id| state.node(*id));
    silent.filter(move |node| {
        (node.status, node.role) == (NodeStatus::Down, Role::Worker)
            && retention != Span::ZERO
            && now.since(node.status_since) >= retention
            && !is_awaited(state, node.id)
    })
}

/// Whether a slot would rather wait for the node than start elsewhere.
pub(crate) fn is_awaited(state: &State, node: NodeId) -> bool {
    let is_home = |service| {
        let slots = state.slots(service);
        let mut tied = slots.group(SlotGroup::UnplacedTied).filter_map(|slot| slots.get(slot));
        tied.any(|view| view.record.as_ref().is_some_and(|record| record.home == Some(node)))
    };
    let holds = |task: &Task| task.is_wanted() && !task.has_ended();
    state.node_tasks(node).any(|task| holds(task)) || state.unplaced_services().any(is_home)
}

/// The service's newest word counts, so that it can be changed while a node is away. It cannot
/// shorten the lease that an exclusive task was started with.
fn lost_after(state: &State, spec: &ServiceSpec) -> Span {
    let newest = state.service_named(spec.name.as_str());
    let own = &spec.task.placement;
    let set = newest.map_or(own, |it| &it.spec.task.placement).patience();
    if own.exclusive { set.max(own.patience()) } else { set }
}

pub(crate) fn has_lost(state: &State, spec: &ServiceSpec, node: &Node) -> bool {
    node.status != NodeStatus::Ready && node.silence.passed >= lost_after(state, spec)
}

/// Why a task on a silent node is not replaced yet, where that is longer than usual.
pub(crate) fn wait(state: &State, task: &Task) -> Option<Reason> {
    let (node, spec) = (state.node(task.node?)?, &state.revision_of(task)?.spec);
    if !task.is_wanted() || task.has_ended() || has_lost(state, spec, node) {
        return None;
    }
    let name = || node.description.name.clone();
    if node.silence.cause == SilenceCause::Doubted {
        return Some(Reason::LossDoubted { node: name() });
    }
    (node.status == NodeStatus::Down)
        .then(|| Reason::AwaitsLoss { node: name(), lost_after: lost_after(state, spec) })
}

/// The silent nodes with a ready task of the service, unless it has none on any other.
pub(crate) fn out_of_balancing(state: &State, service: ServiceId) -> BTreeSet<NodeId> {
    let (slots, silent) = (state.slots(service), state.silent_nodes());
    let mut nodes: BTreeSet<_> = match silent.len() < slots.by_node().len() {
        true => silent.iter().copied().collect(),
        false => slots.nodes().filter(|node| silent.contains(node)).collect(),
    };
    nodes.retain(|node| slots.on_node(*node).serving > 0);
    let unheard: u32 = nodes.iter().map(|node| slots.on_node(*node).serving).sum();
    if unheard < slots.total().serving { nodes } else { BTreeSet::new() }
}

/// The services in which a change to these nodes can move tasks in or out of balancing.
pub(crate) fn to_rebalance(
    before: &State,
    after: &State,
    nodes: &BTreeSet<NodeId>,
) -> impl Iterator<Item = ServiceId> {
    let is_silent = |state: &State, node| state.silent_nodes().contains(node);
    let turned =
        nodes.iter().filter(move |node| is_silent(before, *node) != is_silent(after, *node));
    turned.flat_map(|node| after.node_revisions(*node)).map(|(revision, _)| revision.service)
}
