//! A node's side of one session.
//!
//! Invariant: a leader that has gone quiet is left only for another, so a slow link
//! does not cost the session, and a frozen leader does not hold it.

use std::time::Duration;

use futures_util::FutureExt;
use muster_model::id::NodeId;
use muster_wire::{AgentEnd, Down, Notes, Target, Up, WireError, pump_to_manager};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{Uplink, locate::Found};
use crate::{
    UplinkError,
    calls::{Hello, Notice, Session},
    manager::REQUEST_DEADLINE,
    session::{HEARTBEAT, Opened},
};

/// Half a period more than lies between pulses.
const QUIET: Duration = Duration::from_millis(1500);

/// Counts a session as open.
struct Open(Uplink);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.0.sessions.send_modify(|open| *open -= 1);
    }
}

impl Uplink {
    pub(super) async fn open(&self, leader: Found) -> Result<AgentEnd, UplinkError> {
        // From before the hello, so that no change after it is missed.
        let mut changes = (self.0.description.clone(), self.0.credentials.clone());
        let mut farewells = self.0.farewell.subscribe();
        changes.0.mark_unchanged();
        changes.1.mark_unchanged();
        let (hello, node) = (self.hello(), leader.node());
        let farewell = hello.farewell;

        let (Opened { agent, mut notes }, carry) = match leader {
            Found::Here(manager) => {
                let machine = hello.description.hostname.clone();
                let opened = manager.open_session(node, machine, hello).await?;
                let beat = async move {
                    loop {
                        sleep(HEARTBEAT.duration()).await;
                        manager.heard(node);
                    }
                };
                (opened, beat.boxed())
            }
            Found::At(_, target) => tokio::select! {
                called = timeout(REQUEST_DEADLINE, self.call(&target, hello)) => {
                    called.map_err(|_| WireError::TimedOut(REQUEST_DEADLINE))??
                }
                () = self.is_replaced(node) => {
                    return Err(WireError::Broken("another manager leads now".into()).into());
                }
            },
        };
        self.0.noted.send_replace(farewell);
        self.0.sessions.send_modify(|open| *open += 1);
        let open = Open(self.clone());
        tokio::spawn(async move {
            let uplink = &open.0;
            let tell = async {
                loop {
                    tokio::select! {
                        Ok(()) = changes.0.changed() => {}
                        Ok(()) = changes.1.changed() => {}
                        _ = farewells.changed() => {}
                    }
                    drop(notes.incoming.send(uplink.hello()).await);
                }
            };
            tokio::select! {
                () = carry => {}
                () = tell => {}
                () = uplink.listen(node, &mut notes.outgoing) => {}
            }
        });
        Ok(agent)
    }

    /// The session, and what carries it across the network.
    async fn call(
        &self,
        target: &Target,
        hello: Hello,
    ) -> Result<(Opened, futures_util::future::BoxFuture<'static, ()>), UplinkError> {
        let (to, mut from) = self.0.client.open::<Session>(target).await?;
        // If this fails, what is received says why.
        drop(to.send(&Up::Note(hello)).await);
        match from.one().await? {
            Down::Note(Notice::Welcome(_)) => {}
            Down::Note(Notice::Denied(denial)) => return Err(denial.into()),
            _ => return Err(WireError::Unreadable("the hello was not answered".into()).into()),
        }
        let (agent, manager) = muster_wire::session();
        let ((hellos, outgoing), (incoming, notices)) = (mpsc::channel(1), mpsc::channel(1));
        let carry = async move {
            if let Err(cause) =
                pump_to_manager(manager, from, to, Notes { outgoing, incoming }).await
            {
                tracing::debug!("the session has ended: {cause}");
            }
        };
        Ok((Opened { agent, notes: Notes { outgoing: notices, incoming: hellos } }, carry.boxed()))
    }

    async fn listen(&self, leader: NodeId, notices: &mut mpsc::Receiver<Notice>) {
        loop {
            let notice = tokio::select! {
                biased;
                notice = notices.recv() => notice,
                () = self.is_replaced(leader) => None,
            };
            match notice {
                Some(Notice::Pulse) => {}
                Some(Notice::Welcome(farewell)) => drop(self.0.noted.send_replace(farewell)),
                Some(Notice::Briefing(new)) => {
                    let new = Some(new);
                    self.0
                        .briefing
                        .send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
                }
                Some(Notice::Denied(_)) | None => return,
            }
        }
    }

    /// After a spell of quiet, resolves once another manager leads.
    async fn is_replaced(&self, leader: NodeId) {
        sleep(QUIET).await;
        while !self.locate().await.is_ok_and(|found| found.node() != leader) {
            sleep(QUIET / 6).await;
        }
    }

    fn hello(&self) -> Hello {
        Hello {
            instance: self.0.instance,
            description: self.0.description.borrow().clone(),
            chain: self.0.credentials.borrow().chain.clone(),
            farewell: *self.0.farewell.borrow(),
        }
    }
}
