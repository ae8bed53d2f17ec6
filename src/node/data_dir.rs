//! A node's data directory: who holds it, and whose it is.
//!
//! Invariant: nothing is written to a directory of a newer format, or to one that holds
//! someone else's folders. The lock is a POSIX one, which no child inherits and whose
//! holder the kernel names.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::{
            fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
            net::UnixListener,
        },
    },
    path::{Path, PathBuf},
};

use muster_model::id::NodeId;
use rustix::{
    fs::{FlockOperation, fcntl_lock},
    io::Errno,
    process::{FlockType, Pid, fcntl_getlk},
};
use serde::Deserialize;

use crate::cli::{Failure, SOCKET_NAME};

/// Rises when a release lays the directory out in a way that an earlier one would misread.
const FORMAT: u32 = 1;

const IDENTITY: &str = "node.toml";
const LOCK: &str = "lock";

pub struct DataDir {
    /// Absolute, and free of links.
    pub path: PathBuf,
    handle: File,
    lock: File,
}

/// The process that holds the lock; `None` if it is outside this pid namespace.
pub struct Holder(pub Option<Pid>);

impl DataDir {
    /// Takes the directory for `serve`, founding a node in it if it is new.
    pub fn claim(path: &Path) -> Result<(Self, NodeId), Failure> {
        if read_identity(path)?.is_none() {
            refuse_foreign(path)?;
            let parent = path.parent().unwrap_or(path);
            let made = fs::create_dir_all(parent)
                .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(path));
            made.map_err(|cause| Failure::unwritable(path, cause))?;
        }
        let dir = Self::open(path)?;
        if let Some(holder) = dir.try_lock()? {
            return Err(dir.in_use(holder));
        }
        let private = dir.handle.set_permissions(Permissions::from_mode(0o700));
        private.map_err(|cause| Failure::unwritable(path, cause))?;
        let node = read_identity(path)?.map_or_else(|| dir.found(), Ok)?;
        Ok((dir, node))
    }

    /// Opens the directory without locking it, if it is a node's.
    pub fn existing(path: &Path) -> Result<Option<Self>, Failure> {
        read_identity(path)?.map(|_| Self::open(path)).transpose()
    }

    /// Takes the lock until this is dropped, or says who has it.
    pub fn try_lock(&self) -> Result<Option<Holder>, Failure> {
        // A holder may let go between the attempt and the question.
        for _ in 0..100 {
            match fcntl_lock(&self.lock, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => return Ok(None),
                Err(Errno::AGAIN | Errno::ACCESS) => {}
                Err(cause) => return Err(self.unlockable(cause.into())),
            }
            let held = fcntl_getlk(&self.lock, &FlockType::WriteLock.into());
            if let Some(held) = held.map_err(|cause| self.unlockable(cause.into()))? {
                return Ok(Some(Holder(held.pid)));
            }
        }
        Ok(Some(Holder(None)))
    }

    /// Waits for any other process that has called this to end, so that one `down` does
    /// not take another for a node and stop it.
    pub fn queue(&self) -> Result<(), Failure> {
        self.handle.lock().map_err(|cause| self.unlockable(cause))
    }

    pub fn in_use(&self, Holder(pid): Holder) -> Failure {
        let holder = pid.map_or("a process in another pid namespace".to_owned(), |pid| {
            format!("process {}", pid.as_raw_pid())
        });
        Failure::Failed(format!(
            "{} is in use by {holder}\nStop that node, or give another --data-dir.",
            self.path.display()
        ))
    }

    pub fn socket(&self) -> PathBuf {
        self.path.join(SOCKET_NAME)
    }

    pub fn listen(&self) -> Result<UnixListener, Failure> {
        self.remove_socket()?;
        // A socket's address holds 108 bytes, which the directory's own path may exceed.
        let short = format!("/proc/self/fd/{}/{SOCKET_NAME}", self.handle.as_raw_fd());
        let listen = || {
            let listener = UnixListener::bind(&short)?;
            fs::set_permissions(&short, Permissions::from_mode(0o600))?;
            listener.set_nonblocking(true)?;
            Ok(listener)
        };
        listen().map_err(|cause| Failure::unwritable(&self.socket(), cause))
    }

    pub fn remove_socket(&self) -> Result<(), Failure> {
        match fs::remove_file(self.socket()) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Failure::unwritable(&self.socket(), cause))
            }
            _ => Ok(()),
        }
    }

    fn open(path: &Path) -> Result<Self, Failure> {
        let open = || {
            let path = path.canonicalize()?;
            let mut options = File::options();
            let lock = options.write(true).create(true).mode(0o600).open(path.join(LOCK))?;
            Ok(Self { handle: File::open(&path)?, lock, path })
        };
        open().map_err(|cause| Failure::unwritable(path, cause))
    }

    fn found(&self) -> Result<NodeId, Failure> {
        let node = NodeId::from_bits(rand::random());
        let (path, draft) = (self.path.join(IDENTITY), self.path.join("node.toml.new"));
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(format!("format = {FORMAT}\nid = \"{node}\"\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            self.handle.sync_all()
        };
        write().map(|()| node).map_err(|cause| Failure::unwritable(&path, cause))
    }

    fn unlockable(&self, cause: io::Error) -> Failure {
        Failure::Failed(format!("cannot lock {}: {cause}", self.path.display()))
    }
}

fn read_identity(dir: &Path) -> Result<Option<NodeId>, Failure> {
    /// All that a newer format is sure to share with this one.
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    #[derive(Deserialize)]
    struct Identity {
        id: NodeId,
    }
    let path = dir.join(IDENTITY);
    let failure = |problem: String| Failure::Failed(format!("{} {problem}", path.display()));
    let damaged = |error: toml::de::Error| {
        failure(format!("is damaged: {}\nRestore it from a backup.", error.message()))
    };
    let text = match fs::read_to_string(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|cause| failure(format!("cannot be read: {cause}")))?,
    };
    let Header { format } = toml::from_str(&text).map_err(damaged)?;
    if format > FORMAT {
        return Err(failure(format!(
            "is from a newer release of Muster (format {format}; this one reads {FORMAT})\n\
             Run that release, or give another --data-dir."
        )));
    }
    toml::from_str(&text).map(|Identity { id }| Some(id)).map_err(damaged)
}

/// A node makes its directory private and mounts below it, which must not befall `/var`.
fn refuse_foreign(dir: &Path) -> Result<(), Failure> {
    let mut entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let Some(folder) = entries.find(|e| e.path().is_dir() && e.file_name() != "lost+found") else {
        return Ok(());
    };
    // Another `serve` may have founded a node here since the caller looked.
    if dir.join(IDENTITY).exists() {
        return Ok(());
    }
    Err(Failure::Failed(format!(
        "{} holds the folder {:?} and no {IDENTITY}, so it is neither empty nor a node's\n\
         Give an empty directory as --data-dir, or restore {IDENTITY}.",
        dir.display(),
        folder.file_name()
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn a_node_keeps_its_id_in_a_private_directory_of_any_length() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("long".repeat(50)).join("data");
        let (dir, node) = DataDir::claim(&path).unwrap();
        drop(dir.listen().unwrap());
        drop(dir);

        let (dir, again) = DataDir::claim(&path).unwrap();
        dir.listen().unwrap();
        assert_eq!((again, mode(&path), mode(&dir.socket())), (node, 0o700, 0o600));
    }

    #[test]
    fn a_directory_that_is_not_ours_to_use_is_left_untouched() {
        for (file, text, says) in [
            (IDENTITY, "format = 2\nid = 7", "newer release"),
            (IDENTITY, "", "damaged"),
            ("store/log", "", "neither empty nor a node's"),
        ] {
            let dir = tempfile::tempdir().unwrap();
            let path = dir.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();

            let failure = DataDir::claim(dir.path()).err().unwrap();
            assert!(failure.to_string().contains(says), "{failure}");
            assert_eq!((fs::read_dir(&dir).unwrap().count(), mode(dir.path())), (1, 0o755));
        }
    }
}
