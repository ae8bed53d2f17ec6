//! Checks a tree against the schema, and rewrites it in long syntax with typed values.
//!
//! Invariant: in the result every node has its key's shape or is `Invalid`, and
//! each invalid one has been reported.

use super::{
    merge,
    project::Scope,
    scalar::{self, Scalar},
    schema::{EXTENSION_KEY, FILE, SERVICE},
    shape::{Bare, Shape},
};
use crate::{
    report::{Problem, problem},
    tree::{Map, Node, Tag, Value},
};

/// `name` says what `node` is, for messages.
pub(super) fn node(mut node: Node, shape: &Shape, name: &str, scope: Scope) -> Node {
    if node.tag == Some(Tag::Reset) || node.is_invalid() {
        return node;
    }
    if let Shape::Short(_, rewrite, _) = shape {
        node = rewritten(rewrite(&node, scope), node, scope);
    }
    if let Some(inner) = shape.inner() {
        return self::node(node, inner, name, scope);
    }
    let value = std::mem::replace(&mut node.value, Value::Invalid);
    match typed(value, &node, shape, name, scope) {
        Ok(value) => node.value = value,
        Err(problem) => scope.report.reject(&node, problem),
    }
    node
}

fn rewritten(outcome: Result<Option<Node>, Problem>, node: Node, scope: Scope) -> Node {
    match outcome {
        Ok(long) => long.unwrap_or(node),
        Err(problem) => {
            scope.report.reject(&node, problem);
            node.with(Value::Invalid)
        }
    }
}

fn typed(
    value: Value,
    at: &Node,
    shape: &Shape,
    name: &str,
    scope: Scope,
) -> Result<Value, Problem> {
    let each = |map: Map, shape| {
        let entry = |(key, item): (String, Node)| {
            let item = node(item, shape, &format!("`{key}`"), scope);
            (key, item)
        };
        Value::Map(map.into_iter().map(entry).collect())
    };
    let items = |items: Vec<Node>, shape| -> Vec<Node> {
        let name = format!("an item of {name}");
        items.into_iter().map(|item| node(item, shape, &name, scope)).collect()
    };
    Ok(match (shape, value) {
        (Shape::Any, Value::Text(text)) if at.plain => scalar::untyped(&text),
        (Shape::Any, Value::List(list)) => Value::List(items(list, shape)),
        (Shape::Any, Value::Map(map)) => each(map, shape),
        (Shape::Scalar(kind), Value::Text(text)) => scalar::read(at, &text, *kind, scope.report)?,
        (Shape::Scalar(Scalar::OptionalText), Value::Null) => "".into(),
        // Only a rewrite makes these, already in the key's type.
        (Shape::Any, value) | (Shape::Scalar(_), value @ (Value::Bool(_) | Value::Int(_))) => value,
        (Shape::Pairs(bare), Value::Map(map)) => pairs(map, *bare, scope),
        (Shape::Pairs(bare), Value::List(list)) => pairs(split(list, name, scope), *bare, scope),
        (Shape::List(shape, identity), Value::List(list)) => {
            Value::List(merge::unique(items(list, shape), *identity))
        }
        (Shape::List(..), Value::Null) => Value::List(Vec::new()),
        (Shape::Named(shape), Value::Map(map)) => each(map, shape),
        (Shape::Pairs(_) | Shape::Named(_), Value::Null) => Value::Map(Map::new()),
        (Shape::Object(_), Value::Map(map)) => object(map, at, shape, name, scope),
        (Shape::Object(_), Value::Null) => object(Map::new(), at, shape, name, scope),
        (_, found) => return Err(mismatch(name, shape, &found)),
    })
}

fn mismatch(name: &str, shape: &Shape, found: &Value) -> Problem {
    let wanted = match shape {
        Shape::Scalar(_) => "a single value",
        Shape::List(..) => "a list",
        Shape::Pairs(_) => "a mapping or a list",
        _ => "a mapping",
    };
    let problem = |found: &str| problem(format!("{name} must be {wanted}, but is {found}"));
    match (shape, found) {
        (_, Value::Null) => problem("empty"),
        (_, Value::List(_)) => problem("a list"),
        (Shape::Scalar(_), Value::Map(_)) => {
            problem("a mapping").help("quote a value that has `: ` in it")
        }
        (_, Value::Map(_)) => problem("a mapping"),
        (Shape::List(..), _) => problem("a single value").help("start each item with `- `"),
        _ => problem("a single value").help("a key needs a colon and a space after it"),
    }
}

/// `NAME=VALUE` items as a mapping.
fn split(list: Vec<Node>, name: &str, scope: Scope) -> Map {
    let mut map = Map::new();
    for item in list.iter().filter(|item| !item.is_invalid()) {
        let pair = item.as_text().map(|text| match text.split_once('=') {
            Some((key, value)) => (key, value.into()),
            None => (text, Value::Null),
        });
        match pair {
            Some((key, value)) if !key.is_empty() => {
                if key.trim() != key {
                    let problem = problem("the space beside this name is part of it");
                    scope.report.warn(&item.place, problem.help("write NAME=VALUE with no spaces"));
                }
                map.insert(key.to_owned(), item.with(value));
            }
            _ => scope.report.reject(item, format!("an item of {name} must be NAME=VALUE or NAME")),
        }
    }
    map
}

fn pairs(map: Map, bare: Bare, scope: Scope) -> Value {
    let pair = |(key, item): (String, Node)| {
        let item = match (&item.value, bare) {
            (Value::Null, Bare::Inherited) => match scope.variables.get(&key) {
                Some(value) if scope.report.spend(value.len(), &item.key) => {
                    item.with(value.as_str())
                }
                _ => item,
            },
            _ => node(item, &Shape::Scalar(Scalar::OptionalText), &format!("`{key}`"), scope),
        };
        (key, item)
    };
    Value::Map(map.into_iter().map(pair).collect())
}

fn object(map: Map, at: &Node, shape: &Shape, name: &str, scope: Scope) -> Value {
    let mut checked = Map::new();
    for (key, item) in map {
        let item = match shape.field(&key) {
            Some(field) => node(item, field, &format!("`{key}`"), scope),
            None if item.implied => item,
            None if key.starts_with("x-") => {
                check_extension(&key, &item, shape, scope);
                node(item, &Shape::Any, name, scope)
            }
            None => {
                let known = || shape.fields().iter().map(|(key, _)| *key);
                let mut problem = problem(format!("unknown key `{key}` in {name}"));
                match (path_to(&key, shape), muster_model::suggest::nearest(&key, known())) {
                    (Some(path), _) => problem = problem.help(format!("it belongs under `{path}`")),
                    (None, Some(meant)) => {
                        problem = problem.suggest(&key, [meant]);
                        checked.entry(meant.to_owned()).or_insert(item.with(Value::Invalid));
                    }
                    (None, None) => problem = misplaced(problem, &key, &item, shape),
                }
                scope.report.error(&item.key, problem);
                continue;
            }
        };
        checked.insert(key, item);
    }
    for (key, field) in shape.fields() {
        let is_absent = || checked.get(*key).is_none_or(|item| item.tag == Some(Tag::Reset));
        if matches!(field, Shape::Required(_)) && is_absent() {
            scope.report.error(&at.key, format!("{name} needs `{key}`"));
            return Value::Invalid;
        }
    }
    Value::Map(checked)
}

/// The keys that lead from `shape` to an object that has `key`.
fn path_to(key: &str, shape: &Shape) -> Option<String> {
    let used = shape.fields().iter().filter(|(_, field)| !matches!(field, Shape::Ignored(..)));
    used.into_iter().find_map(|(name, field)| {
        if field.fields().iter().any(|(known, _)| *known == key) {
            return Some((*name).to_owned());
        }
        path_to(key, field).map(|rest| format!("{name}.{rest}"))
    })
}

fn misplaced(problem: Problem, key: &str, item: &Node, shape: &Shape) -> Problem {
    let is_top = shape.field("services").is_some();
    if is_top && item.get("image").or(item.get("build")).is_some() {
        problem.help("a service belongs under `services`")
    } else if SERVICE.field(key).is_some() {
        problem.help("it belongs directly under a service; check the indentation")
    } else if FILE.field(key).is_some() {
        problem.help("it belongs at the top of the file; check the indentation")
    } else {
        problem.help("a key of your own must start with `x-`")
    }
}

/// Any `x-` key is allowed, so a slip in Muster's own would otherwise pass unseen.
fn check_extension(key: &str, item: &Node, shape: &Shape, scope: Scope) {
    let problem = problem(format!("`{key}` has no effect here"));
    if key == EXTENSION_KEY {
        scope.report.warn(&item.key, problem.help("it is read only directly under a service"));
    } else if shape.field(EXTENSION_KEY).is_some()
        && muster_model::suggest::nearest(key, [EXTENSION_KEY]).is_some()
    {
        scope.report.warn(&item.key, problem.suggest(key, [EXTENSION_KEY]));
    }
}
