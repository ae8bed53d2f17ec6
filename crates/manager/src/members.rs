//! Makes the store's members follow the nodes' roles.
//!
//! Invariant: a manager gives up its seat before it loses its role, so a node that is
//! told that it is a worker can stop its store at once without costing a vote.

use std::time::Duration;

use muster_model::{
    command::{Command, NodeChange, Outcome},
    id::NodeId,
    node::{Node, NodeStatus, Role},
    refusal::Refusal,
    state::State,
};
use muster_plan::Pass;
use muster_store::{Status, StoreError};
use tokio::time::sleep;

use crate::{Errand, Manager, ManagerError, Request, now};

/// Between attempts to seat a manager whose store does not answer yet.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// The node that the errand would leave without a seat, if it has one.
pub(crate) fn unseats(errand: &Errand) -> Option<NodeId> {
    let Errand::Command { command, .. } = errand else { return None };
    command.parts().into_iter().find_map(|part| match part {
        Command::Node {
            node,
            change: NodeChange::Role(Role::Worker) | NodeChange::Remove { .. },
        } => Some(*node),
        _ => None,
    })
}

impl Manager {
    /// Carries out an errand as the leader.
    pub(crate) async fn lead(&self, errand: Errand) -> Result<Outcome, ManagerError> {
        self.check_home(&errand)?;
        let (Some(node), Errand::Command { id, command, .. }) = (unseats(&errand), &errand) else {
            return self.submit(Request::Errand(errand)).await;
        };
        let _reseating = self.reseating.lock().await;
        // Should this be cut short, the node is seated again once the lock is free.
        self.roster.send_modify(|_| {});
        let (state, status) = (self.state(), self.status());
        if !matches!(status, Status::Leading(_)) {
            return Err(status.refusal().into());
        }
        if let Some(node) = state.node(node).filter(|_| state.receipt(*id).is_none())
            && would_be_carried_out(&state, command)
        {
            self.unseat(node.id).await.map_err(|cause| refusal(node, cause))?;
        }
        self.submit(Request::Errand(errand)).await
    }

    /// The leader hands over, and leaves the rest to its successor.
    async fn unseat(&self, node: NodeId) -> Result<(), StoreError> {
        if node != self.node {
            return self.store.remove_member(node).await;
        }
        self.store.hand_over(None).await?;
        Err(StoreError::NotLeader)
    }

    /// Says whether there is more to do.
    async fn reseat(&self) -> bool {
        let (state, seats) = {
            let _reseating = self.reseating.lock().await;
            (self.state(), self.seats())
        };
        let manages = |state: &State, id| state.node(id).is_some_and(|it| it.role == Role::Manager);
        let managers = state.managers();
        let unseated = managers.filter(|node| seats.iter().all(|seat| seat.node != node.id));
        let surplus = seats.iter().map(|seat| seat.node).filter(|id| !manages(&state, *id));
        let mut unfinished = false;
        for id in unseated.map(|node| node.id).chain(surplus) {
            unfinished = true;
            let _reseating = self.reseating.lock().await;
            let state = self.state();
            let changed = match state.node(id) {
                _ if !manages(&state, id) => self.unseat(id).await,
                Some(node) if node.status == NodeStatus::Ready => self.store.add_member(id).await,
                _ => Ok(()),
            };
            if let Err(cause) = changed {
                tracing::debug!("the seat of node {} is not settled: {cause}", state.node_name(id));
            }
        }
        unfinished
    }
}

fn would_be_carried_out(state: &State, command: &Command) -> bool {
    Pass::new(state.clone(), now(), &mut rand::rng()).command(command.clone()).is_ok()
}

fn refusal(node: &Node, cause: StoreError) -> ManagerError {
    let StoreError::WouldLoseQuorum { missing, .. } = cause else { return cause.into() };
    let missing = missing.0.iter().map(ToString::to_string).collect();
    Refusal::CostsQuorum { node: node.description.name.clone(), missing }.into()
}

/// Seats new managers, and puts right whatever an interrupted change has left.
pub(crate) async fn follow_roles(manager: Manager) -> ManagerError {
    let (mut roster, mut status) = (manager.roster.subscribe(), manager.store.status());
    loop {
        let leads = matches!(*status.borrow_and_update(), Status::Leading(_));
        let unfinished = leads && manager.reseat().await;
        tokio::select! {
            _ = roster.changed() => {}
            changed = status.changed() => if changed.is_err() {
                return manager.store.stopped().await.into();
            },
            () = sleep(RETRY_PAUSE), if unfinished => {}
        }
    }
}
