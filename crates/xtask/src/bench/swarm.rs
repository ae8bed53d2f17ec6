//! Docker Swarm as a benchmark's peer, driven through the Engine API.
//!
//! Its service is on no overlay network and restarts with no delay: Swarm at its fastest.

use std::path::{Path, PathBuf};
use std::process::Command;

use muster_lab::{Host, Process, call_api};
use serde_json::{Value, json};

use super::system::{Invitation, System, WORKLOAD, count_terms, get_json, get_rows};
use super::timing::poll;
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

    fn start_daemon(&mut self) -> Result<()> {
        let mut command = Command::new("dockerd");
        command.arg("--data-root").arg(self.host.dir().join("docker"));
        command.arg(format!("--host=unix://{}", self.socket.display()));
        let daemon = self.daemon.insert(self.host.spawn(command));
        poll("dockerd to answer", || match daemon.is_running() {
            true => Ok(call_api(&self.socket, "GET /_ping", "").is_ok()),
            false => Err(format!("dockerd ended: {}", daemon.output()).into()),
        })
    }
}

impl System for Swarm {
    fn start(&mut self) -> Result<()> {
        self.start_daemon()?;
        let init = json!({"ListenAddr": self.address, "AdvertiseAddr": self.address});
        self.post("/swarm/init", init.to_string())
    }

    fn invitation(&self, role: &str) -> Result<Invitation> {
        let swarm = get_json(&self.socket, "/swarm")?;
        let token = &swarm["JoinTokens"][if role == "manager" { "Manager" } else { "Worker" }];
        let token = token.as_str().ok_or("Swarm gives no token")?.to_owned();
        Ok(Invitation { manager: format!("{}:2377", self.address), token })
    }

    fn join(&mut self, Invitation { manager, token }: &Invitation) -> Result<()> {
        self.start_daemon()?;
        let join = json!({
            "ListenAddr": self.address,
            "AdvertiseAddr": self.address,
            "RemoteAddrs": [manager],
            "JoinToken": token,
        });
        self.post("/swarm/join", join.to_string())
    }

    fn ready_nodes(&self) -> usize {
        let votes = |node: &Value| {
            node["Spec"]["Role"] == "worker" || node["ManagerStatus"]["Reachability"] == "reachable"
        };
        let nodes = get_rows(&self.socket, "/nodes");
        nodes.iter().filter(|node| node["Status"]["State"] == "ready" && votes(node)).count()
    }

    fn leader(&self) -> Result<String> {
        let nodes = get_rows(&self.socket, "/nodes");
        let leader = nodes.iter().find(|node| node["ManagerStatus"]["Leader"] == true);
        let name = leader.and_then(|node| node["Description"]["Hostname"].as_str());
        Ok(name.ok_or("no node leads")?.into())
    }

    fn config_route(&self) -> (PathBuf, &'static str) {
        (self.socket.clone(), "POST /configs/create")
    }

    fn terms_led(&self) -> usize {
        let log = self.daemon.as_ref().map(|daemon| daemon.output().stderr).unwrap_or_default();
        count_terms(&log, "became leader at term ")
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
