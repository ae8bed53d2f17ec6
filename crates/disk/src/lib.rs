//! Changes to files and folders that outlast a power cut. Every call blocks.
//!
//! Invariant: what a call has done is on the disk when it returns, the name in its folder
//! included. Syncing a file does not sync its name.

mod checksum;

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

pub use checksum::Syntax;

/// Replaces a file wholly or not at all, for its owner alone.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // One fixed name, so that a crash leaves no copy of a key that outlasts the next write.
    let draft = path.with_added_extension("new");
    unlink(&draft)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(&draft, path)?;
    sync_name(path)
}

/// Removes a file, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    if unlink(path)? { sync_name(path) } else { Ok(()) }
}

/// Makes a folder and those above it, as far as they are missing.
pub fn create_dir(path: &Path, mode: u32) -> io::Result<()> {
    let is_missing = |dir: &&Path| !dir.as_os_str().is_empty() && !dir.is_dir();
    let missing = Vec::from_iter(path.ancestors().take_while(is_missing));
    DirBuilder::new().recursive(true).mode(mode).create(path)?;
    missing.into_iter().try_for_each(sync_name)
}

/// Makes it last that `path` exists or does not, and so for every other name in its folder.
pub fn sync_name(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}

/// Says whether the file was there.
fn unlink(path: &Path) -> io::Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_draft_that_a_crash_left_lends_the_file_neither_its_bytes_nor_its_mode() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a/b/key");
        create_dir(path.parent().unwrap(), 0o700).unwrap();
        fs::write(dir.path().join("a/b/key.new"), "a longer text").unwrap();
        replace(&path, b"short").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"short");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        for _ in 0..2 {
            remove(&path).unwrap();
            assert_eq!(fs::read_dir(dir.path().join("a/b")).unwrap().count(), 0);
        }
    }
}
