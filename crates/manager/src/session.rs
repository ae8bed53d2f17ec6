//! The leader's side of one node's session, which lasts no longer than the term.
//!
//! Invariant: a session is for the node that its certificate names. A batch of reports is
//! confirmed only once it is committed, and one that cannot be stored ends the session,
//! so the agent knows to send it again.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use muster_model::{
    assignment::{Grant, Standing},
    codec,
    id::NodeId,
    node::{Node, NodeDescription},
    refusal::Refusal,
    throttle::Throttle,
    time::Span,
    trust::CertificateRecord,
};
use muster_pki::{Certified, trusted_roots};
use muster_store::{Status, StoreError, Term};
use muster_wire::{
    AgentEnd, Delivery, Down, ManagerEnd, Notes, Peer, Receiver, Route, Sender, Server, Up,
    WireError, pump_to_agent,
};
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use crate::{
    Briefing, Contact, Denial, Manager, ManagerError, Registration, Request,
    briefing::issuer,
    calls::{Hello, Locate, Notice, Session, Whereabouts},
    heartbeat, lease, lock,
    outlets::Word,
    register::Process,
    writer::deposed,
};

const HELLO_DEADLINE: Duration = Duration::from_secs(10);

/// As in a join. Every manager stores it, on a worker's word.
const DESCRIPTION_BYTES_MAX: usize = muster_wire::OPEN_MESSAGE_BYTES_MAX;

/// Each registration costs a whole assignment.
const REGISTRATIONS_AT_ONCE: u32 = 10;
const REGISTRATION_INTERVAL: Duration = Duration::from_millis(500);

/// The node's end of a session, and of its side channel.
pub(crate) struct Opened {
    pub agent: AgentEnd,
    pub notes: Notes<Notice, Hello>,
}

pub(crate) fn routes(manager: &Manager, server: &Server) -> [Route; 2] {
    let (locating, serving) = (manager.clone(), manager.clone());
    let throttle = Mutex::new(Throttle::new(REGISTRATIONS_AT_ONCE, REGISTRATION_INTERVAL));
    let locate = server.handle::<Locate, _>(move |_, ()| std::future::ready(locating.locate()));
    let session = server.stream::<Session, _>(move |peer, from, to| {
        let allowed = lock(&throttle).allow(peer.node, Instant::now());
        carry(serving.clone(), peer, allowed, from, to)
    });
    [locate, session]
}

async fn carry(
    manager: Manager,
    peer: Peer,
    allowed: bool,
    mut from: Receiver<Up<Hello>>,
    to: Sender<Down<Notice>>,
) -> Result<(), WireError> {
    let first = timeout(HELLO_DEADLINE, from.one()).await;
    let Up::Note(hello) = first.map_err(|_| WireError::TimedOut(HELLO_DEADLINE))?? else {
        return Err(WireError::Unreadable("a session opens with a hello".into()));
    };
    let (farewell, machine) = (hello.farewell, peer.address.ip().to_string());
    let (pace, period) = watch::channel(Span::from(*manager.roster.borrow()));
    let opened = match allowed {
        true => Box::pin(manager.open_session(peer.node, machine, hello, pace)).await,
        false => Err(Denial::Busy),
    };
    match opened {
        Ok(Opened { agent, notes }) => {
            to.send(&Down::Note(Notice::Welcome(farewell))).await?;
            pump_to_agent(agent, from, to, notes, period, || manager.heard(peer.node)).await
        }
        Err(denial) => to.send(&Down::Note(Notice::Denied(denial))).await,
    }
}

impl Manager {
    /// On the leader, a session for its own node with no side channel and no heartbeats,
    /// which is enough in a cluster of one. Otherwise use an [`Uplink`](crate::Uplink).
    pub async fn connect(&self, description: NodeDescription) -> Result<AgentEnd, Denial> {
        let machine = description.hostname.clone();
        let hello = Hello {
            instance: 0,
            description: Box::new(description),
            chain: Vec::new(),
            farewell: None,
        };
        Ok(self.open_session(self.node, machine, hello, watch::Sender::default()).await?.agent)
    }

    fn known(&self, node: NodeId) -> Option<Arc<Node>> {
        self.store.watch().borrow().node(node).cloned()
    }

    pub(crate) fn heard(&self, node: NodeId) {
        lock(&self.heard).heartbeats.insert(node, Instant::now());
    }

    pub(crate) fn locate(&self) -> Result<Whereabouts, Denial> {
        match self.status() {
            Status::Leading(_) if !*self.stop.borrow() => {
                Ok(Whereabouts::Leading { node: self.node, epoch: self.state().generation().epoch })
            }
            Status::Following { leader, .. } => {
                let address = self.book.get(leader).and_then(|address| address.parse().ok());
                Ok(Whereabouts::Following(Contact { node: leader, address }))
            }
            status => Err(ManagerError::Store(status.refusal()).into()),
        }
    }

    /// Registers a node and opens its session, which ends any earlier one. It keeps in `pace`
    /// the period of its heartbeats.
    pub(crate) async fn open_session(
        &self,
        node: NodeId,
        machine: String,
        hello: Hello,
        pace: watch::Sender<Span>,
    ) -> Result<Opened, Denial> {
        let term = match self.status() {
            Status::Leading(term) => term,
            status => return Err(ManagerError::Store(status.refusal()).into()),
        };
        if self.known(node).is_none() && self.read().await?.node(node).is_none() {
            return Err(Denial::Removed);
        }
        let process = Process { instance: hello.instance, machine };
        let voided = lock(&self.register).enter(node, process, Instant::now())?;
        let (agent, ManagerEnd { assign, deliveries, standing, grant }) = muster_wire::session();
        let outlet = Arc::new(assign);
        let mut voided = Box::pin(voided);
        let open = async {
            self.greet(node, hello).await?;
            self.dispatcher.reserve().await.map_err(|_| ManagerError::Store(StoreError::Closed))
        };
        tokio::select! {
            biased;
            // So that of two sessions, the one that stays is the one that is fed.
            _ = &mut voided => return Err(Denial::Busy),
            permit = open => permit?.send((node, Word::Opened(term, Arc::downgrade(&outlet), Handle::current()))),
        }

        let ((incoming, hellos), (notices, outgoing)) = (mpsc::channel(1), mpsc::channel(1));
        let manager = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = voided => {}
                () = outlet.closed() => {}
                () = manager.pass_on_confirmations(node, standing.clone()) => {}
                Err(cause) = manager.renew_leases(node, standing.clone(), grant) => {
                    tracing::debug!("the leases of node {node} are not renewed: {cause}");
                }
                Err(cause) = manager.inform(node, standing, pace, &notices) => {
                    tracing::debug!("the session of node {node} has ended: {cause}");
                }
                Err(cause) = manager.serve(node, term, deliveries, hellos, &notices) => {
                    tracing::debug!("the session of node {node} has ended: {cause}");
                }
            }
        });
        Ok(Opened { agent, notes: Notes { outgoing, incoming } })
    }

    async fn serve(
        &self,
        node: NodeId,
        term: Term,
        mut deliveries: mpsc::Receiver<Delivery>,
        mut hellos: mpsc::Receiver<Hello>,
        notices: &mpsc::Sender<Notice>,
    ) -> Result<(), ManagerError> {
        let report = async {
            while let Some(Delivery { reports, stored }) = deliveries.recv().await {
                self.submit(Request::Reports { node, reports }).await?;
                let _ = stored.send(());
            }
            Ok(())
        };
        let refresh = async {
            while let Some(hello) = hellos.recv().await {
                let farewell = hello.farewell;
                Box::pin(self.greet(node, hello)).await?;
                drop(notices.send(Notice::Welcome(farewell)).await);
            }
            Ok(())
        };
        let over = async { Err::<(), _>(deposed(&self.store, term).await.into()) };
        let stopped = async {
            drop(self.stop.subscribe().wait_for(|stop| *stop).await);
            Err::<(), _>(StoreError::Closed.into())
        };
        tokio::try_join!(report, refresh, over, stopped).map(drop)
    }

    async fn pass_on_confirmations(&self, node: NodeId, mut standing: watch::Receiver<Standing>) {
        let mut passed = Standing::default().in_force;
        while let Ok(new) =
            standing.wait_for(|it| it.in_force != passed).await.map(|it| it.in_force)
        {
            drop(self.dispatcher.send((node, Word::InForce(new))).await);
            passed = new;
        }
    }

    async fn renew_leases(
        &self,
        node: NodeId,
        mut standing: watch::Receiver<Standing>,
        grant: watch::Sender<Grant>,
    ) -> Result<(), ManagerError> {
        let mut answered = None;
        while let Ok(Some(asked)) =
            standing.wait_for(|it| it.lease_asked > answered).await.map(|it| it.lease_asked)
        {
            self.submit(Request::Renew { node, at: Instant::now() }).await?;
            grant.send_replace(lease::grant(&self.state(), node, asked));
            answered = Some(asked);
        }
        Ok(())
    }

    /// Sends each new briefing, and a pulse when there is none.
    async fn inform(
        &self,
        node: NodeId,
        mut standing: watch::Receiver<Standing>,
        pace: watch::Sender<Span>,
        to: &mpsc::Sender<Notice>,
    ) -> Result<Infallible, ManagerError> {
        let (mut roster, mut briefed) = (self.roster.subscribe(), None);
        roster.mark_changed();
        while !to.is_closed() {
            // A node with leases has to find a new leader before they run out.
            let leases = standing.borrow().lease_asked.is_some();
            let period = if leases { heartbeat::PERIOD_MIN } else { *roster.borrow() };
            pace.send_if_modified(|old| std::mem::replace(old, period.into()) != period.into());
            let began = async { standing.wait_for(|it| it.lease_asked.is_some()).await.is_ok() };
            let changed = tokio::select! {
                _ = roster.changed() => true,
                true = began, if period > heartbeat::PERIOD_MIN => false,
                () = self.sleep_noting_lateness(period) => false,
            };
            // Removing the node has voided this session.
            let Some(known) = self.known(node) else { break };
            let briefing = changed.then(|| Briefing::of(&self.state(), known.role));
            let notice = match briefing.filter(|new| briefed.as_ref() != Some(new)) {
                Some(new) => Notice::Briefing(briefed.insert(new).clone()),
                None => Notice::Pulse,
            };
            drop(to.send(notice).await);
            let twins = lock(&self.register).twins(node, Instant::now());
            if twins != known.twins {
                self.submit(Request::Twins { node, twins }).await?;
            }
        }
        // A caller that has no use for notices keeps its session.
        std::future::pending().await
    }

    /// Heartbeats are read on the same thread, and so are as late.
    async fn sleep_noting_lateness(&self, time: Duration) {
        let due = Instant::now() + time;
        sleep(time).await;
        let mut signs = lock(&self.heard);
        signs.lateness = signs.lateness.max(due.elapsed());
    }

    async fn greet(&self, node: NodeId, hello: Hello) -> Result<(), ManagerError> {
        let Hello { description, chain, farewell, .. } = hello;
        if !codec::encoded_len(&description).is_ok_and(|it| it <= DESCRIPTION_BYTES_MAX) {
            return Err(Refusal::BadSetting(format!(
                "this node's description is over {DESCRIPTION_BYTES_MAX} bytes; give it fewer labels"
            ))
            .into());
        }
        let roots = self.state().trust().map(|trust| trusted_roots(trust)).unwrap_or_default();
        let certified = Certified::read(&chain).ok().filter(|it| it.subject.node == node);
        let certificate = certified.zip(issuer(&chain, &roots)).map(|(it, root)| {
            CertificateRecord { key: it.key, root, role: it.subject.role, expires: it.expires }
        });
        let at = Instant::now();
        let registration =
            Registration { node, description: *description, certificate, farewell, at };
        self.submit(Request::Register(Box::new(registration))).await.map(drop)
    }
}
