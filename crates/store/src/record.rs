//! The envelope of every stored value: checksum, format, length, then the value.
//! A value that holds state is sealed inside it.
//!
//! Invariant: the envelope is the same in every format, and the checksum covers
//! the format, so newer data and damaged data are never taken for each other.

use std::{
    cmp::Ordering,
    io::Read,
    path::{Path, PathBuf},
};

use muster_model::codec;
use muster_pki::SealKey;
use serde::{Serialize, de::DeserializeOwned};

use crate::StoreError;

/// The format that this release writes, and reads.
pub(crate) const FORMAT: u16 = 2;

const HEADER_BYTES: usize = 10;

/// Writes and reads the sealed records of one file.
#[derive(Clone)]
pub(crate) struct Sealer {
    pub key: SealKey,
    /// Binds a record to its kind of file, or to its key in etcd.
    pub context: String,
    pub path: PathBuf,
}

impl Sealer {
    pub fn seal<T: Serialize + ?Sized>(&self, value: &T) -> Result<Vec<u8>, StoreError> {
        self.seal_encoded(&encode(value)?)
    }

    pub fn seal_encoded(&self, value: &[u8]) -> Result<Vec<u8>, StoreError> {
        let sealed = self.key.seal(self.context.as_bytes(), value);
        frame(&sealed.map_err(StoreError::internal)?)
    }

    pub fn read<T: DeserializeOwned>(&self, source: impl Read) -> Result<T, StoreError> {
        let body = self.key.open(self.context.as_bytes(), &verify(source, &self.path)?);
        decode(&body.map_err(|error| StoreError::damaged(&self.path, error))?, &self.path)
    }
}

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, StoreError> {
    codec::encode(value).map_err(StoreError::internal)
}

/// A record that anyone can read.
pub(crate) fn plain<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, StoreError> {
    frame(&encode(value)?)
}

fn frame(body: &[u8]) -> Result<Vec<u8>, StoreError> {
    let length = u32::try_from(body.len()).map_err(StoreError::internal)?;
    let mut record = [&[0; 4][..], &FORMAT.to_le_bytes(), &length.to_le_bytes(), body].concat();
    let checksum = crc32fast::hash(&record[4..]);
    record[..4].copy_from_slice(&checksum.to_le_bytes());
    Ok(record)
}

/// Reads the next plain record of the file at `path` from `source`.
pub(crate) fn read<T: DeserializeOwned>(source: impl Read, path: &Path) -> Result<T, StoreError> {
    decode(&verify(source, path)?, path)
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8], path: &Path) -> Result<T, StoreError> {
    codec::decode(body).map_err(|error| StoreError::Unreadable {
        path: path.to_owned(),
        detail: error.to_string(),
    })
}

/// Returns the next record's value, checked and still encoded.
pub(crate) fn verify(mut source: impl Read, path: &Path) -> Result<Vec<u8>, StoreError> {
    // The buffer grows with what is there, so a damaged length allocates nothing.
    let mut take = |count: u64| {
        let mut bytes = Vec::new();
        match source.by_ref().take(count).read_to_end(&mut bytes) {
            Ok(read) if read as u64 == count => Ok(bytes),
            Ok(_) => Err(StoreError::damaged(path, "a record is cut short")),
            Err(error) => Err(StoreError::disk(path, error)),
        }
    };
    let header = take(HEADER_BYTES as u64)?;
    let format = u16::from_le_bytes([header[4], header[5]]);
    let body = take(u32::from_le_bytes([header[6], header[7], header[8], header[9]]).into())?;

    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&header[4..]);
    checksum.update(&body);
    if checksum.finalize().to_le_bytes() != header[..4] {
        return Err(StoreError::damaged(path, "a record does not match its checksum"));
    }
    match format.cmp(&FORMAT) {
        Ordering::Greater => Err(StoreError::Newer { path: path.to_owned(), format }),
        Ordering::Less => Err(StoreError::Older { path: path.to_owned(), format }),
        Ordering::Equal => Ok(body),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sound_record_of_an_unknown_kind_is_no_damage() {
        let record = plain("a_later_variant").unwrap();
        let read = read::<crate::Verdict>(&record[..], Path::new("file"));
        assert!(matches!(read, Err(StoreError::Unreadable { .. })), "{read:?}");
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_damage() {
        let record = plain("value").unwrap();
        let open = |bytes: &[u8]| read::<String>(bytes, Path::new("file"));
        assert_eq!(open(&record).unwrap(), "value");
        for bit in 0..record.len() * 8 {
            let mut flipped = record.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(open(&flipped), Err(StoreError::Damaged { .. })), "bit {bit}");
            assert!(matches!(open(&record[..bit / 8]), Err(StoreError::Damaged { .. })));
        }
    }
}
