//! Five real nodes under seeded faults, or under constant deploys.
//!
//! Invariant: it knows Muster only from outside, by its command, its APIs and what runs on the
//! hosts, and shares no code with it.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a failure here is a failed run")]

mod aftermath;
mod api;
pub mod clients;
mod damage;
pub mod endurance;
mod faults;
pub mod history;
mod invariants;
pub mod journal;
mod level;
mod processes;
pub mod run;
mod schedule;
mod site;
mod watch;
mod workload;

/// What a run needs besides what every test host does.
pub fn programs() -> Vec<&'static str> {
    [muster_lab::Host::SYSTEMD_PROGRAMS, muster_lab::LoopDisk::PROGRAMS, &["tc", "tar"]].concat()
}
