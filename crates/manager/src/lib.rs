//! The leader's loop and its agents' sessions.
//!
//! [`Manager`] is the handle. [`Leader`] makes the loop's decisions without I/O.

mod dispatcher;
mod error;
mod leader;
mod manager;
mod session;
mod timers;
mod writer;

pub use error::ManagerError;
pub use leader::{Answer, Leader, Request};
pub use manager::Manager;
pub use muster_store::StoreError;
