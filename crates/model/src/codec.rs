//! The encoding of stored and transmitted values: MessagePack with field names.
//!
//! It is self-describing, so a later release can add a field with a default and
//! still read what an earlier one wrote. Renaming a field or variant of a stored
//! type is a format change.

use std::io;

use serde::{Serialize, de::DeserializeOwned};

/// Several times the deepest of our own values. Decoding recurses, also into an unknown field.
const DEPTH_MAX: usize = 128;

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
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(DEPTH_MAX);
    Ok(T::deserialize(&mut decoder)?)
}

/// The length of what [`encode`] gives, without the memory for it.
pub fn encoded_len<T: Serialize + ?Sized>(value: &T) -> Result<usize, CodecError> {
    struct Count(usize);

    impl io::Write for Count {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut count = Count(0);
    rmp_serde::encode::write_named(&mut count, value)?;
    Ok(count.0)
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    #[test]
    fn nesting_is_bounded() {
        let (list_of_one, nil) = (0x91, 0xc0);
        let nested = |depth| [vec![list_of_one; depth], vec![nil]].concat();
        assert!(decode::<IgnoredAny>(&nested(DEPTH_MAX - 1)).is_ok());
        for depth in [DEPTH_MAX, 1 << 20] {
            let error = decode::<IgnoredAny>(&nested(depth)).unwrap_err();
            assert!(error.to_string().contains("depth limit"), "{error}");
        }
    }
}
