//! Finds the leader.
//!
//! Invariant: only a manager's word that it leads itself counts. All are asked at once,
//! so one that is dead, or that names a dead leader, delays nothing. Only in a large cluster, where
//! the questions add up, does each get a moment before the next is asked.

use std::{collections::BTreeSet, net::SocketAddr, sync::atomic::Ordering, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use muster_model::id::NodeId;
use muster_wire::{Client, Expect, Target, WireError};
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep, timeout_at};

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
    /// The manager at `except` is not asked.
    pub(super) async fn locate(&self, except: Option<SocketAddr>) -> Result<Found, UplinkError> {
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

        self.0.has_looked.store(true, Ordering::Relaxed);
        let (client, target) = (&self.0.client, |address| Target::new(address, Expect::AnyManager));
        let ask = |address: SocketAddr, after: Duration| async move {
            if !after.is_zero() {
                sleep(after).await;
            }
            // It runs on if it is not waited for, so that a slow link has its connection next time.
            let call = tokio::spawn(whereabouts(client.clone(), target(address)));
            (address, call.await.unwrap_or(Err(WireError::TimedOut(ANSWER_DEADLINE))))
        };
        let (stagger, lead, mut named) = (self.spread() / 8, *lock(&self.0.lead), BTreeSet::new());
        let mut order: Vec<_> =
            addresses.iter().copied().filter(|it| Some(*it) != except).collect();
        order.shuffle(&mut rand::rng());
        order.sort_by_key(|address| Some(*address) != lead);
        let asked =
            order.into_iter().zip(0..).map(|(address, place)| ask(address, stagger * place));
        let mut answers: FuturesUnordered<_> = asked.collect();
        // This node's own manager may be about to lead.
        let patience = if at_home.is_some() { STRAGGLER_DEADLINE } else { 2 * ANSWER_DEADLINE };
        let mut deadline = Instant::now() + patience;
        while let Ok(Some((address, answer))) = timeout_at(deadline, answers.next()).await {
            let error = match answer {
                Ok(Ok(Whereabouts::Leading { node, epoch })) if self.is_current(epoch) => {
                    *lock(&self.0.lead) = Some(address);
                    return Ok(Found::At(node, target(address)));
                }
                Ok(Ok(Whereabouts::Leading { .. })) => superseded(),
                Ok(Ok(Whereabouts::Following(leader))) => {
                    let is_new = |address: &SocketAddr| match addresses.insert(*address) {
                        true => true,
                        // Its turn may not have come yet.
                        false => !stagger.is_zero() && named.insert(*address),
                    };
                    let address = leader.address.filter(|it| Some(*it) != except).filter(is_new);
                    answers.extend(address.map(|address| ask(address, Duration::ZERO)));
                    unreached()
                }
                Ok(Err(denial)) => denial.into(),
                Err(error) => error.into(),
            };
            if matches!(error, UplinkError::Denied(_)) {
                deadline = deadline.min(Instant::now() + STRAGGLER_DEADLINE + 2 * stagger);
            }
            // An address may have passed to another cluster, so a manager of this one says more.
            failure = match (&failure, &error) {
                (UplinkError::Denied(_), UplinkError::Wire(_)) => failure,
                (UplinkError::Wire(_), UplinkError::Denied(_)) => error,
                _ => failure.or(error),
            };
        }
        if !answers.is_empty() {
            failure = UplinkError::Wire(WireError::TimedOut(patience)).or(failure);
        }
        Err(at_home.filter(|_| !failure.needs_token() && !failure.is_removed()).unwrap_or(failure))
    }

    /// Managers from before a recovery may come back and elect a leader. Its session would
    /// keep the node from the real one, which would then replace the node's tasks.
    fn is_current(&self, epoch: u64) -> bool {
        self.0.epoch.fetch_max(epoch, Ordering::Relaxed) <= epoch
    }
}

async fn whereabouts(client: Client, of: Target) -> Result<Result<Whereabouts, Denial>, WireError> {
    let connection = client.connect::<Locate>(&of).await?;
    let answer = client.call::<Locate>(&of, &(), ANSWER_DEADLINE).await;
    if matches!(answer, Err(WireError::TimedOut(_))) {
        client.forget_only(&connection);
    }
    answer
}

fn superseded() -> UplinkError {
    let cause = "the leader that answers is from before the cluster was recovered; stop it";
    Denial::Unavailable(cause.into()).into()
}

fn unreached() -> UplinkError {
    Denial::Unavailable("the managers name a leader that this node cannot reach".into()).into()
}
