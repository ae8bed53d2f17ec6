//! What people ask the leader to do, and what it answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    content::{ContentKind, ContentSpec},
    id::{NetworkId, ServiceId},
    image::RegistryLogin,
    is_default,
    name::{ContentName, NetworkName, StackName},
    network::NetworkSpec,
    spec::ServiceSpec,
};

/// Carried out whole or not at all. Names that people typed are resolved to ids before this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Deploy(Box<Deployment>),
    Scale(BTreeMap<ServiceId, u32>),
    Restart(ServiceId),
    /// Removing a stack takes its services, networks, secrets and configs.
    Remove {
        services: Vec<ServiceId>,
        stacks: Vec<StackName>,
    },
    CreateContent(ContentSpec),
    RemoveContent {
        kind: ContentKind,
        names: Vec<ContentName>,
    },
    CreateNetwork(NetworkSpec),
    RemoveNetworks(Vec<NetworkId>),
}

/// Objects to create or bring up to date. What they name and do not hold must exist already.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deployment {
    pub stack: Option<StackName>,
    pub services: Vec<ServiceSpec>,
    pub networks: Vec<NetworkSpec>,
    pub contents: Vec<ContentSpec>,
    /// By registry, as `ImageName::registry` has it.
    pub logins: BTreeMap<String, RegistryLogin>,
    /// Removes the stack's services that are not listed.
    pub prune: bool,
}

/// What a command did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub effects: Vec<Effect>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    pub action: Action,
    pub object: ObjectRef,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    /// Changed without touching a running task.
    Update,
    /// Changed so that its tasks are replaced.
    Roll,
    Remove,
    Unchanged,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ObjectRef {
    Service { id: ServiceId, name: crate::name::ServiceName },
    Network { id: NetworkId, name: NetworkName },
    Secret { id: crate::id::ContentId, name: ContentName },
    Config { id: crate::id::ContentId, name: ContentName },
}
