//! Pods: listing them, their intent and reality by node, and their labels. A deploy writes them.
//!
//! Invariant: these routes reach no service that is not a pod.

use std::time::Duration;

use axum::{Json, extract, response::Response};
use muster_model::{
    command::Command,
    pod::{ID_LABEL, Pod},
    service::Service,
    state::State,
};
use muster_plan::progress;

use super::{Answer, Backend, Looking, execute};
use crate::{
    backend::manager_stopped,
    extract::{Document, Name, Query},
    lookup::not_found,
    openapi::Route,
    respond, translate,
    view::{self, Error, Outcome},
};

/// Bounds what one watcher costs in a busy cluster. Changes within it come as one.
const WATCH_PAUSE: Duration = Duration::from_millis(50);

pub fn routes() -> Vec<Route<Backend>> {
    vec![
        Route::get("/pods", list)
            .about("List pods")
            .query::<view::PodFilter>()
            .may_be_stale()
            .gives_all::<view::Pod>(),
        Route::get("/pods/{name}", inspect)
            .about("One pod, with its manifest")
            .may_be_stale()
            .gives::<view::PodDetail>(),
        Route::post("/pods/{name}/labels", label)
            .about("Set and remove a pod's labels")
            .takes::<view::LabelsChange>()
            .gives::<Outcome>(),
        Route::get("/pod-status", status)
            .about("Each pod's intent, reality and health on each of its nodes")
            .query::<view::PodFilter>()
            .may_be_stale()
            .gives_all::<view::PodStatus>(),
        Route::get("/pod-status/watch", watch)
            .about("The same: now, and on each change. The pod and the node need not exist yet")
            .query::<view::PodFilter>()
            .gives_lines::<view::PodStatuses>(),
    ]
}

async fn list(looking: Looking, Query(filter): Query<view::PodFilter>) -> Result<Response, Error> {
    let state = looking.state().await?;
    check_names(&state, &filter)?;
    respond::listing(state.service_count() + state.task_count(), move || {
        let is_there =
            |service| filter.node.is_none() || !rows(&state, service, &filter).is_empty();
        let pods = chosen(&state, &filter).filter(|(service, _)| is_there(*service));
        Ok(Vec::from_iter(pods.map(|(service, pod)| summary(&state, service, pod))))
    })
    .await
}

async fn inspect(looking: Looking, Name(name): Name) -> Answer<view::PodDetail> {
    let state = looking.state().await?;
    let (service, pod) = find(&state, &name)?;
    Ok(Json(view::PodDetail { pod: summary(&state, service, pod), manifest: pod.source.clone() }))
}

async fn label(
    extract::State(node): extract::State<Backend>,
    Name(name): Name,
    Document(view::LabelsChange { set, remove }): Document<view::LabelsChange>,
) -> Answer<Outcome> {
    let service = find(&node.read().await?, &name)?.0.id;
    execute(&node, Command::LabelService { service, set, remove: remove.into_iter().collect() })
        .await
}

async fn status(
    looking: Looking,
    Query(filter): Query<view::PodFilter>,
) -> Result<Response, Error> {
    let state = looking.state().await?;
    check_names(&state, &filter)?;
    let rows = state.service_count() + state.task_count();
    respond::listing(rows, move || Ok(statuses(&state, &filter))).await
}

async fn watch(
    extract::State(node): extract::State<Backend>,
    Query(filter): Query<view::PodFilter>,
) -> Result<Response, Error> {
    node.read().await?;
    let mut states = node.manager()?.watch();
    Ok(respond::lines(|out| async move {
        let mut sent = None;
        loop {
            let state = states.borrow_and_update().clone();
            let now = view::PodStatuses { pods: statuses(&state, &filter) };
            drop(state);
            if sent.as_ref() != Some(&now) {
                out.send(sent.insert(now)).await;
            }
            tokio::time::sleep(WATCH_PAUSE).await;
            if states.changed().await.is_err() {
                return Err(manager_stopped());
            }
        }
    }))
}

fn pods(state: &State) -> impl Iterator<Item = (&Service, &Pod)> {
    state.services().filter_map(|service| Some((&**service, service.spec.pod()?)))
}

fn find<'a>(state: &'a State, name: &str) -> Result<(&'a Service, &'a Pod), Error> {
    let named = state.service_named(name).and_then(|it| Some((&**it, it.spec.pod()?)));
    named.ok_or_else(|| not_found("pod", name, pods(state).map(|(it, _)| it.spec.name.as_str())))
}

fn check_names(state: &State, filter: &view::PodFilter) -> Result<(), Error> {
    filter.pod.as_deref().map(|name| find(state, name)).transpose()?;
    match filter.node.as_deref().filter(|name| state.node_named(name).is_none()) {
        Some(name) => {
            Err(not_found("node", name, state.nodes().map(|it| it.description.name.as_str())))
        }
        None => Ok(()),
    }
}

/// By id.
fn chosen<'a>(
    state: &'a State,
    filter: &view::PodFilter,
) -> impl Iterator<Item = (&'a Service, &'a Pod)> {
    let matches = |service: &Service| {
        let (name, labels) = (service.spec.name.as_str(), &service.spec.labels);
        let label =
            |key: &str| labels.get(key).map(String::as_str).or((key == ID_LABEL).then_some(name));
        filter.pod.as_ref().is_none_or(|pod| pod.eq_ignore_ascii_case(name))
            && filter.selector.as_ref().is_none_or(|selector| selector.unmet(label).is_none())
    };
    let mut all: Vec<_> = pods(state).filter(|(service, _)| matches(service)).collect();
    all.sort_by_key(|(service, _)| &service.spec.name);
    all.into_iter()
}

fn statuses(state: &State, filter: &view::PodFilter) -> Vec<view::PodStatus> {
    chosen(state, filter).flat_map(|(service, _)| rows(state, service, filter)).collect()
}

fn rows(state: &State, service: &Service, filter: &view::PodFilter) -> Vec<view::PodStatus> {
    let is_asked = |name: &str| filter.node.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(name));
    let places = progress::pod_on_nodes(state, service).into_iter();
    let rows = places.filter(|(node, _)| is_asked(node.as_str())).map(|(node, place)| {
        let task = place.task.and_then(|id| state.task(id));
        view::PodStatus {
            pod: service.spec.name.to_string(),
            node: node.to_string(),
            intent: place.intent,
            reality: place.reality,
            health: place.health,
            task: place.task.map(|id| id.to_string()),
            reason: task.and_then(|task| progress::task_reason(state, task)),
        }
    });
    rows.collect()
}

fn summary(state: &State, service: &Service, pod: &Pod) -> view::Pod {
    let replication = &service.spec.replication;
    view::Pod {
        service: translate::service(state, service),
        hash: pod.hash,
        run_as: pod.manifest.run_as.clone(),
        hook: pod.hook,
        nodes: replication.nodes.iter().map(ToString::to_string).collect(),
        selector: replication.selector.clone(),
        min_healthy: service.spec.rollout.min_healthy,
    }
}
