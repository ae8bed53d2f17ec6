//! How a container is confined, and what it shares with its host.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::{Labels, is_default, quantity::Bytes, text::serde_as_text};

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ContainerSpec {
    /// A template. Absent means the start of the task's id.
    pub hostname: Option<String>,
    pub domainname: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
    /// Puts a process in front of the command that forwards signals and reaps orphans.
    pub init: bool,
    pub read_only: bool,
    pub privileged: bool,
    pub cap_add: BTreeSet<Capability>,
    pub cap_drop: BTreeSet<Capability>,
    pub no_new_privileges: bool,
    pub seccomp: Seccomp,
    /// The name of a profile that the node has loaded.
    pub apparmor: Option<String>,
    /// Leaves `/proc` and `/sys` without their masked and read-only paths.
    pub unmasked: bool,
    pub devices: Vec<Device>,
    pub device_rules: Vec<DeviceRule>,
    pub sysctls: BTreeMap<String, String>,
    pub shm_size: Option<Bytes>,
    /// Namespaces taken from the host. For the network's, see `NetworkMode`.
    pub host_namespaces: BTreeSet<Namespace>,
    /// Settings that only a Docker engine can act on, by their key in a stack file.
    pub engine_options: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Namespace {
    Pid,
    Ipc,
    Uts,
    Cgroup,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Seccomp {
    #[default]
    Default,
    Unconfined,
    /// The JSON text of a profile in Docker's format.
    Profile(String),
}

/// A host device, or a directory of them, given to a container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    pub source: String,
    pub target: String,
    pub access: DeviceAccess,
}

/// Written with the letters `r`, `w` and `m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceAccess {
    pub read: bool,
    pub write: bool,
    pub mknod: bool,
}

impl DeviceAccess {
    pub const ALL: Self = Self { read: true, write: true, mknod: true };
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidDevice {
    #[error("{0:?} is not an access to a device: use the letters r, w and m")]
    Access(String),
    #[error("{0:?} is not a device rule: write it like `c 1:3 rw` or `b 7:* rwm`")]
    Rule(String),
}

impl FromStr for DeviceAccess {
    type Err = InvalidDevice;

    fn from_str(text: &str) -> Result<Self, InvalidDevice> {
        if text.is_empty() || !text.chars().all(|c| "rwm".contains(c)) {
            return Err(InvalidDevice::Access(text.to_owned()));
        }
        Ok(Self { read: text.contains('r'), write: text.contains('w'), mknod: text.contains('m') })
    }
}

impl fmt::Display for DeviceAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letters = [(self.read, "r"), (self.write, "w"), (self.mknod, "m")];
        letters
            .iter()
            .filter(|(allowed, _)| *allowed)
            .try_for_each(|(_, letter)| f.write_str(letter))
    }
}

serde_as_text!(DeviceAccess);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Block,
    Char,
}

/// Allows access to devices by number, in the kernel's notation: `c 1:3 rw`. `None` matches any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceRule {
    pub kind: Option<DeviceKind>,
    pub major: Option<u32>,
    pub minor: Option<u32>,
    pub access: DeviceAccess,
}

impl FromStr for DeviceRule {
    type Err = InvalidDevice;

    fn from_str(text: &str) -> Result<Self, InvalidDevice> {
        let invalid = || InvalidDevice::Rule(text.to_owned());
        let number = |text: &str| {
            if text == "*" { Ok(None) } else { text.parse().map(Some).map_err(|_| invalid()) }
        };
        let [kind, numbers, access] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(invalid());
        };
        let (major, minor) = numbers.split_once(':').ok_or_else(invalid)?;
        let kind = match kind {
            "a" => None,
            "b" => Some(DeviceKind::Block),
            "c" => Some(DeviceKind::Char),
            _ => return Err(invalid()),
        };
        Ok(Self { kind, major: number(major)?, minor: number(minor)?, access: access.parse()? })
    }
}

impl fmt::Display for DeviceRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            None => 'a',
            Some(DeviceKind::Block) => 'b',
            Some(DeviceKind::Char) => 'c',
        };
        let number =
            |number: Option<u32>| number.map_or("*".to_owned(), |number| number.to_string());
        write!(f, "{kind} {}:{} {}", number(self.major), number(self.minor), self.access)
    }
}

serde_as_text!(DeviceRule);

/// A Linux capability, with or without `CAP_`, or `ALL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capability(Option<u8>);

impl Capability {
    pub const ALL: Self = Self(None);

    /// By the kernel's number, from 0.
    pub const NAMES: [&str; 41] = [
        "CHOWN",
        "DAC_OVERRIDE",
        "DAC_READ_SEARCH",
        "FOWNER",
        "FSETID",
        "KILL",
        "SETGID",
        "SETUID",
        "SETPCAP",
        "LINUX_IMMUTABLE",
        "NET_BIND_SERVICE",
        "NET_BROADCAST",
        "NET_ADMIN",
        "NET_RAW",
        "IPC_LOCK",
        "IPC_OWNER",
        "SYS_MODULE",
        "SYS_RAWIO",
        "SYS_CHROOT",
        "SYS_PTRACE",
        "SYS_PACCT",
        "SYS_ADMIN",
        "SYS_BOOT",
        "SYS_NICE",
        "SYS_RESOURCE",
        "SYS_TIME",
        "SYS_TTY_CONFIG",
        "MKNOD",
        "LEASE",
        "AUDIT_WRITE",
        "AUDIT_CONTROL",
        "SETFCAP",
        "MAC_OVERRIDE",
        "MAC_ADMIN",
        "SYSLOG",
        "WAKE_ALARM",
        "BLOCK_SUSPEND",
        "AUDIT_READ",
        "PERFMON",
        "BPF",
        "CHECKPOINT_RESTORE",
    ];

    /// The kernel's number; `None` for `ALL`.
    pub const fn number(self) -> Option<u8> {
        self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a Linux capability")]
pub struct UnknownCapability(String);

impl FromStr for Capability {
    type Err = UnknownCapability;

    fn from_str(text: &str) -> Result<Self, UnknownCapability> {
        let upper = text.trim().to_ascii_uppercase();
        match upper.strip_prefix("CAP_").unwrap_or(&upper) {
            "ALL" => Ok(Self::ALL),
            name => (0..)
                .zip(Self::NAMES)
                .find_map(|(number, known)| (known == name).then_some(Self(Some(number))))
                .ok_or_else(|| UnknownCapability(text.to_owned())),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(number) => write!(f, "CAP_{}", Self::NAMES[usize::from(number)]),
            None => f.write_str("ALL"),
        }
    }
}

serde_as_text!(Capability);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capabilities_have_the_kernels_numbers() {
        for (typed, number) in
            [("chown", Some(0)), ("CAP_SYS_ADMIN", Some(21)), ("BPF", Some(39)), ("all", None)]
        {
            assert_eq!(typed.parse::<Capability>().unwrap().number(), number);
        }
    }

    #[test]
    fn device_rules_use_the_kernels_notation() {
        for rule in ["c 1:3 rw", "b 7:* rwm", "a *:* m"] {
            assert_eq!(rule.parse::<DeviceRule>().unwrap().to_string(), rule);
        }
        for rule in ["c 1 rw", "x 1:3 r", "c 1:3", "c 1:3 rx"] {
            assert!(rule.parse::<DeviceRule>().is_err(), "{rule}");
        }
    }
}
