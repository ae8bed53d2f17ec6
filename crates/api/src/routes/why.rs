//! Gathers what the planner and the nodes have recorded about a service or task.

use axum::Json;
use muster_model::{
    reason::Reason, refusal::ObjectKind, service::Service, state::State, task::Task,
};
use muster_plan::progress::{self, Verdict};

use super::{Answer, Looking, now};
use crate::{
    extract::Name,
    lookup::{Found, find},
    translate, view,
};

/// More would bury the answer. `ps --all` has every task.
const SLOTS_SHOWN_MAX: usize = 10;

pub async fn why(looking: Looking, Name(name): Name) -> Answer<view::Explanation> {
    let state = looking.state().await?;
    Ok(Json(match find(&state, &[ObjectKind::Service, ObjectKind::Task], &name)? {
        Found::Task(task) => of_task(&state, task),
        _ => of_service(&state, state.find_service(&name)?),
    }))
}

fn of_task(state: &State, task: &Task) -> view::Explanation {
    let name = state.slot_name(task.service, task.slot);
    let condition = match task.status.state {
        _ if task.is_serving() => "is running, and ready".to_owned(),
        _ if task.has_ended() => task.status.ending(),
        _ if task.is_stopping() => "is stopping".to_owned(),
        _ if task.is_up() => "is running, and not ready".to_owned(),
        _ => "is not running yet".to_owned(),
    };
    let tasks = with_cause(state, task).map(|task| explain(state, task)).collect();
    view::Explanation { summary: format!("{name} {condition}"), name, tasks }
}

/// The slots that do not serve come first.
fn of_service(state: &State, service: &Service) -> view::Explanation {
    let (name, counts) = (service.spec.name.to_string(), progress::summary(state, service));
    let counts = match service.spec.mode.is_job() {
        true => format!("{name} has {} of {} tasks finished", counts.finished, counts.desired),
        false => format!("{name} has {} of {} tasks ready", counts.ready, counts.desired),
    };
    let mut summary = match progress::verdict(state, service.id, service.updated, now()) {
        Verdict::Done => counts,
        Verdict::Converging { waiting_for: cause, .. } | Verdict::Failed { cause, .. } => {
            format!("{counts}: {cause}")
        }
    };
    let slots = state.slots(service.id).iter().filter_map(|(_, slot)| slot.tasks.last());
    let mut newest: Vec<_> = slots.collect();
    newest.sort_by_key(|task| task.is_serving());
    if newest.len() > SLOTS_SHOWN_MAX {
        summary += &format!("\n{SLOTS_SHOWN_MAX} of its {} slots follow.", newest.len());
    }
    let tasks = newest.into_iter().take(SLOTS_SHOWN_MAX).flat_map(|task| with_cause(state, task));
    view::Explanation { name, summary, tasks: tasks.map(|task| explain(state, task)).collect() }
}

/// The task, then the one before it in its slot, whose end or staying is why it is there.
fn with_cause<'a>(state: &'a State, task: &'a Task) -> impl Iterator<Item = &'a Task> {
    let slot = state.slots(task.service).get(task.slot).into_iter().flat_map(|slot| &slot.tasks);
    let earlier = slot.take_while(|other| other.id != task.id).last();
    [task].into_iter().chain(earlier.filter(|_| !task.has_ended()).map(|task| &**task))
}

fn explain(state: &State, task: &Task) -> view::TaskExplanation {
    let decision = (task.reason != Reason::Ended).then(|| task.reason.to_string());
    view::TaskExplanation { task: translate::task(state, task), decision }
}
