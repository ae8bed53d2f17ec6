//! What there is to say of a service as a whole: its rollout, its runs and its size.

use muster_model::{
    job::{Job, RunResult, Trigger},
    rollout::{FailureCause, Rollout, RolloutFailure, RolloutPhase},
    service::Service,
    spec::Mode,
    state::{SlotGroup, State},
    task::Slot,
    time::Timestamp,
};

use super::{
    Cause, Finding,
    census::{self, Census},
    unit, words,
};
use crate::{
    progress,
    service::{queue, rollout::deadline_of},
};

pub fn summary(state: &State, service: &Service) -> String {
    let (name, counts) = (&service.spec.name, progress::summary(state, service));
    if let Some(summary) = unit::summary(service, counts.desired) {
        return summary;
    }
    let all = format!("{} tasks", counts.desired);
    match counts.finished {
        _ if service.spec.schedule.is_some() && state.slots(service.id).is_empty() => {
            format!("{name} has not run yet")
        }
        _ if counts.desired == 0 => format!("{name} has no tasks to run"),
        0 if counts.ready > counts.desired => {
            format!(
                "{name} has {} tasks ready, for {}",
                counts.ready,
                words::count(counts.desired, "slot")
            )
        }
        finished if service.spec.mode.is_job() => {
            format!("{name} has {finished} of {all} finished")
        }
        0 => format!("{name} has {} of {all} ready", counts.ready),
        finished => format!("{name} has {} of {all} ready, and {finished} finished", counts.ready),
    }
}

pub fn findings(state: &State, service: &Service, now: Timestamp) -> Vec<Finding> {
    let job = state.job(service.id).and_then(|job| runs(service, job, now));
    [rollout(state, service, now), job, unit::inactive(service).or_else(|| size(state, service))]
        .into_iter()
        .flatten()
        .collect()
}

/// Nothing once it has completed.
pub fn rollout(state: &State, service: &Service, now: Timestamp) -> Option<Finding> {
    let (rollout, name) = (state.rollout(service.id)?, service.spec.name.as_str());
    let (slots, revision) = (state.slots(service.id), service.revision);
    let says = |predicate: String| {
        Finding::new(Cause::Rollout, format!("The update of {name}"), predicate)
    };
    let cause = |failure: &Option<RolloutFailure>| {
        Some(progress::describe_failure(state, service.id, &failure.as_ref()?.cause))
    };
    let because = |failure| cause(failure).map_or(String::new(), |cause| format!(": {cause}"));
    let (done, all) = (slots.count(SlotGroup::At(revision)), slots.count(SlotGroup::Kept));
    let reach = format!("Revision {revision} is in {done} of {}.", words::count(all, "slot"));
    let steer =
        |finding: Finding, advice: &str, verb| finding.offer(advice, &["rollout", verb, name]);
    let failed = rollout.setback().or(rollout.failure.as_ref());
    let when = failed.map_or(String::new(), |failure| {
        format!(" {}", words::ago(rollout.held_since().unwrap_or(failure.at), now))
    });
    let finding = match rollout.phase {
        RolloutPhase::Completed => return None,
        RolloutPhase::Updating if rollout.queued => {
            let ahead = queue::ahead(state, service)?.spec.name.as_str();
            let finding = says(format!("waits for that of {ahead}"));
            steer(
                finding.offer(format!("learn more about {ahead}"), &["why", ahead]),
                "call it off",
                "abort",
            )
        }
        RolloutPhase::Updating => {
            let finding =
                says(format!("is under way, and began {}", words::ago(rollout.started, now)))
                    .detail(reach)
                    .detail(resting(state, service, now))
                    .detail(
                        cause(&rollout.failure)
                            .map(|cause| format!("It has put up with a failure: {cause}")),
                    )
                    .detail(deadline(service, rollout, now));
            steer(finding, "go back to the revision before", "abort")
        }
        RolloutPhase::AwaitingPromotion => {
            let canaries = slots.group(SlotGroup::Canary).take(super::NAMES_MAX);
            let canaries: Vec<_> = canaries.map(|slot| state.slot_name(service.id, slot)).collect();
            let count = words::count(slots.count(SlotGroup::Canary), "slot");
            let finding = says(format!(
                "awaits promotion: revision {revision} is on trial in {count} of {all} ({})",
                canaries.join(", ")
            ));
            let finding = steer(finding, "update the other slots", "promote");
            steer(finding, "remove the canaries, and keep the revision before", "abort")
        }
        RolloutPhase::Paused => {
            let finding =
                says(format!("was paused{when}{}", because(&rollout.failure))).detail(reach);
            let finding = match rollout.held_since() {
                Some(_) => steer(finding, "go on", "resume"),
                None => steer(
                    finding.advise("correct the file, and deploy again"),
                    "try again as it is",
                    "resume",
                ),
            };
            steer(finding, "go back to the revision before", "abort")
        }
        RolloutPhase::RollingBack => {
            says(format!("is being rolled back{}", because(&rollout.failure))).detail(reach)
        }
        RolloutPhase::RollbackPaused => {
            let finding = says(format!(
                "is being rolled back, and that was paused{when}{}",
                because(&rollout.rollback_failure)
            ))
            .detail(
                cause(&rollout.failure).map(|cause| format!("The rollback began because {cause}")),
            )
            .detail(reach);
            steer(finding, "go on with the rollback", "resume")
        }
        RolloutPhase::RolledBack => {
            let finding = says(format!(
                "was rolled back to revision {revision}{when}{}",
                because(&rollout.failure)
            ));
            match failed.map(|failure| &failure.cause) {
                Some(FailureCause::Undone) => finding,
                _ => finding.advise("correct the file, and deploy again"),
            }
        }
    };
    let culprit = failed.and_then(|failure| state.task(failure.cause.task()?));
    let log = culprit.filter(|task| task.has_run()).map(|task| task.id);
    Some(Finding { task: culprit.map(|task| task.id), log, ..finding })
}

fn resting(state: &State, service: &Service, now: Timestamp) -> Option<String> {
    let slots = state.slots(service.id);
    let due =
        slots.group(SlotGroup::Resting).filter_map(|slot| slots.get(slot)?.record.as_ref()?.due);
    Some(format!(
        "The next step begins {}, after update_config.delay.",
        words::ahead(due.min()?, now)
    ))
}

fn deadline(service: &Service, rollout: &Rollout, now: Timestamp) -> Option<String> {
    let (_, end) = deadline_of(service, rollout)?;
    Some(format!("It fails {} unless it is done by then.", words::ahead(end, now)))
}

fn runs(service: &Service, job: &Job, now: Timestamp) -> Option<Finding> {
    let name = service.spec.name.as_str();
    let last = job.runs.last().map(|run| {
        let (number, began) = (run.number, words::ago(run.started, now));
        let why = match run.trigger {
            Trigger::Deploy => "by a deploy".to_owned(),
            Trigger::Remainder => "for what was left to do".to_owned(),
            Trigger::Command => "by `muster job run`".to_owned(),
            Trigger::Schedule { due, .. } => format!("for {due}"),
        };
        let how = match run.end.as_ref().map(|end| &end.result) {
            None => "is under way".to_owned(),
            Some(RunResult::Succeeded) => "succeeded".to_owned(),
            Some(RunResult::Superseded) => "gave way to a newer revision".to_owned(),
            Some(RunResult::Failed { cause, .. }) => format!("failed: {cause}"),
        };
        format!("run {number}, begun {began} {why}, {how}")
    });
    let finding = match (&job.timetable, last) {
        (Some(timetable), last) => {
            let next = match timetable.next {
                Some(due) if due <= now && job.under_way().is_some() => {
                    format!(
                        "was due at {due}, and waits for the run under way, since runs do not overlap"
                    )
                }
                Some(due) => format!("runs next at {due}, {}", words::ahead(due, now)),
                None => "has no further time to run".to_owned(),
            };
            Finding::new(
                Cause::Schedule,
                name,
                format!("{next} (schedule {:?})", timetable.schedule),
            )
            .detail(last.map(|last| format!("Its latest is {last}.")))
        }
        (None, last) => Finding::new(Cause::Schedule, name, format!("is a job: {}", last?)),
    };
    Some(match (job.under_way(), service.spec.mode) {
        _ if service.spec.task.one_off.is_some() => finding,
        (None, _) => finding.offer("run it now", &["job", "run", name]),
        (Some(_), Mode::ReplicatedJob { completions, concurrency })
            if concurrency < completions =>
        {
            finding.detail(format!(
                "It runs {} at a time (max_concurrent).",
                words::count(concurrency, "task")
            ))
        }
        (Some(_), _) => finding,
    })
}

/// Why it has no slot, or none on some nodes.
fn size(state: &State, service: &Service) -> Option<Finding> {
    let name = service.spec.name.as_str();
    match service.spec.mode {
        Mode::Replicated { replicas: 0 } => {
            let finding = Finding::new(Cause::Scale, name, "is scaled to 0");
            Some(finding.offer("start a task", &["scale", &format!("{name}=1")]))
        }
        Mode::Global | Mode::GlobalJob => {
            let (slots, revision) =
                (state.slots(service.id), state.revision(service.id, service.revision)?);
            let has_none = |id: &_| slots.get(Slot::Node(*id)).is_none_or(|it| it.record.is_none());
            let named = &service.spec.replication.nodes;
            let meant = || {
                state.nodes().filter(|it| named.is_empty() || named.contains(&it.description.name))
            };
            let without: Vec<_> = meant().map(|node| node.id).filter(has_none).collect();
            let request = census::request(revision, Slot::Node(*without.first()?), &[]);
            let census = Census::take(state, &request, without);
            let left_out: usize = census.ruled_out.iter().map(|(_, nodes)| nodes.len()).sum();
            let all = meant().count();
            let cause = if left_out == all { Cause::NoNode } else { Cause::Scale };
            let predicate = format!(
                "{}, and leaves out {left_out} of {}: {}",
                if named.is_empty() { "is global" } else { "names its nodes" },
                words::count(all as u32, "node"),
                census.counts()
            );
            (left_out > 0).then(|| Finding {
                remedies: census.remedies(),
                ..Finding::new(cause, name, predicate)
            })
        }
        Mode::Replicated { .. } | Mode::ReplicatedJob { .. } => None,
    }
}
