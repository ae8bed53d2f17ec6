//! Runs tasks: containers and plain processes, each under a shim that outlives the agent.
//!
//! A start goes one way. `blueprint` turns a spec into every choice that the
//! kernel will be told; `helper::spawner` forks a shim; the shim forks the task,
//! and `child` builds its surroundings and executes its command. What a later
//! agent needs to know is in `record`.

mod blueprint;
mod cgroup;
mod checkup;
mod child;
mod console;
mod docker_socket;
mod error;
mod execution;
mod helper;
mod host;
mod launch;
mod layout;
mod lease;
mod logs;
mod provision;
mod record;
mod runtime;
mod seccomp;
pub mod stored;
mod sys;
mod teardown;
mod usage;
mod volume;

pub use crate::{
    blueprint::{command_line, mounted_layers},
    checkup::{check_cgroups, check_kernel},
    child::look_up_user,
    console::{Console, ConsoleEnd},
    docker_socket::is_docker_socket,
    error::RuntimeError,
    execution::{Exec, Execution},
    helper::{client::helper_command, spawner::spawner_main},
    host::node_file,
    launch::{Enclosure, GrantedFile, Launch},
    layout::create_public_dir,
    lease::uptime,
    logs::{LogBatch, LogFollower, LogPosition},
    provision::write_file,
    record::{Ended, Found, Started},
    runtime::{ExecOutput, Runtime, RuntimeConfig},
    teardown::{stop_all, tear_down},
    usage::{CpuUsage, Flow, MemoryUsage, Meter, Traffic, Usage, usage},
    volume::{Imported, VolumeInfo, Volumes, pack as pack_directory},
};

/// What passes between one release and the next, since tasks run through an upgrade. The spawner
/// and the helpers for commands are always of the daemon's release.
pub fn list_payloads(census: &mut impl muster_wire::Census) {
    census.payload::<blueprint::Blueprint>("a task's blueprint");
    census.payload::<Ended>("a task's end");
    census.payload::<cgroup::Subtree>("the cgroups' places");
    census.payload::<helper::protocol::Greeting>("a shim's greeting");
    census.payload::<helper::protocol::ShimRequest>("a request to a shim");
    census.payload::<helper::loan::Terms>("a shim's loan");
    census.payload::<helper::porter::Handover>("the porter's handover");
}
