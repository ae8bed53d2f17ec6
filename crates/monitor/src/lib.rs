//! Metrics and service discovery for Prometheus, and a node's health routes.
//!
//! Invariant: nothing here runs between requests, and a scrape needs no quorum. Its cost and its
//! number of series follow the services and nodes, never the tasks.

mod cluster;
mod discovery;
mod failures;
mod health;
mod manager;
mod own;
mod page;
mod process;
mod scrape;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use axum::{Router, http::Uri, routing::get};
use muster_agent::Agent;
use muster_api::{
    Backend, Node,
    view::{Error, ErrorCode},
};
use serde::de::DeserializeOwned;

use self::failures::Failures;

/// What a node's routes remember from one scrape to the next.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Failures>>);

#[derive(Clone)]
struct Watched {
    node: Backend,
    agent: Agent,
    monitor: Monitor,
}

impl Monitor {
    pub fn router(&self, node: &Node) -> Router {
        routes().with_state(self.watch(node))
    }

    fn watch(&self, node: &Node) -> Watched {
        Watched { node: Backend::of(node), agent: node.agent.clone(), monitor: self.clone() }
    }
}

fn routes() -> Router<Watched> {
    Router::new()
        .route("/healthz", get(health::live))
        .route("/readyz", get(health::ready))
        .route("/metrics", get(scrape::metrics))
        .route("/discovery/tasks", get(discovery::tasks))
        .route("/discovery/nodes", get(discovery::nodes))
}

/// Shows the routes without a node, so that each can be checked to have its rule of access.
pub fn outline() -> impl std::fmt::Debug {
    routes()
}

pub fn list_calls(census: &mut impl muster_wire::Census) {
    census.call::<scrape::Scrape>();
}

fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Error> {
    serde_urlencoded::from_str(uri.query().unwrap_or_default())
        .map_err(|error| ErrorCode::Invalid.because(format!("the query is invalid: {error}")))
}
