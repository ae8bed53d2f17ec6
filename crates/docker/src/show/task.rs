//! A task in Swarm's states and words.

use muster_model::{
    Labels,
    assignment::AssignedTask,
    id::{NodeId, TaskId},
    reason::Reason,
    spec::{Mode, PublishMode, ServiceSpec},
    state::State,
    task::{DesiredState, Exit, PublishedPort, Slot, Task, TaskState, TaskStatus},
};

use super::{FIRST_VERSION, network, service::iteration_at, spec, text};
use crate::{shapes, words::Word};

/// `None` if its revision is gone.
pub fn task(state: &State, task: &Task) -> Option<shapes::Task> {
    let revision = state.revision_of(task)?;
    // The service's spec has the newer wording.
    let service = state.service(task.service).filter(|it| it.revision == task.revision);
    let spec = service.map_or(&revision.spec, |service| &service.spec);
    let job = state.job(task.service).map(|job| &**job);
    let attachments = task.addresses.iter().filter_map(|it| network::attachment(state, it));
    Some(shapes::Task {
        id: task.id.to_string(),
        version: FIRST_VERSION,
        created_at: task.created,
        updated_at: task.status.since.max(task.created),
        labels: Default::default(),
        spec: shapes::TaskSpec {
            runtime: String::new(),
            ..spec::as_given(state, task.service, task.revision, spec).task_template
        },
        service_id: task.service.to_string(),
        slot: match (task.slot, spec.mode) {
            (Slot::Number(number), Mode::ReplicatedJob { .. }) => number.saturating_sub(1).into(),
            (Slot::Number(number), _) => number.into(),
            (Slot::Node(_), _) => 0,
        },
        node_id: match task.slot {
            Slot::Node(node) => node.to_string(),
            Slot::Number(_) => text(&task.node),
        },
        status: status(task),
        desired_state: desired(task, spec.mode).to_owned(),
        networks_attachments: attachments.collect(),
        generic_resources: spec::generic(&spec.task.resources.reservations.generic),
        job_iteration: spec.mode.is_job().then(|| iteration_at(job, task.created)),
    })
}

/// `web.2.ID`, which is its container's name too. A node's id stands in for a slot that is 0, as a
/// job's first is.
pub fn task_name(spec: &ServiceSpec, slot: Slot, node: Option<NodeId>, id: TaskId) -> String {
    let slot = match (slot, node) {
        (Slot::Number(1), Some(node)) if spec.mode.is_job() => node.to_string(),
        (Slot::Number(number), _) if spec.mode.is_job() => number.saturating_sub(1).to_string(),
        (slot, _) => slot.to_string(),
    };
    format!("{}.{slot}.{id}", spec.name)
}

/// The labels by which tools find a task's container. `origin` is absent once its spec is gone.
pub fn container_labels(
    id: TaskId,
    origin: Option<(NodeId, &AssignedTask, &ServiceSpec)>,
) -> Labels {
    let mut labels = Labels::new();
    let mut own = vec![("task", String::new()), ("task.id", id.to_string())];
    if let Some((node, task, spec)) = origin {
        labels = super::labels(&spec.task.container.labels, &spec.stack);
        own.extend([
            ("task.name", task_name(spec, task.slot, Some(node), id)),
            ("node.id", node.to_string()),
            ("service.id", task.service.to_string()),
            ("service.name", spec.name.to_string()),
        ]);
    }
    labels.extend(own.into_iter().map(|(key, value)| (format!("com.docker.swarm.{key}"), value)));
    labels
}

/// Docker's 64 hex digits: the task's own bits, twice.
pub fn container_id(task: TaskId) -> String {
    format!("{0:032x}{0:032x}", task.bits())
}

fn desired(task: &Task, mode: Mode) -> &'static str {
    // Swarm wants a task to run from the start, also one that no node takes.
    let is_unplaced = task.desired == DesiredState::Ready && task.node.is_none();
    match if is_unplaced { DesiredState::Running } else { task.desired } {
        DesiredState::Remove => "remove",
        // A job's client counts only the tasks that are meant to complete.
        _ if mode.is_job() && task.status.state == TaskState::Complete => "complete",
        DesiredState::Running if mode.is_job() => "complete",
        DesiredState::Running => "running",
        DesiredState::Ready => "ready",
        DesiredState::Shutdown => "shutdown",
    }
}

fn status(task: &Task) -> shapes::TaskStatus {
    let own = &task.status;
    // Swarm holds a task at `starting` until its health check first passes.
    let is_unproven = own.state == TaskState::Running && !own.ready && task.first_ready.is_none();
    let state = if is_unproven { TaskState::Starting } else { own.state };
    let message = match state {
        TaskState::Pending => "pending task scheduling",
        TaskState::Assigned => "scheduler assigned task to node",
        TaskState::Preparing | TaskState::Rejected => "preparing",
        TaskState::Ready => "prepared",
        TaskState::Starting => "starting",
        TaskState::Failed if !task.has_run() => "starting",
        TaskState::Running | TaskState::Failed | TaskState::Orphaned => "started",
        TaskState::Complete => "finished",
        TaskState::Shutdown => "shutdown",
    };
    shapes::TaskStatus {
        timestamp: own.since.max(task.created),
        state: state.to_string(),
        message: message.to_owned(),
        err: error(task),
        container_status: task.has_run().then(|| shapes::ContainerStatus {
            container_id: container_id(task.id),
            pid: own.pid.unwrap_or(0).into(),
            exit_code: own.exit.map_or(0, Exit::code).into(),
        }),
        port_status: shapes::PortStatus {
            ports: task.ports.iter().filter(|_| !task.has_ended()).map(host_port).collect(),
        },
    }
}

fn error(task: &Task) -> String {
    match task.status.state {
        TaskState::Pending => match &task.reason {
            Reason::NewSlot | Reason::Replaces { .. } => String::new(),
            Reason::NoNodeFits { ruled_out } => {
                let causes = ruled_out.iter().map(|(filter, count)| match count {
                    1 => format!("1 node {}", filter.phrase(false)),
                    _ => format!("{count} nodes {}", filter.phrase(true)),
                });
                format!("no suitable node ({})", causes.collect::<Vec<_>>().join("; "))
            }
            reason => format!("it {reason}"),
        },
        TaskState::Failed | TaskState::Rejected => failure(&task.status),
        _ => String::new(),
    }
}

fn failure(status: &TaskStatus) -> String {
    let Some(exit) = status.exit else {
        return status.message.clone().unwrap_or_else(|| status.ending());
    };
    let cause = match &status.message {
        _ if status.was_unhealthy() => Some("dockerexec: unhealthy container".to_owned()),
        Some(message) if *message != exit.to_string() => Some(message.clone()),
        _ => (exit == Exit::OutOfMemory).then(|| format!("it {exit}")),
    };
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    format!("task: non-zero exit ({}){cause}", exit.code())
}

fn host_port(port: &PublishedPort) -> shapes::PortConfig {
    shapes::PortConfig {
        name: String::new(),
        protocol: port.protocol.word(),
        target_port: port.target.into(),
        published_port: port.published.into(),
        publish_mode: PublishMode::Host.word(),
    }
}
