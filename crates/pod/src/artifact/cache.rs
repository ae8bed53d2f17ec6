//! What a node keeps of artifacts apart from their installs: recent archives, and receipts.
//!
//! Invariant: any of it can be lost at the price of a download, and an archive from here is
//! checked like one from a server.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use tempfile::NamedTempFile;

use super::{sha256, shelf::Site};

const ARCHIVES_BYTES_MAX: u64 = 1 << 30;

#[derive(Clone)]
pub struct Cache {
    archives: PathBuf,
    receipts: PathBuf,
    downloads: PathBuf,
}

impl Cache {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let [archives, receipts, downloads] =
            ["archives", "receipts", "downloads"].map(|name| dir.join(name));
        if downloads.exists() {
            fs::remove_dir_all(&downloads)?;
        }
        for dir in [&archives, &receipts, &downloads] {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        }
        Ok(Self { archives, receipts, downloads })
    }

    /// It is deleted when it is dropped, unless it is kept.
    pub fn download(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(&self.downloads)
    }

    pub fn archive(&self, name: &str) -> Option<File> {
        used(&self.archives.join(sha256(name.as_bytes())))
    }

    pub fn keep(&self, name: &str, download: NamedTempFile) -> io::Result<()> {
        if download.as_file().metadata()?.len() <= ARCHIVES_BYTES_MAX {
            // A power cut must not leave half of it under the name.
            download.as_file().sync_data()?;
            download.persist(self.archives.join(sha256(name.as_bytes())))?;
        }
        prune(&self.archives, ARCHIVES_BYTES_MAX)
    }

    /// Whether an install was made on exactly these terms.
    pub fn has_receipt(&self, terms: &str) -> bool {
        self.receipts.join(sha256(terms.as_bytes())).exists()
    }

    /// Also drops the receipts of installs that are gone.
    pub fn give_receipt(&self, terms: &str, site: &Site) -> io::Result<()> {
        let mut receipt = self.download()?;
        receipt.write_all(&site.to_bytes())?;
        receipt.as_file().sync_data()?;
        receipt.persist(self.receipts.join(sha256(terms.as_bytes())))?;
        File::open(&self.receipts)?.sync_all()?;
        for path in fs::read_dir(&self.receipts)?.flatten().map(|entry| entry.path()) {
            let Ok(bytes) = fs::read(&path) else { continue };
            if !Site::from_bytes(&bytes).is_some_and(|site| site.is_occupied()) {
                remove(&path)?;
            }
        }
        Ok(())
    }
}

fn used(path: &Path) -> Option<File> {
    let file = File::open(path).ok()?;
    // At worst it is pruned out of turn.
    let _ = file.set_modified(SystemTime::now());
    Some(file)
}

/// Removes the files that were used least recently.
fn prune(dir: &Path, bytes_max: u64) -> io::Result<()> {
    let entries = fs::read_dir(dir)?.flatten().filter_map(|entry| {
        let found = entry.metadata().ok()?;
        Some((found.modified().ok()?, found.len().max(1), entry.path()))
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort();
    let mut room = Some(bytes_max);
    for (_, bytes, path) in entries.into_iter().rev() {
        room = room.and_then(|room| room.checked_sub(bytes));
        if room.is_none() {
            remove(&path)?;
        }
    }
    Ok(())
}

/// Another install may be doing the same.
fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn what_was_used_least_recently_is_pruned_first() {
        let dir = tempfile::tempdir().unwrap();
        for (name, age) in [("a", 30), ("b", 20), ("c", 10)] {
            fs::write(dir.path().join(name), [0; 100]).unwrap();
            let written = SystemTime::now() - Duration::from_secs(age);
            File::open(dir.path().join(name)).unwrap().set_modified(written).unwrap();
        }
        used(&dir.path().join("a")).unwrap();
        prune(dir.path(), 299).unwrap();
        assert_eq!(["a", "b", "c"].map(|name| dir.path().join(name).exists()), [true, false, true]);
    }
}
