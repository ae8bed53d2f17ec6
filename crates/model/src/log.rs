//! What a task wrote, and which part of it a reader wants.

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// One record of a log file, with the field names of Docker's json-file format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogRecord {
    /// Ends with a newline, unless a long line continues in the next record.
    pub log: String,
    pub stream: Stream,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogQuery {
    /// Keep going until the task has ended.
    pub follow: bool,
    /// Start this many records before the end.
    pub tail: Option<u64>,
    pub since: Option<Timestamp>,
}
