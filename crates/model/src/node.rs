//! Nodes: the machines of a cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{
    Labels,
    edition::Edition,
    id::NodeId,
    image::Platform,
    is_default,
    name::NodeName,
    overlay::{NodeNumber, OverlayEnd},
    quantity::{Bytes, NanoCpus},
    spec::Driver,
    time::{Span, Timestamp},
    trust::CertificateRecord,
};

/// A node that is silent for this long gets no new tasks.
pub const SUSPECT_AFTER: Span = Span::from_secs(3);

/// A node that is silent for this long is down. It is also the default of `lost_after`.
pub const DOWN_AFTER: Span = Span::from_secs(10);

/// A wider route stands in for the default one, as a VPN's two halves do.
const ROUTE_PREFIX_MIN: u8 = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    #[serde(default)]
    pub number: NodeNumber,
    pub role: Role,
    pub availability: Availability,
    /// Set by operators. They win over the labels in the description.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    pub description: NodeDescription,
    pub status: NodeStatus,
    pub status_since: Timestamp,
    pub joined: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub silence: Silence,
    #[serde(default, skip_serializing_if = "is_default")]
    pub certificate: Option<CertificateRecord>,
    /// When it last stopped being a manager. A manager's certificate from before then is void.
    #[serde(default, skip_serializing_if = "is_default")]
    pub demoted: Option<Timestamp>,
    /// Set while two machines take turns to connect with its identity.
    #[serde(default, skip_serializing_if = "is_default")]
    pub twins: Option<Twins>,
    /// The name in its spec in Docker's API, which only lists filter by.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alias: Option<String>,
    /// Of its role, availability, labels and alias.
    #[serde(default, skip_serializing_if = "is_default")]
    pub edition: Edition,
}

impl Node {
    /// What fleet calls it by. A host that has no `/etc/machine-id` goes by its node's id.
    pub fn machine_id(&self) -> String {
        self.description.machine_id.clone().unwrap_or_else(|| format!("{:032x}", self.id.bits()))
    }

    /// What it reaches without Muster.
    pub fn host_routes(&self) -> impl Iterator<Item = Ipv4Net> {
        let own = match self.description.address {
            Some(IpAddr::V4(address)) => Some(Ipv4Net::from(address)),
            Some(IpAddr::V6(_)) | None => None,
        };
        let routes = self.description.routes.iter().copied().chain(own);
        routes.filter(|route| route.prefix_len() >= ROUTE_PREFIX_MIN)
    }

    /// Its labels as fleet's metadata, where an empty value hides the key.
    pub fn metadata(&self) -> Labels {
        let labels = self.description.labels.iter().chain(&self.labels);
        let mut metadata: Labels =
            labels.map(|(key, value)| (key.clone(), value.clone())).collect();
        metadata.retain(|_, value| !value.is_empty());
        metadata
    }

    /// What an operator should know about it beyond its status, as a sentence whose subject it is.
    pub fn remark(&self) -> Option<String> {
        if let Some(Twins { machines: [one, other] }) = &self.twins {
            return Some(format!(
                "is claimed by two machines, {one} and {other}; \
                 stop the copy, empty its data directory and join it anew"
            ));
        }
        let remark = match self.silence.cause {
            SilenceCause::Unknown
                if self.description.short_of_disk && self.status == NodeStatus::Ready =>
            {
                "is short of disk space, and takes no new tasks"
            }
            SilenceCause::Unknown => return None,
            SilenceCause::Restart => "is restarting",
            SilenceCause::Stopped => "was stopped with `muster down`",
            SilenceCause::Doubted => {
                "went silent along with many others, so its tasks are replaced later than usual"
            }
        };
        Some(remark.to_owned())
    }
}

/// The leader's finding on a node that it does not hear from.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Silence {
    /// The longest of the limits that it has passed: [`SUSPECT_AFTER`], [`DOWN_AFTER`],
    /// and the `lost_after` of each service with a task there.
    pub passed: Span,
    pub cause: SilenceCause,
}

impl Silence {
    pub const STOPPED: Self =
        Self { passed: Span::from_secs(100 * 365 * 24 * 3600), cause: SilenceCause::Stopped };

    pub fn status(self) -> NodeStatus {
        match self.passed {
            passed if passed >= DOWN_AFTER => NodeStatus::Down,
            passed if passed >= SUSPECT_AFTER => NodeStatus::Suspect,
            _ => NodeStatus::Ready,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SilenceCause {
    #[default]
    Unknown,
    /// It said that it would be back, and its tasks keep running.
    Restart,
    /// It said that it has stopped its tasks.
    Stopped,
    /// So many are silent that the fault may be the managers', and it waits its turn to be given up.
    Doubted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Twins {
    /// Each by its address, or failing that its host name.
    pub machines: [String; 2],
}

/// What a node says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeDescription {
    pub name: NodeName,
    pub hostname: String,
    /// The content of its `/etc/machine-id`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_id: Option<String>,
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
    /// It refuses every task that is not a pod which its own keyring allows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signed_pods_only: bool,
    /// Subnets that the host routes to already, which picked subnets avoid.
    #[serde(default, skip_serializing_if = "is_default")]
    pub routes: Vec<Ipv4Net>,
    /// The release of Muster that it runs.
    pub version: String,
    /// Where in etcd it keeps the state as a manager. Absent if it uses the embedded store.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd_prefix: Option<String>,
    /// The newest feature version that this release supports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub feature_version: u32,
    /// Where other nodes reach its `--listen` port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub advertised: Option<SocketAddr>,
    /// Absent if other nodes cannot reach it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlay: Option<OverlayEnd>,
    /// Set while its data directory's disk has less free than its reserve, even after cleaning up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub short_of_disk: bool,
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

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Manager => "manager",
            Self::Worker => "worker",
        }
    }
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
