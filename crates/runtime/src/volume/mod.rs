//! Named volumes: directories that outlive tasks, or file systems mounted while tasks use them.
//!
//! Invariant: a volume goes only when someone asks and no task uses it, and its
//! removal never reaches into a file system that its options name.

mod archive;
mod import;
mod options;
mod unpack;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use muster_disk::Syntax;
use muster_model::{Labels, id::TaskId, name::VolumeName, spec::VolumeSource, time::Timestamp};
use serde::{Deserialize, Serialize};

pub(crate) use self::options::split_options;
use self::unpack::Fidelity;
pub use self::{archive::pack, import::Imported};
use crate::{
    error::{Doing, Result, RuntimeError},
    host::is_mount_point,
    layout::{absent_is_none, remove_tree},
    record,
};

/// Marks a copy that was cut short, which is done again and not taken for the user's data.
const FILLING: &str = "filling";
const SETTINGS: &str = "volume.json";
/// Starts the name of a volume's folder while its files are deleted. No volume's name does so.
const REMOVED: &str = ".removed-";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeInfo {
    pub name: VolumeName,
    pub driver: String,
    /// Where its files are on the node.
    pub path: PathBuf,
    /// The `type` of its options, if it is a mounted file system. The other options may hold a password.
    pub file_system: Option<String>,
    pub labels: Labels,
    pub created: Timestamp,
    /// How many tasks use it.
    pub tasks: usize,
}

/// Stored beside a volume's data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Settings {
    options: BTreeMap<String, String>,
    labels: Labels,
    created: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum User {
    Task(TaskId),
    Export,
}

/// Every call blocks.
pub struct Volumes {
    dir: PathBuf,
    users: Mutex<BTreeMap<VolumeName, Vec<User>>>,
}

impl Volumes {
    pub(crate) fn new(dir: PathBuf) -> Self {
        Self { dir, users: Mutex::default() }
    }

    pub fn list(&self) -> Result<Vec<VolumeInfo>> {
        let describe = |name: VolumeName| {
            let dir = self.dir_of(&name);
            let settings = read_settings(&dir)?.unwrap_or_default();
            let tasks = self
                .users()
                .get(&name)
                .map_or(0, |users| users.iter().filter(|user| **user != User::Export).count());
            Ok(VolumeInfo {
                name,
                driver: VolumeSource::LOCAL_DRIVER.to_owned(),
                path: data_dir(&dir),
                file_system: settings.options.get("type").cloned(),
                labels: settings.labels,
                created: settings.created,
                tasks,
            })
        };
        self.names()?.into_iter().map(describe).collect()
    }

    /// Where the volume's files are, if it exists.
    pub fn path(&self, name: &VolumeName) -> PathBuf {
        data_dir(&self.dir_of(name))
    }

    pub fn remove(&self, name: &VolumeName) -> Result<()> {
        let dir = self.existing(name)?;
        self.remove_locked(&dir, &self.lock_unused(name)?)
    }

    fn remove_locked(&self, dir: &Path, lock: &File) -> Result<()> {
        options::unmount(&data_dir(dir))?;
        // It goes in one step, so that a crash leaves no volume with half of its files.
        let take_out = || {
            let bin = self.dir.join(format!("{REMOVED}{}", lock.metadata()?.ino()));
            match fs::rename(dir, &bin) {
                Err(cause) if cause.kind() == io::ErrorKind::StorageFull => Ok(dir.to_owned()),
                moved => moved.and_then(|()| muster_disk::sync_name(dir)).map(|()| bin),
            }
        };
        remove_tree(&take_out().doing_with(|| format!("remove {}", dir.display()))?)
    }

    /// Deletes what a crash has left of removed and half-imported volumes. What stays costs only space.
    pub(crate) fn finish_removals(&self) {
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(REMOVED.as_bytes())
                || import::was_cut_short(&entry.path())
            {
                drop(remove_tree(&entry.path()));
            }
        }
    }

    /// Writes the volume's files as a tar archive.
    pub fn export(&self, name: &VolumeName, out: impl Write + Send) -> Result<()> {
        let dir = self.existing(name)?;
        let exported = self.open(name, User::Export, &VolumeSource::default()).and_then(|()| {
            File::open(data_dir(&dir))
                .and_then(|data| archive::pack(&data, out))
                .doing_with(|| format!("export volume {name}"))
        });
        exported.and(self.close(name, User::Export))
    }

    /// Makes the volume ready for a task, and keeps it so until `release`. Returns where it is.
    pub fn acquire(
        &self,
        task: TaskId,
        name: &VolumeName,
        source: &VolumeSource,
    ) -> Result<PathBuf> {
        if source.external {
            self.existing(name)?;
        }
        self.open(name, User::Task(task), source).map(|()| data_dir(&self.dir_of(name)))
    }

    /// Whether `fill` would do anything to a volume that was acquired.
    pub fn wants_filling(&self, name: &VolumeName) -> bool {
        wants_filling(&self.dir_of(name)).unwrap_or(true)
    }

    /// Gives an acquired volume, if it is empty, the files of a tar archive.
    pub fn fill(&self, name: &VolumeName, archive: impl Read + Send) -> Result<()> {
        fill_by(&self.dir_of(name), |data| archive::unpack(archive, data, Fidelity::AsAllowed))
            .doing_with(|| format!("fill volume {name} from the image"))
    }

    /// Notes that a task which an earlier agent started uses the volume.
    pub fn adopt(&self, task: TaskId, name: &VolumeName) {
        self.add_user(name, User::Task(task));
    }

    pub fn release(&self, task: TaskId) -> Result<()> {
        let user = User::Task(task);
        let used: Vec<_> = self
            .users()
            .iter()
            .filter(|(_, users)| users.contains(&user))
            .map(|(name, _)| name.clone())
            .collect();
        used.iter().try_for_each(|name| self.close(name, user))
    }

    pub(crate) fn unmount_all(&self) -> Result<()> {
        self.names()?.iter().try_for_each(|name| options::unmount(&data_dir(&self.dir_of(name))))
    }

    fn open(&self, name: &VolumeName, user: User, source: &VolumeSource) -> Result<()> {
        self.add_user(name, user);
        let _lock = lock(&self.dir_of(name))?;
        self.ready(name, source)
    }

    fn close(&self, name: &VolumeName, user: User) -> Result<()> {
        let mut all = self.users();
        let users = all.entry(name.clone()).or_default();
        users.iter().position(|other| *other == user).map(|position| users.swap_remove(position));
        if !users.is_empty() {
            return Ok(());
        }
        all.remove(name);
        drop(all);
        let data = data_dir(&self.dir_of(name));
        if !is_mount_point(&data) {
            return Ok(());
        }
        match self.lock_unused(name) {
            Err(RuntimeError::VolumeInUse(_)) => Ok(()),
            lock => lock.and_then(|_lock| options::unmount(&data)),
        }
    }

    /// Creates and mounts the volume. The caller holds its lock.
    fn ready(&self, name: &VolumeName, source: &VolumeSource) -> Result<()> {
        let dir = self.dir_of(name);
        let stored = read_settings(&dir)?;
        let mut settings = stored.clone().unwrap_or_else(|| Settings {
            labels: source.labels.clone(),
            created: record::now(),
            ..Settings::default()
        });
        // Options that are given always count, so that data meant for a server never lands on the local disk.
        if !source.driver_opts.is_empty() && source.driver_opts != settings.options {
            if stored.is_some() && self.users().get(name).is_some_and(|users| users.len() > 1) {
                let advice = "scale its services to 0 first, or give the volume a new name";
                return Err(RuntimeError::Invalid(format!(
                    "volume {name} is in use with other driver_opts: {advice}"
                )));
            }
            options::unmount(&data_dir(&dir))?;
            settings.options = source.driver_opts.clone();
        }
        let data = create_data_dir(&dir)?;
        if stored.as_ref() != Some(&settings) {
            write_settings(&dir, &settings).doing_with(|| format!("create volume {name}"))?;
        }
        if settings.options.is_empty() || is_mount_point(&data) {
            return Ok(());
        }
        options::mount(name, &settings.options, &data)
    }

    fn add_user(&self, name: &VolumeName, user: User) {
        let mut all = self.users();
        let users = all.entry(name.clone()).or_default();
        if user == User::Export || !users.contains(&user) {
            users.push(user);
        }
    }

    fn lock_unused(&self, name: &VolumeName) -> Result<File> {
        let lock = lock(&self.dir_of(name))?;
        if self.users().contains_key(name) {
            Err(RuntimeError::VolumeInUse(name.clone()))
        } else {
            Ok(lock)
        }
    }

    fn users(&self) -> MutexGuard<'_, BTreeMap<VolumeName, Vec<User>>> {
        self.users.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn dir_of(&self, name: &VolumeName) -> PathBuf {
        self.dir.join(name.as_str())
    }

    fn existing(&self, name: &VolumeName) -> Result<PathBuf> {
        Some(self.dir_of(name))
            .filter(|dir| dir.is_dir())
            .ok_or_else(|| RuntimeError::NoVolume(name.clone()))
    }

    fn names(&self) -> Result<Vec<VolumeName>> {
        let entries = absent_is_none(fs::read_dir(&self.dir))
            .doing("list the volumes")?
            .into_iter()
            .flatten()
            .flatten();
        let mut names: Vec<VolumeName> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        names.sort();
        Ok(names)
    }
}

/// The volume's name, once its driver is known to be here; `None` if it is anonymous.
pub(crate) fn volume_name(source: &VolumeSource) -> Result<Option<VolumeName>> {
    if source.driver() != VolumeSource::LOCAL_DRIVER {
        return Err(RuntimeError::NoVolumeDriver(source.driver().to_owned()));
    }
    if source.name.is_none() && !source.driver_opts.is_empty() {
        return Err(RuntimeError::Invalid("a volume with driver_opts needs a name".into()));
    }
    source.name.as_deref().map(str::parse).transpose().doing("use the volume")
}

pub(crate) fn data_dir(dir: &Path) -> PathBuf {
    dir.join("_data")
}

pub(crate) fn create_data_dir(dir: &Path) -> Result<PathBuf> {
    let data = data_dir(dir);
    crate::layout::create_public_dir(&data).map(|()| data)
}

/// Gives an empty volume the files, owner and mode of a directory of the image.
pub(crate) fn fill(dir: &Path, from: &File) -> io::Result<()> {
    fill_by(dir, |data| archive::copy(from, data))
}

fn fill_by(dir: &Path, copy: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let lock = File::open(dir)?;
    lock.lock()?;
    if !wants_filling(dir)? {
        return Ok(());
    }
    let (mark, data) = (dir.join(FILLING), File::open(data_dir(dir))?);
    fs::write(&mark, "")?;
    // An anonymous volume has no settings, and is of no use after a power cut.
    if !dir.join(SETTINGS).exists() {
        return copy(&data).and_then(|()| fs::remove_file(mark));
    }
    muster_disk::sync_name(&mark)?;
    copy(&data)?;
    // One that stays empty is filled at every start, which need not wait for all of the disk.
    if is_empty(dir)? {
        data.sync_all()?
    } else {
        rustix::fs::syncfs(&data)?
    }
    muster_disk::remove(&mark)
}

fn wants_filling(dir: &Path) -> io::Result<bool> {
    Ok(dir.join(FILLING).exists() || is_empty(dir)?)
}

fn is_empty(dir: &Path) -> io::Result<bool> {
    Ok(fs::read_dir(data_dir(dir))?.next().is_none())
}

/// Excludes other threads and processes from creating, mounting, filling or removing the volume.
fn lock(dir: &Path) -> Result<File> {
    let lock = fs::create_dir_all(dir).and_then(|()| File::open(dir));
    lock.and_then(|lock| lock.lock().map(|()| lock))
        .doing_with(|| format!("open {}", dir.display()))
}

fn read_settings(dir: &Path) -> Result<Option<Settings>> {
    let path = dir.join(SETTINGS);
    let read = || {
        let json = fs::read(&path)?;
        Syntax::Json.check(&json)?;
        Ok(serde_json::from_slice(&json)?)
    };
    absent_is_none(read()).doing_with(|| format!("read {}", path.display()))
}

fn write_settings(dir: &Path, settings: &Settings) -> io::Result<()> {
    // What a task syncs in the volume is safe only once the folders above it are.
    dir.ancestors().take(2).try_for_each(muster_disk::sync_name)?;
    let json = Syntax::Json.stamp(&serde_json::to_string(settings)?);
    muster_disk::replace(&dir.join(SETTINGS), json.as_bytes())
}
