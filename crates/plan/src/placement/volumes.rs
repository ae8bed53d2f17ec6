//! Brings together the services that mount one local volume.
//!
//! Invariant: only a slot with no data of its own is drawn to another's, and never to a node that
//! its own rules forbid. So replicas that write still spread, each with a volume of its own.

use std::{collections::BTreeSet, sync::Arc};

use muster_model::{
    id::NodeId,
    reason::Filter,
    service::Service,
    spec::{Mount, ServiceSpec},
    state::State,
};

use super::{
    Request, filter,
    ties::{self, Presence},
};

/// The only nodes that a task may go to, and what is wrong with the others.
pub struct Holders {
    pub nodes: BTreeSet<NodeId>,
    pub filter: Filter,
}

/// The services that mount one of its local volumes, itself included. A global one is on every
/// node anyway, and ties nobody.
pub fn sharers<'s>(state: &'s State, spec: &ServiceSpec) -> Vec<&'s Arc<Service>> {
    let names = spec.task.mounts.iter().filter_map(Mount::local_volume);
    let users = names.flat_map(|name| state.volume_users(name));
    users.filter(|user| !ties::is_global(&user.spec) && !ties::is_global(spec)).collect()
}

/// `None` if the task may go anywhere.
pub fn holders(state: &State, request: &Request) -> Option<Holders> {
    let (id, spec) = (request.revision.service, &*request.revision.spec);
    if state.service(id)?.spec.task.placement.sticky == Some(false) {
        return None;
    }
    let only_reads = !spec.task.has_local_data();
    let is_source =
        |other: &&Arc<Service>| other.id != id && (!only_reads || other.spec.task.has_local_data());
    let (name, first) =
        spec.task.mounts.iter().filter_map(Mount::local_volume).find_map(|name| {
            let mut users = state.volume_users(name).filter(|it| !ties::is_global(&it.spec));
            Some((name, users.find(is_source)?))
        })?;
    let filter = Filter::Volume { name: name.to_owned(), service: first.spec.name.clone() };
    let direct: Vec<_> = sharers(state, spec).into_iter().filter(is_source).collect();
    let mut nodes = nodes_of(state, &direct);
    if nodes.is_empty() && only_reads {
        let follows = |writer| ties::leaders(state, writer).iter().any(|it| it.id == id);
        let coming = direct.iter().any(|it| ties::unplaced(state, it) > 0 && !follows(&it.spec));
        return coming.then_some(Holders { nodes, filter });
    }
    if nodes.is_empty() {
        // A service that is not placed yet may need this volume and another one.
        nodes = nodes_of(state, &ties::reachable(spec, |spec| sharers(state, spec)));
    }
    let vacating = Some((id, request.slot));
    let is_there =
        |node: &NodeId| ties::presence(state, &spec.name, *node, vacating) >= Presence::Idle;
    if !only_reads && nodes.iter().any(is_there) {
        return None;
    }
    nodes.retain(|id| {
        state.node(*id).is_some_and(|node| filter::unmet_constraint(spec, node).is_none())
            && ties::clash(state, spec, *id, request.earlier).is_none()
    });
    (!nodes.is_empty()).then_some(Holders { nodes, filter })
}

fn nodes_of(state: &State, services: &[&Arc<Service>]) -> BTreeSet<NodeId> {
    let nodes = services.iter().flat_map(|service| {
        let is_on = |node: &NodeId| {
            ties::presence(state, &service.spec.name, *node, None) >= Presence::Idle
        };
        state.slots(service.id).nodes().filter(is_on)
    });
    nodes.collect()
}
