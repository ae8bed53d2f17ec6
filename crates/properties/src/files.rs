//! What holds of every reader of files.

use std::path::PathBuf;

use muster_formats::{
    Sandbox,
    diagnostic::{Diagnostic, Diagnostics, Position},
};
use muster_model::encoding;

/// Small, so that an input which multiplies itself is refused before it slows the search.
const EXPANSION_BYTES_MAX: usize = 2 << 20;

pub fn path(name: &str) -> PathBuf {
    PathBuf::from("/project").join(name)
}

pub fn sandbox<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Sandbox {
    let files = files.into_iter().map(|(name, bytes)| (path(name), bytes.to_vec())).collect();
    Sandbox { files, expansion_max: EXPANSION_BYTES_MAX }
}

/// A refusal has an error, and each finding is in its place.
pub fn assert_explained(refusal: &Diagnostics, sandbox: &Sandbox) {
    assert!(refusal.errors().next().is_some(), "refused with no error: {refusal}");
    assert_in_place(&refusal.0, sandbox);
}

/// Each finding points into its file, shows that line or none, and cannot drive a terminal.
pub fn assert_in_place(found: &[Diagnostic], sandbox: &Sandbox) {
    for one in found {
        assert!(!one.message.is_empty(), "{one:?}");
        assert!(!one.render().contains(|c: char| c.is_control() && c != '\n'), "{one:?}");
        let Some(Position { file, line, column }) = &one.position else { continue };
        let text = sandbox.files.get(file).map(|bytes| encoding::lossy(bytes));
        let line = text.as_ref().and_then(|text| text.split('\n').nth(line.checked_sub(1)?));
        let Some(line) = line else { panic!("there is no such line: {one:?}") };
        assert!((1..=line.chars().count() + 1).contains(column), "no such column: {one:?}");
        // Of a clearsigned line, the signed part is shown.
        assert!(one.source_line.iter().all(|shown| line.contains(shown)), "{line:?}: {one:?}");
    }
}

/// A file of clean UTF-8 with a byte-order mark and CRLF, as Notepad saves it.
pub fn from_notepad(bytes: &[u8]) -> Option<String> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains(['\r', '\u{feff}']))?;
    Some(format!("\u{feff}{}", text.replace('\n', "\r\n")))
}

/// The same files as PowerShell saves them, in UTF-16. Those that are not clean stay as they are.
pub fn from_powershell(sandbox: &Sandbox) -> Sandbox {
    let mut saved = sandbox.clone();
    for bytes in saved.files.values_mut().filter(|bytes| !bytes.is_empty()) {
        if let Some(text) = from_notepad(bytes) {
            *bytes = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        }
    }
    saved
}
