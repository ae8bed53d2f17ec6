//! Compose's rules for one file, or service, overriding another.
//!
//! Invariant: a `!reset` stays in the tree until every file is merged, because
//! it must hide both the service that is extended and the earlier files.

use std::collections::{HashMap, hash_map::Entry};

use super::shape::{Identity, Shape};
use crate::tree::{Node, Tag, Value};

pub(super) fn nodes(base: Node, mut over: Node, shape: &Shape) -> Node {
    let replaces = match shape {
        Shape::Whole(_) => true,
        Shape::PerDriver(_) => {
            base.text("driver").zip(over.text("driver")).is_some_and(|(old, new)| old != new)
        }
        _ => false,
    };
    if replaces || over.tag.is_some() || base.tag == Some(Tag::Reset) {
        return over;
    }
    if let Some(inner) = shape.inner() {
        return nodes(base, over, inner);
    }
    over.value = match (base.value, over.value) {
        (Value::Map(old), Value::Map(new)) => {
            // The smaller goes into the larger, so each of many files costs only its own size.
            let is_old_kept = old.len() >= new.len();
            let (mut merged, entries) = if is_old_kept { (old, new) } else { (new, old) };
            for (key, node) in entries {
                let shape = shape.field(&key).unwrap_or(&Shape::Any);
                let node = match merged.remove(&key) {
                    Some(old) if is_old_kept => nodes(old, node, shape),
                    Some(new) => nodes(node, new, shape),
                    None => node,
                };
                merged.insert(key, node);
            }
            Value::Map(merged)
        }
        (Value::List(mut merged), Value::List(items)) => {
            merged.extend(items);
            let identity = if let Shape::List(_, identity) = shape { *identity } else { None };
            Value::List(unique(merged, identity))
        }
        (_, value) => value,
    };
    over
}

/// Of items with one identity, the last stands in the place of the first.
pub(super) fn unique(items: Vec<Node>, identity: Option<Identity>) -> Vec<Node> {
    let Some(identity) = identity else { return items };
    let mut kept: Vec<Node> = Vec::new();
    let mut positions = HashMap::new();
    for item in items.into_iter().filter(|item| !item.is_invalid()) {
        match positions.entry(identity(&item)) {
            Entry::Occupied(position) => kept[*position.get()] = item,
            Entry::Vacant(position) => {
                position.insert(kept.len());
                kept.push(item);
            }
        }
    }
    kept
}

pub(super) fn remove_resets(node: &mut Node) {
    let keep = |child: &mut Node| {
        remove_resets(child);
        child.tag.take() != Some(Tag::Reset)
    };
    match &mut node.value {
        Value::List(items) => items.retain_mut(keep),
        Value::Map(map) => map.retain(|_, child| keep(child)),
        _ => {}
    }
}
