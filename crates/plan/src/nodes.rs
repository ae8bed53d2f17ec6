//! Nodes joining and changing.
//!
//! Invariant: a node is written only when something about it differs.

use std::sync::Arc;

use muster_model::{
    Labels,
    change::Change,
    id::{ClusterId, NodeId},
    node::{
        Availability, DOWN_AFTER, Node, NodeDescription, NodeStatus, Role, SUSPECT_AFTER, Silence,
    },
    overlay::NodeNumber,
    refusal::{ObjectKind, Refusal},
    state::{Cluster, FEATURE_VERSION, State},
    time::Span,
};

use crate::Pass;

impl Pass<'_> {
    /// Adds the node or brings it up to date, and takes it to be ready. The first
    /// founds the cluster.
    pub fn register(
        &mut self,
        id: NodeId,
        role: Role,
        description: NodeDescription,
    ) -> Result<(), Refusal> {
        if self.state.node_named(description.name.as_str()).is_some_and(|other| other.id != id) {
            return Err(Refusal::NodeNameTaken(description.name));
        }
        if self.state.cluster().is_none() {
            let (id, created) = (ClusterId::from_bits(self.random_bits()), self.now);
            let cluster = Cluster { id, epoch: 1, feature_version: FEATURE_VERSION, created };
            self.emit(Change::PutCluster(cluster));
        }
        let known = self.state.node(id);
        let number = known.map(|node| node.number).or_else(|| free_number(&self.state));
        let number = number.ok_or(Refusal::TooManyNodes(NodeNumber::LAST.0))?;
        self.put_node(Node {
            id,
            number,
            role,
            availability: known.map_or(Availability::Active, |node| node.availability),
            labels: known.map_or(Labels::new(), |node| node.labels.clone()),
            description,
            status: NodeStatus::Ready,
            status_since: known.map_or(self.now, |node| node.status_since),
            joined: known.map_or(self.now, |node| node.joined),
            silence: Silence::default(),
            certificate: known.and_then(|node| node.certificate),
            demoted: known.and_then(|node| node.demoted),
            twins: known.and_then(|node| node.twins.clone()),
            alias: known.and_then(|node| node.alias.clone()),
            edition: known.map(|node| node.edition).unwrap_or_default(),
        });
        self.raise_feature_version();
        self.claim_labels(id)
    }

    pub fn set_node_status(&mut self, id: NodeId, status: NodeStatus) -> Result<(), Refusal> {
        let passed = match status {
            NodeStatus::Ready => Span::ZERO,
            NodeStatus::Suspect => SUSPECT_AFTER,
            NodeStatus::Down => DOWN_AFTER,
        };
        self.set_silence(id, Silence { passed, ..Silence::default() })
    }

    pub fn set_silence(&mut self, id: NodeId, silence: Silence) -> Result<(), Refusal> {
        self.edit_node(id, |node| (node.silence, node.status) = (silence, silence.status()))
    }

    pub fn set_availability(&mut self, id: NodeId, to: Availability) -> Result<(), Refusal> {
        self.edit_node(id, |node| node.availability = to)
    }

    pub(crate) fn stored_node(&self, id: NodeId) -> Result<Arc<Node>, Refusal> {
        let missing = || Refusal::not_found(ObjectKind::Node, &id.to_string(), []);
        self.state.node(id).cloned().ok_or_else(missing)
    }

    pub fn edit_node(&mut self, id: NodeId, edit: impl FnOnce(&mut Node)) -> Result<(), Refusal> {
        let mut node = Node::clone(&*self.stored_node(id)?);
        edit(&mut node);
        self.put_node(node);
        Ok(())
    }

    fn put_node(&mut self, mut node: Node) {
        match self.state.node(node.id) {
            Some(old) if **old == node => return,
            Some(old) if old.status != node.status => node.status_since = self.now,
            _ => {}
        }
        if self.state.node(node.id).is_some_and(|old| {
            (old.role, old.availability, &old.labels, &old.alias)
                != (node.role, node.availability, &node.labels, &node.alias)
        }) {
            node.edition = node.edition.next(self.now);
        }
        self.wake_for_node(node.id);
        self.emit(Change::PutNode(Arc::new(node)));
    }

    pub(crate) fn wake_for_node(&mut self, node: NodeId) {
        let hosted = self.state.node_revisions(node).map(|(revision, _)| revision.service);
        let services: Vec<_> = self.state.global_services().chain(hosted).collect();
        self.wake(services);
        self.room_changed = true;
    }
}

/// The first free one after the newest node's, so that a number is seldom used again soon.
fn free_number(state: &State) -> Option<NodeNumber> {
    let after = state.newest_node().map_or(0, |node| node.number.0.min(NodeNumber::LAST.0));
    let numbers = (after + 1..=NodeNumber::LAST.0).chain(NodeNumber::FIRST.0..=after);
    numbers.map(NodeNumber).find(|number| state.node_numbered(*number).is_none())
}
