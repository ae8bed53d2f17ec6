//! Seccomp profiles in Docker's JSON format.

use muster_model::spec::Capability;
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Deserializer};

use crate::{
    error::{Result, RuntimeError},
    host::KernelVersion,
};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Profile {
    pub(super) default_action: Action,
    pub(super) default_errno_ret: Option<u16>,
    #[serde(default, deserialize_with = "null_is_default")]
    pub(super) syscalls: Vec<Rule>,
}

impl Profile {
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| {
            RuntimeError::Invalid(format!("the seccomp profile is not valid: {error}"))
        })
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rule {
    pub name: Option<String>,
    #[serde(default, deserialize_with = "null_is_default")]
    pub names: Vec<String>,
    pub action: Action,
    pub errno_ret: Option<u16>,
    /// All must hold.
    #[serde(default, deserialize_with = "null_is_default")]
    pub args: Vec<Condition>,
    #[serde(default, deserialize_with = "null_is_default")]
    pub includes: Scope,
    #[serde(default, deserialize_with = "null_is_default")]
    pub excludes: Scope,
}

impl Rule {
    pub fn applies(
        &self,
        capabilities: CapabilitySet,
        architecture: &str,
        kernel: KernelVersion,
    ) -> bool {
        let holds = |name: &String| {
            let number = name.parse::<Capability>().ok().and_then(Capability::number);
            number.is_some_and(|number| capabilities.bits() & (1 << number) != 0)
        };
        let on_architecture = |scope: &Scope| scope.arches.iter().any(|name| name == architecture);
        let on_kernel = |scope: &Scope| {
            scope.min_kernel.as_deref().map(|version| kernel >= KernelVersion::parse(version))
        };
        let included = self.includes.caps.iter().all(holds)
            && (self.includes.arches.is_empty() || on_architecture(&self.includes))
            && on_kernel(&self.includes).unwrap_or(true);
        let excluded = self.excludes.caps.iter().any(holds)
            || on_architecture(&self.excludes)
            || on_kernel(&self.excludes).unwrap_or(false);
        included && !excluded
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Scope {
    pub caps: Vec<String>,
    pub arches: Vec<String>,
    pub min_kernel: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(super) enum Action {
    #[default]
    #[serde(rename = "SCMP_ACT_ALLOW")]
    Allow,
    #[serde(rename = "SCMP_ACT_ERRNO")]
    Errno,
    #[serde(rename = "SCMP_ACT_LOG")]
    Log,
    #[serde(rename = "SCMP_ACT_TRACE")]
    Trace,
    #[serde(rename = "SCMP_ACT_TRAP")]
    Trap,
    #[serde(rename = "SCMP_ACT_KILL_THREAD", alias = "SCMP_ACT_KILL")]
    KillThread,
    #[serde(rename = "SCMP_ACT_KILL_PROCESS")]
    KillProcess,
}

impl Action {
    /// What the filter returns to the kernel.
    pub fn verdict(self, errno: Option<u16>) -> u32 {
        let errno = errno.map_or(libc::EPERM.cast_unsigned(), u32::from);
        match self {
            Self::Allow => libc::SECCOMP_RET_ALLOW,
            Self::Errno => libc::SECCOMP_RET_ERRNO | errno,
            Self::Log => libc::SECCOMP_RET_LOG,
            Self::Trace => libc::SECCOMP_RET_TRACE | errno,
            Self::Trap => libc::SECCOMP_RET_TRAP,
            Self::KillThread => libc::SECCOMP_RET_KILL_THREAD,
            Self::KillProcess => libc::SECCOMP_RET_KILL_PROCESS,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Condition {
    pub index: u8,
    /// For `MaskedEqual`, the mask.
    pub value: u64,
    #[serde(default)]
    pub value_two: u64,
    pub op: Comparison,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(super) enum Comparison {
    #[serde(rename = "SCMP_CMP_EQ")]
    Equal,
    #[serde(rename = "SCMP_CMP_NE")]
    NotEqual,
    #[serde(rename = "SCMP_CMP_LT")]
    Less,
    #[serde(rename = "SCMP_CMP_LE")]
    LessOrEqual,
    #[serde(rename = "SCMP_CMP_GT")]
    Greater,
    #[serde(rename = "SCMP_CMP_GE")]
    GreaterOrEqual,
    #[serde(rename = "SCMP_CMP_MASKED_EQ")]
    MaskedEqual,
}

/// Go writes an empty list as `null`.
fn null_is_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
