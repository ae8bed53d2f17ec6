//! Opens the parts of a node that run tasks, and gives the API its way to them.
//!
//! Invariant: by the time that there is a [`Worker`], the images of running tasks are held.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use muster_image::{ImageError, ImageStore, RegistrySettings};
use muster_model::{
    assignment::Assignment,
    id::{ServiceId, TaskId},
    log::{LogQuery, LogRecord},
    node::NodeDescription,
    spec::Driver,
    task::PublishedPort,
};
use muster_net::{HelperCommand, NetConfig, NetError, NodeNetwork};
use muster_pod::{
    Denial, Gatekeeper, PodSettings, Pods, TrustSettings,
    artifact::{ArtifactError, ArtifactSettings, Artifacts},
};
use muster_runtime::{Runtime, RuntimeConfig, RuntimeError, Volumes};
use muster_systemd::{Places, Units};
use muster_wire::AgentEnd;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::{JoinError, spawn_blocking},
};

use crate::{
    NodeIdentity, OwnTasks, Worker,
    driver::{Docker, DockerdSockets, Drivers, Native, PodDriver, TaskDriver},
    executor::Executor,
    history::History,
    housekeeping::{Disk, DiskLimits},
    lock,
    memory::MemoryFiles,
    shipping::{Shipped, Shipping},
    worker::Mail,
};

/// Word of pulls that may wait for the worker.
const PROGRESS_BACKLOG_MAX: usize = 256;

/// Sessions and questions that may wait for the worker. Beyond that their senders wait.
const MAIL_BACKLOG_MAX: usize = 8;

pub struct AgentConfig {
    pub data_dir: PathBuf,
    /// Even where the kernel has its own.
    pub userspace_wireguard: bool,
    /// What a task gets when it mounts `/var/run/docker.sock`, in place of the node's own.
    pub docker_socket: Option<PathBuf>,
    pub sockets: DockerdSockets,
    pub registries: RegistrySettings,
    pub trust: TrustSettings,
    pub artifacts: ArtifactSettings,
    pub pods: PodSettings,
    /// Where units' files are written, if not on the node's tmpfs. Absolute.
    pub units_dir: Option<PathBuf>,
    pub disk: DiskLimits,
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Images(#[from] ImageError),
    #[error(transparent)]
    Network(#[from] NetError),
    #[error(transparent)]
    Trust(#[from] Denial),
    #[error(transparent)]
    Artifacts(#[from] ArtifactError),
    /// A driver's own account.
    #[error("{0}")]
    Driver(String),
    #[error("the agent has crashed, which is a bug: {0}")]
    Crashed(#[from] JoinError),
}

/// What this node holds: images, volumes and logs.
#[derive(Clone)]
pub struct Agent {
    pub(crate) runtime: Runtime,
    images: ImageStore,
    network: NodeNetwork,
    pub(crate) drivers: Arc<Drivers>,
    docker: Option<Arc<Docker>>,
    shipping: Shipping,
    data_dir: PathBuf,
    /// What the node's rules and names were last made from.
    in_force: watch::Sender<Arc<Assignment>>,
    /// The newest worker's.
    mailbox: Arc<Mutex<mpsc::Sender<Mail>>>,
    pub(crate) disk: Disk,
    pub(crate) history: Arc<Mutex<History>>,
}

impl Agent {
    /// Sets the machine up for tasks, or adopts what is there. An error says what it lacks.
    pub async fn open(config: AgentConfig) -> Result<Self, AgentError> {
        let AgentConfig {
            data_dir,
            docker_socket,
            sockets,
            registries,
            units_dir,
            disk,
            trust,
            userspace_wireguard,
            artifacts,
            pods,
        } = config;
        // First, so that a wrong setting is refused before the machine is changed.
        let gatekeeper = Arc::new(spawn_blocking(move || Gatekeeper::open(trust)).await??);
        let images_dir = data_dir.join("images");
        let images = spawn_blocking(move || ImageStore::open(images_dir, registries)).await??;
        let tasks_home = data_dir.clone();
        images.spare(move || muster_runtime::mounted_layers(&tasks_home));
        let config = RuntimeConfig { data_dir: data_dir.clone(), docker_socket };
        let runtime = spawn_blocking(move || Runtime::open(config)).await??;
        let config = net_config(&runtime, userspace_wireguard);
        let network = spawn_blocking(move || NodeNetwork::open(config)).await??;
        network.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));

        let shipping = Shipping::new(data_dir.join("shipping"));
        let native =
            Native::new(runtime.clone(), images.clone(), network.clone(), shipping.clone());
        let units = Units::new(Places { data_dir: data_dir.clone(), units_dir });
        let mut others = BTreeMap::<_, Arc<dyn TaskDriver>>::new();
        others.insert(Driver::Systemd, Arc::new(units));
        let (dir, shims, store) = (data_dir.clone(), runtime.clone(), images.clone());
        let open_pods = move || {
            let artifacts = Artifacts::open(dir.join("artifacts"), artifacts);
            artifacts.map(|artifacts| (Pods::open(&dir, pods, shims, Some(store)), artifacts))
        };
        let (pods, artifacts) = spawn_blocking(open_pods).await??;
        let pods = PodDriver::new(pods, runtime.clone(), gatekeeper.clone(), artifacts);
        others.insert(Driver::Pod, Arc::new(pods));
        let docker = Docker::open(sockets, data_dir.clone(), runtime.clone(), network.clone());
        let docker = docker.await.map_err(AgentError::Driver)?.map(Arc::new);
        others.extend(docker.clone().map(|docker| (Driver::Docker, docker as _)));
        let drivers = Arc::new(Drivers::new(native, others, gatekeeper));

        let mailbox = Arc::new(Mutex::new(mpsc::channel(1).0));
        let in_force = watch::Sender::default();
        let (disk, history) = (Disk::new(data_dir.clone(), disk), Arc::default());
        Ok(Self {
            docker,
            shipping,
            runtime,
            images,
            network,
            drivers,
            data_dir,
            in_force,
            mailbox,
            disk,
            history,
        })
    }

    /// Adopts the node's tasks as a new process would. Any earlier worker must have ended.
    pub async fn worker(&self, node: NodeIdentity) -> Result<Worker, AgentError> {
        let Self { runtime, network, drivers, data_dir, in_force, mailbox, .. } = self.clone();
        let files = MemoryFiles::new(&data_dir, runtime.run_dir());
        let memory = files.load().unwrap_or_else(|error| {
            tracing::warn!("{error}; tasks are left as they are until a manager answers");
            None
        });
        let (progress, progress_heard) = mpsc::channel(PROGRESS_BACKLOG_MAX);
        let found = drivers.adopt().await?;
        drivers.report_to(&progress);
        let executor = Executor::new(node, drivers, network, in_force, progress);
        let (post, mail) = mpsc::channel(MAIL_BACKLOG_MAX);
        *lock(&mailbox) = post;
        Ok(Worker::new(Arc::new(executor), progress_heard, mail, files, memory, found))
    }

    /// Gives the worker a session in place of its last. With no worker, the session ends.
    pub async fn attach(&self, session: AgentEnd) {
        self.post(Mail::Session(session)).await;
    }

    /// What the worker knows now; `None` while there is none.
    pub async fn tasks(&self) -> Option<OwnTasks> {
        let (reply, answer) = oneshot::channel();
        self.post(Mail::Tasks(reply)).await;
        answer.await.ok()
    }

    async fn post(&self, mail: Mail) {
        let mailbox = lock(&self.mailbox).clone();
        drop(mailbox.send(mail).await);
    }

    /// Adds what the node can do for as long as its dockerd answers, and whether it has room.
    pub fn equip(&self, mut node: NodeDescription) -> NodeDescription {
        self.docker.iter().for_each(|docker| docker.equip(&mut node));
        node.short_of_disk = *self.disk.is_short.borrow();
        node
    }

    /// Resolves once `equip` may do otherwise than at the time of this call.
    pub fn equipment_changed(&self) -> impl Future<Output = ()> + use<> {
        let changed = self.docker.as_ref().map(|docker| docker.changed());
        let mut room = self.disk.is_short.subscribe();
        async move {
            match changed {
                Some(changed) => tokio::select! { () = changed => {}, _ = room.changed() => {} },
                None => drop(room.changed().await),
            }
        }
    }

    pub fn images(&self) -> &ImageStore {
        &self.images
    }

    pub fn network(&self) -> &NodeNetwork {
        &self.network
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub fn volumes(&self) -> &Volumes {
        self.runtime.volumes()
    }

    /// Where the tasks that have mounted the node's own socket call. It does not block.
    pub fn task_listener(&self) -> &std::os::unix::net::UnixListener {
        self.runtime.task_listener()
    }

    /// The standard streams of a one-off task.
    pub async fn console(&self, task: TaskId) -> Result<muster_runtime::Console, AgentError> {
        self.drivers.of(task).console(task).await.map_err(AgentError::Driver)
    }

    /// Whether this node could publish the ports. Blocks.
    pub fn check_ports(&self, ports: &[PublishedPort]) -> Result<(), AgentError> {
        Ok(self.network.check_ports(ports)?)
    }

    /// Waits until this node's rules publish exactly these ports for the service.
    pub async fn publishes(&self, service: ServiceId, ports: &[PublishedPort]) {
        let matches = |assignment: &Arc<Assignment>| {
            assignment.endpoints.get(&service).map_or(&[][..], |endpoint| &endpoint.ports) == ports
        };
        drop(self.in_force.subscribe().wait_for(matches).await);
    }

    /// What has become of the log lines that are sent on from this node, by service.
    pub fn shipped(&self) -> BTreeMap<String, Shipped> {
        self.shipping.shipped()
    }

    /// Following ends when the task has; for one that is not yet prepared, at once.
    pub fn logs(&self, task: TaskId, query: LogQuery) -> mpsc::Receiver<io::Result<LogRecord>> {
        self.drivers.of(task).logs(task, query)
    }
}

fn net_config(runtime: &Runtime, userspace_wireguard: bool) -> NetConfig {
    // The network adds the name of each of its helpers.
    let command = muster_runtime::helper_command("");
    let args = command.get_args().filter(|word| !word.is_empty()).map(ToOwned::to_owned).collect();
    let shelter = runtime.clone();
    NetConfig {
        run_dir: runtime.run_dir().to_owned(),
        helper: HelperCommand { name: "muster", program: command.get_program().into(), args },
        on_helper_spawn: Arc::new(move |pid| shelter.shelter(pid).map_err(io::Error::other)),
        userspace_wireguard,
    }
}
