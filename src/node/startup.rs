//! Takes a node from its data directory to serving.
//!
//! Invariant: a join that fails has changed nothing on the machine. The socket answers once
//! the node has reported what became of its tasks, or has found nobody to report to.

use std::{net::TcpListener, path::PathBuf, sync::Arc, time::Duration};

use muster_agent::{Agent, AgentConfig, AgentError, DockerdSockets, NodeIdentity};
use muster_image::{ErrorKind, RegistrySettings};
use muster_model::{image::DEFAULT_REGISTRY, node::Role};
use muster_pki::{Identity, IdentityError};
use tokio::{sync::watch, time::sleep};

use super::{
    addresses,
    data_dir::{DataDir, IDENTITY},
    describe::{describe, names},
    enrol::{self, Entry},
    failed,
    keyring::{Keyring, Keys},
    member::{Front, Member, Site},
    parts::Parts,
    record::Record,
    settings::Settings,
    unlock,
};
use crate::cli::Failure;

/// A node that cannot store its reports must still be able to say why.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(10);

/// Enough for a leader to be found, or elected, when there is one to be had.
const LEADER_PATIENCE: Duration = Duration::from_secs(2);

const CERTIFICATES: &str = "/etc/muster/certs.d";

/// A node whose agent runs.
pub struct Started {
    site: Arc<Site>,
    pub agent: Agent,
    port: TcpListener,
    /// Absent if the API answers on it already.
    socket: Option<std::os::unix::net::UnixListener>,
    /// Absent while it is locked.
    identity: Option<Identity>,
    caught_up: std::pin::Pin<Box<dyn Future<Output = ()>>>,
}

/// Decides where the node listens, and takes that port.
pub fn place(
    settings: Settings,
    front: Front,
    dir: &DataDir,
    entry: &Entry,
    kept: Record,
) -> Result<(Site, TcpListener), Failure> {
    let mut record = if let Entry::Resume = entry {
        kept.clone()
    } else {
        Record { left: kept.left, ..Record::default() }
    };
    record.follow_flags(settings.listen, settings.advertise);
    record.forced &= settings.force_new_cluster;
    if let Entry::Join(..) = entry {
        record.listen =
            record.listen.or(settings.join.first().map(|at| addresses::everywhere(*at)));
    }
    let port = addresses::bind(record.listen)?;
    let bound = port.local_addr().map_err(failed)?;
    if record.listen.is_none() && record.advertise.is_some() {
        tracing::warn!("no other machine can reach the advertised address: give --listen too");
    }
    if record != kept {
        record.write(&dir.path)?;
    }
    let site = Site {
        description: watch::Sender::new(describe(&settings, &record, bound)?),
        record: watch::Sender::new(record),
        front,
        dir: dir.path.clone(),
        bound,
        settings,
    };
    Ok((site, port))
}

/// `open` is the agent of a node whose API answers already.
pub async fn start(
    site: Arc<Site>,
    port: TcpListener,
    dir: &DataDir,
    entry: Entry,
    open: Option<Agent>,
    parts: &mut Parts,
) -> Result<Started, Failure> {
    let (mut record, description) =
        (site.record.borrow().clone(), site.description.borrow().clone());
    let hostname = description.hostname.clone();
    let mut identity = match &entry {
        Entry::Found => None,
        Entry::Join(token, terms) => {
            let managers = &site.settings.join;
            Some(enrol::join(&site.dir, &mut record, &description, managers, token, *terms).await?)
        }
        Entry::Resume => resume(&site, &mut record)?,
    };
    // Clients wait in its backlog.
    let socket = open.is_none().then(|| dir.listen()).transpose()?;
    let found = async {
        if let Entry::Found = entry {
            let etcd = site.settings.etcd.as_ref();
            identity = Some(enrol::found(&site.dir, &mut record, description, etcd).await?);
        }
        Ok::<_, Failure>(())
    };
    let agent = async {
        match open {
            Some(agent) => Ok(agent),
            None => open_agent(&site.settings, dir).await,
        }
    };
    let (agent, found) = tokio::join!(agent, found);
    let agent = agent.and_then(|agent| found.map(|()| agent))?;
    let id = record.id.ok_or_else(|| failed("node.toml has lost the node's id: restore it"))?;
    // The agent has made the node's key pair. After a join, the managers' own addresses also say
    // more about the route to them than `--join` did.
    site.description.send_replace(agent.equip(describe(&site.settings, &record, site.bound)?));
    site.record.send_replace(record);

    let node = NodeIdentity { id, hostname };
    let worker = agent.worker(node.clone()).await.map_err(failed)?;
    let caught_up = Box::pin(worker.caught_up());
    parts.start_agent(agent.clone(), node, worker);
    Ok(Started { site, agent, port, socket, identity, caught_up })
}

impl Started {
    /// Sets `member` as soon as there is one, so that a stop from then on is announced.
    pub async fn take_part(
        self,
        parts: &mut Parts,
        member: &mut Option<Arc<Member>>,
    ) -> Result<(), Failure> {
        let Self { site, agent, port, socket, identity, caught_up } = self;
        let api = site.front.api(&agent);
        let (path, mut closed) = (site.dir.join(IDENTITY), socket.zip(Some(api)));
        let mut open = |parts: &mut Parts| {
            closed.take().map(|(socket, api)| parts.start_api(socket, api, &site.settings.fleet))
        };
        let (keys, unlocker) = match identity {
            Some(identity) => (Keys { identity, lock: None }, None),
            None => {
                let offers = unlock::lock(&site.front.standing);
                open(parts);
                unlock::await_key(&path, offers)
                    .await
                    .map(|(keys, unlocker)| (keys, Some(unlocker)))?
            }
        };
        let node = Arc::new(Member::new(site.clone(), agent, Keyring::new(path, keys)?));
        parts.start_member(member.insert(node.clone()), port);
        tokio::select! {
            biased;
            failure = parts.failure() => return Err(failure),
            () = caught_up => {}
            () = leaderless(&node) => tracing::warn!("no leader answers yet; tasks keep running"),
            () = sleep(CATCH_UP_PATIENCE) => {
                tracing::warn!("tasks' states may be out of date: the agent is still reporting them");
            }
        }
        node.await_own_manager().await;
        node.show_standing();
        open(parts);
        drop(unlocker.map(|unlocker| unlocker.send(Ok(()))));
        tracing::info!(
            "node {} ({}), a {}, is serving on {} and listening on {}",
            site.description.borrow().name,
            node.id.short(),
            node.keyring.certified().subject.role.as_str(),
            site.dir.join(crate::cli::SOCKET_NAME).display(),
            site.bound,
        );
        Ok(())
    }
}

async fn leaderless(node: &Member) {
    node.await_own_manager().await;
    sleep(LEADER_PATIENCE).await;
    _ = node.uplink.sessions().wait_for(|open| *open == 0).await;
}

/// `None` if the identity is sealed.
fn resume(site: &Site, record: &mut Record) -> Result<Option<Identity>, Failure> {
    let path = site.dir.join(IDENTITY);
    let identity = match Identity::load(&path, None) {
        Err(IdentityError::Locked) => return Ok(None),
        loaded => loaded.map_err(failed)?,
    };
    let identity = identity.ok_or_else(|| {
        failed(format!(
            "{} is missing\nPut it back, or run `muster down`, empty the directory and join anew.",
            path.display()
        ))
    })?;
    enrol::claim_id(&site.dir, record, &identity)?;
    let role = identity.credentials.certified().map_err(failed)?.subject.role;
    if site.settings.force_new_cluster && (role == Role::Worker || identity.data_key.is_none()) {
        let advice = "--force-new-cluster needs a manager's data directory, and this is a worker's";
        return Err(Failure::Usage(advice.to_owned()));
    }
    Ok(Some(identity))
}

pub async fn open_agent(settings: &Settings, dir: &DataDir) -> Result<Agent, Failure> {
    let docker_socket = settings.docker_socket.as_deref().map(std::path::absolute).transpose();
    let units_dir = settings.units_dir.as_deref().map(std::path::absolute).transpose();
    let config = AgentConfig {
        units_dir: units_dir.map_err(failed)?,
        pods: muster_pod::PodSettings {
            node: names(settings)?.0.to_string(),
            ..settings.pods.clone()
        },
        trust: settings.trust.clone(),
        artifacts: muster_pod::artifact::ArtifactSettings {
            cert_dirs: vec![PathBuf::from(CERTIFICATES)],
            ..settings.artifacts.clone()
        },
        data_dir: dir.path.clone(),
        disk: settings.disk,
        userspace_wireguard: settings.userspace_wireguard,
        docker_socket: docker_socket.map_err(failed)?,
        sockets: DockerdSockets { dockerd: settings.dockerd.clone(), own: dir.socket() },
        registries: RegistrySettings {
            insecure: settings.insecure_registries.clone(),
            mirrors: [(DEFAULT_REGISTRY.to_owned(), settings.registry_mirrors.clone())].into(),
            cert_dirs: vec![PathBuf::from(CERTIFICATES)],
        },
    };
    Agent::open(config).await.map_err(|error| match error {
        AgentError::Images(error) if error.kind() == ErrorKind::Settings => {
            Failure::Usage(error.to_string())
        }
        AgentError::Trust(denial) => Failure::Usage(denial.to_string()),
        error => failed(error),
    })
}
