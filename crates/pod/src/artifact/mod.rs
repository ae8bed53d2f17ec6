//! Gets a launchable's archive, verifies it and unpacks it.
//!
//! Invariant: an archive is not even unpacked before its signature is checked, and its files reach
//! their place only once they match their digest. An install counts as done only on the node's own
//! receipt, which says where it came from, whose it is and how it was checked.

mod cache;
mod digest;
mod error;
mod fetch;
mod links;
mod location;
mod proof;
mod registry;
mod shelf;
#[cfg(test)]
mod tests;
mod unpack;

use std::{
    fs::File,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::{
    pod::{ArtifactSource, LaunchableKind},
    quantity::Bytes,
};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, OwnedMutexGuard};

use self::{
    cache::Cache,
    digest::Digests,
    error::Fault,
    fetch::Fetcher,
    proof::Proofs,
    registry::Files,
    shelf::Slot,
    unpack::{Terms, unpack},
};
pub use self::{
    error::ArtifactError,
    location::install_name,
    shelf::{INSTALLS_BYTES_DEFAULT, prune_installs},
};
use crate::Clearance;

pub const UNPACKED_MAX_DEFAULT: Bytes = Bytes::mib(2048);

/// Launchables share this many locks, which also bounds how many are unpacked at once.
const LOCKS: u64 = 13;

#[derive(Clone, Debug, Default)]
pub struct ArtifactSettings {
    /// For a manifest that names none.
    pub registry: Option<String>,
    /// The limit on an archive, packed or unpacked.
    pub unpacked_max: Option<Bytes>,
    /// Folders that hold a server's CA and a client's certificate, as for an image registry.
    pub cert_dirs: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

pub struct Artifacts {
    cache: Cache,
    fetcher: Fetcher,
    registry: Option<String>,
    limit: Bytes,
    locks: [Arc<Mutex<()>>; LOCKS as usize],
}

/// One install, from the moment that its archive is wanted.
struct Job {
    slot: Slot,
    terms: Terms,
    digests: Option<Digests>,
    /// What its receipt says, apart from which directory it is for.
    origin: String,
}

impl Artifacts {
    pub fn open(cache_dir: PathBuf, settings: ArtifactSettings) -> Result<Self, ArtifactError> {
        let cache = Cache::open(&cache_dir);
        Ok(Self {
            cache: cache.map_err(|cause| ArtifactError::from(cause).within(cache_dir.display()))?,
            fetcher: Fetcher { cert_dirs: settings.cert_dirs },
            registry: settings.registry,
            limit: settings.unpacked_max.unwrap_or(UNPACKED_MAX_DEFAULT),
            locks: Default::default(),
        })
    }

    /// Makes `into`, whose parent must exist, the launchable's verified files. If it is that
    /// already, only its digest is checked again. Safe to repeat and to cancel.
    pub async fn install(
        &self,
        clearance: &Clearance,
        launchable: &str,
        into: &Path,
        owner: Owner,
        say: &(dyn Fn(String) + Sync),
    ) -> Result<(), ArtifactError> {
        let installed = Box::pin(self.ensure(clearance, launchable, into, owner, say)).await;
        installed.map_err(|error| error.within(format_args!("launchable {launchable}")))
    }

    async fn ensure(
        &self,
        clearance: &Clearance,
        id: &str,
        into: &Path,
        owner: Owner,
        say: &(dyn Fn(String) + Sync),
    ) -> Result<(), ArtifactError> {
        let manifest = &clearance.manifest;
        let found = manifest.launchables.iter().find(|(name, _)| name.as_str() == id);
        let found = found.and_then(|(_, launchable)| Some((launchable, launchable.artifact()?)));
        let (launchable, source) =
            found.ok_or_else(|| Fault::Unfit.because("it has no artifact"))?;
        let registry = manifest.artifact_registry.as_ref().or(self.registry.as_ref());
        let name = match source {
            ArtifactSource::Location(location) => location.clone(),
            ArtifactSource::Version(it) => {
                serde_json::json!([registry, manifest.id, it.artifact_name, it.id, it.tags])
                    .to_string()
            }
        };
        let proofs = Proofs { fetcher: &self.fetcher, clearance };
        let is_bundle = matches!(launchable.kind, LaunchableKind::Opencontainer(_));
        let (Owner { uid, gid }, check) = (owner, clearance.artifact_check);
        let job = Arc::new(Job {
            slot: Slot::open(into)?,
            terms: Terms { owner, limit: self.limit, is_bundle },
            digests: proofs.digests(launchable).await?,
            origin: format!("{uid}:{gid} {check} {is_bundle} {name}"),
        });
        let (held, cache) = (job.clone(), self.cache.clone());
        if blocking(move || held.is_done(&cache)).await? {
            return Ok(());
        }

        let files = match (source, registry) {
            (ArtifactSource::Location(location), _) => Files::beside(location.parse()?),
            (ArtifactSource::Version(version), Some(registry)) => {
                Files::discover(&self.fetcher, registry, manifest.id.as_str(), version).await?
            }
            (ArtifactSource::Version(_), None) => {
                return Err(Fault::Unfit.because(
                    "it gives a version, so it needs `artifact_registry` or the node's --artifact-registry",
                ));
            }
        };
        let is_lasting = location::version(source).is_some();
        if let Some(archive) = self.cache.archive(&name).filter(|_| is_lasting)
            && self.put_in(&job, &archive, &files, &proofs).await.is_ok()
        {
            return Ok(());
        }
        say(format!("fetching {}", files.archive));
        let download = self.cache.download()?;
        let mut out = tokio::fs::File::from_std(download.as_file().try_clone()?);
        let progress = |bytes| say(format!("fetching {}: {bytes} so far", files.archive));
        self.fetcher.copy(&files.archive, &mut out, self.limit, &progress).await?;
        say(format!("unpacking {}", files.archive));
        self.put_in(&job, download.as_file(), &files, &proofs).await?;
        if is_lasting {
            let cache = self.cache.clone();
            // The install is whole, whether or not there is room for this.
            let _ = blocking(move || Ok(cache.keep(&name, download)?)).await;
        }
        Ok(())
    }

    async fn put_in(
        &self,
        job: &Arc<Job>,
        archive: &File,
        files: &Files,
        proofs: &Proofs<'_>,
    ) -> Result<(), ArtifactError> {
        proofs.check_archive(archive, files).await?;
        let turn = self.turn(&job.slot).await?;
        let (job, archive, cache) = (job.clone(), archive.try_clone()?, self.cache.clone());
        let done = blocking(move || {
            // Held here, since the work goes on if its caller is cancelled.
            let _turn = turn;
            if job.is_done(&cache)? { Ok(()) } else { job.carry_out(&archive, &cache) }
        });
        done.await.map_err(|error| error.within(format_args!("{} is refused", files.archive)))
    }

    async fn turn(&self, slot: &Slot) -> Result<OwnedMutexGuard<()>, ArtifactError> {
        let lock = self.locks.get((slot.shelf_id()? % LOCKS) as usize).cloned();
        Ok(lock.unwrap_or_default().lock_owned().await)
    }
}

impl Job {
    fn is_done(&self, cache: &Cache) -> Result<bool, ArtifactError> {
        let Some(install) = self.slot.occupant() else { return Ok(false) };
        if !cache.has_receipt(&self.receipt(&install)?) {
            return Ok(false);
        }
        let checked = self.digests.iter().try_for_each(|digests| digests.check(&install));
        let subject = "it is installed already (new content needs a new version or location)";
        checked.map(|()| true).map_err(|error| error.within(subject))
    }

    fn carry_out(&self, archive: &File, cache: &Cache) -> Result<(), ArtifactError> {
        self.slot.fill(|root| {
            unpack(archive, root, self.terms)?;
            let tree = File::open(root)?;
            self.digests.iter().try_for_each(|digests| digests.check(&tree))?;
            // Before the tree is in place, so that a crash never leaves it there without one.
            Ok(cache.give_receipt(&self.receipt(&tree)?, &self.slot.site_of(&tree)?)?)
        })
    }

    /// An inode's number is used again, and with its time of birth it is not.
    fn receipt(&self, install: &File) -> Result<String, ArtifactError> {
        let found = install.metadata()?;
        Ok(format!("{} {:?} {}", found.ino(), found.created().ok(), self.origin))
    }
}

/// Runs disk work off the async threads. It runs to its end even if the caller goes away.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ArtifactError> + Send + 'static,
) -> Result<T, ArtifactError> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Fault::Passing.because(cause))?
}

fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
