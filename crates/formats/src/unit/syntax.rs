//! A unit's text to its options.
//!
//! Invariant: where fleet and systemd would read a text differently, the options are fleet's and
//! there is a warning. Where only systemd can read it, they are systemd's.

use std::collections::BTreeMap;

use muster_model::{
    suggest::nearest,
    unit::{UnitFile, UnitOption},
};

use super::{Remarks, systemd};
use crate::{pasted, report::problem};

/// fleet refuses a line of this length.
const LINE_BYTES_LIMIT: usize = 2048;

/// Sections whose misspelling systemd would pass over, or this reader.
const SECTIONS: [&str; 16] = [
    "Unit",
    "Install",
    "Service",
    "Socket",
    "Timer",
    "Path",
    "Mount",
    "Automount",
    "Swap",
    "Slice",
    "Scope",
    "Target",
    "Device",
    "BusName",
    "X-Fleet",
    "X-Muster",
];

#[derive(Default)]
pub(super) struct Parsed {
    pub file: UnitFile,
    /// The line on which each of the file's options begins.
    pub lines: Vec<usize>,
}

struct Reader<'a> {
    /// Those not yet read, without their line breaks.
    rest: &'a [&'a str],
    /// That of the line last read.
    number: usize,
    remarks: &'a mut Remarks,
}

pub(super) fn parse(text: &str, remarks: &mut Remarks) -> Parsed {
    let lines: Vec<_> = text.split('\n').collect();
    for (number, _) in (1..).zip(&lines).filter(|(_, line)| line.len() >= LINE_BYTES_LIMIT) {
        let message = format!("line too long (max {LINE_BYTES_LIMIT} bytes)");
        remarks.error(number, problem(message).help("break it, with a backslash at each break"));
    }
    let remarked = remarks.0.len();
    let mut found = Reader { rest: &lines, number: 0, remarks }.options();
    let is_explained = remarks.0.len() > remarked;
    doubt_values(&found, remarks);
    let mut firsts = BTreeMap::new();
    for (line, option) in &found {
        firsts.entry(option.section.clone()).or_insert(*line);
    }
    found.sort_by_key(|(_, option)| firsts.get(&option.section).copied());
    let (lines, options): (Vec<_>, _) = found.into_iter().unzip();
    match UnitFile::new(options) {
        Ok(file) => {
            if !is_explained && let Some(line) = systemd::first_lost(text, &file.text()) {
                let problem = problem(
                    "as in fleet, this value ends at a comment, and systemd would read the stored \
                     unit otherwise than this file",
                );
                remarks.warn(line, problem.help("move the comment out of the continued lines"));
            }
            Parsed { file, lines }
        }
        Err(invalid) => {
            remarks.error(lines.get(invalid.index).copied(), invalid.to_string());
            Parsed::default()
        }
    }
}

fn doubt_values(options: &[(usize, UnitOption)], remarks: &mut Remarks) {
    for (line, option) in options.iter().filter(|(_, option)| option.name != "Description") {
        let doubt = pasted::doubt(&option.name, false).or(pasted::doubt(&option.value, false));
        doubt.into_iter().for_each(|doubt| remarks.warn(*line, doubt));
        if !option.section.starts_with("X-") && has_remark(&systemd::unfolded(&option.value)) {
            let problem = problem("systemd takes this `#` and what follows as part of the value");
            remarks.warn(*line, problem.help("put a comment on a line of its own"));
        }
    }
}

/// Whether a `#` stands alone outside quotes, as it would before a comment in a shell.
fn has_remark(value: &str) -> bool {
    let last_unquoted = value.rsplit(['"', '\'']).next().unwrap_or_default();
    last_unquoted.split_whitespace().any(|word| word == "#")
}

pub(super) fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', ';'])
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<&'a str> {
        let (line, rest) = self.rest.split_first()?;
        (self.rest, self.number) = (rest, self.number + 1);
        Some(line)
    }

    fn options(mut self) -> Vec<(usize, UnitOption)> {
        let (mut options, mut section) = (Vec::new(), None);
        while let Some(line) = self.next() {
            let mut line = line.trim_start();
            if section.is_none() && !line.is_empty() && !line.starts_with(['[', '#', ';']) {
                self.remarks.warn(self.number, "text before the first section has no effect");
                line = line.trim_start_matches(|c| !"[#;".contains(c));
            }
            if is_comment(line) {
                self.skip_comment(line);
            } else if let Some(header) = line.strip_prefix('[') {
                section = Some(self.section(header));
            } else if let Some(section) = section.filter(|_| !line.is_empty()) {
                let number = self.number;
                options.extend(self.option(section, line).map(|option| (number, option)));
            }
        }
        if section.is_none() {
            let problem = problem("this is not a unit: it has no section");
            self.remarks
                .error(1, problem.help("put its options under a heading such as [Service]"));
        }
        options
    }

    fn skip_comment(&mut self, mut line: &'a str) {
        while line.strip_suffix(' ').unwrap_or(line).ends_with('\\') {
            line = self.next().unwrap_or_default();
            if !is_comment(line) && !line.trim().is_empty() {
                let problem = problem("this line is part of the comment before it, as in fleet");
                self.remarks.warn(self.number, problem.help("take the backslash off that comment"));
            }
        }
    }

    fn section(&mut self, header: &'a str) -> &'a str {
        let Some((name, rest)) = header.split_once(']') else {
            self.remarks.error(self.number, "the section's name has no closing `]`");
            return header;
        };
        if !rest.trim().is_empty() {
            let problem = problem(format!("there is text after the heading [{name}]"));
            self.remarks.error(self.number, problem.help("put it on a line of its own"));
        }
        let is_extension = name.starts_with("X-") && nearest(name, SECTIONS).is_none();
        if !SECTIONS.contains(&name) && !is_extension {
            let mut problem = problem(format!("the section [{name}] has no effect"));
            let extended = format!("X-{name}");
            if let Some(meant) = nearest(name.trim(), SECTIONS).or(nearest(&extended, SECTIONS)) {
                problem = problem.help(format!("did you mean [{meant}]?"));
            }
            self.remarks.warn(self.number, problem);
        }
        name
    }

    fn option(&mut self, section: &str, line: &'a str) -> Option<UnitOption> {
        let Some((name, first)) = line.split_once('=') else {
            let help = "write NAME=VALUE; to continue a value, end the line before with a \
                        backslash and nothing after it";
            self.remarks.error(self.number, problem("this line has no `=`").help(help));
            // What it continues into would only give the same error again.
            self.value(line);
            return None;
        };
        let (section, name) = (section.to_owned(), name.trim().to_owned());
        Some(UnitOption { section, name, value: self.value(first) })
    }

    fn value(&mut self, mut line: &'a str) -> String {
        let mut value = String::new();
        while !line.trim().is_empty() {
            value += line;
            if !line.ends_with('\\') {
                if line.trim_end().ends_with('\\') {
                    let problem = problem(
                        "there is a space after this backslash; the stored unit has none, so the \
                         next option becomes part of this one",
                    );
                    self.remarks.warn(self.number, problem.help("take the space out"));
                }
                break;
            }
            if !systemd::continues(line) {
                let problem = problem("fleet continues this line, and systemd does not");
                self.remarks.warn(self.number, problem.help("put that backslash in quotes"));
            }
            self.skip_inner_comments();
            let Some(next) = self.next() else { break };
            let heading = next.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            if heading.is_some_and(|name| SECTIONS.contains(&name)) {
                let problem = problem("this heading is part of the value before it");
                self.remarks.warn(self.number, problem.help("take the backslash off that value"));
            }
            value.push('\n');
            line = next;
        }
        value.trim().to_owned() + if value.ends_with('\n') { "\n" } else { "" }
    }

    /// systemd lets comments stand among continued lines. fleet ends the value at one, and so
    /// fails if what follows is no option.
    fn skip_inner_comments(&mut self) {
        let count = self.rest.iter().take_while(|line| is_comment(line)).count();
        let ends_value = self.rest.iter().take(count).any(|line| !line.ends_with('\\'));
        let after = self.rest.get(count).map_or("", |line| line.trim());
        if ends_value && !after.is_empty() && !after.starts_with('[') && !after.contains('=') {
            (self.rest, self.number) = (self.rest.split_at(count).1, self.number + count);
        }
    }
}
