//! The bytes of a file that somebody saved, as text.
//!
//! Invariant: the text has `\n` line ends, and no line starts with a byte-order mark.

/// Where the first fault is. Lines and columns count from 1, columns in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not UTF-8 text; save the file as UTF-8")]
pub struct NotText {
    pub line: usize,
    pub column: usize,
}

/// Reads UTF-8, or UTF-16 after a byte-order mark.
pub fn text(bytes: &[u8]) -> Result<String, NotText> {
    let (text, is_malformed) = decode(bytes);
    let is_fault = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    let fault = (1..).zip(text.lines()).find_map(|(line, characters)| {
        Some(NotText { line, column: characters.chars().position(is_fault)? + 1 })
    });
    fault.map_or(Ok(text), Err)
}

/// As [`text`], with U+FFFD for what is malformed: for formats that pass over much of a file.
pub fn lossy(bytes: &[u8]) -> String {
    decode(bytes).0
}

fn decode(bytes: &[u8]) -> (String, bool) {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // `cat` leaves a mark before each file that it joins.
    let lines = text.split_inclusive('\n').map(|line| line.trim_start_matches('\u{feff}'));
    (lines.collect(), is_malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_editors_save_reads_alike() {
        for bytes in [
            &b"a\n\xc3\xa9\n"[..],
            b"a\r\xc3\xa9\r\n",
            b"\xef\xbb\xbfa\r\n\xef\xbb\xbf\xc3\xa9\r\n",
            b"\xff\xfea\0\r\0\n\0\xe9\0\n\0",
            b"\xfe\xff\0a\0\n\0\xe9\0\n",
        ] {
            assert_eq!(text(bytes).unwrap(), "a\né\n", "{}", bytes.escape_ascii());
        }
        assert_eq!(text("\u{fffd}".as_bytes()).unwrap(), "\u{fffd}");
    }

    #[test]
    fn any_other_encoding_is_refused_where_it_shows() {
        for (bytes, line, column) in [
            (&b"a\r\ncaf\xe9"[..], 2, 4),
            (b"a\0b\0", 1, 2),
            (b"\xff\xfea\0b", 1, 2),
            (b"\xff\xfe\0\0a\0\0\0", 1, 1),
            // As `>>` in PowerShell appends to a file in UTF-8.
            (b"a\nb\0\r\0\n\0", 2, 2),
        ] {
            assert_eq!(text(bytes), Err(NotText { line, column }), "{}", bytes.escape_ascii());
        }
    }
}
