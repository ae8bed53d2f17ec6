//! A container's own file system: the image's layers, the kernel's file systems, and their masks.
//!
//! Invariant: this runs before anything of the user's is mounted, under a top layer
//! in which `/dev`, `/proc` and `/sys` are plain directories. The paths that it uses
//! are therefore the kernel's, whatever links the image has.

use std::{
    ffi::CString,
    fs::{self, File},
    io,
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
};

use libcontainer::{
    oci_spec::runtime::{Linux, LinuxDevice, LinuxDeviceType, Mount, Spec},
    rootfs::RootFS,
};
use muster_model::spec::Namespace;
use rustix::{
    fs::CWD,
    mount::{MountFlags, MoveMountFlags, OpenTreeFlags},
};

use super::mounts::open_without_links;
use crate::{
    blueprint::{Container, DeviceNode},
    cgroup::{TaskCgroup, Version},
    error::{Doing, Result},
    layout::{TaskPaths, absent_is_none},
    sys,
};

/// What tells of, or acts on, the host: hidden.
const MASKED: [&str; 12] = [
    "proc/acpi",
    "proc/asound",
    "proc/interrupts",
    "proc/kcore",
    "proc/keys",
    "proc/latency_stats",
    "proc/sched_debug",
    "proc/scsi",
    "proc/timer_list",
    "proc/timer_stats",
    "sys/devices/virtual/powercap",
    "sys/firmware",
];

/// What programs may read and must not write.
const READ_ONLY: [&str; 5] = ["proc/bus", "proc/fs", "proc/irq", "proc/sys", "proc/sysrq-trigger"];

const CGROUPS: &str = "/sys/fs/cgroup";

pub(super) fn build(container: &Container, cgroup: &TaskCgroup, paths: &TaskPaths) -> Result<()> {
    let root = paths.root();
    let (mut layers, mut held) = (container.layers.clone(), None);
    if let Some(lowest) = layers.first_mut().filter(|_| container.refuses_links) {
        *lowest = format!("/proc/self/fd/{}", held.insert(open_without_links(lowest)?).as_raw_fd())
            .into();
    }
    mount_layers(&layers, Some((&paths.upper(), &paths.work())), &root)
        .doing("mount the image's layers")?;
    drop(held);

    let mut linux = Linux::default();
    linux.set_devices(Some(container.devices.iter().map(device).collect()));
    let mut spec = Spec::default();
    spec.set_linux(Some(linux)).set_mounts(Some(kernel_mounts(container, cgroup)));
    RootFS::new()
        .prepare_rootfs(&spec, &root, false, false)
        .doing("set up the container's /proc, /sys and /dev")?;
    link_shared_hierarchies(cgroup, &root).doing("show the container its cgroups")?;

    for (key, value) in &container.sysctls {
        // With a `/` in it, the key is the path, and its dots belong to an interface's name.
        let path = if key.contains('/') { key.clone() } else { key.replace('.', "/") };
        let file = File::options()
            .write(true)
            .open(root.join("proc/sys").join(path.trim_start_matches('/')));
        file.and_then(|mut file| io::Write::write_all(&mut file, value.as_bytes()))
            .doing_with(|| format!("set the sysctl {key} to {value:?}"))?;
    }
    if container.masked {
        mask(&root, paths).doing("hide the host's parts of /proc and /sys")?;
    }
    Ok(())
}

/// `layers` are lowest first. Without `writable`, the upper and work directories, it needs two or more.
pub(super) fn mount_layers(
    layers: &[PathBuf],
    writable: Option<(&Path, &Path)>,
    target: &Path,
) -> io::Result<()> {
    // Naming directories by descriptor keeps any number of them within the page that
    // options may fill, and a `,` or `:` in a path from being read as syntax.
    let mut open = Vec::new();
    let mut name = |dir: &Path| {
        let file = File::open(dir)?;
        let name = file.as_raw_fd().to_string();
        open.push(file);
        io::Result::Ok(name)
    };
    let mut options = format!(
        "lowerdir={}",
        layers.iter().rev().map(|layer| name(layer)).collect::<io::Result<Vec<_>>>()?.join(":")
    );
    if let Some((upper, work)) = writable {
        // The layer is never used again after a crash. Without `volatile`, each exit would sync the whole disk.
        options +=
            &format!(",upperdir={},workdir={},index=off,volatile", name(upper)?, name(work)?);
    }
    std::env::set_current_dir("/proc/self/fd")?;
    let mounted = rustix::mount::mount(
        "overlay",
        target,
        "overlay",
        MountFlags::empty(),
        CString::new(options)?.as_c_str(),
    );
    std::env::set_current_dir("/")?;
    mounted?;
    // The kernel falls back on a read-only mount, with which the task would stay.
    let is_read_only = || {
        rustix::fs::statvfs(target)
            .map(|it| it.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
    };
    if writable.is_some() && is_read_only()? {
        return Err(io::Error::other("the task's own layer cannot be written; is the disk full?"));
    }
    Ok(())
}

fn mount(
    kind: &str,
    source: impl Into<PathBuf>,
    target: impl Into<PathBuf>,
    options: &str,
) -> Mount {
    let mut mount = Mount::default();
    mount
        .set_typ(Some(kind.to_owned()))
        .set_source(Some(source.into()))
        .set_destination(target.into());
    mount.set_options(Some(options.split(',').map(String::from).collect()));
    mount
}

fn kernel_mounts(container: &Container, cgroup: &TaskCgroup) -> Vec<Mount> {
    const INERT: &str = "nosuid,nodev,noexec";
    let access = if container.privileged { "rw" } else { "ro" };
    let mut mounts = vec![
        mount("proc", "proc", "/proc", INERT),
        mount("tmpfs", "tmpfs", "/dev", "nosuid,strictatime,mode=755,size=65536k"),
        mount(
            "devpts",
            "devpts",
            "/dev/pts",
            "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5",
        ),
        mount("mqueue", "mqueue", "/dev/mqueue", INERT),
        match container.host_namespaces.contains(&Namespace::Ipc) {
            true => mount("bind", "/dev/shm", "/dev/shm", "rbind"),
            false => mount(
                "tmpfs",
                "shm",
                "/dev/shm",
                &format!("{INERT},mode=1777,size={}", container.shm_bytes),
            ),
        },
        mount("sysfs", "sysfs", "/sys", &format!("{INERT},{access}")),
    ];
    // Runtimes such as Java's read their limits here.
    if container.host_namespaces.contains(&Namespace::Cgroup) {
        mounts.push(mount("bind", CGROUPS, CGROUPS, &format!("rbind,{INERT},r{access}")));
        return mounts;
    }
    if cgroup.version == Version::V1 {
        mounts.push(mount("tmpfs", "tmpfs", CGROUPS, &format!("{INERT},mode=755,size=64k")));
    }
    // The helpers' cgroups are never the task's to change, privileged or not.
    let shared = cgroup
        .shared
        .iter()
        .filter(|place| !place.controllers.is_empty())
        .map(|place| (place, "ro"));
    let places = cgroup.own.iter().map(|place| (place, access)).chain(shared);
    mounts.extend(places.map(|(place, access)| {
        mount("bind", &place.dir, &place.mount, &format!("bind,{INERT},{access}"))
    }));
    mounts
}

/// Where two v1 controllers share a hierarchy, as in `cpu,cpuacct`, each also goes by its own name.
fn link_shared_hierarchies(cgroup: &TaskCgroup, root: &Path) -> io::Result<()> {
    let dir = root.join(CGROUPS.trim_start_matches('/'));
    for place in cgroup.own.iter().chain(&cgroup.shared).filter(|place| place.controllers.len() > 1)
    {
        for link in
            place.controllers.iter().map(|name| dir.join(name)).filter(|link| !link.exists())
        {
            std::os::unix::fs::symlink(&place.mount, link)?;
        }
    }
    Ok(())
}

fn device(node: &DeviceNode) -> LinuxDevice {
    let mut device = LinuxDevice::default();
    device.set_path(node.path.clone().into()).set_typ(if node.block {
        LinuxDeviceType::B
    } else {
        LinuxDeviceType::C
    });
    device.set_major(node.major.into()).set_minor(node.minor.into());
    device.set_file_mode(Some(node.mode)).set_uid(Some(node.uid)).set_gid(Some(node.gid));
    device
}

fn mask(root: &Path, paths: &TaskPaths) -> io::Result<()> {
    let cover = |source: &Path, target: &Path| {
        let tree = rustix::mount::open_tree(
            CWD,
            source,
            OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
        )?;
        sys::restrict_mount(tree.as_fd(), libc::MOUNT_ATTR_RDONLY)?;
        io::Result::Ok(rustix::mount::move_mount(
            &tree,
            "",
            CWD,
            target,
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
        )?)
    };
    for path in READ_ONLY.map(|path| root.join(path)) {
        absent_is_none(cover(&path, &path))?;
    }
    for path in MASKED.map(|path| root.join(path)) {
        if let Some(status) = absent_is_none(fs::metadata(&path))? {
            cover(&if status.is_dir() { paths.empty() } else { root.join("dev/null") }, &path)?;
        }
    }
    Ok(())
}
