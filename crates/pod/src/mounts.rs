//! Finds file systems that are mounted in a folder, which deleting it would empty.

use std::{fs, io, os::unix::ffi::OsStrExt, path::Path};

/// Whether one is mounted at `dir` or below it. Blocks.
pub(crate) fn are_within(dir: &Path) -> io::Result<bool> {
    Ok(lists_any_within(&fs::read("/proc/self/mountinfo")?, &dir.canonicalize()?))
}

fn lists_any_within(mountinfo: &[u8], dir: &Path) -> bool {
    let escape = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let dir = Vec::from_iter(dir.as_os_str().as_bytes().iter().flat_map(escape));
    let lines = mountinfo.split(|byte| *byte == b'\n');
    let points = lines.filter_map(|line| line.split(|byte| *byte == b' ').nth(4));
    points.filter_map(|point| point.strip_prefix(&dir[..])).any(|it| matches!(it, [] | [b'/', ..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_counts_for_its_own_folder_and_those_above() {
        let table =
            b"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 / /my\\040pods/web/db rw - nfs a:/ rw\n";
        for (dir, has_one) in [
            ("/my pods/web", true),
            ("/my pods/web/db", true),
            ("/my pods/we", false),
            ("/my pods/web/db/a", false),
        ] {
            assert_eq!(lists_any_within(table, Path::new(dir)), has_one, "{dir}");
        }
    }
}
