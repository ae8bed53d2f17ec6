//! The metrics of the whole cluster, from the state's own tallies.

use muster_model::{
    job::RunResult,
    node::{Availability, Node, NodeStatus},
    service::Service,
    state::State,
};
use muster_plan::progress::{self, Summary};

use crate::{
    failures::Failures,
    page::{Metric, Page, seconds},
};

pub fn status_name(status: NodeStatus) -> &'static str {
    match status {
        NodeStatus::Ready => "ready",
        NodeStatus::Suspect => "suspect",
        NodeStatus::Down => "down",
    }
}

pub fn availability_name(availability: Availability) -> &'static str {
    match availability {
        Availability::Active => "active",
        Availability::Pause => "pause",
        Availability::Drain => "drain",
    }
}

fn by_node(mut metric: Metric, state: &State, value: &dyn Fn(&Node) -> Option<i64>) {
    for (node, value) in state.nodes().filter_map(|node| Some((node, value(node)?))) {
        metric.add(&[("node", node.description.name.as_str())], value);
    }
}

pub fn certificates(page: &mut Page, state: &State) {
    let Some(trust) = state.trust() else { return };
    if let Some(expires) = muster_pki::expiry(&trust.root.certificate) {
        page.gauge("muster_ca_expiry_timestamp_seconds", "When the root certificate runs out.")
            .is(seconds(expires));
    }
    page.gauge("muster_ca_rotating", "Whether a change of root waits for nodes.")
        .is(u8::from(trust.rotation.is_some()));
    page.gauge("muster_ca_certificate_lifetime_seconds", "How long a new certificate lasts.")
        .is(trust.certificate_lifetime.duration().as_secs());
    let help = "When a node's certificate runs out.";
    let expiry = page.gauge("muster_node_certificate_expiry_timestamp_seconds", help);
    by_node(expiry, state, &|node| Some(seconds(node.certificate?.expires)));
}

pub fn nodes(page: &mut Page, state: &State) {
    let mut info = page.gauge("muster_node_info", "A node, as `muster node ls` shows it.");
    for node in state.nodes() {
        let labels = [
            ("node", node.description.name.as_str()),
            ("role", node.role.as_str()),
            ("status", status_name(node.status)),
            ("availability", availability_name(node.availability)),
            ("version", &node.description.version),
        ];
        info.add(&labels, 1);
    }
    let up = page.gauge("muster_node_up", "Whether the leader hears from a node.");
    by_node(up, state, &|node| Some((node.status == NodeStatus::Ready).into()));
    let short =
        page.gauge("muster_node_short_of_disk", "Whether it takes no tasks for lack of room.");
    by_node(short, state, &|node| Some(node.description.short_of_disk.into()));
    let tasks = page.gauge("muster_node_tasks", "A node's tasks that have not ended.");
    by_node(tasks, state, &|node| Some(state.node_total(node.id).unended.into()));
}

/// The service of a `muster run` is left out: each has a name of its own, and is soon gone.
pub fn services(page: &mut Page, state: &State, failures: &Failures) {
    let lasting = state.services().filter(|service| service.spec.task.one_off.is_none());
    let all: Vec<_> = lasting.map(|it| (&**it, progress::summary(state, it))).collect();
    page.gauge("muster_tasks_stored", "Tasks in the state, history included.")
        .is(state.task_count());
    page.counter(
        "muster_events_missed_total",
        "Events forgotten before a scrape could count them.",
    )
    .is(failures.missed);

    let mut info = page.gauge("muster_service_info", "A service, as `muster ls` shows it.");
    for (service, summary) in &all {
        let (mode, driver) = (service.spec.mode.to_string(), service.spec.task.driver.to_string());
        let more = [("mode", &*mode), ("driver", &driver), ("rollout", summary.rollout.as_str())];
        info.add(&[&labels(service)[..], &more].concat(), 1);
    }
    let each = |mut metric: Metric, value: &dyn Fn(&Service, &Summary) -> Option<i64>| {
        for (service, summary) in &all {
            value(service, summary).into_iter().for_each(|it| metric.add(&labels(service), it));
        }
    };

    each(page.gauge("muster_service_tasks_desired", "Tasks that it should have."), &|_, it| {
        Some(it.desired.into())
    });
    each(page.gauge("muster_service_tasks_running", "Tasks that run."), &|_, it| {
        Some(it.running.into())
    });
    each(page.gauge("muster_service_tasks_ready", "Tasks that get traffic."), &|_, it| {
        Some(it.ready.into())
    });
    let help = "Slots whose task has ended, and needs no successor.";
    each(page.gauge("muster_service_tasks_finished", help), &|_, it| Some(it.finished.into()));
    each(page.gauge("muster_service_tasks_unplaced", "Tasks that wait for a node."), &|it, _| {
        Some(state.unplaced_total(it.id).into())
    });
    let help = "Tasks that have failed, or could not start.";
    each(page.counter("muster_service_task_failures_total", help), &|it, _| {
        failures.of(&it.spec.name).failed.try_into().ok()
    });
    let help = "Tasks that were killed for passing their memory limit.";
    each(page.counter("muster_service_task_oom_kills_total", help), &|it, _| {
        failures.of(&it.spec.name).out_of_memory.try_into().ok()
    });
    each(page.gauge("muster_service_revision", "The revision that it should run."), &|_, it| {
        Some(it.revision.0.into())
    });

    let help = "When a service's latest rollout or rollback was ordered.";
    each(page.gauge("muster_rollout_start_timestamp_seconds", help), &|it, _| {
        Some(seconds(state.rollout(it.id)?.ordered))
    });
    let help = "Tasks of an older revision that are still wanted.";
    each(page.gauge("muster_rollout_tasks_outdated", help), &|it, _| {
        let slots = state.rollout(it.id).map(|_| state.slots(it.id))?;
        Some(slots.total().wanted.saturating_sub(slots.tally(it.revision).wanted).into())
    });
    let help = "Slots in which the latest rollout has failed.";
    each(page.gauge("muster_rollout_slots_failed", help), &|it, _| {
        Some(state.rollout(it.id)?.slots_failed.into())
    });

    let ends = |service: &Service| {
        let runs = state.job(service.id).into_iter().flat_map(|job| job.runs.iter().rev());
        runs.filter_map(|run| run.end.as_ref()).filter(|end| end.result != RunResult::Superseded)
    };
    let help = "Whether a job's last finished run failed.";
    each(page.gauge("muster_job_last_run_failed", help), &|it, _| {
        Some((ends(it).next()?.result != RunResult::Succeeded).into())
    });
    let help = "When the last good run ended, among those that are kept.";
    each(page.gauge("muster_job_last_success_timestamp_seconds", help), &|it, _| {
        Some(seconds(ends(it).find(|end| end.result == RunResult::Succeeded)?.at))
    });
}

fn labels(service: &Service) -> [(&'static str, &str); 2] {
    let stack = service.spec.stack.as_ref().map_or("", |stack| stack.as_str());
    [("service", service.spec.name.as_str()), ("stack", stack)]
}
