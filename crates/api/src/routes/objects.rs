//! Nodes, and any one object in full.

use axum::{Json, extract::State};
use muster_model::{content::ContentKind, name::StackName, refusal::ObjectKind, state};

use super::{Answer, Backend};
use crate::{
    extract::Name,
    lookup::{Found, find},
    translate,
    view::{self, Object},
};

pub async fn nodes(State(node): State<Backend>) -> Answer<Vec<view::Node>> {
    let state = node.manager.read().await?;
    let mut nodes: Vec<_> = state.nodes().map(|node| translate::node(node)).collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Json(nodes))
}

pub async fn inspect(State(node): State<Backend>, Name(name): Name) -> Answer<Object> {
    use ObjectKind::*;
    let state = node.manager.read().await?;
    Ok(Json(match find(&state, &[Service, Stack, Task, Network, Secret, Config, Node], &name)? {
        Found::Service(service) => Object::Service(translate::service_detail(&state, service)?),
        Found::Stack(name) => Object::Stack(stack(&state, name)),
        Found::Task(task) => Object::Task(translate::task(&state, task)),
        Found::Network(network) => Object::Network(translate::network(&state, network)),
        Found::Content(content) => match content.spec.kind {
            ContentKind::Secret => Object::Secret(translate::content_detail(&state, content)),
            ContentKind::Config => Object::Config(translate::content_detail(&state, content)),
        },
        Found::Node(node) => Object::Node(translate::node(node)),
    }))
}

fn stack(state: &state::State, name: &StackName) -> view::Stack {
    let contents = |kind| {
        let own = state.contents(kind).filter(|content| content.spec.stack.as_ref() == Some(name));
        own.map(|content| translate::content(state, content)).collect()
    };
    let networks = state.networks().filter(|network| network.spec.stack.as_ref() == Some(name));
    view::Stack {
        name: name.to_string(),
        services: state.stack_services(name).map(|each| translate::service(state, each)).collect(),
        networks: networks.map(|network| translate::network(state, network)).collect(),
        secrets: contents(ContentKind::Secret),
        configs: contents(ContentKind::Config),
    }
}
