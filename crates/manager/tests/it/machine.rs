//! A node as far as the managers can tell: a server on loopback, an uplink, perhaps a
//! manager, and the little logic that acts on briefings. Its tasks do as they are told.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use muster_manager::{
    AddressBook, Joined, Manager, ManagerConfig, ManagerError, Returning, Uplink, UplinkConfig,
    UplinkError,
};
use muster_model::{
    assignment::{Assignment, TaskReport},
    command::{Command, NodeChange},
    id::NodeId,
    node::{NodeDescription, Role},
    state::State,
    task::{DesiredState, TaskState, TaskStatus},
    time::Timestamp,
};
use muster_pki::{Credentials, Identity, JoinToken, NodeKey, SealKey};
use muster_wire::{Client, Server, Tls};
use tempfile::TempDir;
use tokio::{
    net::TcpListener,
    sync::watch,
    task::{AbortHandle, JoinSet},
};

use crate::fixture::{description, eventually};

pub fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}

/// Tries again as a node does, since a busy machine may cause an election at any time.
pub async fn persist<T, F>(attempt: impl Fn() -> F) -> Result<T, UplinkError>
where
    F: Future<Output = Result<T, UplinkError>>,
{
    crate::fixture::patiently(async {
        loop {
            match attempt().await {
                Err(error) if !error.is_final() => {}
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await
}

/// Whether the managers ran out of time, as they do if a busy machine keeps them electing.
pub fn is_undecided(error: &ManagerError) -> bool {
    matches!(error, ManagerError::Store(_) | ManagerError::Leader(_) | ManagerError::Stalled(_))
}

/// Asks until the managers say yes or no.
pub async fn decided<T>(
    attempt: impl AsyncFn() -> Result<T, ManagerError>,
) -> Result<T, ManagerError> {
    crate::fixture::patiently(async {
        loop {
            match attempt().await {
                Err(error) if is_undecided(&error) => eprintln!("asking again: {error}"),
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await
}

/// What outlasts a machine's process.
pub struct Disk {
    pub name: String,
    pub dir: TempDir,
    pub identity: Identity,
    pub managers: Vec<SocketAddr>,
}

pub struct Machine {
    pub id: NodeId,
    pub address: SocketAddr,
    pub uplink: Uplink,
    pub credentials: watch::Sender<Credentials>,
    pub assignment: watch::Receiver<Assignment>,
    pub local: watch::Receiver<Option<Manager>>,
    /// The latest failure to connect.
    pub trouble: watch::Receiver<Option<UplinkError>>,
    disk: Disk,
    listening: AbortHandle,
    tasks: JoinSet<()>,
}

impl Disk {
    pub fn new(name: &str, dir: TempDir, identity: Identity) -> Self {
        Self { name: name.into(), dir, identity, managers: Vec::new() }
    }

    pub fn store(&self) -> PathBuf {
        self.dir.path().join("store")
    }

    pub async fn start(self) -> Machine {
        self.start_with(false).await
    }

    pub async fn start_with(mut self, force_new_cluster: bool) -> Machine {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let subject = self.identity.credentials.certified().unwrap().subject;
        let tls = Tls::new(&self.identity.credentials).unwrap();
        let (server, client) = (Server::new(tls.clone()), Client::new(tls.clone()));
        let credentials = watch::Sender::new(self.identity.credentials.clone());
        let (run, local) = watch::channel(None);
        let described = NodeDescription { advertised: Some(address), ..description(&self.name) };
        let uplink = Uplink::new(UplinkConfig {
            client: client.clone(),
            managers: self.managers.clone(),
            credentials: credentials.subscribe(),
            description: watch::channel(described).1,
            local: local.clone(),
        });
        let (dir, data_key) =
            (self.store(), self.identity.data_key.get_or_insert_with(SealKey::generate).clone());
        let (own, serving) = (credentials.subscribe(), server.clone());
        let open = move |force_new_cluster| {
            Manager::open(ManagerConfig {
                dir: dir.clone(),
                data_key: data_key.clone(),
                credentials: own.clone(),
                server: serving.clone(),
                client: client.clone(),
                book: AddressBook::default(),
                advertise: Some(address),
                force_new_cluster,
                etcd: None,
            })
        };
        if subject.role == Role::Manager {
            run.send_replace(Some(open(force_new_cluster).await.unwrap()));
        }

        let mut tasks = JoinSet::new();
        let listening = tasks.spawn(server.clone().serve(listener));
        let guard = uplink.clone().guard(server);
        tasks.spawn(async { match guard.await {} });
        let ((assign, assignment), (complain, trouble)) =
            (watch::channel(Assignment::default()), watch::channel(None));
        tasks.spawn(obey(uplink.clone(), assign, complain));
        let (link, installed) = (uplink.clone(), credentials.clone());
        tasks.spawn(async move {
            let mut briefings = link.briefing();
            loop {
                let Some(briefing) = briefings.borrow_and_update().clone() else {
                    briefings.changed().await.unwrap();
                    continue;
                };
                let mut new =
                    Credentials { roots: briefing.roots.clone(), ..installed.borrow().clone() };
                if briefing.wants_renewal(&new) {
                    let key = NodeKey::generate().unwrap();
                    let Ok(issued) = link.renew(&key.request().unwrap()).await else {
                        tokio::time::sleep(Duration::from_millis(50)).await;
                        continue;
                    };
                    new = Credentials::new(key, issued, now()).unwrap();
                }
                tls.replace(&new).unwrap();
                installed.send_replace(new);
                let running = run.borrow().clone();
                match (briefing.role, running) {
                    (Role::Manager, None) => {
                        drop(run.send_replace(Some(open(false).await.unwrap())))
                    }
                    (Role::Worker, Some(manager)) => {
                        manager.shutdown().await;
                        run.send_replace(None);
                    }
                    _ => {}
                }
                briefings.changed().await.unwrap();
            }
        });
        let (id, disk) = (subject.node, self);
        Machine {
            id,
            address,
            uplink,
            credentials,
            assignment,
            local,
            trouble,
            disk,
            listening,
            tasks,
        }
    }
}

async fn obey(
    uplink: Uplink,
    assign: watch::Sender<Assignment>,
    complain: watch::Sender<Option<UplinkError>>,
) {
    loop {
        match uplink.connect().await {
            Err(error) => drop(complain.send_replace(Some(error))),
            Ok(mut session) => {
                while let Ok(assignment) = session.next_assignment().await {
                    assign.send_replace(Assignment::clone(&assignment));
                    let reports = assignment.tasks.values().map(|task| {
                        let state = match task.desired {
                            DesiredState::Ready => TaskState::Ready,
                            DesiredState::Running => TaskState::Running,
                            _ => TaskState::Shutdown,
                        };
                        let status = TaskStatus { state, ready: true, ..TaskStatus::default() };
                        TaskReport { task: task.id, status }
                    });
                    let _ = session.reporter().report(reports.collect()).await;
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

impl Machine {
    pub async fn found() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let identity = muster_manager::found(&dir.path().join("store"), description("m1")).await;
        let machine = Disk::new("m1", dir, identity.unwrap()).start().await;
        machine.connected().await;
        machine
    }

    /// `m1` leads, and all vote.
    pub async fn managers<const N: usize>() -> [Self; N] {
        let mut all = vec![Self::found().await];
        for number in 2..=N {
            all.push(all[0].add(&format!("m{number}"), Role::Manager).await);
        }
        all[0].has_voters(N).await;
        all.try_into().ok().unwrap()
    }

    pub fn token(&self, role: Role) -> JoinToken {
        JoinToken::new(self.state().trust().unwrap(), role)
    }

    pub async fn apply(
        &self,
        name: &str,
        token: &JoinToken,
        key: &NodeKey,
        returning: Option<(NodeId, &NodeKey)>,
    ) -> Result<Joined, UplinkError> {
        let request = key.request().unwrap();
        let returning = returning
            .map(|(node, old)| Returning { node, proof: old.prove(node, &request).unwrap() });
        let (managers, description) = ([self.address], description(name));
        persist(|| {
            muster_manager::join(
                &managers,
                token,
                &request,
                &description,
                Default::default(),
                returning.clone(),
            )
        })
        .await
    }

    /// Joins a new machine through this one.
    pub async fn add(&self, name: &str, role: Role) -> Self {
        let key = NodeKey::generate().unwrap();
        let joined = self.apply(name, &self.token(role), &key, None).await.unwrap();
        let identity = Identity::new(Credentials::new(key, joined.issued, now()).unwrap());
        let disk = Disk::new(name, tempfile::tempdir().unwrap(), identity);
        let machine = Disk { managers: vec![self.address], ..disk }.start().await;
        machine.connected().await;
        machine
    }

    pub async fn connected(&self) {
        eventually(|| {
            *self.uplink.sessions().borrow() > 0 && self.uplink.briefing().borrow().is_some()
        })
        .await;
    }

    pub async fn has_voters(&self, count: usize) {
        crate::fixture::patiently(async {
            loop {
                let seats = self.manager().condition().await.seats;
                if seats.len() == count && seats.iter().all(|seat| seat.voter) {
                    return;
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        })
        .await;
    }

    pub fn manager(&self) -> Manager {
        self.local.borrow().clone().unwrap()
    }

    pub fn state(&self) -> State {
        self.manager().watch().borrow().clone()
    }

    /// For a command that is safe to repeat. The error in words.
    pub async fn order(&self, command: Command) -> Result<(), String> {
        let manager = self.manager();
        let outcome = decided(async || manager.execute(command.clone()).await).await;
        outcome.map(drop).map_err(|error| error.to_string())
    }

    pub async fn change(&self, node: NodeId, change: NodeChange) -> Result<(), String> {
        self.order(Command::Node { node, change }).await
    }

    /// Its port closes first, so a leader's successor has to be elected.
    pub async fn kill(self) -> Disk {
        self.listening.abort();
        self.stop().await
    }

    pub async fn stop(mut self) -> Disk {
        let manager = self.local.borrow().clone();
        if let Some(manager) = manager {
            manager.shutdown().await;
        }
        self.tasks.shutdown().await;
        self.disk.identity.credentials = self.credentials.borrow().clone();
        self.disk
            .managers
            .extend(self.uplink.briefing().borrow().iter().flat_map(|it| it.addresses()));
        self.disk
    }
}
