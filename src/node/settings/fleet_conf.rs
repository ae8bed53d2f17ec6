//! The syntax of fleet's `fleet.conf`: `key=value` lines, as its INI reader takes them.
//!
//! Invariant: a line that cannot be read is an error with its number, and no value is
//! quoted in one, since it may be a password.

use std::path::Path;

use muster_model::encoding;

use crate::cli::Failure;

/// One key's value, from the file or a variable.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// In lower case.
    pub key: String,
    pub value: String,
    /// Where it was given, like `fleet.conf:3: metadata` or `FLEET_METADATA`.
    pub origin: String,
}

/// In the file's order. A key under a `[section]`, which fleet never reads, is `section.key`.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Vec<Entry>, Failure> {
    let (mut entries, mut section) = (Vec::new(), String::new());
    for (number, line) in lines(bytes) {
        let place = format!("{}:{number}", path.display());
        let fault = |cause: &str| Failure::Usage(format!("{place}: {cause}"));
        if line.contains('\0') {
            return Err(fault(NOT_TEXT));
        }
        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = format!("{}.", name.trim());
            continue;
        }
        let (key, value) = assignment(&line).ok_or_else(|| fault("write KEY=VALUE here"))?;
        let value = unquoted(value).ok_or_else(|| fault("the value's quote is not closed"))?;
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(fault(NOT_TEXT));
        }
        let key = format!("{section}{key}").to_lowercase();
        let origin = format!("{place}: {}", key.escape_debug());
        entries.push(Entry { key, value: value.to_owned(), origin });
    }
    Ok(entries)
}

const NOT_TEXT: &str = "this is not UTF-8 text; save the file as UTF-8";

/// The keys of a file that may be in another format.
pub fn keys(bytes: &[u8]) -> Vec<String> {
    let lines = lines(bytes);
    lines.iter().filter_map(|(_, line)| Some(assignment(line)?.0.to_lowercase())).collect()
}

/// Those that say something, trimmed and joined where one ends in a backslash, with their numbers.
fn lines(bytes: &[u8]) -> Vec<(usize, String)> {
    let text = encoding::lossy(bytes);
    let (mut all, mut continues) = (Vec::<(usize, String)>::new(), false);
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        let part = line.strip_suffix('\\').unwrap_or(line);
        match all.last_mut() {
            Some((_, whole)) if continues => whole.push_str(part),
            _ => all.push((number, part.to_owned())),
        }
        continues = line.ends_with('\\');
    }
    all.retain(|(_, line)| !line.is_empty() && !line.starts_with(COMMENT));
    all
}

const COMMENT: [char; 2] = ['#', ';'];

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once('=')?;
    let key = key.trim();
    (!key.is_empty() && !key.contains(char::is_whitespace)).then_some((key, value.trim()))
}

/// Without its quotes and its comment. `None` if it opens a quote and does not close it.
fn unquoted(value: &str) -> Option<&str> {
    let bare = || value.split(COMMENT).next().map(str::trim);
    let Some(quote) = value.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        return bare();
    };
    let (inner, rest) = value.strip_prefix(quote)?.split_once(quote)?;
    // What goes on after the quote is a list, like `"a", "b"`.
    if rest.is_empty() || rest.trim_start().starts_with(COMMENT) { Some(inner) } else { bare() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
        let entries = parse("f".as_ref(), bytes).map_err(|failure| failure.to_string())?;
        Ok(entries.into_iter().map(|entry| (entry.key, entry.value)).collect())
    }

    #[test]
    fn a_value_is_read_however_it_is_written() {
        for (text, value) in [
            (&b"k=a=1,b=2"[..], "a=1,b=2"),
            (b"  K = \"a # b\"  \n", "a # b"),
            (b"k='a' ; why", "a"),
            (b"k=a b # why", "a b"),
            (b"k= # nothing", ""),
            (b"k=[\"a\", \"b\"]", "[\"a\", \"b\"]"),
            (b"k=\"a\", \"b\"", "\"a\", \"b\""),
            (b"k=a,\\\n   b\n", "a,b"),
            (b"k=a\\", "a"),
            (b"\xef\xbb\xbf; caf\xe9\r\n\r\nk=a\r\n", "a"),
            (b"\xff\xfek\0=\0a\0", "a"),
            (b"# old\rk=a\r", "a"),
        ] {
            assert_eq!(
                read(text).unwrap(),
                [("k".into(), value.into())],
                "{}",
                text.escape_ascii()
            );
        }
        assert_eq!(read(b"[Fleet]\nk=a").unwrap(), [("fleet.k".into(), "a".into())]);
    }

    #[test]
    fn a_line_that_cannot_be_read_is_named_and_not_shown() {
        for (text, says) in [
            (&b"\na=\\\nb\nhunter2"[..], "f:4: write KEY=VALUE here"),
            (b"export k=hunter2", "f:1: write KEY=VALUE here"),
            (b"=hunter2", "f:1: write KEY=VALUE here"),
            (b"k=\"hunter2", "f:1: the value's quote is not closed"),
            (b"k=caf\xe9", "f:1: this is not UTF-8 text; save the file as UTF-8"),
            (b"k\0=\0", "f:1: this is not UTF-8 text; save the file as UTF-8"),
        ] {
            assert_eq!(read(text).unwrap_err(), says);
        }
    }
}
