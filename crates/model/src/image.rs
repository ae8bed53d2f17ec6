//! How an image is named, pinned and fetched.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{content::Payload, text::serde_as_text, time::Span};

/// The registry of a reference that names none.
pub const DEFAULT_REGISTRY: &str = "docker.io";

/// `sha256:` or `sha512:`, and the hash in lower-case hex.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(String);

impl Digest {
    pub fn algorithm(&self) -> &str {
        self.0.split_once(':').map_or("", |(algorithm, _)| algorithm)
    }

    pub fn hex(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, hex)| hex)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a digest: one is `sha256:` and 64 lower-case hex digits")]
pub struct InvalidDigest(String);

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, InvalidDigest> {
        match text.split_once(':') {
            Some(("sha256", hex)) if is_hex(hex, 64) => Ok(Self(text.to_owned())),
            Some(("sha512", hex)) if is_hex(hex, 128) => Ok(Self(text.to_owned())),
            _ => Err(InvalidDigest(text.to_owned())),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Digest);

/// What `image:` may hold.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ImageRef {
    Named(ImageName),
    /// The digest of an image's configuration. Such an image is never pulled.
    Id(Digest),
}

/// A normalised reference: `nginx` is `docker.io/library/nginx:latest`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageName {
    /// Host, with its port if it has one.
    pub registry: String,
    pub repository: String,
    /// Absent only beside a digest.
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an image reference: {cause}")]
pub struct InvalidImageRef {
    text: String,
    cause: &'static str,
}

impl FromStr for ImageRef {
    type Err = InvalidImageRef;

    fn from_str(text: &str) -> Result<Self, InvalidImageRef> {
        if is_hex(text, 64) {
            return Ok(Self::Id(Digest(format!("sha256:{text}"))));
        }
        text.parse().map(Self::Id).or_else(|_| text.parse().map(Self::Named))
    }
}

impl FromStr for ImageName {
    type Err = InvalidImageRef;

    fn from_str(text: &str) -> Result<Self, InvalidImageRef> {
        parse_name(text).map_err(|cause| InvalidImageRef { text: text.to_owned(), cause })
    }
}

fn parse_name(text: &str) -> Result<ImageName, &'static str> {
    let (name, digest) = match text.split_once('@') {
        Some((name, digest)) => {
            (name, Some(digest.parse().map_err(|_| "what follows `@` is not a digest")?))
        }
        None => (text, None),
    };
    let (registry, path) = match name.split_once('/') {
        Some(("index.docker.io", path)) => (DEFAULT_REGISTRY, path),
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => (DEFAULT_REGISTRY, name),
    };
    let (repository, tag) = match path.split_once(':') {
        Some((repository, tag)) => (repository, Some(tag)),
        None => (path, digest.is_none().then_some("latest")),
    };
    if !is_host(registry) {
        return Err("its registry is not a host name or address, with an optional port");
    }
    if repository.len() > 255 || !repository.split('/').all(is_path_part) {
        return Err(
            "its name must be lower-case letters and digits, with `.`, `_`, `-` or `/` between them",
        );
    }
    if !tag.is_none_or(is_tag) {
        return Err("its tag must be 1 to 128 letters, digits, `.`, `_` or `-`");
    }
    let official = registry == DEFAULT_REGISTRY && !repository.contains('/');
    Ok(ImageName {
        registry: registry.to_owned(),
        repository: if official { format!("library/{repository}") } else { repository.to_owned() },
        tag: tag.map(str::to_owned),
        digest,
    })
}

fn is_host(text: &str) -> bool {
    let host = match text.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => text,
    };
    match host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(|label| {
            !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        }),
    }
}

fn is_path_part(part: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator =
        |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|b| b == b'-');
    part.starts_with(plain) && part.ends_with(plain) && part.split(plain).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    let plain = tag.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
    plain && (1..=128).contains(&tag.len()) && !tag.starts_with(['.', '-'])
}

/// The short form that people write: `nginx:latest`.
impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first_part = self.repository.split('/').next().unwrap_or_default();
        let reads_as_host = first_part.contains('.') || first_part == "localhost";
        let reads_as_id = matches!(self.repository.as_str(), "library/sha256" | "library/sha512");
        if self.registry != DEFAULT_REGISTRY || reads_as_host || reads_as_id {
            write!(f, "{}/{}", self.registry, self.repository)?;
        } else {
            let official =
                self.repository.strip_prefix("library/").filter(|name| !name.contains('/'));
            f.write_str(official.unwrap_or(&self.repository))?;
        }
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(f),
            Self::Id(id) => id.fmt(f),
        }
    }
}

serde_as_text!(ImageName);
serde_as_text!(ImageRef);

/// An operating system and architecture in OCI's words: `linux/arm/v7`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Platform {
    pub os: String,
    /// Absent means any.
    pub architecture: Option<String>,
    pub variant: Option<String>,
}

impl Platform {
    /// The platform that this binary was built for.
    pub fn native() -> Self {
        let architecture = Some(oci_architecture(std::env::consts::ARCH).to_owned());
        Self { os: std::env::consts::OS.to_owned(), architecture, variant: None }
    }
}

fn oci_architecture(name: &str) -> &str {
    match name {
        "x86_64" | "x86-64" => "amd64",
        "aarch64" => "arm64",
        "x86" | "i386" => "386",
        other => other,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a platform: write it like linux/amd64 or linux/arm/v7")]
pub struct InvalidPlatform(String);

impl FromStr for Platform {
    type Err = InvalidPlatform;

    fn from_str(text: &str) -> Result<Self, InvalidPlatform> {
        let lower = text.to_ascii_lowercase();
        let parts: Vec<&str> = lower.split('/').collect();
        let plain = |part: &&str| {
            !part.is_empty()
                && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
        };
        match parts.as_slice() {
            [os, rest @ ..] if rest.len() <= 2 && parts.iter().all(plain) => Ok(Self {
                os: (*os).to_owned(),
                architecture: rest.first().map(|name| oci_architecture(name).to_owned()),
                variant: rest.get(1).map(|variant| (*variant).to_owned()),
            }),
            _ => Err(InvalidPlatform(text.to_owned())),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.os)?;
        self.architecture.iter().chain(&self.variant).try_for_each(|part| write!(f, "/{part}"))
    }
}

serde_as_text!(Platform);

/// When the registry is asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PullPolicy {
    /// Each deploy pins the tag to a digest if the registry answers; nodes pull what they lack.
    #[default]
    Pin,
    /// As `Pin`, but a registry that does not answer fails the deploy.
    Always,
    /// The tag is not pinned, and a node pulls only if it holds nothing under it.
    Missing,
    /// Nodes use only what they hold.
    Never,
    /// The tag is not pinned, and a node that starts a task pulls again if its copy is older than this.
    Every(Span),
}

/// What proves an identity to a registry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RegistryLogin {
    Password {
        username: String,
        password: Payload,
    },
    /// An OAuth refresh token, which the registry's token service exchanges.
    IdentityToken(Payload),
    /// A bearer token that the registry takes as it is.
    RegistryToken(Payload),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_normalised_and_print_in_their_short_form() {
        let pinned = format!("redis@sha256:{}", "a".repeat(64));
        for (typed, registry, repository, printed) in [
            ("nginx", "docker.io", "library/nginx", "nginx:latest"),
            ("index.docker.io/library/nginx:1.27", "docker.io", "library/nginx", "nginx:1.27"),
            ("team/app__x:V2", "docker.io", "team/app__x", "team/app__x:V2"),
            ("docker.io/a.b/c", "docker.io", "a.b/c", "docker.io/a.b/c:latest"),
            ("localhost:5000/app", "localhost:5000", "app", "localhost:5000/app:latest"),
            ("[::1]:5000/a/b:1", "[::1]:5000", "a/b", "[::1]:5000/a/b:1"),
            (&pinned, "docker.io", "library/redis", &pinned),
        ] {
            let name: ImageName = typed.parse().unwrap();
            assert_eq!((name.registry.as_str(), name.repository.as_str()), (registry, repository));
            assert_eq!(name.to_string(), printed);
            assert_eq!(printed.parse(), Ok(name));
        }
    }

    #[test]
    fn a_reference_cannot_steer_a_url() {
        for typed in [
            "",
            "Nginx",
            "nginx:",
            ":1",
            "a/../b",
            "a//b",
            "a b",
            "a:1?x",
            "a@sha256:0",
            "h.x#/a",
            "a..b",
        ] {
            assert!(typed.parse::<ImageRef>().is_err(), "{typed}");
        }
    }

    #[test]
    fn a_bare_digest_is_an_image_id() {
        let id = format!("sha256:{}", "0".repeat(64));
        assert_eq!(id.parse(), Ok(ImageRef::Id(id.parse().unwrap())));
        let named: ImageRef = format!("library/{id}").parse().unwrap();
        assert_eq!(named.to_string().parse(), Ok(named), "a name is stored as it prints");
    }
}
