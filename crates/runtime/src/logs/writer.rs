//! Turns a task's output into records, and rotates their files.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use flate2::{Compression, write::GzEncoder};
use muster_model::{log::Stream, time::Timestamp};
use serde::Serialize;

use super::{LogFollower, LogPosition, LogSettings, compressed_path, file_numbers, plain_path};

/// As in Docker, a longer line continues in further records.
pub(super) const RECORD_BYTES_MAX: usize = 16 * 1024;

/// Records are written together, up to about this much.
const BATCH_BYTES: usize = 32 * 1024;

/// Holds the end of a stream until its line is complete.
#[derive(Default)]
pub(crate) struct LineBuffer(Vec<u8>);

impl LineBuffer {
    /// Calls `record` for each line that `bytes` completes, and for each full piece of a long one.
    pub fn push(&mut self, bytes: &[u8], mut record: impl FnMut(&[u8])) {
        self.0.extend_from_slice(bytes);
        let mut rest = self.0.as_slice();
        loop {
            let window = &rest[..rest.len().min(RECORD_BYTES_MAX)];
            let length = match window.iter().position(|byte| *byte == b'\n') {
                Some(end) => end + 1,
                None if rest.len() <= RECORD_BYTES_MAX => break,
                // Cut before a character, not inside one.
                None => (RECORD_BYTES_MAX - 3..=RECORD_BYTES_MAX)
                    .rfind(|at| rest[*at] & 0xC0 != 0x80)
                    .unwrap_or(RECORD_BYTES_MAX),
            };
            record(&rest[..length]);
            rest = &rest[length..];
        }
        self.0.drain(..self.0.len() - rest.len());
    }

    /// What is left when the stream ends without a newline.
    pub fn finish(&mut self) -> Option<Vec<u8>> {
        Some(std::mem::take(&mut self.0)).filter(|rest| !rest.is_empty())
    }
}

#[derive(Serialize)]
struct Record<'a> {
    log: &'a str,
    stream: Stream,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attrs: &'a BTreeMap<String, String>,
    time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<u64>,
}

/// A disk that fails or fills costs log lines, and never stops the task.
pub(crate) struct LogWriter {
    dir: PathBuf,
    settings: LogSettings,
    /// The number of the file being written, once known.
    number: Option<u64>,
    file: Option<File>,
    /// The bytes that the file holds, in whole records.
    length: u64,
    batch: Vec<u8>,
    /// The number of the next record, if they have numbers.
    seq: Option<u64>,
}

impl LogWriter {
    pub fn new(dir: PathBuf, settings: LogSettings) -> Self {
        // A task that is restarted in place counts on.
        let next = || LogFollower::new(dir.clone(), LogPosition::default()).skip_to_end();
        let seq = settings.numbered.then(|| next().unwrap_or(0));
        Self { dir, settings, number: None, file: None, length: 0, batch: Vec::new(), seq }
    }

    /// Returns the record's size, or the line's if no log is kept.
    pub fn record(&mut self, stream: Stream, line: &[u8], time: Timestamp) -> usize {
        if !self.settings.enabled {
            return line.len();
        }
        if self.length + self.batch.len() as u64 >= self.settings.file_bytes_max {
            self.flush();
            self.file = None;
            self.length = 0;
        }
        let record = Record {
            log: &String::from_utf8_lossy(line),
            stream,
            attrs: &self.settings.attributes,
            time,
            seq: self.seq,
        };
        self.seq = self.seq.map(|seq| seq.saturating_add(1));
        let before = self.batch.len();
        if serde_json::to_writer(&mut self.batch, &record).is_ok() {
            self.batch.push(b'\n');
        }
        let size = self.batch.len() - before;
        if self.batch.len() >= BATCH_BYTES {
            self.flush();
        }
        size
    }

    pub fn flush(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        if self.file.is_none() {
            self.file = self.next_file().ok();
        }
        if let Some(file) = &mut self.file {
            match file.write_all(&self.batch) {
                Ok(()) => self.length += self.batch.len() as u64,
                // Ends whatever part of a record was written, so that the next one can be read.
                Err(_) => return self.batch = vec![b'\n'],
            }
        }
        self.batch.clear();
    }

    fn next_file(&mut self) -> io::Result<File> {
        // A task that is restarted in place goes on after its earlier files.
        let previous = match self.number {
            Some(number) => number,
            None => file_numbers(&self.dir)?.last().copied().unwrap_or(0),
        };
        let file = File::create_new(plain_path(&self.dir, previous + 1))?;
        self.number = Some(previous + 1);
        if let Some(expired) =
            (previous + 1).checked_sub(self.settings.files_max.into()).filter(|number| *number > 0)
        {
            let _ = fs::remove_file(plain_path(&self.dir, expired));
            let _ = fs::remove_file(compressed_path(&self.dir, expired));
        }
        if self.settings.compress {
            let _ = self.compress(previous);
        }
        Ok(file)
    }

    fn compress(&self, number: u64) -> io::Result<()> {
        let mut plain = File::open(plain_path(&self.dir, number))?;
        let draft = self.dir.join("compressing");
        let mut encoder = GzEncoder::new(File::create(&draft)?, Compression::fast());
        io::copy(&mut plain, &mut encoder)?;
        encoder.finish()?;
        fs::rename(draft, compressed_path(&self.dir, number))?;
        fs::remove_file(plain_path(&self.dir, number))
    }
}
