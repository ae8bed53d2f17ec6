//! A folder's contents, in memory.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

#[derive(Clone, PartialEq)]
pub enum Item {
    Folder,
    File(Vec<u8>),
    Link(PathBuf),
}

impl Item {
    /// Of a file.
    #[track_caller]
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        let Self::File(bytes) = self else { panic!("it is no file") };
        bytes
    }
}

/// Each item with its mode, by its path within the folder.
#[derive(Clone, Default)]
pub struct Tree(pub BTreeMap<PathBuf, (u32, Item)>);

impl Tree {
    /// What `covers` picks of the paths within `root`, but for sockets and devices.
    pub fn of(root: &Path, covers: impl Fn(&Path) -> bool) -> Self {
        let (mut tree, mut folders) = (Self::default(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(root.join(&folder)).unwrap().map(Result::unwrap) {
                let (path, facts) = (folder.join(entry.file_name()), entry.metadata().unwrap());
                let item = match facts.file_type() {
                    _ if !covers(&path) => continue,
                    kind if kind.is_file() => Item::File(fs::read(entry.path()).unwrap()),
                    kind if kind.is_symlink() => Item::Link(fs::read_link(entry.path()).unwrap()),
                    kind if kind.is_dir() => Item::Folder,
                    _ => continue,
                };
                folders.extend((item == Item::Folder).then(|| path.clone()));
                tree.0.insert(path, (facts.permissions().mode() & 0o7777, item));
            }
        }
        tree
    }

    /// Writes it into an empty folder.
    pub fn lay_out(&self, root: &Path) {
        for (path, (mode, item)) in &self.0 {
            let path = root.join(path);
            let permit = |()| fs::set_permissions(&path, Permissions::from_mode(*mode));
            let made = match item {
                Item::Folder => fs::create_dir(&path).and_then(permit),
                Item::File(bytes) => fs::write(&path, bytes).and_then(permit),
                Item::Link(target) => symlink(target, &path),
            };
            made.unwrap();
        }
    }
}
