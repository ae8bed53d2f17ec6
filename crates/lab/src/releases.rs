//! What `tests/releases` keeps of each release, and holding the present against it.
//!
//! Invariant: only the folder of the present version is ever written, and only when asked.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Stands between something and what it cannot do without.
pub const NEEDS: &str = " needs ";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/releases").canonicalize().unwrap()
}

/// The present version's folder, under `make keep-release`.
pub fn being_kept() -> Option<PathBuf> {
    std::env::var_os("MUSTER_KEEP_RELEASE").filter(|value| !value.is_empty())?;
    let dir = root().join(env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(&dir).unwrap();
    Some(dir)
}

/// Each release's folder. The present version must have one.
#[track_caller]
pub fn all() -> Vec<PathBuf> {
    let version = env!("CARGO_PKG_VERSION");
    assert!(root().join(version).is_dir(), "nothing is kept of {version}: run `make keep-release`");
    let entries = fs::read_dir(root()).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_dir()).collect()
}

/// Asserts that `now` offers all that any release did, as its file `name` says, one thing a line.
#[track_caller]
pub fn assert_still_offered(name: &str, now: &BTreeSet<String>) {
    assert!(!now.is_empty(), "there is nothing for {name}");
    if let Some(dir) = being_kept() {
        fs::write(dir.join(name), String::from_iter(now.iter().map(|it| it.clone() + "\n")))
            .unwrap();
    }
    for path in all().into_iter().map(|release| release.join(name)) {
        let then = fs::read_to_string(&path).unwrap().lines().map(str::to_owned).collect();
        let broken = breaks(&then, now).join("\n");
        assert!(broken.is_empty(), "see docs/compatibility.md; against {path:?}:\n{broken}");
    }
}

/// A line that is gone is a break, and so is a new need of something that was there.
fn breaks(then: &BTreeSet<String>, now: &BTreeSet<String>) -> Vec<String> {
    let gone = then.difference(now).filter(|line| !line.contains(NEEDS));
    let is_old = |line: &&String| line.split_once(NEEDS).is_some_and(|(it, _)| then.contains(it));
    let demanded = now.difference(then).filter(is_old).map(|line| format!("new: {line}"));
    gone.map(|line| format!("gone: {line}")).chain(demanded).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adding_is_free_and_removing_or_demanding_is_not() {
        let lines = |text: &str| text.split(',').map(str::to_owned).collect();
        for (now, expected) in [
            ("ps,ps --all,rm,rm needs NAME,ps --wide,top,top needs NAME", &[][..]),
            ("ps,ps --all,rm", &[]),
            ("ps,rm,rm needs NAME", &["gone: ps --all"]),
            ("ps,ps --all,ps needs NAME,rm", &["new: ps needs NAME"]),
        ] {
            assert_eq!(breaks(&lines("ps,ps --all,rm,rm needs NAME"), &lines(now)), expected);
        }
    }
}
