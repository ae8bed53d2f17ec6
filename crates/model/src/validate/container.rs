//! Checks of what goes into a container's file system and kernel settings.

use std::collections::BTreeSet;

use super::{
    Check,
    text::{normal_path, without_templates},
};
use crate::{
    name::VolumeName,
    spec::{MountSource, Namespace, NetworkMode, Seccomp, TaskSpec, VolumeSource},
};

/// The kernel's limit on a host or domain name.
const UTS_BYTES_MAX: usize = 64;

/// Permission bits, with set-id and sticky.
const MODE_MAX: u32 = 0o7777;

/// Those under `kernel.` that belong to the IPC namespace.
const IPC_SYSCTLS: [&str; 8] =
    ["msgmax", "msgmnb", "msgmni", "sem", "shmall", "shmmax", "shmmni", "shm_rmid_forced"];

pub(super) fn check(check: &mut Check, task: &TaskSpec) {
    let container = &task.container;
    for (field, what, name) in [
        ("task.container.hostname", "the hostname", &container.hostname),
        ("task.container.domainname", "the domain name", &container.domainname),
    ] {
        if let Some(name) = name.as_deref().map(without_templates) {
            check.at(field).host(what, &name);
            if name.len() > UTS_BYTES_MAX {
                check.fail(format!("{what} is longer than the kernel's {UTS_BYTES_MAX} bytes"));
            }
        }
    }
    check.labels("task.container.labels", &container.labels);
    check.labels("task.container.annotations", &container.annotations);
    check.labels("task.container.engine_options", &container.engine_options);
    if let Seccomp::Profile(profile) = &container.seccomp {
        let object = profile.trim_start().starts_with('{');
        check.at("task.container.seccomp").require(object, "a seccomp profile is a JSON object");
    }
    if let Some(profile) = &container.apparmor {
        check.at("task.container.apparmor").line("the AppArmor profile", profile);
    }
    for (index, device) in container.devices.iter().enumerate() {
        check.at_index("task.container.devices", index).absolute_path("the device", &device.source);
        target(check, &device.target);
    }
    for (name, value) in &container.sysctls {
        sysctl(check.at_key("task.container.sysctls", name), task, name);
        check.line(&format!("the value of {name:?}"), value);
    }
    mounts(check, task);
    files(check, task);
}

fn sysctl(check: &mut Check, task: &TaskSpec, name: &str) {
    let plain = |part: &str| {
        !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    let parts: Vec<_> = name.split(['.', '/']).collect();
    let hosts = |namespace| task.container.host_namespaces.contains(&namespace);
    let shared = match parts[..] {
        _ if !parts.iter().all(|part| plain(part)) => {
            return check
                .fail(format!("{name:?} is not a sysctl: write it like net.core.somaxconn"));
        }
        ["net", _, ..] => task.network == NetworkMode::Host,
        ["fs", "mqueue", _] => hosts(Namespace::Ipc),
        ["kernel", name] if IPC_SYSCTLS.contains(&name) => hosts(Namespace::Ipc),
        ["kernel", "domainname"] => hosts(Namespace::Uts),
        _ => true,
    };
    if shared {
        check.fail(format!("the sysctl {name} would change the whole node; set it on the node"));
    }
}

fn target(check: &mut Check, path: &str) {
    check.absolute_path("the target", path);
    check.contained("the target", path);
    check.require(path.is_empty() || normal_path(path) != "/", "the target cannot be `/` itself");
}

fn subpath(check: &mut Check, path: Option<&String>) {
    if let Some(path) = path {
        check.path("the subpath", path);
        check.contained("the subpath", path);
        check.require(!path.starts_with('/'), "a subpath is relative; drop its first `/`");
    }
}

fn mode(check: &mut Check, mode: u32) {
    if mode > MODE_MAX {
        check.fail(format!("0{mode:o} is not a file mode: write it like 0440"));
    }
}

fn mounts(check: &mut Check, task: &TaskSpec) {
    let mut targets = BTreeSet::new();
    for (index, mount) in task.mounts.iter().enumerate() {
        target(check.at_index("task.mounts", index), &mount.target);
        if !targets.insert(normal_path(&mount.target)) {
            check.fail(format!("two mounts have the target {:?}; keep one", mount.target));
        }
        match &mount.source {
            MountSource::Bind(bind) if bind.path.starts_with("{{") => {
                check.path("the source", &bind.path);
            }
            MountSource::Bind(bind) => check.absolute_path("the source", &bind.path),
            MountSource::Volume(source) => volume(check, source),
            MountSource::Tmpfs(tmpfs) => {
                mode(check, tmpfs.mode.unwrap_or(0));
                for option in &tmpfs.options {
                    check.word("the tmpfs option", option);
                    check.require(!option.contains(','), "give each tmpfs option by itself");
                }
            }
            MountSource::Image { subpath: path, .. } => subpath(check, path.as_ref()),
        }
    }
}

fn volume(check: &mut Check, volume: &VolumeSource) {
    let name = volume.name.as_deref().map(without_templates);
    if let Some(Err(error)) = name.map(|name| name.parse::<VolumeName>()) {
        check.fail(error.to_string());
    }
    check.word("the volume driver", volume.driver());
    for (key, value) in volume.driver_opts.iter().chain(&volume.labels) {
        check.line("the volume's option or label", key);
        check.argument(&format!("the value of {key:?}"), value);
    }
    subpath(check, volume.subpath.as_ref());
}

fn files(check: &mut Check, task: &TaskSpec) {
    let mut targets = BTreeSet::new();
    for (field, base, grants) in
        [("task.secrets", "/run/secrets/", &task.secrets), ("task.configs", "/", &task.configs)]
    {
        for (index, grant) in grants.iter().enumerate() {
            let base = if grant.target.starts_with('/') { "" } else { base };
            let path = format!("{base}{}", grant.target);
            target(check.at_index(field, index), &path);
            let names_file = base == "/" || base.is_empty() || normal_path(&grant.target) != "/";
            check.require(names_file, "the target needs a file name");
            if !targets.insert(normal_path(&path)) {
                check.fail(format!("two secrets or configs have the target {path:?}; keep one"));
            }
            mode(check, grant.mode);
        }
    }
}
