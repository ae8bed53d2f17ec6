//! Carries out `extends`.
//!
//! Invariant: a base service's paths start at the folder of the file that holds it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use super::{
    merge, paths,
    project::{CHAIN_MAX, Scope, identity, read_documents},
    schema::{FILE, SERVICE},
};
use crate::{
    report::problem,
    tree::{Node, Tag, Value},
};

struct Extender<'a> {
    scope: Scope<'a>,
    /// Other files, each read once. `None` is one that could not be.
    files: BTreeMap<PathBuf, Option<Rc<Node>>>,
}

pub(super) fn apply(tree: &mut Node, scope: Scope) {
    let mut extender = Extender { scope, files: BTreeMap::new() };
    let extended: Vec<(String, Node)> = tree
        .entries("services")
        .filter(|(_, service)| service.get("extends").is_some())
        .map(|(name, service)| (name.to_owned(), extender.resolve(service, tree, &mut Vec::new())))
        .collect();
    if let Some(services) = tree.get_mut("services").and_then(Node::as_map_mut) {
        services.extend(extended);
    }
}

impl Extender<'_> {
    /// `service`, from `file`, on top of what it extends. `chain` holds the services on the way to it.
    fn resolve(&mut self, service: &Node, file: &Node, chain: &mut Vec<String>) -> Node {
        if !self.scope.report.spend(service.bytes(), &service.key) {
            return service.with(Value::Invalid);
        }
        let mut own = service.clone();
        let Some(extends) = own.take("extends").filter(|it| it.tag != Some(Tag::Reset)) else {
            return own;
        };
        match self.base(&extends, file, chain) {
            Some(base) => merge::nodes(base, own, &SERVICE),
            None => {
                // The image may be in the base, so its absence is no further fault.
                let base = extends.expanded([("image", Value::Invalid)]);
                merge::nodes(base, own, &SERVICE)
            }
        }
    }

    fn base(&mut self, extends: &Node, file: &Node, chain: &mut Vec<String>) -> Option<Node> {
        let report = self.scope.report;
        let name_node = extends.get("service")?;
        let name = name_node.as_text()?;
        let other = match extends.text("location") {
            Some(path) => Some(self.file(Path::new(path), extends)?),
            None => None,
        };
        let file = other.as_deref().unwrap_or(file);
        let path = &file.place.source.path;
        let Some(base) = file.get("services").and_then(|services| services.get(name)) else {
            let known = file.entries("services").map(|(name, _)| name);
            let message = format!("{} has no service `{name}` to extend", path.display());
            report.error(&name_node.place, problem(message).suggest(name, known));
            return None;
        };
        let link = format!("`{name}` of {}", identity(path).display());
        if chain.contains(&link) || chain.len() == CHAIN_MAX {
            let message = match chain.len() {
                CHAIN_MAX => format!("`extends` goes through more than {CHAIN_MAX} services"),
                _ => format!("service `{name}` ends up extending itself"),
            };
            report.error(&name_node.place, message);
            return None;
        }
        chain.push(link);
        Some(self.resolve(base, file, chain))
    }

    fn file(&mut self, path: &Path, from: &Node) -> Option<Rc<Node>> {
        let folder = paths::folder(path);
        let scope = Scope { folder: &folder, ..self.scope };
        let read = || {
            let documents = read_documents(path, Some(&from.place), scope.report)?.into_iter();
            let trees = documents.map(|document| scope.prepare(document));
            trees.reduce(|base, over| merge::nodes(base, over, &FILE)).map(Rc::new)
        };
        self.files.entry(path.to_owned()).or_insert_with(read).clone()
    }
}
