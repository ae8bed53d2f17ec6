//! A cluster's managers, and a node's dealings with them.
//!
//! [`Manager`] is the handle, the same on the leader and on a follower. [`Leader`],
//! [`Liveness`] and [`Dispatcher`] make the leader's decisions without I/O. A node gets its
//! identity from [`found`], [`restore`] or [`join`], and then reaches the leader by its [`Uplink`].

mod admission;
mod backlog;
mod briefing;
mod calls;
mod dispatcher;
mod enrolment;
mod error;
mod forward;
mod heartbeat;
mod holds;
mod home;
mod join;
mod leader;
mod lease;
mod liveness;
mod manager;
mod mandate;
mod members;
mod origin;
mod outlets;
mod queue;
mod register;
mod session;
mod supervisor;
mod throng;
mod timers;
mod turns;
mod uplink;
mod vitals;
mod writer;

pub use briefing::{Briefing, Contact};
pub use calls::{Denial, Errand, Farewell};
pub use dispatcher::Dispatcher;
pub use error::{ManagerError, UplinkError};
pub use join::{Joined, Returning, join};
pub use leader::{Answer, Leader, Registration, Request};
pub use lease::grant;
pub use liveness::{Liveness, TICK};
pub use manager::{Condition, Manager, ManagerConfig, Seat};
pub use muster_store::{
    AddressBook, EndpointHealth, Etcd, EtcdLogin, EtcdTls, Progress, StoreError, read_backup,
    set_aside,
};
pub use origin::{found, found_with, restore};
pub use uplink::{Uplink, UplinkConfig};
pub use vitals::{Effort, Timings, Vitals};

use muster_model::time::Timestamp;

/// The store's too.
pub fn list_calls(census: &mut impl muster_wire::Census) {
    census.call::<calls::Join>();
    census.call::<calls::Renew>();
    census.call::<calls::Locate>();
    census.call::<calls::Session>();
    census.call::<calls::Forward>();
    census.call::<calls::Survey>();
    muster_store::list_calls(census);
}

fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}

/// Nothing here leaves its data half changed, so a panic elsewhere does not spoil it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
