//! What tells one version of a pod from another.

use std::{fmt, str::FromStr};

use sha2::{Digest, Sha256};

use crate::text::{from_hex, serde_as_text};

/// P2's SHA: the SHA-256 of a manifest in its rewritten form. Comments, the order of keys and
/// signatures are no part of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodHash([u8; 32]);

impl PodHash {
    pub fn of(rewritten: &str) -> Self {
        Self(Sha256::digest(rewritten).into())
    }

    /// Its first 12 digits, as listings show it.
    pub fn short(&self) -> String {
        format!("{self:.12}")
    }
}

impl fmt::Display for PodHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|byte| format!("{byte:02x}")).concat())
    }
}

impl fmt::Debug for PodHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a manifest's hash: one is 64 hex digits")]
pub struct InvalidPodHash(String);

impl FromStr for PodHash {
    type Err = InvalidPodHash;

    fn from_str(text: &str) -> Result<Self, InvalidPodHash> {
        from_hex(text).map(Self).ok_or_else(|| InvalidPodHash(text.to_owned()))
    }
}

serde_as_text!(PodHash);
