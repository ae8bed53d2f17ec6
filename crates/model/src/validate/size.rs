//! Checks of how much a spec holds.
//!
//! Invariant: these come first, and nothing else is checked of what fails them, so the other checks
//! and the planner may compare the items of a bounded list in pairs.

use super::{Check, Problem};
use crate::{
    codec,
    command::Deployment,
    limits::{
        LOGIN_BYTES_MAX, OBJECTS_PER_DEPLOY_MAX, PICKED_PORTS_MAX, RESERVED_PER_SUBNET_MAX,
        RULES_PER_SERVICE_MAX, SPEC_BYTES_MAX, SPREADS_PER_SERVICE_MAX, SUBNETS_PER_NETWORK_MAX,
    },
    network::NetworkSpec,
    quantity::Bytes,
    refusal::ObjectKind,
    spec::{Placement, ServiceSpec},
};

/// The problem of a deployment that is too large as a whole.
pub fn excess(deployment: &Deployment) -> Option<Problem> {
    let Deployment { stack, services, networks, contents, logins, .. } = deployment;
    let mut check =
        Check::new(ObjectKind::Stack, stack.as_ref().map_or("(none)", |it| it.as_str()));
    let count = services.len() + networks.len() + contents.len();
    check.at_most(count, OBJECTS_PER_DEPLOY_MAX, "services, networks, secrets and configs");
    let login = logins.values().filter_map(|login| codec::encoded_len(login).ok()).max();
    check.at_most(login.unwrap_or(0), LOGIN_BYTES_MAX, "bytes in a registry's login");
    check.problems.pop()
}

fn whole(check: &mut Check, spec: &impl serde::Serialize) {
    if codec::encoded_len(spec).is_ok_and(|length| length > SPEC_BYTES_MAX) {
        check.at("name").fail(format!(
            "its settings take over {}; move data into a config or an image",
            Bytes(SPEC_BYTES_MAX as u64)
        ));
    }
}

pub(super) fn service(check: &mut Check, spec: &ServiceSpec) {
    whole(check, spec);
    let Placement { constraints, spread, with, apart, metadata, conflicts, replaces, .. } =
        &spec.task.placement;
    let rules = [spread, apart, conflicts, replaces].into_iter().map(Vec::len).sum::<usize>()
        + constraints.len()
        + with.len()
        + metadata.len()
        + spec.depends_on.len();
    check.at("name").at_most(rules, RULES_PER_SERVICE_MAX, "placement rules and dependencies");
    check.at("task.placement.spread").at_most(spread.len(), SPREADS_PER_SERVICE_MAX, "spreads");
    let ports = spec.endpoint.ports.iter();
    let picked = ports.filter(|port| port.published.is_none_or(|it| it.first != it.last)).count();
    check.at("endpoint.ports").at_most(picked, PICKED_PORTS_MAX, "ports with no fixed number");
}

pub(super) fn network(check: &mut Check, spec: &NetworkSpec) {
    whole(check, spec);
    check.at("subnets").at_most(spec.subnets.len(), SUBNETS_PER_NETWORK_MAX, "subnets");
    let reserved = spec.subnets.iter().map(|subnet| subnet.reserved.len()).max().unwrap_or(0);
    check.at_most(reserved, RESERVED_PER_SUBNET_MAX, "reserved addresses in a subnet");
}

impl Check<'_> {
    pub(super) fn at_most(&mut self, count: usize, limit: usize, what: &str) {
        if count > limit {
            self.fail(format!("it has {count} {what}, and the limit is {limit}"));
        }
    }
}
