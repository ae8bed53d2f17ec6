//! The text of a token: `KIND-1-<root fingerprint>-<secret>`, both in base 36.
//!
//! Invariant: no error shows any part of a token.

use crate::trust::Fingerprint;

const ROOT_DIGITS: usize = 50;
const SECRET_DIGITS: usize = 25;
pub const SECRET_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Join,
    User,
}

/// In the words for a join token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidToken {
    #[error("that is not a join token: a token looks like SWMTKN-1-<fingerprint>-<secret>")]
    Shape,
    #[error("the join token is of a kind that this release does not know: it must start SWMTKN-1-")]
    Version,
    #[error("the join token's fingerprint is not {ROOT_DIGITS} base-36 digits: copy it again")]
    Fingerprint,
    #[error("the join token's secret is not {SECRET_DIGITS} base-36 digits: copy it again")]
    Secret,
}

impl TokenKind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Join => "SWMTKN",
            Self::User => "MSTUSR",
        }
    }

    /// The kind that a text is meant as, valid or not.
    pub fn of(text: &str) -> Option<Self> {
        let prefix = text.trim().split('-').next()?;
        [Self::Join, Self::User].into_iter().find(|kind| kind.prefix() == prefix)
    }

    pub fn write(self, root: &Fingerprint, secret: &[u8]) -> String {
        let (root, secret) = (encode(&root.0, ROOT_DIGITS), encode(secret, SECRET_DIGITS));
        format!("{}-1-{root}-{secret}", self.prefix())
    }

    pub fn read(self, text: &str) -> Result<(Fingerprint, [u8; SECRET_BYTES]), InvalidToken> {
        match text.trim().split('-').collect::<Vec<_>>()[..] {
            [prefix, ..] if prefix != self.prefix() => Err(InvalidToken::Shape),
            [_, "1", root, secret] => {
                let root = decode(root, ROOT_DIGITS).ok_or(InvalidToken::Fingerprint)?;
                Ok((Fingerprint(root), decode(secret, SECRET_DIGITS).ok_or(InvalidToken::Secret)?))
            }
            [_, version, _, ..] if version != "1" => Err(InvalidToken::Version),
            _ => Err(InvalidToken::Shape),
        }
    }
}

fn encode(number: &[u8], length: usize) -> String {
    let mut number = number.to_vec();
    let mut digits = vec!['0'; length];
    for digit in digits.iter_mut().rev() {
        let mut rest = 0;
        for byte in &mut number {
            let value = rest * 256 + u32::from(*byte);
            (*byte, rest) = ((value / 36) as u8, value % 36);
        }
        *digit = char::from_digit(rest, 36).unwrap_or('0');
    }
    digits.into_iter().collect()
}

fn decode<const BYTES: usize>(text: &str, length: usize) -> Option<[u8; BYTES]> {
    let mut number = [0; BYTES];
    for digit in text.chars() {
        let mut carry = digit.to_digit(36)?;
        for byte in number.iter_mut().rev() {
            let value = u32::from(*byte) * 36 + carry;
            (*byte, carry) = (value as u8, value >> 8);
        }
        if carry != 0 {
            return None;
        }
    }
    (text.len() == length).then_some(number)
}
