//! The short form of a mount, `[SOURCE:]TARGET[:OPTIONS]`, and the paths of binds.

use super::{Rewritten, Scope, implied, paths};
use crate::{
    report::{Problem, problem},
    tree::{Node, Value},
};

const OPTIONS: [&str; 14] = [
    "ro",
    "rw",
    "nocopy",
    "z",
    "Z",
    "cached",
    "delegated",
    "consistent",
    "shared",
    "rshared",
    "slave",
    "rslave",
    "private",
    "rprivate",
];

pub(in crate::stack) fn mount(node: &Node, scope: Scope) -> Rewritten {
    let mut long = match node.as_text() {
        Some(text) => expand(node, text, scope)?,
        None => node.clone(),
    };
    if long.text("type").is_some_and(|kind| kind.eq_ignore_ascii_case("bind"))
        && let Some((source, path)) = long.filled("source")
        && !path.starts_with('/')
        && !paths::is_windows(path)
    {
        if path.starts_with('~') && !scope.variables.contains_key("HOME") {
            scope.report.defer(&source.place, "`~` cannot be expanded, because HOME is not set");
        }
        if path.contains('\\') {
            let problem = problem("on a node, a backslash is part of a file's name");
            scope.report.warn(&source.place, problem.help("part folders with `/`"));
        }
        let absolute = paths::absolute(&scope.path(path));
        long.set("source", source.with(&*absolute.to_string_lossy()));
    }
    Ok(Some(long))
}

fn expand(node: &Node, text: &str, scope: Scope) -> Result<Node, Problem> {
    let (source, target, options) = match parts(text)[..] {
        [target] if !target.is_empty() => (None, target, ""),
        [source, target] if !source.is_empty() && !target.is_empty() => (Some(source), target, ""),
        [source, target, options] if !source.is_empty() && !target.is_empty() => {
            (Some(source), target, options)
        }
        _ => return Err(problem(format!("{text:?} is not [SOURCE:]TARGET[:OPTIONS]"))),
    };
    if source.into_iter().chain([target]).any(|path| path.ends_with(' ')) {
        scope.report.warn(&node.place, "a path here ends in a space, which is part of its name");
    }
    let is_bind = source
        .is_some_and(|source| source.starts_with(['.', '/', '~']) || paths::is_windows(source));
    let kind = if is_bind { "bind" } else { "volume" };
    let mut entries = vec![("type", kind.into()), ("target", target.into())];
    entries.extend(source.map(|source| ("source", source.into())));
    let mut long = node.expanded(entries);
    long.set("short", implied(node, Value::Bool(true)));
    for option in options.split(',').map(str::trim).filter(|option| !option.is_empty()) {
        let no_effect = |why: &str| {
            scope.report.warn(&node.place, format!("the option `{option}` has no effect: {why}"));
        };
        match option {
            "ro" | "rw" => long.set("read_only", node.part(Value::Bool(option == "ro"))),
            "nocopy" => long.set("volume", node.expanded([("nocopy", Value::Bool(true))])),
            "z" | "Z" => no_effect("Muster gives tasks no SELinux label, so files need none"),
            "cached" | "delegated" | "consistent" => {
                no_effect("it tunes file sharing on macOS only")
            }
            _ if OPTIONS.contains(&option) => {
                long.set("bind", node.expanded([("propagation", option.into())]));
            }
            // Docker passes over these, so that a misspelt `ro` leaves a mount writable.
            _ => scope.report.defer(
                &node.place,
                problem(format!("unknown mount option `{option}`"))
                    .help(format!("there are {}", OPTIONS.join(", ")))
                    .suggest(option, OPTIONS),
            ),
        }
    }
    Ok(long)
}

/// Splits at colons, but not at a Windows drive's. `v:/data` is a volume named `v`.
fn parts(mut text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    loop {
        let has_drive = paths::is_windows(text)
            && (text[2..].starts_with('\\') || text[2..].contains(":/") || !parts.is_empty());
        let skipped = if has_drive { 2 } else { 0 };
        let Some(colon) = text[skipped..].find(':') else { break };
        parts.push(&text[..skipped + colon]);
        text = &text[skipped + colon + 1..];
    }
    parts.push(text);
    parts
}
