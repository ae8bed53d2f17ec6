//! The files that make a unit known to systemd, and the record of which those are.
//!
//! Invariant: a file is on record, on the disk, before it exists, and none is ever overwritten.
//! Secrets are written only to the node's tmpfs.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_disk::Syntax;
use muster_model::{
    content::Payload,
    id::TaskId,
    time::Timestamp,
    unit::{UnitFile, UnitHash, UnitName, UnitState},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    UnitError,
    error::{Doing, Result},
    install::Install,
    now,
    seen::Rest,
};

/// Where systemd finds the units of this boot.
pub(crate) const SYSTEMD_DIR: &str = "/run/systemd/system";

const RECORDS: &str = "unit-tasks";
/// Of the records of units that systemd may have. On the tmpfs, they last as long as that does.
const COPIES: &str = "run/unit-records";
const PROGRESS: &str = "run/unit-tasks";

const DROP_IN: &str = "50-muster-credentials.conf";

#[derive(Clone, Debug)]
pub struct Places {
    /// Absolute. Its `run` is a tmpfs.
    pub data_dir: PathBuf,
    /// Absolute. Without it, units' files go to that tmpfs.
    pub units_dir: Option<PathBuf>,
}

/// What one task is to load.
#[derive(Clone, Debug)]
pub struct Unit {
    pub name: UnitName,
    pub file: Arc<UnitFile>,
    /// By their names.
    pub credentials: Vec<(String, Payload)>,
}

/// On the disk, for as long as the task is remembered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub name: UnitName,
    pub hash: UnitHash,
    pub file: PathBuf,
    /// Below [`SYSTEMD_DIR`], from its `[Install]` section.
    pub links: Vec<PathBuf>,
    pub has_credentials: bool,
    /// The part of the unit's journal that is this task's begins here.
    pub from: Timestamp,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// Its files may exist.
    Written,
    /// It went with a reboot, or was never wholly loaded.
    Lost(Timestamp),
    Unloaded(Timestamp),
}

/// On the tmpfs, while systemd has the unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub loaded: Timestamp,
    /// The target that was last carried out.
    pub acted: Option<UnitState>,
    pub is_leaving: bool,
    pub rest: Option<Rest>,
    pub is_triggered: bool,
}

impl Unit {
    pub(crate) fn check_credentials(&self) -> Result {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        for (name, _) in &self.credentials {
            let flaw = if self.credentials_section().is_none() {
                "this type of unit runs no process"
            } else if name.trim_matches('.').is_empty() || !name.chars().all(is_plain) {
                "its name may hold only letters, digits and `_ . -`"
            } else {
                continue;
            };
            return Err(UnitError::Credential { name: name.clone(), flaw });
        }
        Ok(())
    }

    fn credentials_section(&self) -> Option<&'static str> {
        let sections = ["Service", "Socket", "Mount", "Swap"];
        sections.into_iter().find(|section| section.eq_ignore_ascii_case(self.name.suffix()))
    }
}

impl Record {
    /// Where systemd finds it.
    pub fn entry(&self) -> PathBuf {
        Path::new(SYSTEMD_DIR).join(self.name.as_str())
    }

    /// Whether a unit that systemd read from `fragment` is this one, or what is left of it.
    pub fn is_behind(&self, fragment: &str) -> bool {
        let (fragment, same) = (Path::new(fragment), |path: &Path| path.canonicalize().ok());
        fragment.as_os_str().is_empty()
            || same(fragment).is_none_or(|path| Some(path) == same(&self.file))
    }

    /// Every path that loading it makes, but for folders and secrets.
    pub fn paths(&self) -> Vec<PathBuf> {
        let links = self.links.iter().map(|link| Path::new(SYSTEMD_DIR).join(link));
        [self.file.clone(), self.entry()].into_iter().chain(links).chain(self.drop_in()).collect()
    }

    fn drop_in(&self) -> Option<PathBuf> {
        let path = Path::new(SYSTEMD_DIR).join(format!("{}.d/{DROP_IN}", self.name));
        self.has_credentials.then_some(path)
    }
}

impl Places {
    /// What loading `unit` would put on record.
    pub(crate) fn draft(&self, unit: &Unit, install: &Install) -> Record {
        let dir = self.units_dir.clone().unwrap_or_else(|| self.data_dir.join("run/units"));
        Record {
            name: unit.name.clone(),
            hash: unit.file.hash(),
            file: dir.join(unit.name.as_str()),
            links: install.links.clone(),
            has_credentials: !unit.credentials.is_empty(),
            from: now(),
            stage: Stage::Written,
        }
    }

    pub(crate) fn write_files(&self, id: TaskId, record: &Record, unit: &Unit) -> Result {
        self.save_record(id, record)?;
        create(&record.file, 0o644, unit.file.text().as_bytes())?;
        if let (Some(path), Some(section)) = (record.drop_in(), unit.credentials_section()) {
            let mut text = format!("[{section}]\n");
            for (name, data) in &unit.credentials {
                let secret = self.credentials(id).join(name);
                create(&secret, 0o400, data.as_bytes())?;
                let source = secret.to_str().filter(|path| !path.contains(char::is_control));
                let source = source.ok_or_else(|| UnitError::Credential {
                    name: name.clone(),
                    flaw: "the path of the data directory cannot stand in a unit file",
                })?;
                text += &format!("LoadCredential={name}:{}\n", source.replace('%', "%%"));
            }
            create(&path, 0o644, text.as_bytes())?;
        }
        // The units' folder may be systemd's own.
        if record.entry().canonicalize().ok() != record.file.canonicalize().ok() {
            link(&record.file, &record.entry())?;
        }
        let mut links = record.links.iter().map(|path| Path::new(SYSTEMD_DIR).join(path));
        links.try_for_each(|path| link(&record.entry(), &path))
    }

    /// Leaves whatever has taken the place of one of them. With `may_differ`, the unit's file is
    /// known to be ours, even if someone has edited it. One failure does not spare the rest.
    pub(crate) fn remove_files(&self, id: TaskId, record: &Record, may_differ: bool) -> Result {
        let mut outcome = Ok(());
        for path in record.paths().into_iter().rev() {
            let is_ours = match fs::read_link(&path) {
                Ok(target) => target == record.file || target == record.entry(),
                Err(_) if path == record.file => {
                    // A power cut can leave it empty.
                    let is_same =
                        |text: Vec<u8>| text.is_empty() || UnitHash::of(&text) == record.hash;
                    may_differ || fs::read(&path).is_ok_and(is_same)
                }
                Err(_) => Some(&path) == record.drop_in().as_ref(),
            };
            if is_ours {
                outcome =
                    outcome.and(absent_is_fine(fs::remove_file(&path)).doing("remove", &path));
            }
            if let Some(dir) = path.parent().filter(|it| it.parent() == Some(SYSTEMD_DIR.as_ref()))
            {
                // It fails unless the folder is empty.
                let _ = fs::remove_dir(dir);
            }
        }
        let secrets = self.credentials(id);
        outcome.and(absent_is_fine(fs::remove_dir_all(&secrets)).doing("remove", &secrets))
    }

    /// Every task that is on record, or was about to be.
    pub(crate) fn ids(&self) -> Result<BTreeSet<TaskId>> {
        let mut ids = BTreeSet::new();
        for dir in [RECORDS, COPIES].map(|dir| self.data_dir.join(dir)) {
            let entries = match fs::read_dir(&dir) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
            };
            let id =
                |entry: &fs::DirEntry| entry.path().file_stem()?.to_str()?.parse::<TaskId>().ok();
            ids.extend(entries.doing("list", &dir)?.iter().filter_map(id));
        }
        Ok(ids)
    }

    pub(crate) fn record(&self, id: TaskId) -> Result<Option<Record>> {
        read(&self.path(RECORDS, id))
    }

    /// Puts back a record that is damaged or gone from its copy. With no copy, systemd does not
    /// have the unit, and the task is forgotten.
    pub(crate) fn mended_record(&self, id: TaskId) -> Result<Option<Record>> {
        match self.record(id) {
            Ok(Some(record)) => return Ok(Some(record)),
            Ok(None) => {}
            Err(error) => tracing::warn!("a unit's record is damaged: {error}"),
        }
        let copy = read(&self.path(COPIES, id))?;
        let mended = copy.as_ref().map_or_else(|| self.forget(id), |it| self.save_record(id, it));
        // A full disk must not cost the unit its keeper.
        mended.unwrap_or_else(|error| tracing::warn!("{error}"));
        Ok(copy)
    }

    pub(crate) fn save_record(&self, id: TaskId, record: &Record) -> Result {
        replace(&self.path(RECORDS, id), record)?;
        match record.stage {
            Stage::Written => replace(&self.path(COPIES, id), record),
            Stage::Lost(_) | Stage::Unloaded(_) => remove(&self.path(COPIES, id)),
        }
    }

    pub(crate) fn forget(&self, id: TaskId) -> Result {
        remove(&self.path(COPIES, id)).and(remove(&self.path(RECORDS, id)))
    }

    pub(crate) fn progress(&self, id: TaskId) -> Result<Option<Progress>> {
        read(&self.path(PROGRESS, id))
    }

    pub(crate) fn save_progress(&self, id: TaskId, progress: Option<&Progress>) -> Result {
        let path = self.path(PROGRESS, id);
        match progress {
            Some(progress) => replace(&path, progress),
            None => remove(&path),
        }
    }

    fn path(&self, dir: &str, id: TaskId) -> PathBuf {
        self.data_dir.join(format!("{dir}/{id}"))
    }

    fn credentials(&self, id: TaskId) -> PathBuf {
        self.data_dir.join(format!("run/credentials/{id}"))
    }
}

fn create(path: &Path, mode: u32, bytes: &[u8]) -> Result {
    let write = || {
        make_parent(path, if mode & 0o044 == 0 { 0o700 } else { 0o755 })?;
        let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
        // systemd complains of a unit that not everyone may read, whatever our umask.
        let permitted = file.set_permissions(PermissionsExt::from_mode(mode));
        permitted.and_then(|()| file.write_all(bytes)).inspect_err(|_| _ = fs::remove_file(path))
    };
    write().doing("write", path)
}

fn link(target: &Path, path: &Path) -> Result {
    make_parent(path, 0o755).and_then(|()| symlink(target, path)).doing("make the link", path)
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = || {
        let json = fs::read(path)?;
        Syntax::Json.check(&json)?;
        io::Result::Ok(serde_json::from_slice(&json)?)
    };
    match read() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        value => value.doing("read", path),
    }
}

fn replace(path: &Path, value: &impl Serialize) -> Result {
    let write = || {
        muster_disk::create_dir(path.parent().unwrap_or(path), 0o700)?;
        muster_disk::replace(path, Syntax::Json.stamp(&serde_json::to_string(value)?).as_bytes())
    };
    write().doing("write", path)
}

/// Along with a draft that a crash may have left.
fn remove(path: &Path) -> Result {
    let paths = [path.with_added_extension("new"), path.to_owned()];
    paths.iter().try_for_each(|path| absent_is_fine(fs::remove_file(path)).doing("remove", path))
}

fn make_parent(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path.parent().unwrap_or(path))
}

fn absent_is_fine(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_record_is_mended_while_systemd_has_its_unit_and_forgotten_after_a_reboot() {
        let (dir, id) = (tempfile::tempdir().unwrap(), TaskId::from_bits(1));
        let places = Places { data_dir: dir.path().to_owned(), units_dir: None };
        let unit =
            Unit { name: "a.service".parse().unwrap(), file: Arc::default(), credentials: vec![] };
        let record = places.draft(&unit, &Install::of(&unit.name, &unit.file).unwrap());
        places.save_record(id, &record).unwrap();
        let path = places.path(RECORDS, id);
        for damage in [|path| fs::write(path, "{"), fs::remove_file::<&Path>] {
            damage(&path).unwrap();
            assert_eq!(places.ids().unwrap(), [id].into());
            assert_eq!(places.mended_record(id).unwrap().unwrap().name, unit.name);
            assert_eq!(places.record(id).unwrap().unwrap().from, record.from);
        }

        fs::remove_dir_all(dir.path().join("run")).unwrap();
        assert!(places.mended_record(id).unwrap().is_some(), "an intact one outlasts a reboot");
        let draft = path.with_added_extension("new");
        for path in [path, draft] {
            fs::write(path, "{").unwrap();
            assert_eq!(places.ids().unwrap(), [id].into());
            assert!(places.mended_record(id).unwrap().is_none());
            assert_eq!(places.ids().unwrap(), [].into());
        }
    }
}
