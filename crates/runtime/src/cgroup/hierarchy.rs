//! What cgroup v2 asks of the cgroups above a task's.
//!
//! Invariant: one that passes controllers down holds no process, and one that holds reservations
//! of memory reserves at least their sum.

use std::{
    fs, io,
    path::Path,
    sync::{Mutex, PoisonError},
};

use super::{
    members::{children, own_members},
    write,
};

const CONTROLLERS: [&str; 5] = ["cpu", "cpuset", "io", "memory", "pids"];

/// The name that Docker's own image gives such a leaf.
const LEAF: &str = "init";

/// A round misses only the processes that were forked during it.
const VACATE_ROUNDS_MAX: usize = 100;

/// One that cannot be had is missed only by a task that sets a limit with it, which then says so.
pub fn pass_controllers_down(dir: &Path) {
    for controller in CONTROLLERS {
        let _ = write(&dir.join("cgroup.subtree_control"), &format!("+{controller}"));
    }
}

/// Moves the processes at the top of a container's tree into a leaf. Were `cpu` passed down
/// beside them, the top would turn threaded, and no cgroup below it would take a process.
pub fn vacate(top: &Path) -> io::Result<()> {
    // The machine's own root, which alone has no type, may keep its processes.
    if !top.join("cgroup.type").exists() {
        return Ok(());
    }
    for _ in 0..VACATE_ROUNDS_MAX {
        let members = own_members(top);
        if members.is_empty() {
            return Ok(());
        }
        fs::create_dir_all(top.join(LEAF))?;
        for pid in members {
            // It may have ended since.
            let _ = write(&top.join(LEAF).join("cgroup.procs"), &pid.as_raw_nonzero().to_string());
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

/// Zero under v1, which has no such file.
pub fn reserved(dir: &Path) -> u64 {
    fs::read_to_string(dir.join("memory.low")).map_or(0, |text| text.trim().parse().unwrap_or(0))
}

/// Brings the `depth` cgroups around `dir`, and the subtree's root, in line with what they hold.
///
/// The kernel protects no more of a cgroup than of its parent. The root gets no more than the
/// sum, since a surplus would go to tasks that reserved nothing, at the cost of the host's daemons.
pub fn pass_reservations_up(dir: &Path, depth: usize) {
    static SUMMING: Mutex<()> = Mutex::new(());
    let _turn = SUMMING.lock().unwrap_or_else(PoisonError::into_inner);
    for (level, around) in dir.ancestors().skip(1).take(depth + 1).enumerate() {
        let sum = children(around).iter().map(|child| reserved(child)).fold(0, u64::saturating_add);
        let own = if level < depth { reserved(around) } else { 0 };
        let _ = fs::write(around.join("memory.low"), sum.max(own).to_string());
    }
}
