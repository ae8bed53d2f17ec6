//! Services as the cluster keeps them: a spec, its revisions, and what was chosen for it.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    id::{ContentId, NetworkId, ServiceId},
    image::RegistryLogin,
    is_default,
    name::{ContentName, NetworkName},
    network::Address,
    spec::ServiceSpec,
    task::PublishedPort,
    time::Timestamp,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub id: ServiceId,
    /// As last deployed or scaled.
    pub spec: Arc<ServiceSpec>,
    /// Rises when the spec changes, and at no other time.
    pub version: u64,
    /// The revision that new tasks run.
    pub revision: RevisionNumber,
    /// What a failed update goes back to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previous: Option<Previous>,
    /// The networks that its tasks are on, of whichever revision, with its aliases there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub networks: Aliases,
    /// Its address on each network, in `vip` mode.
    #[serde(default, skip_serializing_if = "is_default")]
    pub addresses: Vec<Address>,
    /// Ports published on every node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<PublishedPort>,
    pub created: Timestamp,
    pub updated: Timestamp,
}

/// A service's networks, each with its further names there. Every version of its endpoint shares them.
pub type Aliases = Arc<BTreeMap<NetworkId, Vec<String>>>;

/// A service as it was before an update.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Previous {
    pub spec: Arc<ServiceSpec>,
    pub revision: RevisionNumber,
}

/// For pulling a service's images, by registry.
pub type Logins = BTreeMap<String, RegistryLogin>;

/// Counts from 1 within a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RevisionNumber(pub u32);

impl fmt::Display for RevisionNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A spec with every name in it bound to one object. It never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub service: ServiceId,
    pub number: RevisionNumber,
    pub spec: Arc<ServiceSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bindings: Bindings,
    pub created: Timestamp,
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bindings {
    pub networks: BTreeMap<NetworkName, NetworkId>,
    pub secrets: BTreeMap<ContentName, ContentId>,
    pub configs: BTreeMap<ContentName, ContentId>,
    /// The cluster's own network, if the tasks need an address on it.
    pub egress: Option<NetworkId>,
}

impl Bindings {
    pub fn contents(&self) -> impl Iterator<Item = ContentId> {
        self.secrets.values().chain(self.configs.values()).copied()
    }

    /// With the cluster's own.
    pub fn all_networks(&self) -> impl Iterator<Item = NetworkId> {
        self.networks.values().copied().chain(self.egress)
    }
}
