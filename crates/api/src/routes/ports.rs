//! Watches over a deploy that changes a service's published ports, on the node that takes it.

use std::{collections::BTreeSet, time::Duration};

use muster_model::{
    command::Deployment,
    name::ServiceName,
    spec::{Driver, NetworkMode, PortSpec, PublishMode, ServiceSpec},
    state::State,
    task::PublishedPort,
};

use super::Backend;
use crate::view::{Error, ErrorCode};

/// A new port replaces no task, so no failed start would tell that another program has it.
pub async fn refuse_taken(
    node: &Backend,
    state: &State,
    deployment: &Deployment,
) -> Result<(), Error> {
    for spec in &deployment.services {
        let (ports, check) = (added_ports(state, spec), node.check_ports.clone());
        if ports.is_empty() {
            continue;
        }
        let checked = tokio::task::spawn_blocking(move || check(ports)).await;
        checked.map_err(|error| ErrorCode::Internal.because(error))?.map_err(|error| {
            ErrorCode::Conflict
                .because(format!("service {}: {error}\nNothing was changed.", spec.name))
        })?;
    }
    Ok(())
}

/// Nor would any task's readiness tell when a new port answers, so this node's rules are awaited.
pub async fn await_new(node: &Backend, before: &State, services: &[ServiceName]) {
    /// The deploy is committed, so a node that cannot apply its rules must not hold up the answer.
    const WAIT_MAX: Duration = Duration::from_secs(5);
    let Ok(after) = node.manager().map(|manager| manager.watch().borrow().clone()) else { return };
    let changed = services.iter().filter_map(|name| {
        let (old, new) =
            (before.service_named(name.as_str())?, after.service_named(name.as_str())?);
        (old.ports != new.ports).then(|| (node.publishes)(new.id, new.ports.clone()))
    });
    drop(tokio::time::timeout(WAIT_MAX, futures_util::future::join_all(changed)).await);
}

/// The fixed ports that `spec` adds to a deployed service, unless its own tasks may be what listens.
fn added_ports(state: &State, spec: &ServiceSpec) -> Vec<PublishedPort> {
    let deployed = state.service_named(spec.name.as_str()).filter(|service| {
        let task = &service.spec.task;
        task.driver != Driver::Process && task.network != NetworkMode::Host
    });
    let Some(deployed) = deployed else { return Vec::new() };
    let key = |port: &PortSpec| {
        (port.mode, port.protocol, port.host_ip, port.published.map(|it| (it.first, it.last)))
    };
    let had: BTreeSet<_> = deployed.spec.endpoint.ports.iter().map(key).collect();
    let added = (spec.endpoint.ports.iter())
        .filter(|port| port.mode == PublishMode::Ingress && !had.contains(&key(port)));
    let fixed = added.filter_map(|port| {
        let published = port.published.filter(|choice| choice.first == choice.last)?.first;
        let (protocol, host_ip, target) = (port.protocol, port.host_ip, port.target);
        Some(PublishedPort { published, protocol, host_ip, target })
    });
    fixed.collect()
}
