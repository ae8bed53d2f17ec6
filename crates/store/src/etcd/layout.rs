//! The keys under the prefix, and their values.
//!
//! Invariant: every value but the cluster's is sealed for its own key, so none can be read,
//! altered or moved without the cluster's key. Sealing is salted, so no two writes are equal.

use std::{collections::BTreeSet, path::Path};

use muster_model::{content::Payload, id::NodeId};
use muster_pki::SealKey;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    EtcdError,
    calls::{Pair, Span},
};
use crate::{
    Proposal, StoreError,
    record::{self, Sealer},
};

/// Rises when a release lays the keys out in a way that an earlier one would misread.
pub(super) const LAYOUT: u16 = 1;

/// What managers watch. All of it is small.
pub(super) const NOW: &str = "now/";
pub(super) const CLUSTER: &str = "now/cluster";
pub(super) const HEAD: &str = "now/head";
pub(super) const LEADER: &str = "now/leader";
pub(super) const MANAGERS: &str = "now/managers/";
pub(super) const SNAPSHOT: &str = "now/snapshot";

/// Folders whose keys start with an entry's index.
pub(super) const ENTRIES: &str = "entries/";
pub(super) const ENTRY_PARTS: &str = "entry-parts/";
pub(super) const SNAPSHOT_PARTS: &str = "snapshot-parts/";

/// Tells one founding from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Founding(pub u64);

#[derive(Serialize, Deserialize)]
pub(super) struct Cluster {
    pub layout: u16,
    pub founding: Founding,
}

/// The end of the log, as it was after some entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Head {
    pub index: u64,
    /// Random, which tells this entry from another that has had its index.
    pub mark: u64,
    /// Of all entries so far.
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub before: Head,
    pub after: Head,
    /// An encoded [`Step`].
    pub body: Body,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Body {
    Here(Payload),
    Elsewhere(Parts),
}

/// Bytes that are too many for one request. They count only once something refers to them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Parts {
    pub index: u64,
    /// Random, so that an attempt that was given up cannot overwrite the next.
    pub series: u64,
    pub bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Step {
    Proposals(Vec<Proposal>),
    Members(BTreeSet<NodeId>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub head: Head,
    pub members: BTreeSet<NodeId>,
    pub state: Parts,
}

/// A manager that has caught up and holds a lease.
#[derive(Serialize, Deserialize)]
pub(super) struct Presence {
    pub node: NodeId,
    pub address: Option<String>,
}

/// Sorts as the numbers do.
pub(super) fn numbered(folder: &str, index: u64) -> String {
    format!("{folder}{index:020}")
}

impl Parts {
    pub fn name(&self, folder: &str, number: usize) -> String {
        format!("{}/{:016x}/{number:06}", numbered(folder, self.index), self.series)
    }
}

/// A name is a key without the prefix.
#[derive(Clone)]
pub(super) struct Keys {
    pub prefix: String,
    pub key: SealKey,
}

impl Keys {
    pub fn of(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn name<'a>(&self, pair: &'a Pair) -> &'a str {
        let key = str::from_utf8(pair.key.as_bytes()).unwrap_or_default();
        key.strip_prefix(&self.prefix).unwrap_or_default()
    }

    /// What `folder` has for indexes below `index`.
    pub fn below(&self, folder: &str, index: u64) -> Span {
        Span(self.of(folder), self.of(&numbered(folder, index)))
    }

    pub fn seal(&self, name: &str, value: &impl Serialize) -> Result<Payload, StoreError> {
        self.sealer(name).seal(value).map(Payload::from)
    }

    pub fn open<T: DeserializeOwned>(&self, pair: &Pair) -> Result<T, StoreError> {
        self.sealer(self.name(pair)).read(pair.value.as_bytes()).map_err(in_etcd)
    }

    pub fn cluster(&self, pair: &Pair) -> Result<Founding, StoreError> {
        let key = self.of(CLUSTER);
        let cluster = record::read(pair.value.as_bytes(), Path::new(&key));
        match cluster.map_err(in_etcd)? {
            Cluster { layout: LAYOUT, founding } => Ok(founding),
            _ => Err(EtcdError::Newer { key }.into()),
        }
    }

    pub fn missing(&self, name: &str) -> StoreError {
        EtcdError::Damaged { key: self.of(name), detail: "it is missing".into() }.into()
    }

    fn sealer(&self, name: &str) -> Sealer {
        Sealer { key: self.key.clone(), context: name.to_owned(), path: self.of(name).into() }
    }
}

/// Keeps a fault in a key from being taken for one in this manager's own files.
pub(super) fn in_etcd(error: StoreError) -> StoreError {
    match error {
        StoreError::Damaged { path, detail } => {
            EtcdError::Damaged { key: path.display().to_string(), detail }.into()
        }
        StoreError::Newer { path, .. } | StoreError::Unreadable { path, .. } => {
            EtcdError::Newer { key: path.display().to_string() }.into()
        }
        other => other,
    }
}
