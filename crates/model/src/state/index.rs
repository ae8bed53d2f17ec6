//! Who holds what: names, addresses, ports, contents and room on nodes.
//!
//! Invariant: an object's entries follow from that object alone, or for reservations from a task
//! and its revision, and one function both adds and removes them. A task holds what it was given
//! until it has ended.

use std::{
    borrow::Cow,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use imbl::{OrdMap, OrdSet};

use super::{
    State,
    placement::Rules,
    space::Space,
    tally::{Recount, Reserved, Tally},
};
use crate::{
    content::{Content, ContentKind},
    id::{CommandId, ContentId, NetworkId, NodeId, ServiceId, TaskId},
    name::{ServiceName, StackName},
    network::Network,
    service::{Revision, RevisionNumber, Service},
    spec::{Mode, Protocol, PublishMode},
    task::Task,
    time::Timestamp,
};

/// Names are in lower case.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Index {
    pub service_names: OrdMap<Arc<str>, ServiceId>,
    pub network_names: OrdMap<Arc<str>, NetworkId>,
    pub content_names: OrdMap<(ContentKind, Arc<str>, u32), ContentId>,
    pub departing: OrdSet<ServiceId>,
    pub unplaced: OrdMap<ServiceId, Tally>,
    pub rest_ends: OrdSet<(Timestamp, Ipv4Addr)>,
    pub rules: Rules,
    /// With their sequence numbers.
    pub receipts: OrdSet<(CommandId, u64)>,
    pub globals: OrdSet<ServiceId>,
    pub stacked: OrdSet<(StackName, ServiceId)>,
    pub numbered_slots: u64,
    pub subnets: Space,
    pub encrypted: OrdSet<NetworkId>,
    pub egress: OrdSet<NetworkId>,
    dependents: OrdSet<(String, ServiceId)>,
    members: OrdSet<(NetworkId, ServiceId)>,
    content_users: OrdSet<(ContentId, ServiceId, RevisionNumber)>,
    holders: OrdSet<(Ipv4Addr, Holder)>,
    fixed_addresses: OrdSet<(Ipv4Addr, ServiceId)>,
    port_claims: OrdSet<(Protocol, u16, Option<PortClaim>)>,
    host_ports: OrdSet<(Protocol, u16, NodeId, TaskId, Option<IpAddr>)>,
    /// By service first, so that the entries which one pass makes lie together.
    node_tasks: OrdSet<(ServiceId, NodeId, TaskId)>,
    node_revisions: OrdMap<(NodeId, ServiceId, RevisionNumber), Tally>,
    node_totals: OrdMap<NodeId, Tally>,
    reserved: OrdMap<NodeId, Reserved>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Service(ServiceId),
    Task(TaskId),
}

/// A port that a service publishes on every node, or fixes for each of its tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortClaim {
    pub service: ServiceId,
    pub mode: PublishMode,
    pub host_ip: Option<IpAddr>,
}

pub(super) fn set_member<T: Ord + Clone>(set: &mut OrdSet<T>, value: T, member: bool) {
    if member {
        set.insert(value);
    } else {
        set.remove(&value);
    }
}

fn set_entry<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: V, present: bool) {
    if present {
        map.insert(key, value);
    } else {
        map.remove(&key);
    }
}

pub(super) fn name_key(name: &str) -> String {
    name.to_ascii_lowercase()
}

/// As [`name_key`], for a large index: each change to one copies the keys around it.
pub(super) fn shared_key(name: &str) -> Arc<str> {
    lower_case(name).into()
}

/// As [`name_key`], without a copy of a name that is its own key.
pub(super) fn lower_case(name: &str) -> Cow<'_, str> {
    match name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        true => name_key(name).into(),
        false => name.into(),
    }
}

/// Most clusters leave such an index empty, and pay nothing for a search in it.
pub(super) fn filed_under<'s>(
    index: &'s OrdSet<(String, ServiceId)>,
    key: &str,
) -> impl Iterator<Item = ServiceId> + use<'s> {
    let all = || (key.to_owned(), FIRST_SERVICE)..=(key.to_owned(), LAST_SERVICE);
    let entries = (!index.is_empty()).then(|| index.range(all()));
    entries.into_iter().flatten().map(|(_, service)| *service)
}

impl Index {
    pub fn service(&mut self, service: &Service, add: bool) {
        let (id, spec) = (service.id, &service.spec);
        set_entry(&mut self.service_names, shared_key(spec.name.as_str()), id, add);
        self.rules.service(service, add);
        let slots = u64::from(spec.mode.numbered_slots());
        self.numbered_slots =
            if add { self.numbered_slots + slots } else { self.numbered_slots - slots };
        if matches!(spec.mode, Mode::Global | Mode::GlobalJob) {
            set_member(&mut self.globals, id, add);
        }
        if let Some(stack) = &spec.stack {
            set_member(&mut self.stacked, (stack.clone(), id), add);
        }
        for name in spec.depends_on.keys() {
            set_member(&mut self.dependents, (name_key(name.as_str()), id), add);
        }
        for network in service.networks.keys() {
            set_member(&mut self.members, (*network, id), add);
        }
        for address in &service.addresses {
            set_member(&mut self.holders, (address.ip, Holder::Service(id)), add);
        }
        for ip in spec.task.network.attachments().iter().filter_map(|on| on.address) {
            set_member(&mut self.fixed_addresses, (ip, id), add);
        }
        let mut claim = |protocol, port, mode, host_ip| {
            let claim = Some(PortClaim { service: id, mode, host_ip });
            set_member(&mut self.port_claims, (protocol, port, claim), add);
        };
        for port in &service.ports {
            claim(port.protocol, port.published, PublishMode::Ingress, port.host_ip);
        }
        for port in spec.endpoint.ports.iter().filter(|port| port.mode == PublishMode::Host) {
            if let Some(choice) = port.published.filter(|choice| choice.first == choice.last) {
                claim(port.protocol, choice.first, PublishMode::Host, port.host_ip);
            }
        }
    }

    pub fn revision(&mut self, revision: &Revision, add: bool) {
        self.rules.revision(revision, add);
        for content in revision.bindings.contents() {
            set_member(&mut self.content_users, (content, revision.service, revision.number), add);
        }
    }

    /// One task's change from `old` to `new`. Entries that are the same for both are left alone.
    pub fn task(&mut self, old: Option<&Task>, new: Option<&Task>) {
        let Some(task) = new.or(old) else { return };
        for recount in Recount::between(old, new) {
            let Some(node) = recount.node else {
                recount.apply(&mut self.unplaced, task.service);
                continue;
            };
            recount.apply(&mut self.node_revisions, (node, task.service, task.revision));
            recount.apply(&mut self.node_totals, node);
            if recount.from.stored != recount.to.stored {
                let entry = (task.service, node, task.id);
                set_member(&mut self.node_tasks, entry, recount.to.stored > 0);
            }
        }
        let [old, new] = [old, new].map(|task| task.filter(|task| !task.has_ended()));
        let holdings = [old, new].map(|task| task.map(|it| (it.node, &it.addresses, &it.ports)));
        if holdings[0] != holdings[1] {
            old.into_iter().for_each(|old| self.holdings(old, false));
            new.into_iter().for_each(|new| self.holdings(new, true));
        }
    }

    /// So many more of the revision's tasks on the node have not ended.
    pub fn reserve(&mut self, node: NodeId, revision: &Revision, tasks: i64) {
        let each = &revision.spec.task.resources.reservations;
        if tasks != 0 && (each.cpus.0, each.memory.0) != (0, 0) {
            let sum = self.reserved.get(&node).copied().unwrap_or_default().with(each, tasks);
            set_entry(&mut self.reserved, node, sum, sum != Reserved::default());
        }
    }

    fn holdings(&mut self, task: &Task, add: bool) {
        let Some(node) = task.node else { return };
        for address in &task.addresses {
            set_member(&mut self.holders, (address.ip, Holder::Task(task.id)), add);
        }
        for port in &task.ports {
            let entry = (port.protocol, port.published, node, task.id, port.host_ip);
            set_member(&mut self.host_ports, entry, add);
        }
    }

    /// What a network has until it is deleted.
    pub fn network(&mut self, network: &Network, add: bool) {
        network.subnets.iter().for_each(|subnet| self.subnets.cover(subnet.cidr, add));
        set_member(&mut self.encrypted, network.id, add && network.spec.is_encrypted());
        set_member(&mut self.egress, network.id, add && network.egress_only);
    }

    /// Leaves the name alone if a newer network has taken it.
    pub fn network_name(&mut self, network: &Network, add: bool) {
        let key = shared_key(network.spec.name.as_str());
        if !network.egress_only && (add || self.network_names.get(&key) == Some(&network.id)) {
            set_entry(&mut self.network_names, key, network.id, add);
        }
    }

    /// Leaves the name alone if newer content has taken it.
    pub fn content(&mut self, content: &Content, add: bool) {
        let key = (content.spec.kind, shared_key(content.spec.name.as_str()), content.version);
        if add || self.content_names.get(&key) == Some(&content.id) {
            set_entry(&mut self.content_names, key, content.id, add);
        }
    }
}

const FIRST_SERVICE: ServiceId = ServiceId::from_bits(0);
const LAST_SERVICE: ServiceId = ServiceId::from_bits(u128::MAX);
const FIRST_TASK: TaskId = TaskId::from_bits(0);

impl State {
    /// The node's tasks, history included.
    pub fn node_tasks(&self, node: NodeId) -> impl Iterator<Item = &Arc<Task>> {
        let entries = self.index.node_revisions.range((node, FIRST_SERVICE, RevisionNumber(0))..);
        let services = entries.take_while(move |((on, ..), _)| *on == node).map(|(key, _)| key.1);
        let mut last = None;
        let services = services.filter(move |service| last.replace(*service) != Some(*service));
        services.flat_map(move |service| self.node_tasks_of(node, service))
    }

    /// The node's tasks of one service, history included.
    pub fn node_tasks_of(&self, node: NodeId, of: ServiceId) -> impl Iterator<Item = &Arc<Task>> {
        let entries = self.index.node_tasks.range((of, node, FIRST_TASK)..);
        entries
            .take_while(move |entry| (entry.0, entry.1) == (of, node))
            .filter_map(|(_, _, task)| self.task(*task))
    }

    /// For each node that has a task, history included.
    pub fn node_totals(&self) -> &OrdMap<NodeId, Tally> {
        &self.index.node_totals
    }

    pub fn reserved(&self, node: NodeId) -> Reserved {
        self.index.reserved.get(&node).copied().unwrap_or_default()
    }

    pub fn node_total(&self, node: NodeId) -> Tally {
        self.index.node_totals.get(&node).copied().unwrap_or_default()
    }

    /// Counts of the node's tasks of one revision.
    pub fn node_tally(&self, node: NodeId, service: ServiceId, number: RevisionNumber) -> Tally {
        self.index.node_revisions.get(&(node, service, number)).copied().unwrap_or_default()
    }

    /// The revisions that have an unended task on the node.
    pub fn node_revisions(&self, node: NodeId) -> impl Iterator<Item = (&Arc<Revision>, Tally)> {
        let entries = self.index.node_revisions.range((node, FIRST_SERVICE, RevisionNumber(0))..);
        entries
            .take_while(move |((on, ..), _)| *on == node)
            .filter(|(_, tally)| tally.unended > 0)
            .filter_map(|((_, service, number), tally)| {
                Some((self.revision(*service, *number)?, *tally))
            })
    }

    /// The service's wanted tasks that have no node.
    pub fn unplaced_total(&self, service: ServiceId) -> u32 {
        self.index.unplaced.get(&service).map_or(0, |tally| tally.wanted)
    }

    /// The services that have a task without a node.
    pub fn unplaced_services(&self) -> impl Iterator<Item = ServiceId> {
        self.index.unplaced.keys().copied()
    }

    /// The services whose `depends_on` holds `name`.
    pub fn dependents(&self, name: &ServiceName) -> impl Iterator<Item = ServiceId> + use<'_> {
        filed_under(&self.index.dependents, &lower_case(name.as_str()))
    }

    /// The services that are on the network.
    pub fn members(&self, network: NetworkId) -> impl Iterator<Item = &Arc<Service>> {
        let entries = self.index.members.range((network, FIRST_SERVICE)..=(network, LAST_SERVICE));
        entries.filter_map(|(_, service)| self.service(*service))
    }

    /// The stored revisions that are bound to this version.
    pub fn content_users(&self, content: ContentId) -> impl Iterator<Item = &Arc<Revision>> {
        let entries = self.index.content_users.range((content, FIRST_SERVICE, RevisionNumber(0))..);
        entries
            .take_while(move |(bound, ..)| *bound == content)
            .filter_map(|(_, service, number)| self.revision(*service, *number))
    }

    /// Who holds the addresses from `first` to `last`, which must not be lower.
    pub fn holders(&self, first: Ipv4Addr, last: Ipv4Addr) -> impl Iterator<Item = Holder> {
        let entries = self.index.holders.range((first, Holder::Service(FIRST_SERVICE))..);
        entries.take_while(move |(ip, _)| *ip <= last).map(|(_, holder)| *holder)
    }

    /// The services whose specs fix this address.
    pub fn address_claims(&self, ip: Ipv4Addr) -> impl Iterator<Item = ServiceId> {
        let entries = self.index.fixed_addresses.range((ip, FIRST_SERVICE)..=(ip, LAST_SERVICE));
        entries.map(|(_, service)| *service)
    }

    /// The first moment after `now` at which a freed address may be given again.
    pub fn next_rest_end(&self, now: Timestamp) -> Option<Timestamp> {
        let mut entries = self.index.rest_ends.range((now, Ipv4Addr::BROADCAST)..);
        entries.find(|(until, _)| *until > now).map(|(until, _)| *until)
    }

    pub fn port_claims(&self, protocol: Protocol, port: u16) -> impl Iterator<Item = PortClaim> {
        let entries = self.index.port_claims.range((protocol, port, None)..);
        entries
            .take_while(move |entry| (entry.0, entry.1) == (protocol, port))
            .filter_map(|(_, _, claim)| *claim)
    }

    /// The tasks that hold the port in host mode, on `node` or anywhere, each with its host address.
    pub fn host_port_holders(
        &self,
        protocol: Protocol,
        port: u16,
        node: Option<NodeId>,
    ) -> impl Iterator<Item = (&Arc<Task>, Option<IpAddr>)> {
        let first = (protocol, port, node.unwrap_or(NodeId::from_bits(0)), FIRST_TASK, None);
        let entries = self.index.host_ports.range(first..);
        entries
            .take_while(move |entry| {
                (entry.0, entry.1) == (protocol, port) && node.is_none_or(|node| node == entry.2)
            })
            .filter_map(|(_, _, _, task, host_ip)| Some((self.task(*task)?, *host_ip)))
    }
}
