//! systemd units: their names, their files, and the states that they are asked to be and are in.
//!
//! Invariant: a unit is a service with the systemd driver, named as its file. Its task is its
//! stay on one node, and outlasts any run of its process.

mod file;
mod glob;
mod name;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

pub use self::{
    file::{InvalidOption, UnitFile, UnitHash, UnitOption},
    glob::glob_matches,
    name::{InvalidUnitName, UnitName},
};
use crate::is_default;

/// fleet's three states.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum UnitState {
    /// Stored, and on no node.
    Inactive,
    /// Known to a node's systemd, and not started.
    Loaded,
    /// Started as well, whatever became of it since.
    #[default]
    Launched,
}

impl UnitState {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Inactive => "inactive",
            Self::Loaded => "loaded",
            Self::Launched => "launched",
        }
    }
}

impl fmt::Display for UnitState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a unit's state: use inactive, loaded or launched")]
pub struct UnknownUnitState(String);

impl FromStr for UnitState {
    type Err = UnknownUnitState;

    fn from_str(text: &str) -> Result<Self, UnknownUnitState> {
        let mut states = [Self::Inactive, Self::Loaded, Self::Launched].into_iter();
        states.find(|it| it.as_str() == text).ok_or_else(|| UnknownUnitState(text.to_owned()))
    }
}

/// What a node's systemd says of a unit, in its own words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UnitStatus {
    /// The target that the node has last acted on.
    pub target: UnitState,
    pub load: String,
    pub active: String,
    pub sub: String,
    /// Of the file that is loaded.
    pub hash: UnitHash,
    /// Those that its `Restart=` has made since it was started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// Set for a failure that these words do not show, such as that of a unit that it requires.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
    /// It was launched, and has been stopped on its node. One that awaits its turn is inactive too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped: bool,
}

impl UnitStatus {
    /// Whether systemd has given up on it, or could not read it. A failure from before it was
    /// stopped does not count.
    pub fn has_failed(&self) -> bool {
        matches!(self.load.as_str(), "not-found" | "bad-setting" | "error" | "masked")
            || ((self.failed || self.active == "failed") && self.target == UnitState::Launched)
    }

    /// Whether it has ended since it was started, and systemd has started it again or is about to.
    pub fn was_restarted(&self) -> bool {
        self.target == UnitState::Launched
            && (self.restarts > 0 || self.sub.starts_with("auto-restart"))
    }
}

/// As `systemctl status` has it: `active (running)`.
impl fmt::Display for UnitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.load.as_str() {
            "loaded" if self.active == self.sub => f.write_str(&self.active),
            "loaded" => write!(f, "{} ({})", self.active, self.sub),
            load => write!(f, "not loaded ({load})"),
        }
    }
}
