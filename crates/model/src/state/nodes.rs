//! The nodes, with indexes that spare a request the look at every one of them.
//!
//! Invariant: the memo is shared by the copies of a state for exactly as long as their nodes are
//! the same, and no reader of a state can tell what it holds.

use std::{
    any::Any,
    fmt,
    sync::{Arc, OnceLock},
};

use imbl::{OrdMap, OrdSet};

use super::{
    State,
    index::{set_member, shared_key},
    space::Space,
};
use crate::{
    id::NodeId,
    node::{Node, NodeStatus, Role},
    overlay::NodeNumber,
    time::Timestamp,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Nodes {
    pub by_id: OrdMap<NodeId, Arc<Node>>,
    pub routes: Space,
    /// In lower case.
    names: OrdSet<(Arc<str>, NodeId)>,
    numbers: OrdSet<(NodeNumber, NodeId)>,
    arrivals: OrdSet<(Timestamp, NodeNumber, NodeId)>,
    managers: OrdSet<NodeId>,
    silent: OrdSet<NodeId>,
    memo: Memo,
}

#[derive(Clone, Default)]
struct Memo(Arc<OnceLock<Arc<dyn Any + Send + Sync>>>);

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Memo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Memo")
    }
}

impl Nodes {
    pub fn set(&mut self, id: NodeId, new: Option<&Arc<Node>>) {
        if let Some(old) = self.by_id.remove(&id) {
            self.index(&old, false);
        }
        if let Some(new) = new {
            self.index(new, true);
            self.by_id.insert(id, new.clone());
        }
        self.memo = Memo::default();
    }

    fn index(&mut self, node: &Node, add: bool) {
        let id = node.id;
        set_member(&mut self.names, (shared_key(node.description.name.as_str()), id), add);
        set_member(&mut self.numbers, (node.number, id), add);
        set_member(&mut self.arrivals, (node.joined, node.number, id), add);
        set_member(&mut self.managers, id, add && node.role == Role::Manager);
        set_member(&mut self.silent, id, add && node.status != NodeStatus::Ready);
        node.host_routes().for_each(|route| self.routes.cover(route, add));
    }
}

const FIRST_NODE: NodeId = NodeId::from_bits(0);

impl State {
    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.nodes.by_id.get(&id)
    }

    /// In the order of their ids.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.by_id.values()
    }

    pub fn node_count(&self) -> usize {
        self.nodes.by_id.len()
    }

    pub fn node_named(&self, name: &str) -> Option<&Arc<Node>> {
        let key = (shared_key(name), FIRST_NODE);
        self.node(self.nodes.names.get_next(&key).filter(|(found, _)| *found == key.0)?.1)
    }

    pub fn node_numbered(&self, number: NodeNumber) -> Option<&Arc<Node>> {
        self.node(self.nodes.numbers.get_next(&(number, FIRST_NODE)).filter(|it| it.0 == number)?.1)
    }

    /// The one that joined last. Of several, that with the highest number.
    pub fn newest_node(&self) -> Option<&Arc<Node>> {
        self.node(self.nodes.arrivals.get_max()?.2)
    }

    /// In the order of their ids.
    pub fn managers(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.managers.iter().filter_map(|id| self.node(*id))
    }

    /// Those that are suspect or down.
    pub fn silent_nodes(&self) -> &OrdSet<NodeId> {
        &self.nodes.silent
    }

    /// A place for what is dear to work out from the nodes. It is empty again after any change to
    /// one. It holds one type: any other gets a new value each time.
    pub fn node_memo<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let memo = self.nodes.memo.0.get_or_init(|| Arc::new(T::default()));
        memo.clone().downcast().unwrap_or_default()
    }
}
