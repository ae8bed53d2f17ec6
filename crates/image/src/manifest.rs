//! Reads manifests and indexes, which have the same shape in Docker's format and in OCI's.

use std::{collections::BTreeMap, fmt::Display};

use muster_model::image::{Digest, Platform};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{ErrorKind, ImageError, platform};

/// Manifests, configurations and tokens are read into memory; real ones are a few kilobytes.
pub const DOCUMENT_BYTES_MAX: u64 = 16 << 20;

/// Real images have one index, and an archive adds another.
pub const INDEX_DEPTH_MAX: usize = 4;

pub const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

pub enum Document {
    /// Only the entries that may lead to an image.
    Index(Vec<Descriptor>),
    Image(Box<Manifest>),
}

pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    media_type: Option<String>,
    pub digest: Digest,
    pub size: u64,
    platform: Option<PlatformFields>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Deserialize)]
pub struct PlatformFields {
    os: Option<String>,
    architecture: Option<String>,
    variant: Option<String>,
}

impl PlatformFields {
    pub fn platform(&self) -> Option<Platform> {
        let parts = [&self.os, &self.architecture, &self.variant];
        let parts = parts.into_iter().map_while(|part| part.as_deref().filter(|p| !p.is_empty()));
        Some(platform::wanted(Some(&parts.collect::<Vec<_>>().join("/").parse().ok()?)))
    }
}

impl Descriptor {
    pub fn platform(&self) -> Option<Platform> {
        self.platform.as_ref()?.platform()
    }
}

pub fn from_json<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, ImageError> {
    serde_json::from_slice(bytes).map_err(|error| unreadable(what, error))
}

/// By Go's rules, as Docker reads it: people write these by hand, with keys such as `user`.
pub fn from_configuration<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ImageError> {
    muster_docker::json::decode(bytes)
        .map_err(|error| unreadable("the image's configuration", error))
}

fn unreadable(what: &str, cause: impl Display) -> ImageError {
    ErrorKind::Corrupt.because(format!("{what} cannot be read: {cause}"))
}

pub fn parse(bytes: &[u8]) -> Result<Document, ImageError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Fields {
        schema_version: Option<u32>,
        manifests: Option<Vec<Value>>,
        config: Option<Descriptor>,
        layers: Option<Vec<Descriptor>>,
    }

    let fields: Fields = from_json("the manifest", bytes)?;
    if fields.schema_version == Some(1) {
        return Err(ErrorKind::Unsupported
            .because("its manifest has Docker's retired schema 1")
            .fix("push it again with a current tool"));
    }
    match (fields.manifests, fields.config) {
        (Some(entries), None) => {
            let images = entries.iter().filter(|entry| leads_to_an_image(entry));
            let read = images.map(Descriptor::deserialize).collect::<Result<_, _>>();
            read.map(Document::Index).map_err(|error| unreadable("the index", error))
        }
        (None, Some(config)) => {
            let layers = fields.layers.unwrap_or_default();
            let config_kind = config.media_type.as_ref().filter(|kind| !is_configuration(kind));
            let mut layer_kinds = layers.iter().filter_map(|layer| layer.media_type.as_ref());
            match config_kind.or(layer_kinds.find(|kind| kind.ends_with("+encrypted"))) {
                Some(kind) => Err(ErrorKind::Unsupported
                    .because(format!("it holds {kind}, which cannot be run"))
                    .fix("name a container image that is not encrypted")),
                None => Ok(Document::Image(Box::new(Manifest { config, layers }))),
            }
        }
        // Both at once would let one digest mean different things to different readers.
        _ => Err(ErrorKind::Corrupt.because("the manifest must be either an image or an index")),
    }
}

/// An index may list anything beside its images: signatures, provenance, and kinds of content and
/// of digest that came after this reader.
fn leads_to_an_image(entry: &Value) -> bool {
    let text = |key: &str| entry[key].as_str().filter(|text| !text.is_empty());
    let algorithm = text("digest").and_then(|digest| Some(digest.split_once(':')?.0));
    text("mediaType").is_none_or(|kind| MEDIA_TYPES.split(", ").any(|known| known == kind))
        && text("artifactType").is_none_or(is_configuration)
        && algorithm.is_none_or(|name| ["sha256", "sha512"].contains(&name))
        && entry["platform"]["os"] != "unknown"
}

fn is_configuration(media_type: &str) -> bool {
    let known = ["image.config.v1+json", "container.image.v1+json", "octet-stream"];
    known.iter().any(|known| media_type.ends_with(known))
}

/// The entry that fits best, and the first of equals. One that names no platform is the last resort.
pub fn choose<'a>(
    entries: &'a [Descriptor],
    wanted: &Platform,
) -> Result<&'a Descriptor, ImageError> {
    let fit = |entry: &Descriptor| match entry.platform() {
        Some(offered) => platform::fit(&offered, wanted).map(Some),
        None => Some(None),
    };
    let fitting = entries.iter().rev().filter(|entry| fit(entry).is_some());
    fitting.max_by_key(|entry| fit(entry)).ok_or_else(|| {
        let offered: Vec<_> =
            entries.iter().filter_map(|e| Some(e.platform()?.to_string())).collect();
        ErrorKind::Unsupported
            .because(format!("it has nothing for {wanted}, only for [{}]", offered.join(", ")))
    })
}

pub fn nested_too_deep() -> ImageError {
    ErrorKind::Corrupt.because(format!("its indexes are nested more than {INDEX_DEPTH_MAX} deep"))
}
