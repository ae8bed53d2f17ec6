//! Turns a layer's tar into a lower directory for overlayfs.
//!
//! Invariant: nothing is written outside the layer's root. The kernel resolves each
//! member's parent as if that root were `/`, and the last component is never followed.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io::{self, BufWriter, Read, Write},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Timespec, XattrFlags},
    io::Errno,
};
use tar::EntryType;

use super::{
    attributes::{Place, inherit},
    stack,
};
use crate::{
    ImageError,
    stream::{Attributes, Member, TarReader, confine, invalid},
};

/// Unpacks into the new directory `root`, and returns the bytes in its files.
pub fn unpack(tar: impl Read, root: &Path, below: Vec<PathBuf>) -> Result<u64, ImageError> {
    let mut layer = Layer::create(root, below).map_err(ImageError::unpacking)?;
    let mut tar = TarReader::new(tar);
    while let Some(member) = tar.next_member().map_err(ImageError::unpacking)? {
        (layer.add(&member, &mut tar))
            .map_err(|error| ImageError::unpacking(error).within(member.name.display()))?;
    }
    layer.finish().map_err(ImageError::unpacking)
}

struct Layer {
    root: OwnedFd,
    /// The layers below, then this one.
    stack: Vec<PathBuf>,
    /// Set last, because each new entry changes its directory's time.
    dir_times: BTreeMap<PathBuf, Timespec>,
    whiteouts: Vec<PathBuf>,
    bytes: u64,
}

impl Layer {
    fn create(path: &Path, mut stack: Vec<PathBuf>) -> io::Result<Self> {
        let inherited = inherit(stack::find(&stack, Path::new("")))?;
        std::fs::create_dir(path)?;
        stack.push(path.to_owned());
        let root = File::open(path)?.into();
        let (dir_times, whiteouts) = Default::default();
        let mut layer = Self { root, stack, dir_times, whiteouts, bytes: 0 };
        layer.directory(Path::new(""), &inherited)?;
        Ok(layer)
    }

    fn add(&mut self, member: &Member, content: &mut impl Read) -> io::Result<()> {
        let path = confine(&member.name)?;
        let name = path.file_name().unwrap_or_default().as_bytes();
        let parent = path.parent().unwrap_or(&path);
        let is_aufs_own = |part: &OsStr| part.as_bytes().starts_with(b".wh..wh.");
        if name != b".wh..wh..opq" && path.iter().any(is_aufs_own) {
            return Ok(());
        }
        self.ensure_dir(parent)?;
        match (name.strip_prefix(b".wh."), member.kind) {
            (Some(b".wh..opq"), _) => self.hide_all_in(parent),
            (Some(b"" | b"." | b".."), _) => Err(invalid("this whiteout names no file")),
            (Some(hidden), _) => {
                let hidden = parent.join(OsStr::from_bytes(hidden));
                self.hide(&hidden).map(|()| self.whiteouts.push(hidden))
            }
            (None, EntryType::Directory) => self.directory(&path, &member.attributes),
            (None, _) if name.is_empty() => Err(invalid("the root must be a directory")),
            (None, EntryType::Link) => self.hard_link(&path, &confine(&member.link)?),
            (None, _) => self.file(&path, member, content),
        }
    }

    fn file(&mut self, path: &Path, member: &Member, content: &mut impl Read) -> io::Result<()> {
        let place = self.place(path)?;
        clear(&place)?;
        let Place { dir, name } = &place;
        let private = Mode::RUSR | Mode::WUSR;
        let device = fs::makedev(member.device.0, member.device.1);
        match member.kind {
            EntryType::Regular => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(fs::openat(dir, name, flags, private)?);
                let mut file = BufWriter::with_capacity(64 << 10, file);
                self.bytes += io::copy(content, &mut file)?;
                file.flush()?;
            }
            EntryType::Symlink => fs::symlinkat(&member.link, dir, name)?,
            EntryType::Char => fs::mknodat(dir, name, FileType::CharacterDevice, private, device)?,
            EntryType::Block => fs::mknodat(dir, name, FileType::BlockDevice, private, device)?,
            EntryType::Fifo => fs::mknodat(dir, name, FileType::Fifo, private, 0)?,
            kind => return Err(invalid(format!("a layer cannot hold a member of type {kind:?}"))),
        }
        place.apply(&member.attributes, member.kind == EntryType::Symlink)
    }

    fn directory(&mut self, path: &Path, attributes: &Attributes) -> io::Result<()> {
        let place = self.place(path)?;
        let present = kind_at(&place)?;
        if present != Some(FileType::Directory) {
            clear(&place)?;
            fs::mkdirat(&place.dir, &place.name, Mode::RWXU)?;
            // What stood here, a whiteout or a file, hid the directory below.
            if present.is_some() {
                make_opaque(&place)?;
            }
        }
        self.dir_times.insert(path.to_owned(), attributes.modified);
        place.apply(attributes, false)
    }

    /// Makes the directories that a member implies, so that they look as they do below.
    fn ensure_dir(&mut self, path: &Path) -> io::Result<()> {
        let is_missing = |dir: &&Path| matches!(self.open(dir), Err(Errno::NOENT | Errno::NOTDIR));
        let missing: Vec<&Path> = path.ancestors().take_while(is_missing).collect();
        for dir in missing.into_iter().rev() {
            // A character device here is a whiteout, which a directory may replace.
            if kind_at(&self.place(dir)?)?.is_some_and(|kind| kind != FileType::CharacterDevice) {
                let dir = dir.display();
                return Err(invalid(format!("{dir} leads to no directory inside the layer")));
            }
            self.directory(dir, &inherit(stack::find(&self.stack, dir))?)?;
        }
        Ok(())
    }

    /// The file keeps its attributes: it may belong to a layer that other images share.
    fn hard_link(&self, path: &Path, target: &Path) -> io::Result<()> {
        if path == target {
            return Ok(());
        }
        let place = self.place(path)?;
        clear(&place)?;
        let (dir, name, flags) = (&place.dir, &place.name, AtFlags::empty());
        let is_file = |own: &Place| matches!(kind_at(own), Ok(Some(k)) if k != FileType::Directory);
        if let Some(own) = self.place(target).ok().filter(is_file) {
            return Ok(fs::linkat(&own.dir, &own.name, dir, name, flags)?);
        }
        match stack::find(&self.stack, target) {
            Some((below, found)) if !found.is_dir() => {
                Ok(fs::linkat(CWD, below, dir, name, flags)?)
            }
            _ => Err(invalid(format!("it links to {}, which is no file here", target.display()))),
        }
    }

    /// A whiteout hides what lies below, never what its own layer holds.
    fn hide(&self, path: &Path) -> io::Result<()> {
        let place = self.place(path)?;
        let whiteout = FileType::CharacterDevice;
        match kind_at(&place)? {
            None => Ok(fs::mknodat(&place.dir, &place.name, whiteout, Mode::empty(), 0)?),
            Some(FileType::Directory) => make_opaque(&place),
            Some(_) => Ok(()),
        }
    }

    fn hide_all_in(&self, dir: &Path) -> io::Result<()> {
        if dir.parent().is_some() {
            return make_opaque(&Place { dir: self.open(dir)?, name: ".".into() });
        }
        // Overlayfs ignores the mark on a layer's root.
        for below in self.stack.iter().rev().skip(1) {
            for entry in below.read_dir()? {
                self.hide(Path::new(&entry?.file_name()))?;
            }
        }
        Ok(())
    }

    fn finish(self) -> io::Result<u64> {
        // Overlayfs lists the whiteouts of a directory that it merges with no other.
        for path in &self.whiteouts {
            if stack::is_idle_whiteout(&self.stack, path) {
                clear(&self.place(path)?)?;
            }
        }
        for (path, time) in &self.dir_times {
            // A later member may have replaced the directory, or one above it.
            if let Ok(place) = self.place(path)
                && kind_at(&place)? == Some(FileType::Directory)
            {
                place.set_time(*time)?;
            }
        }
        Ok(self.bytes)
    }

    fn place(&self, path: &Path) -> io::Result<Place> {
        let name = path.file_name().unwrap_or(".".as_ref()).to_owned();
        Ok(Place { dir: self.open(path.parent().unwrap_or(path))?, name })
    }

    fn open(&self, dir: &Path) -> Result<OwnedFd, Errno> {
        /// The kernel gives up on a `..` in a symlink when anything is renamed or mounted meanwhile.
        const ATTEMPTS_MAX: usize = 1000;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS | ResolveFlags::NO_XDEV;
        let dir = Path::new(".").join(dir);
        (0..ATTEMPTS_MAX)
            .map(|_| fs::openat2(&self.root, &dir, flags, Mode::empty(), resolve))
            .find(|result| !matches!(result, Err(Errno::AGAIN)))
            .unwrap_or(Err(Errno::AGAIN))
    }
}

fn kind_at(place: &Place) -> io::Result<Option<FileType>> {
    match fs::statat(&place.dir, &place.name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        result => Ok(Some(FileType::from_raw_mode(result?.st_mode))),
    }
}

/// Of two members with one name, the later one counts.
fn clear(place: &Place) -> io::Result<()> {
    match fs::unlinkat(&place.dir, &place.name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => std::fs::remove_dir_all(place.path()),
        result => Ok(result?),
    }
}

fn make_opaque(place: &Place) -> io::Result<()> {
    Ok(fs::lsetxattr(place.path(), stack::OPAQUE, b"y", XattrFlags::empty())?)
}
