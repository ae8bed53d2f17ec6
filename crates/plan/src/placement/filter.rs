//! What keeps a task off a node.
//!
//! Invariant: a node's reservations count every task on it that has not ended,
//! starting or stopping, less those that the new task waits for.

use std::{borrow::Cow, net::IpAddr};

use ipnet::IpNet;
use muster_model::{
    constraint::{Constraint, ConstraintKey},
    id::NodeId,
    image::Platform,
    name::ServiceName,
    node::{Availability, Node, NodeStatus, Role, SilenceCause},
    reason::Filter,
    service::Revision,
    spec::{Driver, MountSource, Reservations, ServiceSpec, VolumeSource},
    state::State,
    task::{PublishedPort, Task},
};

use super::{
    displacing, pod,
    ties::{self, Presence},
};
use crate::{loss, ports};

/// The length of a machine id as fleet's listings show it.
const MACHINE_ID_SHORT: usize = 8;

/// The task's host-mode ports if it fits, counting on what the tasks in `yielding` hold.
/// A partner that `is_coming` need not be on the node yet.
pub fn fit_expecting(
    state: &State,
    revision: &Revision,
    id: NodeId,
    yielding: &[Task],
    is_coming: impl Fn(&ServiceName) -> bool,
) -> Result<Vec<PublishedPort>, Filter> {
    let (spec, node) = (&*revision.spec, state.node(id).ok_or(Filter::Removed)?);
    let here = || yielding.iter().filter(|task| task.node == Some(id) && !task.has_ended());
    let crowded = || {
        let limit = spec.task.placement.max_per_node.filter(|limit| *limit > 0)?;
        let leaving = here().filter(|task| state.task(task.id).is_some_and(|it| it.is_wanted()));
        let wanted = state.slots(revision.service).on_node(id).wanted;
        (wanted.saturating_sub(leaving.count() as u32) >= limit)
            .then_some(Filter::MaxPerNode(limit))
    };
    let lacking = || {
        ties::partners(state, spec).find(|partner| {
            ties::presence(state, partner, id, None) < Presence::Placed && !is_coming(partner)
        })
    };
    let obstacle = unavailable(node)
        .or_else(|| unmet_constraint(spec, node))
        .or_else(|| pod::unchosen(state, spec, node))
        .or_else(|| unequipped(spec, node))
        .or_else(|| lacking().cloned().map(Filter::With))
        .or_else(|| ties::clash(state, spec, id, yielding))
        .or_else(|| displacing::displaced(state, spec, id))
        .or_else(|| pod::occupied(state, revision, id, yielding))
        .or_else(crowded)
        .or_else(|| short_of(state, node, &spec.task.resources.reservations, here().collect()));
    obstacle.map_or_else(|| ports::on_node(state, spec, id, yielding), Err)
}

/// Why the node takes no new task.
pub fn unavailable(node: &Node) -> Option<Filter> {
    match (node.status, node.availability) {
        (NodeStatus::Down, _) => Some(Filter::Down),
        (_, Availability::Drain) => Some(Filter::Draining),
        (_, Availability::Pause) => Some(Filter::Paused),
        (NodeStatus::Suspect, _) => Some(Filter::Suspect),
        (NodeStatus::Ready, Availability::Active) => (node.silence.cause == SilenceCause::Restart)
            .then_some(Filter::Suspect)
            .or(node.description.short_of_disk.then_some(Filter::ShortOfDisk)),
    }
}

/// Why a task that is on the node may not stay.
pub fn eviction(state: &State, spec: &ServiceSpec, node: NodeId) -> Option<Filter> {
    let Some(node) = state.node(node) else { return Some(Filter::Removed) };
    (loss::has_lost(state, spec, node).then_some(Filter::Down))
        .or((node.availability == Availability::Drain).then_some(Filter::Draining))
        .or_else(|| unmet_constraint(spec, node))
        .or_else(|| pod::eviction(state, spec, node))
        .or_else(|| displacing::displaced(state, spec, node.id))
}

/// Whether the node cannot be expected to say that a task of the service has stopped.
pub fn is_lost(state: &State, spec: &ServiceSpec, node: NodeId) -> bool {
    state.node(node).is_none_or(|node| loss::has_lost(state, spec, node))
}

pub fn is_down(state: &State, node: NodeId) -> bool {
    state.node(node).is_none_or(|node| node.status == NodeStatus::Down)
}

pub fn unmet_constraint(spec: &ServiceSpec, node: &Node) -> Option<Filter> {
    let rules = &spec.task.placement;
    let unmet = rules.constraints.iter().find(|it| matches(it, node) != it.equal);
    let is_named = |named: &str| {
        let id = node.machine_id();
        id == named || id.get(..MACHINE_ID_SHORT) == Some(named)
    };
    let machine = || rules.machine.clone().filter(|named| !is_named(named)).map(Filter::Machine);
    let metadata = || {
        let has = |key: &str| property(node, &ConstraintKey::NodeLabel(key.to_owned()));
        let (key, values) =
            rules.metadata.iter().find(|(key, values)| !values.contains(&*has(key)))?;
        Some(Filter::Metadata { key: key.clone(), values: values.clone() })
    };
    unmet.cloned().map(Filter::Constraint).or_else(machine).or_else(metadata)
}

pub fn missing_driver(spec: &ServiceSpec, node: &Node) -> Option<Filter> {
    let driver = spec.task.driver;
    if node.description.signed_pods_only && driver != Driver::Pod {
        return Some(Filter::SignedPodsOnly);
    }
    (!node.description.drivers.contains(&driver)).then_some(Filter::Driver(driver))
}

fn matches(constraint: &Constraint, node: &Node) -> bool {
    let value = constraint.value.as_str();
    match constraint.key {
        ConstraintKey::Ip => node.description.address.is_some_and(|address| {
            value.parse::<IpAddr>() == Ok(address)
                || value.parse::<IpNet>().is_ok_and(|subnet| subnet.contains(&address))
        }),
        // Swarm's files say `x86_64` where OCI says `amd64`.
        ConstraintKey::Arch => format!("linux/{}", value.to_lowercase())
            .parse::<Platform>()
            .is_ok_and(|named| named.architecture == node.description.platform.architecture),
        ref key => match property(node, key) {
            has if has.is_ascii() && value.is_ascii() => has.eq_ignore_ascii_case(value),
            has => has.to_lowercase() == value.to_lowercase(),
        },
    }
}

/// Empty for a label that the node lacks.
pub fn property<'n>(node: &'n Node, key: &ConstraintKey) -> Cow<'n, str> {
    let description = &node.description;
    let value = match key {
        ConstraintKey::Id => Some(node.id.to_string().into()),
        ConstraintKey::Hostname => Some(Cow::from(&description.hostname)),
        ConstraintKey::Ip => description.address.map(|address| address.to_string().into()),
        ConstraintKey::Role if node.role == Role::Manager => Some("Manager".into()),
        ConstraintKey::Role => Some("Worker".into()),
        ConstraintKey::Os => Some(Cow::from(&description.platform.os)),
        ConstraintKey::Arch => description.platform.architecture.as_ref().map(Cow::from),
        ConstraintKey::NodeLabel(name) => {
            node.labels.get(name).or(description.labels.get(name)).map(Cow::from)
        }
        ConstraintKey::EngineLabel(name) => description.labels.get(name).map(Cow::from),
    };
    value.unwrap_or_default()
}

fn unequipped(spec: &ServiceSpec, node: &Node) -> Option<Filter> {
    let (task, description) = (&spec.task, &node.description);
    let differs = |wanted: &Option<String>, has: &Option<String>| {
        wanted.is_some() && has.is_some() && wanted != has
    };
    let has = &description.platform;
    let platform =
        task.image.as_ref().and_then(|image| image.platform.as_ref()).filter(|wanted| {
            wanted.os != has.os || differs(&wanted.architecture, &has.architecture)
        });
    let volume_driver = task.mounts.iter().find_map(|mount| match &mount.source {
        MountSource::Volume(volume) => Some(volume.driver()).filter(|driver| {
            // Any other is a plugin of the node's dockerd.
            let plugin =
                task.driver == Driver::Docker && description.volume_drivers.contains(*driver);
            *driver != VolumeSource::LOCAL_DRIVER && !plugin
        }),
        MountSource::Bind(_) | MountSource::Tmpfs(_) | MountSource::Image { .. } => None,
    });
    (platform.cloned().map(Filter::Platform))
        .or(missing_driver(spec, node))
        .or(volume_driver.map(|driver| Filter::VolumeDriver(driver.to_owned())))
}

fn short_of(
    state: &State,
    node: &Node,
    need: &Reservations,
    yielding: Vec<&Task>,
) -> Option<Filter> {
    if *need == Reservations::default() {
        return None;
    }
    let lacks = |capacity: u64, held: &dyn Fn() -> u128, amount: &dyn Fn(&Reservations) -> u64| {
        let freed = yielding.iter().filter_map(|task| state.revision_of(task));
        let freed = freed.map(|it| u128::from(amount(&it.spec.task.resources.reservations)));
        amount(need) > 0
            && held() + u128::from(amount(need)) > u128::from(capacity) + freed.sum::<u128>()
    };
    let (description, reserved) = (&node.description, state.reserved(node.id));
    if lacks(description.cpus.0, &|| reserved.nano_cpus, &|it| it.cpus.0) {
        return Some(Filter::Cpus(need.cpus));
    }
    if lacks(description.memory.0, &|| reserved.memory_bytes, &|it| it.memory.0) {
        return Some(Filter::Memory(need.memory));
    }
    let (name, count) = need.generic.iter().find(|(name, _)| {
        let amount = |it: &Reservations| it.generic.get(*name).copied().unwrap_or(0);
        let held = || {
            let each = state.node_revisions(node.id).map(|(it, tally)| {
                u128::from(amount(&it.spec.task.resources.reservations)) * u128::from(tally.unended)
            });
            each.sum()
        };
        lacks(description.generic_resources.get(*name).copied().unwrap_or(0), &held, &amount)
    })?;
    Some(Filter::Generic { name: name.clone(), count: *count })
}
