//! Ids: 128 random bits, shown as Swarm shows its own, in 25 base-36 digits.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The fewest base-36 digits that hold 128 bits.
const DIGITS: usize = 25;

/// Enough digits to tell objects apart in a listing.
const SHORT_DIGITS: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an id: an id is {DIGITS} lower-case letters and digits")]
pub struct InvalidId(String);

const ALPHABET: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";

/// So many digits fit in 64 bits, in which arithmetic is several times faster.
const WORD_DIGITS: usize = 12;
const WORD_BASE: u128 = 36u128.pow(WORD_DIGITS as u32);

/// The value of each byte as a digit, or 36 if it is none.
const VALUES: [u8; 256] = {
    let (mut values, mut value) = ([36; 256], 0);
    while value < ALPHABET.len() {
        values[ALPHABET[value] as usize] = value as u8;
        value += 1;
    }
    values
};

struct Digits([u8; DIGITS]);

impl Digits {
    fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

fn encode(mut bits: u128) -> Digits {
    let mut digits = [0; DIGITS];
    for chunk in digits.rchunks_mut(WORD_DIGITS) {
        let mut word = (bits % WORD_BASE) as u64;
        bits /= WORD_BASE;
        for digit in chunk.iter_mut().rev() {
            *digit = ALPHABET[(word % 36) as usize];
            word /= 36;
        }
    }
    Digits(digits)
}

fn decode(text: &str) -> Result<u128, InvalidId> {
    let word = |chunk: &[u8]| {
        chunk.iter().try_fold(0, |word: u64, byte| {
            let value = VALUES[usize::from(*byte)];
            (value < 36).then(|| word * 36 + u64::from(value))
        })
    };
    let bits = text.as_bytes().rchunks(WORD_DIGITS).rev().try_fold(0, |bits: u128, chunk| {
        bits.checked_mul(WORD_BASE)?.checked_add(word(chunk)?.into())
    });
    bits.filter(|_| text.len() == DIGITS).ok_or_else(|| InvalidId(text.to_owned()))
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        // Aligned as a `u128` is, it would pad every key and object that holds one.
        #[repr(Rust, packed(4))]
        pub struct $name(u128);

        impl $name {
            /// The caller supplies the randomness, so that decisions can be replayed.
            pub const fn from_bits(bits: u128) -> Self {
                Self(bits)
            }

            pub const fn bits(self) -> u128 {
                self.0
            }

            /// The prefix that listings show.
            pub fn short(self) -> String {
                encode(self.0).as_str().chars().take(SHORT_DIGITS).collect()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(encode(self.0).as_str())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                decode(text).map(Self)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(encode(self.0).as_str())
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                crate::text::parse(deserializer)
            }
        }
    )*};
}

ids! {
    ClusterId,
    NodeId,
    ServiceId,
    TaskId,
    NetworkId,
    UserId,
    /// One version of a secret or config.
    ContentId,
    /// The same in every attempt to have one command carried out.
    CommandId,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_back_from_its_text() {
        for (bits, text) in
            [(0, "0000000000000000000000000"), (u128::MAX, "f5lxx1zz5pnorynqglhzmsp33")]
        {
            assert_eq!(TaskId::from_bits(bits).to_string(), text);
            assert_eq!(text.parse(), Ok(TaskId::from_bits(bits)));
        }
    }

    #[test]
    fn the_text_is_the_number_in_base_36() {
        let powers = (0..25).map(|power| 36u128.pow(power)).flat_map(|it| [it - 1, it, it + 1]);
        let mixed = (1..500u128).map(|it| it.wrapping_mul(0x9e3779b97f4a7c15f39cc0605cedc835));
        for bits in powers.chain(mixed) {
            let text = TaskId::from_bits(bits).to_string();
            assert_eq!((u128::from_str_radix(&text, 36), text.len()), (Ok(bits), DIGITS));
            assert_eq!(text.parse(), Ok(TaskId::from_bits(bits)));
        }
        assert!("f5lxx1zz5pnorynqglhzmsp34".parse::<TaskId>().is_err());
    }

    #[test]
    fn only_the_canonical_text_is_an_id() {
        for text in [
            "",
            "abc",
            "zzzzzzzzzzzzzzzzzzzzzzzzz",
            "+000000000000000000000001",
            "000000000000000000000000A",
        ] {
            assert!(text.parse::<TaskId>().is_err(), "{text}");
        }
    }
}
