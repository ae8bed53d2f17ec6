//! The encoding of stored and transmitted values: MessagePack with field names.
//!
//! It is self-describing, so a later release can add a field with a default and
//! still read what an earlier one wrote. Renaming a field or variant of a stored
//! type is a format change.

use serde::{Serialize, de::DeserializeOwned};

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error("cannot encode a value: {0}")]
    Encode(#[from] rmp_serde::encode::Error),
    #[error("cannot decode a value: {0}")]
    Decode(#[from] rmp_serde::decode::Error),
}

/// Adds to `bytes` what [`encode`] gives.
pub fn encode_into<T>(bytes: &mut Vec<u8>, value: &T) -> Result<(), CodecError>
where
    T: Serialize + ?Sized,
{
    Ok(rmp_serde::encode::write_named(bytes, value)?)
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, CodecError> {
    let mut bytes = Vec::with_capacity(128);
    encode_into(&mut bytes, value).map(|()| bytes)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    Ok(rmp_serde::from_slice(bytes)?)
}
