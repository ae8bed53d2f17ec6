//! Services and their tasks.

use std::collections::BTreeMap;

use axum::{extract::State, response::Response};
use muster_model::{
    command::Command,
    id::ServiceId,
    refusal::ObjectKind::{Service, Stack},
};
use muster_plan::progress;

use super::{Answer, Backend, Looking, execute};
use crate::{
    extract::{Document, Name, Query},
    lookup::{Found, find},
    own,
    respond::listing,
    translate,
    view::{self, Error, ErrorCode},
};

pub async fn list(looking: Looking) -> Result<Response, Error> {
    let state = looking.state().await?;
    listing(state.service_count(), move || {
        Ok(Vec::from_iter(state.services().map(|service| translate::service(&state, service))))
    })
    .await
}

/// By service and slot, and within a slot oldest first.
pub async fn tasks(
    looking: Looking,
    Query(filter): Query<view::TaskFilter>,
) -> Result<Response, Error> {
    if let Some(worker) = looking.node.worker() {
        let known = looking.node.own_tasks().await?;
        let tasks = match &filter.of {
            Some(name) => own::find(&worker, &known, name)?,
            None => own::tasks(&worker, &known, None),
        };
        let shown = tasks.into_iter().filter(|(task, _)| filter.all || !task.has_ended());
        let rows = Vec::from_iter(shown.map(|(_, row)| row));
        return listing(rows.len(), move || Ok(rows)).await;
    }
    let state = looking.state().await?;
    listing(state.task_count(), move || select_tasks(&state, filter)).await
}

fn select_tasks(
    state: &muster_model::state::State,
    filter: view::TaskFilter,
) -> Result<Vec<view::Task>, Error> {
    let of = filter.of.map(|name| find(state, &[Service, Stack], &name)).transpose()?;
    let services: Vec<ServiceId> = match of {
        Some(Found::Service(service)) => vec![service.id],
        Some(Found::Stack(stack)) => {
            state.stack_services(stack).map(|service| service.id).collect()
        }
        _ => state.services().map(|service| service.id).chain(state.departing_services()).collect(),
    };
    let tasks = services.into_iter().flat_map(|service| state.service_tasks(service));
    let shown = tasks.filter(|task| filter.all || progress::is_current(state, task));
    Ok(shown.map(|task| translate::task(state, task)).collect())
}

pub async fn scale(
    State(node): State<Backend>,
    Document(scaling): Document<view::Scaling>,
) -> Answer<view::Outcome> {
    let state = node.read().await?;
    let mut replicas = BTreeMap::new();
    for (name, count) in scaling.replicas {
        let service = state.find_service(&name)?;
        if replicas.insert(service.id, count).is_some() {
            return Err(ErrorCode::Invalid.because(format!("{} is named twice", service.spec.name)));
        }
    }
    execute(&node, Command::Scale(replicas)).await
}

pub async fn restart(State(node): State<Backend>, Name(name): Name) -> Answer<view::Outcome> {
    let service = node.read().await?.find_service(&name)?.id;
    execute(&node, Command::Restart(service)).await
}

pub async fn remove(State(node): State<Backend>, names: Name) -> Answer<view::Outcome> {
    let state = node.read().await?;
    let (mut services, mut stacks) = (Vec::new(), Vec::new());
    for name in names.each(|name| Ok(name.to_owned()))? {
        match (find(&state, &[Stack, Service], &name)?, state.service_named(&name)) {
            (Found::Stack(stack), None) => stacks.push(stack.clone()),
            (Found::Stack(_), Some(service)) => {
                return Err(ErrorCode::Ambiguous.because(format!(
                    "{name} is both a stack and a service; remove the service by its id, {}, first",
                    service.id.short()
                )));
            }
            _ => services.push(state.find_service(&name)?.id),
        }
    }
    execute(&node, Command::Remove { services, stacks }).await
}
