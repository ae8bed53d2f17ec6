//! Gathers from the nodes what their tasks use.
//!
//! Invariant: nodes are asked for each request, and a silent one is named and holds up no other.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Json, extract::State, response::Response};
use futures_util::{StreamExt, stream};
use muster_agent::{Agent, HISTORY_STEP, Load, Sample, remote_history, remote_loads};
use muster_model::{
    id::ServiceId,
    node::{Node, NodeStatus},
    refusal::ObjectKind,
};

use super::{Answer, Backend, inside::Running};
use crate::{
    extract::Query,
    lookup::{Found, find},
    relay::way_to,
    respond::listing,
    view::{self, ErrorCode},
};

/// Each takes half a second to measure, and little of this node's time.
const NODES_AT_ONCE_MAX: usize = 1024;

/// In a cluster of up to this many nodes each is asked for a service's past, also one that the
/// service has left. In a larger one, only those with a task in its history.
const SMALL_CLUSTER: usize = 100;

pub async fn now(
    State((node, agent)): State<(Backend, Agent)>,
    Query(filter): Query<view::UsageFilter>,
) -> Result<Response, view::Error> {
    let kinds = [ObjectKind::Service, ObjectKind::Stack, ObjectKind::Task];
    let running = Running::find(&node, &kinds, filter.of.as_deref()).await?;
    let Running { mut tasks, mut elsewhere } = running;
    if let Some(name) = &filter.node {
        let only = node.read_or_recall().await?.find_node(name)?.id;
        tasks.retain(|(task, _)| task.node == Some(only));
        elsewhere.retain(|id, _| *id == only);
    }
    let peers = node.member()?.peers.clone();
    let others = stream::iter(elsewhere).map(|(id, target)| {
        let peers = peers.clone();
        let ask = async move { remote_loads(&peers, &target?).await.map_err(|it| it.to_string()) };
        async move { (id, ask.await) }
    });
    let others = others.buffer_unordered(NODES_AT_ONCE_MAX).collect::<BTreeMap<_, _>>();
    let (own, others) = tokio::join!(agent.loads(), others);
    let own = own.map_err(|cause| ErrorCode::Internal.because(cause))?;
    let loads = others.values().flatten().flatten().chain(&own);
    let loads: BTreeMap<_, _> = loads.map(|load| (load.task, *load)).collect();

    let mut usage = view::Usage::default();
    for (task, view::Task { id, name, service, node, .. }) in tasks {
        let node = node.unwrap_or_default();
        if let Some(Err(cause)) = task.node.and_then(|id| others.get(&id)) {
            usage.missing.insert(node, cause.clone());
        } else if let Some(&Load { cpus, memory, memory_limit, pids, .. }) = loads.get(&task.id) {
            let row = view::TaskUsage { id, name, service, node, cpus, memory, memory_limit, pids };
            usage.tasks.push(row);
        }
    }
    listing(usage.tasks.len(), move || Ok(usage)).await
}

pub async fn history(
    State((node, agent)): State<(Backend, Agent)>,
    Query(filter): Query<view::UsageFilter>,
) -> Answer<view::UsageHistory> {
    let (me, state) = (node.member()?, node.read_or_recall().await?);
    let kinds = [ObjectKind::Service, ObjectKind::Stack];
    let services: BTreeSet<ServiceId> =
        match filter.of.as_deref().map(|name| find(&state, &kinds, name)).transpose()? {
            Some(Found::Service(service)) => [service.id].into(),
            Some(Found::Stack(stack)) => state.stack_services(stack).map(|it| it.id).collect(),
            _ => state.services().map(|service| service.id).collect(),
        };
    let nodes: Vec<&Node> = match &filter.node {
        Some(name) => vec![state.find_node(name)?],
        None => state.nodes().map(AsRef::as_ref).collect(),
    };
    let (mut sums, mut questions) = (Vec::new(), Vec::new());
    for other in &nodes {
        let asked = if nodes.len() <= SMALL_CLUSTER && other.status == NodeStatus::Ready {
            services.clone()
        } else {
            let present = state.node_tasks(other.id).map(|task| task.service);
            present.filter(|service| services.contains(service)).collect()
        };
        if other.id == me.id {
            add(&mut sums, agent.history(&asked));
        } else if !asked.is_empty() {
            let is_down = other.status == NodeStatus::Down;
            let way = if is_down { Err("it is down".into()) } else { way_to(&state, other.id) };
            questions.push((other.description.name.to_string(), way, asked));
        }
    }
    let answers = stream::iter(questions).map(|(name, way, asked)| {
        let peers = me.peers.clone();
        let ask =
            async move { remote_history(&peers, &way?, &asked).await.map_err(|it| it.to_string()) };
        async move { (name, ask.await) }
    });
    let (mut answers, mut missing) = (answers.buffer_unordered(NODES_AT_ONCE_MAX), BTreeMap::new());
    while let Some((name, answer)) = answers.next().await {
        match answer {
            Ok(samples) => add(&mut sums, samples),
            Err(cause) => drop(missing.insert(name, cause)),
        }
    }
    let step_seconds = HISTORY_STEP.as_secs();
    let point = |(age, Sample { cpus, memory, tasks }): (usize, Sample)| view::UsagePoint {
        seconds_ago: age as u64 * step_seconds,
        cpus,
        memory,
        tasks,
    };
    let points = sums.into_iter().enumerate().rev().map(point).collect();
    Ok(Json(view::UsageHistory { step_seconds, points, missing }))
}

/// Both are newest first. Matching them by age needs no agreement between clocks.
fn add(sums: &mut Vec<Sample>, samples: Vec<Sample>) {
    sums.resize(sums.len().max(samples.len()), Sample::default());
    sums.iter_mut().zip(samples).for_each(|(sum, sample)| *sum = sum.plus(sample));
}
