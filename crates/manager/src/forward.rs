//! Gets a write to the leader, whoever that is or becomes.
//!
//! Invariant: every attempt at a command carries the same id, and the leader answers
//! a second from the first one's receipt, so no command is carried out twice.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use muster_model::{
    command::{Action, Effect, ObjectRef, Outcome},
    id::NodeId,
    refusal::Refusal,
};
use muster_store::{EtcdError, Status, StoreError};
use muster_wire::{self as wire, Expect, Route, Server, Target, WireError};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    Errand, Manager, ManagerError,
    calls::{Done, Forward, Undone},
    manager::REQUEST_DEADLINE,
    members::unseats,
};

/// How long a write looks for a leader. Without a quorum it then fails, inside 5 s.
const PATIENCE: Duration = Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// For a follower to apply what the leader has confirmed.
const CATCH_UP_DEADLINE: Duration = Duration::from_secs(4);

/// How one attempt failed.
struct Setback {
    cause: ManagerError,
    may_pass: bool,
    in_doubt: bool,
}

impl From<ManagerError> for Setback {
    fn from(cause: ManagerError) -> Self {
        let (store, in_doubt) = match &cause {
            ManagerError::Store(StoreError::InDoubt(cause)) => (Some(&**cause), true),
            ManagerError::Store(cause) => (Some(cause), false),
            _ => (None, false),
        };
        let may_pass = store.is_some_and(|cause| {
            use StoreError::*;
            matches!(
                cause,
                NotLeader
                    | Stale
                    | NoQuorum { .. }
                    | Etcd(EtcdError::Silent(_))
                    | Unfilled
                    | TimedOut
                    | LastVoter(_)
                    | NoSuccessor
            )
        });
        Self { cause, may_pass, in_doubt }
    }
}

impl Setback {
    fn interrupted(cause: impl ToString, in_doubt: bool) -> Self {
        Self { cause: ManagerError::Leader(cause.to_string()), may_pass: true, in_doubt }
    }
}

pub(crate) fn route(manager: &Manager, server: &Server) -> Route {
    let manager = manager.clone();
    server.handle::<Forward, _>(move |_, errand| {
        let manager = manager.clone();
        async move {
            match manager.lead(errand).await.map_err(Setback::from) {
                Ok(outcome) => Ok(Done { outcome, sequence: manager.state().sequence() }),
                Err(Setback { cause: ManagerError::Refused(refusal), .. }) => {
                    Err(Undone::Refused { kind: refusal.kind(), message: refusal.to_string() })
                }
                Err(Setback { cause, may_pass, in_doubt })
                    if may_pass || *manager.stop.borrow() =>
                {
                    Err(Undone::Interrupted { cause: cause.to_string(), in_doubt })
                }
                Err(Setback { cause, .. }) => Err(Undone::Failed(cause.to_string())),
            }
        }
    })
}

impl Manager {
    /// Boxed, or each of its many callers would get a copy of the code.
    pub(crate) fn run(&self, errand: Errand) -> BoxFuture<'_, Result<Outcome, ManagerError>> {
        Box::pin(self.persist(errand))
    }

    async fn persist(&self, mut errand: Errand) -> Result<Outcome, ManagerError> {
        let (deadline, before) =
            (Instant::now() + PATIENCE, self.store.watch().borrow().sequence());
        let (mut statuses, mut doubted) = (self.store.status(), false);
        loop {
            let status = statuses.borrow_and_update().clone();
            let attempt = match status {
                Status::Leading(_) => self.lead(errand.clone()).await.map_err(Setback::from),
                Status::Following { leader, .. } => self.forward(leader, &errand, deadline).await,
                Status::Unavailable(cause) => Err(ManagerError::Store(cause).into()),
                Status::Stopped(_) => return Err(self.ended().await),
            };
            let setback = match attempt {
                Ok(outcome) => return Ok(outcome),
                Err(setback) if !setback.may_pass => return Err(setback.cause),
                Err(setback) => setback,
            };
            doubted |= setback.in_doubt;
            if Instant::now() >= deadline {
                return Err(match self.name_the_missing(setback.cause) {
                    ManagerError::Store(cause)
                        if doubted && !matches!(cause, StoreError::InDoubt(_)) =>
                    {
                        StoreError::InDoubt(Arc::new(cause)).into()
                    }
                    ManagerError::Leader(cause) if doubted => {
                        StoreError::InDoubt(Arc::new(self.unreachable_leader(cause))).into()
                    }
                    cause => cause,
                });
            }
            if let Errand::Command { tried_after, .. } = &mut errand {
                *tried_after = doubted.then_some(before);
            }
            tokio::select! {
                Ok(()) = statuses.changed() => {}
                () = sleep(RETRY_PAUSE) => {}
            }
        }
    }

    /// A lost quorum, or trouble with etcd, says more than whatever it caused.
    pub(crate) fn name_the_missing(&self, error: ManagerError) -> ManagerError {
        match self.status() {
            Status::Unavailable(cause @ (StoreError::NoQuorum { .. } | StoreError::Etcd(_))) => {
                cause.into()
            }
            _ => error,
        }
    }

    pub(crate) fn target(&self, manager: NodeId) -> Option<Target> {
        Some(Target::new(self.book.get(manager)?, Expect::Manager(manager)))
    }

    fn unreachable_leader(&self, detail: String) -> StoreError {
        let Some(node) = self.leader() else { return StoreError::NotLeader };
        let member = muster_store::Named { node, name: Some(self.state().node_name(node)) };
        StoreError::Unreachable { member, detail }
    }

    async fn forward(
        &self,
        leader: NodeId,
        errand: &Errand,
        deadline: Instant,
    ) -> Result<Outcome, Setback> {
        let target = self.target(leader);
        let target = target.ok_or_else(|| Setback::interrupted("its address is unknown", false))?;
        let reply = tokio::select! {
            biased;
            reply = self.client.call::<Forward>(&target, errand, REQUEST_DEADLINE) => reply,
            () = self.gives_up_on(leader, deadline) => {
                return Err(Setback::interrupted("it has stopped answering", true));
            }
        };
        if let Err(WireError::CutOff(cut)) = &reply
            && let Some(outcome) = self.own_departure(errand, cut)
        {
            return Ok(outcome);
        }
        let cause = match reply {
            Ok(Ok(Done { outcome, sequence })) => {
                // A manager that has given up its seat is told nothing more.
                if unseats(errand) != Some(self.node) {
                    let mut states = self.store.watch();
                    let shown = states.wait_for(|state| state.sequence() >= sequence);
                    drop(timeout(CATCH_UP_DEADLINE, shown).await);
                }
                return Ok(outcome);
            }
            Ok(Err(Undone::Interrupted { cause, in_doubt })) => {
                return Err(Setback::interrupted(cause, in_doubt));
            }
            Ok(Err(Undone::Refused { kind, message })) => Refusal::Relayed { kind, message }.into(),
            Ok(Err(Undone::Failed(cause))) => ManagerError::Leader(cause),
            Err(error @ WireError::Unsendable(_)) => ManagerError::Leader(error.to_string()),
            Err(error) => return Err(Setback::interrupted(&error, error.may_have_run())),
        };
        Err(cause.into())
    }

    /// A manager that has itself demoted or removed is cut off before the answer reaches
    /// it, and only by the commit that it asked for.
    fn own_departure(&self, errand: &Errand, cut: &wire::Refusal) -> Option<Outcome> {
        let id = unseats(errand).filter(|node| *node == self.node)?;
        let action = match cut {
            wire::Refusal::WrongRole => Action::Update,
            wire::Refusal::Removed => Action::Remove,
            _ => return None,
        };
        let object = ObjectRef::Node { id, name: self.state().node(id)?.description.name.clone() };
        Some(Outcome { effects: vec![Effect { action, object }], ..Outcome::default() })
    }

    /// Resolves once another manager leads, or past `deadline` once none does. A leader
    /// that is heard may take longer, as on its own node.
    async fn gives_up_on(&self, leader: NodeId, deadline: Instant) {
        let (mut replaced, mut lost) = (self.store.status(), self.store.status());
        let replaced = replaced.wait_for(|status| match status {
            Status::Leading(_) => true,
            Status::Following { leader: now, .. } => *now != leader,
            Status::Unavailable(_) | Status::Stopped(_) => false,
        });
        let lost = async {
            sleep_until(deadline).await;
            drop(lost.wait_for(|status| !matches!(status, Status::Following { .. })).await);
        };
        tokio::select! {
            true = async { replaced.await.is_ok() } => {}
            () = lost => {}
        }
    }
}
