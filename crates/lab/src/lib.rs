//! Test hosts, and what tests put in them: images, a registry, dockerd, Muster nodes and clusters.
//!
//! Invariant: nothing here changes the machine's own network or mounts, and no host has a route
//! out. This crate depends on no other part of Muster, so every part can be tested with it.
//!
//! ```text
//! if !muster_lab::can_run(&["curl"]) {
//!     return;
//! }
//! let host = Host::new("a");
//! let before = host.inventory();
//! let server = host.spawn(shell("exec busybox httpd -f -p 8080"));
//! wait_for("an answer", || host.http_get("127.0.0.1:8080", "/"));
//! drop(server);
//! host.wait_for_inventory(&before);
//! ```

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a failure here is a failed test")]

mod cgroup;
mod cluster;
mod dockerd;
mod etcd;
mod holdings;
mod host;
mod http;
mod image;
mod inventory;
mod load;
mod loop_disk;
mod member;
mod node;
pub mod power;
mod process;
mod registry;
pub mod releases;
mod requirements;
mod servers;
mod ssh;
mod switch;
mod systemd;
mod vm;
mod wait;

pub use cluster::Cluster;
pub use dockerd::Dockerd;
pub use etcd::{Etcd, EtcdMember};
pub use holdings::{Holdings, Usage};
pub use host::Host;
pub use http::{ask_api, ask_api_within, call_api};
pub use image::Image;
pub use inventory::{Inventory, ProcessInfo};
pub use load::{Call, Caller, Calls, Connection, Load};
pub use loop_disk::LoopDisk;
pub use member::Member;
pub use node::Node;
pub use process::{Output, Process, shell};
pub use registry::Registry;
pub use requirements::{can_run, find_program, missing, peer_program};
pub use rustix::process::Signal;
pub use servers::postgres_program;
pub use ssh::{SshKey, Sshd};
pub use switch::{Cable, Switch};
pub use vm::Vm;
pub use wait::{Outcome, PATIENCE, wait_for, wait_within};
