//! Rewrites the short forms of values as their long ones.
//!
//! Invariant: a rewrite returns `None` for what it does not recognise, and the
//! schema then says what is wrong with it.

pub(super) mod identity;
mod mount;
mod port;
mod words;

use muster_model::time::Span;

pub(super) use self::{
    mount::mount,
    port::{port_range, ports},
    words::words,
};
use super::{paths, project::Scope};
use crate::{
    report::{Problem, problem},
    tree::{Node, Value},
};

type Rewritten = Result<Option<Node>, Problem>;

/// Text as the mapping that has it under `key`.
fn under(key: &str, node: &Node) -> Option<Node> {
    node.as_text().map(|text| node.expanded([(key, text.into())]))
}

fn implied(node: &Node, value: impl Into<Value>) -> Node {
    Node { implied: true, ..node.part(value) }
}

/// Adds, as `location`, where the path under `key` leads.
fn located(mut node: Node, key: &str, scope: Scope) -> Node {
    if let Some((at, path)) = node.filled(key) {
        node.set("location", implied(at, &*scope.path(path).to_string_lossy()));
    }
    node
}

pub(super) fn service(node: &Node, _: Scope) -> Rewritten {
    match node.value {
        Value::Null => Err(problem("this service is empty").help("indent its keys under it")),
        _ => Ok(None),
    }
}

/// In Muster's own extension every key is known, so there an `x-` key is a slip.
pub(super) fn closed(node: &Node, scope: Scope) -> Rewritten {
    for (key, value) in node.entries("").filter(|(key, _)| key.starts_with("x-")) {
        scope.report.error(&value.key, format!("unknown key `{key}` under `x-muster`"));
    }
    Ok(None)
}

pub(super) fn one_or_many(node: &Node, _: Scope) -> Rewritten {
    Ok(node.as_text().map(|text| node.with(Value::List(vec![node.part(text)]))))
}

pub(super) fn include(node: &Node, _: Scope) -> Rewritten {
    Ok(under("path", node))
}

pub(super) fn build(node: &Node, _: Scope) -> Rewritten {
    Ok(under("context", node))
}

pub(super) fn grant(node: &Node, _: Scope) -> Rewritten {
    Ok(under("source", node))
}

pub(super) fn extends(node: &Node, scope: Scope) -> Rewritten {
    Ok(under("service", node).or_else(|| Some(located(node.clone(), "file", scope))))
}

pub(super) fn env_file(node: &Node, scope: Scope) -> Rewritten {
    let long = under("path", node).unwrap_or_else(|| node.clone());
    match long.get("path") {
        Some(path) if path.as_text() == Some("") => Err(problem("the file's path is empty")),
        _ => Ok(Some(located(long, "path", scope))),
    }
}

pub(super) fn file_path(node: &Node, scope: Scope) -> Rewritten {
    let absolute = node.text("").map(|path| paths::absolute(&scope.path(path)));
    Ok(absolute.map(|path| node.with(&*path.to_string_lossy())))
}

/// The file of a seccomp profile starts at the project's folder, like any other.
pub(super) fn security_option(node: &Node, scope: Scope) -> Rewritten {
    let profile =
        node.as_text().and_then(|text| text.strip_prefix("seccomp")?.strip_prefix([':', '=']));
    let file = profile.filter(|name| !matches!(name.trim(), "unconfined" | "builtin" | ""));
    let path = file.map(|file| paths::absolute(&scope.path(file)));
    Ok(path.map(|path| node.with(format!("seccomp={}", path.display()).as_str())))
}

/// A list of names as a mapping.
pub(super) fn names(node: &Node, scope: Scope) -> Rewritten {
    let entry = |item: &Node| {
        if item.text("").is_none() {
            scope.report.reject(item, "expected a name; with settings, use a mapping and no `-`");
        }
        Some((item.string("")?, item.with(Value::Null)))
    };
    Ok(node.list("").map(|_| node.with(Value::Map(node.items("").filter_map(entry).collect()))))
}

/// A listed service overrides an earlier file's condition with the default.
pub(super) fn depends_on(node: &Node, scope: Scope) -> Rewritten {
    let mut long = names(node, scope)?;
    for dependency in long.iter_mut().filter_map(Node::as_map_mut).flat_map(|map| map.values_mut())
    {
        let defaults = [("condition", "service_started".into()), ("required", Value::Bool(true))];
        *dependency = dependency.expanded(defaults);
    }
    Ok(long)
}

/// `SOURCE[:TARGET][:PERMISSIONS]`.
pub(super) fn device(node: &Node, _: Scope) -> Rewritten {
    let Some(text) = node.as_text() else { return Ok(None) };
    let parts: Vec<&str> = text.split(':').collect();
    let keys: &[&str] = match parts[..] {
        [_, access] if !access.starts_with('/') => &["source", "permissions"],
        [_] | [_, _] | [_, _, _] => &["source", "target", "permissions"],
        _ => return Err(problem(format!("{text:?} is not SOURCE[:TARGET][:PERMISSIONS]"))),
    };
    Ok(Some(node.expanded(keys.iter().copied().zip(parts.into_iter().map(Value::from)))))
}

/// Every form as a list of `HOST:ADDRESS`.
pub(super) fn extra_hosts(node: &Node, scope: Scope) -> Rewritten {
    let mut hosts = Vec::new();
    for (host, addresses) in node.entries("") {
        if addresses.tag.is_some() {
            let problem = problem("one host cannot be reset or overridden");
            scope.report.reject(addresses, problem.help("put `!override` after `extra_hosts:`"));
            continue;
        }
        for address in addresses.list("").unwrap_or(std::slice::from_ref(addresses)) {
            hosts.push(match address.as_text() {
                Some(text) => address.part(format!("{host}:{text}").as_str()),
                None => address.clone(),
            });
        }
    }
    hosts.extend(node.items("").map(|item| match item.as_text() {
        Some(text) => item.with(text.replacen('=', ":", 1).as_str()),
        None => item.clone(),
    }));
    let is_collection = matches!(node.value, Value::Map(_) | Value::List(_));
    Ok(is_collection.then(|| node.with(Value::List(hosts))))
}

pub(super) fn health_test(node: &Node, _: Scope) -> Rewritten {
    let shell = |text| node.with(Value::List(vec![node.part("CMD-SHELL"), node.part(text)]));
    Ok(node.as_text().map(shell))
}

pub(super) fn ulimit(node: &Node, _: Scope) -> Rewritten {
    Ok(node.as_text().map(|text| {
        let mut long = node.expanded([("soft", text.into()), ("hard", text.into())]);
        long.set("single", implied(node, Value::Bool(true)));
        long
    }))
}

/// A duration where a number of microseconds is also allowed.
pub(super) fn microseconds(node: &Node, _: Scope) -> Rewritten {
    let span = node.as_text().and_then(|text| text.parse::<Span>().ok());
    Ok(span.map(|span| node.with(Value::Int((span.nanos() / 1000).cast_signed()))))
}

/// The old `external: {name: NAME}`.
pub(super) fn external(node: &Node, _: Scope) -> Rewritten {
    let Some(old) = node.get("external").filter(|old| old.as_map().is_some()) else {
        return Ok(None);
    };
    let mut long = node.clone();
    long.set("external", old.with(Value::Bool(true)));
    for (key, name) in old.entries("").filter(|(key, _)| !key.starts_with("x-")) {
        if key != "name" {
            return Err(
                problem(format!("unknown key `{key}` in `external`")).suggest(key, ["name"])
            );
        }
        if node.text("name").is_some_and(|other| Some(other) != name.as_text()) {
            return Err(problem("`name` and `external.name` differ").help("keep only `name`"));
        }
        long.set("name", name.clone());
    }
    Ok(Some(long))
}

/// Takes the variable of a secret or config here, where its own project's variables are known.
pub(super) fn content(node: &Node, scope: Scope) -> Rewritten {
    let mut long = external(node, scope)?.unwrap_or_else(|| node.clone());
    if let Some((at, name)) = node.get("environment").and_then(|at| Some((at, at.as_text()?))) {
        let value =
            scope.variables.get(name).filter(|value| scope.report.spend(value.len(), &at.key));
        long.set("variable", implied(at, value.map_or(Value::Null, |value| value.as_str().into())));
    }
    Ok(Some(long))
}
