//! Follows the commits, and gives each connected node its assignment.
//!
//! Invariant: an assignment comes from a committed state that is no older than the
//! node's registration. A session gets one at its start, and then only one that differs.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use muster_model::{
    assignment::{Assignment, Generation},
    id::NodeId,
};
use muster_plan::assignment::Assignments;
use muster_store::{Commit, Store};
use tokio::sync::{mpsc, watch};

pub(crate) type Outlet = watch::Sender<Option<Arc<Assignment>>>;

struct Dispatcher {
    assignments: Assignments,
    /// Of the state that `assignments` follow from.
    generation: Generation,
    outlets: BTreeMap<NodeId, Weak<Outlet>>,
}

/// Runs until no more sessions can come.
pub(crate) async fn run(store: Store, mut sessions: mpsc::Receiver<(NodeId, Weak<Outlet>)>) {
    let mut commits = store.commits();
    let Some(Commit { state, .. }) = commits.next().await else { return };
    let mut dispatcher = Dispatcher {
        assignments: Assignments::new(&state),
        generation: state.generation(),
        outlets: BTreeMap::new(),
    };
    drop(state);
    loop {
        tokio::select! {
            Some(commit) = commits.next() => dispatcher.follow(&commit),
            session = sessions.recv() => {
                let Some((node, outlet)) = session else { return };
                let registered = store.watch().borrow().sequence();
                while dispatcher.generation.sequence < registered
                    && let Some(commit) = commits.next().await
                {
                    dispatcher.follow(&commit);
                }
                dispatcher.outlets.insert(node, outlet);
                dispatcher.send(node);
            }
        }
    }
}

impl Dispatcher {
    fn follow(&mut self, commit: &Commit) {
        self.generation = commit.state.generation();
        let touched = match &commit.changes {
            Some(changes) => self.assignments.update(&commit.state, changes),
            None => {
                self.assignments = Assignments::new(&commit.state);
                self.outlets.keys().copied().collect()
            }
        };
        touched.into_iter().for_each(|node| self.send(node));
    }

    fn send(&mut self, node: NodeId) {
        let outlet = self.outlets.get(&node).and_then(Weak::upgrade);
        let (Some(outlet), Some(new)) = (outlet, self.assignments.get(node)) else {
            self.outlets.remove(&node);
            return;
        };
        outlet.send_if_modified(|sent| {
            let differs = sent.as_ref().is_none_or(|sent| differ(sent, new));
            if differs {
                // The node may hold the same from another manager, under a later generation.
                *sent = Some(Arc::new(Assignment { generation: self.generation, ..new.clone() }));
            }
            differs
        });
    }
}

/// A higher sequence number alone is no news to a node.
fn differ(sent: &Assignment, new: &Assignment) -> bool {
    let generation = Generation { epoch: sent.generation.epoch, ..new.generation };
    *new != Assignment { generation, ..sent.clone() }
}
