//! A store's directory: its lock, its identity, and replacing a file in it atomically.
//!
//! Invariant: a directory counts as new only if it holds none of a store's files,
//! and nothing in it is written before its identity shows a format that we know.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use muster_model::{content::Payload, id::NodeId};
use muster_pki::SealKey;
use serde::{Deserialize, Serialize};

use crate::{
    Start, StoreError,
    log_file::LogFile,
    raft::Member,
    record::{self, Sealer},
    witness::Witness,
};

const IDENTITY: &str = "identity";
pub(crate) const LOG: &str = "log";
pub(crate) const SNAPSHOT: &str = "snapshot";
const WITNESS: &str = "witness";
/// Takes the place of the log and the snapshot, where those are in etcd.
pub(crate) const ETCD: &str = "etcd";

const OWNER_ONLY_DIRECTORY: u32 = 0o700;
const OWNER_ONLY_FILE: u32 = 0o600;

const KEY_CHECK: &[u8] = b"muster store key";

/// Tells one line of history from another: founding, forcing and restoring each begin one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupId(u64);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub member: Member,
    /// Absent until a leader first writes to an empty store.
    pub group: Option<GroupId>,
    /// Only a store that was made to found a group ever does.
    pub founder: bool,
    /// Opens only with the store's key.
    key_check: Payload,
}

impl Identity {
    fn new(node: NodeId, key: &SealKey, founder: bool) -> Result<Self, StoreError> {
        Ok(Self {
            member: Member { node, incarnation: rand::random() },
            group: founder.then(|| GroupId(rand::random())),
            founder,
            key_check: key.seal(KEY_CHECK, &[]).map_err(StoreError::internal)?.into(),
        })
    }
}

pub(crate) struct Directory {
    path: PathBuf,
    key: SealKey,
    identity: Mutex<Identity>,
    /// Holds the lock.
    handle: File,
}

/// Keeps other processes out of a directory for as long as the result lives.
pub(crate) fn lock(path: &Path) -> Result<File, StoreError> {
    let disk = |error| StoreError::disk(path, error);
    DirBuilder::new().recursive(true).mode(OWNER_ONLY_DIRECTORY).create(path).map_err(disk)?;
    let handle = File::open(path).map_err(disk)?;
    handle.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::InUse { path: path.to_owned() },
        TryLockError::Error(error) => disk(error),
    })?;
    Ok(handle)
}

pub(crate) fn sync_parent(path: &Path) -> Result<(), StoreError> {
    let parent = path.join("..");
    let synced = File::open(&parent).and_then(|parent| parent.sync_all());
    synced.map_err(|error| StoreError::disk(&parent, error))
}

impl Directory {
    /// Locks the directory, and makes it an empty store of `node` if it is new.
    pub fn open(
        path: &Path,
        node: NodeId,
        key: &SealKey,
        start: Start,
    ) -> Result<Self, StoreError> {
        let (directory, is_new) = Self::identify(path, node, key, start == Start::Found)?;
        if directory.holds(ETCD)? {
            return Err(StoreError::MadeForEtcd { path: path.to_owned() });
        }
        if is_new && start == Start::ForceNewCluster {
            return Err(StoreError::NothingToRecover { path: path.to_owned() });
        }
        if is_new {
            directory.create_store()?;
        }
        if !directory.holds(LOG)? {
            if !directory.holds(&draft_of(LOG))? {
                return Err(directory.missing(LOG));
            }
            directory.publish(LOG)?;
        }
        directory.discard_draft(SNAPSHOT);
        directory.make_private()
    }

    /// The same for a store whose log is in etcd. An empty store of either kind will do.
    pub fn open_for_etcd(path: &Path, node: NodeId, key: &SealKey) -> Result<Self, StoreError> {
        let (directory, is_new) = Self::identify(path, node, key, false)?;
        if directory.identity().group.is_some() {
            return Err(StoreError::MadeForRaft { path: path.to_owned() });
        }
        if is_new {
            sync_parent(path)?;
            directory.write_identity(&directory.identity())?;
        }
        directory.make_private()
    }

    /// Locks the directory, checks whose it is, and says whether it is new.
    fn identify(
        path: &Path,
        node: NodeId,
        key: &SealKey,
        founder: bool,
    ) -> Result<(Self, bool), StoreError> {
        let identity = Mutex::new(Identity::new(node, key, founder)?);
        let directory =
            Self { path: path.to_owned(), key: key.clone(), identity, handle: lock(path)? };
        let Some(file) = directory.read(IDENTITY)? else {
            for name in [LOG, SNAPSHOT, WITNESS, ETCD] {
                if directory.holds(name)? {
                    return Err(directory.missing(IDENTITY));
                }
            }
            return Ok((directory, true));
        };
        let identity: Identity = record::read(file, &directory.path(IDENTITY))?;
        let owner = identity.member.node;
        if owner != node {
            return Err(StoreError::OtherNode { path: path.to_owned(), owner, node });
        }
        if key.open(KEY_CHECK, identity.key_check.as_bytes()).is_err() {
            return Err(StoreError::WrongKey { path: path.to_owned() });
        }
        *directory.identity() = identity;
        Ok((directory, false))
    }

    fn make_private(self) -> Result<Self, StoreError> {
        let made = self.handle.set_permissions(Permissions::from_mode(OWNER_ONLY_DIRECTORY));
        made.map_err(|error| StoreError::disk(&self.path, error))?;
        Ok(self)
    }

    /// The log stays a draft until the identity is written. Wherever this is
    /// interrupted, what it leaves cannot be confused with a store that lost a file.
    fn create_store(&self) -> Result<(), StoreError> {
        self.draft(LOG)?;
        LogFile::format(&self.path(&draft_of(LOG)))?;
        self.sync()?;
        sync_parent(&self.path)?;
        self.write_identity(&self.identity())
    }

    pub fn identity(&self) -> MutexGuard<'_, Identity> {
        self.identity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ties an empty store to a group for good. Returns whether it is that group's.
    pub fn adopt(&self, group: GroupId) -> Result<bool, StoreError> {
        let mut identity = self.identity();
        if identity.group.is_none() {
            let adopted = Identity { group: Some(group), ..identity.clone() };
            self.write_identity(&adopted)?;
            *identity = adopted;
        }
        Ok(identity.group == Some(group))
    }

    /// Makes this a new member of a new group, which the old one cannot write to.
    pub fn secede(&self) -> Result<Member, StoreError> {
        let mut identity = self.identity();
        let new = Identity::new(identity.member.node, &self.key, true)?;
        self.write_identity(&new)?;
        *identity = new;
        Ok(identity.member)
    }

    fn write_identity(&self, identity: &Identity) -> Result<(), StoreError> {
        self.replace(IDENTITY, [record::plain(identity)]).map(drop)
    }

    pub fn sealer(&self, name: &'static str) -> Sealer {
        Sealer { key: self.key.clone(), context: name.to_owned(), path: self.path(name) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn missing(&self, name: &str) -> StoreError {
        StoreError::damaged(&self.path(name), "it is missing")
    }

    pub fn read(&self, name: &str) -> Result<Option<File>, StoreError> {
        let path = self.path(name);
        match File::open(&path) {
            Ok(file) => Ok(Some(file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(StoreError::disk(&path, error)),
        }
    }

    fn holds(&self, name: &str) -> Result<bool, StoreError> {
        Ok(self.read(name)?.is_some())
    }

    /// Replaces a file with these records, wholly or not at all, and returns its size.
    pub fn replace(
        &self,
        name: &str,
        records: impl IntoIterator<Item = Result<Vec<u8>, StoreError>>,
    ) -> Result<u64, StoreError> {
        let disk = |error| StoreError::disk(&self.path(name), error);
        let write = || {
            let mut file = self.draft(name)?;
            for record in records {
                file.write_all(&record?).map_err(disk)?;
            }
            file.sync_all().map_err(disk)?;
            self.publish(name)?;
            Ok(file.metadata().map_err(disk)?.len())
        };
        write().inspect_err(|_| self.discard_draft(name))
    }

    pub fn witness(&self) -> Result<Witness, StoreError> {
        Ok(Witness { file: self.create(WITNESS, false)?, path: self.path(WITNESS) })
    }

    fn draft(&self, name: &str) -> Result<File, StoreError> {
        self.create(&draft_of(name), true)
    }

    fn create(&self, name: &str, empty: bool) -> Result<File, StoreError> {
        let path = self.path(name);
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(empty).mode(OWNER_ONLY_FILE);
        options.open(&path).map_err(|error| StoreError::disk(&path, error))
    }

    fn publish(&self, name: &str) -> Result<(), StoreError> {
        let path = self.path(name);
        fs::rename(self.path(&draft_of(name)), &path)
            .map_err(|error| StoreError::disk(&path, error))?;
        self.sync()
    }

    /// Only frees space: a draft that stays is never read, and the next one overwrites it.
    fn discard_draft(&self, name: &str) {
        let _ = fs::remove_file(self.path(&draft_of(name)));
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.handle.sync_all().map_err(|error| StoreError::disk(&self.path, error))
    }
}

fn draft_of(name: &str) -> String {
    format!("{name}.new")
}
