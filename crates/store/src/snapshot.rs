//! The snapshot file: a head, the state in pieces, and an end mark.
//!
//! Invariant: the file is replaced whole and only by a later image, so it always
//! covers the part of the log that was purged.

use std::{
    fs::File,
    io::{BufReader, Seek},
    iter,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use muster_model::{change::Change, state::State};
use serde::{Deserialize, Serialize};

use crate::{
    StoreError, Term,
    directory::{Directory, SNAPSHOT},
    machine::Image,
    raft::{LogId, Membership, Snapshot, SnapshotMeta},
    record,
};

/// Objects in a piece. Writing or reading a snapshot holds one piece in memory.
const PIECE_OBJECTS_MAX: usize = 32;

#[derive(Serialize, Deserialize)]
struct Head {
    applied: Option<LogId>,
    membership: Membership,
    spent: Option<Term>,
}

pub(crate) struct Snapshots {
    directory: Arc<Directory>,
    /// The last entry that the file covers. Held while the file is replaced.
    covered: Mutex<Option<LogId>>,
}

impl Snapshots {
    pub fn open(directory: Arc<Directory>) -> Result<(Self, Image), StoreError> {
        let stored = directory.read(SNAPSHOT)?.map(|file| load(file, &directory.path(SNAPSHOT)));
        let image = stored.transpose()?.unwrap_or_default();
        Ok((Self { directory, covered: Mutex::new(image.applied) }, image))
    }

    /// Returns the bytes written.
    pub fn save(&self, image: &Image) -> Result<u64, StoreError> {
        let mut covered = self.covered.lock().unwrap_or_else(PoisonError::into_inner);
        if covered.is_some() && image.applied <= *covered {
            return Ok(0);
        }
        let head = Head {
            applied: image.applied,
            membership: image.membership.clone(),
            spent: image.spent,
        };
        let mut objects = image.state.snapshot();
        let pieces = iter::from_fn(|| {
            let piece: Vec<Change> = objects.by_ref().take(PIECE_OBJECTS_MAX).collect();
            (!piece.is_empty()).then_some(piece)
        });
        let pieces = pieces.chain([Vec::new()]).map(|piece| record::seal(&piece));
        let bytes =
            self.directory.replace(SNAPSHOT, iter::once(record::seal(&head)).chain(pieces))?;
        *covered = image.applied;
        Ok(bytes)
    }

    /// Checks another member's snapshot, and keeps it as this one's.
    pub fn install(&self, file: File) -> Result<Image, StoreError> {
        let image = load(file, &self.directory.path(SNAPSHOT))?;
        self.save(&image)?;
        Ok(image)
    }

    pub fn current(&self) -> Result<Option<Snapshot>, StoreError> {
        let Some(mut file) = self.directory.read(SNAPSHOT)? else { return Ok(None) };
        let path = self.directory.path(SNAPSHOT);
        let head: Head = record::read(&file, &path)?;
        file.rewind().map_err(|error| StoreError::disk(&path, error))?;
        let meta = SnapshotMeta { last_log_id: head.applied, last_membership: head.membership };
        Ok(Some(Snapshot { meta, snapshot: file }))
    }
}

fn load(file: File, path: &Path) -> Result<Image, StoreError> {
    let mut file = BufReader::new(file);
    let Head { applied, membership, spent } = record::read(&mut file, path)?;
    let mut state = State::default();
    loop {
        let piece: Vec<Change> = record::read(&mut file, path)?;
        if piece.is_empty() {
            return Ok(Image { applied, membership, spent, state });
        }
        piece.iter().for_each(|change| state.apply(change));
    }
}
