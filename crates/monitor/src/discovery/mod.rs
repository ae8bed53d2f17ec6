//! Prometheus's HTTP service discovery.
//!
//! Invariant: a manager that cannot tell answers with an error and never with an empty list,
//! so Prometheus keeps the targets that it has.

pub mod nodes;
pub mod tasks;

use std::{collections::BTreeMap, net::SocketAddr};

use axum::{
    extract::State,
    http::{HeaderMap, Uri, header, uri::Authority},
    response::Response,
};
use muster_api::view::{Error, ErrorCode};
use muster_model::{Labels, node::Node};
use serde::Serialize;

use crate::{Watched, query};

#[derive(Debug, Serialize)]
pub struct Group {
    pub targets: [String; 1],
    pub labels: BTreeMap<String, String>,
}

impl Group {
    fn new(target: impl ToString) -> Self {
        Self { targets: [target.to_string()], labels: BTreeMap::new() }
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.labels.insert(name.to_owned(), value.to_string());
    }

    /// One that only relabelling sees.
    fn meta(&mut self, name: &str, value: impl ToString) {
        self.set(&format!("__meta_muster_{name}"), value);
    }

    /// A name with any other character would have Prometheus refuse the whole answer.
    fn meta_labels(&mut self, owner: &str, labels: &Labels) {
        for (key, value) in labels {
            let key = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            self.meta(&format!("{owner}_label_{key}"), value);
        }
    }
}

pub async fn tasks(
    State(watched): State<Watched>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let (wanted, asked) = (query(&uri)?, asked(&headers)?);
    let state = watched.node.read_or_recall().await?;
    muster_api::listing(state.task_count(), move || tasks::groups(&state, &wanted, &asked)).await
}

pub async fn nodes(
    State(watched): State<Watched>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let (wanted, asked) = (query(&uri)?, asked(&headers)?);
    let state = watched.node.read_or_recall().await?;
    muster_api::listing(state.node_count(), move || Ok(nodes::groups(&state, &wanted, &asked)))
        .await
}

/// Where Prometheus has just reached this manager.
fn asked(headers: &HeaderMap) -> Result<Authority, Error> {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.ok_or_else(|| ErrorCode::Invalid.because("the request needs a Host header"))
}

/// A node has no address only while it listens for no others, so it is the one that was asked.
fn on_node(node: &Node, asked: &Authority, port: u16) -> String {
    match node.description.address {
        Some(ip) => SocketAddr::new(ip, port).to_string(),
        None => format!("{}:{port}", asked.host()),
    }
}
