//! Mounts the file system that a local volume's `type`, `device` and `o` describe, as Docker does.

use std::{collections::BTreeMap, ffi::CString, net::ToSocketAddrs, path::Path};

use muster_model::name::VolumeName;
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};

use crate::{
    error::{Doing, Result, RuntimeError},
    host::is_mount_point,
};

/// Each flag, the word that sets it, and the word that clears it.
const FLAGS: [(MountFlags, &str, &str); 10] = [
    (MountFlags::RDONLY, "ro", "rw"),
    (MountFlags::NOSUID, "nosuid", "suid"),
    (MountFlags::NODEV, "nodev", "dev"),
    (MountFlags::NOEXEC, "noexec", "exec"),
    (MountFlags::SYNCHRONOUS, "sync", "async"),
    (MountFlags::NOATIME, "noatime", "atime"),
    (MountFlags::NODIRATIME, "nodiratime", "diratime"),
    (MountFlags::RELATIME, "relatime", "norelatime"),
    (MountFlags::STRICTATIME, "strictatime", "nostrictatime"),
    (MountFlags::DIRSYNC, "dirsync", "nodirsync"),
];

/// Separates the options that are flags of any mount from those for the file system.
pub(crate) fn split_options<'a>(
    options: impl Iterator<Item = &'a str>,
) -> (MountFlags, Vec<String>) {
    let (mut flags, mut data) = (MountFlags::empty(), Vec::new());
    for option in options.filter(|option| !["", "defaults"].contains(option)) {
        match FLAGS.iter().find(|(_, set, clear)| [*set, *clear].contains(&option)) {
            Some((flag, set, _)) => flags.set(*flag, option == *set),
            None if option == "bind" => flags |= MountFlags::BIND,
            None if option == "rbind" => flags |= MountFlags::BIND | MountFlags::REC,
            None => data.push(option.to_owned()),
        }
    }
    (flags, data)
}

pub(super) fn mount(
    name: &VolumeName,
    options: &BTreeMap<String, String>,
    target: &Path,
) -> Result<()> {
    let invalid = |cause: String| RuntimeError::Invalid(format!("volume {name}: {cause}"));
    if let Some(key) = options.keys().find(|key| !["type", "device", "o"].contains(&key.as_str())) {
        return Err(invalid(format!(
            "the local driver takes the options type, device and o, and not {key:?}"
        )));
    }
    let (Some(kind), Some(device)) = (options.get("type"), options.get("device")) else {
        return Err(invalid("its driver_opts need both a type and a device".into()));
    };
    let (flags, mut data) = split_options(options.get("o").map_or("", String::as_str).split(','));
    // The kernel takes only addresses; `mount.nfs`, which is not run, would look the server up.
    for option in &mut data {
        if let Some(server) = option.strip_prefix("addr=") {
            let mut addresses = (server, 0)
                .to_socket_addrs()
                .doing_with(|| format!("find {server}, the server of volume {name}"))?;
            *option =
                addresses.next().map_or(option.clone(), |address| format!("addr={}", address.ip()));
        }
    }
    // The options stay out of the message: they may hold a password.
    let action = || format!("mount {device} ({kind}) as volume {name}");
    let data = CString::new(data.join(",")).doing_with(action)?;
    match rustix::mount::mount(device, target, kind, flags, data.as_c_str()) {
        Err(rustix::io::Errno::NODEV) => {
            return Err(invalid(format!("this node's kernel has no {kind} file system")));
        }
        mounted => mounted.doing_with(action)?,
    }
    // A bind shares mounts with its source. One made there later would cover it, and then be
    // unmounted in its place, at the source too.
    make_private(target).doing_with(action).inspect_err(|_| drop(unmount(target)))?;
    // A bind takes its other flags only in a second step.
    if flags.contains(MountFlags::BIND) && !(flags - MountFlags::BIND - MountFlags::REC).is_empty()
    {
        rustix::mount::mount_remount(target, flags, "")
            .doing_with(action)
            .inspect_err(|_| drop(unmount(target)))?;
    }
    Ok(())
}

/// Takes off every mount there is, so that what is then removed is the node's own directory.
pub(super) fn unmount(target: &Path) -> Result<()> {
    while is_mount_point(target) {
        // What an `rbind` brought along must not be unmounted at its source too.
        make_private(target)
            .and_then(|()| rustix::mount::unmount(target, UnmountFlags::DETACH))
            .doing_with(|| format!("unmount {}", target.display()))?;
    }
    Ok(())
}

fn make_private(target: &Path) -> rustix::io::Result<()> {
    rustix::mount::mount_change(target, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_flag_overrides_an_earlier_and_the_rest_is_the_file_systems() {
        let (flags, data) = split_options("noexec,nosuid,addr=10.0.0.1,exec,,ro,nolock".split(','));
        assert_eq!(flags, MountFlags::NOSUID | MountFlags::RDONLY);
        assert_eq!(data, ["addr=10.0.0.1", "nolock"]);
    }
}
