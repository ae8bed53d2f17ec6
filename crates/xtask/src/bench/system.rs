//! What a benchmark asks of an orchestrator.

use std::path::Path;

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
            Self::Muster => Box::new(Muster::new(host, &options.muster)),
            Self::Swarm => Box::new(Swarm::new(host, address)),
        }
    }
}

/// One node with default settings. Its test host's end is what stops it.
pub trait System {
    /// Starts its daemon and founds a cluster.
    fn start(&mut self) -> Result<()>;
    /// Whether the API reports a ready node.
    fn is_ready(&self) -> bool;
    /// Takes in the `docker save` archive of [`IMAGE`].
    fn load(&mut self, archive: &Path, image_id: &str) -> Result<()>;
    /// Asks for a service of [`WORKLOAD`], and does not wait for it.
    fn create_service(&self, replicas: u32) -> Result<()>;
    /// How many of that service's tasks the API reports running, by its cheapest call.
    fn running(&self) -> Result<u64>;
}

pub fn get_json(socket: &Path, path: &str) -> Result<Value> {
    Ok(call_api(socket, &format!("GET {path}"), "")?.parse()?)
}
