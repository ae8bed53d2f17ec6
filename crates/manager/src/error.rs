//! Why a manager did not do what it was asked.

use std::time::Duration;

use muster_model::refusal::Refusal;
use muster_store::StoreError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ManagerError {
    /// The request itself is at fault, and nothing was changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A write that ends so has happened wholly or not at all.
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "the store has not answered in {} s, and a change may yet take effect; \
         check whether the manager's disk is stalled or overloaded", .0.as_secs()
    )]
    Stalled(Duration),
    #[error("the manager has stopped on an internal error: {0}")]
    Crashed(String),
}
