//! Builds assignments. Network `n` is 10.0.`n`.0/24, and a service's address on it ends in the
//! service's number, a task's in the task's.

use std::{net::Ipv4Addr, sync::Arc};

use ipnet::Ipv4Net;
use muster_model::{
    assignment::{AssignedTask, Assignment, Backend, BackendRole, Endpoint},
    id::{NetworkId, NodeId, ServiceId, TaskId},
    name::NetworkName,
    network::{Address, Network, way_out},
    overlay::{NodeNumber, OVERLAY_PORT_DEFAULT, OverlayEnd, Peer},
    service::{Revision, RevisionNumber},
    spec::{Attachment, EndpointMode, NetworkMode, Protocol, ServiceSpec, TaskSpec},
    task::{DesiredState, PublishedPort, Slot},
};

use crate::{TaskNetwork, Wanted, wanted};

pub const FRONT: u8 = 1;
pub const BACK: u8 = 2;
pub const INTERNAL: u8 = 3;
pub const EGRESS: u8 = 4;

const NODE: NodeId = node_id(1);
const REVISION: RevisionNumber = RevisionNumber(1);

#[derive(Clone)]
pub struct Cluster(pub Assignment);

impl Cluster {
    pub fn new() -> Self {
        let mut assignment = Assignment::default();
        for (number, name) in [(FRONT, "front"), (BACK, "back"), (INTERNAL, "in"), (EGRESS, "out")]
        {
            let mut network = Network {
                id: network_id(number),
                spec: name.parse::<NetworkName>().unwrap().into(),
                subnets: vec![Ipv4Net::new_assert(ip(number, 0), 24).into()],
                egress_only: number == EGRESS,
                created: Default::default(),
            };
            network.spec.internal = number == INTERNAL;
            assignment.networks.insert(network.id, Arc::new(network));
        }
        Self(assignment)
    }

    /// Adds a service, with its name after the stack's as an alias, and tasks that serve.
    pub fn service(mut self, number: u8, name: &str, networks: &[u8], tasks: &[u8]) -> Self {
        let named = || networks.iter().copied().filter(|&network| network != EGRESS);
        let attach = |n| Attachment::from(self.0.networks[&network_id(n)].spec.name.clone());
        let network = NetworkMode::Attached(named().map(attach).collect());
        let task = TaskSpec { network, ..TaskSpec::default() };
        let spec = ServiceSpec::new(format!("shop_{name}").parse().unwrap(), task);
        let (service, is_internal) = (service_id(number), |id| id == network_id(INTERNAL));
        let mut endpoint = Endpoint {
            name: spec.name.clone(),
            mode: EndpointMode::Vip,
            balancing: Default::default(),
            aliases: named()
                .map(|n| (network_id(n), vec![name.to_owned()]))
                .collect::<std::collections::BTreeMap<_, _>>()
                .into(),
            addresses: named().map(|network| address(network, number)).collect(),
            ports: Vec::new(),
            named_ports: Default::default(),
            backends: Default::default(),
        };
        for (slot, &task) in (1..).map(Slot::Number).zip(tasks) {
            let addresses: Vec<_> =
                networks.iter().map(|&network| address(network, task)).collect();
            let (id, role) = (task_id(task), BackendRole::Serving);
            endpoint.backends.insert(
                id,
                Backend {
                    slot,
                    node: NODE,
                    addresses: addresses.clone().into(),
                    entrance: Some(addresses[way_out(&[], &addresses, is_internal).unwrap_or(0)]),
                    role,
                    hostname: None,
                },
            );
            let (desired, revision, ports) = (DesiredState::Running, REVISION, Vec::new());
            let task = AssignedTask {
                id,
                service,
                slot,
                revision,
                desired,
                started: true,
                addresses,
                ports,
                target: Default::default(),
                uninstalls: false,
            };
            self.0.tasks.insert(id, Arc::new(task));
        }
        let (spec, bindings, created) = (Arc::new(spec), Default::default(), Default::default());
        let revision = Revision { service, number: REVISION, spec, bindings, created };
        self.0.revisions.insert((service, REVISION), Arc::new(revision));
        self.0.endpoints.insert(service, Arc::new(endpoint));
        self
    }

    pub fn endpoint(&mut self, service: u8) -> &mut Endpoint {
        Arc::make_mut(&mut self.0.endpoints[&service_id(service)])
    }

    pub fn spec(&mut self, service: u8) -> &mut TaskSpec {
        let revision = Arc::make_mut(&mut self.0.revisions[&(service_id(service), REVISION)]);
        &mut Arc::make_mut(&mut revision.spec).task
    }

    pub fn attachment(&mut self, service: u8, position: usize) -> &mut Attachment {
        match &mut self.spec(service).network {
            NetworkMode::Attached(attachments) => &mut attachments[position],
            mode => panic!("{mode:?} has no attachments"),
        }
    }

    pub fn network(&mut self, number: u8) -> &mut Network {
        Arc::make_mut(&mut self.0.networks[&network_id(number)])
    }

    pub fn task(&mut self, task: u8) -> &mut AssignedTask {
        Arc::make_mut(&mut self.0.tasks[&task_id(task)])
    }

    pub fn backend(&mut self, task: u8) -> &mut Backend {
        let service = self.task(task).service;
        &mut Arc::make_mut(&mut self.0.endpoints[&service]).backends[&task_id(task)]
    }

    pub fn task_network(&self, task: u8) -> TaskNetwork {
        TaskNetwork::of(&self.0, task_id(task)).unwrap()
    }

    pub fn wanted(&self) -> Wanted {
        self.wanted_on(1)
    }

    /// Adds nodes 1 to `count`, each at 198.18.0.`n`, and moves tasks from the first to others.
    pub fn spread(mut self, count: u8, moves: &[(u8, u8)]) -> Self {
        for node in 1..=count {
            let address = (Ipv4Addr::new(198, 18, 0, node), OVERLAY_PORT_DEFAULT).into();
            let end = OverlayEnd { address, key: None };
            self.0
                .peers
                .to_mut()
                .insert(node_id(node), Peer { number: NodeNumber(node.into()), end });
        }
        moves.iter().for_each(|&(task, node)| self.backend(task).node = node_id(node));
        self
    }

    pub fn peer(&mut self, node: u8) -> &mut Peer {
        &mut self.0.peers.to_mut()[&node_id(node)]
    }

    pub fn node_of(&self, task: u8) -> u8 {
        let endpoint = &self.0.endpoints[&self.0.tasks[&task_id(task)].service];
        endpoint.backends[&task_id(task)].node.bits() as u8
    }

    pub fn wanted_on(&self, node: u8) -> Wanted {
        let mut own = self.0.clone();
        let backends = self.0.endpoints.values().flat_map(|endpoint| &endpoint.backends);
        for (task, _) in backends.filter(|(_, backend)| backend.node != node_id(node)) {
            own.tasks.remove(task);
        }
        wanted(node_id(node), &own)
    }
}

pub fn ip(network: u8, last: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, network, last)
}

pub fn port(
    protocol: Protocol,
    host_ip: Option<&str>,
    published: u16,
    target: u16,
) -> PublishedPort {
    PublishedPort { published, protocol, host_ip: host_ip.map(|ip| ip.parse().unwrap()), target }
}

/// The number is in the high bits, so that short ids differ.
pub fn task_id(number: u8) -> TaskId {
    TaskId::from_bits(u128::from(number) << 120)
}

pub const fn node_id(number: u8) -> NodeId {
    NodeId::from_bits(number as u128)
}

fn service_id(number: u8) -> ServiceId {
    ServiceId::from_bits(number.into())
}

fn network_id(number: u8) -> NetworkId {
    NetworkId::from_bits(number.into())
}

fn address(network: u8, last: u8) -> Address {
    Address { network: network_id(network), ip: ip(network, last) }
}
