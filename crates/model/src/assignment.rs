//! Everything that one node needs to know, and what it reports back.
//!
//! Invariant: an assignment is complete. Whatever a task in it refers to is in
//! it too, and a task that is in neither `tasks` nor `ended` should not exist on
//! the node. The maps are persistent, so a copy is cheap and so is the difference
//! between two versions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{
    content::Content,
    id::{ContentId, NetworkId, NodeId, ServiceId, TaskId},
    image::RegistryLogin,
    is_default,
    name::ServiceName,
    network::{Address, Network},
    overlay::NetworkKey,
    peers::Peers,
    reason::{Filter, Reason},
    service::{Aliases, Revision, RevisionNumber},
    signers::Signers,
    spec::{Balancing, EndpointMode},
    task::{DesiredState, PublishedPort, Slot, TaskState, TaskStatus},
    time::Span,
    unit::UnitState,
};

/// How long a start waits for other nodes' routes. Without them a packet is merely sent again.
pub const START_HOLD_MAX: Span = Span::from_secs(1);

/// How long a stop waits for other nodes' balancing. It allows for a daemon's restart.
pub const STOP_HOLD_MAX: Span = Span::from_secs(10);

/// How long a task may remember a name's addresses. Short, since asking again costs next to nothing.
pub const NAME_TTL: Span = Span::from_secs(5);

/// Orders a node's assignments. One that is lower than what the node holds is never applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation {
    /// Rises when a cluster is restored to an earlier state.
    pub epoch: u64,
    /// The sequence number of the state that it was read from.
    pub sequence: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub generation: Generation,
    /// The node's tasks whose end is not yet stored.
    pub tasks: OrdMap<TaskId, Arc<AssignedTask>>,
    /// Tasks kept as history: the node keeps their logs, and nothing else of them.
    pub ended: OrdSet<TaskId>,
    /// Tasks that are neither to start nor to get their stop signal yet, because another node
    /// has not confirmed what it was told of them. It can change within one generation.
    #[serde(default)]
    pub held: OrdSet<TaskId>,
    pub revisions: OrdMap<(ServiceId, RevisionNumber), Arc<Revision>>,
    /// Secrets and configs. With `logins`, the part that must never reach a node's disk.
    pub contents: OrdMap<ContentId, Arc<Content>>,
    /// For pulling a service's image.
    pub logins: OrdMap<ServiceId, RegistryLogin>,
    /// Those of its tasks, and the entrances of the backends behind published ports.
    pub networks: OrdMap<NetworkId, Arc<Network>>,
    /// The services that share a network with a task here, or publish a port on every node.
    pub endpoints: OrdMap<ServiceId, Arc<Endpoint>>,
    /// This node, and those that it may exchange tasks' traffic with: the nodes of its endpoints'
    /// backends, and every node if a task here stands behind a port published on all of them.
    #[serde(default)]
    pub peers: Peers,
    /// Present if one of `networks` is encrypted. It must never reach a node's disk.
    #[serde(default)]
    pub network_key: Option<NetworkKey>,
    /// What the node checks pods against, unless it has keys of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signers: Arc<Signers>,
}

/// The part of a task that its node acts on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedTask {
    pub id: TaskId,
    pub service: ServiceId,
    pub slot: Slot,
    pub revision: RevisionNumber,
    pub desired: DesiredState,
    /// Whether the leader has heard that it started. A node that knows nothing of
    /// such a task has lost it, and must not start it again.
    pub started: bool,
    pub addresses: Vec<Address>,
    pub ports: Vec<PublishedPort>,
    /// Whether its unit is to be started or only loaded. It can change either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: UnitState,
    /// Whether its service is leaving the node for good, so that a pod's home goes with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uninstalls: bool,
}

impl From<&crate::task::Task> for AssignedTask {
    fn from(task: &crate::task::Task) -> Self {
        // A node that is drained, lost or relabelled may come back, and expects its data then.
        let may_return = matches!(
            task.reason,
            Reason::NodeUnfit {
                filter: Filter::Down | Filter::Draining | Filter::Removed | Filter::Selector(_)
            }
        );
        Self {
            id: task.id,
            service: task.service,
            slot: task.slot,
            revision: task.revision,
            desired: task.desired,
            started: task.status.state >= TaskState::Running,
            addresses: task.addresses.clone(),
            ports: task.ports.clone(),
            target: UnitState::default(),
            uninstalls: task.desired == DesiredState::Remove && !may_return,
        }
    }
}

/// How a service is named and reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// Its tasks that have a node and have not ended. First, since they differ most often.
    pub backends: OrdMap<TaskId, Backend>,
    pub name: ServiceName,
    pub mode: EndpointMode,
    #[serde(default)]
    pub balancing: Balancing,
    pub aliases: Aliases,
    /// Its balanced address on each network, in `vip` mode.
    pub addresses: Vec<Address>,
    /// Ports published on every node.
    pub ports: Vec<PublishedPort>,
    /// The target of each port that has a name, by its SRV labels, such as `_http._tcp`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub named_ports: BTreeMap<String, u16>,
}

/// Most backends have one, which then costs no allocation in each of the many copies.
pub type Addresses = SmallVec<[Address; 1]>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    pub slot: Slot,
    pub node: NodeId,
    pub addresses: Addresses,
    /// Which of them has its default route, and so takes its published ports' connections.
    #[serde(default)]
    pub entrance: Option<Address>,
    pub role: BackendRole,
    /// The one that its spec gives, with any template expanded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackendRole {
    /// Prepared and held, or told to stop. It gets no new connections and no slot name.
    Standby,
    /// Wanted running, and not ready. Its slot's name finds it; the service's does not.
    NotReady,
    /// It gets new connections.
    Serving,
}

/// A node's newest word on one of its tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskReport {
    pub task: TaskId,
    pub status: TaskStatus,
}

/// What a node tells its leader outside the log. The newest replaces any before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// That of the assignment from which its rules and names were last made.
    pub in_force: Generation,
    /// When it last asked for its exclusive tasks' leases, by its own clock.
    pub lease_asked: Option<Span>,
}

/// Renews every lease of a node that has not run out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The [`Standing::lease_asked`] that it answers.
    pub asked: Span,
    /// The tasks for which it may begin one. The node's assignment may be older than this.
    pub may_start: BTreeSet<TaskId>,
}
