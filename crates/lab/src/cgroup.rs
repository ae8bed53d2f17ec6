//! Makes a host's cgroups, on v1, hybrid and v2 machines.
//!
//! Invariant: every cgroup made here lies below one that this process was started in.

use std::fs;
use std::path::{Path, PathBuf};

use crate::wait_for;

/// Under v2, a cgroup that passes controllers on may hold no process. A host's processes sit in
/// this leaf, as a machine's sit below its root.
const HOST_LEAF: &str = "init";
/// For the same reason, the processes of our own cgroup move down into this leaf.
const OWN_LEAF: &str = "muster-lab";

/// A host's cgroup in one hierarchy.
pub(crate) struct Cgroup {
    /// Such as `cpu,cpuacct` or `name=systemd`; empty for v2.
    pub controllers: String,
    pub mount_point: PathBuf,
    /// Where the root of the host's cgroup namespace is on the machine.
    pub path: PathBuf,
}

impl Cgroup {
    /// Makes `name` below our own cgroup in each mounted hierarchy.
    pub fn create_all(name: &str) -> Vec<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        let own = memberships.lines().filter_map(|line| locate(line, &mounts));
        own.map(|own| own.create_child(name)).collect()
    }

    pub fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    /// The file through which a process joins the host.
    pub fn entrance(&self) -> PathBuf {
        self.path.join(if self.is_v2() { HOST_LEAF } else { "" }).join("cgroup.procs")
    }

    /// Empties the host's root, once its cgroup namespace is anchored there.
    pub fn vacate_root(&self) {
        if self.is_v2() {
            move_down(&self.path, HOST_LEAF);
        }
    }

    fn create_child(self, name: &str) -> Self {
        let parent = self.path.clone();
        if self.is_v2() && self.mount_point == Path::new("/sys/fs/cgroup") {
            delegate_controllers(&parent);
        }
        let path = parent.join(name);
        fs::create_dir(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        if self.controllers.split(',').any(|controller| controller == "cpuset") {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                fs::write(path.join(file), fs::read(parent.join(file)).unwrap()).unwrap();
            }
        }
        Self { path, ..self }
    }
}

/// Finds the folder for a line of `/proc/self/cgroup`, if its hierarchy is mounted.
fn locate(membership: &str, mountinfo: &str) -> Option<Cgroup> {
    let (controllers, own) = membership.split_once(':')?.1.split_once(':')?;
    let own = Path::new(own);
    let own = if own.ends_with(OWN_LEAF) { own.parent()? } else { own };
    mountinfo.lines().rev().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut fields = mount.split(' ').skip(3);
        let (root, mount_point) = (fields.next()?, Path::new(fields.next()?));
        let matches = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controllers.is_empty(),
            ["cgroup", _, options] => {
                controllers.split(',').all(|wanted| options.split(',').any(|has| has == wanted))
            }
            _ => false,
        };
        let path = mount_point.join(own.strip_prefix(root).ok()?);
        (matches && mount_point.starts_with("/sys/fs/cgroup")).then(|| Cgroup {
            controllers: controllers.to_owned(),
            mount_point: mount_point.to_owned(),
            path,
        })
    })
}

/// Makes the v2 controllers of `own` available to its children.
fn delegate_controllers(own: &Path) {
    let available = fs::read_to_string(own.join("cgroup.controllers")).unwrap();
    let wanted = available
        .split_whitespace()
        .filter(|name| ["cpu", "cpuset", "io", "memory", "pids"].contains(name));
    let request: String = wanted.map(|name| format!("+{name} ")).collect();
    // The machine's root, which alone has no `cgroup.type`, may keep its processes.
    let must_be_empty = own.join("cgroup.type").exists();
    wait_for("cgroup controllers to be delegated", || {
        if must_be_empty {
            move_down(own, OWN_LEAF);
        }
        fs::write(own.join("cgroup.subtree_control"), &request)
    });
}

fn move_down(cgroup: &Path, leaf: &str) {
    fs::create_dir_all(cgroup.join(leaf)).unwrap();
    for pid in fs::read_to_string(cgroup.join("cgroup.procs")).unwrap().lines() {
        // The process may have ended since.
        let _ = fs::write(cgroup.join(leaf).join("cgroup.procs"), pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_cgroup_is_found_in_every_layout() {
        let hybrid = "\
            30 25 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw\n\
            31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
            32 25 0:28 /box /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset";
        let v2 = "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate";
        for (membership, mounts, expected) in [
            ("0::/a", hybrid, Some("/sys/fs/cgroup/unified/a")),
            ("2:cpu,cpuacct:/a", hybrid, Some("/sys/fs/cgroup/cpu,cpuacct/a")),
            ("3:cpuset:/box/a", hybrid, Some("/sys/fs/cgroup/cpuset/a")),
            ("4:memory:/a", hybrid, None),
            ("0::/a/b.scope", v2, Some("/sys/fs/cgroup/a/b.scope")),
            ("0::/a/b.scope/muster-lab", v2, Some("/sys/fs/cgroup/a/b.scope")),
        ] {
            let found = locate(membership, mounts).map(|cgroup| cgroup.path);
            assert_eq!(found.as_deref(), expected.map(Path::new), "{membership}");
        }
    }
}
