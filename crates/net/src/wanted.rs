//! What a node's router and resolver should do, as a pure function of its assignment.
//!
//! Invariant: [`Traffic`] holds numbers and addresses only, so no user's text can reach a rule.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use muster_model::{
    assignment::{Assignment, BackendRole, Endpoint},
    id::{NodeId, ServiceId, TaskId},
    network::Subnet,
    spec::Protocol,
    task::{DesiredState, PublishedPort},
};
use serde::{Deserialize, Serialize};

use crate::{NetError, TaskNetwork, dns::Zone};

/// A node's rules and names. Two equal values need no `apply` between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub(crate) traffic: Traffic,
    pub(crate) zone: Zone,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub networks: Vec<Segment>,
    /// The addresses that get new connections.
    pub pools: BTreeMap<Pool, BTreeSet<Ipv4Addr>>,
    pub ports: BTreeMap<Port, Target>,
}

/// A network, as the router's filter sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub subnets: Vec<Subnet>,
    pub way_out: bool,
    /// Whether its tasks may reach each other.
    pub shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Pool {
    /// Behind a service's address on one network.
    Address(Ipv4Addr),
    /// Behind the ports that a service publishes on every node.
    Service(ServiceId),
    /// Behind a task's host-mode ports.
    Task(TaskId),
}

/// A port of the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Port {
    /// Absent means every address.
    pub address: Option<Ipv4Addr>,
    pub protocol: Protocol,
    pub number: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Target {
    pub pool: Pool,
    pub port: u16,
}

impl TryFrom<&PublishedPort> for Port {
    type Error = NetError;

    fn try_from(port: &PublishedPort) -> Result<Self, NetError> {
        let address = match port.host_ip.filter(|address| !address.is_unspecified()) {
            None => None,
            Some(IpAddr::V4(address)) => Some(address),
            Some(address) => return Err(NetError::PortOnIpv6 { port: port.published, address }),
        };
        Ok(Self { address, protocol: port.protocol, number: port.published })
    }
}

/// A task or port that cannot be set up is left out here: [`TaskNetwork::of`] and
/// [`check_ports`](crate::NodeNetwork::check_ports) say why when the task is prepared.
pub fn wanted(node: NodeId, assignment: &Assignment) -> Wanted {
    let tasks: BTreeMap<_, _> = (assignment.tasks.keys())
        .filter_map(|&id| Some((id, TaskNetwork::of(assignment, id).ok()?)))
        .collect();
    let networks = assignment.networks.values().map(|network| Segment {
        subnets: network.subnets.clone(),
        way_out: !network.spec.internal,
        shared: !network.egress_only,
    });
    let mut traffic = Traffic { networks: networks.collect(), ..Traffic::default() };
    // An outside client is answered by the default route, so it must arrive on that interface.
    let entrance = |id: &TaskId| Some(tasks.get(id)?.main_interface()?.address.addr());

    for (&service, endpoint) in &assignment.endpoints {
        for balanced in &endpoint.addresses {
            if assignment.networks.contains_key(&balanced.network) {
                let addresses = serving(node, endpoint).flat_map(|id| {
                    let addresses = endpoint.backends[id].addresses.iter();
                    addresses.filter(|a| a.network == balanced.network).map(|a| a.ip)
                });
                traffic.pools.insert(Pool::Address(balanced.ip), addresses.collect());
            }
        }
        // A task on the host's network listens on the node's ports itself.
        if !endpoint.backends.keys().any(|id| tasks.get(id).is_some_and(TaskNetwork::on_host)) {
            let addresses = serving(node, endpoint).filter_map(entrance);
            traffic.publish(&endpoint.ports, Pool::Service(service), addresses);
        }
    }

    // A held successor shares its ports with the task that it replaces: the running one goes last.
    let mut holders: Vec<_> = assignment.tasks.values().filter(|t| !t.ports.is_empty()).collect();
    holders.sort_by_key(|task| task.desired == DesiredState::Running);
    for task in holders {
        if let Some(address) = entrance(&task.id) {
            let address = (task.desired == DesiredState::Running).then_some(address);
            traffic.publish(&task.ports, Pool::Task(task.id), address);
        }
    }
    Wanted { traffic, zone: Zone::of(node, assignment, &tasks) }
}

/// The router has routes to this node's tasks only.
fn serving(node: NodeId, endpoint: &Endpoint) -> impl Iterator<Item = &TaskId> {
    let backends = endpoint.backends.iter();
    backends
        .filter(move |(_, b)| b.node == node && b.role == BackendRole::Serving)
        .map(|(id, _)| id)
}

impl Traffic {
    fn publish(
        &mut self,
        ports: &[PublishedPort],
        pool: Pool,
        addresses: impl IntoIterator<Item = Ipv4Addr>,
    ) {
        if ports.is_empty() {
            return;
        }
        self.pools.insert(pool, addresses.into_iter().collect());
        self.ports.extend(ports.iter().filter_map(|port| {
            Some((Port::try_from(port).ok()?, Target { pool, port: port.target }))
        }));
    }
}
