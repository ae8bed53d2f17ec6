//! Text files, decoded as their author's editor wrote them, and places in them.
//!
//! Invariant: a source's text is UTF-8 with `\n` line ends and no byte-order mark.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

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

/// Bytes that are not text in an encoding that can be told from them.
#[derive(Debug)]
pub(crate) struct NotText {
    pub position: Position,
}

impl Source {
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Rc<Self>, NotText> {
        let (text, is_whole) = decode(bytes);
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let fault = text.find('\0').or((!is_whole).then_some(text.len()));
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let line_starts = std::iter::once(0).chain(breaks).collect();
        let source = Rc::new(Self { path: path.to_owned(), text, line_starts });
        match fault {
            None => Ok(source),
            Some(offset) => Err(NotText { position: source.place(offset).position() }),
        }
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

/// The text up to the first fault, and whether there was none.
fn decode(bytes: &[u8]) -> (String, bool) {
    let wide = |width: usize, big_endian: bool| {
        let units = bytes.chunks_exact(width).map(move |unit| {
            let shift_in = |number: u32, byte: &u8| number << 8 | u32::from(*byte);
            if big_endian { unit.iter().fold(0, shift_in) } else { unit.iter().rfold(0, shift_in) }
        });
        let characters: Vec<Option<char>> = match width {
            2 => char::decode_utf16(units.map(|unit| unit as u16)).map(Result::ok).collect(),
            _ => units.map(char::from_u32).collect(),
        };
        let is_whole = bytes.len().is_multiple_of(width) && !characters.contains(&None);
        (characters.into_iter().map_while(|character| character).collect(), is_whole)
    };
    // Without a mark, the zeros of the first character, which is ASCII, give the encoding away.
    match bytes {
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, _, ..] => wide(4, true),
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => wide(4, false),
        [0xfe, 0xff, ..] | [0, _, ..] => wide(2, true),
        [0xff, 0xfe, ..] | [_, 0, ..] => wide(2, false),
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            (valid.to_owned(), valid.len() == bytes.len())
        }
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
