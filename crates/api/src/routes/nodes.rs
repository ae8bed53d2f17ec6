//! Nodes.

use axum::{
    Json, extract,
    response::{IntoResponse, Response},
};
use muster_model::{
    command::{Command, NodeChange},
    node::{Availability, Node, Role},
    state::State,
};

use super::{Answer, Backend, Looking, execute};
use crate::{
    backend::ask_a_manager,
    extract::{Document, Name, Query},
    own,
    respond::listing,
    translate,
    view::{self, Error, Reachability},
};

pub async fn list(looking: Looking) -> Result<Response, Error> {
    let found =
        async { Ok::<_, Error>((looking.state().await?, Group::of(&looking).await?)) }.await;
    if let Some(worker) = looking.node.worker() {
        return Ok(Json([own::node(&worker)]).into_response());
    }
    let (state, group) = found?;
    listing(state.node_count(), move || {
        let mut nodes: Vec<_> = state.nodes().map(|node| group.row(node)).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    })
    .await
}

pub async fn inspect(looking: Looking, Name(name): Name) -> Answer<view::NodeDetail> {
    let as_manager = async {
        let state = looking.state().await?;
        detail(&looking, &state, state.find_node(&name)?).await
    };
    // The role is looked at last, since this node may be demoted while it reads the state.
    let (found, worker) = (as_manager.await, looking.node.worker());
    let Some(worker) = worker else { return found.map(Json) };
    let node = own::node(&worker);
    if name != node.name && !node.id.starts_with(&name) {
        return Err(ask_a_manager(&worker, "knows no other node"));
    }
    let tasks = own::tasks(&worker, &looking.node.own_tasks().await?, None);
    let tasks = tasks.into_iter().filter(|(task, _)| !task.has_ended()).map(|(_, row)| row);
    let (certified_role, certificate_expires) = (None, None);
    Ok(Json(view::NodeDetail {
        node,
        certified_role,
        certificate_expires,
        tasks: tasks.collect(),
        stuck_tasks: Vec::new(),
    }))
}

pub async fn detail(
    looking: &Looking,
    state: &State,
    node: &Node,
) -> Result<view::NodeDetail, Error> {
    let tasks = state.node_tasks(node.id).filter(|task| !task.has_ended());
    let stuck = state
        .node_tasks(node.id)
        .filter(|task| muster_plan::progress::is_stuck(state, task, super::now()));
    Ok(view::NodeDetail {
        stuck_tasks: stuck.map(|task| task.id.to_string()).collect(),
        node: Group::of(looking).await?.row(node),
        certified_role: node.certificate.map(|certificate| translate::role(certificate.role)),
        certificate_expires: node.certificate.map(|certificate| certificate.expires),
        tasks: tasks.map(|task| translate::task(state, task)).collect(),
    })
}

pub async fn change(
    extract::State(node): extract::State<Backend>,
    Name(name): Name,
    Document(change): Document<view::NodeChange>,
) -> Answer<view::Outcome> {
    let change = match change {
        view::NodeChange::Availability(to) => NodeChange::Availability(match to {
            view::Availability::Active => Availability::Active,
            view::Availability::Pause => Availability::Pause,
            view::Availability::Drain => Availability::Drain,
        }),
        view::NodeChange::Role(view::Role::Manager) => NodeChange::Role(Role::Manager),
        view::NodeChange::Role(view::Role::Worker) => NodeChange::Role(Role::Worker),
        view::NodeChange::Labels { set, remove } => NodeChange::Labels { set, remove },
    };
    apply(&node, &name, change).await
}

pub async fn remove(
    extract::State(node): extract::State<Backend>,
    Name(name): Name,
    Query(view::NodeRemoval { force }): Query<view::NodeRemoval>,
) -> Answer<view::Outcome> {
    apply(&node, &name, NodeChange::Remove { force }).await
}

async fn apply(backend: &Backend, name: &str, change: NodeChange) -> Answer<view::Outcome> {
    let node = backend.read().await?.find_node(name)?.id;
    execute(backend, Command::Node { node, change }).await
}

/// The managers' group.
struct Group(muster_manager::Condition);

impl Group {
    async fn of(looking: &Looking) -> Result<Self, Error> {
        Ok(Self(looking.node.manager()?.condition().await))
    }

    fn row(&self, node: &Node) -> view::Node {
        let member = self.0.seats.iter().find(|member| member.node == node.id);
        let reachability = match member {
            Some(member) if member.voter && !member.reachable => Some(Reachability::Unreachable),
            Some(member) if member.voter => Some(Reachability::Reachable),
            Some(_) => Some(Reachability::Joining),
            None => (node.role == Role::Manager).then_some(Reachability::Joining),
        };
        let leader = self.0.leader == Some(node.id);
        view::Node { leader, reachability, ..translate::node(node) }
    }
}
