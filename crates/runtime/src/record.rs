//! What a shim leaves for whichever agent looks next.
//!
//! Shims of an older release may still be running, so these files only ever gain
//! fields with defaults.
//!
//! Invariant: `attempted` exists before the task's process does, so a task is
//! never taken for one that has not started. Only the shim writes it, so a daemon
//! that dies before there is a shim leaves a task that is still to be started.

use std::{fs, io, path::PathBuf, time::SystemTime};

use muster_disk::Syntax;
use muster_model::{task::Exit, time::Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    error::{Doing, Result},
    layout::{TaskPaths, absent_is_none},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Started {
    pub pid: u32,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ended {
    /// Absent if it never ran, or was lost with its shim or in a reboot.
    pub exit: Option<Exit>,
    pub at: Timestamp,
    /// Whether it had been asked to stop.
    pub stopped: bool,
    #[serde(default)]
    pub started: Option<Started>,
    /// Why its command could not be started.
    #[serde(default)]
    pub error: Option<String>,
    /// Whether it was killed because its lease ran out.
    #[serde(default)]
    pub lapsed: bool,
}

impl Ended {
    pub(crate) fn lost() -> Self {
        Self { exit: None, at: now(), stopped: false, started: None, error: None, lapsed: false }
    }
}

/// The condition of a task that has files on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    NeverStarted,
    Running(Started),
    Ended(Ended),
}

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

fn attempted(paths: &TaskPaths) -> PathBuf {
    paths.kept.join("attempted")
}

/// The copy on the tmpfs survives a full disk, and the one on disk a reboot.
fn ended(paths: &TaskPaths) -> [PathBuf; 2] {
    [&paths.live, &paths.kept].map(|dir| dir.join("ended.json"))
}

/// Forgets an earlier run of the task. Its end goes last, since an attempt without one reads as lost.
pub(crate) fn forget(paths: &TaskPaths) -> Result<()> {
    ([attempted(paths)].into_iter().chain(ended(paths)))
        .try_for_each(|path| absent_is_none(fs::remove_file(path)).map(drop))
        .doing_with(|| format!("write in {}", paths.kept.display()))
}

pub(crate) fn begin(paths: &TaskPaths) -> Result<()> {
    fs::write(attempted(paths), "").doing_with(|| format!("write in {}", paths.kept.display()))
}

/// A start that fails before its attempt is noted leaves only an end.
pub(crate) fn was_attempted(paths: &TaskPaths) -> bool {
    attempted(paths).exists() || read_ended(paths).is_some()
}

/// A failure is not reported: the task then reads as lost.
pub(crate) fn write_ended(paths: &TaskPaths, record: &Ended) {
    let Ok(json) = serde_json::to_string(record) else { return };
    let json = Syntax::Json.stamp(&json);
    for path in ended(paths) {
        let _ = fs::write(path, &json);
    }
}

/// A damaged copy counts as absent.
pub(crate) fn read_ended(paths: &TaskPaths) -> Option<Ended> {
    let parse = |json: &[u8]| -> io::Result<Ended> {
        Syntax::Json.check(json)?;
        Ok(serde_json::from_slice(json)?)
    };
    ended(paths).into_iter().find_map(|path| {
        // An empty one is being written, or found no room.
        let json = fs::read(&path).ok().filter(|json| !json.is_empty())?;
        parse(&json)
            .inspect_err(|cause| tracing::warn!("{} is damaged: {cause}", path.display()))
            .ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_end_never_gives_another_exit_code() {
        let [kept, live] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let paths = TaskPaths { kept: kept.path().into(), live: live.path().into() };
        let failed = Ended { exit: Some(Exit::Code(1)), ..Ended::lost() };
        write_ended(&paths, &failed);
        for (path, left) in ended(&paths).into_iter().zip([Some(failed), None]) {
            let json = fs::read_to_string(&path).unwrap();
            fs::write(path, json.replace(r#""code":1"#, r#""code":0"#)).unwrap();
            assert_eq!(read_ended(&paths), left);
        }
    }

    #[test]
    fn a_task_is_attempted_only_once_a_shim_has_begun_or_failed() {
        let dir = tempfile::tempdir().unwrap();
        let paths = TaskPaths { kept: dir.path().into(), live: dir.path().into() };
        begin(&paths).unwrap();
        assert!(was_attempted(&paths));
        forget(&paths).unwrap();
        assert!(!was_attempted(&paths));
        write_ended(&paths, &Ended::lost());
        assert!(was_attempted(&paths));
        forget(&paths).unwrap();
        assert!(!was_attempted(&paths));
    }
}
