//! Compose's `$VARIABLE` and `${VARIABLE…}` forms.
//!
//! Invariant: what a variable holds is never expanded again, and an error quotes
//! no part of the value that it is in.

use std::collections::BTreeMap;

use crate::{
    report::{Problem, Report, problem},
    tree::{Node, Value},
};

pub(super) type Variables = BTreeMap<String, String>;

/// Far deeper than anyone nests defaults.
const DEPTH_MAX: usize = 32;

/// The largest config fits, and the kernel takes no variable a tenth as long.
const VALUE_BYTES_MAX: usize = 2 << 20;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Expansion {
    pub text: String,
    /// The variables that were used with no value and no default.
    pub unset: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Failure {
    #[error("`${{` has no closing `}}`")]
    Unclosed,
    #[error("`${{` must be followed by a name, and then `}}`, `:-`, `-`, `:?`, `?`, `:+` or `+`")]
    Malformed,
    #[error("variables are nested more than {DEPTH_MAX} deep")]
    TooDeep,
    #[error("variables make this value too long")]
    TooLong,
    #[error("the required variable {name} has no value{}{message}", if message.is_empty() { "" } else { ": " })]
    Required { name: String, message: String },
}

impl Failure {
    pub fn problem(&self) -> Problem {
        let problem = problem(self.to_string());
        match self {
            Self::Unclosed | Self::Malformed => problem.help("write `$$` for a dollar sign"),
            Self::Required { .. } => problem.help("set it in the environment or in .env"),
            Self::TooDeep | Self::TooLong => problem,
        }
    }
}

/// Expands every value under `node`. Keys stay as they are.
pub(super) fn tree(node: &mut Node, variables: &Variables, report: &Report) {
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(|item| tree(item, variables, report)),
        Value::Map(map) => map.values_mut().for_each(|item| tree(item, variables, report)),
        Value::Text(_) if report.is_exhausted() => node.value = Value::Invalid,
        Value::Text(text) if text.contains('$') => match expand(text, &[variables]) {
            Ok(Expansion { text, unset }) => {
                report.spend(text.len(), &node.place);
                for name in &unset {
                    // What follows a stray `$` in a secret is part of the secret.
                    let name = if report.is_hidden(&node.place) { "in this secret" } else { name };
                    let problem =
                        problem(format!("the variable {name} is not set, so it is empty"))
                            .help("set it in the environment or in .env, or write `$$` for a `$`");
                    report.warn(&node.place, problem);
                }
                (node.value, node.plain) = (Value::Text(text), false);
                node.incomplete = !unset.is_empty();
            }
            Err(failure) => {
                report.error(&node.place, failure.problem());
                node.value = Value::Invalid;
            }
        },
        _ => {}
    }
}

/// The first of `scopes` that has a variable gives its value.
pub(super) fn expand(text: &str, scopes: &[&Variables]) -> Result<Expansion, Failure> {
    let mut expander = Expander { scopes, expansion: Expansion::default() };
    expander.text(text, 0)?;
    Ok(expander.expansion)
}

pub(super) fn lookup<'a>(name: &str, scopes: &[&'a Variables]) -> Option<&'a str> {
    scopes.iter().find_map(|scope| scope.get(name)).map(String::as_str)
}

struct Expander<'a> {
    scopes: &'a [&'a Variables],
    expansion: Expansion,
}

impl Expander<'_> {
    fn text(&mut self, mut rest: &str, depth: usize) -> Result<(), Failure> {
        if depth > DEPTH_MAX {
            return Err(Failure::TooDeep);
        }
        while let Some((before, after)) = rest.split_once('$') {
            self.push(before)?;
            rest = if let Some(inside) = after.strip_prefix('{') {
                let end = closing_brace(inside).ok_or(Failure::Unclosed)?;
                self.braced(&inside[..end], depth)?;
                &inside[end + 1..]
            } else if let Some((name, tail)) = split_name(after) {
                self.variable(name)?;
                tail
            } else {
                self.push("$")?;
                after.strip_prefix('$').unwrap_or(after)
            };
        }
        self.push(rest)
    }

    fn braced(&mut self, inside: &str, depth: usize) -> Result<(), Failure> {
        let (name, rest) = split_name(inside).ok_or(Failure::Malformed)?;
        if rest.is_empty() {
            return self.variable(name);
        }
        let needs_text = rest.starts_with(':');
        let value = lookup(name, self.scopes).filter(|value| !(needs_text && value.is_empty()));
        match (rest[usize::from(needs_text)..].split_at_checked(1), value) {
            (Some(("-" | "?", _)), Some(value)) => self.push(value),
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
                self.text(other, depth + 1)
            }
            (Some(("+", _)), None) => Ok(()),
            (Some(("?", message)), None) => {
                self.expansion.text.clear();
                self.text(message, depth + 1)?;
                let message = std::mem::take(&mut self.expansion.text);
                Err(Failure::Required { name: name.to_owned(), message })
            }
            _ => Err(Failure::Malformed),
        }
    }

    fn variable(&mut self, name: &str) -> Result<(), Failure> {
        let value = lookup(name, self.scopes);
        self.expansion.unset.extend(value.is_none().then(|| name.to_owned()));
        self.push(value.unwrap_or_default())
    }

    fn push(&mut self, text: &str) -> Result<(), Failure> {
        if self.expansion.text.len() + text.len() > VALUE_BYTES_MAX {
            return Err(Failure::TooLong);
        }
        self.expansion.text += text;
        Ok(())
    }
}

fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    (end > 0 && !text.starts_with(|c: char| c.is_ascii_digit())).then(|| text.split_at(end))
}

/// Braces nest, so that a default may hold JSON or a template. Failing that, the last one closes.
fn closing_brace(inside: &str) -> Option<usize> {
    let mut open = 0usize;
    let balanced = inside.bytes().position(|byte| {
        let closes = byte == b'}' && open == 0;
        open = (open + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        closes
    });
    balanced.or_else(|| inside.rfind('}'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(text: &str) -> Result<Expansion, Failure> {
        let pairs = [("A", "a"), ("EMPTY", ""), ("DOLLAR", "$A")];
        expand(text, &[&pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()])
    }

    #[test]
    fn every_form_follows_compose() {
        for (text, expected) in [
            ("$A ${A}b $A-x $DOLLAR", "a ab a-x $A"),
            ("$$A $$$A $${A} $ $1 $( 5$", "$A $a ${A} $ $1 $( 5$"),
            ("${A:-d} ${EMPTY:-d} ${NONE:-d}", "a d d"),
            ("${A-d} ${EMPTY-d} ${NONE-d}", "a  d"),
            ("${A:+r} ${EMPTY:+r} ${NONE:+r}", "r  "),
            ("${A+r} ${EMPTY+r} ${NONE+r}", "r r "),
            ("${A:?m} ${EMPTY?m}", "a "),
            ("${NONE:-${NONE:-$A}} ${A:-${NONE?unused}}", "a a"),
            ("${NONE:-{{.Task.Slot}}}/${NONE:-a-b:-c}}", "{{.Task.Slot}}/a-b:-c}"),
        ] {
            assert_eq!(run(text), Ok(Expansion { text: expected.to_owned(), unset: vec![] }));
        }
        assert_eq!(run("<$NONE${OTHER}>").unwrap().unset, ["NONE", "OTHER"]);
    }

    #[test]
    fn a_faulty_form_is_refused() {
        let required = |name: &str, message: &str| Failure::Required {
            name: name.to_owned(),
            message: message.to_owned(),
        };
        for (text, failure) in [
            ("${A", Failure::Unclosed),
            ("${}", Failure::Malformed),
            ("${A/x/y}", Failure::Malformed),
            ("${A:é}", Failure::Malformed),
            ("x${EMPTY:?set-it $A}", required("EMPTY", "set-it a")),
            ("${NONE?}", required("NONE", "")),
            (&format!("{}{}", "${N:-".repeat(99), "}".repeat(99)), Failure::TooDeep),
        ] {
            assert_eq!(run(text), Err(failure), "{text}");
        }
    }
}
