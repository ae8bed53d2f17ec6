//! The parts of the native API's answers that a run looks at.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// Longer than a manager with no quorum takes to say so.
pub const ANSWER_LIMIT: Duration = Duration::from_secs(6);

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Service {
    pub name: String,
    pub stack: Option<String>,
    pub desired: usize,
    pub ready: usize,
    pub rollout: String,
    pub labels: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Task {
    pub id: String,
    pub service: String,
    pub slot: Option<u32>,
    pub node: Option<String>,
    pub state: State,
    pub desired_state: String,
    pub ready: bool,
    pub pid: Option<u32>,
    pub addresses: Vec<String>,
    pub reason: Option<String>,
}

/// In the order in which a task goes through them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Pending,
    Assigned,
    Preparing,
    Ready,
    Starting,
    Running,
    /// Given up with its node, where it may still run.
    Orphaned,
    #[serde(rename = "complete", alias = "shutdown", alias = "failed", alias = "rejected")]
    Ended,
}

impl Task {
    /// What its successors share with it.
    pub fn place(&self) -> String {
        match self.slot {
            Some(slot) => format!("{}.{slot}", self.service),
            None => format!("{} on {}", self.service, self.node.as_deref().unwrap_or("no node")),
        }
    }
}

/// What the node at `socket` answers for `path` below `/api/v1`.
pub fn get<T: DeserializeOwned>(socket: &Path, path: &str) -> Result<T, String> {
    match muster_lab::ask_api_within(ANSWER_LIMIT, socket, &format!("GET /api/v1{path}"), "") {
        Ok((200, body)) => serde_json::from_str(&body).map_err(|error| format!("{path}: {error}")),
        Ok((status, body)) => Err(format!("{path}: {status} {body}")),
        Err(error) => Err(format!("{path}: {error}")),
    }
}
