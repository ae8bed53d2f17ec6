//! How a node comes to be in a cluster: it founds one, joins one, or is in one already.
//!
//! Invariant: saving the identity is the step that completes either way in. Until then the
//! directory counts as empty, and a repeated join is the same node.

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use muster_manager::{Etcd, Joined, UplinkError};
use muster_model::{
    codec,
    id::NodeId,
    node::{Availability, NodeDescription},
};
use muster_pki::{Credentials, Identity, JoinToken, NodeKey};
use muster_wire::WireError;
use tokio::time::{Instant, sleep};

use super::{
    backoff::Backoff,
    data_dir::{self, IDENTITY, STORE},
    failed, now,
    record::{Record, replace_file},
    settings::Settings,
};
use crate::cli::Failure;

/// The key of a join under way, from which the cluster derives the node's id.
const JOIN_KEY: &str = "join.key";

/// Outlasts an election, and the time that a dead node of the same name takes to be down.
const JOIN_PATIENCE: Duration = Duration::from_secs(15);

pub enum Entry {
    Found,
    Join(JoinToken, Terms),
    Resume,
}

/// What `docker swarm join` asks for beyond `--join`.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub availability: Availability,
    /// In a Swarm, tasks' traffic has one port on every node.
    pub adopts_port: bool,
}

impl Entry {
    /// `is_used` says that the data directory has an identity. `None` if the node is to wait for
    /// its API to say, as one does that `has_left` a cluster.
    pub fn choose(
        settings: &Settings,
        is_used: bool,
        has_left: bool,
    ) -> Result<Option<Self>, Failure> {
        let wrong = |advice: &str| Err(Failure::Usage(advice.to_owned()));
        match (&settings.join[..], &settings.token) {
            _ if is_used => Ok(Some(Self::Resume)),
            _ if settings.force_new_cluster => {
                wrong("--force-new-cluster needs a manager's data directory, and this one is new")
            }
            ([], None) => Ok((!settings.no_init && !has_left).then_some(Self::Found)),
            ([], Some(_)) => wrong("--token needs --join, with the address of a manager"),
            (_, None) => {
                wrong("--join needs --token, which `muster token worker` prints on a manager")
            }
            (_, Some(token)) => token
                .parse()
                .map(|token| Some(Self::Join(token, Terms::default())))
                .map_err(|bad| Failure::Usage(format!("--token: {bad}"))),
        }
    }
}

pub async fn found(
    dir: &Path,
    record: &mut Record,
    description: NodeDescription,
    etcd: Option<&Etcd>,
) -> Result<Identity, Failure> {
    data_dir::erase_store(dir)?;
    let identity = muster_manager::found_with(&dir.join(STORE), etcd, description).await;
    let identity = identity.map_err(failed)?;
    tracing::info!("founded a new cluster");
    complete(dir, record, identity)
}

pub async fn join(
    dir: &Path,
    record: &mut Record,
    description: &NodeDescription,
    managers: &[SocketAddr],
    token: &JoinToken,
    terms: Terms,
) -> Result<Identity, Failure> {
    let path = dir.join(JOIN_KEY);
    let earlier = fs::read(&path).ok().and_then(|bytes| codec::decode(&bytes).ok());
    let key = earlier.map_or_else(NodeKey::generate, Ok).map_err(failed)?;
    replace_file(&path, &codec::encode(&key).map_err(failed)?)?;
    let request = key.request().map_err(failed)?;

    let deadline = Instant::now() + JOIN_PATIENCE;
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
    let Joined { issued, managers, overlay_port } = loop {
        let attempt =
            muster_manager::join(managers, token, &request, description, terms.availability, None);
        let error = match attempt.await {
            Ok(joined) => break joined,
            Err(error) => error,
        };
        if error.is_removed() {
            data_dir::remove(&path)?;
            return Err(failed(
                "an earlier join from this directory was cut short, and its node has been removed\n\
                 Run this again to join as a new node.",
            ));
        }
        let is_worker = matches!(error, UplinkError::Wire(WireError::NotManager { .. }));
        if error.is_final() || (is_worker && managers.len() == 1) || Instant::now() > deadline {
            return Err(failed(format!("cannot join the cluster: {error}")));
        }
        backoff.complain(format!("cannot join the cluster yet: {error}"));
        sleep(backoff.pause()).await;
    };
    let credentials = Credentials::new(key, issued, now()).map_err(failed)?;
    let subject = credentials.certified().map_err(failed)?.subject;
    // First, since an identity with no address to go to would be stranded.
    record.follow_managers(subject.node, &managers);
    record.overlay_port = overlay_port.filter(|_| terms.adopts_port);
    record.write(dir)?;
    data_dir::erase_store(dir)?;
    tracing::info!("joined the cluster as a {}", subject.role.as_str());
    complete(dir, record, Identity::new(credentials))
}

pub fn complete(dir: &Path, record: &mut Record, identity: Identity) -> Result<Identity, Failure> {
    identity.save(&dir.join(IDENTITY), None).map_err(failed)?;
    claim_id(dir, record, &identity)?;
    Ok(identity)
}

/// Tidies up after the identity is saved, in this process or one that crashed.
pub fn claim_id(dir: &Path, record: &mut Record, identity: &Identity) -> Result<NodeId, Failure> {
    let id = identity.credentials.certified().map_err(failed)?.subject.node;
    if let Some(owner) = record.id.filter(|owner| *owner != id) {
        return Err(failed(format!(
            "{} holds the certificate of node {id}, and this is the directory of node {owner}\n\
             Put its own back, or run `muster down`, empty the directory and join anew.",
            dir.join(IDENTITY).display()
        )));
    }
    data_dir::remove(&dir.join(JOIN_KEY))?;
    if record.id.replace(id).is_none() {
        record.left = false;
        record.write(dir)?;
    }
    Ok(id)
}
