//! A node's data directory: who holds it, and whose it is.
//!
//! Invariant: nothing is written to a directory of a newer format, or to one that holds
//! someone else's folders. The lock is a POSIX one, which no child inherits and whose
//! holder the kernel names.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            fs::{OpenOptionsExt, PermissionsExt},
            net::UnixListener,
        },
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{FlockOperation, fcntl_lock},
    io::Errno,
    process::{FlockType, Pid, fcntl_getlk},
};

use super::record::{self, Record};
use crate::cli::{Failure, SOCKET_NAME};

/// The node's keys and certificate.
pub const IDENTITY: &str = "identity";
pub const STORE: &str = "store";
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
    /// Takes the directory for a node, making it if need be.
    pub fn claim(path: &Path) -> Result<(Self, Record), Failure> {
        if Record::read(path)?.is_none() {
            refuse_foreign(path)?;
            let parent = path.parent().unwrap_or(path);
            let made = muster_disk::create_dir(parent, 0o777)
                .and_then(|()| muster_disk::create_dir(path, 0o700));
            made.map_err(|cause| Failure::unwritable(path, cause))?;
        }
        let dir = Self::open(path)?;
        if let Some(holder) = dir.try_lock()? {
            return Err(dir.in_use(holder));
        }
        let private = dir.handle.set_permissions(Permissions::from_mode(0o700));
        private.map_err(|cause| Failure::unwritable(path, cause))?;
        let record = Record::read(path)?;
        if record.is_none() {
            Record::default().write(&dir.path)?;
        }
        Ok((dir, record.unwrap_or_default()))
    }

    /// Opens the directory without locking it, if it is a node's.
    pub fn existing(path: &Path) -> Result<Option<Self>, Failure> {
        Record::read(path)?.map(|_| Self::open(path)).transpose()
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
        remove(&self.socket())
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

    fn unlockable(&self, cause: io::Error) -> Failure {
        Failure::Failed(format!("cannot lock {}: {cause}", self.path.display()))
    }
}

/// Whether a node has been founded, joined or restored in `dir`.
pub fn is_used(dir: &Path) -> Result<bool, Failure> {
    Ok(Record::read(dir)?.is_some_and(|record| record.id.is_some()) || dir.join(IDENTITY).exists())
}

/// Removes a file for good, if it is there.
pub fn remove(path: &Path) -> Result<(), Failure> {
    muster_disk::remove(path).map_err(|cause| Failure::unwritable(path, cause))
}

/// With its drafts, and the damaged ones that were set aside.
pub fn erase_store(dir: &Path) -> Result<(), Failure> {
    let erase = || {
        for entry in fs::read_dir(dir)? {
            let path = entry?.path();
            if path.file_prefix().is_some_and(|name| name == STORE) && path.is_dir() {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    };
    erase().map_err(|cause| Failure::unwritable(&dir.join(STORE), cause))
}

/// A node makes its directory private and mounts below it, which must not befall `/var`.
fn refuse_foreign(dir: &Path) -> Result<(), Failure> {
    let mut entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let Some(folder) = entries.find(|e| e.path().is_dir() && e.file_name() != "lost+found") else {
        return Ok(());
    };
    // Another `serve` may have founded a node here since the caller looked.
    if dir.join(record::FILE).exists() {
        return Ok(());
    }
    Err(Failure::Failed(format!(
        "{} holds the folder {:?} and no {file}, so it is neither empty nor a node's\n\
         Give an empty directory as --data-dir, or restore {file}.",
        dir.display(),
        folder.file_name(),
        file = record::FILE,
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
        let (dir, mut node) = DataDir::claim(&path).unwrap();
        assert!(!is_used(&path).unwrap());
        node.id = Some(muster_model::id::NodeId::from_bits(7));
        node.write(&path).unwrap();
        assert!(is_used(&path).unwrap());
        drop(dir.listen().unwrap());
        drop(dir);

        let (dir, again) = DataDir::claim(&path).unwrap();
        dir.listen().unwrap();
        assert_eq!((again, mode(&path), mode(&dir.socket())), (node, 0o700, 0o600));
    }

    #[test]
    fn a_directory_that_is_not_ours_to_use_is_left_untouched() {
        for (file, text, says) in [
            (record::FILE, "format = 99\nid = 7", "newer release"),
            (record::FILE, "", "damaged"),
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
