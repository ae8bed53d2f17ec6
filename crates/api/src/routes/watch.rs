//! Streams services' progress.
//!
//! Invariant: a line is sent when the state or the time has changed what it says,
//! and a slow reader skips to the newest.

use std::{collections::BTreeSet, time::Duration};

use axum::{extract, response::Response};
use muster_model::{id::ServiceId, state::State, time::Timestamp};
use muster_plan::progress::{self, Verdict};
use tokio::sync::watch;

use super::{Backend, now};
use crate::{
    backend::manager_stopped,
    crowd::Claim,
    extract::Query,
    respond::{self, Lines},
    translate,
    view::{self, Error, ErrorCode},
};

pub async fn watch(
    extract::State(node): extract::State<Backend>,
    Query(filter): Query<view::WatchFilter>,
) -> Result<Response, Error> {
    let (state, states) = (node.read().await?, node.manager()?.watch());
    let find = |name: &str| match state.find_service(name) {
        Ok(service) => Ok(service.id),
        Err(refusal) => name.parse().map_err(|_| refusal),
    };
    // Each is assessed at every change, and answered in the order asked.
    let (mut services, mut seen) = (Vec::new(), BTreeSet::new());
    for name in filter.services.split(',') {
        let service = find(name)?;
        if !seen.insert(service) {
            return Err(ErrorCode::Invalid.because(format!("service {name} is named twice")));
        }
        services.push(service);
    }
    let since = filter.since.unwrap_or_else(now);
    let claim = Claim::to_follow(services.len())?;
    Ok(respond::lines(|out| async move {
        let _claim = claim;
        follow(states, services, since, out).await
    }))
}

async fn follow(
    mut states: watch::Receiver<State>,
    services: Vec<ServiceId>,
    since: Timestamp,
    out: Lines,
) -> Result<(), Error> {
    let mut sent = None;
    loop {
        let (state, at) = (states.borrow_and_update().clone(), now());
        let (services, times): (Vec<_>, Vec<_>) =
            services.iter().map(|service| assess(&state, *service, since, at)).unzip();
        drop(state);
        let progress = view::Progress { services };
        if sent.as_ref() != Some(&progress) {
            out.send(sent.insert(progress)).await;
        }
        let due = times.into_iter().flatten().min();
        let pause = due.map_or(Duration::MAX, |due| due.since(now()).duration());
        if let Ok(Err(_)) = tokio::time::timeout(pause, states.changed()).await {
            return Err(manager_stopped());
        }
    }
}

/// With the time at which the answer may change, even if the state does not.
fn assess(
    state: &State,
    id: ServiceId,
    since: Timestamp,
    now: Timestamp,
) -> (view::ServiceProgress, Option<Timestamp>) {
    let service = state.service(id).map(|service| translate::service(state, service));
    let (verdict, reason, task, due) = match progress::verdict(state, id, since, now) {
        Verdict::Converging { waiting_for, look_again } => {
            (view::Verdict::Converging, Some(waiting_for), None, look_again)
        }
        Verdict::Done if service.is_none() => (view::Verdict::Gone, None, None, None),
        Verdict::Done => (view::Verdict::Done, None, None, None),
        Verdict::Failed { cause, task } => (view::Verdict::Failed, Some(cause), task, None),
    };
    let task = task.map(|task| task.to_string());
    (view::ServiceProgress { id: id.to_string(), verdict, reason, task, service }, due)
}
