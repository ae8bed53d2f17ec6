//! The replicated log of changes, and the state that it adds up to.
//!
//! Callers see terms, proposals and commits. That the log is Raft's, and how it
//! lies on disk, stays inside this crate; `docs/storage.md` describes the files.

mod commits;
mod compaction;
mod directory;
mod disk;
mod error;
mod group;
mod log;
mod log_file;
mod machine;
mod raft;
mod record;
mod snapshot;
mod store;
#[cfg(test)]
mod suite;
mod witness;

pub use commits::{Commit, Commits};
pub use compaction::Compaction;
pub use error::StoreError;
pub use store::{Pending, Proposal, Status, Store, Term};
