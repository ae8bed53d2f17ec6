//! What a service's task runs.

use muster_model::spec::{Hook, ProcessSpec, Ulimit, UlimitName};

use super::Builder;
use crate::{report::problem, tree::Node};

impl<'a> Builder<'a> {
    pub(super) fn process(&self, node: &'a Node) -> ProcessSpec {
        let words = |key| node.list(key).map(|_| node.strings(key));
        let hooks = |key| node.items(key).map(|hook| self.hook(hook)).collect();
        let ulimits = node.entries("ulimits").filter_map(|(name, limit)| self.ulimit(name, limit));
        ProcessSpec {
            entrypoint: words("entrypoint"),
            command: words("command"),
            env: node.pairs("environment"),
            secret_env: self.secret_env(node),
            user: node.string("user"),
            groups: node.strings("group_add"),
            working_dir: node.string("working_dir"),
            tty: node.flag("tty"),
            stdin_open: node.flag("stdin_open"),
            stop_signal: self.report.parse(node.at("stop_signal")),
            stop_grace: self.report.parse(node.at("stop_grace_period")),
            ulimits: ulimits.collect(),
            oom_score_adj: self.report.number(node.at("oom_score_adj")),
            post_start: hooks("post_start"),
            pre_stop: hooks("pre_stop"),
        }
    }

    fn hook(&self, node: &Node) -> Hook {
        Hook {
            command: node.strings("command"),
            user: node.string("user"),
            privileged: self.privileged(node),
            working_dir: node.string("working_dir"),
            env: node.pairs("environment"),
        }
    }

    fn ulimit(&self, name: &str, node: &Node) -> Option<(UlimitName, Ulimit)> {
        let limit = |key| self.report.number(node.at(key).filter(|it| it.int("") != Some(-1)));
        let unknown = |error: muster_model::spec::UnknownUlimit| {
            self.report.error(&node.key, problem(error.to_string()).suggest(name, UlimitName::ALL));
        };
        Some((
            name.parse().map_err(unknown).ok()?,
            Ulimit { soft: limit("soft"), hard: limit("hard") },
        ))
    }
}
