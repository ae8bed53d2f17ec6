//! Tasks.

use std::{cell::LazyCell, collections::BTreeSet, sync::Arc};

use axum::{Json, extract, response::Response};
use muster_docker::{shapes, show};
use muster_model::{
    id::NodeId,
    state::State,
    task::{Slot, Task},
};

use super::{Answer, find};
use crate::{
    Engine,
    error::Error,
    extract::{Name, Query},
    filters::Filters,
};

const FILTERS: &[&str] =
    &["name", "id", "label", "service", "node", "desired-state", "_up-to-date", "runtime"];

const STATES: &[&str] = &[
    "new",
    "pending",
    "assigned",
    "accepted",
    "preparing",
    "ready",
    "starting",
    "running",
    "complete",
    "shutdown",
    "failed",
    "rejected",
    "remove",
    "orphaned",
];

pub async fn list(
    extract::State(engine): extract::State<Engine>,
    query: Query,
) -> Result<Response, Error> {
    let state = engine.read().await?;
    let filters = query.filters(FILTERS)?;
    muster_api::listing(state.task_count(), move || select(&state, &filters)).await
}

pub async fn inspect(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
) -> Answer<shapes::Task> {
    let state = engine.read().await?;
    let shown = show::task(&state, find::task(&state, &name)?);
    shown.map(Json).ok_or_else(|| Error::not_found(format!("task {name} not found")))
}

fn select(state: &State, filters: &Filters) -> Result<Vec<shapes::Task>, Error> {
    let services = filters.values("service").iter().map(|it| Ok(find::service(state, it)?.id));
    let services = services.collect::<Result<BTreeSet<_>, Error>>()?;
    let nodes = filters.values("node").iter().map(|it| Ok(find::node(state, it)?.id));
    let nodes = nodes.collect::<Result<BTreeSet<_>, Error>>()?;
    let desired = filters.words("desired-state", STATES)?;
    let up_to_date = !filters.values("_up-to-date").is_empty();

    let begins = |key, text: &dyn Fn() -> String| {
        let text = LazyCell::new(text);
        filters.allows(key, |start| text.starts_with(start))
    };

    let candidates: Vec<&Arc<Task>> = match services.is_empty() {
        true => state.tasks().collect(),
        false => services.iter().flat_map(|id| state.service_tasks(*id)).collect(),
    };
    let wanted = candidates.into_iter().filter(|task| {
        let service = state.service(task.service);
        // The tasks of a removed service are still found by its labels, until they are gone.
        let spec = service.map(|it| &it.spec).or(state.revision_of(task).map(|it| &it.spec));
        spec.is_some_and(|spec| {
            find::is_listed(spec)
                && (filters.values("label").is_empty()
                    || filters.swarm_labels("label", &show::labels(&spec.labels, &spec.stack)))
        }) && (nodes.is_empty() || node_of(task).is_some_and(|node| nodes.contains(&node)))
            && (!up_to_date || service.is_some_and(|service| service.revision == task.revision))
            && filters.is("runtime", "container")
            && begins("id", &|| task.id.to_string())
            && begins("name", &|| find::task_name(state, task))
    });
    let shown = wanted.filter_map(|task| show::task(state, task));
    Ok(shown.filter(|task| desired.is_empty() || desired.contains(&task.desired_state)).collect())
}

/// A global service's task has its node before it is placed.
fn node_of(task: &Task) -> Option<NodeId> {
    match task.slot {
        Slot::Node(node) => Some(node),
        Slot::Number(_) => task.node,
    }
}
