//! A node's side of one session.
//!
//! Invariant: a leader that has gone quiet is left only for another, so a slow link
//! does not cost the session, and a frozen leader does not hold it.

use std::{net::SocketAddr, sync::atomic::Ordering, time::Duration};

use futures_util::FutureExt;
use muster_model::id::NodeId;
use muster_wire::{AgentEnd, Down, Expect, Notes, Target, Up, WireError, pump_to_manager};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::{Uplink, locate::Found, sleep_part_of};
use crate::{
    UplinkError,
    calls::{Hello, Locate, Notice, Session},
    heartbeat,
    manager::REQUEST_DEADLINE,
    session::Opened,
};

/// How often a lost connection to a manager that does not lead is made again.
const STANDBY_PERIOD: Duration = Duration::from_secs(60);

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
        let address = match &leader {
            Found::Here(_) => None,
            Found::At(_, target) => target.address.parse().ok(),
        };

        let (Opened { agent, mut notes }, carry) = match leader {
            Found::Here(manager) => {
                let machine = hello.description.hostname.clone();
                let (pace, period) = watch::channel(heartbeat::PERIOD_MIN.into());
                let opened = manager.open_session(node, machine, hello, pace).await?;
                let uplink = self.clone();
                let beat = async move {
                    loop {
                        sleep(heartbeat::PERIOD_MIN).await;
                        manager.heard(node);
                        uplink.0.period.send_replace(period.borrow().duration());
                    }
                };
                (opened, beat.boxed())
            }
            Found::At(_, target) => tokio::select! {
                called = timeout(REQUEST_DEADLINE, self.call(&target, hello)) => {
                    let called = called.unwrap_or(Err(WireError::TimedOut(REQUEST_DEADLINE).into()));
                    if matches!(called, Err(UplinkError::Wire(WireError::TimedOut(_)))) {
                        self.0.client.forget(&target);
                    }
                    called?
                }
                () = self.is_replaced(node, address) => {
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
                () = uplink.stand_by(node) => {}
                () = uplink.listen(node, address, &mut notes.outgoing) => {}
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
        let (uplink, notes, target) = (self.clone(), Notes { outgoing, incoming }, target.clone());
        let carry = async move {
            if let Err(cause) = pump_to_manager(manager, from, to, notes, &uplink.0.period).await {
                tracing::debug!("the session has ended: {cause}");
                if matches!(cause, WireError::TimedOut(_)) {
                    uplink.0.client.forget(&target);
                }
            }
        };
        Ok((Opened { agent, notes: Notes { outgoing: notices, incoming: hellos } }, carry.boxed()))
    }

    /// Keeps connections to the managers that do not lead. Never ends.
    async fn stand_by(&self, leader: NodeId) {
        let (mut briefings, own) = (self.briefing(), self.0.description.borrow().advertised);
        loop {
            let managers = briefings.borrow_and_update().as_ref().map(|it| it.managers.clone());
            let others = managers.into_iter().flatten().filter(|it| it.node != leader);
            for address in others.filter_map(|it| it.address).filter(|it| Some(*it) != own) {
                let target = Target::new(address, Expect::AnyManager);
                drop(Box::pin(self.0.client.connect::<Locate>(&target)).await);
            }
            let pause = STANDBY_PERIOD.mul_f64(rand::random_range(0.5..1.5));
            if timeout(pause, briefings.changed()).await.is_ok() {
                // Every node hears of a new manager at once.
                sleep_part_of(4 * self.spread()).await;
            }
        }
    }

    async fn listen(
        &self,
        leader: NodeId,
        at: Option<SocketAddr>,
        notices: &mut mpsc::Receiver<Notice>,
    ) {
        loop {
            let notice = tokio::select! {
                biased;
                notice = notices.recv() => notice,
                () = self.is_replaced(leader, at) => None,
            };
            if notice.is_some() {
                self.0.has_looked.store(false, Ordering::Relaxed);
            }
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
    async fn is_replaced(&self, leader: NodeId, at: Option<SocketAddr>) {
        let mut period = self.0.period.subscribe();
        let quiet = loop {
            let quiet = heartbeat::quiet(*period.borrow_and_update());
            let set_anew =
                async { drop(period.wait_for(|it| heartbeat::quiet(*it) != quiet).await) };
            if timeout(quiet, set_anew).await.is_err() {
                break quiet;
            }
        };
        // A leader that is only busy is spared the question.
        let mut pause = quiet / 6;
        while !Box::pin(self.locate(at)).await.is_ok_and(|found| found.node() != leader) {
            sleep(pause).await;
            pause = (quiet / 3).min(pause * 2);
        }
        if let Some(address) = at {
            self.0.client.forget(&Target::new(address, Expect::AnyManager));
        }
    }

    fn hello(&self) -> Hello {
        Hello {
            instance: self.0.instance,
            description: Box::new(self.0.description.borrow().clone()),
            chain: self.0.credentials.borrow().chain.clone(),
            farewell: *self.0.farewell.borrow(),
        }
    }
}
