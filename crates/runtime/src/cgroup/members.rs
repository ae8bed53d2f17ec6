//! Finds and kills the processes of a cgroup and of those below it.
//!
//! Invariant: no wait for them outlasts `KILL_TIMEOUT`.

use std::{
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal};

use super::write;
use crate::{
    error::{Doing, Result},
    layout::absent_is_none,
};

/// A killed process can take this long to leave, when it is writing out a lot of memory.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

pub fn children(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}

/// The processes in a cgroup and in those that a privileged task made below it.
pub fn members(dir: &Path) -> Vec<Pid> {
    let below = children(dir).into_iter().flat_map(|child| members(&child));
    own_members(dir).into_iter().chain(below).collect()
}

pub fn own_members(dir: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
    listed.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// The lowest pid at or below `dir`, and its cgroup. In a container that is the main process.
pub fn first_member(dir: &Path) -> Option<(i32, PathBuf)> {
    let own = own_members(dir).into_iter().map(|pid| pid.as_raw_nonzero().get()).min();
    let below = children(dir).into_iter().filter_map(|child| first_member(&child));
    below.chain(own.map(|pid| (pid, dir.to_owned()))).min()
}

/// Calls `attempt` until it succeeds or `KILL_TIMEOUT` has passed.
fn persist(mut attempt: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy
                    && start.elapsed() < KILL_TIMEOUT =>
            {
                thread::sleep(
                    (start.elapsed() / 4)
                        .clamp(Duration::from_millis(1), Duration::from_millis(100)),
                );
            }
            result => return result,
        }
    }
}

pub fn kill(dir: &Path) {
    let _ = persist(|| {
        let members = members(dir);
        if members.is_empty() {
            return Ok(());
        }
        // Only `cgroup.kill` cannot be outrun by forking; without it, forbid forks first.
        if write(&dir.join("cgroup.kill"), "1").is_err() {
            let _ = write(&dir.join("pids.max"), "0");
            for pid in members {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    });
}

pub fn remove(dir: &Path) -> Result<()> {
    let rmdir = || absent_is_none(fs::remove_dir(dir)).map(drop);
    if rmdir().is_ok() {
        return Ok(());
    }
    kill(dir);
    children(dir).iter().try_for_each(|child| remove(child))?;
    persist(rmdir).doing_with(|| format!("remove the cgroup {}", dir.display()))
}
