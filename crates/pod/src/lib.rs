//! Installs pods from archives, and runs a site's hooks.
//!
//! A task goes one way through [`Pods`]: `install`, `launch`, `watch`, `halt`. Each of its
//! processes is a `part` that the runtime runs under a shim, and `ledger` holds what a later agent
//! needs to take it up at any step.

pub mod artifact;
mod container;
mod errand;
mod error;
mod folder;
mod furnishing;
mod gatekeeper;
mod halt;
mod home;
mod hooks;
mod install;
mod launch;
mod layout;
mod ledger;
mod logs;
mod mounts;
mod part;
mod pods;
mod services;
mod settings;
mod status;
mod watch;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use muster_model::time::Timestamp;

pub use self::{
    container::images,
    error::PodError,
    gatekeeper::{Clearance, Denial, Gatekeeper, TrustSettings},
    halt::halt_all,
    hooks::Point,
    install::Order,
    ledger::End,
    pods::{Left, News, Pods},
    settings::PodSettings,
};

/// No critical section here leaves its data half changed, so a panic elsewhere need not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs disk work off the async threads. It runs to its end even if the caller goes away.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> error::Result<T> + Send + 'static,
) -> error::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn now() -> Timestamp {
    SystemTime::now().into()
}
