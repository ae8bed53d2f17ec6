//! Keeps the machine's [`Memory`] from one agent to the next.
//!
//! Invariant: secrets, configs, logins and the network key are written only to the tmpfs.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::assignment::Assignment;

use crate::{
    machine::Memory,
    record::{RecordError, read, write},
};

impl Memory {
    /// Leaves what may go to a disk.
    pub fn take_secrets(&mut self) -> Assignment {
        let assignment = Arc::make_mut(&mut self.assignment);
        Assignment {
            contents: mem::take(&mut assignment.contents),
            logins: mem::take(&mut assignment.logins),
            network_key: assignment.network_key.take(),
            ..Assignment::default()
        }
    }

    pub fn put_secrets(&mut self, secrets: Assignment) {
        let assignment = Arc::make_mut(&mut self.assignment);
        (assignment.contents, assignment.logins) = (secrets.contents, secrets.logins);
        assignment.network_key = secrets.network_key;
    }
}

/// Without it the next worker takes an assignment of any generation, and so of any cluster.
pub fn assignment_file(data_dir: &Path) -> PathBuf {
    data_dir.join("agent/assignment")
}

pub struct MemoryFiles {
    on_disk: PathBuf,
    on_tmpfs: PathBuf,
    /// What the tmpfs holds: an assignment of contents, logins and the network key alone.
    secrets: Option<Assignment>,
}

impl MemoryFiles {
    pub fn new(data_dir: &Path, run_dir: &Path) -> Self {
        let on_disk = assignment_file(data_dir);
        Self { on_disk, on_tmpfs: run_dir.join("agent/secrets"), secrets: None }
    }

    pub fn load(&self) -> Result<Option<Memory>, RecordError> {
        let Some(mut memory) = read::<Memory>(&self.on_disk)? else { return Ok(None) };
        memory.put_secrets(read(&self.on_tmpfs)?.unwrap_or_default());
        Ok(Some(memory))
    }

    pub fn save(&mut self, mut memory: Memory) -> Result<(), RecordError> {
        let secrets = memory.take_secrets();
        // Neither file's failure keeps the other from being written.
        let saved = write(&self.on_disk, &memory);
        if saved.is_err() {
            // An agent that found the old one would restart tasks that have ended since. With
            // none it waits for a manager. A full disk still lets a file be removed.
            let _ = muster_disk::remove(&self.on_disk);
        }
        if self.secrets.as_ref() != Some(&secrets) {
            write(&self.on_tmpfs, &secrets)?;
            self.secrets = Some(secrets);
        }
        saved
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use muster_model::{
        content::{Content, ContentKind, ContentSpec},
        id::{ContentId, ServiceId, TaskId},
        image::RegistryLogin,
        overlay::NetworkKey,
    };

    use super::*;
    use crate::machine::Note;

    const MARKER: &[u8] = b"hunter2";

    fn holds_marker(path: &Path) -> bool {
        fs::read(path).unwrap().windows(MARKER.len()).any(|window| window == MARKER)
    }

    fn with_secrets() -> Memory {
        let spec = ContentSpec {
            kind: ContentKind::Secret,
            name: "password".parse().unwrap(),
            stack: None,
            labels: Default::default(),
            templated: false,
            data: MARKER.to_vec().into(),
        };
        let id = ContentId::from_bits(1);
        let login = RegistryLogin::RegistryToken(spec.data.clone());
        let mut assignment = Assignment::default();
        assignment.generation.sequence = 9;
        let (secret, made) = (spec.data.clone(), Default::default());
        assignment.network_key = Some(NetworkKey { serial: 1, secret, made });
        let content = Content {
            id,
            version: 1,
            spec,
            created: Default::default(),
            edition: Default::default(),
        };
        assignment.contents.insert(id, Arc::new(content));
        assignment.logins.insert(ServiceId::from_bits(1), login);
        let notes = [(TaskId::from_bits(1), Note { reported: true, ..Note::default() })].into();
        Memory { assignment: Arc::new(assignment), notes }
    }

    #[test]
    fn secrets_stay_off_the_disk_and_go_with_a_reboot_or_their_last_task() {
        let (disk, tmpfs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let mut files = MemoryFiles::new(disk.path(), tmpfs.path());
        assert_eq!(files.load().unwrap(), None);
        files.save(with_secrets()).unwrap();
        assert_eq!(files.load().unwrap(), Some(with_secrets()));
        assert!(holds_marker(&files.on_tmpfs) && !holds_marker(&files.on_disk));

        let rebooted = MemoryFiles::new(disk.path(), &tmpfs.path().join("empty"));
        let assignment = rebooted.load().unwrap().unwrap().assignment;
        assert_eq!((assignment.generation.sequence, assignment.contents.len()), (9, 0));

        files.save(Memory::default()).unwrap();
        assert!(!holds_marker(&files.on_tmpfs));
    }

    #[test]
    fn a_save_that_fails_leaves_no_outdated_memory() {
        let dir = tempfile::tempdir().unwrap();
        let mut files = MemoryFiles::new(dir.path(), dir.path());
        files.save(with_secrets()).unwrap();
        fs::create_dir(files.on_disk.with_extension("new")).unwrap();
        assert!(files.save(Memory::default()).is_err());
        assert_eq!(files.load().unwrap(), None);
    }

    #[test]
    fn a_damaged_file_is_an_error_that_names_it() {
        let dir = tempfile::tempdir().unwrap();
        let mut files = MemoryFiles::new(dir.path(), dir.path());
        files.save(with_secrets()).unwrap();
        let whole = fs::read(&files.on_disk).unwrap();
        let mut flipped = whole.clone();
        flipped[20] ^= 1;
        for bytes in [&[][..], &whole[..whole.len() - 1], &flipped] {
            fs::write(&files.on_disk, bytes).unwrap();
            let error = files.load().unwrap_err().to_string();
            assert!(error.ends_with("agent/assignment: it is damaged"), "{error}");
        }
    }
}
