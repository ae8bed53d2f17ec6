//! A node's images: the one door to finding, fetching and removing them.
//!
//! Invariant: an image is handed out only once it is on disk for good, and is not
//! removed while it is held. Finding a held image touches neither disk nor network.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use muster_model::{
    image::{Digest, ImageName, ImageRef, Platform, PullPolicy, RegistryLogin},
    quantity::Bytes,
    spec::ImageSpec,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{
    ErrorKind, Image, ImageError, ImageSummary, Patience, Progress, RegistrySettings, blocking,
    catalog::{Catalog, CatalogFiles, Name, Record},
    error::on_disk,
    image::Blueprint,
    layer::Layers,
    lock,
    pull::{Pulls, Request},
    registry::Registries,
};

/// Cheap to clone. Only one may be open on a directory at a time.
#[derive(Clone)]
pub struct ImageStore(pub(crate) Arc<Shared>);

pub struct Shared {
    pub layers: Layers,
    pub registries: Registries,
    pub pulls: Pulls,
    /// Never locked across I/O.
    pub catalog: Mutex<Catalog>,
    /// Locked for the whole of each change, which puts changes in order.
    files: Mutex<CatalogFiles>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removed {
    pub images: Vec<ImageSummary>,
    /// In the layers that nothing uses any more.
    pub bytes: Bytes,
}

/// Whether an image could be had again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Pulled,
    /// From an archive, so this may be the only copy.
    Loaded,
    /// Loaded, and its last tag has since gone to another image.
    Superseded,
}

/// What the store takes of the disk, and what could go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stock {
    /// In the files of all images, a shared layer counting once.
    pub bytes: Bytes,
    /// The images that no task holds, the longest here first.
    pub idle: Vec<Stocked>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stocked {
    pub image: ImageSummary,
    pub origin: Origin,
}

/// An image whose layers are in place, and what to call it.
pub struct Arrival {
    pub blueprint: Arc<Blueprint>,
    pub names: Vec<Name>,
    pub asked: Option<Platform>,
    pub is_loaded: bool,
}

impl ImageStore {
    /// Makes `dir` if need be, and clears what a crash left half done.
    pub fn open(dir: impl AsRef<Path>, settings: RegistrySettings) -> Result<Self, ImageError> {
        Self::open_with(dir, settings, Patience::default())
    }

    pub fn open_with(
        dir: impl AsRef<Path>,
        settings: RegistrySettings,
        patience: Patience,
    ) -> Result<Self, ImageError> {
        let registries = Registries::new(settings, patience)?;
        let dir = dir.as_ref();
        // Layers hold setuid programs and device nodes, which the machine's users must not reach.
        let root = fs::create_dir_all(dir)
            .and_then(|()| fs::set_permissions(dir, fs::Permissions::from_mode(0o700)))
            .and_then(|()| dir.canonicalize())
            .map_err(on_disk(dir))?;
        let layers = Layers::open(&root)?;
        let files = CatalogFiles::open(&root, &layers.tmp)?;
        let catalog = Mutex::new(files.read(&layers)?);
        let (pulls, files) = (Pulls::default(), Mutex::new(files));
        Ok(Self(Arc::new(Shared { layers, registries, pulls, catalog, files })))
    }

    /// Has every removal spare the layers that `mounted` lists at the time. Tasks outlive the
    /// process, so one may run on an image that the catalog has lost. Only the first call counts.
    pub fn spare(&self, mounted: impl Fn() -> io::Result<Vec<PathBuf>> + Send + Sync + 'static) {
        let _ = self.0.layers.mounted.set(Box::new(mounted));
    }

    /// What the tag points to now. Each mirror and the registry is asked once, briefly.
    /// A name that holds a digest is answered without asking.
    pub async fn resolve(
        &self,
        name: &ImageName,
        login: Option<&RegistryLogin>,
    ) -> Result<Digest, ImageError> {
        if let Some(digest) = &name.digest {
            return Ok(digest.clone());
        }
        let resolved = self.0.registries.repository(name, login).resolve().await;
        resolved
            .map_err(|error| error.within(format!("cannot look up {name} at {}", name.registry)))
    }

    /// The image that `spec` means, if the node has it.
    pub fn held(&self, spec: &ImageSpec) -> Option<Arc<Image>> {
        lock(&self.0.catalog).find(spec).map(|(image, _)| image)
    }

    /// The image that `spec` means, pulled if need be. Callers that ask for the same share
    /// one pull, which ends when the last of them goes away.
    pub async fn ensure(
        &self,
        spec: &ImageSpec,
        login: Option<&RegistryLogin>,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<Arc<Image>, ImageError> {
        let found = lock(&self.0.catalog).find(spec);
        let name = match &spec.reference {
            ImageRef::Named(name) if spec.pull != PullPolicy::Never => name,
            _ => return found.map(|(image, _)| image).ok_or_else(|| not_pulled(spec)),
        };
        let is_tag = name.digest.is_none() && spec.pinned.is_none();
        let stale = match (found, spec.pull) {
            (Some((image, Some(at))), PullPolicy::Every(age))
                if is_tag && now().since(at) > age =>
            {
                Some(image)
            }
            (Some((image, _)), _) => return self.tag_if_untagged(image, name, spec).await,
            (None, _) => None,
        };
        let request = Request {
            name: name.clone(),
            pinned: spec.pinned.clone(),
            platform: spec.platform.clone(),
            login: login.cloned(),
            is_refresh: stale.is_some(),
        };
        match (self.0.pulls.join(self, request, progress).await, stale) {
            (Err(error), Some(image)) if error.kind() == ErrorKind::Unreachable => {
                tracing::warn!("the copy that this node holds is used: {error}");
                Ok(image)
            }
            (result, _) => result,
        }
    }

    /// A pinned image may have come under another tag. This one must lead to it as well,
    /// for the day that a deploy cannot reach the registry. A spec may pin any digest, so one
    /// from another repository gets no tag here: other services would run it.
    async fn tag_if_untagged(
        &self,
        image: Arc<Image>,
        name: &ImageName,
        spec: &ImageSpec,
    ) -> Result<Arc<Image>, ImageError> {
        let unpinned = ImageSpec { pinned: None, ..spec.clone() };
        if spec.pinned.is_some()
            && self.held(&unpinned).is_none()
            && let Some(record) = self.record(&image.id)
            && record.is_from_repository_of(name)
        {
            let names = vec![Name::of(name, None)];
            let (store, asked) = (self.clone(), spec.platform.clone());
            let arrival = Arrival { blueprint: record.blueprint, names, asked, is_loaded: false };
            if let Err(error) = blocking(move || store.admit(vec![arrival])).await {
                tracing::warn!("the tag {name} is not recorded: {error}");
            }
        }
        Ok(image)
    }

    /// The image's configuration file, as it came.
    pub fn configuration(&self, id: &Digest) -> Option<Vec<u8>> {
        self.record(id).map(|record| record.blueprint.json.clone())
    }

    /// Newest first.
    pub fn list(&self) -> Vec<ImageSummary> {
        lock(&self.0.catalog).summaries()
    }

    pub fn stock(&self) -> Stock {
        lock(&self.0.catalog).stock()
    }

    /// Removes an image, or only the tag if the image has others. `keep` holds the ids and
    /// the pinned digests of images that must stay. Blocks.
    pub fn remove(
        &self,
        reference: &ImageRef,
        keep: &BTreeSet<Digest>,
    ) -> Result<Removed, ImageError> {
        let removed = self.take_out(|catalog| {
            let (name, ids) = match reference {
                ImageRef::Id(id) => (None, BTreeSet::from([id.clone()])),
                ImageRef::Named(name) => {
                    let name = Name::of(name, None);
                    (Some(name.clone()), catalog.ids(&name))
                }
            };
            let mut images = catalog.summaries();
            images.retain(|image| ids.contains(&image.id));
            if images.is_empty() {
                return Err(ErrorKind::NotFound
                    .because("this node has no such image")
                    .fix("`muster image ls` shows what it has"));
            }
            let tag = name.filter(|name| matches!(name, Name::Tag(_)));
            images.retain(|image| tag.is_none() || image.names.len() == 1);
            if images.iter().any(|image| catalog.is_needed(image, keep)) {
                return Err(ErrorKind::InUse.because("it is in use"));
            }
            tag.inspect(|tag| catalog.unbind(tag));
            Ok(images)
        });
        removed.map_err(|error| error.within(format!("cannot remove {reference}")))
    }

    /// Removes each image that is neither held nor in `keep` (by id or by pinned digest),
    /// and the layers that failed pulls left. Blocks.
    pub fn prune(&self, keep: &BTreeSet<Digest>) -> Result<Removed, ImageError> {
        self.take_out(|catalog| {
            let mut images = catalog.summaries();
            images.retain(|image| !catalog.is_needed(image, keep));
            Ok(images)
        })
    }

    /// Removes only the layers that failed pulls and loads left. Blocks.
    pub fn tidy(&self) -> Result<Bytes, ImageError> {
        let swept = {
            let _files = lock(&self.0.files);
            let used = lock(&self.0.catalog).layers();
            self.0.layers.sweep(used.iter())?
        };
        swept.delete().map(Bytes)
    }

    /// Choosing and forgetting share one lock, so that nobody takes hold of an image between them.
    fn take_out(
        &self,
        choose: impl FnOnce(&mut Catalog) -> Result<Vec<ImageSummary>, ImageError>,
    ) -> Result<Removed, ImageError> {
        let (images, swept) = {
            let files = lock(&self.0.files);
            let (images, rest) = {
                let mut catalog = lock(&self.0.catalog);
                let images = choose(&mut catalog)?;
                images.iter().for_each(|image| catalog.forget(&image.id));
                (images, catalog.clone())
            };
            // Layers go first, because on a full disk that is what makes room for the catalog.
            // After a crash in between, `open` drops the images that have lost theirs.
            let swept = self.0.layers.sweep(rest.layers().iter())?;
            if files.write(&rest).is_err() {
                let bytes = Bytes(swept.delete()?);
                return files.write(&rest).map(|()| Removed { images, bytes });
            }
            files.delete_unused_configs(&rest)?;
            (images, swept)
        };
        Ok(Removed { images, bytes: Bytes(swept.delete()?) })
    }

    pub(crate) fn record(&self, id: &Digest) -> Option<Record> {
        lock(&self.0.catalog).images.get(id).cloned()
    }

    /// Enters all of them or none. The caller has claimed their layers, or holds the images.
    pub(crate) fn admit(&self, arrivals: Vec<Arrival>) -> Result<Vec<Arc<Image>>, ImageError> {
        let files = lock(&self.0.files);
        let mut catalog = lock(&self.0.catalog).clone();
        let mut images = Vec::new();
        for Arrival { blueprint, names, asked, is_loaded } in arrivals {
            let id = blueprint.id.clone();
            if !catalog.images.contains_key(&id) {
                files.write_config(&blueprint)?;
                catalog.images.insert(id.clone(), Record::new(blueprint, &self.0.layers)?);
            }
            if let Some(record) = catalog.images.get_mut(&id).filter(|_| is_loaded) {
                record.origin = Origin::Loaded;
            }
            names.into_iter().for_each(|name| catalog.bind(name, &id, asked.as_ref(), now()));
            images.push(catalog.images[&id].image.clone());
        }
        files.write(&catalog)?;
        *lock(&self.0.catalog) = catalog;
        Ok(images)
    }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

fn not_pulled(spec: &ImageSpec) -> ImageError {
    let why = match spec.reference {
        ImageRef::Id(_) => "an image that is named by its id cannot be pulled",
        ImageRef::Named(_) => "its `pull_policy` is `never`",
    };
    ErrorKind::NotFound
        .because(format!("this node does not hold the image {}, and {why}", spec.reference))
        .fix("bring it with `muster image load`")
}
