//! Takes a tar archive into a volume.
//!
//! Invariant: a volume that an import makes has all of the archive, or is gone again.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use muster_model::{name::VolumeName, spec::VolumeSource};

use super::{FILLING, Fidelity, Volumes, archive, data_dir, options};
use crate::{
    error::{Doing, Result},
    layout::{absent_is_none, create_public_dir},
};

/// Where a new volume's files gather, until they all become its data in one step.
const INCOMING: &str = "incoming";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Imported {
    AsNew,
    IntoExisting,
}

impl Volumes {
    /// Adds a tar archive's files to the volume, which is created if need be.
    pub fn import(&self, name: &VolumeName, archive: impl Read + Send) -> Result<Imported> {
        let dir = self.dir_of(name);
        let lock = self.lock_unused(name)?;
        if data_dir(&dir).exists() {
            return self.unpack(name, &data_dir(&dir), archive).map(|()| Imported::IntoExisting);
        }
        let incoming = dir.join(INCOMING);
        let made =
            create_public_dir(&incoming).and_then(|()| self.unpack(name, &incoming, archive));
        if made.is_err() {
            // What stays goes at the next start.
            drop(self.remove_locked(&dir, &lock));
        }
        made.map(|()| Imported::AsNew)
    }

    fn unpack(&self, name: &VolumeName, target: &Path, archive: impl Read + Send) -> Result<()> {
        let dir = self.dir_of(name);
        self.ready(name, &VolumeSource::default())?;
        let unpack = || {
            let files = File::open(target)?;
            archive::unpack(archive, &files, Fidelity::Exact)?;
            rustix::fs::syncfs(&files)?;
            if target != data_dir(&dir) {
                fs::rename(target, data_dir(&dir))?;
            }
            // The files are the user's now, and a fill that was cut short must not go over them.
            absent_is_none(fs::remove_file(dir.join(FILLING)))?;
            File::open(&dir)?.sync_all()
        };
        let unpacked = unpack().doing_with(|| format!("import into volume {name}"));
        unpacked.and(options::unmount(&data_dir(&dir)))
    }
}

/// Whether a crash left the volume in `dir` with a part of its first archive, and nothing else.
pub(super) fn was_cut_short(dir: &Path) -> bool {
    let data = absent_is_none(fs::read_dir(data_dir(dir)));
    dir.join(INCOMING).exists()
        && data.is_ok_and(|entries| entries.is_none_or(|mut it| it.next().is_none()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive() -> Vec<u8> {
        let (dir, mut archive) = (tempfile::tempdir().unwrap(), Vec::new());
        fs::write(dir.path().join("file"), [7; 5000]).unwrap();
        archive::pack(&File::open(dir.path()).unwrap(), &mut archive).unwrap();
        archive
    }

    #[test]
    fn an_archive_that_breaks_off_makes_no_volume_and_removes_none() {
        let (dir, whole) = (tempfile::tempdir().unwrap(), archive());
        let (volumes, name) = (Volumes::new(dir.path().to_owned()), "a".parse().unwrap());
        let part = &whole[..whole.len() - 3000];
        assert!(volumes.import(&name, part).is_err());
        assert_eq!(volumes.list().unwrap(), []);
        assert_eq!(volumes.import(&name, &whole[..]).unwrap(), Imported::AsNew);
        assert!(volumes.import(&name, part).is_err());
        assert_eq!(volumes.import(&name, &whole[..]).unwrap(), Imported::IntoExisting);
    }

    #[test]
    fn a_first_import_that_a_crash_cut_short_is_gone_at_the_next_start() {
        let dir = tempfile::tempdir().unwrap();
        for name in ["cut", "used"] {
            fs::create_dir_all(data_dir(&dir.path().join(name))).unwrap();
            fs::create_dir_all(dir.path().join(name).join(INCOMING).join("part")).unwrap();
        }
        fs::write(data_dir(&dir.path().join("used")).join("file"), "kept").unwrap();
        let volumes = Volumes::new(dir.path().to_owned());
        volumes.finish_removals();
        let left = volumes.list().unwrap().into_iter().map(|it| it.name.to_string());
        assert_eq!(Vec::from_iter(left), ["used"]);
    }
}
