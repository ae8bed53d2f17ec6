//! Paths in a stack file, which start at its project's folder.
//!
//! Invariant: links are not followed, because a bind's path is a path on some node.

use std::path::{Component, Path, PathBuf};

/// `path` from `base`, without `.` and with each `..` taken out that can be.
pub(super) fn join(base: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut joined = PathBuf::new();
    for component in base.join(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if joined.file_name().is_some() => drop(joined.pop()),
            Component::ParentDir if joined.has_root() => {}
            other => joined.push(other),
        }
    }
    if joined.as_os_str().is_empty() { ".".into() } else { joined }
}

/// Stays relative only if the working directory is gone, and then no file can be read either.
pub(super) fn absolute(path: &Path) -> PathBuf {
    join(Path::new(""), std::path::absolute(path).as_deref().unwrap_or(path))
}

pub(super) fn folder(file: &Path) -> PathBuf {
    join(file.parent().unwrap_or(file), "")
}

/// Like `C:\data`, `c:/data` or `\\.\pipe\name`.
pub(super) fn is_windows(path: &str) -> bool {
    match path.as_bytes() {
        [drive, b':', b'\\' | b'/', ..] => drive.is_ascii_alphabetic(),
        _ => path.starts_with(r"\\"),
    }
}
