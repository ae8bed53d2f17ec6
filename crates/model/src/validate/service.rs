//! Checks of how many tasks a service has, where they go and how they are replaced.

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Problem};
use crate::{
    constraint::ConstraintKey,
    limits::REPLICAS_MAX,
    name::ServiceName,
    refusal::ObjectKind,
    schedule::Schedule,
    spec::{Driver, Mode, Placement, ServiceSpec, UpdateOrder},
};

pub(super) fn check(check: &mut Check, spec: &ServiceSpec) {
    check.labels("labels", &spec.labels);
    if let Mode::ReplicatedJob { completions: 1.., concurrency: 0 } = spec.mode {
        check.at("mode").fail("a job's concurrency must be at least 1");
    }
    let count = spec.mode.numbered_slots();
    if count > REPLICAS_MAX {
        check.at("mode").fail(format!("{count} replicas are more than the limit, {REPLICAS_MAX}"));
    }
    for (field, config) in
        [("update.max_failure_ratio", &spec.update), ("rollback.max_failure_ratio", &spec.rollback)]
    {
        let valid = (0.0..=1.0).contains(&config.max_failure_ratio);
        check.at(field).require(valid, "max_failure_ratio must be from 0 to 1");
    }
    if let (Some(floor), Mode::Replicated { replicas: replicas @ 1.. }) =
        (spec.rollout.min_healthy, spec.mode)
    {
        let most = replicas - u32::from(spec.update.order == UpdateOrder::StopFirst);
        if floor > most && spec.is_pod() {
            check.at("rollout.min_healthy").fail(format!(
                "no rollout can keep {floor} of {replicas} replicas healthy; lower --min-healthy \
                 to {most}, or add replicas"
            ));
        } else if floor > most {
            check.at("rollout.min_healthy").fail(format!(
                "no rollout can keep {floor} of {replicas} replicas ready; lower min_healthy to \
                 {most}, add replicas, or use the start-first order"
            ));
        }
    }
    match (spec.rollout.canary, spec.mode) {
        (Some(1..), mode) if mode.is_job() => {
            check.at("rollout.canary").fail("a job runs again as a whole, so it has no canary");
        }
        (Some(canary), Mode::Replicated { replicas: replicas @ 1.. }) if canary > replicas => {
            check.at("rollout.canary").fail(format!(
                "{replicas} replicas cannot have {canary} canaries; lower canary to {replicas}, \
                 or add replicas"
            ));
        }
        _ => {}
    }
    if let Some(schedule) = &spec.schedule {
        check.at("schedule").line("the schedule", schedule);
        if let Err(invalid) = schedule.parse::<Schedule>() {
            check.fail(invalid.to_string());
        }
        check.require(spec.mode.is_job(), "only a job has a schedule; set mode to replicated-job");
    }
    placement(check, &spec.task.placement);
    exclusive(check, spec);
    partners(check, spec);
}

fn placement(check: &mut Check, placement: &Placement) {
    for (index, constraint) in placement.constraints.iter().enumerate() {
        check.at_index("task.placement.constraints", index);
        check.line("the constraint", &constraint.to_string());
    }
    for (index, key) in placement.spread.iter().enumerate() {
        check.at_index("task.placement.spread", index).line("the key to spread over", key);
    }
    for (index, pattern) in placement.apart.iter().enumerate() {
        check.at_index("task.placement.apart", index).word("the pattern", pattern);
    }
}

fn exclusive(check: &mut Check, spec: &ServiceSpec) {
    if !spec.task.placement.exclusive {
        return;
    }
    for (key, config) in [("update_config", &spec.update), ("rollback_config", &spec.rollback)] {
        if config.order == UpdateOrder::StartFirst {
            check.at("task.placement.exclusive").fail(format!(
                "an exclusive slot never has two tasks at once; set {key}.order to stop-first"
            ));
        }
    }
    check.at("task.placement.exclusive").require(
        spec.task.driver != Driver::Docker,
        "the docker driver cannot end a task whose lease runs out; use the container or process driver",
    );
}

fn partners(check: &mut Check, spec: &ServiceSpec) {
    let placement = &spec.task.placement;
    for (index, partner) in placement.with.iter().enumerate() {
        check.at_index("task.placement.with", index);
        if partner.as_str().eq_ignore_ascii_case(spec.name.as_str()) {
            check.fail("a service cannot be `with` itself; name another, or drop the rule");
        } else if placement.shuns(partner) {
            check.fail(format!(
                "{partner} is in `with` and matches `apart`, so no node can ever do"
            ));
        }
    }
}

/// Whether tasks can be spread over the key.
pub(super) fn is_spread_key(key: &str) -> bool {
    key.parse::<ConstraintKey>().is_ok()
}

pub(super) fn cycles(services: &[ServiceSpec]) -> Option<Problem> {
    let by_name: BTreeMap<_, _> =
        services.iter().map(|spec| (spec.name.as_str().to_ascii_lowercase(), spec)).collect();
    let find = |name: &ServiceName| by_name.get(&name.as_str().to_ascii_lowercase()).copied();
    let cycle = dependency_cycle(services, find)?;
    let [first, second, ..] = &cycle[..] else { return None };
    let names: Vec<_> = cycle.iter().map(ServiceName::as_str).collect();
    let mut check = Check::new(ObjectKind::Service, first.as_str());
    check.at_key("depends_on", second.as_str());
    check.fail(format!("these wait for each other: {}; drop one depends_on", names.join(" -> ")));
    check.problems.pop()
}

/// A chain of `depends_on` that is reachable from `roots` and ends where it began.
pub fn dependency_cycle<'a>(
    roots: impl IntoIterator<Item = &'a ServiceSpec>,
    find: impl Fn(&ServiceName) -> Option<&'a ServiceSpec>,
) -> Option<Vec<ServiceName>> {
    let mut cleared = BTreeSet::new();
    for root in roots {
        // Not recursive, because the input decides the depth.
        let mut path = vec![(root, root.depends_on.keys())];
        let mut places = BTreeMap::from([(&root.name, 0)]);
        while let Some((spec, rest)) = path.last_mut() {
            let Some(name) = rest.next() else {
                cleared.insert(&spec.name);
                path.pop();
                continue;
            };
            let Some(next) = find(name).filter(|next| !cleared.contains(&next.name)) else {
                continue;
            };
            // One that has left the path is cleared, and so does not come here.
            if let Some(start) = places.insert(&next.name, path.len()) {
                let chain = path[start..].iter().map(|(spec, _)| *spec).chain([next]);
                return Some(chain.map(|spec| spec.name.clone()).collect());
            }
            path.push((next, next.depends_on.keys()));
        }
    }
    None
}
