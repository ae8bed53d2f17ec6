//! Secrets and configs.
//!
//! Invariant: a secret's value comes in here and never goes out.

use axum::{Json, response::Response};
use muster_model::{
    command::Command,
    content::{ContentKind, ContentSpec},
};

use super::{Answer, Backend, Looking, execute, parse};
use crate::{
    extract::{Document, Name},
    respond::listing,
    translate,
    view::{self, Error},
};

pub async fn list(looking: Looking, kind: ContentKind) -> Result<Response, Error> {
    let state = looking.state().await?;
    let rows = state.contents(kind).count();
    listing(rows, move || {
        Ok(Vec::from_iter(state.contents(kind).map(|content| translate::content(&state, content))))
    })
    .await
}

pub async fn inspect(
    looking: Looking,
    kind: ContentKind,
    Name(name): Name,
) -> Answer<view::Content> {
    let state = looking.state().await?;
    Ok(Json(translate::content_detail(&state, state.find_content(kind, &name)?)))
}

pub async fn create(
    node: Backend,
    kind: ContentKind,
    Document(new): Document<view::NewContent>,
) -> Answer<view::Outcome> {
    let view::NewContent { name, data, labels, templated } = new;
    let stack = node.caller.stack_for(&name);
    let spec = ContentSpec { kind, name: parse(&name)?, stack, labels, templated, data };
    execute(&node, Command::CreateContent(spec)).await
}

pub async fn remove(node: Backend, kind: ContentKind, names: Name) -> Answer<view::Outcome> {
    let state = node.read().await?;
    let names = names.each(|name| Ok(state.find_content(kind, name)?.spec.name.clone()))?;
    execute(&node, Command::RemoveContent { kind, names }).await
}
