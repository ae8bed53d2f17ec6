//! One node's assignment, and what it takes to keep that up.
//!
//! Invariant: only the entries that a [`Mail`] names are looked at, unless the node loses a peer.

use std::{collections::BTreeMap, sync::Arc};

use muster_model::{
    assignment::Assignment,
    id::{NetworkId, NodeId, ServiceId},
    peers::NodeSet,
    service::Revision,
    state::State,
    task::Task,
};

use super::{
    directory::Directory,
    listing::{HostChange, Listing},
    maps::{set, set_shared},
    own,
};

/// Bounds the memory of a node that is told nothing.
const STALE_MAX: usize = 511;

#[derive(Clone, Debug)]
pub(super) struct View {
    node: NodeId,
    pub assignment: Assignment,
    /// Those of its own tasks, each with the number of their revisions that are on it.
    networks: BTreeMap<NetworkId, u32>,
    /// Itself, and the nodes of its endpoints' backends.
    hosts: NodeSet,
    /// Whether a task here stands behind a port of every node.
    pub exposed: bool,
    /// The services whose endpoints it has yet to take anew from the directory.
    stale: Vec<ServiceId>,
}

/// What may have changed for one node, or for all.
#[derive(Default)]
pub(super) struct Mail<'a> {
    /// A task that is deleted comes as it was.
    pub tasks: Vec<&'a Task>,
    pub logins: Vec<ServiceId>,
    pub networks: Vec<NetworkId>,
    pub services: Vec<Notice<'a>>,
    /// The signers, the network key, a content in use, or which services publish a port.
    pub shared: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Notice<'a> {
    pub service: ServiceId,
    pub listing: Option<&'a Listing>,
    pub hosts: Option<&'a HostChange>,
}

impl<'a> Notice<'a> {
    /// Of a service that has not itself changed.
    fn of(directory: &'a Directory, service: ServiceId) -> Self {
        Self { service, listing: directory.get(service), hosts: None }
    }
}

/// What following its mail did to a view.
#[derive(Default)]
pub(super) struct Outcome {
    pub differs: bool,
    /// The networks that it may have joined or left.
    pub moved: Vec<NetworkId>,
    revisions_differ: bool,
    contents_differ: bool,
    lost_hosts: bool,
}

impl View {
    pub fn new(state: &State, node: NodeId, directory: &Directory) -> Self {
        let mut view = Self {
            node,
            assignment: Assignment { generation: state.generation(), ..Assignment::default() },
            networks: BTreeMap::new(),
            hosts: own_number(state, node),
            exposed: false,
            stale: Vec::new(),
        };
        let everything = Mail {
            tasks: state.node_tasks(node).map(Arc::as_ref).collect(),
            logins: Vec::new(),
            networks: directory.entrances().iter().copied().collect(),
            services: directory.published().map(|id| Notice::of(directory, id)).collect(),
            shared: true,
        };
        view.follow(state, directory, &everything, &Mail::default());
        view
    }

    pub fn networks(&self) -> impl Iterator<Item = NetworkId> {
        self.networks.keys().copied()
    }

    pub fn is_on(&self, network: NetworkId) -> bool {
        self.networks.contains_key(&network)
    }

    /// Most news is of this kind, and is overtaken before the node's turn comes.
    pub fn outdate(&mut self, service: ServiceId, directory: &Directory) {
        self.stale.push(service);
        if self.stale.len() > STALE_MAX {
            self.settle(directory);
        }
    }

    pub fn settle(&mut self, directory: &Directory) {
        let (mut stale, endpoints) =
            (std::mem::take(&mut self.stale), &mut self.assignment.endpoints);
        stale.sort_unstable();
        stale.dedup();
        for (service, new) in stale.into_iter().filter_map(|id| Some((id, directory.get(id)?))) {
            if let Some(endpoint) = endpoints.get_mut(&service) {
                *endpoint = new.endpoint.clone();
            }
        }
    }

    pub fn follow(
        &mut self,
        state: &State,
        directory: &Directory,
        own: &Mail,
        all: &Mail,
    ) -> Outcome {
        let (mut out, shared) = (Outcome::default(), own.shared || all.shared);
        own.tasks.iter().for_each(|task| self.follow_task(state, task, &mut out));
        for service in own.tasks.iter().map(|task| task.service).chain(own.logins.iter().copied()) {
            let login = own::login(state, self.node, service);
            out.differs |= set(&mut self.assignment.logins, service, login);
        }
        if out.contents_differ || shared {
            out.differs |= own::set_contents(&mut self.assignment, state);
        }
        if out.revisions_differ || shared {
            let mut services = self.assignment.revisions.keys().map(|(service, _)| *service);
            self.exposed = services.any(|service| directory.is_published(service));
        }

        let mut networks_differ = false;
        for &id in out.moved.iter().chain(&own.networks).chain(&all.networks) {
            let is_needed = self.is_on(id) || directory.entrances().contains(&id);
            let network = state.network(id).filter(|_| is_needed);
            networks_differ |= set_shared(&mut self.assignment.networks, id, network);
        }
        out.differs |= networks_differ;
        if networks_differ || shared {
            out.differs |= self.set_settings(state);
        }

        let reached = out.moved.iter().flat_map(|network| directory.services_on(*network));
        let reached: Vec<_> = reached.map(|service| Notice::of(directory, service)).collect();
        for notice in own.services.iter().chain(&all.services).chain(&reached) {
            self.follow_service(*notice, &mut out);
        }
        self.follow_peers(state, directory, &mut out);
        out
    }

    fn follow_task(&mut self, state: &State, task: &Task, out: &mut Outcome) {
        let stored = state.task(task.id).map(Arc::as_ref);
        out.differs |= own::set_task(&mut self.assignment, state, task.id, stored);
        let (service, number) = (task.service, task.revision);
        let is_needed = stored.is_some_and(|task| !task.has_ended())
            || state.node_tally(self.node, service, number).unended > 0;
        let revisions = &mut self.assignment.revisions;
        if is_needed == revisions.contains_key(&(service, number)) {
            return;
        }
        if let Some(new) = state.revision(service, number).filter(|_| is_needed) {
            revisions.insert((service, number), new.clone());
            self.count_revision(new, true, out);
        } else if let Some(old) = revisions.remove(&(service, number)) {
            self.count_revision(&old, false, out);
        }
    }

    fn count_revision(&mut self, revision: &Revision, add: bool, out: &mut Outcome) {
        (out.differs, out.revisions_differ) = (true, true);
        out.contents_differ |= revision.bindings.contents().next().is_some();
        for network in revision.bindings.all_networks() {
            let count = self.networks.entry(network).or_default();
            *count = if add { *count + 1 } else { count.saturating_sub(1) };
            out.moved.extend((*count == u32::from(add)).then_some(network));
            if *count == 0 {
                self.networks.remove(&network);
            }
        }
    }

    fn set_settings(&mut self, state: &State) -> bool {
        let Assignment { networks, network_key, signers, .. } = &mut self.assignment;
        let needs_key = |_: &_| networks.values().any(|network| network.spec.is_encrypted());
        let (key, stored) = (state.network_key().filter(needs_key), &state.settings().signers);
        (std::mem::replace(network_key, key.cloned()).as_ref() != key)
            | (std::mem::replace(signers, stored.clone()) != *stored)
    }

    fn follow_service(&mut self, Notice { service, listing, hosts }: Notice, out: &mut Outcome) {
        let concerns = |it: &&Listing| it.published || it.networks.iter().any(|on| self.is_on(*on));
        let (listing, endpoints) = (listing.filter(concerns), &mut self.assignment.endpoints);
        match (endpoints.get(&service), listing) {
            (None, None) => return,
            (Some(old), Some(new)) if Arc::ptr_eq(old, &new.endpoint) => return,
            (Some(_), Some(_)) => {
                self.hosts.add(hosts.map_or(&[], |hosts| &hosts.gained));
                out.lost_hosts |= hosts.is_none_or(|hosts| hosts.lost);
            }
            (None, Some(new)) => self.hosts.add(&new.hosts),
            (Some(_), None) => out.lost_hosts = true,
        }
        match listing {
            Some(new) => endpoints.insert(service, new.endpoint.clone()),
            None => endpoints.remove(&service),
        };
        out.differs = true;
    }

    fn follow_peers(&mut self, state: &State, directory: &Directory, out: &mut Outcome) {
        if out.lost_hosts {
            self.hosts = own_number(state, self.node);
            let listings = self.assignment.endpoints.keys().filter_map(|id| directory.get(*id));
            listings.for_each(|listing| self.hosts.add(&listing.hosts));
        }
        let book = directory.peers();
        let new = if self.exposed { book.all() } else { book.only(&self.hosts) };
        out.differs = out.differs || new != self.assignment.peers;
        self.assignment.peers = new;
    }
}

fn own_number(state: &State, node: NodeId) -> NodeSet {
    let mut numbers = NodeSet::default();
    numbers.add(state.node(node).map(|node| node.number).as_slice());
    numbers
}
