//! A service's rollout: its status, its history, and steering it.

use axum::{Json, extract};
use muster_model::{
    command::Command,
    id::ServiceId,
    rollout::{FailureCause, RolloutAction, RolloutFailure},
    service::RevisionNumber,
    state::{SlotGroup, State},
    time::Span,
};
use muster_plan::{
    preview::{changed_fields, changed_keys},
    progress::{self, Verdict},
};

use super::{Answer, Backend, Looking, execute, now, plan};
use crate::{
    extract::{Name, Query},
    openapi::Route,
    translate,
    view::{self, Outcome, SetbackKind},
};

pub fn routes() -> Vec<Route<Backend>> {
    let steering = |path, action: RolloutAction, summary| {
        Route::post(path, move |extract::State(node), Name(name)| steer(node, name, action))
            .about(summary)
            .gives::<Outcome>()
    };
    vec![
        Route::get("/services/{name}/rollout", status)
            .about("Where a service's rollout stands")
            .may_be_stale()
            .gives::<view::RolloutStatus>(),
        Route::get("/services/{name}/revisions", history)
            .about("A service's kept revisions, oldest first")
            .may_be_stale()
            .gives_all::<view::Revision>(),
        Route::post("/services/{name}/rollout/undo", undo)
            .about("Go back to an earlier revision")
            .query::<view::UndoTarget>()
            .gives::<Outcome>(),
        steering("/services/{name}/rollout/pause", RolloutAction::Pause, "Replace no further task"),
        steering("/services/{name}/rollout/resume", RolloutAction::Resume, "End a pause"),
        steering(
            "/services/{name}/rollout/promote",
            RolloutAction::Promote,
            "Give every slot the canaries' revision",
        ),
        steering(
            "/services/{name}/rollout/abort",
            RolloutAction::Abort,
            "Take back an update that is unfinished",
        ),
    ]
}

async fn status(looking: Looking, Name(name): Name) -> Answer<view::RolloutStatus> {
    let (state, now) = (looking.state().await?, now());
    let service = state.find_service(&name)?;
    let (id, rollout) = (service.id, state.rollout(service.id));
    let canaries = state.service_tasks(id).filter(|task| progress::is_canary(&state, task));
    let paused = rollout.filter(|it| it.phase.is_paused()).and_then(|it| it.setback());
    let turned = rollout.filter(|it| it.phase.is_rollback()).and_then(|it| it.failure.as_ref());
    Ok(Json(view::RolloutStatus {
        service: translate::service(&state, service),
        slots_updated: state.slots(id).count(SlotGroup::At(service.revision)),
        slots_failed: rollout.map_or(0, |rollout| rollout.slots_failed),
        canaries: canaries.map(|task| task.id.to_string()).collect(),
        previous_revision: service.previous.as_ref().map(|previous| previous.revision.0),
        started: rollout.map(|rollout| rollout.started),
        waiting_for: match progress::verdict(&state, id, now, now) {
            Verdict::Converging { waiting_for, .. } => Some(waiting_for),
            _ => None,
        },
        paused_by: paused.map(|failure| setback(&state, id, failure)),
        rolled_back_by: turned.map(|failure| setback(&state, id, failure)),
    }))
}

fn setback(state: &State, service: ServiceId, failure: &RolloutFailure) -> view::Setback {
    let (kind, at) = match failure.cause {
        FailureCause::Task { .. } | FailureCause::Instance(_) => (SetbackKind::Task, failure.at),
        FailureCause::Deadline(_) | FailureCause::Stalled { .. } => {
            (SetbackKind::Deadline, failure.at)
        }
        FailureCause::Paused { since } => (SetbackKind::Request, since),
        FailureCause::Undone => (SetbackKind::Request, failure.at),
    };
    let message = progress::describe_failure(state, service, &failure.cause);
    view::Setback { kind, message, task: failure.cause.task().map(|task| task.to_string()), at }
}

async fn history(looking: Looking, Name(name): Name) -> Answer<Vec<view::Revision>> {
    let state = looking.state().await?;
    let service = state.find_service(&name)?;
    let earlier = [None].into_iter().chain(state.revisions(service.id).map(Some));
    let rows = state.revisions(service.id).zip(earlier).map(|(revision, earlier)| {
        let (number, image) = (revision.number, revision.spec.task.image.as_ref());
        let fields = earlier.map(|earlier| changed_fields(&state, earlier, revision));
        view::Revision {
            revision: number.0,
            current: number == service.revision,
            previous: service.previous.as_ref().is_some_and(|it| it.revision == number),
            running: state.slots(service.id).tally(number).up,
            image: image.map(|image| image.reference.to_string()),
            digest: image.and_then(|image| image.pinned.as_ref()).map(ToString::to_string),
            changed: earlier.map(|earlier| changed_keys(earlier, revision)).unwrap_or_default(),
            fields: fields.into_iter().flatten().map(plan::field).collect(),
            created: revision.created,
        }
    });
    Ok(Json(rows.collect()))
}

async fn undo(
    extract::State(node): extract::State<Backend>,
    Name(name): Name,
    Query(target): Query<view::UndoTarget>,
) -> Answer<Outcome> {
    steer(node, name, RolloutAction::Undo { to: target.to.map(RevisionNumber) }).await
}

async fn steer(node: Backend, name: String, action: RolloutAction) -> Answer<Outcome> {
    let service = node.read().await?.find_service(&name)?.id;
    let mut outcome = execute(&node, Command::Rollout { service, action }).await?;
    // Going back is a failure to whoever waited for the update, and not to whoever asked for it.
    if matches!(action, RolloutAction::Undo { .. } | RolloutAction::Abort)
        // It is done whatever becomes of this read, and a plain `undo` must not be repeated.
        && let Ok(state) = node.read().await
    {
        let failure = state.rollout(service).and_then(|rollout| rollout.failure.as_ref());
        if let Some(undone) = failure.filter(|it| it.cause == FailureCause::Undone) {
            outcome.at = outcome.at.max(undone.at + Span::from_nanos(1));
        }
    }
    Ok(outcome)
}
