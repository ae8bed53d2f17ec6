//! A state as one sealed stream, which holds nothing of the members or their logs.
//!
//! Invariant: a state is returned only from a stream that is authentic to its last byte.

use std::{
    io::{self, Read, Write},
    path::Path,
};

use muster_model::state::State;
use muster_pki::SealKey;

use crate::{StoreError, piece, record};

const CONTEXT: &[u8] = b"muster backup";

/// Blocks on `to`, and gives it back flushed.
pub fn write_backup<W: Write>(state: &State, key: &SealKey, to: W) -> io::Result<W> {
    let mut sealed = key.writer(CONTEXT, to)?;
    for piece in piece::split(state) {
        sealed
            .write_all(&piece.and_then(|piece| record::plain(&piece)).map_err(io::Error::other)?)?;
    }
    sealed.finish()
}

/// Blocks on `from`.
pub fn read_backup(key: &SealKey, from: impl Read) -> Result<State, StoreError> {
    let name = Path::new("the backup");
    let disk = |error| StoreError::disk(name, error);
    let read = || {
        let mut opened = key.reader(CONTEXT, from).map_err(disk)?;
        let state = piece::join(|| record::read(&mut opened, name), name)?;
        match opened.read(&mut [0]).map_err(disk)? {
            0 => Ok(state),
            _ => Err(StoreError::damaged(name, "it goes on after its end")),
        }
    };
    read().map_err(|error| match error {
        StoreError::Disk { cause, .. } => StoreError::BadBackup(cause.to_string()),
        StoreError::Damaged { detail, .. } => StoreError::BadBackup(detail),
        other => other,
    })
}
