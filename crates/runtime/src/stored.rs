//! One value in one file.
//!
//! Invariant: a file is replaced whole, and a damaged one is never taken for an absent one.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use muster_model::codec;
use serde::{Serialize, de::DeserializeOwned};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path}: {cause}")]
pub struct RecordError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, RecordError> {
    let failure = |cause| RecordError { action: "read", path: path.to_owned(), cause };
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(failure)?,
    };
    let intact = bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum);
    let (body, _) = intact.ok_or_else(|| failure(io::Error::other("it is damaged")))?;
    codec::decode(body).map(Some).map_err(|cause| failure(io::Error::other(cause)))
}

pub fn write(path: &Path, value: &impl Serialize) -> Result<(), RecordError> {
    let replace = || {
        let mut bytes = codec::encode(value).map_err(io::Error::other)?;
        bytes.extend(checksum(&bytes));
        muster_disk::create_dir(path.parent().unwrap_or(path), 0o700)?;
        muster_disk::replace(path, &bytes)
    };
    replace().map_err(|cause| RecordError { action: "write", path: path.to_owned(), cause })
}

pub fn remove(path: &Path) -> Result<(), RecordError> {
    let failure = |cause| RecordError { action: "remove", path: path.to_owned(), cause };
    muster_disk::remove(path).map_err(failure)
}

fn checksum(body: &[u8]) -> [u8; 4] {
    crc32fast::hash(body).to_le_bytes()
}
