//! Folds each service's `env_file` and `label_file` into its `environment` and `labels`.
//!
//! Invariant: what the stack file says wins over what such a file says.

use std::path::Path;

use super::{
    dotenv::{self, Format},
    interpolate::Variables,
};
use crate::{
    report::Report,
    tree::{Map, Node, Value},
};

pub(super) fn apply(tree: &mut Node, variables: &Variables, report: &Report) {
    let services = tree.get_mut("services").and_then(Node::as_map_mut);
    for service in services.into_iter().flat_map(Map::values_mut) {
        fold(service, "env_file", "environment", variables, report);
        fold(service, "label_file", "labels", variables, report);
    }
}

fn fold(service: &mut Node, files: &str, key: &str, variables: &Variables, report: &Report) {
    let own = service.pairs(key);
    let (mut values, mut entries) = (Variables::new(), Map::new());
    for file in service.items(files) {
        let Some(path) = file.text("location") else { continue };
        let formats = [("raw", Format::Raw), ("compose", Format::Compose)];
        let format = report.choice(file.at("format"), &formats).unwrap_or(Format::Compose);
        match report.read(Path::new(path), Some(&file.place)) {
            Ok(Some(source)) => {
                for (name, place) in
                    dotenv::read(&source, format, &[variables, &own], &mut values, report)
                {
                    report.hide(&place);
                    let value = values.get(&name).map_or("", String::as_str);
                    entries.insert(name, Node::new(value.into(), place));
                }
            }
            Err(absent) if file.bool("required") != Some(false) => {
                report.defer(&file.place, absent);
            }
            Ok(None) | Err(_) => {}
        }
    }
    if !entries.is_empty() {
        entries.extend(service.entries(key).map(|(name, node)| (name.to_owned(), node.clone())));
        service.set(key, service.get(key).unwrap_or(service).with(Value::Map(entries)));
    }
}
