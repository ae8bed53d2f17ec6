//! Nodes.

use axum::{Json, extract, response::Response};
use muster_docker::{read, shapes, show};
use muster_model::{
    command::{Command, Condition, NodeChange},
    node::{Node, Role},
    refusal::Refusal,
    state::State,
};

use super::{Answer, find, refusal, trust};
use crate::{
    Engine,
    error::Error,
    extract::{Document, Name, Query},
};

pub async fn list(
    extract::State(engine): extract::State<Engine>,
    query: Query,
) -> Result<Response, Error> {
    let state = engine.read().await?;
    let filters = query.filters(&["name", "id", "label", "node.label", "role", "membership"])?;
    let roles = filters.words("role", &["manager", "worker"])?;
    // A node that has shown a token is accepted at once.
    let memberships = filters.words("membership", &["accepted", "pending"])?;
    let accepted = memberships.is_empty() || memberships.iter().any(|it| it == "accepted");
    let group = engine.manager()?.condition().await;
    muster_api::listing(state.node_count(), move || {
        let wanted = state.nodes().map(|node| shown(&state, &group, node)).filter(|node| {
            accepted
                && (roles.is_empty() || roles.contains(&node.spec.role))
                && filters.starts("name", &node.description.hostname)
                && filters.starts("id", &node.id)
                && filters.swarm_labels("label", &node.description.engine.labels)
                && filters.swarm_labels("node.label", &node.spec.labels)
        });
        Ok(Vec::from_iter(wanted))
    })
    .await
}

pub async fn inspect(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
) -> Answer<shapes::Node> {
    let state = engine.read().await?;
    let node = find::node(&state, &name)?;
    Ok(Json(shown(&state, &engine.manager()?.condition().await, node)))
}

pub async fn update(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
    query: Query,
    Document(sent): Document<shapes::NodeSpec>,
) -> Result<(), Error> {
    let version = query.version("node")?;
    let state = engine.read().await?;
    let wish = read::node(&sent)?;
    let node = find::node(&state, &name)?;
    let remove =
        node.labels.keys().filter(|key| !wish.labels.contains_key(*key)).cloned().collect();
    let changes = [
        NodeChange::Role(wish.role),
        NodeChange::Availability(wish.availability),
        NodeChange::Labels { set: wish.labels, remove },
        NodeChange::Alias(Some(sent.name).filter(|name| !name.is_empty())),
    ];
    let commands = changes.map(|change| Command::Node { node: node.id, change }).into();
    let condition = Condition::Node { id: node.id, version };
    engine.execute(Command::Provided { condition, commands }).await.map(drop)
}

pub async fn remove(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
    query: Query,
) -> Result<(), Error> {
    let state = engine.read().await?;
    let node = find::node(&state, &name)?;
    // Docker's `--force` does not reach as far as `muster`'s, and scripts count on that.
    if node.role == Role::Manager {
        return Err(refusal::explain(&state, &Refusal::NodeManages(node.description.name.clone())));
    }
    let change = NodeChange::Remove { force: query.flag("force") };
    let unpromoted = Condition::Node { id: node.id, version: node.edition.version() };
    engine.execute(Command::Node { node: node.id, change }.provided(unpromoted)).await.map(drop)
}

fn shown(state: &State, group: &muster_manager::Condition, node: &Node) -> shapes::Node {
    let mut shown = show::node(node);
    shown.version.index = node.edition.version();
    shown.updated_at = shown.updated_at.max(node.edition.at.unwrap_or_default());
    shown.spec.name = node.alias.clone().unwrap_or_default();
    shown.description.tls_info = trust::of_node(state, node);
    if let Some(status) = &mut shown.manager_status {
        status.leader = group.leader == Some(node.id);
        if let Some(seat) = group.seats.iter().find(|seat| seat.node == node.id) {
            status.reachability = if seat.reachable { "reachable" } else { "unreachable" }.into();
        }
    }
    shown
}
