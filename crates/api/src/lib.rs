//! The HTTP API on a node's socket, and a client for it.
//!
//! Invariant: the API translates. What it says of a service or a task is what
//! the planner says.

mod archive;
pub mod client;
mod extract;
mod lookup;
mod merge;
mod openapi;
mod respond;
mod routes;
mod server;
mod translate;
pub mod view;

pub use hyper::Method;
use muster_agent::Agent;
use muster_manager::Manager;
use tokio::net::UnixListener;

/// Where the native API's paths start.
pub const PREFIX: &str = "/api/v1";

/// The parts of a node that the API speaks for.
#[derive(Clone)]
pub struct Node {
    pub manager: Manager,
    pub agent: Agent,
}

/// Answers on `listener` until `shutdown`, which cuts the streams that are still open.
pub async fn serve(listener: UnixListener, node: Node, shutdown: impl Future<Output = ()>) {
    server::run(listener, routes::router(node), shutdown).await;
}
