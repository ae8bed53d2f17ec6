//! A leader's work on the state, without a store or a network, and agents that start nothing.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    hint::black_box,
    time::Duration,
};

use imbl::{OrdMap, ordmap::DiffItem};
use muster_model::{
    assignment::{Assignment, TaskReport},
    change::Change,
    command::Command,
    id::{NodeId, ServiceId, TaskId},
    node::{NodeDescription, NodeStatus, Role},
    state::State,
    task::{DesiredState, TaskState, TaskStatus},
    time::{Span, Timestamp},
};
use muster_plan::{Pass, assignment::Assignments};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::meter::timed;
use crate::Result;

/// As in the real leader.
const REQUESTS_PER_PASS: usize = 256;

/// Each has one request under way at a time.
const CLIENTS: usize = 64;

const PASS_INTERVAL: Span = Span::from_millis(10);

pub enum Request {
    Join(NodeId, Box<NodeDescription>),
    Command(Command),
    /// The leader's own finding.
    Status(Vec<NodeId>, NodeStatus),
}

/// CPU time, by what it went to.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    /// Commands, reports and placement, with their changes applied to the leader's own state.
    pub planning: Duration,
    /// The same changes applied to the committed state, as on every manager.
    pub applying: Duration,
    pub assigning: Duration,
    /// Comparing each changed assignment with the last that its node got.
    pub differences: Duration,
}

impl Spent {
    pub fn total(self) -> Duration {
        self.planning + self.applying + self.assigning + self.differences
    }
}

pub struct Leader {
    pub state: State,
    pub spent: Spent,
    /// The entries that differed in all assignments so far.
    pub edits: usize,
    now: Timestamp,
    rng: StdRng,
    unfinished: BTreeSet<ServiceId>,
    /// Absent where only planning is measured.
    downstream: Option<Downstream>,
}

struct Downstream {
    committed: State,
    assignments: Assignments,
    sent: BTreeMap<NodeId, Assignment>,
    /// The tasks that each node is about to report as running.
    started: BTreeMap<NodeId, Vec<TaskId>>,
    /// Those nodes, the one that has waited longest first.
    reporting: VecDeque<NodeId>,
}

impl Leader {
    /// It only plans, and no task is ever reported on.
    pub fn alone() -> Self {
        Self {
            state: State::default(),
            spent: Spent::default(),
            edits: 0,
            now: Timestamp::from_unix_nanos(1_800_000_000_000_000_000),
            rng: StdRng::seed_from_u64(0),
            unfinished: BTreeSet::new(),
            downstream: None,
        }
    }

    pub fn with_agents() -> Self {
        let downstream = Downstream {
            committed: State::default(),
            assignments: Assignments::new(&State::default()),
            sent: BTreeMap::new(),
            started: BTreeMap::new(),
            reporting: VecDeque::new(),
        };
        Self { downstream: Some(downstream), ..Self::alone() }
    }

    pub fn join(&mut self, nodes: u32) -> Result<Spent> {
        let mut ids = StdRng::seed_from_u64(1);
        self.serve((0..nodes).map(|index| {
            let description = Box::new(muster_workload::node(index)?);
            Ok(Request::Join(NodeId::from_bits(ids.random()), description))
        }))
    }

    /// Goes on until the requests and all that follows from them are done, and says what that cost.
    pub fn serve(&mut self, requests: impl IntoIterator<Item = Result<Request>>) -> Result<Spent> {
        let (mut requests, mut waiting) = (requests.into_iter(), VecDeque::new());
        self.spent = Spent::default();
        loop {
            for request in requests.by_ref().take(CLIENTS - waiting.len()) {
                waiting.push_back(request?);
            }
            let is_quiet = self.downstream.as_ref().is_none_or(|it| it.reporting.is_empty());
            if is_quiet && waiting.is_empty() && self.unfinished.is_empty() {
                return Ok(self.spent);
            }
            let mut planning = self.spent.planning;
            let changes = timed(&mut planning, || self.pass(&mut waiting))?;
            self.spent.planning = planning;
            if let Some(downstream) = &mut self.downstream {
                self.edits += downstream.follow(&changes, &mut self.spent);
            }
            timed(&mut self.spent.planning, || drop(changes));
        }
    }

    /// What a new leader's first pass costs. It has to find nothing to do.
    pub fn take_over(&mut self) -> Result<Duration> {
        let mut time = Duration::ZERO;
        let planned = timed(&mut time, || {
            let mut pass = Pass::new(self.state.clone(), self.now, &mut self.rng);
            pass.wake_all();
            pass.finish()
        });
        match planned.changes.first() {
            Some(change) => Err(format!("a new leader would make the change {change:?}").into()),
            None => Ok(time),
        }
    }

    fn pass(&mut self, waiting: &mut VecDeque<Request>) -> Result<Vec<Change>> {
        self.now = self.now + PASS_INTERVAL;
        let mut pass = Pass::new(self.state.clone(), self.now, &mut self.rng);
        pass.wake(std::mem::take(&mut self.unfinished));
        for _ in 0..REQUESTS_PER_PASS {
            match waiting.pop_front() {
                Some(Request::Join(id, it)) => pass.register(id, Role::Worker, *it)?,
                Some(Request::Command(command)) => drop(pass.command(command)?),
                Some(Request::Status(nodes, status)) => {
                    nodes.into_iter().try_for_each(|node| pass.set_node_status(node, status))?;
                }
                None => match self.downstream.as_mut().and_then(|it| it.report(self.now)) {
                    Some((node, reports)) => pass.reports(node, reports),
                    None => break,
                },
            }
            if pass.is_full() {
                break;
            }
        }
        let planned = pass.finish();
        (self.state, self.unfinished) = (planned.state, planned.unfinished);
        Ok(planned.changes)
    }
}

impl Downstream {
    /// Gives the number of entries that differ in the nodes' assignments.
    fn follow(&mut self, changes: &[Change], spent: &mut Spent) -> usize {
        timed(&mut spent.applying, || {
            // Readers hold the state before, so nothing can be changed in place.
            let _before = self.committed.clone();
            changes.iter().for_each(|change| self.committed.apply(change));
        });
        let told =
            timed(&mut spent.assigning, || self.assignments.update(&self.committed, changes));
        timed(&mut spent.differences, || told.into_iter().map(|node| self.send(node)).sum())
    }

    fn send(&mut self, node: NodeId) -> usize {
        let Some(new) = self.assignments.get(node) else { return 0 };
        let old = std::mem::replace(self.sent.entry(node).or_default(), new.clone());
        let mut edits = old.revisions.diff(&new.revisions).count()
            + old.networks.diff(&new.networks).count()
            + new.peers.changes_since(&old.peers).map(black_box).count();
        for (before, endpoint) in old.endpoints.diff(&new.endpoints).filter_map(added) {
            let none = OrdMap::new();
            let before = before.map_or(&none, |it| &it.backends);
            edits += before.diff(&endpoint.backends).map(black_box).count();
        }
        for (_, task) in old.tasks.diff(&new.tasks).filter_map(added) {
            edits += 1;
            if task.desired == DesiredState::Running && !task.started {
                let started = self.started.entry(node).or_default();
                self.reporting.extend(started.is_empty().then_some(node));
                started.push(task.id);
            }
        }
        edits
    }

    fn report(&mut self, now: Timestamp) -> Option<(NodeId, Vec<TaskReport>)> {
        let node = self.reporting.pop_front()?;
        let status = TaskStatus {
            state: TaskState::Running,
            since: now,
            ready: true,
            pid: Some(1000),
            started: Some(now),
            ..TaskStatus::default()
        };
        let tasks = self.started.remove(&node)?.into_iter();
        Some((node, tasks.map(|task| TaskReport { task, status: status.clone() }).collect()))
    }
}

/// The new value of an entry, after the old one.
fn added<'a, K, V>(item: DiffItem<'a, 'a, K, V>) -> Option<(Option<&'a V>, &'a V)> {
    match item {
        DiffItem::Add(_, new) => Some((None, new)),
        DiffItem::Update { old: (_, old), new: (_, new) } => Some((Some(old), new)),
        DiffItem::Remove(..) => None,
    }
}
