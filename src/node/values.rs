//! The values of settings that have a syntax of their own, read alike from flags and files.

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use muster_model::quantity::{Bytes, InvalidBytes};
use serde::{Deserialize, Deserializer, de::Error};

/// The TCP port between nodes.
pub const DEFAULT_PORT: u16 = 2377;

/// `IP:PORT`, or an IP alone for the default port.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = |_| text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, DEFAULT_PORT));
        let address = text.parse().or_else(bare);
        address.map(Self).map_err(|_| format!("{text:?} is not an address: write IP:PORT"))
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Takes a list, or one text with commas as on the command line.
pub fn one_or_many<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Address>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected an address or a list of addresses")]
    enum Texts {
        One(String),
        Many(Vec<String>),
    }
    let text = match Texts::deserialize(from)? {
        Texts::One(text) => text,
        Texts::Many(texts) => texts.join(","),
    };
    text.split_terminator(',').map(|item| item.trim().parse().map_err(D::Error::custom)).collect()
}

/// Bytes, written like `512m`.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub Bytes);

impl FromStr for Size {
    type Err = InvalidBytes;

    fn from_str(text: &str) -> Result<Self, InvalidBytes> {
        text.parse().map(Self)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a size, like \"512m\"")]
        enum Written {
            Count(u64),
            Text(String),
        }
        match Written::deserialize(from)? {
            Written::Count(count) => Ok(Self(Bytes(count))),
            Written::Text(text) => text.parse().map_err(D::Error::custom),
        }
    }
}

/// The variable of a flag that takes no value.
pub struct Switch(pub bool);

impl FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Ok(Self(true)),
            "0" | "false" | "no" | "off" => Ok(Self(false)),
            _ => Err(format!("{text:?} is neither true nor false")),
        }
    }
}

/// Something countable that tasks can reserve, such as `gpu=2`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct GenericResource {
    pub name: String,
    pub count: u64,
}

impl FromStr for GenericResource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_word = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic());
        let parts = text.split_once('=').filter(|(name, _)| is_word(name));
        let read = parts.and_then(|(name, count)| Some((name.to_owned(), count.parse().ok()?)));
        let advice = || format!("{text:?} is not a resource: write NAME=COUNT, like gpu=2");
        read.map(|(name, count)| Self { name, count }).ok_or_else(advice)
    }
}

impl TryFrom<String> for GenericResource {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Label {
    pub key: String,
    pub value: String,
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
        let parts = parts.filter(|(key, _)| !key.is_empty());
        let (key, value) = parts.ok_or(format!("{text:?} is not a label: write KEY=VALUE"))?;
        Ok(Self { key: key.to_owned(), value: value.to_owned() })
    }
}

impl TryFrom<String> for Label {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
