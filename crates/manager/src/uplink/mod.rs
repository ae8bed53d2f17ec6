//! A node's dealings with the managers: its session, renewal, and its farewell.
//!
//! Invariant: whatever the node says of itself goes in one hello, which every new session
//! repeats, so a new leader misses nothing.

mod locate;
mod session;

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use muster_model::node::{NodeDescription, Role};
use muster_pki::{Credentials, Issued, SigningRequest};
use muster_wire::{AgentEnd, Client, Server};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use self::locate::Found;
use crate::{
    Briefing, Denial, Farewell, Manager, UplinkError, admission, calls::Renew, heartbeat,
    join::ISSUE_DEADLINE, lock,
};

/// How long one call looks for a leader before it reports why there is none.
const PATIENCE: Duration = Duration::from_secs(5);

/// The pause between looks doubles from the first of these to the second.
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_millis(500);

pub struct UplinkConfig {
    pub client: Client,
    /// Where to look for managers besides the briefing's: those remembered, and `--join`.
    pub managers: Vec<SocketAddr>,
    /// Publish new ones only once they are on disk and in use: a root rotation waits for that.
    pub credentials: watch::Receiver<Credentials>,
    /// Each change is passed on to the leader.
    pub description: watch::Receiver<NodeDescription>,
    /// The node's own manager while it has one. If that leads, the session stays in the process.
    pub local: watch::Receiver<Option<Manager>>,
}

/// Cheap to clone. A process makes one, since the leader tells processes apart by it.
#[derive(Clone)]
pub struct Uplink(Arc<Shared>);

struct Shared {
    /// It keeps a connection to every manager. A leader that is slow or gone has all nodes ask
    /// the others at once, and so many handshakes would take longer than all the rest.
    client: Client,
    /// Whether the node has asked who leads since a leader last spoke to it.
    has_looked: AtomicBool,
    /// The address of the leader that was found last.
    lead: Mutex<Option<SocketAddr>>,
    /// Of heartbeats, as a leader last set it. It tells how large the cluster is.
    period: watch::Sender<Duration>,
    seeds: Mutex<Vec<SocketAddr>>,
    credentials: watch::Receiver<Credentials>,
    description: watch::Receiver<NodeDescription>,
    local: watch::Receiver<Option<Manager>>,
    instance: u64,
    /// The highest that a leader has named.
    epoch: AtomicU64,
    briefing: watch::Sender<Option<Briefing>>,
    /// The number that are open.
    sessions: watch::Sender<usize>,
    farewell: watch::Sender<Option<Farewell>>,
    /// The farewell that the leader has stored.
    noted: watch::Sender<Option<Farewell>>,
}

impl Uplink {
    pub fn new(config: UplinkConfig) -> Self {
        let UplinkConfig { client, managers, credentials, description, local } = config;
        Self(Arc::new(Shared {
            client: client.quiet(),
            has_looked: AtomicBool::new(false),
            lead: Mutex::default(),
            period: watch::Sender::new(heartbeat::PERIOD_MIN),
            seeds: Mutex::new(managers),
            credentials,
            description,
            local,
            instance: rand::random(),
            epoch: AtomicU64::new(0),
            briefing: watch::Sender::new(None),
            sessions: watch::Sender::new(0),
            farewell: watch::Sender::new(None),
            noted: watch::Sender::new(None),
        }))
    }

    /// Finds the leader, waiting out an election, and opens a session with it. Heartbeats
    /// and briefings flow for as long as the result is kept.
    pub async fn connect(&self) -> Result<AgentEnd, UplinkError> {
        // A node that has found the next leader already has waited long enough.
        if !self.0.has_looked.load(Ordering::Relaxed) {
            sleep_part_of(self.spread()).await;
        }
        self.connect_now().await
    }

    async fn connect_now(&self) -> Result<AgentEnd, UplinkError> {
        // Boxed, since it is large and its caller's task lasts.
        self.persist(|| Box::pin(async { self.open(self.locate(None).await?).await })).await
    }

    /// The newest briefing of any session. The node acts on it: it trusts the roots, takes
    /// the role, keeps the addresses, and renews if that is [wanted](Briefing::wants_renewal).
    pub fn briefing(&self) -> watch::Receiver<Option<Briefing>> {
        self.0.briefing.subscribe()
    }

    /// Above zero while the node has a session.
    pub fn sessions(&self) -> watch::Receiver<usize> {
        self.0.sessions.subscribe()
    }

    /// Replaces [`UplinkConfig::managers`], as after a return with a token.
    pub fn look_at(&self, managers: Vec<SocketAddr>) {
        *lock(&self.0.seeds) = managers;
    }

    /// A certificate with the node's current role, on the strength of the one that it has.
    pub async fn renew(&self, request: &SigningRequest) -> Result<Issued, UplinkError> {
        let renewal = self.persist(|| async {
            Ok(match self.locate(None).await? {
                Found::Here(manager) => manager.renew(manager.node, request).await?,
                Found::At(_, target) => {
                    self.0.client.call::<Renew>(&target, request, ISSUE_DEADLINE).await??
                }
            })
        });
        let issued = renewal.await?;
        // Promoted again meanwhile, it may vote by now, and a worker's certificate would
        // have it erase its store.
        let manages = self.0.briefing.borrow().as_ref().is_some_and(|it| it.role == Role::Manager);
        if manages && issued.record.role == Role::Worker {
            return Err(Denial::Unavailable("the node's role is changing".into()).into());
        }
        Ok(issued)
    }

    /// Tells the leader that the node is going, and returns once that is stored. It holds
    /// for the rest of this process. Call it before the agent or the manager stops, with a deadline.
    pub async fn farewell(&self, farewell: Farewell) -> Result<(), UplinkError> {
        self.0.farewell.send_replace(Some(farewell));
        let (mut noted, mut sessions) = (self.0.noted.subscribe(), self.sessions());
        let alone = async {
            drop(sessions.wait_for(|open| *open == 0).await);
            self.connect_now().await.map(drop)
        };
        tokio::select! {
            () = async { drop(noted.wait_for(|noted| *noted == Some(farewell)).await) } => Ok(()),
            said = alone => said,
        }
    }

    /// Keeps the server's admission in step with the cluster: by the state while the node
    /// has a manager, and otherwise by the briefing. Run it for as long as the server serves.
    pub async fn guard(self, server: Server) -> Infallible {
        let (mut local, mut briefings) = (self.0.local.clone(), self.briefing());
        loop {
            let briefing = briefings.borrow_and_update().clone();
            match local.borrow_and_update().clone() {
                Some(manager) => manager.guard(&server),
                None => server.admit(move |peer, access| {
                    admission::on_worker(briefing.as_ref(), peer, access)
                }),
            }
            tokio::select! {
                Ok(()) = local.changed() => {}
                _ = briefings.changed() => {}
            }
        }
    }

    async fn persist<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, UplinkError>
    where
        F: Future<Output = Result<T, UplinkError>>,
    {
        let (deadline, mut pause) = (Instant::now() + PATIENCE, PAUSE_MIN);
        loop {
            match attempt().await {
                Err(error) if !error.is_final() && Instant::now() < deadline => {}
                outcome => return outcome,
            }
            // Nodes that lost one leader together must not come back together.
            sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            sleep_part_of(self.spread() / 2).await;
            pause = PAUSE_MAX.min(pause * 2);
        }
    }

    fn spread(&self) -> Duration {
        heartbeat::spread(*self.0.period.borrow()).min(PATIENCE)
    }
}

async fn sleep_part_of(time: Duration) {
    if !time.is_zero() {
        sleep(time.mul_f64(rand::random())).await;
    }
}
