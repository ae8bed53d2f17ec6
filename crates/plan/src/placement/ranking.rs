//! Orders the nodes for one revision's tasks, least loaded first.
//!
//! Nodes are the leaves of a tree with a level for each spread preference, and
//! each level evens out the service's tasks. Invariant: room only shrinks while a
//! ranking is in use, so a node that is ruled out is not tried again for every task.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    constraint::ConstraintKey, id::NodeId, reason::Filter, service::Revision, state::State,
};

use super::filter::property;

pub struct Ranking {
    root: Branch,
    paths: BTreeMap<NodeId, Vec<Key>>,
    /// For each node that is ruled out, its place in `filters`.
    closed: BTreeMap<NodeId, usize>,
    filters: Vec<(Filter, u32)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Value(String),
    Node(NodeId),
}

/// Tasks of this service, then tasks of all services.
type Load = (i64, i64);

#[derive(Default)]
struct Branch {
    load: Load,
    children: BTreeMap<Key, Branch>,
    /// The children that have a node left to try.
    open: BTreeSet<(Load, Key)>,
}

impl Branch {
    /// Adds `load` along the path and opens or closes its node. Says whether this branch is open.
    fn update(&mut self, path: &[Key], load: Load, open: bool) -> bool {
        self.load = (self.load.0 + load.0, self.load.1 + load.1);
        let Some((key, rest)) = path.split_first() else { return open };
        let child = self.children.entry(key.clone()).or_default();
        self.open.remove(&(child.load, key.clone()));
        if child.update(rest, load, open) {
            self.open.insert((child.load, key.clone()));
        }
        !self.open.is_empty()
    }

    fn best(&self) -> Option<NodeId> {
        match self.open.first()? {
            (_, Key::Node(node)) => Some(*node),
            (_, value) => self.children.get(value)?.best(),
        }
    }
}

impl Ranking {
    pub fn new(state: &State, revision: &Revision) -> Self {
        let spread = revision.spec.task.placement.spread.iter();
        let levels: Vec<ConstraintKey> = spread.filter_map(|key| key.parse().ok()).collect();
        let slots = state.slots(revision.service);
        let (mut root, mut paths) = (Branch::default(), BTreeMap::new());
        for node in state.nodes() {
            let values = levels.iter().map(|key| Key::Value(property(node, key)));
            let path: Vec<_> = values.chain([Key::Node(node.id)]).collect();
            let (own, all) = (slots.on_node(node.id).wanted, state.node_total(node.id).wanted);
            root.update(&path, (own.into(), all.into()), true);
            paths.insert(node.id, path);
        }
        Self { root, paths, closed: BTreeMap::new(), filters: Vec::new() }
    }

    /// Tries the node again, for the successor of a task on it. A task that is
    /// `counted` no longer is.
    pub fn reopen(&mut self, node: NodeId, counted: bool) {
        if let Some((_, count)) = self.closed.remove(&node).and_then(|at| self.filters.get_mut(at))
        {
            *count -= 1;
        }
        self.update(node, -i64::from(counted), true);
    }

    /// Gives a task to the best node that `seat` accepts.
    pub fn take<T>(
        &mut self,
        shunned: Option<NodeId>,
        seat: impl Fn(NodeId) -> Result<T, Filter>,
    ) -> Option<T> {
        if let Some(shunned) = shunned.filter(|node| !self.closed.contains_key(node)) {
            self.update(shunned, 0, false);
            let elsewhere = self.take_best(&seat);
            self.update(shunned, 0, true);
            if elsewhere.is_some() {
                return elsewhere;
            }
        }
        self.take_best(&seat)
    }

    fn take_best<T>(&mut self, seat: &impl Fn(NodeId) -> Result<T, Filter>) -> Option<T> {
        loop {
            let node = self.root.best()?;
            match seat(node) {
                Ok(seat) => {
                    self.update(node, 1, true);
                    return Some(seat);
                }
                Err(filter) => self.close(node, filter),
            }
        }
    }

    fn close(&mut self, node: NodeId, filter: Filter) {
        self.update(node, 0, false);
        let at = self.filters.iter().position(|(known, _)| *known == filter).unwrap_or_else(|| {
            self.filters.push((filter, 0));
            self.filters.len() - 1
        });
        self.filters[at].1 += 1;
        self.closed.insert(node, at);
    }

    fn update(&mut self, node: NodeId, tasks: i64, open: bool) {
        if let Some(path) = self.paths.get(&node) {
            self.root.update(path, (tasks, tasks), open);
        }
    }

    /// The most frequent first.
    pub fn ruled_out(&self) -> Vec<(Filter, u32)> {
        let mut filters: Vec<_> =
            self.filters.iter().filter(|(_, count)| *count > 0).cloned().collect();
        filters
            .sort_by_cached_key(|(filter, count)| (std::cmp::Reverse(*count), filter.to_string()));
        filters
    }
}
