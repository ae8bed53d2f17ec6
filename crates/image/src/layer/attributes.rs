//! Gives an unpacked file its owner, mode, extended attributes and time.
//!
//! Invariant: a symlink is never followed, and no attribute that steers overlayfs is set.

use std::{
    ffi::OsString,
    fs::Metadata,
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags},
    io::Errno,
};

use crate::stream::Attributes;

/// A name in a directory that is known to lie inside the layer.
pub struct Place {
    pub dir: OwnedFd,
    pub name: OsString,
}

impl Place {
    /// For the calls that have no `*at` form. Only the name is looked up anew.
    pub fn path(&self) -> PathBuf {
        Path::new("/proc/self/fd").join(self.dir.as_raw_fd().to_string()).join(&self.name)
    }

    /// In this order, because a change of owner clears setuid bits and capabilities.
    pub fn apply(&self, attributes: &Attributes, is_symlink: bool) -> io::Result<()> {
        // As with tar, only root can give files away. A node is always root.
        if rustix::process::geteuid().is_root() {
            let (uid, gid) = (Uid::from_raw(attributes.uid), Gid::from_raw(attributes.gid));
            fs::chownat(&self.dir, &self.name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if !is_symlink {
            let mode = Mode::from_raw_mode(attributes.mode);
            fs::chmodat(&self.dir, &self.name, mode, AtFlags::empty())?;
        }
        for (key, value) in &attributes.extended {
            self.set_extended(key, value)?;
        }
        self.set_time(attributes.modified)
    }

    fn set_extended(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let result = match is_the_hosts(key) {
            true => Err(Errno::PERM),
            false => fs::lsetxattr(self.path(), key, value, XattrFlags::empty()),
        };
        match result {
            // Images made elsewhere carry attributes that Linux has no place for, and run
            // without them. A program without its capabilities does not.
            Err(errno @ (Errno::NOTSUP | Errno::PERM)) if key != b"security.capability" => {
                let (key, name) = (key.escape_ascii(), &self.name);
                tracing::warn!("the attribute {key} of {name:?} in a layer is left out: {errno}");
                Ok(())
            }
            result => Ok(result?),
        }
    }

    pub fn set_time(&self, time: Timespec) -> io::Result<()> {
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(fs::utimensat(&self.dir, &self.name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Whether the attribute speaks to this machine rather than to the image's programs.
fn is_the_hosts(key: &[u8]) -> bool {
    key.starts_with(b"trusted.overlay.") || key == b"security.selinux"
}

/// For a directory that a layer implies: what it has in the layers below, if it is there.
pub fn inherit(below: Option<(PathBuf, Metadata)>) -> io::Result<Attributes> {
    /// The kernel's bound on a list of names, and on one value.
    const XATTR_BYTES_MAX: usize = 64 << 10;

    let Some((path, metadata)) = below.filter(|(_, metadata)| metadata.is_dir()) else {
        let modified = Timespec::default();
        return Ok(Attributes { mode: 0o755, uid: 0, gid: 0, modified, extended: Vec::new() });
    };
    let (mut keys, mut value) = (vec![0u8; XATTR_BYTES_MAX], vec![0u8; XATTR_BYTES_MAX]);
    let length = match fs::llistxattr(&path, &mut keys[..]) {
        Err(Errno::NOTSUP) => 0,
        result => result?,
    };
    let mut extended = Vec::new();
    for key in keys[..length].split(|byte| *byte == 0) {
        if !key.is_empty() && !is_the_hosts(key) {
            let length = fs::lgetxattr(&path, key, &mut value[..])?;
            extended.push((key.to_vec(), value[..length].to_vec()));
        }
    }
    Ok(Attributes {
        mode: metadata.mode() & 0o7777,
        uid: metadata.uid(),
        gid: metadata.gid(),
        modified: Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() as _ },
        extended,
    })
}
