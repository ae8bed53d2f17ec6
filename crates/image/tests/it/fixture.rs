//! Layers and images with exactly the bytes that a test wants, sound or not, and a store for them.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use muster_image::{ErrorKind, Image, ImageError, ImageStore, Patience, RegistrySettings};
use muster_model::{
    image::{Digest, ImageRef, Platform, RegistryLogin},
    spec::ImageSpec,
};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tar::{EntryType, Header};
use tempfile::TempDir;

pub fn digest(bytes: &[u8]) -> Digest {
    let hex: String = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256:{hex}").parse().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// Names go into extended headers unchecked, so they may be ones that no sound builder writes.
pub struct Tar(tar::Builder<Vec<u8>>, Vec<(String, Vec<u8>)>);

impl Tar {
    pub fn new() -> Self {
        Self(tar::Builder::new(Vec::new()), Vec::new())
    }

    /// An extended header record for the next member.
    pub fn with(mut self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.1.push((key.to_owned(), value.as_ref().to_vec()));
        self
    }

    pub fn member(self, kind: EntryType, name: &str, mode: u32, content: &[u8]) -> Self {
        let Self(mut builder, records) = self.with("path", name);
        builder.append_pax_extensions(records.iter().map(|(k, v)| (&k[..], &v[..]))).unwrap();
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_mtime(1_000);
        header.set_size(content.len() as u64);
        header.set_device_major(1).unwrap();
        header.set_device_minor(3).unwrap();
        header.set_cksum();
        builder.append(&header, content).unwrap();
        Self(builder, Vec::new())
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.member(EntryType::Regular, name, 0o644, content.as_ref())
    }

    pub fn dir(self, name: &str, mode: u32) -> Self {
        self.member(EntryType::Directory, name, mode, b"")
    }

    pub fn symlink(self, name: &str, target: &str) -> Self {
        self.with("linkpath", target).member(EntryType::Symlink, name, 0o777, b"")
    }

    pub fn hard_link(self, name: &str, target: &str) -> Self {
        self.with("linkpath", target).member(EntryType::Link, name, 0o777, b"")
    }

    pub fn end(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}

/// A layer whose one file, `f`, holds `content`.
pub fn layer(content: &str) -> Vec<u8> {
    Tar::new().file("f", content).end()
}

/// What each of an image's layers holds in `f`.
pub fn contents(image: &Image) -> Vec<String> {
    image.layers.iter().map(|layer| fs::read_to_string(layer.join("f")).unwrap()).collect()
}

pub fn config(platform: &Platform, layers: &[Vec<u8>]) -> Vec<u8> {
    let diff_ids: Vec<_> = layers.iter().map(|layer| digest(layer)).collect();
    let config = json!({
        "os": platform.os, "architecture": platform.architecture, "variant": platform.variant,
        "created": "2025-01-01T00:00:00.5Z", "rootfs": {"diff_ids": diff_ids},
    });
    config.to_string().into()
}

/// Content by digest, as a registry or an OCI archive holds it. Each method returns a descriptor.
#[derive(Default)]
pub struct Blobs(pub BTreeMap<Digest, Vec<u8>>);

impl Blobs {
    pub fn add(&mut self, bytes: &[u8]) -> Value {
        self.0.insert(digest(bytes), bytes.to_vec());
        json!({"digest": digest(bytes), "size": bytes.len()})
    }

    pub fn manifest(&mut self, config: &[u8], blobs: &[Vec<u8>]) -> Value {
        let layers: Vec<_> = blobs.iter().map(|blob| self.add(blob)).collect();
        let manifest = json!({"schemaVersion": 2, "config": self.add(config), "layers": layers});
        self.add(manifest.to_string().as_bytes())
    }

    pub fn image(&mut self, layers: &[Vec<u8>]) -> Value {
        self.manifest(&config(&Platform::native(), layers), layers)
    }

    /// For each platform, an image whose file holds that platform's name.
    pub fn index(&mut self, platforms: &[&str]) -> Value {
        let entry = |name: &&str| {
            let (platform, layers) = (name.parse().unwrap(), [layer(name)]);
            let config = config(&platform, &layers);
            let mut entry = self.manifest(&config, &layers);
            entry["platform"] = serde_json::from_slice(&config).unwrap();
            entry
        };
        let entries: Vec<_> = platforms.iter().map(entry).collect();
        self.add(json!({"schemaVersion": 2, "manifests": entries}).to_string().as_bytes())
    }

    pub fn archive(&self, entries: &[Value]) -> Tar {
        let add = |tar: Tar, (digest, bytes): (&Digest, _)| {
            tar.file(&format!("blobs/sha256/{}", digest.hex()), bytes)
        };
        let index = json!({"schemaVersion": 2, "manifests": entries}).to_string();
        self.0.iter().fold(Tar::new(), add).file("index.json", index)
    }
}

pub fn spec(name: &str) -> ImageSpec {
    name.parse::<ImageRef>().unwrap().into()
}

pub fn password(username: &str, password: &str) -> RegistryLogin {
    let password = password.as_bytes().to_vec().into();
    RegistryLogin::Password { username: username.to_owned(), password }
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, ImageError>, kind: ErrorKind, says: &[&str]) {
    let error = result.map(|_| ()).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(says.iter().all(|part| error.to_string().contains(part)), "{says:?} in {error}");
}

/// Short pauses between attempts, and timeouts that a busy machine does not reach.
pub fn patience() -> Patience {
    let (lookup, pause) = (Duration::from_secs(60), Duration::from_millis(1));
    Patience { lookup, pause, ..Patience::default() }
}

pub struct Node {
    pub store: ImageStore,
    pub dir: TempDir,
}

impl Node {
    pub fn new() -> Self {
        Self::with(RegistrySettings::default(), patience())
    }

    pub fn with(settings: RegistrySettings, patience: Patience) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { store: ImageStore::open_with(dir.path(), settings, patience).unwrap(), dir }
    }

    pub fn restart(self) -> Self {
        drop(self.store);
        let store = ImageStore::open_with(self.dir.path(), Default::default(), patience()).unwrap();
        Self { store, dir: self.dir }
    }

    pub async fn ensure(&self, spec: &ImageSpec) -> Result<Arc<Image>, ImageError> {
        self.store.ensure(spec, None, |_| {}).await
    }

    pub async fn pull(&self, name: &str) -> Result<Arc<Image>, ImageError> {
        self.ensure(&spec(name)).await
    }

    pub async fn resolve(&self, name: &str) -> Result<Digest, ImageError> {
        self.store.resolve(&name.parse().unwrap(), None).await
    }

    /// Loads an image of these layers.
    pub fn unpack(&self, layers: &[Vec<u8>]) -> Result<Arc<Image>, ImageError> {
        let mut blobs = Blobs::default();
        let image = blobs.image(layers);
        let loaded = self.store.load(&blobs.archive(&[image]).end()[..])?;
        Ok(self.store.held(&ImageRef::Id(loaded[0].id.clone()).into()).unwrap())
    }

    pub fn entries(&self, dir: &str) -> Vec<PathBuf> {
        entries(&self.dir.path().join(dir))
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        assert_eq!(self.store.list(), []);
        assert_eq!([self.entries("layers"), self.entries("tmp")].concat(), [] as [PathBuf; 0]);
    }
}

pub fn entries(dir: &Path) -> Vec<PathBuf> {
    dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Runs the calling test again in a process that has only these variables, where `env::var`
/// finds `INNER`. Threads share an environment, so no test may change its own.
pub fn rerun_with(variables: &[(&str, &str)]) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    command.env_clear().env("INNER", "1").envs(variables.iter().copied());
    assert!(muster_lab::Output::of(command).success().contains(" 1 passed"));
}
