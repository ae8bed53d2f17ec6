//! `backup`.
//!
//! Invariant: the key is on disk before its backup is, and an existing key is never replaced.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use muster_api::{client::Url, view};
use muster_model::quantity::Bytes;
use muster_pki::SealKey;

use super::{Session, failure::Failure, input, output, save};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where the encrypted backup goes
    file: PathBuf,
    /// The key that encrypts it, made if the file is absent
    #[arg(long, value_name = "KEY")]
    key_file: PathBuf,
}

pub async fn run(session: &Session, Args { file, key_file }: Args) -> Result<(), Failure> {
    if input::is_standard(&file) || input::is_standard(&key_file) {
        return Err(Failure::Usage("name a file for the backup, and one for its key".into()));
    }
    let existing = read_key(&key_file)?;
    let key = existing.clone().unwrap_or_else(SealKey::generate);
    let request = view::Key { key: key.to_text().to_string() };
    // First, so that a refusal leaves no key behind.
    let answer = session.client.post_for_stream(Url::of(&["backup"]), &request).await?;
    if existing.is_none() {
        write_key(&key_file, &key).map_err(|cause| Failure::unwritable(&key_file, cause))?;
        output::note(&format!(
            "Made the key {}. Keep it apart from the backup, which is useless without it.",
            key_file.display()
        ));
    }
    if is_same_file(&file, &key_file) {
        return Err(Failure::Usage("the backup would replace its key; name two files".into()));
    }
    let bytes = save::answer(answer, &file).await?;
    let result = serde_json::json!({
        "file": file.to_string_lossy(),
        "key_file": key_file.to_string_lossy(),
        "bytes": bytes,
    });
    session.show(&result, |_| format!("wrote {} to {}\n", Bytes(bytes), file.display()))
}

fn read_key(path: &Path) -> Result<Option<SealKey>, Failure> {
    if fs::symlink_metadata(path).is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound) {
        return Ok(None);
    }
    let key = muster_model::encoding::lossy(&input::read_past(path, 1024)?).trim().parse();
    key.map(Some).map_err(|error| {
        Failure::Usage(format!(
            "{}: {error}\nName a file that does not exist to have a key made.",
            path.display()
        ))
    })
}

fn write_key(path: &Path, key: &SealKey) -> io::Result<()> {
    save::create(path, format!("{}\n", *key.to_text()).as_bytes())
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_owner_only_and_is_never_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let (path, key) = (dir.path().join("key"), SealKey::generate());
        assert!(read_key(&path).unwrap().is_none());
        write_key(&path, &key).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        assert!(write_key(&path, &SealKey::generate()).is_err());
        assert_eq!(read_key(&path).unwrap().unwrap().as_bytes(), key.as_bytes());
        assert!(is_same_file(&path, &dir.path().join("./key")));

        fs::write(&path, "my password").unwrap();
        assert_eq!(read_key(&path).err().map(|failure| failure.exit_code()), Some(2));
    }
}
