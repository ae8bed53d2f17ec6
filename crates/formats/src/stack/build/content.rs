//! A stack's secrets and configs, and the files that services get of them.
//!
//! Invariant: their bytes are taken unchanged, and appear in no finding.

use std::path::Path;

use muster_model::{
    content::{ContentKind, ContentSpec},
    name::ContentName,
    spec::FileGrant,
};

use super::Builder;
use crate::{
    report::problem,
    template,
    tree::{Node, Value},
};

/// Readable by all, as in Swarm and Compose.
const MODE_DEFAULT: u32 = 0o444;

const SOURCES: [&str; 3] = ["file", "environment", "content"];

/// The key in a file, and the field in the model.
fn section(kind: ContentKind) -> (&'static str, &'static str) {
    match kind {
        ContentKind::Secret => ("secrets", "task.secrets"),
        ContentKind::Config => ("configs", "task.configs"),
    }
}

impl<'a> Builder<'a> {
    pub(super) fn grants(&self, service: &'a Node, kind: ContentKind) -> Vec<FileGrant> {
        let (section, field) = section(kind);
        // Sorted, so that reordering the file changes nothing.
        let mut grants: Vec<_> = service.items(section).collect();
        grants.sort_by_key(|grant| (grant.text("source"), grant.text("target")));
        self.list(field, grants, |grant| {
            let source = grant.get("source")?;
            let key = source.as_text()?;
            let id = |key| self.report.parse_as(grant.at(key), "a numeric id").unwrap_or(0);
            Some(FileGrant {
                target: grant.text("target").unwrap_or(key).to_owned(),
                uid: id("uid"),
                gid: id("gid"),
                mode: self.report.number(grant.at("mode")).unwrap_or(MODE_DEFAULT),
                source: self.name(key, self.definition(section, key, source)?)?,
            })
        })
    }

    /// Also those that no service uses, as in Swarm, since other stacks may.
    pub(super) fn contents(&self, kind: ContentKind) -> Vec<ContentSpec> {
        let (section, _) = section(kind);
        let wanted = self.tree.entries(section).filter(|(key, node)| {
            !node.is_invalid()
                && (self.is_used(section, key) || !self.is_used_when_active(section, key))
        });
        wanted.filter_map(|(key, node)| self.content(kind, key, node)).collect()
    }

    fn content(&self, kind: ContentKind, key: &str, node: &'a Node) -> Option<ContentSpec> {
        if node.flag("external") {
            let settings = [&SOURCES[..], &["driver", "labels", "template_driver"]].concat();
            self.none_has_effect(node, &settings, &format!("the {kind} is external"));
            return None;
        }
        if let Some(driver) = node.get("driver") {
            let problem =
                problem("Muster has no secret drivers").help("use `file` or `environment`");
            self.report.defer(&driver.key, problem);
            return None;
        }
        let templated = self.report.choice(node.at("template_driver"), &[("golang", ())]).is_some();
        let name = self.name::<ContentName>(key, node);
        let data = self.data(kind, node)?;
        let name = name?;
        if templated && let Err(error) = template::check_content(kind, name.as_str(), &data) {
            self.report.error(&node.key, error.to_string());
        }
        self.built(kind.into(), name.as_str(), node);
        let (stack, labels) = (Some(self.stack.clone()), self.labels(node, "labels"));
        Some(ContentSpec { kind, name, stack, labels, templated, data: data.into() })
    }

    fn data(&self, kind: ContentKind, node: &Node) -> Option<Vec<u8>> {
        let report = self.report;
        match SOURCES.map(|key| node.get(key)) {
            [Some(file), None, None] => {
                let path = Path::new(file.as_text()?);
                // Docker's check does not look, so a folder here is no more than an absent file.
                let read = if path.is_dir() {
                    Err(problem(format!("{} is a folder, not a file", path.display())))
                } else {
                    report.read_bytes(path, kind.bytes_max(), Some(&file.place))
                };
                let bytes = read.map_err(|absent| report.defer(&file.place, absent)).ok()??;
                report.spend(bytes.len(), &file.place).then_some(bytes)
            }
            [None, Some(variable), None] => match &node.get("variable")?.value {
                Value::Text(value) => Some(value.clone().into_bytes()),
                _ => {
                    let name = variable.as_text()?;
                    report.defer(&variable.place, format!("the variable {name} is not set"));
                    None
                }
            },
            [None, None, Some(content)] => Some(content.as_text()?.as_bytes().to_vec()),
            [None, None, None] => {
                let message =
                    format!("a {kind} needs `file`, `environment`, `content` or `external`");
                report.defer(&node.key, message);
                None
            }
            _ => {
                let message =
                    format!("a {kind} takes only one of `file`, `environment` and `content`");
                report.error(&node.key, message);
                None
            }
        }
    }
}
