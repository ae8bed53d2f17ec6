//! What each node is told.
//!
//! Invariant: [`Assignments::update`] arrives at what [`assignment`] computes from
//! scratch, but for the generation of a node that it did not touch, and it looks only at
//! the nodes that a change concerns. What has not changed keeps its `Arc`, and a secret
//! or login goes only where a task needs it.

mod directory;
mod listing;
mod maps;
mod own;
mod touched;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_model::{
    assignment::Assignment,
    change::Change,
    id::{NetworkId, NodeId, ServiceId},
    state::State,
    task::Task,
};

use self::{
    directory::{Directory, News},
    touched::Touched,
    view::{Mail, Notice, View},
};

pub fn assignment(state: &State, node: NodeId) -> Assignment {
    View::new(state, node, &Directory::new(state)).assignment
}

/// Every node's assignment, kept up with the committed state.
#[derive(Clone, Debug)]
pub struct Assignments {
    state: State,
    views: BTreeMap<NodeId, View>,
    directory: Directory,
    /// The nodes that have a task on each network.
    members: Members,
}

impl Assignments {
    pub fn new(state: &State) -> Self {
        let (views, members) = Default::default();
        let mut new =
            Self { state: state.clone(), views, directory: Directory::new(state), members };
        state.nodes().for_each(|node| new.add_view(node.id));
        new
    }

    pub fn get(&self, node: NodeId) -> Option<&Assignment> {
        self.views.get(&node).map(|view| &view.assignment)
    }

    /// The nodes that have a task on one of the service's networks.
    pub fn neighbours(&self, service: ServiceId) -> BTreeSet<NodeId> {
        let networks = self.directory.get(service).into_iter().flat_map(|it| &it.networks);
        networks.flat_map(|network| members_of(&self.members, *network)).collect()
    }

    /// The nodes whose assignments have the service's endpoint.
    pub fn audience(&self, service: ServiceId) -> BTreeSet<NodeId> {
        match self.directory.is_published(service) {
            true => self.views.keys().copied().collect(),
            false => self.neighbours(service),
        }
    }

    /// Moves on to `state`, which `changes` led to, and gives the nodes whose assignments differ.
    pub fn update(&mut self, state: &State, changes: &[Change]) -> BTreeSet<NodeId> {
        let changed = self.update_lazily(state, changes);
        changed.iter().for_each(|node| self.settle(*node));
        changed
    }

    /// Does the rest of the work for a node that [`update_lazily`](Self::update_lazily) has named.
    pub fn settle(&mut self, node: NodeId) {
        if let Some(view) = self.views.get_mut(&node) {
            view.settle(&self.directory);
        }
    }

    /// As [`update`](Self::update), but an assignment is whole only once it is settled.
    pub fn update_lazily(&mut self, state: &State, changes: &[Change]) -> BTreeSet<NodeId> {
        let before = std::mem::replace(&mut self.state, state.clone());
        let touched = Touched::by(&before, changes);
        let tasks =
            touched.tasks.iter().filter_map(|id| state.task(*id).or_else(|| before.task(*id)));
        let tasks: Vec<&Task> = tasks.map(Arc::as_ref).collect();
        let news = self.directory.update(&before, state, &touched, &tasks);

        let mut changed = Vec::new();
        for &node in &touched.nodes {
            let [had, has] = [&before, state].map(|state| state.node(node).map(|it| it.number));
            if had != has
                && let Some(view) = self.views.remove(&node)
            {
                view.networks().for_each(|network| _ = self.members.remove(&(network, node)));
                changed.push(node);
            }
        }
        let Self { views, directory, members, .. } = self;
        let (mut mail, for_all) = sort_mail(state, directory, members, &touched, &news, tasks);
        let is_for_all = for_all.shared
            || news.peer_changed
            || !(for_all.services.is_empty() && for_all.networks.is_empty());
        if is_for_all || news.peer_joined {
            let concerned = views.iter().filter(|(_, view)| is_for_all || view.exposed);
            concerned.for_each(|(node, _)| _ = mail.entry(*node).or_default());
        }
        for (node, own) in mail {
            let Some(view) = views.get_mut(&node) else { continue };
            let outcome = view.follow(state, directory, &own, &for_all);
            for network in outcome.moved {
                match view.is_on(network) {
                    true => members.insert((network, node)),
                    false => members.remove(&(network, node)),
                };
            }
            if outcome.differs || view.assignment.generation.epoch != state.generation().epoch {
                view.assignment.generation = state.generation();
                changed.push(node);
            }
        }
        for node in touched.nodes {
            if state.node(node).is_some() && !self.views.contains_key(&node) {
                self.add_view(node);
                changed.push(node);
            }
        }
        changed.extend(self.outdate(&news.renewed));
        changed.into_iter().collect()
    }

    /// Gives the nodes that have one of these services' endpoints.
    fn outdate(&mut self, services: &[ServiceId]) -> Vec<NodeId> {
        let mut notices = Vec::new();
        for (id, listing) in services.iter().filter_map(|id| Some((*id, self.directory.get(*id)?)))
        {
            let neighbours = listing.networks.iter().flat_map(|on| members_of(&self.members, *on));
            match listing.published {
                true => notices.extend(self.views.keys().map(|node| (*node, id))),
                false => notices.extend(neighbours.map(|node| (node, id))),
            }
        }
        notices.sort_unstable();
        let told = notices.chunk_by(|a, b| a.0 == b.0).filter_map(|own| {
            let view = self.views.get_mut(&own[0].0)?;
            own.iter().for_each(|(_, service)| view.outdate(*service, &self.directory));
            view.assignment.generation = self.state.generation();
            Some(own[0].0)
        });
        told.collect()
    }

    fn add_view(&mut self, node: NodeId) {
        let view = View::new(&self.state, node, &self.directory);
        self.members.extend(view.networks().map(|network| (network, node)));
        self.views.insert(node, view);
    }
}

type Members = BTreeSet<(NetworkId, NodeId)>;

fn members_of(members: &Members, network: NetworkId) -> impl Iterator<Item = NodeId> {
    let from = members.range((network, NodeId::from_bits(0))..);
    from.take_while(move |(other, _)| *other == network).map(|(_, node)| *node)
}

/// What concerns each node in particular, and what concerns all.
fn sort_mail<'a>(
    state: &State,
    directory: &'a Directory,
    members: &Members,
    touched: &Touched,
    news: &'a News,
    tasks: Vec<&'a Task>,
) -> (BTreeMap<NodeId, Mail<'a>>, Mail<'a>) {
    let mut mail = BTreeMap::<_, Mail>::new();
    let mut for_all = Mail {
        networks: news.entrances.clone(),
        shared: touched.shared || news.publications,
        ..Mail::default()
    };
    for (node, task) in tasks.into_iter().filter_map(|task| Some((task.node?, task))) {
        mail.entry(node).or_default().tasks.push(task);
    }
    for &service in &touched.logins {
        let nodes = state.slots(service).nodes();
        nodes.for_each(|node| mail.entry(node).or_default().logins.push(service));
    }
    for &network in &touched.networks {
        if directory.entrances().contains(&network) {
            for_all.networks.push(network);
            continue;
        }
        let nodes = members_of(members, network);
        nodes.for_each(|node| mail.entry(node).or_default().networks.push(network));
    }
    for it in &news.services {
        let notice =
            Notice { service: it.id, listing: directory.get(it.id), hosts: Some(&it.hosts) };
        if it.for_everyone {
            for_all.services.push(notice);
            continue;
        }
        let nodes = it.networks.iter().flat_map(|network| members_of(members, *network));
        nodes.for_each(|node| mail.entry(node).or_default().services.push(notice));
    }
    (mail, for_all)
}
