//! Finds a path in a stack of layers as overlayfs would, without mounting them.
//!
//! Invariant: no symlink is followed, so what is found lies inside a layer.

use std::{
    fs::Metadata,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

pub const OPAQUE: &str = "trusted.overlay.opaque";

/// `layers` is lowest first, and `path` has only plain components.
pub fn find(layers: &[PathBuf], path: &Path) -> Option<(PathBuf, Metadata)> {
    let mut hidden_below = false;
    'layers: for layer in layers.iter().rev() {
        if hidden_below {
            break;
        }
        let mut found = (layer.clone(), layer.symlink_metadata().ok()?);
        for part in path {
            if !found.1.is_dir() {
                return None;
            }
            hidden_below |= is_opaque(&found.0);
            found.0.push(part);
            match found.0.symlink_metadata() {
                Ok(metadata) => found.1 = metadata,
                Err(_) => continue 'layers,
            }
        }
        return (!is_whiteout(&found.1)).then_some(found);
    }
    None
}

/// Whether the top layer has a whiteout at `path` with nothing below it to hide.
pub fn is_idle_whiteout(layers: &[PathBuf], path: &Path) -> bool {
    let Some((top, below)) = layers.split_last() else { return false };
    let (mut place, mut hidden_below) = (top.clone(), false);
    for part in path {
        if !place.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return false;
        }
        hidden_below |= is_opaque(&place);
        place.push(part);
    }
    place.symlink_metadata().is_ok_and(|found| is_whiteout(&found))
        && (hidden_below || find(below, path).is_none())
}

fn is_opaque(dir: &Path) -> bool {
    rustix::fs::lgetxattr(dir, OPAQUE, &mut [0u8; 1]).is_ok()
}

fn is_whiteout(file: &Metadata) -> bool {
    file.file_type().is_char_device() && file.rdev() == 0
}
