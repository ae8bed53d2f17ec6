//! Characters that come along with text from a web page or a word processor, and change its meaning.
//!
//! Invariant: what is said of a text quotes none of it, since it may be a password.

use crate::report::{Problem, problem};

const NO_BREAK_SPACES: [char; 3] = ['\u{a0}', '\u{2007}', '\u{202f}'];

/// Not the joiners, which scripts and emoji need.
const INVISIBLE: [char; 6] = ['\u{ad}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{2060}', '\u{feff}'];

/// Not `’`, which is also an apostrophe.
const CURLY_QUOTES: [char; 4] = ['“', '”', '„', '‘'];

/// What the text has that cannot be seen, and what to do about it.
pub(crate) fn unseen(text: &str) -> Option<&'static str> {
    if text.contains(NO_BREAK_SPACES) {
        Some("no-break spaces; replace them with plain ones")
    } else {
        text.contains(INVISIBLE).then_some("an invisible character; type it anew")
    }
}

/// For a value that is read as it stands, which its author may not expect.
pub(crate) fn doubt(value: &str, is_quoted: bool) -> Option<Problem> {
    if value.is_ascii() {
        return None;
    }
    let is_curly = !is_quoted && value.contains(CURLY_QUOTES);
    let found = unseen(value).or(is_curly.then_some("curly quotes; replace them with plain ones"));
    found.map(|found| problem(format!("this value has {found}")))
}

/// As [`doubt`], in a format whose single quotes say that a value is meant as it is.
pub(crate) fn doubt_unless_meant(value: &str, is_quoted: bool) -> Option<Problem> {
    doubt(value, is_quoted).map(|it| it.help("if it is meant so, put it in single quotes"))
}
