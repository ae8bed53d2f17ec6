//! All that one node may need to know of others: their services, and how to reach them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_model::{
    id::{NetworkId, NodeId, ServiceId},
    node::Node,
    overlay::Peer,
    peers::PeerBook,
    state::State,
    task::Task,
};

use super::{
    listing::{HostChange, Listing},
    touched::Touched,
};
use crate::loss;

#[derive(Clone, Debug, Default)]
pub(super) struct Directory {
    /// Only of the services that concern a node other than through its own tasks.
    listings: BTreeMap<ServiceId, Listing>,
    by_network: BTreeSet<(NetworkId, ServiceId)>,
    /// Each with its entrances.
    published: BTreeMap<ServiceId, BTreeSet<NetworkId>>,
    /// All of those.
    entrances: BTreeSet<NetworkId>,
    peers: PeerBook,
}

/// What an update changed in the directory.
#[derive(Default)]
pub(super) struct News {
    pub services: Vec<ServiceNews>,
    /// Those whose endpoint differs, but neither whom it concerns nor its backends' nodes.
    pub renewed: Vec<ServiceId>,
    /// Whether a service has come to publish a port, or ceased to.
    pub publications: bool,
    /// The networks that have become an entrance, or ceased to be one.
    pub entrances: Vec<NetworkId>,
    /// Whether a node has joined that can be a peer.
    pub peer_joined: bool,
    /// Whether another has left, or changed as a peer.
    pub peer_changed: bool,
}

pub(super) struct ServiceNews {
    pub id: ServiceId,
    pub hosts: HostChange,
    /// It concerns the nodes with a task on one of these, which it has or had.
    pub networks: Vec<NetworkId>,
    pub for_everyone: bool,
}

impl Directory {
    pub fn new(state: &State) -> Self {
        let mut directory = Self::default();
        state.nodes().for_each(|node| directory.peers.set(node.id, peer(node)));
        for id in state.services().map(|service| service.id).chain(state.departing_services()) {
            directory.put(id, Listing::of(state, id), HostChange::default(), &mut News::default());
        }
        directory.entrances = directory.published.values().flatten().copied().collect();
        directory
    }

    pub fn get(&self, service: ServiceId) -> Option<&Listing> {
        self.listings.get(&service)
    }

    pub fn peers(&self) -> &PeerBook {
        &self.peers
    }

    /// The networks that every node needs, to reach the tasks behind published ports.
    pub fn entrances(&self) -> &BTreeSet<NetworkId> {
        &self.entrances
    }

    pub fn published(&self) -> impl Iterator<Item = ServiceId> {
        self.published.keys().copied()
    }

    pub fn is_published(&self, service: ServiceId) -> bool {
        self.published.contains_key(&service)
    }

    pub fn services_on(&self, network: NetworkId) -> impl Iterator<Item = ServiceId> {
        let from = self.by_network.range((network, ServiceId::from_bits(0))..);
        from.take_while(move |(other, _)| *other == network).map(|(_, service)| *service)
    }

    pub fn update(
        &mut self,
        before: &State,
        state: &State,
        touched: &Touched,
        tasks: &[&Task],
    ) -> News {
        let mut news = News::default();
        let rebalanced = loss::to_rebalance(before, state, &touched.nodes);
        let mut services: BTreeMap<_, Vec<_>> =
            touched.services.iter().copied().chain(rebalanced).map(|id| (id, Vec::new())).collect();
        tasks.iter().for_each(|task| services.entry(task.service).or_default().push(*task));
        for (id, tasks) in services {
            let (new, hosts) = match self.get(id) {
                Some(old) => old.renewed(before, state, id, &tasks),
                None => (Listing::of(state, id), HostChange::default()),
            };
            self.put(id, new, hosts, &mut news);
        }
        if news.services.iter().any(|service| service.for_everyone) {
            let entrances = self.published.values().flatten().copied().collect();
            news.entrances = self.entrances.symmetric_difference(&entrances).copied().collect();
            self.entrances = entrances;
        }
        for &id in &touched.nodes {
            self.put_peer(id, before, state, &mut news);
        }
        news
    }

    fn put_peer(&mut self, id: NodeId, before: &State, state: &State, news: &mut News) {
        let new = state.node(id).and_then(|node| peer(node));
        if self.peers.get(id) != new.as_ref() {
            self.peers.set(id, new);
            match before.node(id) {
                Some(_) => news.peer_changed = true,
                None => news.peer_joined = true,
            }
        }
    }

    fn put(&mut self, id: ServiceId, new: Option<Listing>, hosts: HostChange, news: &mut News) {
        let old = match new {
            Some(new) => self.listings.insert(id, new),
            None => self.listings.remove(&id),
        };
        let (old, new) = (old.as_ref(), self.listings.get(&id));
        let [had, has] = [old, new].map(|listing| listing.map_or(&[][..], |it| &it.networks));
        let [was_published, is_published] = [old, new].map(|it| it.is_some_and(|it| it.published));
        let [was, is] = [old, new].map(|listing| listing.map(|it| Arc::as_ptr(&it.endpoint)));
        if (was, had, was_published) == (is, has, is_published) {
            return;
        }
        let is_renewal = old.is_some()
            && new.is_some()
            && had == has
            && was_published == is_published
            && !hosts.lost
            && hosts.gained.is_empty();
        let entrances = new.filter(|_| is_published).map(|new| new.entrances().collect());
        if is_renewal && self.published.get(&id) == entrances.as_ref() {
            return news.renewed.push(id);
        }
        if had != has {
            had.iter().for_each(|network| _ = self.by_network.remove(&(*network, id)));
            self.by_network.extend(has.iter().map(|network| (*network, id)));
        }
        match entrances {
            Some(entrances) => self.published.insert(id, entrances),
            None => self.published.remove(&id),
        };
        news.publications |= was_published != is_published;
        let left = had.iter().filter(|network| !has.contains(network));
        let networks = has.iter().chain(left).copied().collect();
        let for_everyone = was_published || is_published;
        news.services.push(ServiceNews { id, hosts, networks, for_everyone });
    }
}

fn peer(node: &Node) -> Option<Peer> {
    Some(Peer { number: node.number, end: node.description.overlay? })
}
