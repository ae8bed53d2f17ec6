//! Damages one file in a node's data directory, and can put it back.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Store,
    /// Who the node is, and what it was told to run.
    Node,
    /// Its records of tasks, and their logs.
    Tasks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// One bit in each page, since a page of the store may be free.
    Flip,
    Shorten,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    pub area: Area,
    pub harm: Harm,
    /// Picks among the files that are there.
    pub file: u32,
    /// Picks the bit or the length.
    pub place: u32,
}

pub struct Damaged {
    /// Within the data directory.
    pub file: PathBuf,
    intact: Vec<u8>,
}

const PAGE: usize = 4096;

impl Damage {
    /// `None` if the area has no file with anything in it.
    pub fn inflict(&self, data: &Path) -> io::Result<Option<Damaged>> {
        let roots: &[(&str, usize)] = match self.area {
            Area::Store => &[("store", 1)],
            Area::Node => &[("identity", 0), ("node.toml", 0), ("agent", 1)],
            Area::Tasks => &[("tasks", 2), ("unit-tasks", 1), ("pod-state", 2)],
        };
        // By root first, so that the many logs do not crowd out the few records.
        let mut groups =
            Vec::from_iter(roots.iter().map(|(it, depth)| files(&data.join(it), *depth)));
        groups.retain(|group| !group.is_empty());
        let Some(group) = (self.file as usize).checked_rem(groups.len()) else { return Ok(None) };
        let path = &groups[group][self.file as usize / groups.len() % groups[group].len()];

        let (intact, place) = (fs::read(path)?, self.place as usize);
        let file = File::options().write(true).open(path)?;
        match self.harm {
            Harm::Flip => {
                for at in (place / 8 % intact.len().min(PAGE)..intact.len()).step_by(PAGE) {
                    file.write_all_at(&[intact[at] ^ (1 << (place % 8))], at as u64)?;
                }
            }
            Harm::Shorten => file.set_len((place % intact.len()) as u64)?,
            Harm::Delete => fs::remove_file(path)?,
        }
        file.sync_all()?;
        Ok(Some(Damaged { file: path.strip_prefix(data).unwrap().to_owned(), intact }))
    }
}

impl Damaged {
    /// As an operator does from a backup.
    pub fn restore(&self, data: &Path) -> io::Result<()> {
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let mut file = options.open(data.join(&self.file))?;
        file.write_all(&self.intact)?;
        file.sync_all()
    }
}

/// Those that are not empty, in order, up to `depth` below `path`.
fn files(path: &Path, depth: usize) -> Vec<PathBuf> {
    match fs::symlink_metadata(path) {
        Ok(it) if it.is_file() && it.len() > 0 => vec![path.to_owned()],
        Ok(it) if it.is_dir() && depth > 0 => {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            let mut all = Vec::from_iter(entries.flat_map(|it| files(&it.path(), depth - 1)));
            all.sort();
            all
        }
        _ => Vec::new(),
    }
}
