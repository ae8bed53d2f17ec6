//! The agent's session with a manager, opened again whenever it ends.
//!
//! Invariant: nothing from a session is passed on after its `Disconnected`.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use muster_model::assignment::TaskReport;
use muster_wire::{AgentEnd, SessionClosed};

use crate::machine::Input;

/// The pause before connecting doubles from the first of these to the second.
const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(5);

/// Registers the node with a manager, or says why it cannot.
pub type Connect = Arc<dyn Fn() -> BoxFuture<'static, Result<AgentEnd, String>> + Send + Sync>;

pub struct Link {
    connect: Connect,
    state: State,
}

enum State {
    Connecting(BoxFuture<'static, AgentEnd>),
    Open { session: AgentEnd, report: Option<BoxFuture<'static, Result<(), SessionClosed>>> },
}

impl Link {
    pub fn new(session: AgentEnd, connect: Connect) -> Self {
        Self { connect, state: State::Open { session, report: None } }
    }

    /// The machine sends one batch at a time, and none without a session.
    pub(crate) fn report(&mut self, batch: Vec<TaskReport>) {
        if let State::Open { session, report } = &mut self.state {
            let reporter = session.reporter();
            *report = Some(async move { reporter.report(batch).await }.boxed());
        }
    }

    /// Safe to cancel.
    pub(crate) async fn next(&mut self) -> Input {
        loop {
            let input = match &mut self.state {
                State::Connecting(attempts) => {
                    self.state = State::Open { session: attempts.await, report: None };
                    continue;
                }
                State::Open { session, report } => tokio::select! {
                    assignment = session.next_assignment() => assignment.map(Input::Assigned),
                    Some(stored) = OptionFuture::from(report.as_mut()) => {
                        *report = None;
                        stored.map(|()| Input::Reported)
                    }
                },
            };
            return input.unwrap_or_else(|SessionClosed| {
                tracing::warn!("the session with the manager has ended; tasks keep running");
                self.state = State::Connecting(reconnect(self.connect.clone()).boxed());
                Input::Disconnected
            });
        }
    }
}

async fn reconnect(connect: Connect) -> AgentEnd {
    let (mut pause, mut last_cause) = (PAUSE_MIN, String::new());
    loop {
        // Nodes that lost one manager together must not come back together.
        tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
        match connect().await {
            Ok(session) => {
                tracing::info!("connected to a manager again");
                return session;
            }
            Err(cause) if cause != last_cause => {
                tracing::warn!("cannot connect to a manager: {cause}");
                last_cause = cause;
            }
            Err(_) => {}
        }
        pause = PAUSE_MAX.min(pause * 2);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lost_session_is_announced_and_replaced() {
        let [(first, lost), (second, mut manager)] = [(); 2].map(|()| muster_wire::session());
        let answers = Mutex::new(vec![Ok(second), Err("no quorum".to_owned())]);
        let connect = move || std::future::ready(answers.lock().unwrap().pop().unwrap()).boxed();
        let mut link = Link::new(first, Arc::new(connect));
        link.report(Vec::new());
        drop(lost);
        assert!(matches!(link.next().await, Input::Disconnected));

        manager.assign.send_replace(Some(Arc::default()));
        assert!(matches!(link.next().await, Input::Assigned(_)));
        link.report(Vec::new());
        let store = async { manager.deliveries.recv().await.unwrap().stored.send(()).unwrap() };
        assert!(matches!(tokio::join!(link.next(), store).0, Input::Reported));
    }
}
