//! Nodes joining, changing role and leaving.
//!
//! Invariant: a cluster keeps a manager, and a node that leaves takes along no
//! address: its tasks end as orphans in the pass that removes it.

use muster_model::{
    assignment::TaskReport,
    change::Change,
    cluster::Removal,
    command::{Action, Effect, NodeChange, ObjectRef, Outcome},
    id::NodeId,
    name::NodeName,
    node::{Node, NodeDescription, NodeStatus, Role, Silence},
    reason::{Filter, Reason},
    refusal::Refusal,
    spec::RestartCondition,
    task::{DesiredState, TaskState, TaskStatus},
    trust::CertificateRecord,
    validate,
};

use crate::{Pass, loss};

/// A node that the state does not hold is refused anyway. The record only tells one
/// that has left from one that a manager has not heard of yet.
const REMOVALS_MAX: usize = 1024;

impl Pass<'_> {
    /// Adds a node that has shown a token. It takes the place of a worker of the same name
    /// that is down. A node that is known already keeps its role.
    pub fn join(
        &mut self,
        id: NodeId,
        description: NodeDescription,
        certificate: CertificateRecord,
    ) -> Result<(), Refusal> {
        self.attempt(|pass| {
            let role = pass.state.node(id).map_or(certificate.role, |node| node.role);
            pass.check_release(&description)?;
            pass.claim_name(id, &description.name, true)?;
            pass.register(id, role, description)?;
            pass.edit_node(id, |node| node.certificate = Some(certificate))
        })
    }

    /// Stores what a node of the cluster says of itself, its name included.
    pub fn refresh(
        &mut self,
        id: NodeId,
        description: NodeDescription,
        certificate: Option<CertificateRecord>,
        silence: Silence,
    ) -> Result<(), Refusal> {
        let may_evict = self.stored_node(id)?.role == Role::Manager;
        self.claim_name(id, &description.name, may_evict)?;
        self.edit_node(id, |node| {
            (node.description, node.certificate) = (description, certificate.or(node.certificate));
            (node.silence, node.status) = (silence, silence.status());
        })?;
        self.raise_feature_version();
        Ok(())
    }

    /// Removing the node that has the name takes a token or a manager.
    fn claim_name(&mut self, id: NodeId, name: &NodeName, may_evict: bool) -> Result<(), Refusal> {
        let Some(old) = self.state.node_named(name.as_str()).filter(|old| old.id != id).cloned()
        else {
            return Ok(());
        };
        let name = old.description.name.clone();
        match (old.status, old.role) {
            (NodeStatus::Ready | NodeStatus::Suspect, _) => Err(Refusal::NodeNameTaken(name)),
            (_, Role::Manager) => Err(Refusal::NodeNameHeld(name, "a manager")),
            _ if loss::is_awaited(&self.state, old.id) => {
                Err(Refusal::NodeNameHeld(name, "a task waits for it"))
            }
            _ if !may_evict => Err(Refusal::NodeNameHeld(name, "may come back")),
            _ => {
                self.expel(&old);
                Ok(())
            }
        }
    }

    /// Removes the workers that have been down for too long.
    pub fn retire_workers(&mut self) {
        let (state, now) = (self.state.clone(), self.now);
        loss::expired(&state, now).for_each(|node| self.expel(node));
    }

    pub(crate) fn change_node(
        &mut self,
        id: NodeId,
        change: NodeChange,
        outcome: &mut Outcome,
    ) -> Result<(), Refusal> {
        let (node, changes) = (self.stored_node(id)?, self.changes.len());
        let name = node.description.name.clone();
        let mut action = Action::Update;
        match change {
            NodeChange::Availability(to) => self.set_availability(id, to)?,
            NodeChange::Role(role) if role == node.role => {}
            NodeChange::Role(role) => self.set_role(&node, role)?,
            NodeChange::Labels { set, remove } => {
                let mut labels = node.labels.clone();
                labels.retain(|key, _| !remove.contains(key));
                labels.extend(set);
                let problems = validate::node_labels(name.as_str(), &labels);
                if !problems.is_empty() {
                    return Err(Refusal::Invalid(problems));
                }
                let own = remove.iter().filter(|key| node.description.labels.contains_key(*key));
                outcome.warnings.extend(own.map(|key| {
                    format!("node {name} keeps the label {key:?} that its `serve --label` gives")
                }));
                self.edit_node(id, |node| node.labels = labels)?;
            }
            NodeChange::Alias(alias) => self.edit_node(id, |node| node.alias = alias)?,
            NodeChange::Remove { force } => {
                self.keep_a_manager(&node)?;
                match (force, node.role, node.status) {
                    (true, ..) | (_, Role::Worker, NodeStatus::Down) => self.expel(&node),
                    (_, Role::Manager, _) => return Err(Refusal::NodeManages(name)),
                    (_, Role::Worker, _) => return Err(Refusal::NodeAlive(name)),
                }
                action = Action::Remove;
            }
        }
        self.raise_feature_version();
        let action = if self.changes.len() > changes { action } else { Action::Unchanged };
        outcome.effects.push(Effect { action, object: ObjectRef::Node { id, name } });
        Ok(())
    }

    pub(crate) fn set_role(&mut self, node: &Node, role: Role) -> Result<(), Refusal> {
        let demoted = match role {
            Role::Manager => self.check_release(&node.description).map(|()| node.demoted)?,
            Role::Worker => self.keep_a_manager(node).map(|()| Some(self.now))?,
        };
        self.edit_node(node.id, |node| (node.role, node.demoted) = (role, demoted))
    }

    fn keep_a_manager(&self, without: &Node) -> Result<(), Refusal> {
        if self.state.managers().any(|node| node.id != without.id) {
            return Ok(());
        }
        Err(Refusal::LastManager(without.description.name.clone()))
    }

    fn expel(&mut self, node: &Node) {
        let state = self.state.clone();
        self.wake_for_node(node.id);
        self.fence_node(node.id);
        let mut orphans = Vec::new();
        for task in state.node_tasks(node.id).filter(|task| !task.has_ended()) {
            // One that is never restarted is left wanted, for its policy to judge the end.
            let policy = state.revision_of(task).map(|it| it.spec.task.restart.condition);
            if task.is_wanted() && !(policy == Some(RestartCondition::None) && task.has_run()) {
                self.emit(Change::DirectTask {
                    task: task.id,
                    desired: DesiredState::Shutdown,
                    reason: Reason::NodeUnfit { filter: Filter::Removed },
                });
            }
            let (state, since) = (TaskState::Orphaned, self.now);
            let status = TaskStatus { state, since, message: None, ..task.status.clone() };
            orphans.push(TaskReport { task: task.id, status });
        }
        self.reports(node.id, orphans);
        self.emit(Change::DeleteNode(node.id));

        if state.removals().len() >= REMOVALS_MAX
            && let Some((least, _)) = state.removals().iter().min_by_key(|(_, removal)| **removal)
        {
            self.emit(Change::DeleteRemoval(*least));
        }
        let managed = node.role == Role::Manager || node.demoted.is_some();
        self.emit(Change::PutRemoval { node: node.id, removal: Removal { managed, at: self.now } });
    }
}
