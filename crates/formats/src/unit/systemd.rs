//! How systemd reads a unit's lines, which is not quite how fleet does.
//!
//! It passes over comments among continued lines, and a doubled backslash continues nothing.

use std::collections::BTreeSet;

use super::syntax::is_comment;

/// The value with its continued lines joined.
pub(super) fn unfolded(value: &str) -> String {
    let lines: Vec<_> = joined(&format!("={value}")).into_iter().map(|(_, line)| line).collect();
    lines.join(" ").strip_prefix('=').unwrap_or_default().trim().to_owned()
}

/// The line of the first of systemd's own options in `written` that it would not find in `stored`.
pub(super) fn first_lost(written: &str, stored: &str) -> Option<usize> {
    let kept: BTreeSet<_> = options(stored).map(|(_, option)| option).collect();
    options(written).find(|(_, option)| !kept.contains(option)).map(|(line, _)| line)
}

pub(super) fn continues(line: &str) -> bool {
    (line.len() - line.trim_end_matches('\\').len()) % 2 == 1
}

/// Each with its line, as its section, name and value. Runs of blanks count as one.
fn options(text: &str) -> impl Iterator<Item = (usize, [String; 3])> {
    let mut section = None;
    joined(text).into_iter().filter_map(move |(number, line)| {
        if line.trim_start().starts_with('[') {
            section = Some(line.trim().to_owned()).filter(|heading| !heading.starts_with("[X-"));
            return None;
        }
        let (name, value) = line.split_once('=')?;
        let words: Vec<_> = value.split_whitespace().collect();
        Some((number, [section.clone()?, name.trim().to_owned(), words.join(" ")]))
    })
}

/// The lines without comments, each with those that continue it, and the number of its first.
fn joined(text: &str) -> Vec<(usize, String)> {
    let (mut lines, mut is_open) = (Vec::<(usize, String)>::new(), false);
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !is_comment(line)) {
        let part = line.strip_suffix('\\').filter(|_| continues(line)).unwrap_or(line);
        match lines.last_mut().filter(|_| is_open) {
            Some((_, whole)) => whole.extend([" ", part]),
            None => lines.push((number, part.to_owned())),
        }
        is_open = continues(line);
    }
    lines
}
