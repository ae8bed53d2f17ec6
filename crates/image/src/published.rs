//! Asks a registry about an image or a login, and fetches no layer.

use muster_model::image::{Digest, ImageName, Platform, RegistryLogin};
use serde::Deserialize;

use crate::{
    ImageError, ImageStore,
    manifest::{self, Document, PlatformFields, from_configuration, from_json},
};

/// The manifest or index that a name leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    pub digest: Digest,
    pub media_type: String,
    pub size: usize,
    pub platforms: Vec<Platform>,
}

impl ImageStore {
    pub async fn describe(
        &self,
        name: &ImageName,
        login: Option<&RegistryLogin>,
    ) -> Result<Published, ImageError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Typed {
            media_type: Option<String>,
        }

        let repository = self.0.registries.repository(name, login);
        let describe = async {
            // The look-up is brief, so a registry that is down is not waited for.
            let digest = match &name.digest {
                Some(digest) => digest.clone(),
                None => repository.resolve().await?,
            };
            let (digest, json) = repository.manifest(Some(&digest)).await?;
            let (unnamed_type, platforms) = match manifest::parse(&json)? {
                Document::Index(entries) => {
                    let platforms = entries.iter().filter_map(|entry| entry.platform());
                    ("application/vnd.oci.image.index.v1+json", platforms.collect())
                }
                Document::Image(manifest) => {
                    let config = repository.config(&manifest.config).await?;
                    let fields: PlatformFields = from_configuration(&config)?;
                    (
                        "application/vnd.oci.image.manifest.v1+json",
                        Vec::from_iter(fields.platform()),
                    )
                }
            };
            let Typed { media_type } = from_json("the manifest", &json)?;
            let media_type = media_type.unwrap_or_else(|| unnamed_type.to_owned());
            Ok(Published { digest, media_type, size: json.len(), platforms })
        };
        describe.await.map_err(|error: ImageError| {
            error.within(format!("cannot look up {name} at {}", name.registry))
        })
    }

    /// `registry` is a host, with its port if it has one.
    pub async fn check_login(
        &self,
        registry: &str,
        login: &RegistryLogin,
    ) -> Result<(), ImageError> {
        let checked = self.0.registries.check_login(registry, login).await;
        checked.map_err(|error| {
            error
                .within(format!("cannot log in to {registry}"))
                .fix("check the address and the login")
        })
    }
}
