//! Reads what `strace -f -y -xx` prints, where every text and path is in hexadecimal.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::Moment;

/// A system call that succeeded.
pub(super) struct Call {
    pub thread: u32,
    pub name: String,
    pub arguments: String,
    pub result: String,
    pub began: Moment,
    pub done: Moment,
}

/// In the order in which they returned.
pub(super) fn parse(trace: &str) -> Vec<Call> {
    let (mut unfinished, mut end) = (HashMap::new(), 0);
    let call = |line: &str| {
        let start = Moment(end);
        end += line.len() as u64;
        let (thread, text) = line.split_once(' ')?;
        let (thread, text) = (thread.parse().ok()?, text.trim());
        if let Some(head) = text.strip_suffix(" <unfinished ...>") {
            unfinished.insert(thread, (start, head.to_owned()));
            return None;
        }
        let (began, text) = match text.strip_prefix("<... ") {
            None => (start, text.to_owned()),
            Some(rest) => {
                let (began, head) = unfinished.remove(&thread)?;
                (began, head + rest.split_once("resumed>")?.1)
            }
        };
        let (call, result) = text.rsplit_once('=')?;
        let (name, arguments) = call.trim_end().strip_suffix(')')?.split_once('(')?;
        let [name, arguments, result] = [name, arguments, result.trim()].map(str::to_owned);
        let succeeded = result.starts_with(|c: char| c.is_ascii_digit());
        succeeded.then_some(Call { thread, name, arguments, result, began, done: Moment(end) })
    };
    trace.split_inclusive('\n').filter_map(call).collect()
}

impl Call {
    pub fn argument(&self, place: usize) -> &str {
        self.arguments.split(',').nth(place).unwrap_or_default().trim()
    }

    /// The text that is one argument.
    pub fn text(&self, place: usize) -> PathBuf {
        as_path(self.argument(place).trim_matches('"'))
    }

    /// What a write was given, whether in one buffer or in several.
    pub fn bytes(&self) -> Vec<u8> {
        self.arguments.split('"').skip(1).step_by(2).flat_map(unhex).collect()
    }

    pub fn mode(&self) -> u32 {
        let mut words = self.arguments.split([' ', ',', '=', '}']).filter(|it| it.starts_with('0'));
        words.find_map(|word| u32::from_str_radix(word, 8).ok()).unwrap_or(0o777)
    }
}

/// The number of a descriptor, if it has one, and its file, unless that is deleted.
pub(super) fn descriptor(text: &str) -> Option<(Option<u32>, PathBuf)> {
    let (number, path) = text.strip_suffix('>')?.split_once('<')?;
    Some((number.parse().ok(), as_path(path)))
}

fn as_path(hex: &str) -> PathBuf {
    OsString::from_vec(unhex(hex)).into()
}

fn unhex(hex: &str) -> Vec<u8> {
    let (hex, mut bytes, mut at) = (hex.as_bytes(), Vec::new(), 0);
    let digit = |c: u8| if c <= b'9' { c - b'0' } else { c - b'a' + 10 };
    // Megabytes pass through here, and iterators are slow in an unoptimised build.
    while at + 4 <= hex.len() && hex[at] == b'\\' {
        bytes.push((digit(hex[at + 2]) << 4) | digit(hex[at + 3]));
        at += 4;
    }
    bytes
}
