//! The replicated log of changes, and the state that it adds up to.
//!
//! Callers see terms, proposals and commits. Whether the log is Raft's or lies in etcd, and
//! how, stays inside this crate; `docs/storage.md` describes the files and the keys.

mod address_book;
mod backup;
mod commits;
mod compaction;
mod directory;
mod disk;
mod embedded;
mod entry;
mod error;
mod etcd;
mod foresight;
mod group;
mod hesitation;
mod inbound;
mod log;
mod log_file;
mod machine;
mod members;
mod message;
mod outbound;
mod peers;
mod piece;
mod progress;
mod raft;
mod record;
mod recovery;
mod role;
mod snapshot;
mod store;
#[cfg(test)]
mod suite;
mod transport;
mod witness;

pub use address_book::AddressBook;
pub use backup::{read_backup, write_backup};
pub use commits::{Commit, Commits};
pub use compaction::Compaction;
pub use error::StoreError;
pub use etcd::{EndpointHealth, Etcd, EtcdError, EtcdLogin, EtcdTls, restore_to_etcd};
pub use machine::Verdict;
pub use members::{MemberInfo, Named, Names};
pub use progress::Progress;
pub use recovery::{restore, set_aside};
pub use role::Status;
pub use store::{Options, Pending, Proposal, Start, Store, Term};
pub use transport::Network;

pub fn list_calls(census: &mut impl muster_wire::Census) {
    census.call::<transport::Signal>();
    census.call::<transport::Entries>();
    census.call::<transport::Snapshot>();
    census.payload::<raft::Entry>("the log's entry");
    etcd::list_calls(census);
}
