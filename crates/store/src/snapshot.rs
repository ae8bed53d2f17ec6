//! The snapshot file: a head, the state in pieces, and an end mark.
//!
//! Invariant: the file is replaced whole and only by a later image, so it always
//! covers the part of the log that was purged.

use std::{
    fs::File,
    io::BufReader,
    iter,
    sync::{Arc, Mutex, PoisonError},
};

use muster_model::state::State;
use serde::{Deserialize, Serialize};

use crate::{
    StoreError, Term,
    directory::{Directory, SNAPSHOT},
    machine::Image,
    piece::{self, Piece},
    raft::{LogId, Membership, Snapshot, SnapshotMeta},
    record::Sealer,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct Head {
    applied: Option<LogId>,
    membership: Membership,
    spent: Option<Term>,
}

impl Head {
    pub fn with(self, state: State) -> Image {
        Image { applied: self.applied, membership: self.membership, spent: self.spent, state }
    }

    pub fn meta(&self) -> SnapshotMeta {
        SnapshotMeta { last_log_id: self.applied, last_membership: self.membership.clone() }
    }
}

pub(crate) enum Contents {
    /// The open file, which a newer snapshot does not disturb.
    Stored(Box<Reader>),
    Received(Box<Image>),
}

pub(crate) struct Reader {
    pub head: Head,
    file: BufReader<File>,
    sealer: Sealer,
}

impl Reader {
    fn open(directory: &Directory) -> Result<Option<Self>, StoreError> {
        let Some(file) = directory.read(SNAPSHOT)? else { return Ok(None) };
        let (mut file, sealer) = (BufReader::new(file), directory.sealer(SNAPSHOT));
        Ok(Some(Self { head: sealer.read(&mut file)?, file, sealer }))
    }

    pub fn piece(&mut self) -> Result<Piece, StoreError> {
        self.sealer.read(&mut self.file)
    }

    fn load(mut self) -> Result<Image, StoreError> {
        let path = self.sealer.path.clone();
        let state = piece::join(|| self.piece(), &path)?;
        Ok(self.head.with(state))
    }
}

pub(crate) struct Snapshots {
    directory: Arc<Directory>,
    /// The last entry that the file covers. Held while the file is replaced.
    covered: Mutex<Option<LogId>>,
}

impl Snapshots {
    pub fn open(directory: Arc<Directory>) -> Result<(Self, Image), StoreError> {
        let stored = Reader::open(&directory)?.map(Reader::load);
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
        let sealer = self.directory.sealer(SNAPSHOT);
        let pieces = piece::split(&image.state).map(|piece| sealer.seal(&piece?));
        let bytes =
            self.directory.replace(SNAPSHOT, iter::once(sealer.seal(&head)).chain(pieces))?;
        *covered = image.applied;
        Ok(bytes)
    }

    /// Keeps another member's snapshot as this one's.
    pub fn install(&self, contents: Contents) -> Result<Image, StoreError> {
        let image = match contents {
            Contents::Stored(reader) => reader.load()?,
            Contents::Received(image) => *image,
        };
        self.save(&image)?;
        Ok(image)
    }

    pub fn current(&self) -> Result<Option<Snapshot>, StoreError> {
        let reader = Reader::open(&self.directory)?;
        Ok(reader.map(|reader| Snapshot {
            meta: reader.head.meta(),
            snapshot: Contents::Stored(Box::new(reader)),
        }))
    }
}
