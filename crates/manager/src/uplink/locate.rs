//! Finds the leader.
//!
//! Invariant: only a manager's word that it leads itself counts. All are asked at once,
//! so one that is dead, or that names a dead leader, delays nothing.

use std::{collections::BTreeSet, net::SocketAddr, sync::atomic::Ordering, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use muster_model::id::NodeId;
use muster_wire::{Expect, Target, WireError};
use tokio::time::{Instant, timeout_at};

use super::Uplink;
use crate::{
    Denial, Manager, UplinkError,
    calls::{Locate, Whereabouts},
    lock,
};

const ANSWER_DEADLINE: Duration = Duration::from_secs(3);

/// Once one manager has answered, how long the others get. Asking again is better than
/// waiting for a dead one while a new leader is elected.
const STRAGGLER_DEADLINE: Duration = Duration::from_millis(500);

pub(super) enum Found {
    Here(Manager),
    At(NodeId, Target),
}

impl Found {
    pub fn node(&self) -> NodeId {
        match self {
            Self::Here(manager) => manager.node,
            Self::At(node, _) => *node,
        }
    }
}

impl Uplink {
    pub(super) async fn locate(&self) -> Result<Found, UplinkError> {
        let mut addresses: BTreeSet<_> = lock(&self.0.seeds).iter().copied().collect();
        addresses.extend(self.0.briefing.borrow().iter().flat_map(|briefing| briefing.addresses()));
        let (mut failure, mut at_home) = (UplinkError::NoAddress, None);
        let local = self.0.local.borrow().clone();
        if let Some(manager) = local {
            addresses.extend(manager.book.all().values().flat_map(|it| it.parse::<SocketAddr>()));
            addresses.retain(|address| Some(*address) != self.0.description.borrow().advertised);
            at_home = Some(match manager.locate() {
                Ok(Whereabouts::Leading { epoch, .. }) if self.is_current(epoch) => {
                    return Ok(Found::Here(manager));
                }
                Ok(Whereabouts::Leading { .. }) => superseded(),
                Ok(Whereabouts::Following(_)) => unreached(),
                Err(denial) => denial.into(),
            });
        }

        let ask = |address: SocketAddr| async move {
            let target = Target::new(address, Expect::AnyManager);
            // It runs on if it is not waited for, so that a slow link has its connection next time.
            let (client, to) = (self.0.client.clone(), target.clone());
            let call = async move { client.call::<Locate>(&to, &(), ANSWER_DEADLINE).await };
            (target, tokio::spawn(call).await.unwrap_or(Err(WireError::TimedOut(ANSWER_DEADLINE))))
        };
        let mut answers: FuturesUnordered<_> = addresses.iter().copied().map(ask).collect();
        // This node's own manager may be about to lead.
        let patience = if at_home.is_some() { STRAGGLER_DEADLINE } else { 2 * ANSWER_DEADLINE };
        let mut deadline = Instant::now() + patience;
        while let Ok(Some((target, answer))) = timeout_at(deadline, answers.next()).await {
            let error = match answer {
                Ok(Ok(Whereabouts::Leading { node, epoch })) if self.is_current(epoch) => {
                    return Ok(Found::At(node, target));
                }
                Ok(Ok(Whereabouts::Leading { .. })) => superseded(),
                Ok(Ok(Whereabouts::Following(leader))) => {
                    answers.extend(leader.address.filter(|it| addresses.insert(*it)).map(ask));
                    unreached()
                }
                Ok(Err(denial)) => denial.into(),
                Err(error) => error.into(),
            };
            if matches!(error, UplinkError::Denied(_)) {
                deadline = deadline.min(Instant::now() + STRAGGLER_DEADLINE);
            }
            // An address may have passed to another cluster, so a manager of this one says more.
            failure = match (&failure, &error) {
                (UplinkError::Denied(_), UplinkError::Wire(_)) => failure,
                (UplinkError::Wire(_), UplinkError::Denied(_)) => error,
                _ => failure.or(error),
            };
        }
        Err(at_home.filter(|_| !failure.needs_token() && !failure.is_removed()).unwrap_or(failure))
    }

    /// Managers from before a recovery may come back and elect a leader. Its session would
    /// keep the node from the real one, which would then replace the node's tasks.
    fn is_current(&self, epoch: u64) -> bool {
        self.0.epoch.fetch_max(epoch, Ordering::Relaxed) <= epoch
    }
}

fn superseded() -> UplinkError {
    let cause = "the leader that answers is from before the cluster was recovered; stop it";
    Denial::Unavailable(cause.into()).into()
}

fn unreached() -> UplinkError {
    Denial::Unavailable("the managers name a leader that this node cannot reach".into()).into()
}
