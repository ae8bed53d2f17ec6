//! Checks that this machine can run tasks, and readies the data directory for them.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, StatxAttributes, StatxFlags},
    mount::{FsOpenFlags, MountFlags},
    thread::CapabilitySet,
};

use crate::{
    error::{Doing, Result, RuntimeError},
    layout::Layout,
};

/// The first with `mount_setattr`, the newest call that a start makes.
const KERNEL_MIN: KernelVersion = KernelVersion(5, 12);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KernelVersion(pub u32, pub u32);

impl KernelVersion {
    pub fn running() -> Self {
        Self::parse(&rustix::system::uname().release().to_string_lossy())
    }

    pub fn parse(release: &str) -> Self {
        let mut numbers =
            release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
        Self(numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }
}

/// The capabilities that this process can pass on to a task.
pub(crate) fn held_capabilities() -> Result<CapabilitySet> {
    Ok(rustix::thread::capabilities(None).doing("read this process's capabilities")?.permitted)
}

pub(crate) fn check_privileges() -> Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Err(RuntimeError::NotRoot);
    }
    let held = held_capabilities()?;
    let needed = CapabilitySet::SYS_ADMIN
        | CapabilitySet::NET_ADMIN
        | CapabilitySet::MKNOD
        | CapabilitySet::SETPCAP;
    match (needed - held).iter_names().next() {
        Some((name, _)) => {
            Err(lacks(format!("CAP_{name}"), "inside a container, the node must be privileged"))
        }
        None => Ok(()),
    }
}

pub(crate) fn check_kernel(data_dir: &Path) -> Result<()> {
    if KernelVersion::running() < KERNEL_MIN {
        return Err(lacks(
            format!("Linux {}.{} or later", KERNEL_MIN.0, KERNEL_MIN.1),
            "upgrade its kernel",
        ));
    }
    for namespace in ["mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        if !Path::new("/proc/self/ns").join(namespace).exists() {
            return Err(lacks(
                format!("{namespace} namespaces"),
                "use a kernel that was built with them",
            ));
        }
    }
    if !Path::new("/proc/sys/kernel/seccomp").exists() {
        return Err(lacks(
            "seccomp".into(),
            "use a kernel that was built with CONFIG_SECCOMP_FILTER",
        ));
    }
    if rustix::mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC).is_err() {
        return Err(lacks("overlayfs".into(), "load it with `modprobe overlay`"));
    }
    let kind = rustix::fs::statfs(data_dir)
        .doing_with(|| format!("examine {}", data_dir.display()))?
        .f_type;
    if [libc::OVERLAYFS_SUPER_MAGIC, libc::NFS_SUPER_MAGIC].contains(&kind) {
        let what =
            format!("a file system at {} that can hold containers' layers", data_dir.display());
        return Err(lacks(what, "overlayfs and NFS cannot; choose a --data-dir on a local disk"));
    }
    Ok(())
}

fn lacks(what: String, remedy: &'static str) -> RuntimeError {
    RuntimeError::Lacks { what, remedy }
}

/// The text of a file such as `/etc/hosts`, which a machine may lack, and whose comments may be in
/// any encoding. Blocks.
pub fn node_file(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub(crate) fn is_mount_point(path: &Path) -> bool {
    let status = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty());
    status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

pub(crate) fn ensure_directories(layout: &Layout) -> Result<()> {
    let make =
        |dir: &Path| fs::create_dir_all(dir).doing_with(|| format!("create {}", dir.display()));
    make(&layout.run)?;
    if !is_mount_point(&layout.run) {
        // Not `noexec`: a config may be a script.
        let mount = |options| {
            rustix::mount::mount(
                "muster",
                &layout.run,
                "tmpfs",
                MountFlags::NOSUID | MountFlags::NODEV,
                options,
            )
        };
        // Kernels before 6.4 cannot keep a tmpfs out of swap.
        mount(c"mode=700,noswap")
            .or_else(|_| mount(c"mode=700"))
            .doing_with(|| format!("mount a tmpfs on {}", layout.run.display()))?;
    }
    [layout.tasks(), layout.live_tasks(), layout.volumes()].iter().try_for_each(|dir| make(dir))?;
    ensure_skeleton(&layout.skeleton()).doing("create the containers' top layer")
}

/// Gives `/etc` the owner and mode that it has in the image, which the skeleton's would hide.
/// `layers` are lowest first, and end with the skeleton.
pub(crate) fn uncover_etc(layers: &[PathBuf], upper: &Path) -> std::io::Result<()> {
    let mut found = layers.iter().rev().skip(1).map(|layer| layer.join("etc").symlink_metadata());
    let Some(own) = found.find_map(|found| found.ok()).filter(|own| own.is_dir()) else {
        return Ok(());
    };
    if (own.uid(), own.gid(), own.mode() & 0o7777) == (0, 0, 0o755) {
        return Ok(());
    }
    let etc = upper.join("etc");
    fs::create_dir(&etc)?;
    chown(&etc, Some(own.uid()), Some(own.gid()))?;
    fs::set_permissions(&etc, own.permissions())
}

/// As the top layer, it spares each start from creating these, and an image from making them links.
fn ensure_skeleton(skeleton: &Path) -> std::io::Result<()> {
    if skeleton.exists() {
        return Ok(());
    }
    let draft = skeleton.with_extension("draft");
    crate::layout::absent_is_none(fs::remove_dir_all(&draft))?;
    for dir in ["", "dev", "etc", "proc", "sys"].map(|name| draft.join(name)) {
        fs::create_dir(&dir)?;
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755))?;
    }
    // Programs look for `/.dockerenv` to learn that they are in a container.
    for file in [".dockerenv", "etc/hostname", "etc/hosts", "etc/resolv.conf"] {
        fs::write(draft.join(file), "")?;
    }
    symlink("/proc/mounts", draft.join("etc/mtab"))?;
    fs::rename(draft, skeleton)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_in_latin_1_costs_a_file_none_of_its_lines() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("resolv.conf");
        assert_eq!(node_file(&path), "");
        fs::write(&path, b"# B\xfcro\nnameserver 192.0.2.1\n").unwrap();
        assert_eq!(node_file(&path).lines().nth(1), Some("nameserver 192.0.2.1"));
    }

    #[test]
    fn kernel_versions_compare_by_number() {
        assert!(KernelVersion::parse("5.4.0-150-generic") < KERNEL_MIN);
        assert!(KernelVersion::parse("5.100") > KERNEL_MIN);
        assert_eq!(KernelVersion::parse("6.1+deb"), KernelVersion(6, 1));
    }
}
