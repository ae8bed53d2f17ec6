//! The nodes in order of their load, for all services that have the same constraints and spreads.
//!
//! Nodes are the leaves of a tree with a level for each spread preference. Building one takes a
//! look at every node, so it is kept in the state's memo, and the next service pays only for the
//! loads that differ. Invariant: once brought up to a state, a ladder is what it would be if built
//! from that state.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use imbl::{OrdMap, ordmap::DiffItem};
use muster_model::{
    constraint::ConstraintKey,
    id::{NodeId, ServiceId},
    node::Node,
    reason::Filter,
    service::Revision,
    spec::ServiceSpec,
    state::{State, Tally},
};

use super::{
    filter,
    tournament::{Load, Tournament},
};

/// One takes up to 150 bytes a node.
const LADDERS_MAX: usize = 32;

/// The ladders that are not in use, the one that has waited longest first.
#[derive(Default)]
pub struct Shelf(Mutex<Vec<Ladder>>);

/// A node, by its place in the order of ids, or after the last of them a branch.
pub type Vertex = u32;

#[derive(Default)]
pub struct Ladder {
    /// Any one with its rules.
    spec: Option<Arc<ServiceSpec>>,
    /// The service that it is kept for, if that [is wide](is_wide).
    owner: Option<ServiceId>,
    nodes: Vec<NodeId>,
    rungs: Vec<Rung>,
    /// The root first.
    branches: Vec<Branch>,
    /// For each node that the rules or its own condition bar, the cause's place in `bars`.
    barred: Vec<Option<u32>>,
    bars: Vec<(Filter, u32)>,
    /// The counts that it was last brought up to: the service's own, and those of all services.
    own: OrdMap<NodeId, Tally>,
    all: OrdMap<NodeId, Tally>,
    /// The same, for each node.
    stored: Vec<Load>,
    /// The nodes whose rungs may differ from that.
    altered: Vec<Vertex>,
    misplaced: BTreeSet<NodeId>,
}

#[derive(Clone, Copy, Default)]
struct Rung {
    /// Of all nodes below it, barred or not.
    load: Load,
    /// Its parent's place in `branches`, and its own among the children. The root has none.
    parent: Option<(u32, u32)>,
    /// Whether [`Ladder::alter`] has put it in `altered`, where it may be only once.
    is_altered: bool,
}

struct Branch {
    /// In the order of their values or ids.
    children: Vec<Vertex>,
    /// Among those that have a node left to try.
    open: Tournament,
}

/// Whether the service is on so many nodes that taking turns with others would cost more than a
/// ladder of its own.
pub fn is_wide(state: &State, service: ServiceId) -> bool {
    const HOSTS_MIN: usize = 16;
    state.slots(service).by_node().len() > HOSTS_MIN.max(state.node_count() / 4)
}

impl Shelf {
    pub fn take(&self, state: &State, revision: &Revision) -> Ladder {
        let owner = is_wide(state, revision.service).then_some(revision.service);
        let kept = {
            let mut ladders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let at = ladders.iter().rposition(|it| it.owner == owner && it.suits(&revision.spec));
            at.map(|at| ladders.remove(at))
        };
        let mut ladder = kept.unwrap_or_else(|| Ladder::new(state, &revision.spec, owner));
        ladder.follow(state.slots(revision.service).by_node(), state.node_totals());
        ladder
    }

    pub fn put(&self, ladder: Ladder) {
        let mut ladders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if ladders.len() == LADDERS_MAX {
            ladders.remove(0);
        }
        ladders.push(ladder);
    }
}

/// Adds to the filter's count, and gives its place.
pub fn count_against(counts: &mut Vec<(Filter, u32)>, filter: Filter, nodes: u32) -> usize {
    let at = counts.iter().position(|(known, _)| *known == filter).unwrap_or_else(|| {
        counts.push((filter, 0));
        counts.len() - 1
    });
    counts[at].1 += nodes;
    at
}

impl Ladder {
    fn new(state: &State, spec: &Arc<ServiceSpec>, owner: Option<ServiceId>) -> Self {
        let nodes: Vec<&Node> = state.nodes().map(Arc::as_ref).collect();
        let mut bars = Vec::new();
        let barred = nodes.iter().map(|node| {
            let bar = filter::unavailable(node).or_else(|| filter::unmet_constraint(spec, node))?;
            Some(count_against(&mut bars, bar, 1) as u32)
        });
        let all = 0..nodes.len() as Vertex;
        let mut ladder = Self {
            barred: barred.collect(),
            bars,
            spec: Some(spec.clone()),
            owner,
            nodes: nodes.iter().map(|node| node.id).collect(),
            rungs: vec![Rung::default(); nodes.len()],
            stored: vec![(0, 0); nodes.len()],
            altered: all.clone().collect(),
            ..Self::default()
        };
        let spread = spec.task.placement.spread.iter();
        let levels: Vec<ConstraintKey> = spread.filter_map(|key| key.parse().ok()).collect();
        ladder.add_branch(all.collect(), &levels, &nodes);
        ladder
    }

    fn add_branch(
        &mut self,
        below: Vec<Vertex>,
        levels: &[ConstraintKey],
        nodes: &[&Node],
    ) -> Vertex {
        let (vertex, at) = (self.rungs.len() as Vertex, self.branches.len());
        self.rungs.push(Rung::default());
        self.branches.push(Branch { children: Vec::new(), open: Tournament::new(0) });
        let children = match levels.split_first() {
            None => below,
            Some((key, rest)) => {
                let mut groups = BTreeMap::<Cow<str>, Vec<_>>::new();
                for node in below {
                    groups
                        .entry(filter::property(nodes[node as usize], key))
                        .or_default()
                        .push(node);
                }
                groups.into_values().map(|group| self.add_branch(group, rest, nodes)).collect()
            }
        };
        for (place, child) in (0..).zip(&children) {
            self.rungs[*child as usize].parent = Some((at as u32, place));
        }
        self.branches[at] = Branch { open: Tournament::new(children.len()), children };
        vertex
    }

    fn suits(&self, spec: &ServiceSpec) -> bool {
        self.spec.as_ref().is_some_and(|own| {
            let (own, other) = (&own.task.placement, &spec.task.placement);
            (&own.constraints, &own.spread, &own.machine, &own.metadata)
                == (&other.constraints, &other.spread, &other.machine, &other.metadata)
        })
    }

    fn follow(&mut self, own: &OrdMap<NodeId, Tally>, all: &OrdMap<NodeId, Tally>) {
        for (node, wanted) in recounted(&std::mem::replace(&mut self.own, own.clone()), own) {
            let at = self.find(node);
            if wanted > 0 && at.is_none_or(|at| self.bar(at).is_some()) {
                self.misplaced.insert(node);
            } else {
                self.misplaced.remove(&node);
            }
            let Some(at) = at else { continue };
            self.stored[at as usize].0 = wanted;
            self.altered.push(at);
        }
        for (node, wanted) in recounted(&std::mem::replace(&mut self.all, all.clone()), all) {
            let Some(at) = self.find(node) else { continue };
            self.stored[at as usize].1 = wanted;
            self.altered.push(at);
        }
        while let Some(node) = self.altered.pop() {
            self.rungs[node as usize].is_altered = false;
            let (load, stored) = (self.load(node), self.stored[node as usize]);
            self.shift(node, (stored.0 - load.0, stored.1 - load.1), true);
        }
    }

    /// Adds to the node's tasks, and opens or closes it, until the ladder is next taken. One that
    /// is barred stays closed.
    pub fn alter(&mut self, node: Vertex, tasks: i32, open: bool) {
        if !std::mem::replace(&mut self.rungs[node as usize].is_altered, true) {
            self.altered.push(node);
        }
        self.shift(node, (tasks, tasks), open);
    }

    fn shift(&mut self, node: Vertex, by: Load, open: bool) {
        let (mut at, mut open) = (node as usize, open && self.bar(node).is_none());
        loop {
            let Rung { load, parent, .. } = &mut self.rungs[at];
            *load = (load.0 + by.0, load.1 + by.1);
            let Some((parent, place)) = *parent else { return };
            let siblings = &mut self.branches[parent as usize].open;
            siblings.set(place, open.then_some(*load));
            (at, open) = (self.nodes.len() + parent as usize, siblings.winner().is_some());
        }
    }

    pub fn find(&self, node: NodeId) -> Option<Vertex> {
        self.nodes.binary_search(&node).ok().map(|at| at as Vertex)
    }

    pub fn id(&self, node: Vertex) -> NodeId {
        self.nodes[node as usize]
    }

    /// Why the node takes no task with these rules, whatever else is on it.
    pub fn bar(&self, node: Vertex) -> Option<&Filter> {
        Some(&self.bars[self.barred[node as usize]? as usize].0)
    }

    /// How many nodes each bars.
    pub fn bars(&self) -> &[(Filter, u32)] {
        &self.bars
    }

    /// The nodes that have a wanted task of the service, and are barred or have left.
    pub fn misplaced(&self) -> &BTreeSet<NodeId> {
        &self.misplaced
    }

    fn load(&self, vertex: Vertex) -> Load {
        self.rungs[vertex as usize].load
    }

    fn root(&self) -> Vertex {
        self.nodes.len() as Vertex
    }

    fn branch(&self, vertex: Vertex) -> Option<&Branch> {
        Some(&self.branches[vertex.checked_sub(self.root())? as usize])
    }

    /// The least loaded open node, of the least loaded open branch at each level.
    pub fn best(&self) -> Option<Vertex> {
        self.best_below(self.root())
    }

    fn best_below(&self, mut vertex: Vertex) -> Option<Vertex> {
        while let Some(branch) = self.branch(vertex) {
            vertex = branch.children[branch.open.winner()? as usize];
        }
        Some(vertex)
    }

    /// The best open node at the highest level where a move from `node` would narrow a gap.
    pub fn emptier_than(&self, node: Vertex) -> Option<Vertex> {
        let above = |at: &Vertex| Some(self.root() + self.rungs[*at as usize].parent?.0);
        let path: Vec<_> = std::iter::successors(Some(node), above).collect();
        for step in path.windows(2).rev() {
            let (own, branch) = (step[0], self.branch(step[1])?);
            let least = branch.children[branch.open.winner()? as usize];
            if self.load(least).0 + 1 < self.load(own).0 {
                return self.best_below(least);
            }
        }
        None
    }

    /// The nodes that have a task of the service, from the fullest branch down at each level.
    pub fn fullest_first(&self) -> Vec<NodeId> {
        let (mut nodes, mut stack) = (Vec::new(), vec![self.root()]);
        while let Some(vertex) = stack.pop() {
            let Some(branch) = self.branch(vertex) else {
                nodes.push(self.id(vertex));
                continue;
            };
            let mut children = branch.children.clone();
            children.retain(|child| self.load(*child).0 > 0);
            children.sort_by_key(|child| Reverse(self.load(*child)));
            stack.extend(children.into_iter().rev());
        }
        nodes
    }
}

/// The nodes whose number of wanted tasks differs, each with the new one.
fn recounted<'a>(
    old: &'a OrdMap<NodeId, Tally>,
    new: &'a OrdMap<NodeId, Tally>,
) -> impl Iterator<Item = (NodeId, i32)> {
    old.diff(new).filter_map(|item| {
        let (node, was, is) = match item {
            DiffItem::Add(node, new) => (node, 0, new.wanted),
            DiffItem::Update { old: (node, old), new: (_, new) } => (node, old.wanted, new.wanted),
            DiffItem::Remove(node, old) => (node, old.wanted, 0),
        };
        (was != is).then_some((*node, is.cast_signed()))
    })
}
