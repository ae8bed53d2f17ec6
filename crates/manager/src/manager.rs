//! The handle through which the API and agents reach a manager.
//!
//! Invariant: every call ends within its deadline, with a committed result or the cause.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use muster_model::{
    command::{Command, Outcome},
    id::NodeId,
    node::NodeDescription,
    state::State,
};
use muster_pki::SealKey;
use muster_store::{Options, Store, StoreError};
use muster_wire::{AgentEnd, ManagerEnd};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::AbortHandle,
    time::timeout,
};

use crate::{
    ManagerError, Request,
    dispatcher::{self, Outlet},
    session,
    writer::{self, Reply},
};

/// Requests that may wait for the loop. Beyond that their senders wait.
const REQUESTS_WAITING_MAX: usize = 1024;

/// New sessions that may wait for their first assignment. Beyond that `connect` waits.
const SESSIONS_WAITING_MAX: usize = 64;

/// For a store that neither answers nor fails. A known failure is reported at once.
const REQUEST_DEADLINE: Duration = Duration::from_secs(15);

const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Manager {
    store: Store,
    requests: mpsc::Sender<(Request, Reply)>,
    sessions: Arc<Mutex<HashMap<NodeId, AbortHandle>>>,
    dispatcher: mpsc::Sender<(NodeId, Weak<Outlet>)>,
    stop: watch::Sender<bool>,
    /// Why it ended, once its files are closed.
    ended: watch::Receiver<Option<ManagerError>>,
}

/// The key that seals the store, kept beside its files.
fn data_key(dir: &Path) -> Result<SealKey, StoreError> {
    use std::{fs, io, io::Write, os::unix::fs::OpenOptionsExt};
    let path = dir.join("key");
    let load = || {
        if !path.try_exists()? {
            fs::create_dir_all(dir)?;
            let mut file =
                fs::File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            file.write_all(SealKey::generate().as_bytes())?;
            file.sync_all()?;
        }
        SealKey::from_bytes(&fs::read(&path)?).map_err(io::Error::other)
    };
    load().map_err(|cause| StoreError::Disk { path: path.clone(), cause: cause.into() })
}

impl Manager {
    /// Opens or founds the store in `dir`, a directory of its own, and starts to lead.
    pub async fn open(dir: &Path, node: NodeId) -> Result<Self, ManagerError> {
        let store = Store::open(Options::new(dir, node, data_key(dir)?)).await?;
        let (requests, queue) = mpsc::channel(REQUESTS_WAITING_MAX);
        let (dispatcher, outlets) = mpsc::channel(SESSIONS_WAITING_MAX);
        let (end, ended) = watch::channel(None);
        let manager = Self {
            store: store.clone(),
            requests,
            sessions: Arc::default(),
            dispatcher,
            stop: watch::Sender::new(false),
            ended,
        };
        let writer = tokio::spawn(writer::run(store.clone(), queue, manager.stop.subscribe()));
        let mut dispatcher = tokio::spawn(dispatcher::run(store.clone(), outlets));
        tokio::spawn(async move {
            let ended = tokio::select! {
                ended = writer => ended,
                Err(panic) = &mut dispatcher => Err(panic),
            };
            let cause =
                ended.map_or_else(|panic| ManagerError::Crashed(panic.to_string()), Into::into);
            dispatcher.abort();
            store.shutdown().await;
            end.send_replace(Some(cause));
        });
        Ok(manager)
    }

    /// Once this returns, [`read`](Self::read) and [`watch`](Self::watch) show the result.
    pub async fn execute(&self, command: Command) -> Result<Outcome, ManagerError> {
        self.submit(Request::Command(command)).await
    }

    /// The state with every acknowledged change, after confirming that this manager leads.
    pub async fn read(&self) -> Result<State, ManagerError> {
        in_time(async { Ok(self.store.read().await?) }).await
    }

    /// The last state known to be committed. It stays readable while the store is failing.
    pub fn watch(&self) -> watch::Receiver<State> {
        self.store.watch()
    }

    /// Registers a node and opens its session, which ends any earlier one.
    ///
    /// The session also ends when this manager stops leading or cannot store a
    /// report. The agent then connects again, and repeats what was not confirmed.
    pub async fn connect(
        &self,
        node: NodeId,
        description: NodeDescription,
    ) -> Result<AgentEnd, ManagerError> {
        self.submit(Request::Register { node, description: Box::new(description) }).await?;
        let Ok(dispatch) = self.dispatcher.reserve().await else { return Err(self.ended().await) };
        let (agent, ManagerEnd { assign, deliveries }) = muster_wire::session();
        let outlet = Arc::new(assign);
        // Under the lock, so that of two sessions the one that stays is the one that is fed.
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        dispatch.send((node, Arc::downgrade(&outlet)));
        let session = tokio::spawn(session::serve(
            self.clone(),
            self.store.clone(),
            node,
            outlet,
            deliveries,
        ));
        sessions.retain(|_, session| !session.is_finished());
        if let Some(earlier) = sessions.insert(node, session.abort_handle()) {
            earlier.abort();
        }
        Ok(agent)
    }

    /// Answers what is in flight, ends the sessions and closes the store, for every
    /// handle. It stops waiting at a deadline: all that was acknowledged is on disk anyway.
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

    pub(crate) async fn submit(&self, request: Request) -> Result<Outcome, ManagerError> {
        let (reply, answer) = oneshot::channel();
        in_time(async {
            // A loop that has ended drops the reply, here or in its queue.
            drop(self.requests.send((request, reply)).await);
            match answer.await {
                Ok(answer) => answer,
                Err(_) => Err(self.ended().await),
            }
        })
        .await
    }

    async fn ended(&self) -> ManagerError {
        let mut ended = self.ended.clone();
        let cause = ended.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.unwrap_or(StoreError::Closed.into())
    }
}

async fn in_time<T>(
    call: impl Future<Output = Result<T, ManagerError>>,
) -> Result<T, ManagerError> {
    timeout(REQUEST_DEADLINE, call).await.unwrap_or(Err(ManagerError::Stalled(REQUEST_DEADLINE)))
}
