//! Minisign's keys and signatures.

use std::{collections::BTreeMap, io::SeekFrom};

use minisign::{PublicKey, SecretKey, SecretKeyBox, SignatureBox};
use muster_model::{
    encoding,
    signers::{KeyId, TrustedKey},
};

use crate::{Data, KeyError, SignatureError, Signer, brief, hex};

/// Opens each of minisign's files.
const COMMENT: &str = "untrusted comment:";

/// The lengths of the two kinds of key in base64.
const PUBLIC_CHARS: usize = 56;
const SECRET_CHARS: usize = 212;

pub fn is_one(file: &[u8]) -> bool {
    encoding::lossy(file).starts_with(COMMENT)
}

/// Each key is a line after a comment, or all of the text.
pub fn public_keys(file: &[u8]) -> Result<Vec<TrustedKey>, KeyError> {
    let text = encoding::lossy(file);
    let lines = || text.lines().map(str::trim);
    let commented = lines().zip(lines().skip(1)).filter(|(above, _)| above.starts_with(COMMENT));
    let bare =
        Some(text.trim()).filter(|text| text.len() == PUBLIC_CHARS && text.starts_with("RW"));
    let key = |line: &str| match line.len() {
        SECRET_CHARS => Err(KeyError::Secret),
        _ => id_of(line).map(|_| TrustedKey::Minisign { key: line.to_owned(), owner: None }),
    };
    commented.map(|(_, line)| line).chain(bare).map(key).collect()
}

pub fn id_of(key: &str) -> Result<KeyId, KeyError> {
    let key = PublicKey::from_base64(key).map_err(|cause| KeyError::Damaged(brief(cause)))?;
    Ok(shown(key.keynum()))
}

/// Minisign shows the bytes as a little-endian number.
fn shown(number: &[u8]) -> KeyId {
    KeyId(hex(number.iter().rev().copied()))
}

pub fn verify(
    keys: &BTreeMap<KeyId, TrustedKey>,
    data: &mut dyn Data,
    signature: &[u8],
) -> Result<Signer, SignatureError> {
    let unreadable = |cause: &dyn ToString| SignatureError::Unreadable(brief(cause.to_string()));
    let signature = SignatureBox::from_string(&encoding::lossy(signature));
    let signature = signature.map_err(|cause| unreadable(&cause))?;
    let id = shown(signature.keynum());
    let Some(TrustedKey::Minisign { key, owner }) = keys.get(&id) else {
        return Err(SignatureError::UnknownSigner(id.0));
    };
    // To check one, all of an archive would have to be in memory.
    if !signature.is_prehashed() {
        return Err(SignatureError::Legacy);
    }
    let key = PublicKey::from_base64(key).map_err(|cause| unreadable(&cause))?;
    data.seek(SeekFrom::Start(0)).map_err(|cause| unreadable(&cause))?;
    let (quiet, print, allow_legacy) = (true, false, false);
    match minisign::verify(&key, &signature, data, quiet, print, allow_legacy) {
        Ok(()) => Ok(Signer { key: id, addresses: owner.iter().cloned().collect() }),
        Err(_) => Err(SignatureError::Mismatch(id)),
    }
}

/// The text of a secret key's file.
pub struct Secret(String);

impl Secret {
    pub fn read(file: &[u8]) -> Result<Self, KeyError> {
        let text = encoding::lossy(file);
        match text.lines().nth(1).map(|line| line.trim().len()) {
            Some(SECRET_CHARS) => Ok(Self(text)),
            _ => Err(KeyError::NoSecret),
        }
    }

    pub fn is_locked(&self) -> bool {
        SecretKey::from_unencrypted_box(SecretKeyBox::from(self.0.clone())).is_err()
    }

    pub fn sign(&self, data: &mut dyn Data, passphrase: &str) -> Result<String, KeyError> {
        let boxed = || SecretKeyBox::from(self.0.clone());
        let key = SecretKey::from_unencrypted_box(boxed())
            .or_else(|_| SecretKey::from_box(boxed(), Some(passphrase.to_owned())))
            .map_err(|cause| match cause.kind() {
                minisign::ErrorKind::Verify => KeyError::Passphrase,
                _ => KeyError::Damaged(brief(cause)),
            })?;
        // Left to itself, the library would read the clock for the trusted comment.
        let signature = minisign::sign(None, &key, data, Some("signed with muster"), None);
        signature.map(SignatureBox::into_string).map_err(|cause| KeyError::CannotSign(brief(cause)))
    }
}
