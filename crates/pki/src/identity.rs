//! A node's identity, and the one file that holds it.
//!
//! Invariant: the file is replaced whole and durably, so a key is never found
//! without its certificate, and only its owner can ever read it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use muster_model::{
    codec,
    content::Payload,
    time::Timestamp,
    trust::{Fingerprint, Trust},
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Certified, Issued, NodeKey, PkiError, SealKey, Subject, sign, verify};

const VERSION: u32 = 1;
const CONTEXT: &[u8] = b"identity";

/// What a node presents to its peers, and what it judges them by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub key: NodeKey,
    /// Leaf first.
    pub chain: Vec<Payload>,
    pub roots: Vec<Payload>,
}

impl Credentials {
    /// Checks that the certificate is for `key`, and usable at `now`.
    pub fn new(key: NodeKey, issued: Issued, now: Timestamp) -> Result<Self, PkiError> {
        let Issued { chain, roots, .. } = issued;
        if verify(&chain, &roots, None, now)?.key != key.fingerprint()? {
            return Err(PkiError::NotAsRequested);
        }
        Ok(Self { key, chain, roots })
    }

    /// For a new key, signed with the root's own: how a cluster's first node gets its certificate.
    pub fn self_issued(trust: &Trust, subject: Subject, now: Timestamp) -> Result<Self, PkiError> {
        let key = NodeKey::generate()?;
        let issued = sign(trust, &key.request()?, subject, now)?;
        Self::new(key, issued, now)
    }

    pub fn certified(&self) -> Result<Certified, PkiError> {
        Ok(Certified::read(&self.chain)?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub credentials: Credentials,
    /// The key of a renewal under way. It is saved before the request is sent,
    /// because the cluster may record it although the reply is lost.
    #[serde(default)]
    pub next_key: Option<NodeKey>,
    /// Seals a manager's log and snapshots.
    #[serde(default)]
    pub data_key: Option<SealKey>,
}

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("this manager is locked: it needs the cluster's unlock key")]
    Locked,
    #[error(
        "that is not this manager's unlock key; if the key was rotated while this manager was \
         away, give the earlier one"
    )]
    WrongKey,
    #[error("{0} is damaged: restore it, or remove the data directory and join again")]
    Damaged(PathBuf),
    #[error("{path} is in format {version}, from a newer release: run that release")]
    TooNew { path: PathBuf, version: u32 },
    #[error("cannot use {path}: {source}")]
    Io { path: PathBuf, source: io::Error },
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    sealed: bool,
    body: Payload,
    /// Of `body`. It tells damage from a wrong key.
    checksum: Fingerprint,
}

impl Identity {
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, next_key: None, data_key: None }
    }

    /// `None` if there is no file. A file that is not sealed ignores `unlock`.
    pub fn load(path: &Path, unlock: Option<&SealKey>) -> Result<Option<Self>, IdentityError> {
        let bytes = match fs::read(path) {
            Ok(bytes) => Zeroizing::new(bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(source) => return Err(IdentityError::Io { path: path.into(), source }),
        };
        let damaged = || IdentityError::Damaged(path.into());
        let Versioned { version } = codec::decode(&bytes).map_err(|_| damaged())?;
        if version > VERSION {
            return Err(IdentityError::TooNew { path: path.into(), version });
        }
        let stored: Stored = codec::decode(&bytes).map_err(|_| damaged())?;
        let body = stored.body.as_bytes();
        if Fingerprint::of(body) != stored.checksum {
            return Err(damaged());
        }
        let plain = Zeroizing::new(match (stored.sealed, unlock) {
            (false, _) => body.to_vec(),
            // The checksum does not cover the flag, and no key would ever open this.
            (true, _) if codec::decode::<Self>(body).is_ok() => return Err(damaged()),
            (true, None) => return Err(IdentityError::Locked),
            (true, Some(key)) => key.open(CONTEXT, body).map_err(|_| IdentityError::WrongKey)?,
        });
        codec::decode(&plain).map(Some).map_err(|_| damaged())
    }

    /// Blocks until the file is on disk, sealed under `lock` if there is one.
    pub fn save(&self, path: &Path, lock: Option<&SealKey>) -> Result<(), IdentityError> {
        self.write(path, lock).map_err(|source| IdentityError::Io { path: path.into(), source })
    }

    fn write(&self, path: &Path, lock: Option<&SealKey>) -> io::Result<()> {
        let plain = Zeroizing::new(codec::encode(self).map_err(io::Error::other)?);
        let body = match lock {
            Some(key) => key.seal(CONTEXT, &plain)?,
            None => plain.to_vec(),
        };
        let checksum = Fingerprint::of(&body);
        let stored =
            Stored { version: VERSION, sealed: lock.is_some(), body: body.into(), checksum };
        muster_disk::replace(
            path,
            &Zeroizing::new(codec::encode(&stored).map_err(io::Error::other)?),
        )
    }
}
