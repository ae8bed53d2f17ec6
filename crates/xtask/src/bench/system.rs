//! What a benchmark asks of an orchestrator.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use muster_lab::{Host, call_api};
use serde_json::Value;

use super::{Options, muster::Muster, swarm::Swarm};
use crate::Result;

/// The tag of the image that every task runs. Nothing listens there, so nothing can be pulled.
pub const IMAGE: &str = "localhost:5000/busybox:1";

/// The workload, by which its processes are told from the orchestrator's. It stops on SIGKILL.
pub const WORKLOAD: [&str; 2] = ["sleep", "3600"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Kind {
    Muster,
    Swarm,
}

impl Kind {
    pub(super) fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Muster => &[],
            Self::Swarm => &["dockerd", "iptables"],
        }
    }

    /// Prepares `host`, which has `address`, and starts nothing yet.
    pub(super) fn install(self, host: &Host, address: &str, options: &Options) -> Box<dyn System> {
        match self {
            Self::Muster => Box::new(Muster::new(host, address, &options.muster)),
            Self::Swarm => Box::new(Swarm::new(host, address)),
        }
    }
}

/// One node with default settings. Its test host's end is what stops it.
pub trait System {
    /// Starts its daemon and founds a cluster.
    fn start(&mut self) -> Result<()>;
    /// What lets another node join this manager's cluster as a `manager` or `worker`.
    fn invitation(&self, role: &str) -> Result<Invitation>;
    /// Starts its daemon and joins a cluster.
    fn join(&mut self, invitation: &Invitation) -> Result<()>;
    /// How many nodes the API reports ready. A manager counts once it votes.
    fn ready_nodes(&self) -> usize;
    /// The host name of the node that the API reports as the leader.
    fn leader(&self) -> Result<String>;
    /// The API's socket, and the request that creates a config there.
    fn config_route(&self) -> (PathBuf, &'static str);
    /// In how many Raft terms this node has been the leader, by its log.
    fn terms_led(&self) -> usize;
    /// Takes in the `docker save` archive of [`IMAGE`].
    fn load(&mut self, archive: &Path, image_id: &str) -> Result<()>;
    /// Asks for a service of [`WORKLOAD`], and does not wait for it.
    fn create_service(&self, replicas: u32) -> Result<()>;
    /// How many of that service's tasks the API reports running, by its cheapest call.
    fn running(&self) -> Result<u64>;
}

pub struct Invitation {
    /// A manager, as `IP:PORT`.
    pub manager: String,
    pub token: String,
}

/// How many different numbers follow `marker` in `log`.
pub fn count_terms(log: &str, marker: &str) -> usize {
    let numbers =
        log.split(marker).skip(1).map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
    numbers.collect::<BTreeSet<_>>().len()
}

/// The rows of a listing, or none while the API does not answer.
pub fn get_rows(socket: &Path, path: &str) -> Vec<Value> {
    get_json(socket, path).ok().and_then(|rows| rows.as_array().cloned()).unwrap_or_default()
}

pub fn get_json(socket: &Path, path: &str) -> Result<Value> {
    Ok(call_api(socket, &format!("GET {path}"), "")?.parse()?)
}
