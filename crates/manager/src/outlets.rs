//! Feeds the [`Dispatcher`] while this manager leads, and gives each connected node its assignment.
//!
//! Invariant: an assignment is no older than the node's registration. A session gets one at
//! its start, and then only one that differs or whose confirmation is awaited.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use muster_model::{
    assignment::{Assignment, Generation},
    change::Change,
    id::NodeId,
    node::NodeStatus,
    state::State,
};
use muster_store::{Status, Store, Term};
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
    time::sleep_until,
};

use crate::{
    Dispatcher,
    backlog::{Backlog, Gathered},
    turns::{Line, Turns},
};

/// Words that may wait for the dispatcher. Beyond that their senders wait.
pub(crate) const WORDS_WAITING_MAX: usize = 1024;

/// The nodes of a service with no more new orders than this go ahead of a large one's.
const HURRIED_TASKS_MAX: usize = 64;

/// Turns that have to be waited for are taken in company.
const TURNS_PAUSE: Duration = Duration::from_millis(10);

const BATCH: usize = 64;

pub(crate) type Outlet = watch::Sender<Option<Arc<Assignment>>>;

/// From a node's session.
pub(crate) enum Word {
    /// With the runtime that carries the session.
    Opened(Term, Weak<Outlet>, Handle),
    InForce(Generation),
}

struct Outlets {
    backlog: Backlog,
    dispatcher: Dispatcher,
    /// That of the newest session.
    term: Option<Term>,
    open: BTreeMap<NodeId, Weak<Outlet>>,
    turns: Turns,
    /// That of the newest session, which in a large cluster carries nearly all.
    carrier: Handle,
}

/// Runs until no more sessions can come. A follower has none, and works out no assignments.
pub(crate) async fn run(store: Store, mut words: mpsc::Receiver<(NodeId, Word)>) {
    while let Some((node, word)) = words.recv().await {
        if matches!(word, Word::InForce(_)) {
            continue;
        }
        let mut backlog = Backlog::new(store.commits());
        let Some(Gathered { state, .. }) = backlog.next().await else { return };
        let (dispatcher, turns) = (Dispatcher::new(&state), Turns::new(Instant::now()));
        drop(state);
        let mut outlets = Outlets {
            backlog,
            dispatcher,
            term: None,
            open: BTreeMap::new(),
            turns,
            carrier: Handle::current(),
        };
        outlets.hear(&store, node, word).await;
        outlets.serve(&store, &mut words).await;
    }
}

impl Outlets {
    /// Returns once another manager leads: a session of a term that is over must not let its
    /// held tasks go.
    async fn serve(mut self, store: &Store, words: &mut mpsc::Receiver<(NodeId, Word)>) {
        let (status, mut heard) = (store.status(), Vec::new());
        while !matches!(*status.borrow(), Status::Following { .. }) {
            self.send_some().await;
            let now = Instant::now();
            let turn =
                self.turns.due(now).map(|due| if due > now { due + TURNS_PAUSE } else { due });
            let due = turn.into_iter().chain(self.dispatcher.deadline()).min();
            tokio::select! {
                Some(gathered) = self.backlog.next() => self.follow(gathered),
                Some(()) = OptionFuture::from(due.map(|at| sleep_until(at.into()))) => {
                    let freed = self.dispatcher.expire(Instant::now());
                    self.hurry(freed);
                }
                count = words.recv_many(&mut heard, WORDS_WAITING_MAX) => {
                    if count == 0 {
                        return;
                    }
                    for (node, word) in heard.drain(..) {
                        self.hear(store, node, word).await;
                    }
                }
            }
        }
    }

    /// After a full batch it waits for the sessions to have had their go. With thousands woken
    /// at once, their heartbeats and pulses would wait for seconds.
    async fn send_some(&mut self) {
        for _ in 0..BATCH {
            let Some(node) = self.turns.next(Instant::now()) else { return };
            self.send(node);
        }
        drop(self.carrier.spawn(tokio::task::yield_now()).await);
    }

    async fn hear(&mut self, store: &Store, node: NodeId, word: Word) {
        match word {
            Word::InForce(generation) => {
                let freed = self.dispatcher.in_force(node, generation);
                self.hurry(freed);
            }
            Word::Opened(term, outlet, carrier) => {
                self.carrier = carrier;
                let registered = store.watch().borrow().sequence();
                while self.dispatcher.generation().sequence < registered
                    && let Some(gathered) = self.backlog.next().await
                {
                    self.follow(gathered);
                }
                if self.term.replace(term) != Some(term) {
                    self.dispatcher.lead(Instant::now());
                }
                self.open.insert(node, outlet);
                self.turns.wait(node, Line::First);
            }
        }
    }

    fn hurry(&mut self, nodes: BTreeSet<NodeId>) {
        nodes.into_iter().for_each(|node| self.turns.wait(node, Line::Hurried));
    }

    fn follow(&mut self, Gathered { state, changes }: Gathered) {
        let touched = self.dispatcher.follow(&state, changes.as_deref(), Instant::now());
        let (is_gap, changes) = (changes.is_none(), changes.unwrap_or_default());
        self.turns.placed(changes.iter().filter(|it| places(it)).count(), Instant::now());
        if is_gap || self.dispatcher.holds_a_stop() || changes.iter().any(silences) {
            self.turns.press(Instant::now());
        }
        let ordered = ordered(&state, &changes);
        for node in touched.into_iter().filter(|node| self.open.contains_key(node)) {
            let otherwise = || if self.dispatcher.awaits(node) { Line::Orders } else { Line::News };
            self.turns.wait(node, ordered.get(&node).copied().unwrap_or_else(otherwise));
        }
    }

    fn send(&mut self, node: NodeId) {
        let outlet = self.open.get(&node).and_then(Weak::upgrade);
        let Some((outlet, new)) =
            outlet.and_then(|it| Some((it, self.dispatcher.assignment(node)?)))
        else {
            self.open.remove(&node);
            return;
        };
        // What it was to confirm may have been undone while it waited for its turn.
        let is_awaited = self.dispatcher.awaits(node);
        outlet.send_if_modified(|sent| {
            let differs = sent.as_ref().is_none_or(|sent| {
                (is_awaited && sent.generation < new.generation) || differ(sent, &new)
            });
            if differs {
                *sent = Some(Arc::new(new));
            }
            differs
        });
    }
}

fn places(change: &Change) -> bool {
    matches!(change, Change::PutTask(_) | Change::PlaceTask { .. })
}

/// Whether traffic has to avoid a node from now on.
fn silences(change: &Change) -> bool {
    match change {
        Change::PutNode(node) => node.status != NodeStatus::Ready,
        other => matches!(other, Change::DeleteNode(_)),
    }
}

/// The nodes that are to start or stop a task.
fn ordered(state: &State, changes: &[Change]) -> BTreeMap<NodeId, Line> {
    let tasks = changes.iter().filter_map(|change| match change {
        Change::PutTask(task) => Some(task),
        Change::PlaceTask { task, .. } | Change::DirectTask { task, .. } => state.task(*task),
        _ => None,
    });
    let mut by_service = BTreeMap::<_, Vec<_>>::new();
    tasks.for_each(|task| by_service.entry(task.service).or_default().extend(task.node));
    let mut lines = BTreeMap::new();
    for nodes in by_service.into_values() {
        let line = if nodes.len() <= HURRIED_TASKS_MAX { Line::Hurried } else { Line::Orders };
        for node in nodes {
            lines.entry(node).and_modify(|other| *other = line.max(*other)).or_insert(line);
        }
    }
    lines
}

/// A higher sequence number alone is no news to a node.
fn differ(sent: &Assignment, new: &Assignment) -> bool {
    let generation = Generation { epoch: sent.generation.epoch, ..new.generation };
    *new != Assignment { generation, ..sent.clone() }
}
