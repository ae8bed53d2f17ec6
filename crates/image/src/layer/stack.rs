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
            hidden_below |= rustix::fs::lgetxattr(&found.0, OPAQUE, &mut [0u8; 1]).is_ok();
            found.0.push(part);
            match found.0.symlink_metadata() {
                Ok(metadata) => found.1 = metadata,
                Err(_) => continue 'layers,
            }
        }
        let is_whiteout = found.1.file_type().is_char_device() && found.1.rdev() == 0;
        return (!is_whiteout).then_some(found);
    }
    None
}
