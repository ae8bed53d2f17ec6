//! The handle through which a node and its API reach a manager, leader or not.
//!
//! Invariant: every call ends within its deadline, with a committed result or the cause.

use std::{
    io::Write,
    net::SocketAddr,
    ops::Deref,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use muster_model::{
    command::{Command, Outcome},
    id::{CommandId, NodeId},
    state::{FEATURE_VERSION, State},
};
use muster_pki::{Credentials, Identity, SealKey};
use muster_store::{
    AddressBook, Compaction, EndpointHealth, Etcd, Network, Options, Start, Status, Store,
    StoreError,
};
use muster_wire::{Client, Server, Tls};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

use crate::{
    Errand, ManagerError, Request,
    calls::Survey,
    heartbeat,
    mandate::{Mandate, Views},
    outlets::{WORDS_WAITING_MAX, Word},
    queue::{Requests, queue},
    register::Register,
    supervisor,
    throng::Throng,
    vitals::Meter,
    writer::Heard,
};

/// For a store that neither answers nor fails. A known failure is reported at once.
pub(crate) const REQUEST_DEADLINE: Duration = Duration::from_secs(15);

const SURVEY_DEADLINE: Duration = Duration::from_millis(500);
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(10);

pub struct ManagerConfig {
    /// The store's directory: as [`found`](crate::found) or [`restore`](crate::restore) made
    /// it, or on a node that has joined or was promoted, empty until the leader fills it.
    pub dir: PathBuf,
    /// Seals the store.
    pub data_key: SealKey,
    /// The node's current ones. They name it, and may have expired.
    pub credentials: watch::Receiver<Credentials>,
    pub server: Server,
    pub client: Client,
    /// With any addresses of other managers that the node remembers.
    pub book: AddressBook,
    pub advertise: Option<SocketAddr>,
    /// Becomes the only manager, with all that its log holds.
    pub force_new_cluster: bool,
    /// Where the log is, unless it is in `dir`.
    pub etcd: Option<Etcd>,
}

impl ManagerConfig {
    /// For the node that founded or restored `dir`, with a server that does not listen yet.
    pub fn new(dir: impl Into<PathBuf>, identity: &Identity) -> Result<Self, ManagerError> {
        let tls = Tls::new(&identity.credentials);
        let tls = tls.map_err(|error| ManagerError::Crashed(error.to_string()))?;
        Ok(Self {
            dir: dir.into(),
            data_key: identity.data_key.clone().ok_or(ManagerError::NotManager)?,
            credentials: watch::channel(identity.credentials.clone()).1,
            server: Server::new(tls.clone()),
            client: Client::new(tls),
            book: AddressBook::default(),
            advertise: None,
            force_new_cluster: false,
            etcd: None,
        })
    }
}

/// How the managers stand.
#[derive(Clone, Debug)]
pub struct Condition {
    pub leader: Option<NodeId>,
    /// As the leader sees them, if it answers. A manager that has only just joined has no seat yet.
    pub seats: Vec<Seat>,
    /// Why there is no leader.
    pub trouble: Option<StoreError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub node: NodeId,
    /// False while it catches up.
    pub voter: bool,
    pub reachable: bool,
}

/// It runs until [`shutdown`](Self::shutdown), or until it fails.
#[derive(Clone)]
pub struct Manager(pub(crate) Arc<Parts>, pub(crate) Mandate);

pub struct Parts {
    pub(crate) node: NodeId,
    pub(crate) store: Store,
    pub(crate) client: Client,
    pub(crate) book: AddressBook,
    pub(crate) credentials: watch::Receiver<Credentials>,
    pub(crate) heard: Heard,
    pub(crate) meter: Meter,
    pub(crate) views: Views,
    pub(crate) register: Mutex<Register>,
    pub(crate) dispatcher: mpsc::Sender<(NodeId, Word)>,
    /// Signals a change in the managers, the roots or the unlock key, or a removal. It holds the
    /// period of heartbeats.
    pub(crate) roster: watch::Sender<Duration>,
    /// Held while Raft's members and the nodes' roles may disagree on purpose.
    pub(crate) reseating: tokio::sync::Mutex<()>,
    pub(crate) stop: watch::Sender<bool>,
    pub(crate) requests: Requests,
    throng: Throng,
    /// Why it ended, once its files are closed.
    ended: watch::Receiver<Option<ManagerError>>,
}

impl Deref for Manager {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Manager {
    /// Opens the store, answers the managers' calls on the server, and sets whom that admits.
    /// It does not wait for a quorum.
    pub async fn open(config: ManagerConfig) -> Result<Self, ManagerError> {
        let ManagerConfig { dir, data_key, credentials, server, client, book, advertise, .. } =
            config;
        let node = credentials.borrow().certified()?.subject.node;
        let network = Network {
            server: server.clone(),
            client: client.clone(),
            book: book.clone(),
            advertise: advertise.map(|address| address.to_string()),
        };
        let store = Store::open(Options {
            dir,
            node,
            key: data_key,
            start: if config.force_new_cluster { Start::ForceNewCluster } else { Start::Join },
            compaction: Compaction::default(),
            network: Some(network),
            etcd: config.etcd,
        })
        .await?;
        let (requests, queue) = queue();
        let (dispatcher, words) = mpsc::channel(WORDS_WAITING_MAX);
        let (end, ended) = watch::channel(None);
        let parts = Arc::new(Parts {
            node,
            store,
            client,
            book,
            credentials,
            heard: Heard::default(),
            meter: Meter::default(),
            views: Views::default(),
            register: Mutex::default(),
            dispatcher,
            roster: watch::Sender::new(heartbeat::PERIOD_MIN),
            reseating: tokio::sync::Mutex::new(()),
            stop: watch::Sender::new(false),
            requests,
            throng: Throng::default(),
            ended,
        });
        let manager = Self(parts, Mandate::default());
        if let Err(cause) = check_version(&manager.state()) {
            manager.store.shutdown().await;
            return Err(cause);
        }
        supervisor::start(&manager, server, queue, words, end);
        if config.force_new_cluster
            && let Err(cause) = manager.submit(Request::TakeOver(node)).await
        {
            manager.shutdown().await;
            return Err(cause);
        }
        Ok(manager)
    }

    /// Has the leader carry the command out, once, riding out an election. When this
    /// returns, [`read`](Self::read) and [`watch`](Self::watch) show the result.
    pub async fn execute(&self, command: Command) -> Result<Outcome, ManagerError> {
        let (id, command) = (CommandId::from_bits(rand::random()), self.signed(command));
        let counted = self.throng.enter();
        let answer = self.run(Errand::Command { id, command, tried_after: None }).await;
        self.throng.leave(counted, Instant::now());
        answer
    }

    /// Whether several calls of [`execute`](Self::execute) are under way, or were a moment ago.
    pub fn is_crowded(&self) -> bool {
        self.throng.is_about(Instant::now())
    }

    /// The state with every acknowledged change, confirmed by a quorum.
    pub fn read(&self) -> BoxFuture<'_, Result<State, ManagerError>> {
        Box::pin(async {
            let state = self.store.read().await;
            Ok(self.1.narrow(state.map_err(|cause| self.name_the_missing(cause.into()))?))
        })
    }

    /// The last state known to be committed. It stays readable without a quorum.
    pub fn watch(&self) -> watch::Receiver<State> {
        self.1.narrow_each(self.store.watch())
    }

    /// The leader that this manager hears from now, which may be itself.
    pub fn leader(&self) -> Option<NodeId> {
        match self.status() {
            Status::Leading(_) => Some(self.node),
            Status::Following { leader, .. } => Some(leader),
            Status::Unavailable(_) | Status::Stopped(_) => None,
        }
    }

    pub async fn condition(&self) -> Condition {
        let (leader, status) = (self.leader(), self.status());
        let surveyed = match leader.filter(|it| *it != self.node).and_then(|it| self.target(it)) {
            Some(target) => self.client.call::<Survey>(&target, &(), SURVEY_DEADLINE).await.ok(),
            None => None,
        };
        let seats = surveyed.unwrap_or_else(|| self.seats());
        Condition { leader, seats, trouble: leader.is_none().then(|| status.refusal()) }
    }

    /// Tries each of etcd's endpoints, if the log is there.
    pub async fn etcd_endpoints(&self) -> Vec<EndpointHealth> {
        self.store.endpoints().await
    }

    /// Writes all that was acknowledged before the call to `to`, sealed with `key`.
    pub async fn backup<W>(&self, key: SealKey, to: W) -> Result<W, ManagerError>
    where
        W: Write + Send + 'static,
    {
        let state = self.read().await?;
        let write = move || muster_store::write_backup(&state, &key, to);
        let written = tokio::task::spawn_blocking(write).await.map_err(std::io::Error::other);
        written.flatten().map_err(|cause| ManagerError::Backup(cause.to_string()))
    }

    /// On the leader, has `to` lead, or else the best placed of the others. Returns the new leader.
    pub async fn hand_over(&self, to: Option<NodeId>) -> Result<NodeId, ManagerError> {
        Ok(self.store.hand_over(to).await?)
    }

    /// Answers what is in flight, ends the sessions, hands over if it leads, and closes the
    /// store, for every handle. The server must still be serving. It stops waiting at a
    /// deadline: all that was acknowledged is on disk anyway.
    pub async fn shutdown(&self) {
        self.stop.send_replace(true);
        if timeout(SHUTDOWN_DEADLINE, self.ended()).await.is_err() {
            tracing::warn!("the store has not closed in {} s", SHUTDOWN_DEADLINE.as_secs());
        }
    }

    /// Resolves with the cause if the manager fails for good; never after a shutdown.
    pub async fn failed(&self) -> ManagerError {
        match self.ended().await {
            ManagerError::Store(StoreError::Closed) => std::future::pending().await,
            cause => cause,
        }
    }

    pub(crate) fn state(&self) -> State {
        self.store.watch().borrow().clone()
    }

    pub(crate) fn status(&self) -> Status {
        self.store.status().borrow().clone()
    }

    pub(crate) fn seats(&self) -> Vec<Seat> {
        let members = self.store.members().into_iter();
        members.map(|it| Seat { node: it.node, voter: it.voter, reachable: it.reachable }).collect()
    }

    /// Gives a request to this manager's own loop.
    pub(crate) async fn submit(&self, request: Request) -> Result<Outcome, ManagerError> {
        let (reply, answer) = oneshot::channel();
        let call = async {
            self.requests.send(request, reply).await;
            match answer.await {
                Ok(answer) => answer,
                Err(_) => Err(self.ended().await),
            }
        };
        timeout(REQUEST_DEADLINE, call)
            .await
            .unwrap_or(Err(ManagerError::Stalled(REQUEST_DEADLINE)))
    }

    pub(crate) async fn ended(&self) -> ManagerError {
        let mut ended = self.ended.clone();
        let cause = ended.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.unwrap_or(StoreError::Closed.into())
    }
}

pub(crate) fn check_version(state: &State) -> Result<(), ManagerError> {
    match state.cluster().map(|cluster| cluster.feature_version) {
        Some(version) if version > FEATURE_VERSION => Err(ManagerError::NewerCluster(version)),
        _ => Ok(()),
    }
}
