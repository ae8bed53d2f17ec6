//! Checks of specs that need no cluster.
//!
//! Invariant: text that passes is safe wherever its field leads: a path, a line of
//! a file, a rule, a system call. A template is checked outside its `{{…}}`, and
//! whoever expands it checks the result.

mod container;
mod network;
mod pod;
mod process;
mod service;
mod size;
#[cfg(test)]
mod tests;
mod text;
mod unit;
mod warnings;

use std::{collections::BTreeMap, fmt};

pub use self::{service::dependency_cycle, size::excess, warnings::warnings};
use crate::{
    command::Deployment, content::ContentSpec, name::StackName, network::NetworkSpec,
    refusal::ObjectKind, spec::ServiceSpec,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub kind: ObjectKind,
    /// The object's full name.
    pub name: String,
    /// The field's path in the object's spec, such as `task.mounts` or `endpoint.ports`.
    pub field: &'static str,
    /// Which entry, if the field is a list or a map.
    pub item: Option<Item>,
    /// Says what is wrong and what to do, and needs no field beside it to be understood.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Index(usize),
    Key(String),
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.kind, self.name, self.message)
    }
}

/// The problems of every object in it, and those between them.
pub fn deployment(deployment: &Deployment) -> Vec<Problem> {
    if let Some(problem) = excess(deployment) {
        return vec![problem];
    }
    let mut problems: Vec<_> = (deployment.services.iter().flat_map(service))
        .chain(deployment.networks.iter().flat_map(network))
        .chain(deployment.contents.iter().flat_map(content))
        .collect();
    problems.extend(membership(deployment));
    if deployment.prune && deployment.stack.is_none() {
        let mut check = Check::new(ObjectKind::Stack, "(none)");
        check.at("prune").fail("only a stack can be pruned; give the deployment a stack");
        problems.extend(check.problems);
    }
    problems.extend(network::between_networks(&deployment.networks));
    problems.extend(network::between_services(&deployment.services));
    problems.extend(service::cycles(&deployment.services));
    problems
}

pub fn service(spec: &ServiceSpec) -> Vec<Problem> {
    let mut check = Check::new(ObjectKind::Service, spec.name.as_str());
    size::service(&mut check, spec);
    if !check.problems.is_empty() {
        return check.problems;
    }
    service::check(&mut check, spec);
    unit::check(&mut check, spec);
    pod::check(&mut check, spec);
    process::check(&mut check, &spec.task);
    container::check(&mut check, &spec.task);
    network::check_service(&mut check, spec);
    check.problems
}

pub fn network(spec: &NetworkSpec) -> Vec<Problem> {
    let mut check = Check::new(ObjectKind::Network, spec.name.as_str());
    size::network(&mut check, spec);
    if check.problems.is_empty() {
        network::check(&mut check, spec);
    }
    check.problems
}

pub fn content(spec: &ContentSpec) -> Vec<Problem> {
    let mut check = Check::new(spec.kind.into(), spec.name.as_str());
    let (length, length_max) = (spec.data.as_bytes().len(), spec.kind.bytes_max());
    if length > length_max {
        let kind = spec.kind;
        check.at("data").fail(format!("it has {length} bytes, and a {kind} may have {length_max}"));
    }
    check.labels("labels", &spec.labels);
    check.problems
}

pub fn node_labels(node: &str, labels: &crate::Labels) -> Vec<Problem> {
    let mut check = Check::new(ObjectKind::Node, node);
    check.labels("labels", labels);
    check.problems
}

/// Each object appears once, and belongs to the deployment's stack.
fn membership(deployment: &Deployment) -> Vec<Problem> {
    let services = deployment.services.iter();
    let networks = deployment.networks.iter();
    let contents = deployment.contents.iter();
    let objects = (services.map(|it| (ObjectKind::Service, it.name.as_str(), &it.stack)))
        .chain(networks.map(|it| (ObjectKind::Network, it.name.as_str(), &it.stack)))
        .chain(contents.map(|it| (it.kind.into(), it.name.as_str(), &it.stack)));
    let mut seen = BTreeMap::new();
    let mut problems = Vec::new();
    for (kind, name, stack) in objects {
        let mut check = Check::new(kind, name);
        if let Some(other) = seen.insert((kind as u8, name.to_ascii_lowercase()), name) {
            check.at("name").fail(format!("{other} is the same name, as case is ignored"));
        }
        let stacks: Option<(&StackName, _)> = stack.as_ref().zip(deployment.stack.as_ref());
        if let Some((own, deployed)) = stacks.filter(|(own, deployed)| own != deployed) {
            check.at("stack").fail(format!("it names stack {own}, and is deployed as {deployed}"));
        }
        problems.extend(check.problems);
    }
    problems
}

/// Gathers one object's problems, each at the field that was last named.
struct Check<'a> {
    kind: ObjectKind,
    name: &'a str,
    field: &'static str,
    item: Option<Item>,
    problems: Vec<Problem>,
}

impl<'a> Check<'a> {
    fn new(kind: ObjectKind, name: &'a str) -> Self {
        Self { kind, name, field: "name", item: None, problems: Vec::new() }
    }

    fn at(&mut self, field: &'static str) -> &mut Self {
        (self.field, self.item) = (field, None);
        self
    }

    fn at_index(&mut self, field: &'static str, index: usize) -> &mut Self {
        (self.field, self.item) = (field, Some(Item::Index(index)));
        self
    }

    fn at_key(&mut self, field: &'static str, key: &str) -> &mut Self {
        (self.field, self.item) = (field, Some(Item::Key(key.to_owned())));
        self
    }

    fn fail(&mut self, message: impl Into<String>) {
        self.problems.push(Problem {
            kind: self.kind,
            name: self.name.to_owned(),
            field: self.field,
            item: self.item.clone(),
            message: message.into(),
        });
    }

    fn require(&mut self, holds: bool, message: &str) {
        if !holds {
            self.fail(message);
        }
    }
}
