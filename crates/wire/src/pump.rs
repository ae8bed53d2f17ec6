//! Carries an agent's session over a call that streams [`Up`] and [`Down`].
//!
//! Invariant: the agent sees an assignment only when all of it has arrived, and hears
//! that reports are stored only when they are. Heartbeats wait for neither. Either end gives
//! the other up after a few periods of silence, so the manager sends a note in each.

use std::{future::pending, sync::Arc, time::Duration};

use muster_model::{
    assignment::{Assignment, Generation, Grant, Standing, TaskReport},
    time::Span,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use crate::{
    AgentEnd, ManagerEnd, Message, Receiver, Sender, WireError,
    difference::{Edit, edits},
};

const REPORTS_PER_MESSAGE_MAX: usize = 1024;
const HEARTBEAT_PERIOD_MIN: Duration = Duration::from_millis(10);
const HEARTBEAT_PERIOD_MAX: Duration = Duration::from_secs(60);

/// For how long the other end may be silent: 6 s where heartbeats come each second.
fn patience(period: Duration) -> Duration {
    let second = Duration::from_secs(1);
    3 * (period.clamp(second, HEARTBEAT_PERIOD_MAX) + second)
}

/// From the agent. Before the pumps start, the two ends may exchange notes by hand.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Up<N> {
    Note(N),
    Heartbeat,
    /// No more follow until these are confirmed.
    Reports(Vec<TaskReport>),
    Standing(Standing),
}

/// From the manager.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Down<N> {
    Note(N),
    HeartbeatPeriod(Span),
    /// A session's first edits apply to an empty assignment.
    Edit(Edit),
    /// The edits so far make a whole assignment.
    Complete(Generation),
    Stored,
    Grant(Grant),
}

/// One end's side channel. `incoming` must be read promptly: while it is full, the session waits.
pub struct Notes<Out, In> {
    pub outgoing: mpsc::Receiver<Out>,
    pub incoming: mpsc::Sender<In>,
}

/// The manager's side: plays `agent` for the remote one, until either ends the session.
pub async fn pump_to_agent<U: Message, D: Message>(
    mut agent: AgentEnd,
    mut from: Receiver<Up<U>>,
    to: Sender<Down<D>>,
    notes: Notes<D, U>,
    mut heartbeat_period: watch::Receiver<Span>,
    mut on_heartbeat: impl FnMut(),
) -> Result<(), WireError> {
    let (reporter, declare, grants) =
        (agent.reporter(), agent.declare.clone(), agent.grants.clone());
    let (batches, mut unstored) = mpsc::channel(1);
    let period = heartbeat_period.clone();
    let receive = async {
        loop {
            from.patience = Some(patience(period.borrow().duration()));
            let Some(message) = from.next().await? else { return Ok(()) };
            match message {
                Up::Note(note) => _ = notes.incoming.send(note).await,
                Up::Standing(standing) => _ = declare.send_replace(standing),
                Up::Heartbeat => on_heartbeat(),
                Up::Reports(reports) if reports.len() > REPORTS_PER_MESSAGE_MAX => {
                    let cause = format!("it has over {REPORTS_PER_MESSAGE_MAX} reports");
                    return Err(WireError::Unreadable(cause));
                }
                Up::Reports(reports) => batches.try_send(reports).map_err(|_| out_of_turn())?,
            }
        }
    };
    let store = async {
        while let Some(reports) = unstored.recv().await
            && reporter.report(reports).await.is_ok()
        {
            to.send(&Down::Stored).await?;
        }
        Ok(())
    };
    let assign = async {
        let mut sent = Arc::default();
        while let Ok(next) = agent.next_assignment().await {
            let edits = edits(&sent, &next).into_iter().map(Down::Edit);
            let complete = Down::Complete(next.generation);
            sent = next;
            to.send_all(edits.chain([complete])).await?;
        }
        Ok(())
    };
    let pace = async {
        loop {
            let period = *heartbeat_period.borrow_and_update();
            to.send(&Down::HeartbeatPeriod(period)).await?;
            if heartbeat_period.changed().await.is_err() {
                return pending().await;
            }
        }
    };
    tokio::select! {
        outcome = receive => outcome,
        outcome = store => outcome,
        outcome = assign => outcome,
        outcome = pace => outcome,
        outcome = send_newest(grants, &to, Down::Grant) => outcome,
        outcome = send_notes(notes.outgoing, &to, Down::Note) => outcome,
    }
}

/// The agent's side: plays `manager` for the remote one, until either ends the session.
/// It keeps in `pace` the period of heartbeats that the manager asks for.
pub async fn pump_to_manager<U: Message, D: Message>(
    manager: ManagerEnd,
    mut from: Receiver<Down<D>>,
    to: Sender<Up<U>>,
    notes: Notes<U, D>,
    pace: &watch::Sender<Duration>,
) -> Result<(), WireError> {
    let ManagerEnd { assign, mut deliveries, standing, grant } = manager;
    let (confirm, mut confirmations) = mpsc::channel(1);
    let mut period = pace.subscribe();
    let receive = async {
        let mut draft = Assignment::default();
        from.patience = Some(patience(*pace.borrow()));
        while let Some(message) = from.next().await? {
            match message {
                Down::Note(note) => _ = notes.incoming.send(note).await,
                Down::HeartbeatPeriod(period) => {
                    let period =
                        period.duration().clamp(HEARTBEAT_PERIOD_MIN, HEARTBEAT_PERIOD_MAX);
                    from.patience = Some(patience(period));
                    pace.send_replace(period);
                }
                Down::Edit(edit) => edit.apply(&mut draft).ok_or_else(out_of_turn)?,
                Down::Complete(generation) => {
                    draft.generation = generation;
                    assign.send_replace(Some(Arc::new(draft.clone())));
                }
                Down::Grant(new) => _ = grant.send_replace(new),
                Down::Stored => confirm.try_send(()).map_err(|_| out_of_turn())?,
            }
        }
        Ok(())
    };
    let report = async {
        while let Some(delivery) = deliveries.recv().await {
            for reports in delivery.reports.chunks(REPORTS_PER_MESSAGE_MAX) {
                to.send(&Up::Reports(reports.to_vec())).await?;
                confirmations.recv().await.ok_or_else(WireError::ended)?;
            }
            let _ = delivery.stored.send(());
        }
        Ok(())
    };
    let beat = async {
        loop {
            let wait = *period.borrow_and_update();
            let _ = tokio::time::timeout(wait, period.changed()).await;
            to.send(&Up::Heartbeat).await?;
        }
    };
    let send = async {
        let outcome = tokio::select! {
            outcome = report => outcome,
            outcome = beat => outcome,
            outcome = send_newest(standing, &to, Up::Standing) => outcome,
            outcome = send_notes(notes.outgoing, &to, Up::Note) => outcome,
        };
        match outcome {
            // The call is over, and the receiving half is about to learn why.
            Err(WireError::Broken(_)) => pending().await,
            outcome => outcome,
        }
    };
    tokio::select! {
        outcome = receive => outcome,
        outcome = send => outcome,
        () = assign.closed() => Ok(()),
    }
}

/// Returns only if sending fails: a session outlives its notes.
async fn send_notes<N, M: Message>(
    mut notes: mpsc::Receiver<N>,
    to: &Sender<M>,
    wrap: fn(N) -> M,
) -> Result<(), WireError> {
    while let Some(note) = notes.recv().await {
        to.send(&wrap(note)).await?;
    }
    pending().await
}

/// Returns only if sending fails.
async fn send_newest<T: Clone, M: Message>(
    mut values: watch::Receiver<T>,
    to: &Sender<M>,
    wrap: fn(T) -> M,
) -> Result<(), WireError> {
    while values.changed().await.is_ok() {
        let newest = values.borrow_and_update().clone();
        to.send(&wrap(newest)).await?;
    }
    pending().await
}

fn out_of_turn() -> WireError {
    WireError::Unreadable("it does not follow from the session so far".to_owned())
}
