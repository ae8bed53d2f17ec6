//! Authenticated encryption of what lies on disk, whole or as a stream.
//!
//! Invariant: no AES-GCM key and nonce are used twice. Every message and stream
//! starts with a version byte and a random salt, from which HKDF derives a key for
//! it alone. A chunk's nonce holds its position and whether it is the last.

use std::{
    fmt,
    io::{self, Read, Write},
    str::FromStr,
};

use aws_lc_rs::{aead, constant_time, hkdf};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use muster_model::content::Payload;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroizing;

const TEXT_PREFIX: &str = "SWMKEY-1-";
const VERSION: u8 = 1;
const HEADER_BYTES: usize = 1 + 24;
const TAG_BYTES: usize = 16;
/// Every chunk of a stream holds this much but the last, which holds less.
const CHUNK_BYTES: usize = 64 * 1024;
const MESSAGE: &[u8] = b"muster message";
const STREAM: &[u8] = b"muster stream";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SealError {
    #[error("the data is damaged or cut short, or was sealed with another key")]
    Mismatch,
    #[error("the data is sealed in format {0}: it is damaged, or from a newer release")]
    Version(u8),
    #[error("the cipher refused the data")]
    Cipher,
}

impl From<SealError> for io::Error {
    fn from(error: SealError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("that is not a key: a key is {TEXT_PREFIX} followed by 43 characters")]
pub struct InvalidSealKey;

/// 256 random bits, wiped when dropped.
#[derive(Clone)]
pub struct SealKey(Zeroizing<[u8; 32]>);

impl SealKey {
    pub fn generate() -> Self {
        Self(Zeroizing::new(rand::random()))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, InvalidSealKey> {
        Ok(Self(Zeroizing::new(bytes.try_into().map_err(|_| InvalidSealKey)?)))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &*self.0
    }

    /// The form for key files and the unlock key, which `parse` reads.
    pub fn to_text(&self) -> Zeroizing<String> {
        let mut text = Zeroizing::new(String::with_capacity(64));
        text.push_str(TEXT_PREFIX);
        BASE64_STANDARD_NO_PAD.encode_string(self.as_bytes(), &mut text);
        text
    }

    /// `context` says what the data is and where it belongs. It is not stored, and
    /// `open` needs the same.
    pub fn seal(&self, context: &[u8], plain: &[u8]) -> Result<Vec<u8>, SealError> {
        let header = new_header();
        let mut sealed = Vec::with_capacity(HEADER_BYTES + plain.len() + TAG_BYTES);
        sealed.extend(header);
        sealed.extend(plain);
        let mut cipher = Cipher::new(self, &header, MESSAGE, context)?;
        let tag = cipher.seal(&mut sealed[HEADER_BYTES..], true)?;
        sealed.extend(tag.as_ref());
        Ok(sealed)
    }

    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Result<Vec<u8>, SealError> {
        let (header, body) = sealed.split_first_chunk().ok_or(SealError::Mismatch)?;
        let mut body = body.to_vec();
        Cipher::new(self, header, MESSAGE, context)?.open(&mut body, true)?;
        Ok(body)
    }

    /// A stream that can be read to its end only if [`SealWriter::finish`] was called.
    pub fn writer<W: Write>(&self, context: &[u8], mut inner: W) -> io::Result<SealWriter<W>> {
        let header = new_header();
        inner.write_all(&header)?;
        let cipher = Cipher::new(self, &header, STREAM, context)?;
        Ok(SealWriter { inner, cipher, chunk: Vec::with_capacity(CHUNK_BYTES) })
    }

    /// Yields only authentic bytes, and ends only where the writer finished.
    /// Anything else is an `InvalidData` error that holds a [`SealError`].
    pub fn reader<R: Read>(&self, context: &[u8], mut inner: R) -> io::Result<OpenReader<R>> {
        let mut header = Vec::new();
        inner.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header)?;
        let header = header.try_into().map_err(|_| SealError::Mismatch)?;
        let cipher = Cipher::new(self, &header, STREAM, context)?;
        Ok(OpenReader { inner, cipher, chunk: io::Cursor::default(), ended: false })
    }
}

impl FromStr for SealKey {
    type Err = InvalidSealKey;

    fn from_str(text: &str) -> Result<Self, InvalidSealKey> {
        let digits = text.trim().strip_prefix(TEXT_PREFIX).ok_or(InvalidSealKey)?;
        let bytes = BASE64_STANDARD_NO_PAD.decode(digits).map_err(|_| InvalidSealKey)?;
        Self::from_bytes(&Zeroizing::new(bytes))
    }
}

impl Serialize for SealKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Payload::from(self.as_bytes().to_vec()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SealKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_bytes(Payload::deserialize(deserializer)?.as_bytes())
            .map_err(serde::de::Error::custom)
    }
}

impl PartialEq for SealKey {
    fn eq(&self, other: &Self) -> bool {
        constant_time::verify_slices_are_equal(self.as_bytes(), other.as_bytes()).is_ok()
    }
}

impl Eq for SealKey {}

impl fmt::Debug for SealKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SealKey(..)")
    }
}

fn new_header() -> [u8; HEADER_BYTES] {
    let mut header: [u8; HEADER_BYTES] = rand::random();
    header[0] = VERSION;
    header
}

struct Cipher {
    key: aead::LessSafeKey,
    context: Vec<u8>,
    position: u64,
}

impl Cipher {
    fn new(
        key: &SealKey,
        header: &[u8; HEADER_BYTES],
        form: &[u8],
        context: &[u8],
    ) -> Result<Self, SealError> {
        if header[0] != VERSION {
            return Err(SealError::Version(header[0]));
        }
        let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, header).extract(key.as_bytes());
        let form = [form];
        let key = secret.expand(&form, &aead::AES_256_GCM).map_err(|_| SealError::Cipher)?;
        Ok(Self { key: aead::LessSafeKey::new(key.into()), context: context.to_vec(), position: 0 })
    }

    fn nonce(&self, last: bool) -> aead::Nonce {
        let mut nonce = [0; aead::NONCE_LEN];
        nonce[..8].copy_from_slice(&self.position.to_be_bytes());
        nonce[8] = last.into();
        aead::Nonce::assume_unique_for_key(nonce)
    }

    fn seal(&mut self, chunk: &mut [u8], last: bool) -> Result<aead::Tag, SealError> {
        let nonce = self.nonce(last);
        self.position += 1;
        self.key
            .seal_in_place_separate_tag(nonce, aead::Aad::from(&self.context), chunk)
            .map_err(|_| SealError::Cipher)
    }

    fn open(&mut self, chunk: &mut Vec<u8>, last: bool) -> Result<(), SealError> {
        let plain = self.key.open_in_place(self.nonce(last), aead::Aad::from(&self.context), chunk);
        let length = plain.map_err(|_| SealError::Mismatch)?.len();
        chunk.truncate(length);
        self.position += 1;
        Ok(())
    }
}

pub struct SealWriter<W> {
    inner: W,
    cipher: Cipher,
    chunk: Vec<u8>,
}

impl<W: Write> SealWriter<W> {
    /// Marks the end, flushes, and gives the writer back.
    pub fn finish(mut self) -> io::Result<W> {
        self.write_chunk(true)?;
        self.inner.flush()?;
        Ok(self.inner)
    }

    fn write_chunk(&mut self, last: bool) -> io::Result<()> {
        let tag = self.cipher.seal(&mut self.chunk, last)?;
        self.chunk.extend(tag.as_ref());
        let written = self.inner.write_all(&self.chunk);
        self.chunk.clear();
        written
    }
}

impl<W: Write> Write for SealWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(CHUNK_BYTES - self.chunk.len());
        self.chunk.extend(&bytes[..taken]);
        if self.chunk.len() == CHUNK_BYTES {
            self.write_chunk(false)?;
        }
        Ok(taken)
    }

    /// A part of a chunk waits for more, or for `finish`.
    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub struct OpenReader<R> {
    inner: R,
    cipher: Cipher,
    chunk: io::Cursor<Vec<u8>>,
    ended: bool,
}

impl<R: Read> Read for OpenReader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let full = CHUNK_BYTES + TAG_BYTES;
            let mut chunk = Vec::with_capacity(full);
            let last = self.inner.by_ref().take(full as u64).read_to_end(&mut chunk)? < full;
            self.cipher.open(&mut chunk, last)?;
            (self.chunk, self.ended) = (io::Cursor::new(chunk), last);
        }
        self.chunk.read(into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream(key: &SealKey, plain: &[u8]) -> Vec<u8> {
        let mut writer = key.writer(b"backup", Vec::new()).unwrap();
        writer.write_all(plain).unwrap();
        writer.finish().unwrap()
    }

    fn read(key: &SealKey, sealed: &[u8]) -> io::Result<Vec<u8>> {
        let mut plain = Vec::new();
        key.reader(b"backup", sealed)?.read_to_end(&mut plain)?;
        Ok(plain)
    }

    #[test]
    fn a_message_opens_only_unchanged_with_its_key_and_context() {
        let key = SealKey::generate();
        let sealed = key.seal(b"entry 1", b"hunter2").unwrap();
        assert_ne!(sealed, key.seal(b"entry 1", b"hunter2").unwrap());
        assert_eq!(key.open(b"entry 1", &sealed).unwrap(), b"hunter2");
        assert_eq!(key.open(b"entry 2", &sealed), Err(SealError::Mismatch));
        assert_eq!(SealKey::generate().open(b"entry 1", &sealed), Err(SealError::Mismatch));
        for at in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[at] ^= 1;
            assert!(key.open(b"entry 1", &damaged).is_err());
            assert!(key.open(b"entry 1", &sealed[..at]).is_err());
        }
    }

    #[test]
    fn a_stream_reads_back_only_whole_and_in_order() {
        let key = SealKey::generate();
        for length in [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1] {
            assert_eq!(read(&key, &stream(&key, &vec![7; length])).unwrap(), vec![7; length]);
        }
        let sealed = stream(&key, &vec![7; 2 * CHUNK_BYTES]);
        let full = CHUNK_BYTES + TAG_BYTES;
        for cut in [0, HEADER_BYTES, HEADER_BYTES + full, HEADER_BYTES + 2 * full, sealed.len() - 1]
        {
            assert!(read(&key, &sealed[..cut]).is_err(), "{cut}");
        }
        let mut swapped = sealed.clone();
        swapped[HEADER_BYTES..][..2 * full].rotate_left(full);
        assert!(read(&key, &swapped).is_err());
        assert!(read(&key, &[&sealed[..], b"x"].concat()).is_err());
    }

    #[test]
    fn a_key_reads_back_from_its_text_and_stays_out_of_debug_output() {
        let key = SealKey::generate();
        assert_eq!(format!("{}\n", *key.to_text()).parse(), Ok(key.clone()));
        assert_eq!(key.to_text()[..40].parse::<SealKey>(), Err(InvalidSealKey));
        assert_eq!(format!("{key:?}"), "SealKey(..)");
    }
}
