//! Answers a scrape, of this node or by way of it.

use std::{sync::PoisonError, time::Duration};

use axum::{
    extract::State,
    http::{Uri, header},
    response::IntoResponse,
};
use muster_api::{
    Node, in_turn,
    view::{Error, ErrorCode},
};
use muster_wire::{Access, Call, Lane, Route, Server};
use serde::Deserialize;
use tokio::time::timeout;

use crate::{
    Monitor, Watched, cluster, manager, own,
    page::{MEDIA, Page},
    process, query,
};

/// For the agent, and for etcd. What is late is left out, and the rest is still of use.
const PART_PATIENCE: Duration = Duration::from_secs(3);

/// Less than Prometheus waits, so that it is told the cause.
const NODE_PATIENCE: Duration = Duration::from_secs(8);

pub(crate) struct Scrape;

impl Call for Scrape {
    const NAME: &'static str = "monitor.scrape";
    const ACCESS: Access = Access::Managers;
    const LANE: Lane = Lane::Bulk;
    type Request = ();
    type Reply = Result<String, String>;
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Subject {
    node: Option<String>,
}

impl Monitor {
    /// Answers the managers that are asked for this node's metrics, while the route is kept.
    pub fn serve(&self, server: &Server, node: &Node) -> Route {
        let watched = self.watch(node);
        server.handle::<Scrape, _>(move |_, ()| {
            let watched = watched.clone();
            async move { here(watched).await.map_err(|error| error.message) }
        })
    }
}

pub async fn metrics(State(watched): State<Watched>, uri: Uri) -> Result<impl IntoResponse, Error> {
    let text = match query::<Subject>(&uri)?.node {
        Some(name) => by_name(watched, &name).await?,
        None => here(watched).await?,
    };
    Ok(([(header::CONTENT_TYPE, MEDIA)], text))
}

async fn by_name(watched: Watched, name: &str) -> Result<String, Error> {
    let (me, state) = (watched.node.member()?, watched.node.manager()?.watch().borrow().clone());
    let node = state.find_node(name)?;
    if node.id == me.id {
        return here(watched).await;
    }
    let ask = async {
        let target = muster_api::node_target(node)?;
        me.peers.call::<Scrape>(&target, &(), NODE_PATIENCE).await.map_err(|it| it.to_string())?
    };
    let name = &node.description.name;
    ask.await.map_err(|cause| {
        ErrorCode::Unavailable.because(format!("cannot get the metrics of {name}: {cause}"))
    })
}

async fn here(Watched { node, agent, monitor }: Watched) -> Result<String, Error> {
    let (standing, manager) = (node.standing.borrow().clone(), node.manager().ok());
    let endpoints = async { timeout(PART_PATIENCE, manager.as_ref()?.etcd_endpoints()).await.ok() };
    let (tasks, endpoints) = tokio::join!(timeout(PART_PATIENCE, agent.tasks()), endpoints);
    in_turn(move || {
        let mut page = Page::default();
        own::standing(&mut page, &standing);
        own::agent(&mut page, tasks.ok().flatten().as_ref(), &agent.shipped());
        own::disk(&mut page, agent.data_dir());
        process::write(&mut page);
        let (Some(manager), Ok(me)) = (manager, node.member()) else { return page.0 };
        // Taken before the state, so that no scrape counts from an older state than the last.
        let mut failures = monitor.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (state, leader) = (manager.watch().borrow().clone(), manager.leader());
        let vitals = manager.vitals();
        manager::store(&mut page, &state, &vitals, leader.map(|leader| leader == me.id));
        manager::etcd(&mut page, &endpoints.unwrap_or_default());
        manager::planner(&mut page, &vitals);
        cluster::certificates(&mut page, &state);
        // A copy that may be old would contradict the managers that have a quorum.
        if leader.is_some() {
            failures.catch_up(&state);
            cluster::nodes(&mut page, &state);
            cluster::services(&mut page, &state, &failures);
        }
        page.0
    })
    .await
}
