//! A manager with its real store and planner, and agents that the tests play.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod as_root;
mod commands;
mod fixture;
mod leader;
mod sessions;
