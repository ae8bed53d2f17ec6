//! Nodes: the machines of a cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{
    Labels,
    id::NodeId,
    image::Platform,
    is_default,
    name::NodeName,
    quantity::{Bytes, NanoCpus},
    spec::Driver,
    time::Timestamp,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub role: Role,
    pub availability: Availability,
    /// Set by operators. They win over the labels in the description.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    pub description: NodeDescription,
    pub status: NodeStatus,
    pub status_since: Timestamp,
    pub joined: Timestamp,
}

/// What a node says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeDescription {
    pub name: NodeName,
    pub hostname: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<IpAddr>,
    pub platform: Platform,
    pub cpus: NanoCpus,
    pub memory: Bytes,
    #[serde(default, skip_serializing_if = "is_default")]
    pub generic_resources: BTreeMap<String, u64>,
    /// From `serve --label`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    pub drivers: BTreeSet<Driver>,
    pub volume_drivers: BTreeSet<String>,
    /// Subnets that the host routes to already, which picked subnets avoid.
    #[serde(default, skip_serializing_if = "is_default")]
    pub routes: Vec<Ipv4Net>,
    /// The release of Muster that it runs.
    pub version: String,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Manager,
    #[default]
    Worker,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Availability {
    #[default]
    Active,
    Pause,
    Drain,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum NodeStatus {
    #[default]
    Ready,
    Suspect,
    Down,
}
