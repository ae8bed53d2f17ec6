//! Turns a node's assignment into running tasks.
//!
//! [`machine`] makes every decision, without I/O. A [`Worker`] feeds it and has its effects
//! carried out by each task's driver and the network.

mod agent;
mod driver;
mod executor;
mod gate;
mod history;
pub mod housekeeping;
mod http_probe;
mod images;
mod launch;
mod link;
pub mod machine;
mod memory;
mod probe;
mod reach;
mod remote_console;
mod remote_logs;
mod repair;
mod shipping;
mod vacate;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

use muster_runtime::stored as record;

pub use self::{
    agent::{Agent, AgentConfig, AgentError},
    driver::{DockerdSockets, tear_down_docker, tear_down_pods},
    history::{HISTORY_STEP, Sample, remote_history},
    launch::{NodeIdentity, as_launched},
    machine::OwnTasks,
    memory::assignment_file,
    reach::{Load, remote_loads},
    remote_console::{remote_console, remote_execution},
    remote_logs::remote_logs,
    shipping::Shipped,
    worker::Worker,
};

pub fn list_calls(census: &mut impl muster_wire::Census) {
    census.call::<history::Recall>();
    census.call::<reach::Loads>();
    census.call::<remote_console::Attach>();
    census.call::<remote_logs::Logs>();
    census.payload::<machine::Memory>("the agent's memory");
    census.payload::<images::Ids>("a task's images");
    census.payload::<shipping::Waybill>("a task's waybill");
    driver::docker::list_payloads(census);
}

/// A panic in any job ends the worker, so none needs to spread through a lock.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

/// Runs work that blocks off the async threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> machine::Outcome<T> + Send + 'static,
) -> machine::Outcome<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| cause.to_string())?
}
