//! The steps that the agent takes with a task. Each can be repeated safely.

mod inside;

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::{UnixListener, UnixStream as StdUnixStream},
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use muster_model::{
    id::TaskId,
    log::{LogQuery, LogRecord},
    spec::{Mount, MountSource, Signal},
    time::Span,
};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::UnixStream,
    sync::mpsc,
    time::timeout,
};

pub use self::inside::ExecOutput;
use crate::{
    blueprint::{Blueprint, Source},
    cgroup::{SWEEPS_MAX, Subtree},
    docker_socket::{OwnSocket, is_docker_socket},
    error::{Doing, Result, RuntimeError},
    helper::{
        client::{self, START_TIMEOUT, Spawner},
        protocol::{self, Greeting, ShimRequest, Spawn},
    },
    host,
    launch::Launch,
    layout::{Layout, TaskPaths, absent_is_none, remove_tree},
    lease, logs,
    provision::Provisioner,
    record::{self, Ended, Found, Started},
    volume::Volumes,
};

/// No helper's line is longer.
const LINE_BYTES_MAX: u64 = 1024;

/// Before a porter that has died is replaced, so that one which cannot live costs little.
const PORTER_PAUSE: Duration = Duration::from_millis(500);

pub struct RuntimeConfig {
    pub data_dir: PathBuf,
    /// What a task gets when it mounts `/var/run/docker.sock`, in place of the node's own.
    pub docker_socket: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    node: Provisioner,
    spawner: Mutex<Option<Spawner>>,
    own_socket: OwnSocket,
}

impl Runtime {
    /// Blocks, on a thread of the async runtime. Tasks that an earlier run started are left running.
    pub fn open(config: RuntimeConfig) -> Result<Self> {
        host::check_privileges()?;
        let layout = Layout::new(
            config
                .data_dir
                .canonicalize()
                .doing_with(|| format!("open {}", config.data_dir.display()))?,
        );
        host::check_kernel(&layout.data_dir)?;
        host::ensure_directories(&layout)?;
        let cgroups = Subtree::ensure(&layout)?;
        let volumes = Volumes::new(layout.volumes());
        volumes.finish_removals();
        for id in layout.task_ids().doing("list the tasks")? {
            for mount in
                Blueprint::load(&layout.task(id)).into_iter().flat_map(|blueprint| blueprint.mounts)
            {
                if let Source::Volume { name: Some(name), .. } = mount.source {
                    volumes.adopt(id, &name);
                }
            }
        }
        let (own_socket, porter) = OwnSocket::open(&layout.run)?;
        let docker_socket = config.docker_socket.unwrap_or_else(|| OwnSocket::path(&layout.run));
        let node = Provisioner { layout, cgroups, volumes, docker_socket };
        let runtime = Self(Arc::new(Shared { node, spawner: Mutex::default(), own_socket }));
        porter.into_iter().for_each(|porter| runtime.watch_porter(porter));
        Ok(runtime)
    }

    /// Where the tasks that have mounted the node's own socket call. It does not block.
    pub fn task_listener(&self) -> &UnixListener {
        &self.0.own_socket.listener
    }

    /// What to mount for a task that asks for Docker's socket. From then on, the node's own outlives
    /// the daemon. Blocks.
    pub fn docker_socket(&self) -> Result<PathBuf> {
        let Shared { node, own_socket, .. } = &*self.0;
        if node.docker_socket == OwnSocket::path(&node.layout.run)
            && let Some(porter) = own_socket.post_porter(|fds| self.0.spawn(&Spawn::Porter, fds))?
        {
            self.watch_porter(porter);
        }
        Ok(node.docker_socket.clone())
    }

    fn watch_porter(&self, porter: StdUnixStream) {
        let runtime = self.clone();
        tokio::spawn(async move {
            if let Ok(mut porter) = asynchronous(porter) {
                _ = tokio::io::copy(&mut porter, &mut tokio::io::sink()).await;
            }
            runtime.0.own_socket.lose_porter();
            loop {
                tokio::time::sleep(PORTER_PAUSE).await;
                let this = runtime.clone();
                match runtime.blocking(move |_| this.docker_socket()).await {
                    Ok(_) => return,
                    Err(error) => {
                        tracing::warn!("the socket that tasks mount has no porter: {error}")
                    }
                }
            }
        });
    }

    /// A tmpfs that only root can enter, and that lasts until `tear_down` or a reboot.
    pub fn run_dir(&self) -> &Path {
        &self.0.node.layout.run
    }

    /// Moves a helper out of the daemon's cgroup, so that stopping the daemon's unit spares it.
    pub fn shelter(&self, pid: u32) -> Result<()> {
        self.0.node.cgroups.shelter(pid)
    }

    pub fn volumes(&self) -> &Volumes {
        &self.0.node.volumes
    }

    /// Every task that has files on this node.
    pub async fn adopt(&self) -> Result<Vec<(TaskId, Found)>> {
        let mut all = Vec::new();
        for id in self.0.node.layout.task_ids().doing("list the tasks")? {
            all.push((id, self.find(id).await?));
        }
        Ok(all)
    }

    /// Checks that the task could start here, and readies its volumes.
    pub async fn prepare(&self, launch: &Launch) -> Result<()> {
        let launch = launch.clone();
        self.blocking(move |shared| shared.node.prepare(&launch).map(drop)).await
    }

    /// Lets a prepared exclusive task start, and live until that [`uptime`](crate::uptime).
    /// It writes only to memory.
    pub fn begin_lease(&self, id: TaskId, until: Span) -> Result<()> {
        lease::begin(&self.paths(id), until)
    }

    /// Does nothing to a lease that has run out.
    pub fn extend_lease(&self, id: TaskId, until: Span) -> Result<()> {
        lease::extend(&self.paths(id), until)
    }

    /// Returns once the command has been executed. With no `network`, the task is in the node's.
    pub async fn start(&self, launch: &Launch, network: Option<OwnedFd>) -> Result<Started> {
        for _ in 1..SWEEPS_MAX {
            let network = network.as_ref().map(OwnedFd::try_clone).transpose();
            match self.try_start(launch, network.doing("hold the task's network")?).await? {
                Err(_) if self.lacks_cgroups(launch).await => {}
                outcome => return outcome,
            }
        }
        self.try_start(launch, network).await?
    }

    /// With the inner error, the command has not been executed.
    async fn try_start(
        &self,
        launch: &Launch,
        network: Option<OwnedFd>,
    ) -> Result<Result<Started>> {
        let (id, launch, this) = (launch.id, launch.clone(), self.clone());
        let shim = self.blocking(move |shared| {
            if launch.spec.mounts.iter().any(asks_for_docker) {
                this.docker_socket()?;
            }
            Ok(shared.ensure_shim(&launch, network))
        });
        if let Err(error) = shim.await? {
            return Ok(Err(error));
        }
        match self.find(id).await? {
            Found::Running(started) => Ok(Ok(started)),
            // It was over before its shim had answered, which `wait` will say.
            Found::Ended(Ended { started: Some(started), .. }) => Ok(Ok(started)),
            Found::Ended(Ended { error: Some(error), .. }) => {
                Ok(Err(RuntimeError::Reported(error)))
            }
            Found::Ended(_) | Found::NeverStarted => {
                Err(RuntimeError::Reported("the task's shim was killed while starting it".into()))
            }
        }
    }

    async fn lacks_cgroups(&self, launch: &Launch) -> bool {
        let launch = launch.clone();
        let whole = self.blocking(move |it| Ok(it.node.prepare(&launch)?.0.cgroup.is_whole()));
        whole.await.is_ok_and(|whole| !whole)
    }

    /// The task's process, if it runs. A shim that is still starting its task is waited for.
    pub async fn running(&self, id: TaskId) -> Result<Option<Started>> {
        let Some(connection) = client::connect(&self.paths(id))? else { return Ok(None) };
        let greeting =
            timeout(START_TIMEOUT, read_line::<Greeting>(&mut asynchronous(connection)?))
                .await
                .doing("hear from the task's shim")?;
        Ok(greeting.map(|greeting| greeting.started))
    }

    /// Waits for the task to end. Safe to cancel.
    pub async fn wait(&self, id: TaskId) -> Ended {
        let paths = self.paths(id);
        // Only a shim that is known to be gone means an end; running out of descriptors, say, does not.
        while !matches!(Self::await_close(&paths).await, Ok(Shim::Absent)) {
            if let Some(ended) = record::read_ended(&paths) {
                return ended;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.end_of(id).await
    }

    /// Has the shim send `signal`, and kill the task after `grace`. `wait` tells when it has ended.
    pub async fn stop(&self, id: TaskId, signal: Signal, grace: Span) -> Result<()> {
        let paths = self.paths(id);
        self.blocking(move |_| client::ask_to_stop(&paths, signal, grace).map(drop)).await
    }

    /// Sends the task's main process a signal. If that ends the task, it was not asked to stop.
    pub async fn signal(&self, id: TaskId, signal: Signal) -> Result<()> {
        let paths = self.paths(id);
        let asked = self.blocking(move |_| client::ask(&paths, &ShimRequest::Signal(signal)));
        asked.await?.map(drop).ok_or(RuntimeError::NotRunning)
    }

    /// Kills what is left of the task and frees all but its logs. It may then be started again.
    pub async fn release(&self, id: TaskId) -> Result<()> {
        if client::connect(&self.paths(id))?.is_some() {
            self.stop(id, Signal::KILL, Span::ZERO).await?;
            timeout(START_TIMEOUT, self.wait(id)).await.doing("stop the task")?;
        }
        self.blocking(move |shared| shared.node.release(id)).await
    }

    /// Releases the task, and removes its logs and anonymous volumes too.
    pub async fn remove(&self, id: TaskId) -> Result<()> {
        self.release(id).await?;
        self.blocking(move |shared| remove_tree(&shared.node.layout.task(id).kept)).await
    }

    /// Leaves only the newest file of an ended task's log. False if it had no other.
    pub async fn shorten_log(&self, id: TaskId) -> Result<bool> {
        let dir = self.paths(id).kept;
        self.blocking(move |_| logs::shorten(&dir).doing("delete old log files")).await
    }

    /// The task's log. Following ends when the task has; for one that is not yet prepared, at once.
    pub fn logs(&self, id: TaskId, query: LogQuery) -> mpsc::Receiver<io::Result<LogRecord>> {
        logs::stream(self.paths(id), query)
    }

    /// Where the task's log files are, for a [`LogFollower`](crate::LogFollower).
    pub fn log_dir(&self, id: TaskId) -> PathBuf {
        self.paths(id).kept
    }

    fn paths(&self, id: TaskId) -> TaskPaths {
        self.0.node.layout.task(id)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = Arc::clone(&self.0);
        tokio::task::spawn_blocking(move || work(&shared)).await.doing("finish a step")?
    }

    /// What has become of the task.
    pub async fn find(&self, id: TaskId) -> Result<Found> {
        if let Some(started) = self.running(id).await? {
            return Ok(Found::Running(started));
        }
        Ok(if record::was_attempted(&self.paths(id)) {
            Found::Ended(self.end_of(id).await)
        } else {
            Found::NeverStarted
        })
    }

    async fn await_close(paths: &TaskPaths) -> Result<Shim> {
        let Some(connection) = client::connect(paths)? else { return Ok(Shim::Absent) };
        let mut connection = asynchronous(connection)?;
        while connection.read(&mut [0; 128]).await.is_ok_and(|length| length > 0) {}
        Ok(Shim::Closed)
    }

    /// For a task whose shim has gone. If that left no record, the task may be running on, unheard, and is killed.
    async fn end_of(&self, id: TaskId) -> Ended {
        if let Some(ended) = record::read_ended(&self.paths(id)) {
            return ended;
        }
        if let Err(error) = self.blocking(move |shared| shared.node.remove_cgroups(id)).await {
            tracing::warn!(task = %id, "{error}");
        }
        Ended::lost()
    }
}

enum Shim {
    Absent,
    Closed,
}

impl Shared {
    fn ensure_shim(&self, launch: &Launch, network: Option<OwnedFd>) -> Result<()> {
        let paths = self.node.layout.task(launch.id);
        if client::connect(&paths)?.is_some() {
            return Ok(());
        }
        self.node.furnish(launch)?;
        record::forget(&paths)?;
        // Bound here and passed on, so that from now until the shim's end the socket takes connections.
        let listener = protocol::at_shim_socket(&paths, |path| {
            absent_is_none(std::fs::remove_file(&path)).and_then(|_| UnixListener::bind(path))
        });
        let listener = listener.doing("make the shim's socket")?;
        let descriptors: Vec<_> =
            [listener.as_fd()].into_iter().chain(network.as_ref().map(AsFd::as_fd)).collect();
        self.spawn(&Spawn::Shim(launch.id), &descriptors)
    }

    /// Starts the spawner when it is first needed, and again if it has died.
    fn spawn(&self, request: &Spawn, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        let mut spawner = self.spawner.lock().unwrap_or_else(PoisonError::into_inner);
        if spawner.as_ref().is_some_and(|spawner| spawner.ask(request, descriptors).is_ok()) {
            return Ok(());
        }
        let started = Spawner::start(&self.node.layout.data_dir, &self.node.cgroups)?;
        spawner.insert(started).ask(request, descriptors).doing("reach the spawner")
    }
}

fn asks_for_docker(mount: &Mount) -> bool {
    matches!(&mount.source, MountSource::Bind(bind) if is_docker_socket(&bind.path))
}

pub(crate) fn asynchronous(socket: StdUnixStream) -> Result<UnixStream> {
    socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket)).doing("watch a socket")
}

/// `None` if the helper closes the connection first.
pub(crate) async fn read_line<T: DeserializeOwned>(connection: &mut UnixStream) -> Option<T> {
    let mut line = Vec::new();
    BufReader::with_capacity(128, connection.take(LINE_BYTES_MAX))
        .read_until(b'\n', &mut line)
        .await
        .ok()?;
    serde_json::from_slice(&line).ok()
}
