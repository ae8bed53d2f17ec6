//! The progress of bringing a service's slots to its current revision.
//!
//! Invariant: with the slots' records this is all that a new leader needs to carry on.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    id::TaskId,
    is_default,
    task::{Slot, TaskStatus},
    time::{Span, Timestamp},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    /// Counts from 1 within a service. A rollback has a number of its own.
    pub number: u64,
    pub phase: RolloutPhase,
    pub started: Timestamp,
    /// The slots that it set out to replace.
    pub slots: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub slots_failed: u32,
    /// Whether a new task has been seen to stay up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proven: bool,
    /// It does not complete before this, so that its last tasks are watched too.
    pub watch_until: Timestamp,
    /// What paused it or turned it back; before that, the last failure that it tolerated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<RolloutFailure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutPhase {
    Updating,
    Paused,
    Completed,
    RollingBack,
    RollbackPaused,
    RolledBack,
}

impl RolloutPhase {
    /// Whether slots are being replaced.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Updating | Self::RollingBack)
    }

    pub fn is_paused(self) -> bool {
        matches!(self, Self::Paused | Self::RollbackPaused)
    }

    pub fn is_rollback(self) -> bool {
        matches!(self, Self::RollingBack | Self::RollbackPaused | Self::RolledBack)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutFailure {
    pub at: Timestamp,
    pub cause: FailureCause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureCause {
    /// The status is copied, because the task may be pruned.
    Task {
        task: TaskId,
        slot: Slot,
        status: TaskStatus,
    },
    Deadline(Span),
}

impl fmt::Display for FailureCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task { task, status, .. } => {
                write!(f, "task {} {}", task.short(), status.ending())
            }
            Self::Deadline(deadline) => write!(f, "it passed its deadline of {deadline}"),
        }
    }
}
