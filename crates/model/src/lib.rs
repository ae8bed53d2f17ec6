//! Muster's objects: ids, specs, the cluster's state and the changes to it.
//!
//! Every type that crosses a crate boundary is defined here once. Nothing in
//! this crate reads a clock, a file or a socket.

pub mod access;
pub mod assignment;
mod bits;
pub mod change;
pub mod cluster;
pub mod codec;
pub mod command;
pub mod console;
pub mod constraint;
pub mod content;
pub mod edition;
pub mod encoding;
pub mod event;
pub mod id;
pub mod image;
pub mod job;
pub mod limits;
pub mod log;
pub mod logging;
pub mod name;
pub mod network;
pub mod node;
pub mod overlay;
pub mod peers;
pub mod placement;
pub mod pod;
pub mod quantity;
pub mod reason;
pub mod refusal;
pub mod rollout;
pub mod schedule;
pub mod service;
pub mod shares;
pub mod signers;
pub mod slot;
pub mod spec;
pub mod state;
pub mod suggest;
pub mod task;
mod text;
pub mod throttle;
pub mod time;
pub mod token;
pub mod trust;
pub mod unit;
pub mod validate;
pub mod wording;

/// Lets a stored value leave out a field that holds its type's default.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Free-form metadata, in key order.
pub type Labels = std::collections::BTreeMap<String, String>;
