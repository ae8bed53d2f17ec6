//! A checksum for files that people and other programs read too. It is the file's first key.
//!
//! Invariant: it covers every byte after it. A file without one passes, so whoever edits a file by
//! hand takes the key out. Damage that hides the key has spared the rest, or the file does not parse.

use std::io;

#[derive(Clone, Copy, Debug)]
pub enum Syntax {
    /// An object with at least one key.
    Json,
    Toml,
}

impl Syntax {
    /// `text` with its checksum.
    pub fn stamp(self, text: &str) -> String {
        let rest = match self {
            Self::Json => text.strip_prefix('{').unwrap_or(text),
            Self::Toml => text,
        };
        format!("{}{}{rest}", self.key(), self.value(rest.as_bytes()))
    }

    pub fn check(self, file: &[u8]) -> io::Result<()> {
        let Some(stamped) = file.strip_prefix(self.key().as_bytes()) else { return Ok(()) };
        match stamped.split_at_checked(self.value(&[]).len()) {
            Some((value, rest)) if value == self.value(rest).as_bytes() => Ok(()),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it does not match its checksum")),
        }
    }

    fn key(self) -> &'static str {
        match self {
            Self::Json => "{\"checksum\":",
            Self::Toml => "checksum = ",
        }
    }

    fn value(self, covered: &[u8]) -> String {
        let end = match self {
            Self::Json => ',',
            Self::Toml => '\n',
        };
        format!("\"{:08x}\"{end}", crc32fast::hash(covered))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_and_every_cut_after_the_key_is_found() {
        for (syntax, text) in [(Syntax::Json, r#"{"port":80}"#), (Syntax::Toml, "a = 1\nb = 2\n")] {
            let file = syntax.stamp(text).into_bytes();
            assert!(syntax.check(&file).is_ok() && syntax.check(text.as_bytes()).is_ok());
            for bit in syntax.key().len() * 8..file.len() * 8 {
                let mut flipped = file.clone();
                flipped[bit / 8] ^= 1 << (bit % 8);
                assert!(syntax.check(&flipped).is_err(), "{syntax:?}, bit {bit}");
                assert!(syntax.check(&file[..bit / 8]).is_err(), "{syntax:?}, cut at bit {bit}");
            }
        }
    }
}
