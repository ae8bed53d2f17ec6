//! Offers one revision's tasks to the nodes, least loaded first.
//!
//! Each level of spread preferences evens out the service's tasks. Invariant: room only shrinks
//! while a ranking is in use, so a node that is ruled out is not tried again for every task.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_model::{id::NodeId, reason::Filter, service::Revision, state::State};

use super::{
    ladder::{Ladder, Shelf, Vertex, count_against},
    volumes::Holders,
};

/// A service that fails on more nodes than this is at fault itself, and the search ends.
const AVOIDED_MAX: usize = 32;

pub struct Ranking {
    ladder: Ladder,
    /// Where the ladder goes back to.
    shelf: Arc<Shelf>,
    /// For each node that was tried and is ruled out, its place in `filters`.
    closed: BTreeMap<Vertex, usize>,
    filters: Vec<(Filter, u32)>,
}

impl Drop for Ranking {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.shelf.put(std::mem::take(&mut self.ladder));
        }
    }
}

impl Ranking {
    pub fn new(state: &State, revision: &Revision) -> Self {
        let shelf = state.node_memo::<Shelf>();
        let ladder = shelf.take(state, revision);
        Self { ladder, shelf, closed: BTreeMap::new(), filters: Vec::new() }
    }

    /// Tries the node again, for the successor of a task on it. A task that is
    /// `counted` no longer is.
    pub fn reopen(&mut self, node: NodeId, counted: bool) {
        let Some(node) = self.ladder.find(node) else { return };
        if let Some((_, count)) = self.closed.remove(&node).and_then(|at| self.filters.get_mut(at))
        {
            *count -= 1;
        }
        self.ladder.alter(node, -i32::from(counted), true);
    }

    /// Tries every node again.
    pub fn reopen_all(&mut self) {
        self.filters.clear();
        for node in std::mem::take(&mut self.closed).into_keys() {
            self.ladder.alter(node, 0, true);
        }
    }

    /// Gives a task to the best node that `seat` accepts. Nodes to which there is an `aversion`
    /// come last, in its order.
    pub fn take<T>(
        &mut self,
        aversion: impl Fn(NodeId) -> Option<usize>,
        seat: impl Fn(NodeId) -> Result<T, Filter>,
    ) -> Option<T> {
        let (mut avoided, mut found) = (Vec::new(), None);
        while found.is_none()
            && let Some(node) = self.ladder.best()
        {
            match aversion(self.ladder.id(node)).filter(|_| avoided.len() < AVOIDED_MAX) {
                Some(degree) => {
                    avoided.push((degree, node));
                    self.ladder.alter(node, 0, false);
                }
                None => found = self.offer(node, &seat),
            }
        }
        avoided.sort_by_key(|(degree, _)| *degree);
        for (_, node) in avoided {
            self.ladder.alter(node, 0, true);
            found = found.or_else(|| self.offer(node, &seat));
        }
        found
    }

    fn offer<T>(&mut self, node: Vertex, seat: impl Fn(NodeId) -> Result<T, Filter>) -> Option<T> {
        let seat = seat(self.ladder.id(node)).map_err(|filter| self.rule_out(node, filter)).ok()?;
        self.ladder.alter(node, 1, true);
        Some(seat)
    }

    /// The nodes that have a task of the service, from the fullest branch down at each level.
    pub fn fullest_first(&self) -> Vec<NodeId> {
        self.ladder.fullest_first()
    }

    /// The nodes that have a wanted task of the service and would get no new one, by their own
    /// condition or by the revision's constraints.
    pub fn misplaced(&self) -> &BTreeSet<NodeId> {
        self.ladder.misplaced()
    }

    /// The best node left to try to which a task of `node` could go to make the spread more even.
    pub fn emptier_than(&self, node: NodeId) -> Option<NodeId> {
        Some(self.ladder.id(self.ladder.emptier_than(self.ladder.find(node)?)?))
    }

    pub fn close(&mut self, node: NodeId, filter: Filter) {
        if let Some(node) = self.ladder.find(node) {
            self.rule_out(node, filter);
        }
    }

    fn rule_out(&mut self, node: Vertex, filter: Filter) {
        self.ladder.alter(node, 0, false);
        self.closed.insert(node, count_against(&mut self.filters, filter, 1));
    }

    /// The most frequent first. A node that is not among the `holders` counts against that,
    /// whatever else bars it.
    pub fn ruled_out(&self, holders: Option<&Holders>) -> Vec<(Filter, u32)> {
        let mut filters = self.ladder.bars().to_vec();
        if let Some(Holders { nodes, filter }) = holders {
            let mut others: u32 = filters.drain(..).map(|(_, count)| count).sum();
            for bar in nodes.iter().filter_map(|node| self.ladder.bar(self.ladder.find(*node)?)) {
                count_against(&mut filters, bar.clone(), 1);
                others -= 1;
            }
            count_against(&mut filters, filter.clone(), others);
        }
        for (filter, count) in &self.filters {
            count_against(&mut filters, filter.clone(), *count);
        }
        filters.retain(|(_, count)| *count > 0);
        // Every waiting task keeps a copy.
        filters.shrink_to_fit();
        filters
            .sort_by_cached_key(|(filter, count)| (std::cmp::Reverse(*count), filter.to_string()));
        filters
    }
}
