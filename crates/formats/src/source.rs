//! Text files, decoded as their author's editor wrote them, and places in them.
//!
//! Invariant: a source's text is UTF-8 with `\n` line ends and no byte-order mark.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use muster_model::encoding::{self, NotText};

use crate::diagnostic::Position;

/// A hundred times the largest stack file seen in use.
pub(crate) const FILE_BYTES_MAX: usize = 8 << 20;

#[derive(Debug)]
pub(crate) struct Source {
    /// As the user would name it.
    pub path: PathBuf,
    pub text: String,
    line_starts: Vec<usize>,
}

/// A place in a source. Lines and columns count from 1, columns in characters.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub source: Rc<Source>,
    pub line: usize,
    pub column: usize,
}

/// Stands in for the disk, so that no path in a file leads to another of the machine's.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// In place of the usual limit on what the files expand to.
    pub expansion_max: usize,
}

impl Sandbox {
    pub(crate) fn read(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
        bounded(self.files.get(path).ok_or(io::ErrorKind::NotFound)?.clone(), bytes_max)
    }
}

impl Source {
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Rc<Self>, NotText> {
        let text = encoding::text(bytes)?;
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let line_starts = std::iter::once(0).chain(breaks).collect();
        Ok(Rc::new(Self { path: path.to_owned(), text, line_starts }))
    }

    pub fn place(self: &Rc<Self>, offset: usize) -> Place {
        let line = self.line_starts.partition_point(|start| *start <= offset);
        let before = self.text.get(self.line_starts[line - 1]..offset).unwrap_or_default();
        Place { source: self.clone(), line, column: before.chars().count() + 1 }
    }

    pub fn line(&self, number: usize) -> &str {
        let start = |index: usize| self.line_starts.get(index).copied().unwrap_or(self.text.len());
        self.text[start(number.saturating_sub(1))..start(number)].trim_end_matches('\n')
    }
}

impl Place {
    pub fn position(&self) -> Position {
        Position { file: self.source.path.clone(), line: self.line, column: self.column }
    }
}

/// Reads a whole file, unless it is longer than `bytes_max`.
pub(crate) fn read_bounded(path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(bytes_max as u64 + 1).read_to_end(&mut bytes)?;
    bounded(bytes, bytes_max)
}

pub(crate) fn bounded(bytes: Vec<u8>, bytes_max: usize) -> io::Result<Vec<u8>> {
    if bytes.len() <= bytes_max {
        return Ok(bytes);
    }
    let limit = muster_model::quantity::Bytes(bytes_max as u64);
    Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over the limit of {limit}")))
}
