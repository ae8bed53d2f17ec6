//! Computes digests and holds content to them.

use std::io::{self, Read};

use muster_model::image::Digest;
use sha2::{Digest as _, Sha256, Sha512};

use crate::{ErrorKind, ImageError};

#[derive(Clone)]
pub enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl Hasher {
    /// One that uses the same algorithm as `digest`.
    pub fn like(digest: &Digest) -> Self {
        match digest.algorithm() {
            "sha512" => Self::Sha512(Sha512::new()),
            _ => Self::Sha256(Sha256::new()),
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(bytes),
            Self::Sha512(hasher) => hasher.update(bytes),
        }
    }

    fn finish(self) -> Digest {
        let (algorithm, hash) = match self {
            Self::Sha256(hasher) => ("sha256", hasher.finalize().to_vec()),
            Self::Sha512(hasher) => ("sha512", hasher.finalize().to_vec()),
        };
        let hex: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{algorithm}:{hex}").parse().unwrap_or_else(|_| unreachable!("a hash is a digest"))
    }

    pub fn verify(self, expected: &Digest) -> Result<(), ImageError> {
        match self.finish() {
            actual if actual == *expected => Ok(()),
            actual => Err(ErrorKind::Corrupt
                .because(format!("the content has the digest {actual} instead of {expected}"))),
        }
    }
}

pub fn sha256(bytes: &[u8]) -> Digest {
    Hasher::Sha256(Sha256::new_with_prefix(bytes)).finish()
}

pub fn verify(bytes: &[u8], expected: &Digest) -> Result<(), ImageError> {
    let mut hasher = Hasher::like(expected);
    hasher.update(bytes);
    hasher.verify(expected)
}

/// Hashes what is read through it.
pub struct Hashing<'a, R>(pub R, pub &'a mut Hasher);

impl<R: Read> Read for Hashing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.update(&buffer[..count]);
        Ok(count)
    }
}
