//! Keeps unpacked layers, each in `layers/<chain id>/fs`.
//!
//! Invariant: a directory in `layers/` is whole, verified and on disk. It is built in
//! `tmp/` and renamed in, and renamed out again before it is deleted. The exception is
//! `<chain id>.N`, a damaged one that has been replaced and that a task may still have mounted.

mod attributes;
mod stack;
mod unpack;

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use muster_model::image::Digest;

use crate::{
    ImageError,
    error::on_disk,
    hash::{self, Hasher, Hashing},
    lock, stream,
};

/// A layer in its place. What it unpacks to depends on the layers below (implied
/// directories, hard links), so it is shared between images that agree on those too.
#[derive(Clone)]
pub struct LayerId {
    /// Of its uncompressed tar.
    diff: Digest,
    /// Of `diff` and all that lies below.
    chain: Digest,
}

impl LayerId {
    pub fn chain(diff_ids: Vec<Digest>) -> Vec<Self> {
        let mut layers: Vec<Self> = Vec::new();
        for diff in diff_ids {
            // Hashed even at the bottom, so that no crafted tar has a higher layer's name.
            let below = layers.last().map_or("", |below| below.chain.hex());
            let chain = hash::sha256(format!("{below} {diff}").as_bytes());
            layers.push(Self { diff, chain });
        }
        layers
    }
}

/// Keeps a layer from being swept while it exists. Whoever fetches the layer locks it.
pub type Claim = Arc<tokio::sync::Mutex<()>>;

/// Lists the lower directories that tasks have.
type Mounted = Box<dyn Fn() -> io::Result<Vec<PathBuf>> + Send + Sync>;

pub struct Layers {
    dir: PathBuf,
    empty: PathBuf,
    pub tmp: PathBuf,
    claims: Mutex<HashMap<PathBuf, Weak<tokio::sync::Mutex<()>>>>,
    pub mounted: OnceLock<Mounted>,
    /// How many have been taken out.
    swept: AtomicU64,
}

impl Layers {
    pub fn open(root: &Path) -> Result<Self, ImageError> {
        let [dir, empty, tmp] = ["layers", "empty", "tmp"].map(|name| root.join(name));
        if tmp.exists() {
            fs::remove_dir_all(&tmp).map_err(on_disk(&tmp))?;
        }
        for path in [&dir, &empty, &tmp] {
            fs::create_dir_all(path).map_err(on_disk(path))?;
        }
        fs::set_permissions(&empty, Permissions::from_mode(0o755)).map_err(on_disk(&empty))?;
        let (claims, mounted) = (Mutex::default(), OnceLock::new());
        Ok(Self { dir, empty, tmp, claims, mounted, swept: AtomicU64::new(0) })
    }

    fn home(&self, layer: &LayerId) -> PathBuf {
        self.dir.join(layer.chain.hex())
    }

    /// The lower directories of a mount, of which overlayfs wants at least one.
    pub fn paths(&self, layers: &[LayerId]) -> Vec<PathBuf> {
        match layers {
            [] => vec![self.empty.clone()],
            _ => layers.iter().map(|layer| self.home(layer).join("fs")).collect(),
        }
    }

    /// The bytes in a layer's files, if the layer is here.
    pub fn size(&self, layer: &LayerId) -> Option<u64> {
        recorded_size(&self.home(layer))
    }

    /// For a layer that should be here.
    pub fn lost(&self, layer: &LayerId) -> ImageError {
        let size = self.home(layer).join("size");
        let cause = format!("one of its layers is gone, or {} is damaged", size.display());
        crate::ErrorKind::Storage.because(cause)
    }

    pub fn claim(&self, layers: &[LayerId]) -> Vec<Claim> {
        let mut claims = lock(&self.claims);
        claims.retain(|_, claim| claim.strong_count() > 0);
        let claim = |layer| {
            let known = claims.entry(self.home(layer)).or_default();
            let claim = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&claim);
            claim
        };
        layers.iter().map(claim).collect()
    }

    /// Unpacks `layer` from `blob` unless it is here. The caller has claimed it and those below.
    pub fn ensure(
        &self,
        layer: &LayerId,
        below: &[LayerId],
        blob: impl Read,
    ) -> Result<(), ImageError> {
        if self.size(layer).is_some() {
            return Ok(());
        }
        let staging = tempfile::tempdir_in(&self.tmp).map_err(on_disk(&self.tmp))?;
        let mut hasher = Hasher::like(&layer.diff);
        let tar = Hashing(stream::decompress(blob).map_err(ImageError::unpacking)?, &mut hasher);
        let size = unpack::unpack(tar, &staging.path().join("fs"), self.paths(below))?;
        hasher.verify(&layer.diff)?;

        let home = self.home(layer);
        let publish = || {
            fs::write(staging.path().join("size"), size.to_string())?;
            // One flush of the file system costs far less than one for each of thousands of files.
            rustix::fs::syncfs(File::open(staging.path())?)?;
            match fs::rename(staging.path(), &home) {
                // A load ran beside a pull, and the other one finished first.
                Err(_) if recorded_size(&home).is_some() => {}
                // It is damaged. A task may still run on it, so its files are left to a sweep.
                Err(_) if home.exists() => {
                    fs::rename(&home, place_beside(&home))?;
                    fs::rename(staging.path(), &home)?;
                }
                result => result?,
            }
            File::open(&self.dir)?.sync_all()
        };
        publish().map_err(on_disk(&home))
    }

    /// Not in a folder made for it, which a full disk has no block for.
    fn new_bin(&self) -> PathBuf {
        self.tmp.join(format!("swept-{}", self.swept.fetch_add(1, Ordering::Relaxed)))
    }

    /// Takes out each layer that is neither `used`, claimed nor mounted.
    pub fn sweep<'a>(&self, used: impl Iterator<Item = &'a LayerId>) -> Result<Swept, ImageError> {
        let used: BTreeSet<PathBuf> = used.map(|layer| self.home(layer)).collect();
        let sweep = || -> io::Result<Swept> {
            let mut swept = Swept { bins: Vec::new(), bytes: 0 };
            let entries = fs::read_dir(&self.dir)?.collect::<io::Result<Vec<_>>>()?;
            let mounted = self.mounted.get().map(|list| list()).transpose()?;
            let mounted = BTreeSet::from_iter(mounted.unwrap_or_default());
            for entry in entries {
                let home = entry.path();
                // A task knows a replaced layer by the path that it had.
                let is_mounted = mounted.contains(&home.with_extension("").join("fs"));
                let claims = lock(&self.claims);
                let claimed = claims.get(&home).is_some_and(|claim| claim.strong_count() > 0);
                if !claimed && !is_mounted && !used.contains(&home) {
                    swept.bytes += recorded_size(&home).unwrap_or(0);
                    let bin = self.new_bin();
                    fs::rename(&home, &bin)?;
                    swept.bins.push(bin);
                }
            }
            File::open(&self.dir)?.sync_all()?;
            Ok(swept)
        };
        sweep().map_err(on_disk(&self.dir))
    }
}

/// Layers that are out of the store. Deleting them is slow, and needs no lock.
pub struct Swept {
    bins: Vec<PathBuf>,
    bytes: u64,
}

impl Swept {
    pub fn delete(self) -> Result<u64, ImageError> {
        self.bins.iter().try_for_each(|bin| fs::remove_dir_all(bin).map_err(on_disk(bin)))?;
        Ok(self.bytes)
    }
}

fn place_beside(home: &Path) -> PathBuf {
    let mut number = 1_u32;
    while home.with_extension(number.to_string()).exists() {
        number += 1;
    }
    home.with_extension(number.to_string())
}

fn recorded_size(home: &Path) -> Option<u64> {
    fs::read_to_string(home.join("size")).ok()?.parse().ok()
}
