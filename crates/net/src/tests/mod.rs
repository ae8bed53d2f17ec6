//! Tests through the crate's public items, and the assignments that all tests share.

mod as_root;
pub(crate) mod cluster;
mod task;
