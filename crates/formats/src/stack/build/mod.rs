//! Turns the merged tree into the cluster's objects.
//!
//! Invariant: a value that cannot be carried out is reported and left out, and
//! building goes on, so that one run finds every fault.

mod attachments;
mod container;
mod content;
mod deploy;
mod extension;
mod findings;
mod health;
mod mounts;
mod networks;
mod ports;
mod process;
mod resources;
mod service;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    str::FromStr,
};

use muster_model::{
    Labels, command::Deployment, content::ContentKind, name::StackName, refusal::ObjectKind,
};

use super::{
    schema::{FILE, SECTIONS},
    shape::Shape,
};
use crate::{
    report::{Report, problem},
    tree::{Map, Node},
};

/// Swarm's label for what belongs to a stack, by which other tools find it.
const NAMESPACE_LABEL: &str = "com.docker.stack.namespace";

struct Builder<'a> {
    stack: &'a StackName,
    tree: &'a Node,
    /// The services that no active profile includes.
    inactive: &'a Map,
    /// The services that another, active or not, waits to see completed.
    awaited: BTreeSet<&'a str>,
    report: &'a Report,
    /// The section and key of each definition that a service uses.
    used: RefCell<BTreeSet<(&'static str, &'a str)>>,
    /// Where each entry of the current object's lists came from, by the list's field in the model.
    entries: RefCell<BTreeMap<&'static str, Vec<&'a Node>>>,
    objects: RefCell<findings::Objects<'a>>,
}

pub(super) fn deployment(
    stack: &StackName,
    tree: &Node,
    inactive: &Map,
    report: &Report,
) -> Deployment {
    let (used, entries, objects) = Default::default();
    let all = tree.entries("services").map(|(_, service)| service).chain(inactive.values());
    let awaited = (all.flat_map(|service| service.entries("depends_on")))
        .filter(|(_, on)| on.text("condition") == Some("service_completed_successfully"))
        .map(|(key, _)| key)
        .collect();
    let builder = Builder { stack, tree, inactive, awaited, report, used, entries, objects };
    builder.warn_ignored(tree, &FILE);
    let services = tree.entries("services").filter(|(_, node)| !node.is_invalid());
    let deployment = Deployment {
        stack: Some(stack.clone()),
        services: services.filter_map(|(key, node)| builder.service(key, node)).collect(),
        networks: builder.networks(),
        contents: [ContentKind::Secret, ContentKind::Config]
            .into_iter()
            .flat_map(|kind| builder.contents(kind))
            .collect(),
        ..Deployment::default()
    };
    builder.warn_unused();
    builder.validate(&deployment);
    let is_defined = |section| tree.entries(section).next().is_some();
    let is_broken = SECTIONS.iter().filter_map(|section| tree.get(section)).any(Node::is_invalid);
    if !["services", "secrets", "configs"].into_iter().any(is_defined) && !is_broken {
        let why = if inactive.is_empty() { "" } else { " in an active profile" };
        report.defer(&tree.place, format!("the stack has no service{why}"));
    }
    deployment
}

impl<'a> Builder<'a> {
    fn warn_ignored(&self, node: &Node, shape: &Shape) {
        for (key, child) in node.entries("") {
            match shape.field(key) {
                Some(Shape::Ignored(reason, _)) => self.no_effect(key, child, reason),
                Some(field) => self.warn_ignored(child, field),
                None => {}
            }
        }
        if let Shape::List(item, _) = shape.core() {
            node.items("").for_each(|child| self.warn_ignored(child, item));
        }
    }

    fn no_effect(&self, key: &str, node: &Node, reason: &str) {
        if !node.is_invalid() {
            self.report.warn(&node.key, format!("`{key}` has no effect: {reason}"));
        }
    }

    /// Warns of each of `keys` that `node` has.
    fn none_has_effect(&self, node: &Node, keys: &[&str], reason: &str) {
        for (key, child) in keys.iter().filter_map(|key| Some((key, node.at(key)?))) {
            self.no_effect(key, child, reason);
        }
    }

    /// For a setting that Swarm passed over, so that a file may hold it without anyone meaning it.
    fn warn_of_power(&self, node: &Node, setting: &str, power: &str) {
        let message = format!("{setting} takes effect, unlike in Swarm, and {power}");
        self.report.warn(&node.key, message);
    }

    fn warn_unused(&self) {
        for section in ["networks", "volumes"] {
            for (key, node) in self.tree.entries(section) {
                if !self.is_used(section, key) && !self.is_used_when_active(section, key) {
                    self.no_effect(key, node, "no service uses it");
                }
            }
        }
    }

    fn is_used(&self, section: &'static str, key: &'a str) -> bool {
        self.used.borrow().contains(&(section, key))
    }

    fn is_used_when_active(&self, section: &str, key: &str) -> bool {
        self.inactive.values().any(|service| {
            let in_env = service.entries("x-muster.secret_env").filter(|_| section == "secrets");
            let sources = service.items(section).filter_map(|item| item.text("source"));
            let names = service.entries(section).map(|(name, _)| name);
            let in_env = in_env.filter_map(|(_, name)| name.as_text());
            sources.chain(names).chain(in_env).any(|used| used == key)
        })
    }

    /// The top-level definition that `user` refers to as `key`.
    fn definition(&self, section: &'static str, key: &'a str, user: &Node) -> Option<&'a Node> {
        self.used.borrow_mut().insert((section, key));
        let definitions = self.tree.get(section);
        let definition = definitions.and_then(|definitions| definitions.get(key));
        if definition.is_none() && !definitions.is_some_and(Node::is_invalid) {
            let problem =
                problem(format!("`{key}` is not defined under the top-level `{section}`"))
                    .help("define it there, with `external: true` if it exists already")
                    .suggest(key, self.tree.entries(section).map(|(name, _)| name));
            self.report.defer(&user.key, problem);
        }
        definition.filter(|definition| !definition.is_invalid())
    }

    fn scoped(&self, key: &str) -> String {
        format!("{}_{key}", self.stack)
    }

    /// The name in the cluster of a network, volume, secret or config.
    fn full_name(&self, key: &str, definition: &Node) -> String {
        match definition.string("name") {
            Some(name) => name,
            None if definition.flag("external") => key.to_owned(),
            None => self.scoped(key),
        }
    }

    fn name<T: FromStr<Err: Display>>(&self, key: &str, definition: &Node) -> Option<T> {
        let place = definition.get("name").map_or(&definition.key, |name| &name.place);
        let name = self.full_name(key, definition).parse();
        name.map_err(|error: T::Err| self.report.defer(place, error.to_string())).ok()
    }

    fn labels(&self, node: &Node, path: &str) -> Labels {
        let mut labels = node.pairs(path);
        labels.insert(NAMESPACE_LABEL.to_owned(), self.stack.to_string());
        labels
    }

    /// Builds the model's list `field` from `nodes`, remembering where each entry came from.
    fn list<T>(
        &self,
        field: &'static str,
        nodes: impl IntoIterator<Item = &'a Node>,
        mut build: impl FnMut(&'a Node) -> Option<T>,
    ) -> Vec<T> {
        let built = nodes.into_iter().filter_map(|node| Some((node, build(node)?)));
        let (nodes, values): (Vec<_>, _) = built.unzip();
        self.entries.borrow_mut().entry(field).or_default().extend(nodes);
        values
    }

    /// Files what `list` has remembered under the object that is now built.
    fn built(&self, kind: ObjectKind, name: &str, node: &'a Node) {
        let origin = findings::Origin { node, entries: self.entries.take() };
        self.objects.borrow_mut().insert((kind as u8, name.to_owned()), origin);
    }

    /// A setting that has two keys, which must agree.
    fn either(&self, node: &'a Node, one: &str, other: &str) -> Option<&'a Node> {
        let valid = |path| node.at(path).filter(|node| !node.is_invalid());
        let number = |node: &Node| node.as_text().and_then(|text| text.parse::<f64>().ok());
        if let (Some(first), Some(second)) = (valid(one), valid(other))
            && first.to_json() != second.to_json()
            && (number(first).is_none() || number(first) != number(second))
        {
            self.report.error(&second.key, format!("`{other}` and `{one}` differ; keep one"));
        }
        valid(one).or(valid(other))
    }
}
