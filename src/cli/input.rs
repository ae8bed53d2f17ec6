//! What commands read: a file or standard input, and `KEY=VALUE` arguments.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    os::fd::AsFd,
    path::Path,
};

use muster_model::{encoding, quantity::Bytes};

use super::failure::Failure;

/// Of settings, a key or certificates. A system's whole bundle of roots takes a quarter of it.
const SETTINGS_BYTES_MAX: Bytes = Bytes::mib(1);

pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Opens `path`, where `-` is standard input.
fn open(path: &Path) -> Result<File, Failure> {
    let file = match is_standard(path) {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(path),
    };
    let checked = file.and_then(|file| match file.metadata()?.is_dir() {
        true => Err(io::ErrorKind::IsADirectory.into()),
        false => Ok(file),
    });
    checked.map_err(|cause| Failure::unreadable(path, cause))
}

/// The file's bytes, up to one more than `limit`: enough to tell that it is too large.
pub fn read_past(path: &Path, limit: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let read = open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes);
    read.map(|_| bytes).map_err(|cause| Failure::unreadable(path, cause))
}

/// A file of settings, a key or certificates, for which `-` is a name like any other.
pub fn read_settings(path: &Path) -> Result<Vec<u8>, Failure> {
    let named = if is_standard(path) { Path::new("./-") } else { path };
    let bytes = read_past(named, SETTINGS_BYTES_MAX.0 as usize)?;
    if bytes.len() as u64 > SETTINGS_BYTES_MAX.0 {
        let name = path.display();
        return Err(Failure::Usage(format!("{name} is over the limit of {SETTINGS_BYTES_MAX}")));
    }
    Ok(bytes)
}

/// As [`read_settings`], as text.
pub fn read_text(path: &Path) -> Result<String, Failure> {
    text(path, &read_settings(path)?)
}

/// `path` only names the file in an error.
pub fn text(path: &Path, bytes: &[u8]) -> Result<String, Failure> {
    encoding::text(bytes).map_err(|fault| {
        Failure::Usage(format!("{}:{}:{}: {fault}", path.display(), fault.line, fault.column))
    })
}

/// As [`open`], for what nobody could type.
pub fn open_archive(path: &Path) -> Result<tokio::fs::File, Failure> {
    let file = open(path)?;
    if file.is_terminal() {
        return Err(Failure::Usage("name an archive, or pipe one into the command".into()));
    }
    Ok(file.into())
}

#[derive(Debug, clap::Args)]
pub struct Labels {
    /// Attach metadata; may be repeated
    #[arg(long = "label", short, value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

impl From<Labels> for muster_model::Labels {
    fn from(typed: Labels) -> Self {
        typed.labels.into_iter().collect()
    }
}

/// `KEY=VALUE`, or `KEY` for an empty value.
pub fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=').unwrap_or((text, "")) {
        ("", _) => Err("write a label as KEY=VALUE"),
        (key, value) => Ok((key.into(), value.into())),
    }
}
