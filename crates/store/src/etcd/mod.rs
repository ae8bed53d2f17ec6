//! The log kept in etcd, in place of the managers' own disks.
//!
//! Each manager holds a lease, and the one whose lease holds the leader's key leads. Every
//! manager replays the same entries into its own copy of the state. `docs/storage.md` describes
//! the keys.
//!
//! Invariant: the log changes only in transactions that compare the leader's key and the value
//! that they replace. So no clock decides who may write, and a request that is repeated or
//! arrives late takes effect once at most.

mod binding;
mod calls;
mod error;
mod founding;
mod gateway;
mod layout;
mod log;
mod office;
mod replica;
mod session;
mod settings;
mod snapshot;

pub use error::EtcdError;
pub use founding::restore_to_etcd;
pub use gateway::EndpointHealth;
pub(crate) use replica::Replica;
pub use settings::{Etcd, EtcdLogin, EtcdTls};

pub(crate) fn list_calls(census: &mut impl muster_wire::Census) {
    census.call::<binding::Invite>();
    census.payload::<layout::Cluster>("etcd's cluster");
    census.payload::<layout::Presence>("etcd's manager");
    census.payload::<layout::Snapshot>("etcd's snapshot");
    census.payload::<layout::Entry>("etcd's entry");
    census.payload::<layout::Step>("etcd's step");
}
