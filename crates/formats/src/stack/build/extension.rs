//! The keys under `x-muster` that name other things, and its rollout limits.

use std::collections::BTreeMap;

use muster_model::{
    name::{ContentName, ServiceName},
    spec::RolloutLimits,
};

use super::Builder;
use crate::{report::problem, tree::Node};

impl<'a> Builder<'a> {
    pub(super) fn rollout(&self, service: &Node) -> RolloutLimits {
        RolloutLimits {
            min_healthy: self.report.number(service.at("x-muster.rollout.min_healthy")),
            canary: self.report.number(service.at("x-muster.rollout.canary")),
            deadline: self.report.parse(service.at("x-muster.rollout.deadline")),
        }
    }

    fn has_service(&self, key: &str) -> bool {
        self.inactive.contains_key(key)
            || self.tree.get("services").is_some_and(|all| all.get(key).is_some())
    }

    /// A name that is no service of this stack is another's full name.
    fn service_reference(&self, name: &str) -> String {
        if self.has_service(name) { self.scoped(name) } else { name.to_owned() }
    }

    pub(super) fn with(&self, service: &Node) -> Vec<ServiceName> {
        let name = |(node, name): (&Node, &str)| {
            self.report.parse(Some(&node.with(self.service_reference(name).as_str())))
        };
        service.texts("x-muster.with").filter_map(name).collect()
    }

    /// A pattern matches this stack's services by their keys, and any service by its full name.
    pub(super) fn apart(&self, service: &Node) -> Vec<String> {
        let patterns = |(_, pattern): (&Node, &str)| {
            let own = pattern.contains('*').then(|| self.scoped(pattern));
            own.into_iter().chain([self.service_reference(pattern)])
        };
        service.texts("x-muster.apart").flat_map(patterns).collect()
    }

    /// A secret that the file does not define is one that the cluster has under that name.
    pub(super) fn secret_env(&self, service: &'a Node) -> BTreeMap<String, ContentName> {
        let secret = |node: &'a Node| {
            let key = node.as_text()?;
            if self.tree.get("secrets").and_then(|secrets| secrets.get(key)).is_some() {
                return self.name(key, self.definition("secrets", key, node)?);
            }
            // People put the password itself here, so it is not repeated.
            self.report.hide(&node.place);
            let name = key.parse().ok();
            let known = self.tree.entries("secrets").map(|(name, _)| name);
            let problem = problem("this names no secret under the top-level `secrets`");
            if name.is_some() {
                let problem = problem.help("the cluster must have one of that name");
                self.report.warn(&node.place, problem.suggest(key, known));
            } else {
                self.report.reject(node, problem.help("give a secret's name, not its value"));
            }
            name
        };
        let entries = service.entries("x-muster.secret_env");
        entries.filter_map(|(variable, node)| Some((variable.to_owned(), secret(node)?))).collect()
    }
}
