//! Muster as a benchmark's subject.
//!
//! Its clock also covers running `muster deploy` and making the stack's default network, neither
//! of which its peers pay for.

use std::path::{Path, PathBuf};

use muster_lab::{Host, Member, Node};
use serde_json::{Value, json};

use super::system::{IMAGE, Invitation, System, WORKLOAD, count_terms, get_json, get_rows};
use super::timing::poll;
use crate::Result;

pub struct Muster {
    node: Node,
    endpoint: String,
}

impl Muster {
    pub fn new(host: &Host, address: &str, binary: &Path) -> Self {
        Self { node: Node::new(binary, host), endpoint: format!("{address}:{}", Member::PORT) }
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        self.node.run(arguments).ok().map_err(|output| output.to_string().into())
    }

    fn nodes(&self) -> Vec<Value> {
        get_rows(&self.node.socket(), "/api/v1/nodes")
    }
}

impl System for Muster {
    fn start(&mut self) -> Result<()> {
        self.node.spawn_serve(&["--listen", &self.endpoint]);
        Ok(())
    }

    fn invitation(&self, role: &str) -> Result<Invitation> {
        let token = self.run(&["token", role])?.trim().to_owned();
        Ok(Invitation { manager: self.endpoint.clone(), token })
    }

    fn join(&mut self, Invitation { manager, token }: &Invitation) -> Result<()> {
        self.node.spawn_serve(&["--listen", &self.endpoint, "--join", manager, "--token", token]);
        // An image is loaded next.
        poll("the node to answer", || match self.node.is_serving() {
            true => Ok(!self.nodes().is_empty()),
            false => Err(format!("`serve` ended: {}", self.node.log()).into()),
        })
    }

    fn ready_nodes(&self) -> usize {
        let votes = |node: &Value| node["role"] == "worker" || node["reachability"] == "reachable";
        self.nodes().iter().filter(|node| node["status"] == "ready" && votes(node)).count()
    }

    fn leader(&self) -> Result<String> {
        let leader = self.nodes().into_iter().find(|node| node["leader"] == true);
        Ok(leader.as_ref().and_then(|node| node["name"].as_str()).ok_or("no node leads")?.into())
    }

    fn config_route(&self) -> (PathBuf, &'static str) {
        (self.node.socket(), "POST /api/v1/configs")
    }

    fn terms_led(&self) -> usize {
        count_terms(&self.node.log(), "this manager leads, in term ")
    }

    fn load(&mut self, archive: &Path, _: &str) -> Result<()> {
        self.run(&["image", "load", &archive.to_string_lossy()]).map(drop)
    }

    fn create_service(&self, replicas: u32) -> Result<()> {
        let stack = json!({"services": {"sleep": {
            "image": IMAGE,
            "pull_policy": "never",
            "command": WORKLOAD,
            "stop_signal": "SIGKILL",
            "deploy": {"replicas": replicas},
        }}});
        self.node.host.write("bench/stack.yaml", stack.to_string());
        self.run(&["deploy", "--detach", "bench/stack.yaml"]).map(drop)
    }

    fn running(&self) -> Result<u64> {
        let services = get_json(&self.node.socket(), "/api/v1/services")?;
        Ok(services[0]["running"].as_u64().ok_or("the service is not listed")?)
    }
}
