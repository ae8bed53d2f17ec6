//! Writes files that only their owner may read.
//!
//! Invariant: a write that fails leaves an earlier file as it was, and no part of a new one.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use muster_api::client::Answer;
use muster_disk::sync_name;
use tempfile::NamedTempFile;

use super::failure::Failure;

/// Its draft has a name of its own, since the folder is the user's and not a node's.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    draft_of(path, bytes)?.persist(path)?;
    sync_name(path)
}

/// As [`replace`], but fails if the file exists.
pub fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    draft_of(path, bytes)?.persist_noclobber(path)?;
    sync_name(path)
}

fn draft_of(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::new_in(directory(path))?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

/// Writes a streamed answer, and returns the number of bytes.
pub async fn answer(mut answer: Answer, named: &Path) -> Result<u64, Failure> {
    let unwritable = |cause| Failure::unwritable(named, cause);
    // Renaming over a link, a device or a pipe would replace it.
    let path = &fs::canonicalize(named).unwrap_or_else(|_| named.to_owned());
    let in_place = fs::symlink_metadata(path).is_ok_and(|found| !found.is_file());
    let (mut file, draft) = if in_place {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        (file.map_err(unwritable)?, None)
    } else {
        let draft = NamedTempFile::new_in(directory(path));
        let (file, draft) = draft.map_err(unwritable)?.into_parts();
        (file, Some(draft))
    };
    let mut bytes = 0;
    while let Some(chunk) = answer.chunk().await? {
        file.write_all(&chunk).map_err(unwritable)?;
        bytes += chunk.len() as u64;
    }
    if let Some(draft) = draft {
        let kept = file.sync_all().and_then(|()| Ok(draft.persist(path)?));
        kept.and_then(|()| sync_name(path)).map_err(unwritable)?;
    }
    Ok(bytes)
}

pub fn directory(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}
