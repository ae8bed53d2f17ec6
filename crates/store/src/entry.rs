//! The log's entries as bytes.
//!
//! Invariant: a member encodes a proposal's entry at most once, for its disk and all its followers,
//! and not at all if it came encoded. A proposal is in one entry only, so the bytes stay true.

use std::{
    fmt,
    path::Path,
    sync::{Arc, OnceLock},
};

use muster_model::content::Payload;
use openraft::EntryPayload;
use serde::{Deserialize, Serialize};

use crate::{Proposal, StoreError, raft::Entry, record};

/// An entry with more changes is worked on off the threads that heartbeats run on.
pub(crate) const CHANGES_IN_PLACE_MAX: usize = 128;

/// A proposal in its entry.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Logged {
    pub proposal: Proposal,
    /// The whole entry.
    #[serde(skip)]
    encoded: Arc<OnceLock<Payload>>,
}

impl From<Proposal> for Logged {
    fn from(proposal: Proposal) -> Self {
        Self { proposal, encoded: Arc::default() }
    }
}

impl fmt::Display for Logged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.proposal, f)
    }
}

impl fmt::Debug for Logged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.proposal, f)
    }
}

pub(crate) fn proposal(entry: &Entry) -> Option<&Proposal> {
    logged(entry).map(|logged| &logged.proposal)
}

fn logged(entry: &Entry) -> Option<&Logged> {
    match &entry.payload {
        EntryPayload::Normal(logged) => Some(logged),
        EntryPayload::Blank | EntryPayload::Membership(_) => None,
    }
}

pub(crate) fn encode(entry: &Entry) -> Result<Payload, StoreError> {
    let Some(logged) = logged(entry) else { return Ok(record::encode(entry)?.into()) };
    let mut failure = None;
    // Those who ask together wait for one, and no value is encoded as nothing.
    let bytes = logged.encoded.get_or_init(|| {
        record::encode(entry).map_err(|error| failure = Some(error)).unwrap_or_default().into()
    });
    match bytes.as_bytes() {
        [] => Err(failure.unwrap_or_else(|| StoreError::internal("an entry cannot be encoded"))),
        _ => Ok(bytes.clone()),
    }
}

/// `origin` names where the bytes came from.
pub(crate) fn decode(bytes: Payload, origin: &Path) -> Result<Entry, StoreError> {
    let entry = record::decode(bytes.as_bytes(), origin)?;
    if let Some(logged) = logged(&entry) {
        logged.encoded.get_or_init(|| bytes);
    }
    Ok(entry)
}
