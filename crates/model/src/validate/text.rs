//! The kinds of text that specs hold, and what each may contain.

use super::Check;
use crate::{Labels, limits::LABELS_BYTES_MAX};

/// The kernel's `PATH_MAX`, less the closing NUL.
const PATH_BYTES_MAX: usize = 4095;

/// The longest name in DNS.
const HOST_BYTES_MAX: usize = 253;

/// The text with a letter in place of each `{{…}}`.
pub(super) fn without_templates(text: &str) -> String {
    let mut plain = String::new();
    let mut rest = text;
    while let Some((before, (_, after))) =
        rest.split_once("{{").and_then(|(before, open)| Some((before, open.split_once("}}")?)))
    {
        plain.extend([before, "x"]);
        rest = after;
    }
    plain + rest
}

/// One spelling for each path: no `.`, and no doubled or closing `/`.
pub(super) fn normal_path(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    format!("/{}", parts.join("/"))
}

impl Check<'_> {
    /// Anything that a system call can take. The text is not quoted, since it may be a password.
    pub(super) fn argument(&mut self, what: &str, text: &str) {
        if text.contains('\0') {
            self.fail(format!("{what} holds a NUL character; take it out"));
        }
    }

    pub(super) fn line(&mut self, what: &str, text: &str) {
        if text.is_empty() {
            self.fail(format!("{what} is empty"));
        } else if text.contains(char::is_control) {
            self.fail(format!("{what} {text:?} holds a control character; take it out"));
        }
    }

    pub(super) fn word(&mut self, what: &str, text: &str) {
        self.line(what, text);
        if text.contains(|c: char| c.is_whitespace() && !c.is_control()) {
            self.fail(format!("{what} {text:?} holds a space; take it out"));
        }
    }

    /// Looser than DNS's own rule, as the names in real files are.
    pub(super) fn host(&mut self, what: &str, text: &str) {
        let plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.*".contains(&b));
        if !plain || !(1..=HOST_BYTES_MAX).contains(&text.len()) {
            self.fail(format!(
                "{what} {text:?} is not a host name: use 1 to {HOST_BYTES_MAX} letters, digits, \
                 `-`, `_` or `.`"
            ));
        }
    }

    pub(super) fn path(&mut self, what: &str, path: &str) {
        if path.len() > PATH_BYTES_MAX {
            return self.fail(format!("{what} is longer than {PATH_BYTES_MAX} bytes"));
        }
        self.line(what, path);
    }

    pub(super) fn absolute_path(&mut self, what: &str, path: &str) {
        self.path(what, path);
        if !path.is_empty() && !path.starts_with('/') {
            self.fail(format!("{what} {path:?} is not an absolute path; start it with `/`"));
        }
    }

    /// A path that is joined to a root, and must stay below it.
    pub(super) fn contained(&mut self, what: &str, path: &str) {
        if path.split('/').any(|part| part == "..") {
            self.fail(format!("{what} {path:?} holds `..`; write the path without it"));
        }
    }

    pub(super) fn labels(&mut self, field: &'static str, labels: &Labels) {
        let bytes = labels.iter().map(|(key, value)| key.len() + value.len()).sum();
        self.at(field).at_most(bytes, LABELS_BYTES_MAX, "bytes of labels or options");
        for (key, value) in labels {
            self.at_key(field, key).line("the key", key);
            self.argument(&format!("the value of {key:?}"), value);
        }
    }
}
