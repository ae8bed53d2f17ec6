//! A unit file as fleet keeps it: its options, without comments or layout.
//!
//! Invariant: each option is one assignment in the canonical text, in its own section.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use crate::{
    limits::UNIT_BYTES_MAX,
    text::{from_hex, serde_as_text},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UnitOption {
    pub section: String,
    pub name: String,
    /// With the backslash and the line break of each continued line.
    pub value: String,
}

/// Options grouped by section, the sections in the order of their first option.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<UnitOption>", into = "Vec<UnitOption>")]
pub struct UnitFile(Vec<UnitOption>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("option {name:?} of section {section:?} {flaw}")]
pub struct InvalidOption {
    /// Its place among the options as they were given.
    pub index: usize,
    section: String,
    name: String,
    flaw: &'static str,
}

impl UnitOption {
    fn flaw(&self) -> Option<&'static str> {
        // systemd ends a line at any of these.
        const BREAKS: [char; 3] = ['\n', '\r', '\0'];
        let Self { section, name, value } = self;
        let unbroken = value.replace("\\\n", "").replace("\\\r\n", "");
        if section.contains(BREAKS) || section.contains(']') {
            Some("is in a section whose name holds `]`, a line break or NUL")
        } else if name.contains(BREAKS) || name.contains('=') {
            Some("has `=`, a line break or NUL in its name")
        } else if name.trim_start().starts_with(['[', '#', ';']) {
            Some("has a name that starts like a section or a comment")
        } else if value.contains('\0') {
            Some("holds a NUL character")
        } else if unbroken.contains(BREAKS) {
            Some("holds a line break with no backslash before it")
        } else {
            None
        }
    }
}

impl UnitFile {
    pub fn new(mut options: Vec<UnitOption>) -> Result<Self, InvalidOption> {
        let (mut places, mut bytes) = (BTreeMap::new(), 0);
        for (index, option) in options.iter().enumerate() {
            let UnitOption { section, name, value } = option;
            bytes += section.len() + name.len() + value.len() + 2;
            let too_much = (bytes > UNIT_BYTES_MAX).then_some("takes the unit past its 1 MiB");
            if let Some(flaw) = option.flaw().or(too_much) {
                let (section, name) = (section.clone(), name.clone());
                return Err(InvalidOption { index, section, name, flaw });
            }
            places.entry(section.clone()).or_insert(index);
        }
        options.sort_by_key(|option| places.get(&option.section).copied());
        Ok(Self(options))
    }

    pub fn options(&self) -> &[UnitOption] {
        &self.0
    }

    /// Of each assignment to `name`, in order.
    pub fn values<'a>(&'a self, section: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.0.iter().filter(move |it| it.section == section && it.name == name);
        named.map(|option| option.value.as_str())
    }

    /// fleet's canonical text, which is what systemd is given.
    pub fn text(&self) -> String {
        let (mut text, mut current) = (String::new(), None);
        for UnitOption { section, name, value } in &self.0 {
            if current != Some(section) {
                text.extend([if current.is_some() { "\n[" } else { "[" }, section, "]\n"]);
                current = Some(section);
            }
            text.extend([name, "=", value, "\n"]);
        }
        text
    }

    pub fn hash(&self) -> UnitHash {
        UnitHash::of(self.text().as_bytes())
    }
}

impl TryFrom<Vec<UnitOption>> for UnitFile {
    type Error = InvalidOption;

    fn try_from(options: Vec<UnitOption>) -> Result<Self, InvalidOption> {
        Self::new(options)
    }
}

impl From<UnitFile> for Vec<UnitOption> {
    fn from(file: UnitFile) -> Self {
        file.0
    }
}

/// The SHA-1 of a unit's canonical text, by which fleet tells its versions apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnitHash([u8; 20]);

impl UnitHash {
    pub fn of(text: &[u8]) -> Self {
        Self(Sha1::digest(text).into())
    }

    /// The prefix that listings show.
    pub fn short(self) -> String {
        self.to_string().chars().take(7).collect()
    }
}

impl fmt::Display for UnitHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for UnitHash {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        from_hex(text)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a unit's hash of 40 hex digits"))
    }
}

serde_as_text!(UnitHash);

#[cfg(test)]
mod tests {
    use super::*;

    fn file(options: &[[&str; 3]]) -> Result<UnitFile, InvalidOption> {
        let options = options.iter().map(|option| option.map(str::to_owned));
        let options = options.map(|[section, name, value]| UnitOption { section, name, value });
        UnitFile::new(options.collect())
    }

    #[test]
    fn options_are_grouped_by_section_and_hashed_as_fleet_does() {
        let options =
            [["Service", "User", "a"], ["Unit", "Description", "d"], ["Service", "User", "b"]];
        let file = file(&options).unwrap();
        assert_eq!(file.text(), "[Service]\nUser=a\nUser=b\n\n[Unit]\nDescription=d\n");
        assert_eq!("6d600d9ee3f2b4ce557ec8a060c31c5d03a23d8f".parse(), Ok(file.hash()));
        assert_eq!(file.hash().short(), "6d600d9");
    }

    #[test]
    fn an_option_cannot_become_two() {
        for option in [
            ["Service]\n[Unit", "A", "b"],
            ["Service", "A=b\nC", "d"],
            ["Service", "[Unit]", ""],
            ["Service", "A", "b\nC=d"],
            ["Service", "A", "b\rC=d"],
            ["Service", "A", "b\\\n\nC=d"],
            ["Service", "A", "b\0"],
        ] {
            assert_eq!(file(&[["Unit", "A", "b \\\n c"], option]).unwrap_err().index, 1);
        }
    }
}
