//! Files of variables: `.env`, `env_file` and `label_file`.
//!
//! Invariant: any value may be a password, so no finding shows a line or part of a value.

use std::rc::Rc;

use super::{
    interpolate::{self, Failure, Variables},
    paths,
};
use crate::{
    pasted,
    report::{Problem, Report, problem},
    source::{Place, Source},
    tree::NODE_BYTES,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Compose,
    /// Everything after the first `=` is the value, as it stands.
    Raw,
}

/// Adds the file's variables to `into`, and returns each name with its place.
/// A `$VARIABLE` is looked up in `outer` first, and then in `into`.
pub(super) fn read(
    source: &Rc<Source>,
    format: Format,
    outer: &[&Variables],
    into: &mut Variables,
    report: &Report,
) -> Vec<(String, Place)> {
    let mut names = Vec::new();
    let mut rest = source.text.trim_start();
    while !rest.is_empty() {
        let place = source.place(source.text.len() - rest.len());
        let scopes = [outer, &[&*into]].concat();
        let (line, mut after) = rest.split_once('\n').unwrap_or((rest, ""));
        let reader = Reader { scopes: &scopes, place: &place, report };
        match reader.statement(line, rest, format, &mut after) {
            Ok(Some((name, value))) if report.spend(NODE_BYTES + value.len(), &place) => {
                into.insert(name.to_owned(), value);
                names.push((name.to_owned(), place.clone()));
            }
            Ok(None) => {}
            Ok(Some(_)) => {
                report.hide(&place);
                break;
            }
            Err(problem) => {
                report.hide(&place);
                report.error(&place, problem);
            }
        }
        rest = after.trim_start();
    }
    names
}

struct Reader<'a> {
    scopes: &'a [&'a Variables],
    place: &'a Place,
    report: &'a Report,
}

impl Reader<'_> {
    /// `line` is the start of `rest`. A value that runs over several lines moves `after`.
    fn statement<'t>(
        &self,
        line: &'t str,
        rest: &'t str,
        format: Format,
        after: &mut &'t str,
    ) -> Result<Option<(&'t str, String)>, Problem> {
        if line.starts_with('#') {
            return Ok(None);
        }
        let separator = line.find(|c| c == '=' || (c == ':' && format == Format::Compose));
        let head = uncommented(&line[..separator.unwrap_or(line.len())]);
        let exported = head.strip_prefix("export").filter(|name| name.starts_with([' ', '\t']));
        let name = exported.unwrap_or(head).trim();
        if !is_name(name, format) {
            return Err(problem("this line is not NAME=VALUE").help("start a comment with `#`"));
        }
        let Some(separator) = separator.filter(|separator| *separator == head.len()) else {
            return Ok(interpolate::lookup(name, self.scopes).map(|value| (name, value.to_owned())));
        };
        let written = &line[separator + 1..];
        let word = written.split(char::is_whitespace).next().unwrap_or_default();
        if line[separator..].starts_with(':') && word.contains('=') {
            let problem = problem(format!("the name {name} ends at its colon, as in Compose"));
            self.warn(problem.help("`format: raw` takes names with colons"));
        }
        let value = match written.trim_start().chars().next() {
            _ if format == Format::Raw => written.to_owned(),
            Some(quote @ ('"' | '\'')) => {
                let inside = &rest[line.len() - written.trim_start().len() + 1..];
                let Some((value, tail)) = unquote(inside, quote) else {
                    *after = "";
                    return Err(problem(format!("the value of {name} lacks its closing {quote}")));
                };
                let trailer;
                (trailer, *after) = tail.split_once('\n').unwrap_or((tail, ""));
                if !trailer.trim().is_empty() && !trailer.trim_start().starts_with('#') {
                    return Err(problem(format!("the value of {name} goes on after its quotes"))
                        .help("put the whole value in quotes, or use `format: raw`"));
                }
                if paths::is_windows(inside) && value.contains(|c: char| c.is_control()) {
                    let problem =
                        problem(format!("the path in {name} has escapes, like \\n or \\t"));
                    self.warn(problem.help("single quotes keep a backslash as it is"));
                }
                if quote == '"' { self.expand(name, &value, true)? } else { value }
            }
            _ => self.expand(name, uncommented(written).trim(), false)?,
        };
        Ok(Some((name, value)))
    }

    fn warn(&self, problem: Problem) {
        self.report.hide(self.place);
        self.report.warn(self.place, problem);
    }

    fn expand(&self, name: &str, value: &str, is_quoted: bool) -> Result<String, Problem> {
        pasted::doubt_unless_meant(value, is_quoted).into_iter().for_each(|it| self.warn(it));
        let expansion = interpolate::expand(value, self.scopes);
        let expansion = expansion.as_ref().map_err(Failure::problem)?;
        if !expansion.unset.is_empty() {
            let message = format!("the value of {name} uses a `$` variable that is not set");
            self.warn(problem(message).help("single quotes keep a `$` as it is"));
        }
        Ok(expansion.text.clone())
    }
}

/// Compose's rule, and a `/` as in labels. It keeps `;A=1`, `//A=1` and `A+=1` from being variables.
fn is_name(name: &str, format: Format) -> bool {
    let is_allowed = |c: char| match format {
        Format::Compose => c.is_alphanumeric() || "_.-[]/".contains(c),
        Format::Raw => !c.is_whitespace() && !"\"'$".contains(c),
    };
    name.starts_with(|c| c != '/') && name.chars().all(is_allowed) && pasted::unseen(name).is_none()
}

/// A `#` starts a comment only after white space.
fn uncommented(text: &str) -> &str {
    let mut marks = text.match_indices('#').map(|(offset, _)| &text[..offset]);
    marks.find(|before| before.ends_with([' ', '\t'])).unwrap_or(text)
}

/// The text up to the closing quote, and what follows that.
fn unquote(inside: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = inside.chars();
    loop {
        match characters.next()? {
            end if end == quote => return Some((value, characters.as_str())),
            '\\' => match (characters.next()?, quote) {
                (escaped, _) if escaped == quote => value.push(quote),
                ('$', '"') => value.push_str("$$"),
                (letter, '"') if let Some(escaped) = control(letter) => value.push(escaped),
                ('0', '"') if let Some((escaped, rest)) = octal(characters.as_str()) => {
                    value.push(escaped);
                    characters = rest.chars();
                }
                (other, _) => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
}

/// What a backslash and this letter stand for.
fn control(letter: char) -> Option<char> {
    let mut pairs = "abfnrtv\\".chars().zip("\x07\x08\x0c\n\r\t\x0b\\".chars());
    pairs.find(|(known, _)| *known == letter).map(|(_, escaped)| escaped)
}

/// The character that three octal digits stand for, and what follows them.
fn octal(text: &str) -> Option<(char, &str)> {
    let (digits, rest) = text.split_at_checked(3).filter(|_| !text.starts_with('+'))?;
    Some((u8::from_str_radix(digits, 8).ok()?.into(), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(text: &str, format: Format) -> (Variables, String) {
        let (report, mut variables) = (Report::new(false), Variables::new());
        let source = report.decode("x.env".as_ref(), text.as_bytes()).unwrap();
        let outer = [("OUTER".to_owned(), "outer".to_owned())].into();
        read(&source, format, &[&outer], &mut variables, &report);
        (variables, report.finish().iter().map(|found| found.render()).collect())
    }

    #[test]
    fn values_follow_composes_rules() {
        for (text, value) in [
            ("V=a b  ", "a b"),
            ("# c\n\n  export V = a", "a"),
            ("V: a=b", "a=b"),
            ("V=a#b # c", "a#b"),
            ("V= # c", ""),
            ("V=a\\tb", "a\\tb"),
            ("V=\"a # b\" # c", "a # b"),
            (r#"V="a\tb\n\"\\ \$OUTER \d""#, "a\tb\n\"\\ $OUTER \\d"),
            (r#"V="\a\b\f\v\0101\08""#, "\x07\x08\x0c\x0bA\\08"),
            ("W=w\r\n\u{feff}V=$W", "w"),
            ("[part]\na.b/c-d=1\nV='“a\u{a0}b”'", "“a\u{a0}b”"),
            (r"V='$OUTER\t\''", r"$OUTER\t'"),
            ("V='a\r\nb'\r\nW=1", "a\nb"),
            ("W=w\nOUTER=inner\nV=$W ${OUTER} $$", "w outer $"),
            ("OUTER # from outside\nNONE\nV=1\nV=2", "2"),
        ] {
            let (variables, found) = run(text, Format::Compose);
            assert_eq!((variables["V"].as_str(), found.as_str()), (value, ""), "{text}");
        }
        assert_eq!(
            run("OUTER\nNONE", Format::Compose).0.into_values().collect::<String>(),
            "outer"
        );
        assert_eq!(run("V=\"$A\" # b ", Format::Raw).0["V"], "\"$A\" # b ");
    }

    #[test]
    fn a_line_that_may_not_mean_what_it_seems_to_gets_a_finding() {
        for (text, cause) in [
            (";V=hunter2", "not NAME=VALUE"),
            ("//V=hunter2", "not NAME=VALUE"),
            ("V+=hunter2", "not NAME=VALUE"),
            ("```", "not NAME=VALUE"),
            ("V\u{200b}=hunter2", "an invisible character"),
            ("V=hunter2\u{200b}", "an invisible character"),
            ("V=\"hunter2\u{a0}b\"", "no-break spaces"),
            ("V=“hunter2”", "curly quotes"),
            (r#"V="C:\temp\hunter2""#, "has escapes"),
            ("Log:Level=hunter2", "ends at its colon"),
        ] {
            let (_, found) = run(text, Format::Compose);
            assert!(found.contains(cause) && !found.contains("hunter2"), "{text}: {found}");
        }
    }

    #[test]
    fn a_finding_has_its_line_and_none_of_the_value() {
        for text in ["V=\"hunter2", "V='a'hunter2", "a hunter2", "V=a$hunter2", "V=${hunter2"] {
            let (_, found) = run(&format!("A=1\n{text}"), Format::Compose);
            assert!(found.contains("x.env:2:1") && !found.contains("hunter2"), "{text}: {found}");
        }
    }
}
