//! Which images the node holds, and under which names.
//!
//! Invariant: every name leads to an image, and every image's layers are on disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_disk::Syntax;
use muster_model::{
    image::{Digest, ImageName, ImageRef, Platform},
    quantity::Bytes,
    spec::ImageSpec,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{
    ErrorKind, Image, ImageError, ImageSummary, Origin, Stock, Stocked,
    error::on_disk,
    hash,
    image::Blueprint,
    layer::{LayerId, Layers},
    manifest::from_json,
};

const FORMAT: u32 = 1;

/// A tag, or the digest of a manifest or index, which means the same in every repository.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Name {
    Tag(ImageName),
    Digest(Digest),
}

impl Name {
    /// A digest wins over the tag beside it.
    pub fn of(name: &ImageName, pinned: Option<&Digest>) -> Self {
        match name.digest.as_ref().or(pinned) {
            Some(digest) => Self::Digest(digest.clone()),
            None => Self::Tag(name.clone()),
        }
    }
}

/// One name can lead to an image for each platform.
#[derive(Clone, Serialize, Deserialize)]
struct Binding {
    name: Name,
    id: Digest,
    /// The platform of the spec that it was fetched for.
    asked: Option<Platform>,
    at: Timestamp,
}

#[derive(Clone)]
pub struct Record {
    pub blueprint: Arc<Blueprint>,
    pub image: Arc<Image>,
    pub origin: Origin,
    /// Those in which it has or had a tag.
    repositories: BTreeSet<String>,
    /// Of each layer.
    sizes: Vec<u64>,
}

impl Record {
    pub fn new(blueprint: Arc<Blueprint>, layers: &Layers) -> Result<Self, ImageError> {
        let size = |layer| layers.size(layer).ok_or_else(|| layers.lost(layer));
        let sizes = blueprint.layers.iter().map(size).collect::<Result<_, _>>()?;
        let image = Image {
            id: blueprint.id.clone(),
            layers: layers.paths(&blueprint.layers),
            config: blueprint.config.clone(),
        };
        let (origin, repositories) = (Origin::Pulled, BTreeSet::new());
        Ok(Self { blueprint, image: Arc::new(image), origin, repositories, sizes })
    }

    pub fn is_from_repository_of(&self, name: &ImageName) -> bool {
        self.repositories.contains(&repository(name))
    }
}

fn repository(name: &ImageName) -> String {
    format!("{}/{}", name.registry, name.repository)
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    images: BTreeSet<Digest>,
    /// Oldest first.
    names: Vec<Binding>,
    /// Of the images that were not pulled.
    #[serde(default)]
    origins: BTreeMap<Digest, Origin>,
    #[serde(default)]
    repositories: BTreeMap<Digest, BTreeSet<String>>,
}

#[derive(Clone, Default)]
pub struct Catalog {
    pub images: BTreeMap<Digest, Record>,
    names: Vec<Binding>,
}

impl Catalog {
    /// The image that `spec` means, and when its name was last confirmed.
    pub fn find(&self, spec: &ImageSpec) -> Option<(Arc<Image>, Option<Timestamp>)> {
        let name = match &spec.reference {
            ImageRef::Id(id) => return Some((self.images.get(id)?.image.clone(), None)),
            ImageRef::Named(name) => Name::of(name, spec.pinned.as_ref()),
        };
        self.names.iter().rev().filter(|binding| binding.name == name).find_map(|binding| {
            let record = self.images.get(&binding.id)?;
            let suits =
                binding.asked == spec.platform || record.blueprint.runs_on(spec.platform.as_ref());
            suits.then(|| (record.image.clone(), Some(binding.at)))
        })
    }

    pub fn ids(&self, name: &Name) -> BTreeSet<Digest> {
        let bindings = self.names.iter().filter(|binding| binding.name == *name);
        bindings.map(|binding| binding.id.clone()).collect()
    }

    /// Moves `name` here from whichever image had it for this platform. That image stays.
    pub fn bind(&mut self, name: Name, id: &Digest, asked: Option<&Platform>, at: Timestamp) {
        if let (Name::Tag(tag), Some(record)) = (&name, self.images.get_mut(id)) {
            record.repositories.insert(repository(tag));
        }
        let former = if matches!(name, Name::Tag(_)) { self.ids(&name) } else { BTreeSet::new() };
        let platform = |id| self.images.get(id).map(|record| &record.blueprint.platform);
        let (new_platform, mut names) = (platform(id), std::mem::take(&mut self.names));
        names.retain(|old| {
            let is_rival = old.asked.as_ref() == asked
                || (old.id != *id
                    && self.images.get(&old.id).map(|old| &old.blueprint.platform) == new_platform);
            old.name != name || !is_rival
        });
        names.push(Binding { name, id: id.clone(), asked: asked.cloned(), at });
        self.names = names;
        for former in former {
            let is_its_tag = |it: &Binding| it.id == former && matches!(it.name, Name::Tag(_));
            if !self.names.iter().any(is_its_tag)
                && let Some(record) = self.images.get_mut(&former)
                && record.origin == Origin::Loaded
            {
                record.origin = Origin::Superseded;
            }
        }
    }

    pub fn unbind(&mut self, name: &Name) {
        self.names.retain(|binding| binding.name != *name);
    }

    pub fn forget(&mut self, id: &Digest) {
        self.images.remove(id);
        self.names.retain(|binding| binding.id != *id);
    }

    pub fn is_needed(&self, image: &ImageSummary, keep: &BTreeSet<Digest>) -> bool {
        let is_held = |record: &Record| Arc::strong_count(&record.image) > 1;
        self.images.get(&image.id).is_some_and(is_held)
            || image.digests.iter().chain([&image.id]).any(|digest| keep.contains(digest))
    }

    pub fn stock(&self) -> Stock {
        let layers = self.images.values().flat_map(|it| it.image.layers.iter().zip(&it.sizes));
        let bytes = Bytes(BTreeMap::from_iter(layers).into_values().sum());
        // Of an image's names the newest comes last, and so counts.
        let named: BTreeMap<_, _> = self.names.iter().map(|it| (&it.id, it.at)).collect();
        let mut idle = self.summaries();
        idle.retain(|image| !self.is_needed(image, &BTreeSet::new()));
        idle.sort_by_key(|image| named.get(&image.id).copied());
        let stocked = |image: ImageSummary| {
            Some(Stocked { origin: self.images.get(&image.id)?.origin, image })
        };
        Stock { bytes, idle: idle.into_iter().filter_map(stocked).collect() }
    }

    pub fn layers(&self) -> Vec<LayerId> {
        self.images.values().flat_map(|record| record.blueprint.layers.clone()).collect()
    }

    /// Newest first.
    pub fn summaries(&self) -> Vec<ImageSummary> {
        let summary = |(id, record): (&Digest, &Record)| {
            let (mut names, mut digests) = (BTreeSet::new(), BTreeSet::new());
            for binding in self.names.iter().filter(|binding| binding.id == *id) {
                match &binding.name {
                    Name::Tag(name) => names.insert(name.clone()),
                    Name::Digest(digest) => digests.insert(digest.clone()),
                };
            }
            ImageSummary {
                id: id.clone(),
                names: Vec::from_iter(names),
                digests: Vec::from_iter(digests),
                size: Bytes(record.sizes.iter().sum()),
                created: record.blueprint.created,
            }
        };
        let mut summaries: Vec<_> = self.images.iter().map(summary).collect();
        summaries.sort_by_key(|summary| std::cmp::Reverse(summary.created));
        summaries
    }
}

/// The catalog on disk: `catalog.json`, and each image's configuration in `configs/`.
pub struct CatalogFiles {
    index: PathBuf,
    configs: PathBuf,
    tmp: PathBuf,
}

impl CatalogFiles {
    pub fn open(root: &Path, tmp: &Path) -> Result<Self, ImageError> {
        let configs = root.join("configs");
        fs::create_dir_all(&configs).map_err(on_disk(&configs))?;
        Ok(Self { index: root.join("catalog.json"), configs, tmp: tmp.to_owned() })
    }

    /// An image that has lost a part is left out, so that it is pulled again.
    pub fn read(&self, layers: &Layers) -> Result<Catalog, ImageError> {
        let json = match fs::read(&self.index) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                if fs::read_dir(&self.configs).is_ok_and(|mut configs| configs.next().is_some()) {
                    tracing::warn!("{} is missing, so no image is held", self.index.display());
                }
                return Ok(Catalog::default());
            }
            result => result.map_err(on_disk(&self.index))?,
        };
        let file = self.index.display().to_string();
        let fix = "use the version of Muster that wrote it, or delete it to fetch all images anew";
        let stored: Stored = from_json(&file, &json).map_err(|error| error.fix(fix))?;
        if stored.format != FORMAT {
            let cause = format!("{file} has format {}, not {FORMAT}", stored.format);
            return Err(ErrorKind::Unsupported.because(cause).fix(fix));
        }
        Syntax::Json.check(&json).map_err(|cause| {
            let error = ErrorKind::Storage.because(format!("{file} is damaged: {cause}"));
            error.fix("delete it to fetch all images anew")
        })?;
        let read = |id: &Digest| {
            let path = self.configs.join(id.hex());
            let json = fs::read(&path).map_err(on_disk(&path))?;
            hash::verify(&json, id)?;
            Record::new(Arc::new(Blueprint::parse(json)?), layers)
        };
        let mut catalog = Catalog { images: BTreeMap::new(), names: stored.names };
        for id in stored.images {
            match read(&id) {
                Ok(record) => {
                    let origin = stored.origins.get(&id).copied().unwrap_or(Origin::Pulled);
                    let repositories = stored.repositories.get(&id).cloned().unwrap_or_default();
                    catalog.images.insert(id, Record { origin, repositories, ..record });
                }
                Err(error) => {
                    tracing::warn!("image {id} is damaged and no longer counts as held: {error}");
                    catalog.forget(&id);
                }
            }
        }
        Ok(catalog)
    }

    pub fn write_config(&self, blueprint: &Blueprint) -> Result<(), ImageError> {
        self.replace(&self.configs.join(blueprint.id.hex()), |file| file.write_all(&blueprint.json))
    }

    pub fn write(&self, catalog: &Catalog) -> Result<(), ImageError> {
        let images = catalog.images.keys().cloned().collect();
        let origins = catalog.images.iter().map(|(id, record)| (id.clone(), record.origin));
        let origins = origins.filter(|(_, origin)| *origin != Origin::Pulled).collect();
        let known = catalog.images.iter().map(|(id, it)| (id.clone(), it.repositories.clone()));
        let (names, repositories) = (catalog.names.clone(), known.collect());
        let stored = Stored { format: FORMAT, images, names, origins, repositories };
        self.replace(&self.index, |file| {
            file.write_all(Syntax::Json.stamp(&serde_json::to_string(&stored)?).as_bytes())
        })
    }

    pub fn delete_unused_configs(&self, catalog: &Catalog) -> Result<(), ImageError> {
        let used: BTreeSet<_> =
            catalog.images.keys().map(|id| self.configs.join(id.hex())).collect();
        let delete = |entry: io::Result<fs::DirEntry>| match entry?.path() {
            path if used.contains(&path) => Ok(()),
            path => fs::remove_file(path),
        };
        (fs::read_dir(&self.configs).and_then(|mut entries| entries.try_for_each(delete)))
            .map_err(on_disk(&self.configs))
    }

    fn replace(
        &self,
        path: &Path,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<(), ImageError> {
        let replace = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.tmp)?;
            write(file.as_file_mut())?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            muster_disk::sync_name(path)
        };
        replace().map_err(on_disk(path))
    }
}
