//! The HTTP API on a node's socket, and a client for it.
//!
//! Invariant: the API translates and decides nothing. What it says of a service
//! or a task is what the planner says.

pub mod client;
pub mod view;

pub use hyper::Method;

/// Where the native API's paths start.
pub const PREFIX: &str = "/api/v1";
