//! Finds what a name means where it may be one of several kinds of object.
//!
//! Invariant: a whole name of any kind wins over the start of an id.

use muster_model::{
    content::{Content, ContentKind},
    name::StackName,
    network::Network,
    node::Node,
    refusal::{ObjectKind, Refusal},
    service::Service,
    state::State,
    suggest,
    task::Task,
};

use crate::view::{Error, ErrorCode};

#[derive(Clone, Copy)]
pub enum Found<'a> {
    Service(&'a Service),
    Stack(&'a StackName),
    Task(&'a Task),
    Network(&'a Network),
    Content(&'a Content),
    Node(&'a Node),
}

impl Found<'_> {
    fn is_named(self, text: &str) -> bool {
        let (id, name) = match self {
            Self::Stack(_) => return true,
            Self::Service(it) => (it.id.to_string(), it.spec.name.as_str()),
            Self::Task(it) => (it.id.to_string(), ""),
            Self::Network(it) => (it.id.to_string(), it.spec.name.as_str()),
            Self::Content(it) => (it.id.to_string(), it.spec.name.as_str()),
            Self::Node(it) => (it.id.to_string(), it.description.name.as_str()),
        };
        name.eq_ignore_ascii_case(text) || !id.starts_with(text)
    }
}

/// Where several kinds have the name, the first of `kinds` wins.
pub fn find<'a>(state: &'a State, kinds: &[ObjectKind], text: &str) -> Result<Found<'a>, Error> {
    // Not finding it as a service would cost a look at every one, for a suggestion.
    if kinds.starts_with(&[ObjectKind::Service, ObjectKind::Stack])
        && state.service_named(text).is_none()
        && let Some(stack) = state.stack_named(text)
    {
        return Ok(Found::Stack(stack));
    }
    let (mut by_id, mut suggestions) = (Vec::new(), Vec::new());
    for &kind in kinds {
        match find_kind(state, kind, text) {
            Ok(found) if found.is_named(text) => return Ok(found),
            Err(Refusal::NotFound { nearest, .. }) => suggestions.extend(nearest),
            other => by_id.push(other),
        }
    }
    let mut kinds: Vec<_> = kinds.iter().map(ToString::to_string).collect();
    let last = kinds.pop().unwrap_or_default();
    let kinds = format!("{} or {last}", kinds.join(", "));
    if by_id.len() > 1 {
        let message = format!("{text:?} starts the id of more than one {kinds}; give more of it");
        return Err(ErrorCode::Ambiguous.because(message));
    }
    match by_id.pop() {
        Some(found) => Ok(found?),
        None => Err(not_found(&kinds, text, suggestions.iter().map(String::as_str))),
    }
}

/// With the nearest of the `known` names as a suggestion.
pub fn not_found<'a>(kind: &str, text: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let nearest = suggest::nearest(text, known).map(|name| format!("; did you mean `{name}`?"));
    ErrorCode::NotFound
        .because(format!("there is no {kind} {text:?}{}", nearest.unwrap_or_default()))
}

fn find_kind<'a>(state: &'a State, kind: ObjectKind, text: &str) -> Result<Found<'a>, Refusal> {
    Ok(match kind {
        ObjectKind::Service => Found::Service(state.find_service(text)?),
        ObjectKind::Stack => Found::Stack(state.find_stack(text)?),
        ObjectKind::Task => Found::Task(find_task(state, text)?),
        ObjectKind::Network => Found::Network(state.find_network(text)?),
        ObjectKind::Secret => Found::Content(state.find_content(ContentKind::Secret, text)?),
        ObjectKind::Config => Found::Content(state.find_content(ContentKind::Config, text)?),
        ObjectKind::Node => Found::Node(state.find_node(text)?),
    })
}

/// Also by its name and the start of its id together, as `muster logs` prints them.
fn find_task<'a>(state: &'a State, text: &str) -> Result<&'a Task, Refusal> {
    let in_full = || {
        let (name, id) = text.rsplit_once('.')?;
        state.find_task(id).ok().filter(|task| state.slot_name(task.service, task.slot) == name)
    };
    // A slot's number could pass for the start of an id, so the slot is tried first.
    state.find_task(text).or_else(|refusal| in_full().ok_or(refusal)).map(|task| &**task)
}
