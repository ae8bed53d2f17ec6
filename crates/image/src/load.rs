//! Takes in the images of a `docker save` or OCI archive.
//!
//! Invariant: all of an archive's images are entered, or none. Its names are only keys
//! into one unnamed spool file, and never become paths on this machine.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::image::{Digest, ImageName, Platform};
use serde::Deserialize;
use tar::EntryType;

use crate::{
    ErrorKind, ImageError, ImageStore, ImageSummary,
    catalog::Name,
    error::on_disk,
    hash::{Hasher, Hashing},
    image::Blueprint,
    manifest::{self, DOCUMENT_BYTES_MAX, Descriptor, Document, from_json},
    store::Arrival,
    stream::{TarReader, confine, decompress},
};

/// An archive has about four for each layer.
const MEMBERS_MAX: usize = 100_000;

const LINKS_MAX: usize = 8;

impl ImageStore {
    /// Reads an archive, plain or compressed with gzip or zstd, and returns its images. Blocks.
    pub fn load(&self, archive: impl Read) -> Result<Vec<ImageSummary>, ImageError> {
        self.load_all(archive).map_err(|error| error.within("cannot load the archive"))
    }

    fn load_all(&self, archive: impl Read) -> Result<Vec<ImageSummary>, ImageError> {
        let layers = &self.0.layers;
        let spool = Spool::fill(archive, &layers.tmp)?;
        let (mut claims, mut arrivals) = (Vec::new(), Vec::new());
        for Listed { config, layers: files, names } in list(&spool)? {
            let blueprint = Arc::new(Blueprint::parse(spool.read(&config)?)?);
            blueprint.check_layer_count(files.len())?;
            let ids = &blueprint.layers;
            claims.push(layers.claim(ids));
            for (index, file) in files.iter().enumerate() {
                (layers.ensure(&ids[index], &ids[..index], spool.open(file)?))
                    .map_err(|error| error.within(format!("layer {}", file.display())))?;
            }
            arrivals.push(Arrival { blueprint, names, asked: None, is_loaded: true });
        }
        // Where images for several platforms have one name, the last one gets it.
        arrivals.sort_by_key(|arrival| arrival.blueprint.runs_on(None));
        let images = self.admit(arrivals)?;
        let mut summaries = self.list();
        summaries.retain(|summary| images.iter().any(|image| image.id == summary.id));
        Ok(summaries)
    }
}

/// An image as the archive lists it.
struct Listed {
    config: PathBuf,
    layers: Vec<PathBuf>,
    names: Vec<Name>,
}

/// Docker writes both lists since version 25, and goes by `manifest.json` itself.
fn list(spool: &Spool) -> Result<Vec<Listed>, ImageError> {
    let has = |name| spool.members.contains_key(Path::new(name));
    let mut listed = Vec::new();
    if has("manifest.json") {
        listed = docker_list(spool)?;
        // The index adds only the digests, which spare a pull when a deploy pins one.
        for twin in oci_list(spool).unwrap_or_default() {
            if let Some(image) = listed.iter_mut().find(|image| image.config == twin.config) {
                image.names.extend(twin.names.into_iter().filter(|n| matches!(n, Name::Digest(_))));
            }
        }
    } else if has("index.json") {
        listed = oci_list(spool)?;
    }
    if listed.is_empty() {
        return Err(ErrorKind::Corrupt
            .because("it has no manifest.json or index.json that lists an image")
            .fix("make it with `docker save`, not `docker export`, or as an OCI archive"));
    }
    Ok(listed)
}

fn docker_list(spool: &Spool) -> Result<Vec<Listed>, ImageError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Entry {
        config: PathBuf,
        repo_tags: Option<Vec<ImageName>>,
        layers: Option<Vec<PathBuf>>,
    }

    let entries: Vec<Entry> = from_json("manifest.json", &spool.read("manifest.json".as_ref())?)?;
    let listed = |entry: Entry| Listed {
        config: entry.config,
        layers: entry.layers.unwrap_or_default(),
        names: entry.repo_tags.iter().flatten().filter_map(tag).collect(),
    };
    Ok(entries.into_iter().map(listed).collect())
}

fn oci_list(spool: &Spool) -> Result<Vec<Listed>, ImageError> {
    let Document::Index(entries) = manifest::parse(&spool.read("index.json".as_ref())?)? else {
        return Err(ErrorKind::Corrupt.because("index.json is not an index"));
    };
    entries.iter().map(|entry| oci_image(spool, entry)).collect()
}

fn oci_image(spool: &Spool, entry: &Descriptor) -> Result<Listed, ImageError> {
    let annotated = |key| {
        // `ref.name` often holds a bare tag, which names no repository.
        let text = entry.annotations.as_ref()?.get(key).filter(|text| text.contains(['/', ':']))?;
        let warn = |error: &_| tracing::warn!("an image is loaded without its name: {error}");
        tag(&text.parse::<ImageName>().inspect_err(warn).ok()?)
    };
    let name = annotated("io.containerd.image.name")
        .or_else(|| annotated("org.opencontainers.image.ref.name"));
    let mut path = blob_path(entry);
    for _ in 0..manifest::INDEX_DEPTH_MAX {
        match manifest::parse(&spool.read(&path)?)? {
            Document::Image(manifest) => {
                return Ok(Listed {
                    config: blob_path(&manifest.config),
                    layers: manifest.layers.iter().map(blob_path).collect(),
                    names: name.into_iter().chain([Name::Digest(entry.digest.clone())]).collect(),
                });
            }
            Document::Index(mut entries) => {
                // An index lists every platform, also when only one was saved.
                entries.retain(|e| spool.members.contains_key(&blob_path(e)));
                path = blob_path(match &entries[..] {
                    [only] => only,
                    _ => manifest::choose(&entries, &Platform::native())?,
                });
            }
        }
    }
    Err(manifest::nested_too_deep())
}

/// An archive's word is not taken for a digest: that would let it stand in for any pinned image.
fn tag(name: &ImageName) -> Option<Name> {
    name.tag.is_some().then(|| Name::Tag(ImageName { digest: None, ..name.clone() }))
}

fn blob_path(blob: &Descriptor) -> PathBuf {
    ["blobs", blob.digest.algorithm(), blob.digest.hex()].iter().collect()
}

/// The digest that a file's name promises: `blobs/sha256/HEX`, or `HEX.json` in the old layout.
fn promised_digest(path: &Path) -> Option<Digest> {
    let path = path.to_str()?;
    match path.strip_prefix("blobs/") {
        Some(blob) => blob.replacen('/', ":", 1).parse().ok(),
        None => format!("sha256:{}", path.strip_suffix(".json")?).parse().ok(),
    }
}

/// The archive's files, kept because its list of images may come last.
struct Spool {
    file: File,
    members: HashMap<PathBuf, Spooled>,
}

enum Spooled {
    File {
        start: u64,
        length: u64,
    },
    /// The old layout stores a repeated layer as a link.
    Link(PathBuf),
}

impl Spool {
    fn fill(archive: impl Read, tmp: &Path) -> Result<Self, ImageError> {
        let mut file = tempfile::tempfile_in(tmp).map_err(on_disk(tmp))?;
        let mut members = HashMap::new();
        let mut tar = TarReader::new(decompress(archive).map_err(ImageError::unpacking)?);
        let mut end = 0;
        while let Some(member) = tar.next_member().map_err(ImageError::unpacking)? {
            let path = confine(&member.name).map_err(ImageError::unpacking)?;
            let promised = promised_digest(&path);
            let spooled = match member.kind {
                EntryType::Regular => {
                    let length = append(&mut tar, &mut file, promised.as_ref())
                        .map_err(|error| error.within(path.display()))?;
                    end += length;
                    Spooled::File { start: end - length, length }
                }
                // Through a link, a blob's name would promise a digest that nobody checked.
                _ if promised.is_some() => continue,
                EntryType::Symlink => Spooled::Link(path.with_file_name(&member.link)),
                EntryType::Link => Spooled::Link(member.link),
                _ => continue,
            };
            members.insert(path, spooled);
            if members.len() > MEMBERS_MAX {
                return Err(ErrorKind::Unsupported
                    .because(format!("it holds more than {MEMBERS_MAX} files"))
                    .fix("make it with `docker save`, and with fewer images"));
            }
        }
        Ok(Self { file, members })
    }

    fn open(&self, name: &Path) -> Result<io::Take<&File>, ImageError> {
        let mut path = name;
        for _ in 0..LINKS_MAX {
            match self.members.get(&confine(path).map_err(ImageError::unpacking)?) {
                Some(Spooled::File { start, length }) => {
                    (&self.file).seek(SeekFrom::Start(*start)).map_err(ImageError::unpacking)?;
                    return Ok((&self.file).take(*length));
                }
                Some(Spooled::Link(target)) => path = target,
                None => break,
            }
        }
        Err(ErrorKind::Corrupt.because(format!("it lacks the file {}", name.display())))
    }

    fn read(&self, name: &Path) -> Result<Vec<u8>, ImageError> {
        let (mut file, mut bytes) = (self.open(name)?, Vec::new());
        if file.limit() > DOCUMENT_BYTES_MAX {
            return Err(ErrorKind::Corrupt.because(format!("{} is too large", name.display())));
        }
        file.read_to_end(&mut bytes).map_err(ImageError::unpacking)?;
        Ok(bytes)
    }
}

fn append(
    content: &mut impl Read,
    spool: &mut File,
    promised: Option<&Digest>,
) -> Result<u64, ImageError> {
    let Some(digest) = promised else {
        return io::copy(content, spool).map_err(ImageError::unpacking);
    };
    let mut hasher = Hasher::like(digest);
    let length = io::copy(&mut Hashing(content, &mut hasher), spool);
    let length = length.map_err(ImageError::unpacking)?;
    hasher.verify(digest).map(|()| length)
}
