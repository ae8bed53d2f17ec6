//! What a container may do: its capabilities, system calls and devices.

use muster_model::spec::{
    Capability, ContainerSpec, DeviceAccess, DeviceKind, DeviceRule, Seccomp,
};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use super::Surroundings;
use crate::{
    error::{Result, RuntimeError},
    seccomp::{self, Profile},
};

/// The same as Docker's.
const DEFAULT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::AUDIT_WRITE)
    .union(CapabilitySet::SETFCAP);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Confinement {
    /// A bit for each, by the kernel's numbers.
    pub capabilities: u64,
    pub no_new_privileges: bool,
    pub seccomp: Option<Vec<u64>>,
    pub apparmor: Option<String>,
}

impl Confinement {
    pub(super) fn of(spec: &ContainerSpec, node: &Surroundings<'_>) -> Result<Self> {
        let capabilities = capabilities(spec, node.capabilities)?;
        let profile = match &spec.seccomp {
            Seccomp::Unconfined => None,
            Seccomp::Default if spec.privileged => None,
            Seccomp::Default => Some(Profile::standard()),
            Seccomp::Profile(json) => Some(Profile::parse(json)?),
        };
        Ok(Self {
            capabilities: capabilities.bits(),
            no_new_privileges: spec.no_new_privileges,
            seccomp: profile
                .map(|profile| seccomp::compile(&profile, capabilities, node.kernel))
                .transpose()?,
            apparmor: spec.apparmor.clone().filter(|name| name != "unconfined"),
        })
    }
}

/// As in Docker, a capability that is named outranks `ALL`, and adding outranks dropping.
fn capabilities(spec: &ContainerSpec, held: CapabilitySet) -> Result<CapabilitySet> {
    if spec.privileged {
        return Ok(held);
    }
    let bit = |capability: &Capability| {
        CapabilitySet::from_bits_retain(capability.number().map_or(0, |number| 1 << number))
    };
    if let Some(missing) = spec.cap_add.iter().find(|capability| !held.contains(bit(capability))) {
        return Err(RuntimeError::Invalid(format!(
            "cannot add {missing}: the node itself does not hold it"
        )));
    }
    let base =
        match (spec.cap_add.contains(&Capability::ALL), spec.cap_drop.contains(&Capability::ALL)) {
            (true, _) => held,
            (false, true) => CapabilitySet::empty(),
            (false, false) => DEFAULT_CAPABILITIES & held,
        };
    Ok((base - spec.cap_drop.iter().map(bit).collect()) | spec.cap_add.iter().map(bit).collect())
}

/// A device file to make in a container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DeviceNode {
    pub path: String,
    pub block: bool,
    pub major: u32,
    pub minor: u32,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub access: DeviceAccess,
}

/// The devices that a container may use; `None` for all.
pub(crate) fn device_rules(spec: &ContainerSpec, nodes: &[DeviceNode]) -> Option<Vec<DeviceRule>> {
    /// null, zero, full, random, urandom, tty, console, ptmx, and every pseudo-terminal.
    const STANDARD: [(u32, Option<u32>); 9] = [
        (1, Some(3)),
        (1, Some(5)),
        (1, Some(7)),
        (1, Some(8)),
        (1, Some(9)),
        (5, Some(0)),
        (5, Some(1)),
        (5, Some(2)),
        (136, None),
    ];
    // Making a device file is harmless while it cannot be opened, and package managers do it.
    let mknod = DeviceRule {
        kind: None,
        major: None,
        minor: None,
        access: DeviceAccess { read: false, write: false, mknod: true },
    };
    let standard = STANDARD.map(|(major, minor)| DeviceRule {
        kind: Some(DeviceKind::Char),
        major: Some(major),
        minor,
        access: DeviceAccess::ALL,
    });
    let listed = nodes.iter().map(|node| DeviceRule {
        kind: Some(if node.block { DeviceKind::Block } else { DeviceKind::Char }),
        major: Some(node.major),
        minor: Some(node.minor),
        access: node.access,
    });
    (!spec.privileged).then(|| {
        [mknod]
            .into_iter()
            .chain(standard)
            .chain(listed)
            .chain(spec.device_rules.iter().copied())
            .collect()
    })
}
