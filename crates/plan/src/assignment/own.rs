//! The part of an assignment that follows from the node's own tasks.

use std::{collections::BTreeSet, sync::Arc};

use muster_model::{
    assignment::{AssignedTask, Assignment},
    id::{NodeId, ServiceId, TaskId},
    image::RegistryLogin,
    state::State,
    task::Task,
    unit::UnitState,
};

use super::maps::{set, set_all};
use crate::command::registry_of;

pub(super) fn set_task(
    assignment: &mut Assignment,
    state: &State,
    id: TaskId,
    task: Option<&Task>,
) -> bool {
    let live = task.filter(|task| !task.has_ended()).map(|task| {
        let target = target_of(state, task);
        Arc::new(AssignedTask { target, ..AssignedTask::from(task) })
    });
    let is_history = task.is_some_and(Task::has_ended);
    let was_history = assignment.ended.contains(&id);
    if is_history && !was_history {
        assignment.ended.insert(id);
    } else if was_history && !is_history {
        assignment.ended.remove(&id);
    }
    set(&mut assignment.tasks, id, live) | (is_history != was_history)
}

/// A unit that is on its way off the node is never started meanwhile.
fn target_of(state: &State, task: &Task) -> UnitState {
    let is_unit = || state.revision_of(task).is_some_and(|revision| revision.spec.is_unit());
    match state.service(task.service) {
        Some(service) => service.spec.target.max(UnitState::Loaded),
        None if is_unit() => UnitState::Loaded,
        None => UnitState::default(),
    }
}

/// The secrets and configs that its revisions refer to.
pub(super) fn set_contents(assignment: &mut Assignment, state: &State) -> bool {
    let contents = assignment.revisions.values().flat_map(|it| it.bindings.contents());
    let contents = contents.filter_map(|id| Some((id, state.content(id)?))).collect();
    set_all(&mut assignment.contents, contents)
}

/// For as long as a task there has an image to fetch, and only if all that do use one
/// registry, so that no registry is ever shown another's login.
pub(super) fn login(state: &State, node: NodeId, service: ServiceId) -> Option<RegistryLogin> {
    let logins = state.logins(service)?;
    let fetching = (state.revisions(service))
        .filter(|revision| state.node_tally(node, service, revision.number).unprepared > 0);
    let registries: BTreeSet<_> =
        fetching.filter_map(|revision| registry_of(&revision.spec)).collect();
    logins.get(*registries.first().filter(|_| registries.len() == 1)?).cloned()
}
