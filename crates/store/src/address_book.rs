//! Where the other members may be. Raft knows them only by id.
//!
//! Invariant: an address is only a guess, since the certificate says who answers. One
//! that works is kept in front, so stale news cannot displace it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use muster_model::id::NodeId;

/// Addresses kept for one node.
const GUESSES_MAX: usize = 4;

/// Addresses are `host:port`. Shared by its clones. The store adds what it learns from the calls that it receives.
#[derive(Clone, Default)]
pub struct AddressBook {
    nodes: Arc<Mutex<BTreeMap<NodeId, VecDeque<String>>>>,
}

impl AddressBook {
    /// Adds an address to try when the one in use fails.
    pub fn suggest(&self, node: NodeId, address: String) {
        let mut book = self.lock();
        let guesses = book.entry(node).or_default();
        if !guesses.contains(&address) {
            guesses.insert(guesses.len().min(1), address);
            guesses.truncate(GUESSES_MAX);
        }
    }

    pub fn forget(&self, node: NodeId) {
        self.lock().remove(&node);
    }

    /// The best guess.
    pub fn get(&self, node: NodeId) -> Option<String> {
        self.lock().get(&node)?.front().cloned()
    }

    /// The best guess for each node, for the caller to keep across a restart.
    pub fn all(&self) -> BTreeMap<NodeId, String> {
        self.lock()
            .iter()
            .filter_map(|(node, guesses)| Some((*node, guesses.front().cloned()?)))
            .collect()
    }

    /// Takes a node's own word. A new address is tried at once; a known one keeps its
    /// place, because a node can be wrong about how others reach it.
    pub(crate) fn learn(&self, node: NodeId, address: String) {
        let mut book = self.lock();
        let guesses = book.entry(node).or_default();
        if !guesses.contains(&address) {
            guesses.push_front(address);
            guesses.truncate(GUESSES_MAX);
        }
    }

    /// Takes the word of a node that is known to be running there now.
    pub(crate) fn prefer(&self, node: NodeId, address: String) {
        let mut book = self.lock();
        let guesses = book.entry(node).or_default();
        guesses.retain(|guess| *guess != address);
        guesses.push_front(address);
        guesses.truncate(GUESSES_MAX);
    }

    pub(crate) fn failed(&self, node: NodeId, address: &str) {
        if let Some(guesses) = self
            .lock()
            .get_mut(&node)
            .filter(|guesses| guesses.front().is_some_and(|front| front == address))
        {
            guesses.rotate_left(1);
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<NodeId, VecDeque<String>>> {
        self.nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
