//! A launchable's directory of installs, which the pod's user may own.
//!
//! Invariant: an install appears there whole and on disk, or not at all. All work in it goes by
//! descriptors and follows no link, so its owner cannot steer root elsewhere.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags, RenameFlags, ResolveFlags},
    io::Errno,
};

/// P2's default for all of one launchable's installs.
pub const INSTALLS_BYTES_DEFAULT: u64 = 10 << 30;

/// Small installs would otherwise pile up by the thousand.
const INSTALLS_MAX: usize = 5;

/// No install's name starts with a dot.
const WORKSHOP: &str = ".unpacking";
const BIN: &str = ".pruning";
const TREE: &str = "tree";

/// The place of one install.
pub struct Slot {
    shelf: File,
    name: OsString,
}

/// Which directory an install is, and where it is to be found.
pub struct Site {
    inode: u64,
    path: PathBuf,
}

impl Site {
    /// Whether it is still there, or on its way there.
    pub fn is_occupied(&self) -> bool {
        // In the order in which it moves, so that it is not missed between the two.
        let places = [&self.path.with_file_name(WORKSHOP).join(TREE), &self.path];
        places.iter().any(|path| path.symlink_metadata().is_ok_and(|it| it.ino() == self.inode))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.inode.to_le_bytes(), self.path.as_os_str().as_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (inode, path) = bytes.split_first_chunk()?;
        Some(Self { inode: u64::from_le_bytes(*inode), path: OsStr::from_bytes(path).into() })
    }
}

impl Slot {
    pub fn open(install: &Path) -> io::Result<Self> {
        let (shelf, name) = install.parent().zip(install.file_name()).ok_or(Errno::INVAL)?;
        Ok(Self { shelf: File::open(shelf)?, name: name.to_owned() })
    }

    /// The same whichever path it was opened by.
    pub fn shelf_id(&self) -> io::Result<u64> {
        Ok(self.shelf.metadata()?.ino())
    }

    /// Of a directory that is being built for this slot.
    pub fn site_of(&self, tree: &File) -> io::Result<Site> {
        let path = fs::read_link(path_of(&self.shelf))?.join(&self.name);
        Ok(Site { inode: tree.metadata()?.ino(), path })
    }

    /// The directory that is there.
    pub fn occupant(&self) -> Option<File> {
        open_directory(&self.shelf, &self.name).ok()
    }

    /// Has `build` make the directory at the path that it is given, and puts that in place of
    /// whatever was there. A process may be running in that, so it is left to be pruned under
    /// another name. The caller lets one build at a time on a shelf.
    pub fn fill<E: From<io::Error>>(
        &self,
        build: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<(), E> {
        let workshop = self.workshop()?;
        let filled = build(&path_of(&workshop).join(TREE)).and_then(|()| Ok(self.take(&workshop)?));
        let cleared = remove(&self.shelf, WORKSHOP.as_ref());
        filled.and(cleared.map_err(E::from))
    }

    fn workshop(&self) -> io::Result<File> {
        remove(&self.shelf, WORKSHOP.as_ref())?;
        rustix::fs::mkdirat(&self.shelf, WORKSHOP, Mode::RWXU)?;
        let workshop = open_directory(&self.shelf, WORKSHOP.as_ref())?;
        let found = workshop.metadata()?;
        let is_private =
            found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o077 == 0;
        if is_private { Ok(workshop) } else { Err(Errno::BUSY.into()) }
    }

    fn take(&self, workshop: &File) -> io::Result<()> {
        // One flush of the file system costs far less than one for each of thousands of files.
        rustix::fs::syncfs(workshop)?;
        let rename =
            |flags| rustix::fs::renameat_with(workshop, TREE, &self.shelf, &self.name, flags);
        match rename(RenameFlags::empty()) {
            Err(Errno::EXIST | Errno::NOTEMPTY | Errno::NOTDIR) => {
                rename(RenameFlags::EXCHANGE)?;
                if let Ok(replaced) = open_directory(workshop, TREE.as_ref()) {
                    let name = format!("replaced-{}", replaced.metadata()?.ino());
                    rustix::fs::renameat(workshop, TREE, &self.shelf, name)?;
                }
            }
            renamed => renamed?,
        }
        self.shelf.sync_all()
    }
}

/// Deletes installs, oldest first, until at most five are left and they total at most `bytes_max`.
/// Those whose names end the paths in `spared` stay, whatever that leaves. Blocks.
pub fn prune_installs(installs: &Path, spared: &[PathBuf], bytes_max: u64) -> io::Result<()> {
    let shelf = File::open(installs)?;
    remove(&shelf, BIN.as_ref())?;
    let mut all = Vec::new();
    for entry in fs::read_dir(path_of(&shelf))? {
        let name = entry?.file_name();
        if !name.as_encoded_bytes().starts_with(b".")
            && let Ok(install) = open_directory(&shelf, &name)
        {
            all.push((install.metadata()?.modified()?, name, size_of(&install)));
        }
    }
    all.sort();
    let mut total: u64 = all.iter().map(|(.., bytes)| bytes).sum();
    let mut count = all.len();
    for (_, name, bytes) in all {
        let is_full = total > bytes_max || count > INSTALLS_MAX;
        if is_full && !spared.iter().any(|path| path.file_name() == Some(&name)) {
            // Out of the way first, so that a crash leaves no part of it under its name.
            rustix::fs::renameat(&shelf, &name, &shelf, BIN)?;
            remove(&shelf, BIN.as_ref())?;
            (total, count) = (total - bytes, count - 1);
        }
    }
    Ok(())
}

/// The room that it takes on disk, less what cannot be read: a running pod may be changing it.
fn size_of(root: &File) -> u64 {
    let (mut pending, mut bytes) = (vec![PathBuf::new()], 0u64);
    while let Some(dir) = pending.pop() {
        let Ok(listing) = open_below(root, &dir, OFlags::DIRECTORY, ResolveFlags::NO_SYMLINKS)
        else {
            continue;
        };
        for entry in fs::read_dir(path_of(&listing)).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            bytes = bytes.saturating_add(found.blocks().saturating_mul(512));
            pending.extend(found.is_dir().then(|| dir.join(entry.file_name())));
        }
    }
    bytes
}

fn remove(shelf: &File, name: &OsStr) -> io::Result<()> {
    let path = path_of(shelf).join(name);
    match fs::remove_dir_all(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(cause) if cause.kind() == io::ErrorKind::NotADirectory => fs::remove_file(&path),
        removed => removed,
    }
}

fn open_directory(shelf: &File, name: &OsStr) -> io::Result<File> {
    open_below(shelf, name.as_ref(), OFlags::DIRECTORY, ResolveFlags::NO_SYMLINKS)
}

pub fn open_below(
    root: &File,
    path: &Path,
    flags: OFlags,
    resolve: ResolveFlags,
) -> io::Result<File> {
    /// The kernel gives up on a `..` when anything is renamed or mounted meanwhile.
    const ATTEMPTS_MAX: usize = 1000;
    let (path, flags) = (Path::new(".").join(path), flags | OFlags::CLOEXEC);
    let open =
        |_| rustix::fs::openat2(root, &path, flags, Mode::empty(), resolve | ResolveFlags::BENEATH);
    let opened = (0..ATTEMPTS_MAX).map(open).find(|opened| !matches!(opened, Err(Errno::AGAIN)));
    Ok(opened.unwrap_or(Err(Errno::AGAIN))?.into())
}

/// A path that leads to this very file for as long as it is open.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
