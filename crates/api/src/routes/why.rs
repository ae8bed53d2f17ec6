//! Answers why a service or task is as it is.

use axum::Json;
use muster_model::{reason::Reason, refusal::ObjectKind, state::State};
use muster_plan::explain::{self, Cause, Explanation, Finding};

use super::{Answer, Looking, now};
use crate::{
    crowd::in_turn,
    extract::Name,
    lookup::{Found, find},
    translate::{self, same},
    view,
};

pub async fn why(looking: Looking, Name(name): Name) -> Answer<view::Explanation> {
    let state = looking.state().await?;
    // What keeps a task off a node may be another stack's.
    let whole = looking.node.whole(state.clone())?;
    let answer = in_turn(move || {
        let found = match find(&state, &[ObjectKind::Service, ObjectKind::Task], &name)? {
            Found::Task(task) => {
                explain::of_task(&whole, whole.task(task.id).map_or(task, |it| it), now())
            }
            _ => {
                let service = state.find_service(&name)?;
                explain::of_service(&whole, whole.service(service.id).unwrap_or(service), now())
            }
        };
        Ok(Json(explanation(&state, found)))
    });
    answer.await?
}

fn explanation(state: &State, found: Explanation) -> view::Explanation {
    let Explanation { name, summary, findings, omitted } = found;
    let mut ids = Vec::new();
    for id in findings.iter().flat_map(|finding| [finding.task, finding.log]).flatten() {
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
    let tasks = ids.into_iter().filter_map(|id| state.task(id)).map(|task| view::TaskExplanation {
        task: translate::task(state, task),
        decision: (task.reason != Reason::Ended).then(|| task.reason.to_string()),
    });
    let findings = findings.into_iter().map(finding).collect();
    view::Explanation { name, summary, findings, omitted, tasks: tasks.collect() }
}

pub fn finding(found: Finding) -> view::Finding {
    let remedy = |explain::Remedy { advice, command }| view::Remedy { advice, command };
    view::Finding {
        cause: same!(found.cause, Cause => Cause {
            Rollout, GaveUp, CannotStart, Crashing, Unhealthy, NoNode, NoAddress, NodeSilent,
            NotReady, Dependency, Held, Starting, Stopping, Ended, Schedule, Scale, Finished, Running
        }),
        message: found.sentence(),
        details: found.details,
        remedies: found.remedies.into_iter().map(remedy).collect(),
        task: found.task.map(|id| id.to_string()),
        log_task: found.log.map(|id| id.to_string()),
        alike: found.alike,
        alike_names: found.alike_names,
    }
}
