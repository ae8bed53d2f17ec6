//! Decides what should change, and says why.
//!
//! A [`Pass`] takes commands, reports and the time, and gives the changes that
//! follow from them. [`assignment`] and [`progress`] read a state for nodes and
//! for people. Nothing here reads a clock, a file or a socket, and no decision rests
//! on anything but the state.

pub mod access;
mod addresses;
pub mod assignment;
mod cluster;
mod command;
mod events;
mod exclusive;
pub mod explain;
mod job;
pub mod loss;
mod machines;
mod masking;
mod membership;
mod network_key;
mod nodes;
mod pass;
mod placement;
mod ports;
pub mod preview;
pub mod progress;
mod reports;
mod restart;
mod service;
mod slot;
mod subnets;

pub use self::addresses::usage as address_usage;
pub use self::pass::{CHANGES_PER_PASS, Pass, Planned};
pub use network_key::network_key_due;
pub use restart::{STABLE_RUN, growing_pause};
