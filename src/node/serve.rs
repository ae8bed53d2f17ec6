//! `muster serve`: a manager, an agent and the API in one process.
//!
//! Invariant: the socket answers only once the node is registered and has reported what
//! became of its tasks. However this process ends, they keep running.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use muster_agent::{Agent, AgentConfig, AgentError, Connect, Link, NodeIdentity};
use muster_image::{ErrorKind, RegistrySettings};
use muster_manager::Manager;
use muster_model::{id::NodeId, image::DEFAULT_REGISTRY, node::NodeDescription};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};

use super::{data_dir::DataDir, describe::describe, failed, require_root, settings::Settings};
use crate::cli::Failure;

/// From the signal to the exit, at most. All that was acknowledged is on disk already.
pub const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(5);

/// A node that cannot store its reports must still be able to say why.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(10);

/// The loops do little work themselves, and each thread costs memory on an idle node.
const WORKER_THREADS: usize = 2;

/// The kernel's default ceiling. Each task and client takes a few.
const OPEN_FILES: u64 = 1 << 20;

const CERTIFICATES: &str = "/etc/muster/certs.d";

pub fn run(settings: &Settings) -> Result<(), Failure> {
    require_root("serve")?;
    let description = describe(settings)?;
    let (dir, node) = DataDir::claim(&settings.data_dir)?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES)));
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {cause}");
    }
    let config = agent_config(settings, &dir, node, &description)?;

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(WORKER_THREADS).enable_all().build().map_err(failed)?;
    let served = runtime.block_on(async {
        let stop = Stop::on_signals().map_err(failed)?;
        let overdue = async {
            stop.clone().wait().await;
            sleep(SHUTDOWN_DEADLINE).await;
        };
        tokio::select! {
            served = serve(&dir, config, description, &stop) => served,
            () = overdue => Err(failed("the node did not stop in time; tasks keep running")),
        }
    });
    // Work that is stuck in the kernel must not hold up the exit.
    runtime.shutdown_background();
    let removed = dir.remove_socket();
    // Such work may still write, so the lock has to last as long as the process.
    std::mem::forget(dir);
    served.and(removed)
}

async fn serve(
    dir: &DataDir,
    config: AgentConfig,
    description: NodeDescription,
    stop: &Stop,
) -> Result<(), Failure> {
    // Before the agent, whose tasks may mount it. Clients wait in its backlog.
    let listener = UnixListener::from_std(dir.listen()?).map_err(failed)?;
    let (node, name) = (config.node.id, description.name.clone());
    let store = dir.path.join("store");
    let (agent, manager) = tokio::join!(Agent::open(config), Manager::open(&store, node));
    let (agent, worker) = agent.map_err(|error| match error {
        AgentError::Images(error) if error.kind() == ErrorKind::Settings => {
            Failure::Usage(error.to_string())
        }
        error => failed(error),
    })?;
    let manager = manager.map_err(failed)?;
    let connect = connector(manager.clone(), node, description);
    let link = Link::new(connect().await.map_err(failed)?, connect);
    let caught_up = worker.caught_up();
    let mut worker = tokio::spawn(worker.run(link, stop.clone().wait()));
    if timeout(CATCH_UP_PATIENCE, caught_up).await.is_err() {
        tracing::warn!("tasks' states may be out of date: the agent is still reporting them");
    }
    tracing::info!("node {name} ({}) is serving on {}", node.short(), dir.socket().display());

    let api = muster_api::Node { manager: manager.clone(), agent };
    let api = tokio::spawn(muster_api::serve(listener, api, stop.clone().wait()));
    let outcome = tokio::select! {
        worked = &mut worker => worked.map_err(failed).and_then(|worked| worked.map_err(failed)),
        cause = manager.failed() => Err(failed(cause)),
    };
    stop.0.send_replace(true);
    let answered = api.await;
    // The manager goes last: an agent without one would begin to restart tasks by itself.
    manager.shutdown().await;
    tracing::info!("the node has stopped; its tasks keep running");
    outcome.and(answered.map_err(failed))
}

fn connector(manager: Manager, node: NodeId, description: NodeDescription) -> Connect {
    Arc::new(move || {
        let (manager, description) = (manager.clone(), description.clone());
        Box::pin(async move { manager.connect(node, description).await.map_err(|e| e.to_string()) })
    })
}

fn agent_config(
    settings: &Settings,
    dir: &DataDir,
    id: NodeId,
    description: &NodeDescription,
) -> Result<AgentConfig, Failure> {
    let docker_socket = settings.docker_socket.as_deref().map(std::path::absolute).transpose();
    Ok(AgentConfig {
        node: NodeIdentity { id, hostname: description.hostname.clone() },
        data_dir: dir.path.clone(),
        docker_socket: docker_socket.map_err(failed)?.unwrap_or_else(|| dir.socket()),
        registries: RegistrySettings {
            insecure: settings.insecure_registries.clone(),
            mirrors: [(DEFAULT_REGISTRY.to_owned(), settings.registry_mirrors.clone())].into(),
            cert_dirs: vec![PathBuf::from(CERTIFICATES)],
        },
    })
}

/// Tells the node's parts to end.
#[derive(Clone)]
struct Stop(watch::Sender<bool>);

impl Stop {
    fn on_signals() -> io::Result<Self> {
        let stop = Self(watch::Sender::new(false));
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signal, stop) = (signal(kind)?, stop.clone());
            tokio::spawn(async move {
                signal.recv().await;
                stop.0.send_replace(true);
            });
        }
        Ok(stop)
    }

    async fn wait(self) {
        // It cannot be closed while this sender lives.
        let _ = self.0.subscribe().wait_for(|stop| *stop).await;
    }
}
