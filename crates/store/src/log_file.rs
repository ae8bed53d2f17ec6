//! The log on disk: a redb database of entries, the vote and the compaction point.
//!
//! Invariant: a write that returned is there after any crash, or opening reports
//! damage. That takes redb's two-phase commit: with one phase, a damaged last
//! commit looks like a torn one and is rolled back silently.

use std::{
    io,
    ops::{AddAssign, RangeInclusive},
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use openraft::{LogIdOptionExt, LogState};
use redb::{Builder, Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde::de::DeserializeOwned;

use crate::{
    StoreError, entry,
    raft::{Entry, LogId, Types, Vote},
    record::{self, Sealer},
    witness::Witness,
};

const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const MARKS: TableDefinition<&str, &[u8]> = TableDefinition::new("marks");
const VOTE: &str = "vote";
const PURGED: &str = "purged";
const COMMITTED: &str = "committed";
const COMMITS: &str = "commits";

/// The log is written at its end and seldom read, so only the pages on the way there matter.
const CACHE_BYTES: usize = 256 * 1024;

pub(crate) enum Edit {
    /// With the last entry known to be committed, which is not worth a write of its own.
    Append(Vec<Entry>, Option<LogId>),
    Vote(Vote),
    /// Removes the entries from this index on.
    Truncate(u64),
    /// Removes the entries up to and including this one.
    Purge(LogId),
}

/// An amount of log.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent {
    pub entries: u64,
    pub bytes: u64,
}

impl Extent {
    fn of(record: &[u8]) -> Self {
        Self { entries: 1, bytes: record.len() as u64 }
    }
}

impl AddAssign for Extent {
    fn add_assign(&mut self, more: Self) {
        self.entries = self.entries.saturating_add(more.entries);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

pub(crate) struct LogFile {
    database: Database,
    sealer: Sealer,
    witness: Witness,
    /// As the file has it. There is one writer, and after a failed write the file is opened anew.
    commits: AtomicU64,
}

impl LogFile {
    /// Makes an empty file an empty log.
    pub fn format(path: &Path) -> Result<(), StoreError> {
        explained(path, || {
            let database = builder().create(path)?;
            let transaction = database.begin_write()?;
            transaction.open_table(ENTRIES)?;
            transaction.open_table(MARKS)?;
            Ok(transaction.commit()?)
        })
    }

    /// Opens a log after checking every page of it.
    pub fn open(sealer: Sealer, witness: Witness) -> Result<Self, StoreError> {
        let path = &sealer.path.clone();
        let database =
            explained(path, || Ok(builder().set_check_integrity_on_open(true).open(path)?))?;
        let log = Self { database, sealer, witness, commits: AtomicU64::new(0) };
        let commits = log.mark(COMMITS)?.unwrap_or(0);
        log.commits.store(commits, Ordering::Relaxed);
        if commits < log.witness.commits() {
            return Err(StoreError::damaged(path, "it has lost its latest writes"));
        }
        Ok(log)
    }

    /// Checks every entry's record, and that none is missing.
    pub fn verify(&self) -> Result<Extent, StoreError> {
        let first = self.mark::<LogId>(PURGED)?.next_index();
        let mut extent = Extent::default();
        self.scan(0..=u64::MAX, |index, record| {
            let expected = first + extent.entries;
            if index != expected {
                return Err(StoreError::damaged(
                    &self.sealer.path,
                    format!("it lacks entry {expected}"),
                ));
            }
            extent += Extent::of(record);
            record::verify(record, &self.sealer.path).map(|_| true)
        })?;
        Ok(extent)
    }

    /// Makes the edits durable, all or none, and returns how much they appended.
    pub fn write(&self, edits: &[Edit]) -> Result<Extent, StoreError> {
        let commits = self.commits.load(Ordering::Relaxed) + 1;
        explained(&self.sealer.path, || {
            let mut appended = Extent::default();
            let mut transaction = self.database.begin_write()?;
            transaction.set_two_phase_commit(true);
            let mut entries = transaction.open_table(ENTRIES)?;
            let mut marks = transaction.open_table(MARKS)?;
            marks.insert(COMMITS, &*self.sealer.seal(&commits)?)?;
            for edit in edits {
                match edit {
                    Edit::Append(new, committed) => {
                        if let Some(committed) = committed {
                            marks.insert(COMMITTED, &*self.sealer.seal(committed)?)?;
                        }
                        for entry in new {
                            let record =
                                self.sealer.seal_encoded(entry::encode(entry)?.as_bytes())?;
                            entries.insert(entry.log_id.index, &*record)?;
                            appended += Extent::of(&record);
                        }
                    }
                    Edit::Vote(vote) => drop(marks.insert(VOTE, &*self.sealer.seal(vote)?)?),
                    Edit::Truncate(from) => entries.retain_in(*from.., |_, _| false)?,
                    Edit::Purge(last) => {
                        marks.insert(PURGED, &*self.sealer.seal(last)?)?;
                        entries.retain_in(..=last.index, |_, _| false)?;
                    }
                }
            }
            drop((entries, marks));
            transaction.commit()?;
            self.commits.store(commits, Ordering::Relaxed);
            self.witness.note(commits);
            Ok(appended)
        })
    }

    /// Stops after the entry that reaches `bytes_max`.
    pub fn entries(
        &self,
        range: RangeInclusive<u64>,
        bytes_max: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        self.scan(range, |_, record| {
            entries.push(self.sealer.read(record)?);
            bytes += record.len();
            Ok(bytes < bytes_max)
        })?;
        Ok(entries)
    }

    pub fn vote(&self) -> Result<Option<Vote>, StoreError> {
        self.mark(VOTE)
    }

    pub fn committed(&self) -> Result<Option<LogId>, StoreError> {
        self.mark(COMMITTED)
    }

    pub fn bounds(&self) -> Result<LogState<Types>, StoreError> {
        let last_purged_log_id = self.mark(PURGED)?;
        let last: Option<Entry> = explained(&self.sealer.path, || {
            let entries = self.database.begin_read()?.open_table(ENTRIES)?;
            let last = entries.last()?;
            Ok(last.map(|(_, record)| self.sealer.read(record.value())).transpose()?)
        })?;
        let last_log_id = last.map(|entry| entry.log_id).or(last_purged_log_id);
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    fn mark<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        explained(&self.sealer.path, || {
            let marks = self.database.begin_read()?.open_table(MARKS)?;
            let mark = marks.get(name)?;
            Ok(mark.map(|record| self.sealer.read(record.value())).transpose()?)
        })
    }

    /// Goes on for as long as `visit` returns true.
    fn scan(
        &self,
        range: RangeInclusive<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        explained(&self.sealer.path, || {
            let entries = self.database.begin_read()?.open_table(ENTRIES)?;
            for row in entries.range(range)? {
                let (index, record) = row?;
                if !visit(index.value(), record.value())? {
                    break;
                }
            }
            Ok(())
        })
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// Lets `?` carry both redb's many error types and ours to [`explained`].
enum Failure {
    Database(redb::Error),
    Store(StoreError),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

macro_rules! database_failures {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for Failure {
            fn from(error: redb::$error) -> Self {
                Self::Database(error.into())
            }
        }
    )*};
}

database_failures!(CommitError, DatabaseError, StorageError, TableError, TransactionError);

/// Runs `work`, and tells a failing disk from a damaged file in its error.
fn explained<T>(path: &Path, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, StoreError> {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    work().map_err(|failure| match failure {
        Failure::Store(error) => error,
        Failure::Database(error) => match error {
            redb::Error::Io(cause) if !matches!(cause.kind(), InvalidData | UnexpectedEof) => {
                StoreError::disk(path, cause)
            }
            redb::Error::PreviousIo => StoreError::disk(path, io::Error::other("a write failed")),
            redb::Error::DatabaseAlreadyOpen => StoreError::InUse { path: path.to_owned() },
            other => StoreError::damaged(path, other),
        },
    })
}
