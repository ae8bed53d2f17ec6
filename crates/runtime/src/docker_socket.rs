//! The socket that a task gets when it mounts Docker's: the daemon's side of the porter.
//!
//! It is not the socket of `muster` commands, which are to fail at once while no node runs.
//!
//! Invariant: once a task has mounted it, the daemon and the porter both hold it, so it stays
//! open for as long as either lives.

use std::{
    fs::{self, Permissions},
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{
            fs::PermissionsExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use crate::{
    error::{Doing, Result},
    helper::{
        porter::Handover,
        protocol::{self, at_socket},
    },
    host::node_file,
    layout::absent_is_none,
};

const SOCKET: &str = "docker.sock";
const DOOR: &str = "porter.sock";

/// A porter answers at once.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(10);

/// Whether a bind mount of this path asks for Docker's socket.
pub fn is_docker_socket(path: &str) -> bool {
    ["/var/run/docker.sock", "/run/docker.sock"].map(Path::new).contains(&Path::new(path))
}

pub(crate) struct OwnSocket {
    pub listener: UnixListener,
    dir: PathBuf,
    has_porter: Mutex<bool>,
}

impl OwnSocket {
    pub fn path(run_dir: &Path) -> PathBuf {
        run_dir.join(SOCKET)
    }

    /// Takes over the socket that a porter holds, and returns the connection to that porter; or
    /// makes a new one.
    pub fn open(run_dir: &Path) -> Result<(Self, Option<UnixStream>)> {
        let held = at_socket(run_dir, DOOR, UnixStream::connect).ok().and_then(|porter| {
            let warn = |cause: &io::Error| {
                tracing::warn!("tasks that have mounted Docker's socket need a restart: {cause}");
            };
            take_over(&porter).inspect_err(warn).ok().zip(Some(porter))
        });
        let (listener, porter) = match held {
            Some((listener, porter)) => (listener, Some(porter)),
            None => (create(run_dir).doing("make the socket for tasks")?, None),
        };
        let has_porter = Mutex::new(porter.is_some());
        Ok((Self { listener, dir: run_dir.to_owned(), has_porter }, porter))
    }

    /// Has `spawn` fork a porter unless there is one, and returns the connection to a new one.
    pub fn post_porter(
        &self,
        spawn: impl FnOnce(&[BorrowedFd<'_>]) -> Result<()>,
    ) -> Result<Option<UnixStream>> {
        let mut has_porter = self.has_porter.lock().unwrap_or_else(PoisonError::into_inner);
        if *has_porter {
            return Ok(None);
        }
        let door = bind(&self.dir, DOOR).doing("make the porter's socket")?;
        let porter = at_socket(&self.dir, DOOR, UnixStream::connect).doing("reach the porter")?;
        spawn(&[self.listener.as_fd(), door.as_fd()])?;
        *has_porter = true;
        Ok(Some(porter))
    }

    pub fn lose_porter(&self) {
        *self.has_porter.lock().unwrap_or_else(PoisonError::into_inner) = false;
    }
}

fn take_over(porter: &UnixStream) -> io::Result<UnixListener> {
    porter.set_read_timeout(Some(HANDOVER_PATIENCE))?;
    let mut line = [0; 256];
    let (length, mut descriptors) = protocol::receive(porter, &mut line)?;
    let Handover { version } = serde_json::from_slice(&line[..length])?;
    let lacking = || io::Error::other(format!("a porter of version {version} kept the socket"));
    descriptors.pop().map(UnixListener::from).ok_or_else(lacking)
}

fn bind(dir: &Path, name: &str) -> io::Result<UnixListener> {
    at_socket(dir, name, |path| {
        absent_is_none(fs::remove_file(&path)).and_then(|_| UnixListener::bind(path))
    })
}

/// For root and the group `docker`, as dockerd's. Outside a task only root can reach its folder.
fn create(dir: &Path) -> io::Result<UnixListener> {
    let (listener, path) = (bind(dir, SOCKET)?, OwnSocket::path(dir));
    listener.set_nonblocking(true)?;
    let group = docker_group(&node_file("/etc/group"));
    std::os::unix::fs::chown(&path, None, group)?;
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    Ok(listener)
}

fn docker_group(groups: &str) -> Option<u32> {
    let entry = groups.lines().find_map(|line| line.strip_prefix("docker:"))?;
    entry.split(':').nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_group_called_docker_counts() {
        assert_eq!(docker_group("root:x:0:\ndockerroot:x:7:\ndocker:x:999:ann\n"), Some(999));
        assert_eq!(docker_group("root:x:0:docker\n"), None);
    }
}
