//! The metrics that every node has of itself.

use std::{collections::BTreeMap, path::Path};

use muster_agent::{OwnTasks, Shipped};
use muster_api::Standing;
use muster_model::task::TaskState;

use crate::{health, page::Page};

/// Those of a task that has a node and has not ended.
const STATES: [TaskState; 5] = [
    TaskState::Assigned,
    TaskState::Preparing,
    TaskState::Ready,
    TaskState::Starting,
    TaskState::Running,
];

pub fn standing(page: &mut Page, standing: &Standing) {
    let (name, role) = match standing {
        Standing::Member(member) => (member.description.name.as_str(), member.role.as_str()),
        Standing::Locked(_) | Standing::Outside(_) | Standing::Inactive => ("", ""),
    };
    page.gauge("muster_info", "This node's name, role and release.")
        .add(&[("node", name), ("role", role), ("version", env!("CARGO_PKG_VERSION"))], 1);
    page.gauge("muster_ready", "Whether /readyz says that this node is ready.")
        .is(u8::from(health::hindrance(standing).is_none()));
    page.gauge("muster_locked", "Whether this node waits for its unlock key.")
        .is(u8::from(matches!(standing, Standing::Locked(_))));
}

pub fn agent(page: &mut Page, own: Option<&OwnTasks>, shipped: &BTreeMap<String, Shipped>) {
    page.gauge("muster_agent_up", "Whether this node's agent answers.").is(u8::from(own.is_some()));
    let mut tasks = page.gauge("muster_agent_tasks", "This node's tasks, as its agent knows them.");
    if let Some(own) = own {
        let state_of = |id| own.statuses.get(id).map_or(TaskState::Assigned, |it| it.state);
        for state in STATES {
            let count = own.assignment.tasks.keys().filter(|id| state_of(*id) == state).count();
            tasks.add(&[("state", &state.to_string())], count);
        }
    }

    let by_service = |mut metric: crate::page::Metric, count: fn(&Shipped) -> u64| {
        shipped.iter().for_each(|(service, it)| metric.add(&[("service", service)], count(it)));
    };
    let help = "Log lines that this node has sent to syslog, journald or GELF.";
    by_service(page.counter("muster_log_lines_sent_total", help), |it| it.sent);
    let help = "Log lines that were gone before their receiver took them, or too large for it.";
    by_service(page.counter("muster_log_lines_dropped_total", help), |it| it.dropped);
    let help = "Tasks on this node whose log lines wait for their receiver.";
    by_service(page.gauge("muster_log_tasks_held_up", help), |it| it.held_up);
}

/// Blocks.
pub fn disk(page: &mut Page, data_dir: &Path) {
    let Ok(disk) = rustix::fs::statvfs(data_dir) else { return };
    page.gauge("muster_disk_size_bytes", "The size of the data directory's file system.")
        .is(disk.f_blocks.saturating_mul(disk.f_frsize));
    page.gauge("muster_disk_available_bytes", "What is free of it, less root's reserve.")
        .is(disk.f_bavail.saturating_mul(disk.f_frsize));
}
