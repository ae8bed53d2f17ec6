//! The folder that an import writes to.
//!
//! Invariant: a file that holds something else is replaced only with `--force`, and that is
//! settled before any is written. Only their owner may read them, since settings hold passwords.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::cli::{failure::Failure, save};

#[derive(Debug, clap::Args)]
pub struct Folder {
    /// The folder to write to, which is made if need be
    #[arg(long, short, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// Replace files that hold something else
    #[arg(long)]
    force: bool,
}

impl Folder {
    pub fn path(&self, within: impl AsRef<Path>) -> PathBuf {
        self.output.join(within)
    }

    /// Each file's path is within the folder.
    pub fn write(&self, files: &[(PathBuf, Vec<u8>)]) -> Result<(), Failure> {
        let files = files.iter().map(|(path, bytes)| (self.path(path), bytes));
        let new: Vec<_> = files.filter(|(path, bytes)| !holds(path, bytes)).collect();
        let taken = new.iter().filter(|(path, _)| !self.force && path.symlink_metadata().is_ok());
        let taken: String = taken.map(|(path, _)| format!("  {}\n", path.display())).collect();
        if !taken.is_empty() {
            return Err(Failure::Usage(format!(
                "nothing was written, since these exist and hold something else:\n{taken}\
                 Name another folder with --output, or replace them with --force."
            )));
        }
        new.iter().try_for_each(|(path, bytes)| {
            self.put(path, bytes).map_err(|cause| Failure::unwritable(path, cause))
        })
    }

    fn put(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        make(&save::directory(path))?;
        if self.force { save::replace(path, bytes) } else { save::create(path, bytes) }
    }
}

pub fn make(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    let fits = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() == bytes.len() as u64);
    fits && fs::read(path).is_ok_and(|found| found == bytes)
}
