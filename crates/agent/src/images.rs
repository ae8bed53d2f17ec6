//! The images that a task runs on.
//!
//! Invariant: they are held, and so safe from pruning, for as long as the task needs them.
//! A later agent finds them by id, since a tag may have moved by then.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use muster_image::{Image, ImageConfig, ImageError, ImageStore};
use muster_model::{
    image::{Digest, ImageRef, PullPolicy, RegistryLogin},
    spec::{ImageSpec, MountSource, TaskSpec},
};
use serde::{Deserialize, Serialize};

use crate::{
    machine::ImageDefaults,
    record::{self, RecordError},
};

#[derive(Clone, Default)]
pub struct TaskImages {
    pub main: Option<Arc<Image>>,
    pub mounted: BTreeMap<ImageRef, Arc<Image>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ids {
    main: Option<Digest>,
    mounted: BTreeMap<ImageRef, Digest>,
}

impl TaskImages {
    /// Pulls what the node lacks. Safe to cancel.
    pub async fn ensure(
        store: &ImageStore,
        spec: &TaskSpec,
        login: Option<&RegistryLogin>,
        say: impl Fn(String) + Sync,
    ) -> Result<Self, ImageError> {
        let own_registry = spec.image.as_ref().and_then(|image| registry(&image.reference));
        let ensure = async |image: &ImageSpec| {
            // The login is for the service's own image, and no other registry may see it.
            let login = login.filter(|_| registry(&image.reference) == own_registry);
            let progress = |progress| say(format!("pulling {}: {progress}", image.reference));
            Box::pin(store.ensure(image, login, progress)).await
        };
        let mut images = Self::default();
        if let Some(image) = &spec.image {
            images.main = Some(ensure(image).await?);
        }
        for mount in &spec.mounts {
            if let MountSource::Image { reference, .. } = &mount.source {
                let image = ImageSpec { pull: PullPolicy::Missing, ..reference.clone().into() };
                images.mounted.insert(reference.clone(), ensure(&image).await?);
            }
        }
        Ok(images)
    }

    pub fn note(&self, path: &Path) -> Result<(), RecordError> {
        let main = self.main.as_ref().map(|image| image.id.clone());
        let mounted = self.mounted.iter().map(|(name, image)| (name.clone(), image.id.clone()));
        let ids = Ids { main, mounted: mounted.collect() };
        if ids.main.is_none() && ids.mounted.is_empty() {
            Ok(())
        } else {
            record::write(path, &ids)
        }
    }

    pub fn recall(store: &ImageStore, path: &Path) -> Result<Self, RecordError> {
        let Ids { main, mounted } = record::read(path)?.unwrap_or_default();
        let held = |id| store.held(&ImageRef::Id(id).into());
        let mounted = mounted.into_iter().filter_map(|(name, id)| Some((name, held(id)?)));
        Ok(Self { main: main.and_then(held), mounted: mounted.collect() })
    }

    pub fn defaults(&self) -> ImageDefaults {
        self.main.as_ref().map(|image| (&image.config).into()).unwrap_or_default()
    }
}

impl From<&ImageConfig> for ImageDefaults {
    fn from(ImageConfig { health, stop_signal, shell, .. }: &ImageConfig) -> Self {
        Self { health: health.clone(), stop_signal: *stop_signal, shell: shell.clone() }
    }
}

pub fn registry(reference: &ImageRef) -> Option<&str> {
    match reference {
        ImageRef::Named(name) => Some(&name.registry),
        ImageRef::Id(_) => None,
    }
}
