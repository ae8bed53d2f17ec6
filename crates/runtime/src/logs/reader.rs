//! Reads a task's records in order, across rotation, while they are being written.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;
use muster_model::{
    log::{LogQuery, LogRecord},
    time::Timestamp,
};

use super::{compressed_path, file_numbers, plain_path};
use crate::layout::absent_is_none;

/// Far more than a record of escapes with its attributes; a longer line is damage.
const LINE_BYTES_MAX: u64 = 1 << 20;

/// One call goes through about this much, so that a search of a long log lets other readers in.
pub(super) const TURN_BYTES: u64 = 1 << 20;

type Lines = BufReader<Box<dyn Read + Send>>;

pub(crate) struct LogReader {
    dir: PathBuf,
    since: Option<Timestamp>,
    /// The file being read; 0 before the first.
    number: u64,
    lines: Option<Lines>,
    /// The bytes of it that have been read, `line` included.
    offset: u64,
    /// The start of a line whose end is not written yet.
    line: Vec<u8>,
    /// Lines to pass over before the tail begins.
    skip: u64,
    /// Without `follow`: the last file and the number of lines to give, or a task that writes
    /// faster than it is read would keep its reader for ever.
    last_number: u64,
    left: u64,
    /// Until the start of the tail is found.
    search: Option<TailSearch>,
}

/// Counts the lines of each file, from the newest back.
struct TailSearch {
    /// Oldest first. The last is being counted, in `lines` and `count`.
    numbers: Vec<u64>,
    lines: Option<Lines>,
    count: u64,
    /// The lines that the files after it did not have.
    wanted: u64,
}

impl LogReader {
    pub fn open(dir: PathBuf, query: LogQuery) -> io::Result<Self> {
        let numbers = file_numbers(&dir)?;
        let mut reader = Self {
            dir,
            since: query.since,
            number: 0,
            lines: None,
            offset: 0,
            line: Vec::new(),
            skip: 0,
            last_number: if query.follow { u64::MAX } else { numbers.last().copied().unwrap_or(0) },
            left: query.tail.filter(|_| !query.follow).unwrap_or(u64::MAX),
            search: query.tail.map(|wanted| TailSearch { numbers, lines: None, count: 0, wanted }),
        };
        reader.search_on()?;
        Ok(reader)
    }

    fn search_on(&mut self) -> io::Result<()> {
        let Some(mut search) = self.search.take() else { return Ok(()) };
        let mut room = TURN_BYTES;
        while let Some(&number) = search.numbers.last() {
            if search.lines.is_none() {
                search.lines = open(&self.dir, number)?;
            }
            if let Some(lines) = &mut search.lines {
                let mut part = lines.take(room);
                search.count += count_lines(&mut part)?;
                room = part.limit();
            }
            if room == 0 {
                self.search = Some(search);
                break;
            }
            if search.count >= search.wanted {
                self.lines = open(&self.dir, number)?;
                self.number = number;
                self.skip = if self.lines.is_some() { search.count - search.wanted } else { 0 };
                break;
            }
            search.wanted -= search.count;
            (search.lines, search.count) = (None, 0);
            search.numbers.pop();
        }
        Ok(())
    }

    /// Follows on from a [`place`](Self::place), or from the next file if that one is gone.
    pub fn resume(dir: PathBuf, number: u64, offset: u64) -> io::Result<Self> {
        let mut lines = open(&dir, number)?;
        if let Some(lines) = &mut lines {
            io::copy(&mut lines.take(offset), &mut io::sink())?;
        }
        let query = LogQuery { follow: true, ..LogQuery::default() };
        Ok(Self { number, lines, offset, ..Self::open(dir, query)? })
    }

    /// The file, and the offset in it of the next line.
    pub fn place(&self) -> (u64, u64) {
        (self.number, self.offset.saturating_sub(self.line.len() as u64))
    }

    /// The next line as it is written, whatever the query. `None` if there is no more for now.
    pub fn take_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        Ok(self.next_line()?.then(|| std::mem::take(&mut self.line)))
    }

    /// Up to `count_max` further records, or none if the turn went on passing over others.
    /// `None` means that there are no more for now.
    pub fn read(&mut self, count_max: usize) -> io::Result<Option<Vec<LogRecord>>> {
        if self.search.is_some() {
            self.search_on()?;
            return Ok(Some(Vec::new()));
        }
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < count_max
            && bytes < TURN_BYTES
            && self.left > 0
            && self.next_line()?
        {
            bytes += self.line.len() as u64;
            if self.skip > 0 {
                self.skip -= 1;
            } else if let Ok(record) = serde_json::from_slice::<LogRecord>(&self.line) {
                self.left -= 1;
                // A line that does not parse is what a full disk or a power cut left of a record.
                records
                    .extend(self.since.is_none_or(|since| record.time >= since).then_some(record));
            }
            self.line.clear();
        }
        Ok((bytes > 0).then_some(records))
    }

    /// Whether `self.line` now holds a whole line.
    fn next_line(&mut self) -> io::Result<bool> {
        loop {
            if self.fill_line()? {
                return Ok(true);
            }
            let next = file_numbers(&self.dir)?.into_iter().find(|number| *number > self.number);
            let Some(next) = next.filter(|next| *next <= self.last_number) else {
                return Ok(false);
            };
            // The file may have grown between our reaching its end and its successor's creation.
            if self.fill_line()? {
                return Ok(true);
            }
            self.line.clear();
            self.lines = open(&self.dir, next)?;
            (self.number, self.offset) = (next, 0);
        }
    }

    fn fill_line(&mut self) -> io::Result<bool> {
        let Some(lines) = &mut self.lines else { return Ok(false) };
        let mut room = lines.take(LINE_BYTES_MAX - self.line.len() as u64);
        self.offset += room.read_until(b'\n', &mut self.line)? as u64;
        Ok(self.line.ends_with(b"\n") || self.line.len() as u64 >= LINE_BYTES_MAX)
    }
}

/// `None` if the file has been rotated away.
fn open(dir: &Path, number: u64) -> io::Result<Option<Lines>> {
    let source: Option<Box<dyn Read + Send>> =
        match absent_is_none(File::open(plain_path(dir, number)))? {
            Some(file) => Some(Box::new(file)),
            None => absent_is_none(File::open(compressed_path(dir, number)))?
                .map(|file| Box::new(GzDecoder::new(file)) as _),
        };
    Ok(source.map(BufReader::new))
}

fn count_lines(lines: &mut impl BufRead) -> io::Result<u64> {
    let mut count = 0;
    loop {
        let chunk = lines.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(count);
        }
        count += chunk.iter().filter(|byte| **byte == b'\n').count() as u64;
        lines.consume(length);
    }
}
