//! Nomad as a benchmark's peer: one agent on each host, which on a manager is server and client.
//!
//! Its containers are those of the `exec` driver, in a root that holds only busybox. They have no
//! network namespace, no seccomp filter and no dockerd beside them, so Nomad has the lighter load.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;

use muster_lab::{Host, PATIENCE, Process};
use serde_json::{Value, json};

use super::client::{Client, Request};
use super::system::{Api, Invitation, Role, Service, Shape, System};
use crate::Result;

const HTTP_PORT: u16 = 4646;

pub struct Nomad {
    host: Host,
    address: String,
    agent: Option<Process>,
}

impl Nomad {
    pub fn new(host: &Host, address: &str) -> Self {
        host.sh("mkdir -p root/bin; cp \"$(command -v busybox)\" root/bin/sleep");
        Self { host: host.clone(), address: address.to_owned(), agent: None }
    }

    /// `server` is the block of that name, and `servers` are those that its client first calls.
    fn run(&mut self, server: Value, servers: &[&str]) {
        let dir = self.host.dir();
        let config = json!({
            "data_dir": dir.join("nomad"),
            "advertise": {"http": self.address, "rpc": self.address, "serf": self.address},
            "disable_update_check": true,
            // Writes that hang on a dead leader would use up the default of 100.
            "limits": {"http_max_conns_per_client": 0},
            "consul": {"auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
            "server": server,
            "client": {
                "enabled": true,
                "servers": servers,
                "network_interface": "eth0",
                "chroot_env": {dir.join("root/bin").to_string_lossy(): "/bin"},
                // It would otherwise wait for the metadata services of four clouds.
                "options": {"fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean"},
            },
            "plugin": {"raw_exec": {"config": {"enabled": true}}},
        });
        let mut command = Command::new("nomad");
        command.args(["agent", "-config"]).arg(self.host.write("nomad.json", config.to_string()));
        self.agent = Some(self.host.spawn(command));
    }

    fn voters(&self) -> Result<Vec<Value>> {
        let raft = self.get("/v1/operator/raft/configuration")?;
        let servers = raft["Servers"].as_array().ok_or("no server is listed")?;
        Ok(servers.iter().filter(|server| server["Voter"] == true).cloned().collect())
    }

    fn count_ready(&self) -> Result<usize> {
        let clients = self.rows("/v1/nodes")?;
        let servers = self.get("/v1/agent/members")?["Members"].as_array().map_or(0, Vec::len);
        let ready = clients.iter().filter(|node| node["Status"] == "ready").count();
        Ok(ready.saturating_sub(servers.saturating_sub(self.voters()?.len())))
    }
}

fn job(service: Service) -> Result<Value> {
    let driver = match service.shape {
        Shape::Containers => "exec",
        Shape::Processes => "raw_exec",
        Shape::OnOverlay | Shape::Unplaceable => return Err("Nomad has no such service".into()),
    };
    let [program, argument] = service.command();
    let task = json!({
        "Name": Service::NAME,
        "Driver": driver,
        "Config": {"command": program, "args": [argument]},
        "KillSignal": "SIGKILL",
        "Resources": {"CPU": 1, "MemoryMB": 64},
        "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
    });
    let group = json!({
        "Name": Service::NAME,
        "Count": service.replicas,
        "Tasks": [task],
        "EphemeralDisk": {"SizeMB": 10},
        "Spreads": [{"Attribute": "${node.unique.id}", "Weight": 100}],
        "RestartPolicy": {"Delay": 0},
        "Update":
            {"MaxParallel": Service::PARALLELISM, "MinHealthyTime": 0, "HealthCheck": "task_states"},
    });
    Ok(json!({"Job": {"ID": Service::NAME, "Type": "service", "TaskGroups": [group]}}))
}

impl System for Nomad {
    fn start(&mut self) -> Result<()> {
        self.run(json!({"enabled": true, "bootstrap_expect": 1}), &[]);
        Ok(())
    }

    fn invitation(&self, role: Role) -> Result<Invitation> {
        let port = if role == Role::Manager { 4648 } else { 4647 };
        Ok(Invitation { role, manager: format!("{}:{port}", self.address), token: String::new() })
    }

    fn join(&mut self, Invitation { role, manager, .. }: &Invitation) -> Result<()> {
        match role {
            Role::Manager => {
                self.run(json!({"enabled": true, "server_join": {"retry_join": [manager]}}), &[]);
            }
            Role::Worker => self.run(json!({"enabled": false}), &[manager]),
        }
        Ok(())
    }

    fn terms_led(&self) -> usize {
        let log = self.agent.as_ref().map(|agent| agent.output().stdout).unwrap_or_default();
        log.matches("entering leader state").count()
    }

    /// The root that its tasks get is there already.
    fn load(&mut self, _: &Path, _: &str) -> Result<()> {
        Ok(())
    }

    fn api(&self) -> &dyn Api {
        self
    }
}

impl Api for Nomad {
    fn connect(&self) -> std::io::Result<Client> {
        let stream =
            self.host.in_network(|| TcpStream::connect((Ipv4Addr::LOCALHOST, HTTP_PORT)))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(Client::new(stream))
    }

    fn ready_nodes(&self) -> usize {
        self.count_ready().unwrap_or_default()
    }

    fn leader(&self) -> Result<String> {
        let voters = self.voters()?;
        let leader = voters.iter().find(|server| server["Leader"] == true);
        let name = leader.and_then(|server| server["Node"].as_str()?.strip_suffix(".global"));
        Ok(name.ok_or("no node leads")?.into())
    }

    fn write(&self, name: &str) -> Request {
        Request { line: format!("PUT /v1/var/{name}"), body: json!({"Items": {"data": "x"}}) }
    }

    fn written(&self) -> Result<BTreeSet<String>> {
        let variables = self.rows("/v1/vars")?;
        Ok(variables.iter().filter_map(|it| Some(it["Path"].as_str()?.to_owned())).collect())
    }

    fn prepare(&self, service: Service) -> Result<()> {
        job(service).map(drop)
    }

    fn create(&self, service: Service) -> Result<()> {
        self.post("/v1/jobs", job(service)?)
    }

    fn update(&self, service: Service) -> Result<()> {
        Api::create(self, service)
    }

    fn running(&self) -> Result<u64> {
        let summary = self.get(&format!("/v1/job/{}/summary", Service::NAME))?;
        Ok(summary["Summary"][Service::NAME]["Running"].as_u64().ok_or("the job is not listed")?)
    }

    fn verdicts(&self, _: &[u32]) -> Result<usize> {
        Err("Nomad makes no tasks that it cannot place".into())
    }
}
