//! Why a command was not carried out. Each refusal names the object and the fix.

use std::{fmt, net::Ipv4Addr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{
    content::ContentKind,
    name::{NetworkName, NodeName, ServiceName, StackName},
    reason::Filter,
    rollout::Obstacle,
    spec::{Mode, Protocol},
    time::Timestamp,
    validate::Problem,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    NotFound,
    /// It is well formed, and at odds with what the cluster holds.
    Conflict,
    Invalid,
    /// Whoever asked may not.
    Forbidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectKind {
    Node,
    Stack,
    Service,
    Task,
    Network,
    Secret,
    Config,
}

impl From<ContentKind> for ObjectKind {
    fn from(kind: ContentKind) -> Self {
        match kind {
            ContentKind::Secret => Self::Secret,
            ContentKind::Config => Self::Config,
        }
    }
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{}", list(.0, "\n"))]
    Invalid(Vec<Problem>),
    #[error("there is no {kind} {name:?}{}", match .nearest {
        Some(nearest) => format!("; did you mean `{nearest}`?"),
        None => String::new(),
    })]
    NotFound { kind: ObjectKind, name: String, nearest: Option<String> },
    #[error("{prefix:?} starts the id of more than one {kind}; give more of it")]
    Ambiguous { kind: ObjectKind, prefix: String },
    #[error("service {service} needs {kind} {name}, which does not exist; {}", match .kind {
        ObjectKind::Secret | ObjectKind::Config => format!("add it with `muster {kind} create {name} FILE`"),
        ObjectKind::Network => format!("add it with `muster network create {name}`"),
        _ => "deploy it first".to_owned(),
    })]
    Missing { service: ServiceName, kind: ObjectKind, name: String },
    #[error("{kind} {name} exists already{}; choose another name, or remove it first", match .stack {
        Some(stack) => format!(" in stack {stack}"),
        None => String::new(),
    })]
    NameTaken { kind: ObjectKind, name: String, stack: Option<StackName> },
    #[error("{0} has been changed since it was read; read it again")]
    Stale(String),
    #[error("another node is called {0}; give this one its own name with --name")]
    NodeNameTaken(NodeName),
    #[error(
        "another node is called {0}; it is down, and {1}: give this one its own name with --name, \
         or remove that one with `muster node rm --force {0}`"
    )]
    NodeNameHeld(NodeName, &'static str),
    #[error(
        "node {0} is not down; run `muster down` on it first, or remove it as it is with --force"
    )]
    NodeAlive(NodeName),
    #[error("a cluster may have {0} nodes; remove those that are down with `muster node rm`")]
    TooManyNodes(u16),
    #[error("node {0} is a manager; run `muster node demote {0}` first")]
    NodeManages(NodeName),
    #[error("node {0} is the last manager; promote another node first")]
    LastManager(NodeName),
    #[error(
        "without node {node} the managers would have no quorum: {}; \
         bring those back or demote them first", match .missing.as_slice() {
            [] => "no other manager has caught up yet".to_owned(),
            missing => format!("there is no answer from {}", list(missing, ", ")),
        }
    )]
    CostsQuorum { node: NodeName, missing: Vec<String> },
    #[error(
        "this node's release supports feature version {supported}, and the cluster is at \
         {required}; upgrade Muster on this node"
    )]
    ReleaseTooOld { supported: u32, required: u32 },
    #[error("the root is being rotated already; wait until every node that is up has renewed")]
    RotationUnderWay,
    #[error("{0}")]
    BadSetting(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("user {0} exists already; for a new token or role, `muster user rm {0}` first")]
    UserExists(crate::name::UserName),
    #[error("there is no user {0}; `muster user ls` lists them")]
    NoUser(crate::name::UserName),
    #[error("pod {pod} is refused: {cause}")]
    Untrusted { pod: ServiceName, cause: String },
    /// As the leader put it, which may run another release.
    #[error("{message}")]
    Relayed { kind: RefusalKind, message: String },
    #[error("{kind} {name} is in use by {}; change or remove that first", list(.users, ", "))]
    InUse { kind: ObjectKind, name: String, users: Vec<ServiceName> },
    #[error("service {service} is {from} and cannot become {to}; `muster rm {service}` first")]
    ModeChanged { service: ServiceName, from: Mode, to: Mode },
    #[error("service {service} is {mode}, so it has no number of replicas to set")]
    NotScalable { service: ServiceName, mode: Mode },
    #[error(
        "pod {service} was changed nowhere, because {}; mend that, or name other nodes",
        .nodes.iter().map(|(node, filter)| format!("node {node} {filter}")).collect::<Vec<_>>().join(" and ")
    )]
    NodesUnfit { service: ServiceName, nodes: Vec<(NodeName, Filter)> },
    #[error("service {service} {obstacle}")]
    Rollout { service: ServiceName, obstacle: Obstacle },
    #[error(
        "service {service} is {mode}, and only a job is run; `muster restart {service}` replaces \
         its tasks"
    )]
    NotAJob { service: ServiceName, mode: Mode },
    #[error(
        "run {run} of job {service} has been under way since {since:.0}, and runs do not overlap; \
         wait for it, or start it over with `muster restart {service}`"
    )]
    RunUnderWay { service: ServiceName, run: u64, since: Timestamp },
    #[error(
        "service {0} was made by `muster run`, so it runs once and as it is; use `muster run` \
         again, or stop it with `muster rm {0}`"
    )]
    OneOff(ServiceName),
    #[error("these services wait for each other: {}; drop one depends_on", list(.0, " -> "))]
    DependencyCycle(Vec<ServiceName>),
    #[error(
        "the {setting} of network {network} cannot change while services use it; \
         remove them first, or give the new network another name"
    )]
    NetworkChanged { network: NetworkName, setting: &'static str },
    #[error("subnet {subnet} of network {network} overlaps {taken} of network {holder}; {}",
        if *.leaving { "that one is being removed, so try again once its tasks have stopped" }
        else { "choose another, or leave it out to have one picked" })]
    SubnetOverlap {
        network: NetworkName,
        subnet: Ipv4Net,
        holder: NetworkName,
        taken: Ipv4Net,
        leaving: bool,
    },
    #[error(
        "no private subnet is left for network {0} that avoids the other networks and the nodes' \
         routes; give it one"
    )]
    NoSubnetLeft(NetworkName),
    #[error("network {network} has no free address for service {service}; add a subnet to it")]
    NetworkFull { service: ServiceName, network: NetworkName },
    #[error(
        "service {service} asks for {ip}, which network {network} cannot give; choose an address \
         in a subnet that the network names, other than its gateway and reserved addresses"
    )]
    AddressOutside { service: ServiceName, network: NetworkName, ip: Ipv4Addr },
    #[error("service {service} asks for {ip}, which service {holder} holds; choose another")]
    AddressTaken { service: ServiceName, ip: Ipv4Addr, holder: ServiceName },
    #[error(
        "service {service} cannot publish port {port}/{protocol}, because service {holder} does; \
         choose another port"
    )]
    PortTaken { service: ServiceName, port: u16, protocol: Protocol, holder: ServiceName },
    #[error(
        "no {protocol} port from {first} to {last} is free for service {service}; choose others"
    )]
    NoPortLeft { service: ServiceName, protocol: Protocol, first: u16, last: u16 },
}

impl Refusal {
    /// With the nearest of the `known` names as a suggestion.
    pub fn not_found<'a>(
        kind: ObjectKind,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let nearest = crate::suggest::nearest(name, known).map(str::to_owned);
        Self::NotFound { kind, name: name.to_owned(), nearest }
    }

    pub fn kind(&self) -> RefusalKind {
        match self {
            Self::NotFound { .. } | Self::Missing { .. } => RefusalKind::NotFound,
            Self::Rollout { obstacle: Obstacle::NoRevision(_), .. } => RefusalKind::NotFound,
            Self::Relayed { kind, .. } => *kind,
            Self::Forbidden(_) => RefusalKind::Forbidden,
            Self::UserExists(_) => RefusalKind::Conflict,
            Self::NoUser(_) => RefusalKind::NotFound,
            Self::Invalid(_)
            | Self::BadSetting(_)
            | Self::Untrusted { .. }
            | Self::Ambiguous { .. }
            | Self::NotScalable { .. }
            | Self::NotAJob { .. }
            | Self::OneOff(_)
            | Self::DependencyCycle(_)
            | Self::AddressOutside { .. } => RefusalKind::Invalid,
            Self::NameTaken { .. }
            | Self::Stale(_)
            | Self::NodeNameTaken(_)
            | Self::NodeNameHeld(..)
            | Self::TooManyNodes(_)
            | Self::NodeAlive(_)
            | Self::NodeManages(_)
            | Self::LastManager(_)
            | Self::CostsQuorum { .. }
            | Self::ReleaseTooOld { .. }
            | Self::RotationUnderWay
            | Self::RunUnderWay { .. }
            | Self::InUse { .. }
            | Self::ModeChanged { .. }
            | Self::NodesUnfit { .. }
            | Self::Rollout { .. }
            | Self::NetworkChanged { .. }
            | Self::SubnetOverlap { .. }
            | Self::NoSubnetLeft(_)
            | Self::NetworkFull { .. }
            | Self::AddressTaken { .. }
            | Self::PortTaken { .. }
            | Self::NoPortLeft { .. } => RefusalKind::Conflict,
        }
    }
}

fn list<T: ToString>(items: &[T], separator: &str) -> String {
    let listed = items.iter().take(crate::limits::LISTED_MAX).map(T::to_string);
    let mut listed: Vec<_> = listed.collect();
    if let left_out @ 1.. = items.len() - listed.len() {
        listed.push(format!("and {left_out} more"));
    }
    listed.join(separator)
}
