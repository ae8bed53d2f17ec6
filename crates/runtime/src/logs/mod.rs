//! A task's output on disk, in Docker's json-file format.
//!
//! Invariant: files are numbered upwards and never renamed or truncated, and a
//! file is complete before the next exists. A reader that finishes one and takes
//! the next number therefore misses nothing that is still kept.

mod reader;
mod stream;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use muster_model::{quantity::Bytes, spec::TaskSpec};
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    stream::stream,
    writer::{LineBuffer, LogWriter},
};
use crate::{
    error::{Result, RuntimeError},
    layout::absent_is_none,
};

/// Unlike Docker's, the default is bounded: a chatty task must not fill its node's disk.
const FILE_BYTES: u64 = 20 << 20;
const FILES: u32 = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogSettings {
    pub enabled: bool,
    pub file_bytes_max: u64,
    pub files_max: u32,
    pub compress: bool,
    /// Written with every record.
    pub attributes: BTreeMap<String, String>,
}

impl LogSettings {
    pub fn of(spec: &TaskSpec) -> Result<Self> {
        let option = |key: &str| spec.logging.options.get(key).map(|value| value.trim());
        let invalid = |key: &str, wanted: &str| {
            RuntimeError::Invalid(format!(
                "the log option {key} is {:?}, and must be {wanted}",
                option(key).unwrap_or_default()
            ))
        };
        let size = match option("max-size") {
            None => None,
            Some("-1") => Some(u64::MAX),
            Some(size) => Some(
                size.parse::<Bytes>()
                    .ok()
                    .filter(|size| size.0 > 0)
                    .ok_or_else(|| invalid("max-size", "a size"))?
                    .0,
            ),
        };
        let files_max = match option("max-file") {
            Some(count) => count
                .parse()
                .ok()
                .filter(|count| *count > 0)
                .ok_or_else(|| invalid("max-file", "1 or more"))?,
            // Docker keeps one file when only a size is given.
            None if size.is_some() && spec.logging.driver.as_deref() != Some("local") => 1,
            None => FILES,
        };
        let compress =
            option("compress").map_or(Ok(false), |flag| flag.to_ascii_lowercase().parse());
        let chosen = |key: &str, from: &BTreeMap<String, String>| -> Vec<(String, String)> {
            let names = option(key).unwrap_or_default().split(',').map(str::trim);
            // A variable that holds a secret stays out of the log, which is on disk.
            let names = names.filter(|name| !spec.process.secret_env.contains_key(*name));
            names.filter_map(|name| Some((name.to_owned(), from.get(name)?.clone()))).collect()
        };
        Ok(Self {
            enabled: spec.logging.driver.as_deref() != Some("none"),
            file_bytes_max: size.unwrap_or(FILE_BYTES),
            files_max,
            compress: compress.map_err(|_| invalid("compress", "true or false"))?,
            attributes: [
                chosen("labels", &spec.container.labels),
                chosen("env", &spec.process.env),
            ]
            .into_iter()
            .flatten()
            .collect(),
        })
    }
}

fn plain_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number}-json.log"))
}

fn compressed_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number}-json.log.gz"))
}

/// The numbers of the log files in `dir`, oldest first.
fn file_numbers(dir: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in absent_is_none(fs::read_dir(dir))?.into_iter().flatten() {
        let name = entry?.file_name();
        let name = name.to_string_lossy();
        numbers.extend(
            name.trim_end_matches(".gz")
                .strip_suffix("-json.log")
                .and_then(|number| number.parse::<u64>().ok()),
        );
    }
    numbers.sort_unstable();
    numbers.dedup();
    Ok(numbers)
}
