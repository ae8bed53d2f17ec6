//! Where a task may run.

use serde::{Deserialize, Serialize};

use crate::{constraint::Constraint, is_default, name::ServiceName, time::Span};

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    pub constraints: Vec<Constraint>,
    /// Label keys, such as `node.labels.zone`, over whose values tasks are spread; outermost first.
    pub spread: Vec<String>,
    pub max_per_node: Option<u32>,
    /// Only on a node that runs each of these.
    pub with: Vec<ServiceName>,
    /// Never on a node that runs a service matching one of these patterns, where `*` matches anything.
    pub apart: Vec<String>,
    /// Whether a slot waits for its node. Absent means: if it has a writable local volume.
    pub sticky: Option<bool>,
    /// Never two tasks of one slot at once, even across a partition.
    pub exclusive: bool,
    /// How long its node may be silent before the task is replaced.
    pub lost_after: Option<Span>,
}
