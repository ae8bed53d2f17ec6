//! Gives the findings of the model's own checks their place in the file.
//!
//! Invariant: no rule is repeated here, so a check and the cluster cannot disagree.

use std::collections::BTreeMap;

use muster_model::{
    command::Deployment,
    validate::{self, Item, Problem},
};

use super::Builder;
use crate::tree::Node;

/// By kind and full name.
pub(super) type Objects<'a> = BTreeMap<(u8, String), Origin<'a>>;

pub(super) struct Origin<'a> {
    pub node: &'a Node,
    pub entries: BTreeMap<&'static str, Vec<&'a Node>>,
}

/// How the start of a field's path in the model is written in a file. The first that is there counts.
const KEYS: [(&str, &str); 38] = [
    ("task.process.env", "environment"),
    ("task.process.secret_env", "x-muster.secret_env"),
    ("task.process.groups", "group_add"),
    ("task.process.", ""),
    ("task.container.engine_options", ""),
    ("task.container.seccomp", "security_opt"),
    ("task.container.apparmor", "security_opt"),
    ("task.container.", ""),
    ("task.resources.limits.memory", "mem_limit"),
    ("task.resources.limits.cpus", "cpu_quota"),
    ("task.resources.limits.swappiness", "mem_swappiness"),
    ("task.resources.limits.io.weight", "blkio_config.weight"),
    ("task.resources.limits.io.devices", "blkio_config"),
    ("task.resources.limits.", ""),
    ("task.resources.reservations.memory", "mem_reservation"),
    ("task.resources.reservations.generic", "deploy.resources.reservations.generic_resources"),
    ("task.resources", "deploy.resources"),
    ("task.health", "healthcheck"),
    ("task.readiness.probe", "x-muster.readiness"),
    ("task.placement.spread", "deploy.placement.preferences"),
    ("task.placement", "x-muster"),
    ("task.resolver.search", "dns_search"),
    ("task.resolver.options", "dns_opt"),
    ("task.resolver.", ""),
    ("task.network", "networks"),
    ("task.", ""),
    ("task.", "x-muster."),
    ("endpoint.", ""),
    ("mode", "deploy.replicas"),
    ("mode", "scale"),
    ("update", "deploy.update_config"),
    ("rollback", "deploy.rollback_config"),
    ("labels", "deploy.labels"),
    ("options", "driver_opts"),
    ("data", "file"),
    ("subnets", "ipam"),
    ("", "x-muster."),
    ("", ""),
];

/// Files in use break the rules for these fields and pass Docker's own check, so they pass ours.
const DEFERRED: [&str; 13] = [
    "endpoint.ports",
    "subnets",
    "task.configs",
    "task.container.devices",
    "task.container.hostname",
    "task.container.sysctls",
    "task.image",
    "task.mounts",
    "task.network",
    "task.process.working_dir",
    "task.resolver",
    "task.resources",
    "task.secrets",
];

impl<'a> Builder<'a> {
    pub(super) fn validate(&self, deployment: &Deployment) {
        for problem in validate::deployment(deployment) {
            let Some((object, node)) = self.locate(&problem) else {
                self.report.error(None, problem.to_string());
                continue;
            };
            let is_process = object.text("x-muster.driver") == Some("process");
            if problem.field == "task.image" && !is_process && self.explains_image(object) {
                continue;
            }
            let is_deferred = DEFERRED.iter().any(|field| problem.field.starts_with(field));
            if (is_deferred && !is_process) || !node.is_complete() {
                self.report.defer(&node.key, problem.to_string());
            } else {
                self.report.error(&node.key, problem.to_string());
            }
        }
        for problem in validate::warnings(deployment) {
            let place = self.locate(&problem).map_or(&self.tree.place, |(_, node)| &node.key);
            self.report.warn(place, problem.message);
        }
    }

    /// Whether a service's lack of an image has been reported with a better reason.
    fn explains_image(&self, service: &Node) -> bool {
        service.get("image").or(service.get("build")).is_some()
    }

    /// The object that a problem is about, and the part of it that is nearest to the fault.
    fn locate(&self, problem: &Problem) -> Option<(&'a Node, &'a Node)> {
        let objects = self.objects.borrow();
        let Origin { node: object, entries } =
            objects.get(&(problem.kind as u8, problem.name.clone()))?;
        let field = KEYS.iter().find_map(|(model, file)| {
            object.at(&format!("{file}{}", problem.field.strip_prefix(model)?))
        });
        let entry = match &problem.item {
            Some(Item::Index(index)) => match entries.get(problem.field) {
                Some(nodes) => nodes.get(*index).copied(),
                None => field.and_then(|list| list.items("").nth(*index)),
            },
            Some(Item::Key(key)) => field.and_then(|map| {
                let own_key = key.strip_prefix(&self.scoped("")).unwrap_or(key);
                map.get(key).or(map.get(own_key)).or(map.at(key))
            }),
            None => None,
        };
        Some((object, entry.or(field).unwrap_or(object)))
    }
}
