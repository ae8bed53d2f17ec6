//! Holds back a task's start until other nodes have routes to it, and its stop signal until
//! they send it no new connections. No I/O, and nothing in the log.
//!
//! Invariant: a task is held only while a node that is not silent owes a confirmation, and
//! for no longer than the patience of its kind. A new leader works all of it out afresh.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use muster_model::{
    assignment::{Generation, START_HOLD_MAX, STOP_HOLD_MAX},
    change::Change,
    id::{NodeId, ServiceId, TaskId},
    node::NodeStatus,
    state::State,
    task::{DesiredState, Task},
};
use muster_plan::assignment::Assignments;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Start,
    Stop,
}

/// When a wave's patience ends, and a number that tells it from others.
type Key = (Instant, u64);

/// The tasks of one service that one commit has placed, or taken out of balancing.
#[derive(Debug)]
struct Wave {
    kind: Kind,
    generation: Generation,
    tasks: Vec<(NodeId, TaskId)>,
    awaited: BTreeSet<NodeId>,
}

/// Each method that returns nodes gives those whose held tasks have changed.
#[derive(Debug, Default)]
pub(crate) struct Holds {
    waves: BTreeMap<Key, Wave>,
    serial: u64,
    /// The waves that wait for each node, oldest first.
    debts: BTreeMap<NodeId, BTreeSet<(Generation, Key)>>,
    /// How many waves hold each task.
    held: BTreeMap<NodeId, BTreeMap<TaskId, usize>>,
    /// Nodes that let a wave run out, which are not waited for again until they have caught
    /// up with it: one that cannot change its rules must not slow every step of a rollout.
    laggards: BTreeMap<(NodeId, Kind), Generation>,
}

/// A committed state, and what follows from it.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub state: &'a State,
    pub assignments: &'a Assignments,
    pub now: Instant,
}

impl Holds {
    /// For a leader that cannot know what the nodes have in force.
    pub fn new(scene: Scene) -> Self {
        let nodes: BTreeSet<_> = scene.state.nodes().map(|node| node.id).collect();
        let tasks = nodes.iter().flat_map(|node| scene.state.node_tasks(*node));
        let unsettled = tasks.filter(|task| !task.has_ended()).filter_map(|task| {
            let kind = if task.is_wanted() { Kind::Start } else { Kind::Stop };
            (kind == Kind::Stop || !task.has_run()).then_some((kind, &**task))
        });
        let mut holds = Self::default();
        holds.open(unsettled, &nodes, scene);
        holds
    }

    /// `told` are the nodes whose assignments the changes have altered.
    pub fn follow(
        &mut self,
        before: &State,
        changes: &[Change],
        told: &BTreeSet<NodeId>,
        scene: Scene,
    ) -> BTreeSet<NodeId> {
        let (mut tasks, mut changed) = (BTreeSet::new(), BTreeSet::new());
        for change in changes {
            let node = match change {
                Change::PutNode(node) => node.id,
                Change::DeleteNode(node) => *node,
                other => {
                    tasks.extend(task_of(other));
                    continue;
                }
            };
            if !is_heard(scene.state, node) {
                let everything = Generation { epoch: u64::MAX, sequence: u64::MAX };
                changed.append(&mut self.confirm(node, everything));
            }
        }
        let moved = tasks.into_iter().filter_map(|id| {
            let task = &**scene.state.task(id)?;
            Some((kind_of(before.task(id).map(|it| &**it), task)?, task))
        });
        changed.append(&mut self.open(moved, told, scene));
        changed
    }

    /// The node's rules and names are those of this generation.
    pub fn confirm(&mut self, node: NodeId, in_force: Generation) -> BTreeSet<NodeId> {
        for kind in [Kind::Start, Kind::Stop] {
            if self.laggards.get(&(node, kind)).is_some_and(|missed| *missed <= in_force) {
                self.laggards.remove(&(node, kind));
            }
        }
        let debts = self.debts.get(&node).into_iter().flatten();
        let paid: Vec<_> = debts.take_while(|(owed, _)| *owed <= in_force).copied().collect();
        paid.into_iter().flat_map(|debt| self.excuse(node, debt)).collect()
    }

    pub fn awaits(&self, node: NodeId) -> bool {
        self.debts.contains_key(&node)
    }

    pub fn has_stop(&self) -> bool {
        // Their patience is the longest, so they are the last but for those about to run out.
        self.waves.values().next_back().is_some_and(|wave| wave.kind == Kind::Stop)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waves.keys().next().map(|(at, _)| *at)
    }

    pub fn expire(&mut self, now: Instant) -> BTreeSet<NodeId> {
        let mut changed = BTreeSet::new();
        while let Some((&key, wave)) = self.waves.first_key_value().filter(|(key, _)| key.0 <= now)
        {
            let (kind, generation) = (wave.kind, wave.generation);
            for node in wave.awaited.clone() {
                self.laggards.insert((node, kind), generation);
                changed.extend(self.excuse(node, (generation, key)));
            }
        }
        changed
    }

    pub fn held(&self, node: NodeId) -> impl Iterator<Item = TaskId> {
        self.held.get(&node).into_iter().flat_map(BTreeMap::keys).copied()
    }

    fn open<'a>(
        &mut self,
        tasks: impl Iterator<Item = (Kind, &'a Task)>,
        nodes: &BTreeSet<NodeId>,
        Scene { state, assignments, now }: Scene,
    ) -> BTreeSet<NodeId> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (kind, task) in tasks.filter(|(_, task)| !task.addresses.is_empty()) {
            groups.entry((kind, task.service)).or_default().extend(task.node.zip(Some(task.id)));
        }
        let (generation, mut changed) = (state.generation(), BTreeSet::new());
        for ((kind, service), mut tasks) in groups {
            let is_awaited = |node: &NodeId| {
                nodes.contains(node)
                    && is_heard(state, *node)
                    && !self.laggards.contains_key(&(*node, kind))
            };
            let mut awaited = kind.concerned(assignments, service);
            awaited.retain(is_awaited);
            // An agent sees to its own node's rules.
            tasks.retain(|(home, _)| awaited.iter().any(|node| node != home));
            if tasks.is_empty() {
                continue;
            }
            self.serial += 1;
            let key = (now + kind.patience(), self.serial);
            for node in &awaited {
                self.debts.entry(*node).or_default().insert((generation, key));
            }
            for (home, task) in &tasks {
                *self.held.entry(*home).or_default().entry(*task).or_default() += 1;
                changed.insert(*home);
            }
            self.waves.insert(key, Wave { kind, generation, tasks, awaited });
        }
        changed
    }

    /// Stops waiting for the node in one wave, which ends if that was its last.
    fn excuse(&mut self, node: NodeId, debt @ (_, key): (Generation, Key)) -> Vec<NodeId> {
        if self.debts.get_mut(&node).is_some_and(|debts| debts.remove(&debt) && debts.is_empty()) {
            self.debts.remove(&node);
        }
        let Some(wave) = self.waves.get_mut(&key) else { return Vec::new() };
        wave.awaited.remove(&node);
        if !wave.awaited.is_empty() {
            return Vec::new();
        }
        let tasks = self.waves.remove(&key).map(|wave| wave.tasks).unwrap_or_default();
        tasks.into_iter().filter_map(|(home, task)| self.release(home, task)).collect()
    }

    fn release(&mut self, home: NodeId, task: TaskId) -> Option<NodeId> {
        let held = self.held.get_mut(&home)?;
        let waves = held.get_mut(&task)?;
        *waves -= 1;
        if *waves > 0 {
            return None;
        }
        held.remove(&task);
        if held.is_empty() {
            self.held.remove(&home);
        }
        Some(home)
    }
}

impl Kind {
    fn patience(self) -> Duration {
        match self {
            Self::Start => START_HOLD_MAX.duration(),
            Self::Stop => STOP_HOLD_MAX.duration(),
        }
    }

    /// A node that only passes on a published port sends a task nothing before it is ready.
    fn concerned(self, assignments: &Assignments, service: ServiceId) -> BTreeSet<NodeId> {
        match self {
            Self::Start => assignments.neighbours(service),
            Self::Stop => assignments.audience(service),
        }
    }
}

fn kind_of(before: Option<&Task>, task: &Task) -> Option<Kind> {
    let Some(before) = before.filter(|it| it.node.is_some()) else {
        return (task.is_wanted() && !task.has_ended()).then_some(Kind::Start);
    };
    // One that is not ready may have been so a moment ago, and its slot's name still finds it.
    let is_told_to_stop = before.desired == DesiredState::Running && !task.is_wanted();
    let has_left = before.is_serving() && !task.is_serving();
    ((is_told_to_stop || has_left) && !task.has_ended()).then_some(Kind::Stop)
}

fn task_of(change: &Change) -> Option<TaskId> {
    match change {
        Change::PutTask(task) => Some(task.id),
        Change::PlaceTask { task, .. }
        | Change::DirectTask { task, .. }
        | Change::ReportTask { task, .. } => Some(*task),
        _ => None,
    }
}

/// One that has announced a restart counts: its rules stay in force meanwhile.
fn is_heard(state: &State, node: NodeId) -> bool {
    state.node(node).is_some_and(|node| node.status == NodeStatus::Ready)
}
