//! One process's share of the simulated nodes. Each joins with the token, has a key and a
//! connection of its own, and keeps its session through the same `Uplink` as a real node. In place
//! of an agent, it confirms each assignment and reports each task as it is wanted, at once.
//!
//! Invariant: a task counts as running only once the leader has said that this is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    mem::replace,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use muster_manager::{Uplink, UplinkConfig};
use muster_model::{
    assignment::{AssignedTask, Assignment, TaskReport},
    id::TaskId,
    node::{Availability, NodeDescription},
    task::{DesiredState, TaskState, TaskStatus},
};
use muster_pki::{Credentials, JoinToken, NodeKey};
use muster_wire::{AgentEnd, Client, SessionClosed, Tls};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
    time::sleep,
};
use tracing_subscriber::{filter::Targets, prelude::*};

/// In the process's test host.
pub const TALLY_FILE: &str = "/run/agents.json";

/// The tasks of services whose names begin with this are not counted.
pub const PROBE: &str = "probe";

const TALLY_PERIOD: Duration = Duration::from_millis(50);

/// Each of three managers takes ten joins a second from one address.
const JOIN_INTERVAL: Duration = Duration::from_millis(40);
const JOINS_AT_ONCE: usize = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long = "manager", required = true)]
    managers: Vec<SocketAddr>,
    #[arg(long)]
    token: String,
    /// The number of the first node
    #[arg(long)]
    first: u32,
    #[arg(long)]
    count: u32,
    /// The memory that each node is expected to need
    #[arg(long)]
    warm_kib: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Nodes with a session that has brought an assignment.
    pub connected: u32,
    /// Such sessions so far.
    pub sessions: u32,
    pub running: u32,
    /// Tasks that were given to a node so far, and tasks that were stopped or taken away.
    pub given: u32,
    pub taken: u32,
    /// Assignments so far.
    pub told: u32,
}

impl Tally {
    pub fn plus(self, other: Self) -> Self {
        Self {
            connected: self.connected + other.connected,
            sessions: self.sessions + other.sessions,
            running: self.running + other.running,
            given: self.given + other.given,
            taken: self.taken + other.taken,
            told: self.told + other.told,
        }
    }
}

/// Runs until it is killed, or a node is refused for good.
pub fn run(options: Options) -> crate::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    drop(muster_heap::use_huge_pages());
    muster_heap::warm_up((options.warm_kib << 10) * options.count as usize);
    // It tells why a session has ended.
    let uplink = Targets::new().with_target("muster_manager::uplink", tracing::Level::DEBUG);
    let log = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(log.with_filter(uplink)).try_init()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(play(options)).map_err(|error| error as _)
}

async fn play(Options { managers, token, first, count, .. }: Options) -> Result<()> {
    let (tally, mut nodes) = (Arc::<Mutex<Tally>>::default(), JoinSet::<Result<()>>::new());
    let door = Arc::new(Semaphore::new(JOINS_AT_ONCE));
    for place in 0..count {
        let (managers, token, door) = (managers.clone(), token.parse()?, door.clone());
        let mut node = Node { tally: tally.clone(), ..Node::default() };
        nodes.spawn(async move {
            sleep(JOIN_INTERVAL * place).await;
            let mut turn = Some(door.acquire().await?);
            let uplink = Box::pin(join(managers, token, first + place)).await?;
            loop {
                match uplink.connect().await {
                    Ok(session) => {
                        drop(turn.take());
                        node.attend(session).await;
                    }
                    Err(error) if error.is_removed() => return Err(error.into()),
                    Err(error) if error.is_final() => {
                        eprintln!("{error}");
                        sleep(RETRY_PAUSE).await
                    }
                    Err(_) => sleep(RETRY_PAUSE).await,
                }
            }
        });
    }
    let (draft, mut written) = (format!("{TALLY_FILE}.new"), None);
    loop {
        let now = *tally.lock().unwrap_or_else(PoisonError::into_inner);
        if written.replace(now) != Some(now) {
            fs::write(&draft, serde_json::to_vec(&now)?)?;
            fs::rename(&draft, TALLY_FILE)?;
        }
        tokio::select! {
            Some(ended) = nodes.join_next() => return ended?,
            () = sleep(TALLY_PERIOD) => {}
        }
    }
}

async fn join(managers: Vec<SocketAddr>, token: JoinToken, number: u32) -> Result<Uplink> {
    let (key, description): (_, NodeDescription) =
        (NodeKey::generate()?, muster_workload::node(number)?);
    let (request, door) = (key.request()?, [managers[number as usize % managers.len()]]);
    let joined = loop {
        let active = Availability::Active;
        match muster_manager::join(&door, &token, &request, &description, active, None).await {
            Err(error) if !error.is_final() => sleep(RETRY_PAUSE).await,
            outcome => break outcome?,
        }
    };
    let credentials = Credentials::new(key, joined.issued, SystemTime::now().into())?;
    Ok(Uplink::new(UplinkConfig {
        client: Client::new(Tls::new(&credentials)?),
        managers,
        credentials: watch::channel(credentials).1,
        description: watch::channel(description).1,
        local: watch::channel(None).1,
    }))
}

#[derive(Default)]
struct Node {
    tally: Arc<Mutex<Tally>>,
    /// What the leader has stored of each task.
    stored: BTreeMap<TaskId, TaskState>,
    /// The tasks that are counted and wanted, and how many of them run.
    wanted: BTreeSet<TaskId>,
    running: u32,
}

impl Node {
    fn count(&self, change: impl FnOnce(&mut Tally)) {
        change(&mut self.tally.lock().unwrap_or_else(PoisonError::into_inner));
    }

    async fn attend(&mut self, mut session: AgentEnd) {
        let Ok(first) = session.next_assignment().await else { return };
        self.count(|tally| tally.connected += 1);
        self.count(|tally| tally.sessions += 1);
        let Err(SessionClosed) = self.obey(session, first).await;
        self.count(|tally| tally.connected -= 1);
    }

    async fn obey(
        &mut self,
        mut session: AgentEnd,
        mut assignment: Arc<Assignment>,
    ) -> std::result::Result<std::convert::Infallible, SessionClosed> {
        let mut reporting = JoinSet::new();
        loop {
            let generation = assignment.generation;
            session
                .declare
                .send_if_modified(|it| replace(&mut it.in_force, generation) != generation);
            self.take_stock(&assignment);
            let news = if reporting.is_empty() { self.news(&assignment) } else { Vec::new() };
            if !news.is_empty() {
                let reporter = session.reporter();
                reporting.spawn(async move { reporter.report(news.clone()).await.map(|()| news) });
            }
            tokio::select! {
                next = session.next_assignment() => {
                    assignment = next?;
                    self.count(|tally| tally.told += 1);
                }
                Some(Ok(stored)) = reporting.join_next() => {
                    self.stored.extend(stored?.iter().map(|it| (it.task, it.status.state)));
                }
            }
        }
    }

    fn take_stock(&mut self, assignment: &Assignment) {
        self.stored.retain(|id, _| assignment.tasks.contains_key(id));
        let is_counted = |task: &AssignedTask| {
            let revision = assignment.revisions.get(&(task.service, task.revision));
            revision.is_some_and(|it| !it.spec.name.as_str().starts_with(PROBE))
        };
        let tasks = assignment.tasks.values().filter(|task| task.desired <= DesiredState::Running);
        let tasks = tasks.filter(|task| self.wanted.contains(&task.id) || is_counted(task));
        let wanted: BTreeSet<_> = tasks.map(|task| task.id).collect();
        let runs = |id: &&TaskId| self.stored.get(id) == Some(&TaskState::Running);
        let running = wanted.iter().filter(runs).count() as u32;
        self.count(|tally| {
            tally.given += wanted.difference(&self.wanted).count() as u32;
            tally.taken += self.wanted.difference(&wanted).count() as u32;
            tally.running = tally.running - self.running + running;
        });
        (self.wanted, self.running) = (wanted, running);
    }

    fn news(&self, assignment: &Assignment) -> Vec<TaskReport> {
        let now = SystemTime::now().into();
        let free = assignment.tasks.values().filter(|task| !assignment.held.contains(&task.id));
        let reports = free.filter_map(|task| {
            let state = match task.desired {
                DesiredState::Ready => TaskState::Ready,
                DesiredState::Running => TaskState::Running,
                DesiredState::Shutdown | DesiredState::Remove => TaskState::Shutdown,
            };
            let runs = state == TaskState::Running;
            let (pid, started) = (runs.then_some(1000), runs.then_some(now));
            let status = TaskStatus {
                state,
                since: now,
                ready: runs,
                pid,
                started,
                ..TaskStatus::default()
            };
            (self.stored.get(&task.id) != Some(&state))
                .then_some(TaskReport { task: task.id, status })
        });
        reports.collect()
    }
}
