//! The one loop that writes: it gives [`Leader`] requests, the time and randomness,
//! and gives the store what it decides.
//!
//! Invariant: the first proposal that fails ends the leader, so nothing planned on
//! it is acknowledged, and planning starts again from the committed state.

use std::{
    collections::{HashMap, VecDeque},
    future::pending,
    iter,
    sync::{Arc, Mutex},
    time::{self, Duration},
};

use futures_util::future::OptionFuture;
use muster_model::{id::NodeId, time::Timestamp};
use muster_plan::CHANGES_PER_PASS;
use muster_store::{Pending, Status, Store, StoreError, Term};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    Leader, Liveness, TICK, lock, now,
    queue::{Queue, Reply},
    vitals::Meter,
};

/// What the sessions have noticed since the last tick. It bypasses the queue, so a
/// backlog there is not taken for silence.
#[derive(Default)]
pub(crate) struct Signs {
    /// Each node's newest.
    pub heartbeats: HashMap<NodeId, time::Instant>,
    /// The longest that a session has waited for its thread.
    pub lateness: Duration,
}

pub(crate) type Heard = Arc<Mutex<Signs>>;

struct Proposed {
    pending: Pending,
    changes: usize,
    at: Instant,
    gathers_until: Instant,
}

/// Entries planned ahead of the disk. Beyond that, requests gather into larger entries.
const IN_FLIGHT_MAX: usize = 4;

/// An entry is planned ahead only after a pause, of so many times what the last pass took. Each
/// costs every manager as much as several small commands do, and more in a large cluster, so those
/// that come close together had better share one.
const GATHERING_FACTOR: u32 = 8;
const GATHERING_MIN: Duration = Duration::from_micros(400);
const GATHERING_MAX: Duration = Duration::from_millis(100);

/// Changes planned ahead of the disk, all of which a new command has to wait for.
const CHANGES_IN_FLIGHT_MAX: usize = CHANGES_PER_PASS;

/// Timers are in wall time, so a step of the clock is noticed within this.
const SLEEP_MAX: Duration = Duration::from_secs(10);

/// Before leading again in a term that outlived a failed proposal.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Returns why it has ended for good.
pub(crate) async fn run(
    store: Store,
    mut queue: Queue,
    heard: Heard,
    meter: Meter,
    mut stop: watch::Receiver<bool>,
) -> StoreError {
    let mut status = store.status();
    let mut predecessor = None;
    loop {
        let current = status.borrow_and_update().clone();
        let cause = match current {
            Status::Leading(term) => {
                tracing::info!("this manager leads, in term {}", term.0);
                lock(&meter).terms += 1;
                lead(&store, term, predecessor.take(), &mut queue, &heard, &meter, &mut stop).await
            }
            Status::Following { leader, .. } => {
                predecessor = Some(leader);
                StoreError::NotLeader
            }
            Status::Unavailable(cause) => cause,
            Status::Stopped(cause) => return cause,
        };
        let retry = Instant::now() + RETRY_PAUSE;
        loop {
            tokio::select! {
                biased;
                _ = stop.wait_for(|stop| *stop) => return StoreError::Closed,
                changed = status.changed() => match changed {
                    Ok(()) => break,
                    Err(_) => return StoreError::Internal("its task has ended".into()),
                },
                () = sleep_until(retry) => break,
                Some((_, reply)) = queue.recv() => drop(reply.send(Err(cause.clone().into()))),
            }
        }
    }
}

/// Leads for as long as it can, and returns why no longer.
async fn lead(
    store: &Store,
    term: Term,
    predecessor: Option<NodeId>,
    queue: &mut Queue,
    heard: &Heard,
    meter: &Meter,
    stop: &mut watch::Receiver<bool>,
) -> StoreError {
    let last_message = || {
        let member = store.members().into_iter().find(|it| Some(it.node) == predecessor)?;
        Some((member.node, member.heard?))
    };
    lock(heard).lateness = Duration::ZERO;
    let state = store.watch().borrow().clone();
    let liveness = Liveness::new(&state, time::Instant::now(), last_message());
    let mut leader = Leader::<Reply>::new(term, state, liveness);
    let mut tick = Instant::now();
    let mut in_flight = VecDeque::<Proposed>::new();
    let mut deposed = std::pin::pin!(deposed(store, term));
    let mut stopping = false;
    let cause = loop {
        if stopping && in_flight.is_empty() {
            break StoreError::Closed;
        }
        let ahead: usize = in_flight.iter().map(|proposed| proposed.changes).sum();
        let has_room =
            !stopping && in_flight.len() < IN_FLIGHT_MAX && ahead < CHANGES_IN_FLIGHT_MAX;
        let gathers = in_flight.back().map(|last| last.gathers_until);
        let gathers = gathers.filter(|until| has_room && *until > Instant::now());
        let may_plan = has_room && gathers.is_none();
        let first = tokio::select! {
            biased;
            () = sleep_until(tick), if leader.watches_nodes() => {
                let liveness = leader.liveness();
                let Signs { heartbeats, lateness } = std::mem::take(&mut *lock(heard));
                heartbeats.into_iter().for_each(|(node, at)| liveness.heard(node, at));
                liveness.lagged(lateness);
                if !liveness.is_settled() && let Some((node, at)) = last_message() {
                    liveness.glimpsed(node, at);
                }
                leader.tick(time::Instant::now(), now());
                tick = Instant::now() + TICK;
                continue;
            }
            result = oldest(&mut in_flight) => {
                match result {
                    Ok(Some(planned)) => lock(meter).commits.add(planned.elapsed()),
                    Ok(None) => {}
                    Err(cause) => break cause,
                }
                for (reply, answer) in leader.committed() {
                    drop(reply.send(answer));
                }
                continue;
            }
            cause = &mut deposed => break cause,
            _ = stop.wait_for(|stop| *stop), if !stopping => {
                stopping = true;
                continue;
            }
            Some(()) = OptionFuture::from(gathers.map(sleep_until)) => continue,
            Some(request) = queue.recv(), if may_plan => Some(request),
            () = due(leader.wake_at(), leader.planned_at()), if may_plan => None,
        };
        let waiting = first.into_iter().chain(iter::from_fn(|| queue.try_recv()));
        // One whose sender has given up should not take effect long after.
        let wanted = waiting.filter(|(_, reply)| !reply.is_closed());
        let began = Instant::now();
        let proposal = leader.pass(wanted, now(), &mut rand::rng());
        let (at, changes) = (Instant::now(), proposal.changes.len());
        lock(meter).passed(at - began, changes as u64);
        let gathers_until =
            at + ((at - began) * GATHERING_FACTOR).clamp(GATHERING_MIN, GATHERING_MAX);
        match store.propose_foreseen(proposal, leader.state().clone()).await {
            Ok(pending) => in_flight.push_back(Proposed { pending, changes, at, gathers_until }),
            Err(cause) => break cause,
        }
    };
    // The failure of one proposal does not show that those behind it have failed.
    let doubt = match &cause {
        StoreError::InDoubt(_) => cause.clone(),
        cause => StoreError::InDoubt(Arc::new(cause.clone())),
    };
    for reply in leader.depose() {
        drop(reply.send(Err(doubt.clone().into())));
    }
    cause
}

/// Takes the result of the oldest proposal, and if that changed something, when it was made.
/// Safe to cancel.
async fn oldest(in_flight: &mut VecDeque<Proposed>) -> Result<Option<Instant>, StoreError> {
    let Some(proposed) = in_flight.front_mut() else { return pending().await };
    let planned = (proposed.changes > 0).then_some(proposed.at);
    let result = (&mut proposed.pending).await.map(|()| planned);
    in_flight.pop_front();
    result
}

/// Resolves with the cause once `term` is over.
pub(crate) async fn deposed(store: &Store, term: Term) -> StoreError {
    let mut status = store.status();
    let over = status.wait_for(|status| !matches!(status, Status::Leading(now) if *now == term));
    match over.await.as_deref() {
        Ok(Status::Unavailable(cause) | Status::Stopped(cause)) => cause.clone(),
        Ok(_) | Err(_) => StoreError::NotLeader,
    }
}

async fn due(time: Option<Timestamp>, planned_at: Timestamp) {
    let Some(time) = time else { return pending().await };
    while let now = now()
        && (planned_at..time).contains(&now)
    {
        sleep(time.since(now).duration().min(SLEEP_MAX)).await;
    }
}
