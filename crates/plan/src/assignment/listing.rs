//! Each service as other nodes see it, and who needs to.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use imbl::OrdMap;
use muster_formats::template::{Context, expand_text};
use muster_model::{
    assignment::{Addresses, Backend, BackendRole, Endpoint},
    id::{NetworkId, NodeId, ServiceId},
    network::way_out,
    overlay::NodeNumber,
    spec::{PortSpec, PublishMode},
    state::State,
    task::{DesiredState, Task},
};

use crate::loss;

/// In DNS.
const NAME_BYTES_MAX: usize = 253;

#[derive(Clone, Debug)]
pub(super) struct Listing {
    pub endpoint: Arc<Endpoint>,
    /// It concerns the nodes that have a task on one of these. In order.
    pub networks: Vec<NetworkId>,
    /// It concerns every node.
    pub published: bool,
    /// The nodes of its backends, in order.
    pub hosts: Vec<NodeNumber>,
    /// The nodes whose ready tasks are out of balancing.
    shunned: BTreeSet<NodeId>,
}

/// How a listing's hosts differ from those of the one before.
#[derive(Default)]
pub(super) struct HostChange {
    pub gained: Vec<NodeNumber>,
    pub lost: bool,
}

impl Listing {
    /// `None` if no node needs to hear of the service.
    pub fn of(state: &State, id: ServiceId) -> Option<Self> {
        let mut new = Self::bare(state, id)?;
        let backends = (state.service_tasks(id))
            .filter_map(|task| Some((task.id, backend(state, task, &new.shunned)?)));
        let backends: OrdMap<_, Backend> = backends.collect();
        let hosts: BTreeSet<_> =
            backends.values().filter_map(|it| number(state, it.node)).collect();
        new.hosts = hosts.into_iter().collect();
        Arc::make_mut(&mut new.endpoint).backends = backends;
        Some(new)
    }

    /// After a change to the service, to these of its tasks, or to the silence of their nodes.
    pub fn renewed(
        &self,
        before: &State,
        state: &State,
        id: ServiceId,
        tasks: &[&Task],
    ) -> (Option<Self>, HostChange) {
        let Some(mut new) = Self::bare(state, id) else { return (None, HostChange::default()) };
        let turned = self.shunned.symmetric_difference(&new.shunned);
        let turned = turned.flat_map(|node| state.node_tasks_of(*node, id));
        // A task's end may pass an address on to another of its slot.
        let heirs = tasks.iter().flat_map(|task| slot_of(state, task));
        let unended = turned.chain(heirs).filter(|task| !task.has_ended());

        let mut backends = self.endpoint.backends.clone();
        let (mut hosts, mut change) = (self.hosts.clone(), HostChange::default());
        for task in tasks.iter().filter(|it| state.task(it.id).is_none_or(|it| it.has_ended())) {
            if let Some(Backend { node, .. }) = backends.remove(&task.id)
                && let Some(old) = number(before, node)
                && (state.slots(id).on_node(node).unended == 0 || number(state, node) != Some(old))
                && let Ok(at) = hosts.binary_search(&old)
            {
                hosts.remove(at);
                change.lost = true;
            }
        }
        for task in unended {
            let Some(backend) = backend(state, task, &new.shunned) else { continue };
            let old = backends.get(&task.id);
            if old.is_none()
                && let Some(host) = number(state, backend.node)
                && let Err(at) = hosts.binary_search(&host)
            {
                hosts.insert(at, host);
                change.gained.push(host);
            }
            if old != Some(&backend) {
                backends.insert(task.id, backend);
            }
        }
        new.hosts = hosts;
        Arc::make_mut(&mut new.endpoint).backends = backends;
        if new.endpoint == self.endpoint {
            new.endpoint = self.endpoint.clone();
        }
        (Some(new), change)
    }

    /// Without its backends and hosts.
    fn bare(state: &State, id: ServiceId) -> Option<Self> {
        let Some(service) = state.service(id) else { return Self::departing(state, id) };
        let (networks, published) = (service.networks.keys().copied(), !service.ports.is_empty());
        Self::if_heard_of(state, id, networks.collect(), published, || Endpoint {
            name: service.spec.name.clone(),
            mode: service.spec.endpoint.mode,
            balancing: service.spec.endpoint.balancing,
            aliases: service.networks.clone(),
            addresses: service.addresses.clone(),
            ports: service.ports.clone(),
            named_ports: named_ports(&service.spec.endpoint.ports),
            backends: OrdMap::new(),
        })
    }

    /// A removed service has no names or ports, but its tasks keep their routes while they stop.
    fn departing(state: &State, id: ServiceId) -> Option<Self> {
        let slots = state.slots(id);
        let live = || state.revisions(id).filter(|it| slots.tally(it.number).unended > 0);
        let has_backends = slots.by_node().values().any(|tally| tally.unended > 0);
        let name = live().next().filter(|_| has_backends)?.spec.name.clone();
        let networks = live().flat_map(|it| it.bindings.networks.values().copied());
        let networks = networks.collect::<BTreeSet<_>>().into_iter().collect();
        let mut ports = live().flat_map(|it| &it.spec.endpoint.ports);
        let published = ports.any(|port| port.mode == PublishMode::Ingress);
        Self::if_heard_of(state, id, networks, published, || Endpoint {
            name,
            mode: Default::default(),
            balancing: Default::default(),
            aliases: Default::default(),
            addresses: Vec::new(),
            ports: Vec::new(),
            named_ports: Default::default(),
            backends: OrdMap::new(),
        })
    }

    fn if_heard_of(
        state: &State,
        id: ServiceId,
        networks: Vec<NetworkId>,
        published: bool,
        endpoint: impl FnOnce() -> Endpoint,
    ) -> Option<Self> {
        (published || !networks.is_empty()).then(|| Self {
            endpoint: Arc::new(endpoint()),
            networks,
            published,
            hosts: Vec::new(),
            shunned: loss::out_of_balancing(state, id),
        })
    }

    /// The networks by which every node reaches its tasks.
    pub fn entrances(&self) -> impl Iterator<Item = NetworkId> {
        let backends = self.endpoint.backends.values().take_while(|_| self.published);
        backends.filter_map(|backend| Some(backend.entrance?.network))
    }
}

fn number(state: &State, node: NodeId) -> Option<NodeNumber> {
    state.node(node).map(|node| node.number)
}

fn backend(state: &State, task: &Task, shunned: &BTreeSet<NodeId>) -> Option<Backend> {
    let node = task.node.filter(|_| !task.has_ended())?;
    let role = match task.desired {
        _ if task.is_serving() && !shunned.contains(&node) => BackendRole::Serving,
        DesiredState::Running => BackendRole::NotReady,
        DesiredState::Ready | DesiredState::Shutdown | DesiredState::Remove => BackendRole::Standby,
    };
    let attachments =
        state.revision_of(task).map_or(&[][..], |it| it.spec.task.network.attachments());
    let is_internal = |id| state.network(id).is_some_and(|network| network.spec.internal);
    let entrance = way_out(attachments, &task.addresses, is_internal).unwrap_or(0);
    let addresses = addresses_in_use(state, task);
    let entrance = task.addresses.get(entrance).copied().filter(|it| addresses.contains(it));
    Some(Backend {
        slot: task.slot,
        node,
        addresses,
        entrance,
        role,
        hostname: hostname(state, task),
    })
}

/// An address has one route. A successor that shares one leaves it to the task that it waits for.
fn addresses_in_use(state: &State, task: &Task) -> Addresses {
    let earlier = || slot_of(state, task).take_while(|other| other.id != task.id);
    let is_left = |address| earlier().any(|it| !it.has_ended() && it.addresses.contains(address));
    task.addresses.iter().filter(|address| !is_left(*address)).copied().collect()
}

/// The tasks of the task's slot, oldest first.
fn slot_of<'a>(state: &'a State, task: &Task) -> impl Iterator<Item = &'a Arc<Task>> + use<'a> {
    state.slots(task.service).get(task.slot).into_iter().flat_map(|view| &view.tasks)
}

/// The task's node expands the same template, and fails the task if that fails.
fn hostname(state: &State, task: &Task) -> Option<String> {
    let service = &state.revision_of(task)?.spec;
    let (template, node) = (service.task.container.hostname.as_ref()?, state.node(task.node?)?);
    let context = Context {
        service_id: task.service.to_string(),
        service_name: service.name.to_string(),
        service_labels: service.labels.clone(),
        node_id: node.id.to_string(),
        node_hostname: node.description.hostname.clone(),
        node_platform: node.description.platform.clone(),
        task_id: task.id.to_string(),
        task_slot: task.slot.to_string(),
    };
    let hostname = expand_text(template, "the hostname", &context).ok();
    hostname.filter(|name| name.len() <= NAME_BYTES_MAX)
}

/// A range is named by its first port.
fn named_ports(ports: &[PortSpec]) -> BTreeMap<String, u16> {
    let named = |port: &PortSpec| {
        Some((
            format!("_{}._{}", port.name.as_ref()?.to_ascii_lowercase(), port.protocol),
            port.target,
        ))
    };
    ports.iter().rev().filter_map(named).collect()
}
