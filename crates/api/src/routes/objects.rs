//! Any one object in full.

use axum::Json;
use muster_model::{content::ContentKind, name::StackName, refusal::ObjectKind, state};

use super::{Answer, Looking, nodes};
use crate::{
    extract::Name,
    lookup::{Found, find},
    own, translate,
    view::{self, Object},
};

pub async fn inspect(looking: Looking, Name(name): Name) -> Answer<Object> {
    use ObjectKind::*;
    if let Some(worker) = looking.node.worker() {
        if name == worker.description.name.as_str() {
            return Ok(Json(Object::Node(nodes::inspect(looking, Name(name)).await?.0)));
        }
        let newest = own::find(&worker, &looking.node.own_tasks().await?, &name)?.pop();
        let is_task = |row: &view::Task| row.id.starts_with(&name) || name.starts_with(&row.name);
        if let Some((_, row)) = newest.filter(|(_, row)| is_task(row)) {
            return Ok(Json(Object::Task(row)));
        }
    }
    let state = looking.state().await?;
    Ok(Json(match find(&state, &[Service, Stack, Task, Network, Secret, Config, Node], &name)? {
        Found::Service(service) => Object::Service(translate::service_detail(&state, service)?),
        Found::Stack(name) => Object::Stack(stack(&state, name)),
        Found::Task(task) => Object::Task(translate::task(&state, task)),
        Found::Network(network) => Object::Network(translate::network(&state, network)),
        Found::Content(content) => match content.spec.kind {
            ContentKind::Secret => Object::Secret(translate::content_detail(&state, content)),
            ContentKind::Config => Object::Config(translate::content_detail(&state, content)),
        },
        Found::Node(node) => Object::Node(nodes::detail(&looking, &state, node).await?),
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
