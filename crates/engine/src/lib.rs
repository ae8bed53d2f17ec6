//! The Docker Engine API on a node's socket.
//!
//! Invariant: the API translates. It keeps no state of its own, and each change that it makes
//! is one command to the leader.

mod error;
mod extract;
mod filters;
mod local;
mod login;
mod respond;
mod swarm;
mod system;
mod version;

use std::{ops::Deref, sync::Arc, time::SystemTime};

use axum::{Router, middleware};
use muster_agent::Agent;
use muster_api::{Backend, Node};
use muster_model::time::Timestamp;

/// What every route is given.
#[derive(Clone)]
struct Engine(Arc<Parts>);

impl Deref for Engine {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

struct Parts {
    node: Backend,
    agent: Agent,
    door: tokio::sync::mpsc::Sender<muster_api::Passage>,
    execs: local::ExecTable,
}

/// Answers every path that no other API on the socket has.
pub fn router(node: &Node) -> Router {
    let engine = Engine(Arc::new(Parts {
        node: Backend::of(node),
        agent: node.agent.clone(),
        door: node.door.clone(),
        execs: Default::default(),
    }));
    let routes = routes()
        .method_not_allowed_fallback(system::unknown)
        .fallback(system::unknown)
        .with_state(engine);
    // The version leaves the path before the routes see it, so it takes a router around theirs.
    Router::new().fallback_service(routes).layer(middleware::from_fn(version::negotiate))
}

fn routes() -> Router<Engine> {
    local::routes().merge(swarm::routes()).merge(system::routes())
}

/// Shows the routes without a node, so that each can be checked to have its rule of access.
pub fn outline() -> impl std::fmt::Debug {
    routes()
}

fn now() -> Timestamp {
    SystemTime::now().into()
}
