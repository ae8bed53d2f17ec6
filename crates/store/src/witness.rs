//! A count of the log's commits, kept outside the log.
//!
//! One bit of redb's header, under no checksum, selects the last commit or the one
//! before it. Only a witness can tell that an intact log is not the latest.
//!
//! Invariant: the count is written after the commit is durable, so it is never too
//! high. It may be low, torn or absent, which is why it needs no sync.

use std::{fs::File, os::unix::fs::FileExt, path::PathBuf};

use crate::{StoreError, record};

pub(crate) struct Witness {
    pub file: File,
    pub path: PathBuf,
}

impl Witness {
    /// The log has had at least this many commits.
    pub fn commits(&self) -> u64 {
        record::read(&self.file, &self.path).unwrap_or(0)
    }

    pub fn note(&self, commits: u64) {
        let noted = record::plain(&commits).and_then(|record| {
            self.file.write_all_at(&record, 0).map_err(|error| StoreError::disk(&self.path, error))
        });
        if let Err(error) = noted {
            tracing::debug!("the log's witness lags: {error}");
        }
    }
}
