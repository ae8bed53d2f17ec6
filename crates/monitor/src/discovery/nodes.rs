//! Nodes as targets: their own metrics, or an exporter on each.

use std::num::NonZeroU16;

use axum::http::uri::Authority;
use muster_model::{
    node::{Node, Role},
    state::State,
};
use serde::Deserialize;

use super::{Group, on_node};
use crate::cluster::{availability_name, status_name};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    pub role: Option<Role>,
    /// On each node's own address.
    pub port: Option<NonZeroU16>,
}

/// Without a port each is scraped through the manager that was `asked`, which Prometheus has just
/// reached and been let in by. A node that is down stays, so that its scrape is seen to fail.
pub fn groups(state: &State, wanted: &Wanted, asked: &Authority) -> Vec<Group> {
    let mut groups = Vec::new();
    for node in state.nodes().filter(|node| wanted.role.is_none_or(|role| role == node.role)) {
        let name = &node.description.name;
        let mut group;
        if let Some(port) = wanted.port {
            group = Group::new(on_node(node, asked, port.get()));
            group.set("node", name);
        } else {
            group = Group::new(asked);
            group.set("__param_node", node.id);
            group.set("instance", name);
        }
        describe(&mut group, node);
        group.meta("node_status", status_name(node.status));
        group.meta("node_availability", availability_name(node.availability));
        groups.push(group);
    }
    groups
}

pub fn describe(group: &mut Group, node: &Node) {
    group.meta("node_id", node.id);
    group.meta("node_name", &node.description.name);
    group.meta("node_role", node.role.as_str());
    node.description.address.into_iter().for_each(|ip| group.meta("node_address", ip));
    group.meta_labels("node", &node.description.labels);
    group.meta_labels("node", &node.labels);
}
