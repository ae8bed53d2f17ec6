//! What a task may use, and what is set aside for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    is_default,
    quantity::{Bytes, NanoCpus},
};

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    pub limits: Limits,
    pub reservations: Reservations,
}

/// Enforced by the task's cgroup.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub cpus: Option<NanoCpus>,
    /// The period, in microseconds, over which `cpus` is enforced.
    pub cpu_period: Option<u64>,
    /// Weight against other tasks, where 1024 is the default.
    pub cpu_shares: Option<u64>,
    /// The cores that it may run on, like `0-2,4`.
    pub cpuset: Option<String>,
    pub memory: Option<Bytes>,
    pub swap: Option<Swap>,
    pub swappiness: Option<u8>,
    pub oom_kill_disable: bool,
    pub pids: Option<u64>,
    pub io: IoLimits,
}

/// Swap on top of the memory limit. Without it, as much again as that limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Swap {
    Unlimited,
    UpTo(Bytes),
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IoLimits {
    /// From 10 to 1000.
    pub weight: Option<u16>,
    /// By the path of a block device.
    pub devices: BTreeMap<String, DeviceIoLimits>,
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceIoLimits {
    pub weight: Option<u16>,
    pub read_bps: Option<Bytes>,
    pub write_bps: Option<Bytes>,
    pub read_iops: Option<u64>,
    pub write_iops: Option<u64>,
}

/// Counted against a node's capacity when the task is placed.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reservations {
    pub cpus: NanoCpus,
    pub memory: Bytes,
    /// Counts of things that a node declares, such as `gpu`.
    pub generic: BTreeMap<String, u64>,
}
