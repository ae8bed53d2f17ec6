//! The HTTP API on a node's socket and its TLS port, and a client for it.
//!
//! Invariant: the API decides nothing about services and tasks. What it says of one is what
//! the planner says.

mod access;
mod archive;
mod backend;
mod bookmark;
pub mod brief;
pub mod client;
mod crowd;
mod doctor;
mod document;
mod door;
pub mod escape;
mod extract;
mod lineup;
mod linger;
mod lookup;
mod merge;
mod narrate;
mod needs;
mod node;
mod openapi;
mod own;
mod relay;
mod respond;
mod routes;
mod server;
mod spread;
mod stall;
mod translate;
mod transport;
pub mod view;

pub use hyper::Method;
pub use routes::{
    description,
    logs::{Tail, read_logs},
    ports::{await_new as await_new_ports, refuse_taken as refuse_taken_ports},
};
use tokio::net::UnixListener;

pub use self::{
    access::{
        BadCertificate, Caller, CertificateSource, Certificates, Gate, Rule, rules, serve_remote,
    },
    backend::{Backend, Records},
    bookmark::Bookmark,
    crowd::in_turn,
    doctor::{examine_host, serve_doctor},
    document::read_document,
    door::{Addresses, Barred, Passage, Step},
    needs::{image_needs, serve_image_needs},
    node::{Member, Node, Standing, Unlock},
    relay::target as node_target,
    respond::listing,
    routes::images::find as find_image,
    spread::{load as load_images, serve_images},
    stall::Impatient,
};

/// Where the native API's paths start.
pub const PREFIX: &str = "/api/v1";

pub fn list_calls(census: &mut impl muster_wire::Census) {
    census.call::<doctor::exam::Examine>();
    census.call::<doctor::exam::Ping>();
    census.call::<needs::ImageNeeds>();
    census.call::<spread::LoadImages>();
}

/// Answers on `listener` until `shutdown`, which cuts the streams that are still open.
/// `others` are the APIs that share the socket, and have every path outside `/api`.
pub async fn serve(
    listener: UnixListener,
    node: Node,
    others: axum::Router,
    shutdown: impl Future<Output = ()>,
) {
    server::run(listener, routes::all(&node, others), shutdown).await;
}
