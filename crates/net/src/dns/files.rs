//! All that passes between the daemon and the DNS helper: a zone file and a lock.
//!
//! Invariant: the helper looks for a new zone before each answer, so a zone is in force as soon
//! as it is written, and neither side ever waits for the other.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use muster_model::codec;
use rustix::{
    fs::{FlockOperation, fcntl_lock},
    process::{FlockType, Pid, fcntl_getlk},
};

use super::Zone;

/// Raised when the zone's shape or meaning changes. A helper of another version is replaced.
const VERSION: &str = "1";

/// The helper locks this file for as long as it lives, and keeps its version in it.
const LOCK: &str = "dns.lock";

/// What the helper writes to its standard error once it listens. Anything else is an error.
pub(super) const READY: &str = "ready\n";

/// Each version has its own, so that an older helper serves on until it is replaced.
pub(super) fn zone_path(dir: &Path) -> PathBuf {
    dir.join(format!("zone.{VERSION}"))
}

/// Makes the calling process the helper, for as long as it keeps the file open.
pub(super) fn claim(dir: &Path) -> io::Result<File> {
    let mut file = File::options().create(true).append(true).open(dir.join(LOCK))?;
    fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
    file.set_len(0)?;
    file.write_all(VERSION.as_bytes())?;
    Ok(file)
}

pub(super) fn holder(dir: &Path) -> io::Result<Option<Pid>> {
    match File::open(dir.join(LOCK)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => Ok(fcntl_getlk(file?, &FlockType::WriteLock.into())?.and_then(|lock| lock.pid)),
    }
}

pub(super) fn holder_is_current(dir: &Path) -> bool {
    fs::read(dir.join(LOCK)).is_ok_and(|version| version == VERSION.as_bytes())
}

/// The helper's copy of the zone.
pub(super) struct ZoneFile {
    path: PathBuf,
    /// Loses its name when a newer file replaces it.
    read: Option<File>,
    zone: Zone,
}

impl ZoneFile {
    pub fn new(dir: &Path) -> Self {
        Self { path: zone_path(dir), read: None, zone: Zone::default() }
    }

    /// Keeps the last zone while the file is missing or damaged.
    pub fn current(&mut self) -> &Zone {
        let fresh = |file: &File| file.metadata().is_ok_and(|about| about.nlink() > 0);
        let mut bytes = Vec::new();
        if !self.read.as_ref().is_some_and(fresh)
            && let Ok(mut file) = File::open(&self.path)
            && file.read_to_end(&mut bytes).is_ok()
        {
            self.read = Some(file);
            if let Ok(zone) = codec::decode(&bytes) {
                self.zone = zone;
            }
        }
        &self.zone
    }
}
