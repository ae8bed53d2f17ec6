//! Tells what a deployment would do.
//!
//! Invariant: the planner works on this node's copy of the state, on a thread of its own, so
//! neither the leader's loop nor another request waits for it.

use axum::{Json, extract};
use muster_model::{
    command::{Command, Deployment, ObjectRef},
    spec::{DependencyCondition, UpdateOrder},
    state::State,
    task::Slot,
    time::Span,
    unit::UnitName,
};
use muster_plan::{
    Pass,
    preview::{self, Course, Effort, Ending, FieldChange, Foreseen, MoveKind, Shown},
};
use tokio::sync::Semaphore;

use super::{Answer, Backend, deploy, now, why};
use crate::{
    Caller,
    extract::Document,
    translate::{self, same},
    view::{self, Edit, Error, ErrorCode},
};

/// A thorough plan can keep a core busy for seconds, and the manager needs some too.
static THOROUGH_PLANS: Semaphore = Semaphore::const_new(2);

pub async fn plan(
    extract::State(node): extract::State<Backend>,
    Document(view::Deployment(mut deployment)): Document<view::Deployment>,
) -> Answer<view::Plan> {
    let (state, warnings) = deploy::prepare(&node, node.read(), &mut deployment).await?;
    let state = node.whole(state)?;
    let command = Command::Deploy(Box::new(deployment.clone()));
    let trial = (!node.caller.is_admin()).then(|| node.manager().map(|it| it.signed(command)));
    let trial = trial.transpose()?;
    let turn =
        THOROUGH_PLANS.acquire().await.map_err(|error| ErrorCode::Internal.because(error))?;
    let (mut plan, cautions) = aside(move || {
        // The work goes on if the client leaves, and so must its turn.
        let _turn = turn;
        if let Some(command) = trial {
            Pass::new(state.clone(), now(), &mut rand::rng()).command(command)?;
        }
        foresee(&state, deployment, Effort::THOROUGH, &node.caller)
    })
    .await?;
    plan.warnings.splice(..0, warnings);
    plan.warnings.extend(cautions);
    Ok(Json(plan))
}

/// Starts `work` at once, off the threads that serve requests.
pub fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> {
    let work = tokio::task::spawn_blocking(work);
    async { work.await.map_err(|error| ErrorCode::Internal.because(error))? }
}

/// The plan with the deploy's own warnings, and those that only a plan can give.
pub fn foresee(
    state: &State,
    deployment: Deployment,
    effort: Effort,
    caller: &Caller,
) -> Result<(view::Plan, Vec<String>), Error> {
    let preview = preview::preview(state, deployment, now(), effort)?;
    let is_seen = |it: &Foreseen| match it.effect.object {
        ObjectRef::Service { id, .. } => state.service(id).is_none_or(|it| caller.sees(&it.spec)),
        _ => true,
    };
    let changes = preview.objects.into_iter().filter(is_seen).map(|it| change(state, it)).collect();
    Ok((view::Plan { changes, warnings: preview.warnings }, preview.cautions))
}

fn change(state: &State, foreseen: Foreseen) -> view::PlannedChange {
    let view::Change { action, kind, name, .. } = translate::change(&foreseen.effect);
    view::PlannedChange {
        fields: foreseen.fields.into_iter().map(field).collect(),
        remark: foreseen.remark.map(String::from),
        tasks: foreseen.course.map(|course| tasks(state, &name, course)),
        action,
        kind,
        name,
    }
}

pub fn field(FieldChange { field, from, to }: FieldChange) -> view::FieldChange {
    let edit = match (&from, &to) {
        (None, _) => Edit::Add,
        (_, None) => Edit::Remove,
        _ => Edit::Change,
    };
    let hidden = [&from, &to].contains(&&Some(Shown::Hidden));
    let text = |value| match value {
        Some(Shown::Text(text)) if !hidden => Some(text),
        _ => None,
    };
    view::FieldChange { field, edit, hidden, from: text(from), to: text(to) }
}

fn tasks(state: &State, service: &str, course: Course) -> view::TaskPlan {
    let is_unit = service.parse::<UnitName>().is_ok();
    let moves = course.moves.into_iter().map(|it| {
        let (slot, suffix) = match it.slot {
            Slot::Number(number) => (Some(number), number.to_string()),
            Slot::Node(node) => (None, state.node_name(node)),
        };
        view::Move {
            step: it.step,
            action: same!(it.kind, MoveKind => MoveAction { Start, Replace, Stop }),
            name: if is_unit && slot.is_some() {
                service.to_owned()
            } else {
                format!("{service}.{suffix}")
            },
            slot,
            from: it.from.map(|node| state.node_name(node)),
            node: it.to.map(|node| state.node_name(node)),
            certain: it.certain,
            in_place: it.in_place,
            after_promotion: it.after_promotion,
            blocked: it.blocked,
        }
    });
    let after = course.after.into_iter().map(|(service, condition)| view::Prerequisite {
        service: service.to_string(),
        condition: same!(condition, DependencyCondition => Condition {
            Started, Healthy, CompletedSuccessfully
        }),
    });
    // The tasks of a rehearsal do not exist.
    let obstacle = |found| view::Finding { task: None, log_task: None, ..why::finding(found) };
    view::TaskPlan {
        rollout: course.pace.map(|pace| view::Pace {
            order: same!(pace.order, UpdateOrder => Order { StopFirst, StartFirst }),
            parallelism: pace.parallelism,
            delay: (pace.delay > Span::ZERO).then(|| pace.delay.to_string()),
            floor: pace.floor,
            replicas: pace.replicas,
            canaries: pace.canaries,
        }),
        after: after.collect(),
        moves: moves.collect(),
        obstacles: course.obstacles.into_iter().map(obstacle).collect(),
        ending: match course.ending {
            Ending::Completes => view::Ending::Completes,
            Ending::Blocked => view::Ending::Blocked,
            Ending::Overdue(_) => view::Ending::Overdue,
            Ending::Unknown => view::Ending::Unknown,
        },
        unreached: course.unreached,
        next_run: course.next_run,
    }
}
