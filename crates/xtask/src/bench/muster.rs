//! Muster as a benchmark's subject.
//!
//! Its clock also covers running `muster deploy` and making the stack's default network, neither
//! of which its peers pay for.

use std::path::Path;

use muster_lab::{Host, Node};
use serde_json::json;

use super::system::{IMAGE, System, WORKLOAD, get_json};
use crate::Result;

pub struct Muster(Node);

impl Muster {
    pub fn new(host: &Host, binary: &Path) -> Self {
        Self(Node::new(binary, host))
    }

    fn run(&self, arguments: &[&str]) -> Result<()> {
        self.0.run(arguments).ok().map(drop).map_err(|output| output.to_string().into())
    }
}

impl System for Muster {
    fn start(&mut self) -> Result<()> {
        self.0.spawn_serve(&[]);
        Ok(())
    }

    fn is_ready(&self) -> bool {
        get_json(&self.0.socket(), "/api/v1/nodes").is_ok_and(|nodes| nodes[0]["status"] == "ready")
    }

    fn load(&mut self, archive: &Path, _: &str) -> Result<()> {
        self.run(&["image", "load", &archive.to_string_lossy()])
    }

    fn create_service(&self, replicas: u32) -> Result<()> {
        let stack = json!({"services": {"sleep": {
            "image": IMAGE,
            "pull_policy": "never",
            "command": WORKLOAD,
            "stop_signal": "SIGKILL",
            "deploy": {"replicas": replicas},
        }}});
        self.0.host.write("bench/stack.yaml", stack.to_string());
        self.run(&["deploy", "--detach", "bench/stack.yaml"])
    }

    fn running(&self) -> Result<u64> {
        let services = get_json(&self.0.socket(), "/api/v1/services")?;
        Ok(services[0]["running"].as_u64().ok_or("the service is not listed")?)
    }
}
