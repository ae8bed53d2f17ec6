//! Docker Swarm as a benchmark's peer, driven through the Engine API.
//!
//! Its service is on no overlay network and restarts with no delay: Swarm at its fastest.

use std::path::{Path, PathBuf};
use std::process::Command;

use muster_lab::{Host, Process, call_api};
use serde_json::json;

use super::rows::poll;
use super::system::{System, WORKLOAD, get_json};
use crate::Result;

pub struct Swarm {
    host: Host,
    address: String,
    socket: PathBuf,
    daemon: Option<Process>,
    image_id: String,
}

impl Swarm {
    pub fn new(host: &Host, address: &str) -> Self {
        // dockerd reads and writes in both, and they are the machine's.
        host.sh("for d in /etc/docker /opt; do [ ! -d $d ] || mount -t tmpfs tmpfs $d; done");
        let socket = host.dir().join("docker.sock");
        let address = address.to_owned();
        Self { host: host.clone(), address, socket, daemon: None, image_id: String::new() }
    }

    fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Result<()> {
        Ok(call_api(&self.socket, &format!("POST {path}"), body).map(drop)?)
    }
}

impl System for Swarm {
    fn start(&mut self) -> Result<()> {
        let mut command = Command::new("dockerd");
        command.arg("--data-root").arg(self.host.dir().join("docker"));
        command.arg(format!("--host=unix://{}", self.socket.display()));
        let daemon = self.daemon.insert(self.host.spawn(command));
        poll("dockerd to answer", || match daemon.is_running() {
            true => Ok(call_api(&self.socket, "GET /_ping", "").is_ok()),
            false => Err(format!("dockerd ended: {}", daemon.output()).into()),
        })?;
        let init = json!({"ListenAddr": self.address, "AdvertiseAddr": self.address});
        self.post("/swarm/init", init.to_string())
    }

    fn is_ready(&self) -> bool {
        get_json(&self.socket, "/nodes").is_ok_and(|nodes| nodes[0]["Status"]["State"] == "ready")
    }

    fn load(&mut self, archive: &Path, image_id: &str) -> Result<()> {
        self.image_id = image_id.to_owned();
        self.post("/images/load", std::fs::read(archive)?)
    }

    fn create_service(&self, replicas: u32) -> Result<()> {
        // Swarm tries to pull an image that is named by anything but its id.
        let container = json!({"Image": self.image_id, "Args": WORKLOAD, "StopSignal": "SIGKILL"});
        let service = json!({
            "Name": "sleep",
            "TaskTemplate": {"ContainerSpec": container, "RestartPolicy": {"Delay": 0}},
            "Mode": {"Replicated": {"Replicas": replicas}},
        });
        self.post("/services/create", service.to_string())
    }

    fn running(&self) -> Result<u64> {
        let services = get_json(&self.socket, "/services?status=true")?;
        let running = &services[0]["ServiceStatus"]["RunningTasks"];
        Ok(running.as_u64().ok_or("the service is not listed")?)
    }
}
