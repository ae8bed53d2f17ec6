//! Decides what each node is told, without I/O: commits, confirmations and time go in.
//!
//! Invariant: an assignment comes from a committed state, and a task is held in the very
//! assignment that first places it or tells it to stop.

use std::{collections::BTreeSet, time::Instant};

use muster_model::{
    assignment::{Assignment, Generation},
    change::Change,
    id::NodeId,
    state::State,
};
use muster_plan::assignment::Assignments;

use crate::holds::{Holds, Scene};

/// Each method that returns nodes gives those whose [`assignment`](Self::assignment) may differ.
pub struct Dispatcher {
    state: State,
    assignments: Assignments,
    /// Present while this manager leads.
    holds: Option<Holds>,
}

impl Dispatcher {
    pub fn new(committed: &State) -> Self {
        Self { state: committed.clone(), assignments: Assignments::new(committed), holds: None }
    }

    /// To be called in each term that this manager leads, before its first session.
    pub fn lead(&mut self, now: Instant) {
        let scene = Scene { state: &self.state, assignments: &self.assignments, now };
        self.holds = Some(Holds::new(scene));
    }

    /// Moves on to a commit. Without `changes`, anything may have changed.
    pub fn follow(
        &mut self,
        state: &State,
        changes: Option<&[Change]>,
        now: Instant,
    ) -> BTreeSet<NodeId> {
        let before = std::mem::replace(&mut self.state, state.clone());
        let Some(changes) = changes else {
            self.assignments = Assignments::new(state);
            if self.holds.is_some() {
                self.lead(now);
            }
            return before.nodes().chain(state.nodes()).map(|node| node.id).collect();
        };
        let mut told = self.assignments.update_lazily(state, changes);
        if let Some(holds) = &mut self.holds {
            let scene = Scene { state, assignments: &self.assignments, now };
            told.append(&mut holds.follow(&before, changes, &told, scene));
        }
        told
    }

    /// The node says that its rules and names are those of this generation.
    pub fn in_force(&mut self, node: NodeId, generation: Generation) -> BTreeSet<NodeId> {
        self.holds.as_mut().map(|holds| holds.confirm(node, generation)).unwrap_or_default()
    }

    /// Whether a task is held until the node confirms.
    pub fn awaits(&self, node: NodeId) -> bool {
        self.holds.as_ref().is_some_and(|holds| holds.awaits(node))
    }

    /// Whether a task's stop signal waits for confirmations.
    pub fn holds_a_stop(&self) -> bool {
        self.holds.as_ref().is_some_and(Holds::has_stop)
    }

    /// When [`expire`](Self::expire) is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.holds.as_ref()?.deadline()
    }

    /// Stops waiting for the nodes that have not confirmed in time.
    pub fn expire(&mut self, now: Instant) -> BTreeSet<NodeId> {
        self.holds.as_mut().map(|holds| holds.expire(now)).unwrap_or_default()
    }

    pub fn generation(&self) -> Generation {
        self.state.generation()
    }

    /// At the newest generation, since the node may hold the same from another manager.
    pub fn assignment(&mut self, node: NodeId) -> Option<Assignment> {
        self.assignments.settle(node);
        Some(Assignment {
            generation: self.generation(),
            held: self.holds.iter().flat_map(|holds| holds.held(node)).collect(),
            ..self.assignments.get(node)?.clone()
        })
    }
}
