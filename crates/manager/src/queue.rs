//! The requests that wait for the leader's loop.
//!
//! Invariant: tasks' reports and all other requests are taken in turn, so neither a command nor
//! a lease waits behind the reports of a large deploy, and no report waits for ever.

use muster_model::command::Outcome;
use tokio::sync::{mpsc, oneshot};

use crate::{ManagerError, Request};

/// Of each kind. Beyond that their senders wait.
const WAITING_MAX: usize = 1024;

pub(crate) type Reply = oneshot::Sender<Result<Outcome, ManagerError>>;
type Waiting = (Request, Reply);

/// In each pair, reports come second.
pub(crate) struct Requests([mpsc::Sender<Waiting>; 2]);
pub(crate) struct Queue([mpsc::Receiver<Waiting>; 2], usize);

pub(crate) fn queue() -> (Requests, Queue) {
    let [(ask, asked), (report, reported)] = [(); 2].map(|()| mpsc::channel(WAITING_MAX));
    (Requests([ask, report]), Queue([asked, reported], 0))
}

impl Requests {
    /// A loop that has ended drops the reply, here or in its queue.
    pub async fn send(&self, request: Request, reply: Reply) {
        let kind = usize::from(matches!(request, Request::Reports { .. }));
        drop(self.0[kind].send((request, reply)).await);
    }

    pub fn waiting(&self) -> usize {
        self.0.iter().map(|kind| kind.max_capacity() - kind.capacity()).sum()
    }
}

impl Queue {
    /// Safe to cancel.
    pub async fn recv(&mut self) -> Option<Waiting> {
        let [asked, reported] = &mut self.0;
        tokio::select! {
            Some(waiting) = asked.recv() => Some(waiting),
            Some(waiting) = reported.recv() => Some(waiting),
            else => None,
        }
    }

    pub fn try_recv(&mut self) -> Option<Waiting> {
        let Self(kinds, turn) = self;
        *turn = 1 - *turn;
        kinds[*turn].try_recv().or_else(|_| kinds[1 - *turn].try_recv()).ok()
    }
}

#[cfg(test)]
mod tests {
    use muster_model::id::NodeId;

    use super::*;

    #[tokio::test]
    async fn a_request_overtakes_the_reports_that_wait() {
        let ((requests, mut queue), node) = (queue(), NodeId::from_bits(1));
        for _ in 0..100 {
            requests
                .send(Request::Reports { node, reports: Vec::new() }, oneshot::channel().0)
                .await;
        }
        requests.send(Request::TakeOver(node), oneshot::channel().0).await;
        assert_eq!(requests.waiting(), 101);
        let taken: Vec<_> = std::iter::from_fn(|| queue.try_recv()).collect();
        assert_eq!(taken.len(), 101);
        assert!(taken[..2].iter().any(|(request, _)| matches!(request, Request::TakeOver(_))));
    }
}
