//! How many tasks a service has, where they go, and when they are replaced.

use muster_model::{
    constraint::{Constraint, ConstraintKey},
    spec::{
        FailureAction, Mode, Placement, RestartCondition, RestartPolicy, UpdateConfig, UpdateOrder,
    },
};

use super::Builder;
use crate::{report::problem, tree::Node};

/// Swarm's words and Compose's; each tool takes the other's.
const RESTART_CONDITIONS: [(&str, RestartCondition); 7] = [
    ("any", RestartCondition::Any),
    ("always", RestartCondition::Any),
    ("unless-stopped", RestartCondition::Any),
    ("on-failure", RestartCondition::OnFailure),
    ("none", RestartCondition::None),
    ("no", RestartCondition::None),
    ("false", RestartCondition::None),
];

impl<'a> Builder<'a> {
    pub(super) fn mode(&self, service: &'a Node) -> Mode {
        let count = self.either(service, "deploy.replicas", "scale");
        let replicas = self.report.number(count).unwrap_or(1);
        let replicated = Mode::Replicated { replicas };
        let modes = [
            ("replicated", replicated),
            ("global", Mode::Global),
            (
                "replicated-job",
                Mode::ReplicatedJob { completions: replicas, concurrency: replicas.max(1) },
            ),
            ("global-job", Mode::GlobalJob),
        ];
        let mode = self.report.choice(service.at("deploy.mode"), &modes).unwrap_or(replicated);
        if let (Some(count), Mode::Global | Mode::GlobalJob) = (count, mode) {
            self.report.defer(&count.key, format!("mode {mode} takes no number of replicas"));
        }
        mode
    }

    pub(super) fn restart(&self, key: &str, service: &Node) -> RestartPolicy {
        let report = self.report;
        let usual = self.usual_restart_condition(key);
        if let Some(policy) = service.at("deploy.restart_policy") {
            self.none_has_effect(service, &["restart"], "`deploy.restart_policy` is set");
            return RestartPolicy {
                condition: report
                    .choice(policy.at("condition"), &RESTART_CONDITIONS)
                    .unwrap_or(usual),
                delay: report.parse(policy.at("delay")),
                max_attempts: self.limit(policy.at("max_attempts")),
                window: report.parse(policy.at("window")),
            };
        }
        let Some((node, text)) = service.filled("restart") else {
            return RestartPolicy { condition: usual, ..RestartPolicy::default() };
        };
        let (condition, attempts) = text.split_once(':').unwrap_or((text, ""));
        let attempts = report.parse_as(Some(&node.with(attempts)), "a number of attempts");
        RestartPolicy {
            condition: report
                .choice(Some(&node.with(condition)), &RESTART_CONDITIONS)
                .unwrap_or_default(),
            max_attempts: attempts.filter(|attempts| *attempts != 0),
            ..RestartPolicy::default()
        }
    }

    /// A service that another waits to see completed would never be, if every end restarted it.
    fn usual_restart_condition(&self, key: &str) -> RestartCondition {
        let awaited = self.awaited.contains(key);
        if awaited { RestartCondition::OnFailure } else { RestartCondition::default() }
    }

    pub(super) fn update(&self, node: Option<&Node>) -> UpdateConfig {
        let Some(node) = node else { return UpdateConfig::default() };
        let report = self.report;
        let orders =
            [("stop-first", UpdateOrder::StopFirst), ("start-first", UpdateOrder::StartFirst)];
        let actions = [
            ("pause", FailureAction::Pause),
            ("continue", FailureAction::Continue),
            ("rollback", FailureAction::Rollback),
        ];
        let ratio = node.get("max_failure_ratio").and_then(|ratio| ratio.to_json().as_f64());
        UpdateConfig {
            parallelism: report.number(node.at("parallelism")),
            delay: report.parse(node.at("delay")).unwrap_or_default(),
            order: report.choice(node.at("order"), &orders).unwrap_or_default(),
            monitor: report.parse(node.at("monitor")),
            max_failure_ratio: ratio.unwrap_or(0.0) as f32,
            failure_action: report.choice(node.at("failure_action"), &actions).unwrap_or_default(),
        }
    }

    pub(super) fn placement(&self, service: &'a Node) -> Placement {
        let constraints = service.items("deploy.placement.constraints");
        let preferences = service.items("deploy.placement.preferences");
        Placement {
            constraints: self
                .list("task.placement.constraints", constraints, |it| self.constraint(it)),
            spread: self.list("task.placement.spread", preferences, |it| it.string("spread")),
            max_per_node: self.limit(service.at("deploy.placement.max_replicas_per_node")),
            with: self.with(service),
            apart: self.apart(service),
            sticky: service.bool("x-muster.sticky"),
            exclusive: service.flag("x-muster.exclusive"),
            lost_after: self.report.parse(service.at("x-muster.lost_after")),
            ..Placement::default()
        }
    }

    fn constraint(&self, node: &Node) -> Option<Constraint> {
        // Swarm's forerunner called a node's name `node`, and Docker's examples still do.
        let key = node.as_text()?.split_once(['=', '!']).map(|(key, _)| key.trim());
        if key == Some("node") {
            let problem = problem("`node` alone is not a property of a node")
                .help("write it like node.hostname==NAME");
            self.report.defer(&node.place, problem);
            return None;
        }
        let constraint: Constraint = self.report.parse(Some(node))?;
        let (roles, value) = (["manager", "worker"], constraint.value.to_lowercase());
        if constraint.key == ConstraintKey::Role && !roles.contains(&value.as_str()) {
            let problem = problem(format!("no node has the role {:?}", constraint.value));
            self.report.warn(&node.place, problem.suggest(&value, roles));
        }
        Some(constraint)
    }
}
