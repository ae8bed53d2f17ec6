//! Turns a node's assignment into running tasks.

pub mod machine;
