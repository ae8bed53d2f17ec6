//! A directory as a tar stream, and back: for export, import, and filling a volume from an image.
//!
//! Invariant: the work is done by a thread whose root is that directory, so no link
//! leads outside it, not even one that a running task swaps in meanwhile.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
};

use rustix::thread::UnshareFlags;
use tar::{Archive, Builder, EntryType, Header};

use crate::sys;

/// The kernel's limit on one attribute's value, and on the list of their names.
const ATTRIBUTE_BYTES_MAX: usize = 64 * 1024;

pub(super) fn copy(from: &File, to: &File) -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    thread::scope(|scope| {
        let packing = thread::Builder::new().spawn_scoped(scope, || pack(from, writer))?;
        let unpacked = unpack(reader, to);
        match finished(packing) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => unpacked,
        }
    })
}

fn finished(thread: thread::ScopedJoinHandle<'_, io::Result<()>>) -> io::Result<()> {
    thread.join().unwrap_or_else(|_| Err(io::Error::other("the copy stopped unexpectedly")))
}

fn inside(root: &File, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
    thread::scope(|scope| {
        finished(thread::Builder::new().spawn_scoped(scope, || {
            sys::unshare(UnshareFlags::FS)?;
            rustix::process::fchdir(root)?;
            rustix::process::chroot(".")?;
            work()
        })?)
    })
}

/// Sockets, pipes and devices are left out: none of them holds data.
pub(super) fn pack(root: &File, out: impl Write + Send) -> io::Result<()> {
    inside(root, || {
        let mut archive = Builder::new(io::BufWriter::new(out));
        let mut linked = HashMap::new();
        let mut waiting = vec![PathBuf::from(".")];
        while let Some(path) = waiting.pop() {
            let packed = pack_entry(&mut archive, &path, &mut linked, &mut waiting);
            // A running task may have removed it since its directory was listed.
            crate::layout::absent_is_none(packed).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", path.display()))
            })?;
        }
        archive.into_inner()?.flush()
    })
}

fn pack_entry(
    archive: &mut Builder<impl Write>,
    path: &Path,
    linked: &mut HashMap<(u64, u64), PathBuf>,
    waiting: &mut Vec<PathBuf>,
) -> io::Result<()> {
    let status = fs::symlink_metadata(path)?;
    let mut header = Header::new_gnu();
    header.set_metadata(&status);
    header.set_size(0);
    if status.is_symlink() {
        return archive.append_link(&mut header, path, fs::read_link(path)?);
    }
    if !status.is_dir() && !status.is_file() {
        return Ok(());
    }
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if status.is_dir() {
        waiting.extend(
            fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?,
        );
    } else if status.nlink() > 1 {
        match linked.entry((status.dev(), status.ino())) {
            Entry::Vacant(first) => drop(first.insert(path.to_owned())),
            Entry::Occupied(first) => {
                header.set_entry_type(EntryType::Link);
                return archive.append_link(&mut header, path, first.get());
            }
        }
    }
    let attributes = attributes(&file);
    archive.append_pax_extensions(
        attributes.iter().map(|(name, value)| (name.as_str(), value.as_slice())),
    )?;
    let size = if status.is_dir() { 0 } else { status.len() };
    header.set_size(size);
    // The header has promised this size, whatever happens to the file while it is read.
    archive.append_data(&mut header, path, file.chain(io::repeat(0)).take(size))
}

fn attributes(file: &File) -> Vec<(String, Vec<u8>)> {
    let read = |call: &dyn Fn(&mut [u8]) -> rustix::io::Result<usize>| {
        let mut buffer = vec![0; call(&mut []).ok()?.min(ATTRIBUTE_BYTES_MAX)];
        call(&mut buffer).ok().and_then(|length| buffer.get(..length).map(<[u8]>::to_vec))
    };
    let names = read(&|buffer| rustix::fs::flistxattr(file, buffer)).unwrap_or_default();
    let names = names.split(|byte| *byte == 0).filter_map(|name| str::from_utf8(name).ok());
    // Labels of security modules belong to the machine, not to the data.
    let names = names.filter(|name| {
        name.starts_with("user.")
            || name.starts_with("system.posix_acl")
            || *name == "security.capability"
    });
    names
        .filter_map(|name| {
            Some((
                format!("SCHILY.xattr.{name}"),
                read(&|buffer| rustix::fs::fgetxattr(file, name, buffer))?,
            ))
        })
        .collect()
}

pub(super) fn unpack(source: impl Read + Send, root: &File) -> io::Result<()> {
    inside(root, || {
        let mut archive = Archive::new(io::BufReader::new(source));
        archive.set_preserve_permissions(true);
        archive.set_preserve_ownerships(true);
        archive.set_unpack_xattrs(true);
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            if path.file_name().is_none() && entry.header().entry_type().is_dir() {
                // The library passes over the entry for the root itself.
                let header = entry.header();
                let id = |id: u64| u32::try_from(id).map(Some).map_err(io::Error::other);
                let owned = std::os::unix::fs::fchown(root, id(header.uid()?)?, id(header.gid()?)?);
                // A file server may refuse root this, and the volume is no less usable for it.
                let _ = owned.and(root.set_permissions(fs::Permissions::from_mode(header.mode()?)));
                continue;
            }
            if entry.header().entry_type().is_hard_link() {
                crate::layout::absent_is_none(fs::remove_file(&path))?;
            }
            if !entry.unpack_in("/")? {
                return Err(io::Error::other(format!(
                    "the archive's entry {path:?} leads outside the volume"
                )));
            }
        }
        Ok(())
    })
}
