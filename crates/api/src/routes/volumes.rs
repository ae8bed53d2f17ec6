//! This node's volumes.

use axum::{Json, body::Body, extract::State, response::Response};
use muster_agent::Agent;
use muster_model::name::VolumeName;
use muster_runtime::Volumes;

use super::{Answer, done, parse};
use crate::{
    archive::{Upload, blocking, download},
    extract::Name,
    lookup, translate,
    view::{self, Action, Error},
};

pub async fn list(State(agent): State<Agent>) -> Answer<Vec<view::Volume>> {
    let volumes = blocking(move || Ok(agent.volumes().list()?)).await?;
    Ok(Json(volumes.into_iter().map(translate::volume).collect()))
}

pub async fn remove(State(agent): State<Agent>, Name(name): Name) -> Answer<view::Outcome> {
    let removal = change(Action::Remove, &name);
    blocking(move || Ok(agent.volumes().remove(&find(agent.volumes(), &name)?)?)).await?;
    done([removal])
}

pub async fn export(State(agent): State<Agent>, Name(name): Name) -> Result<Response, Error> {
    download(move |out| Ok(agent.volumes().export(&find(agent.volumes(), &name)?, out)?)).await
}

pub async fn import(
    State(agent): State<Agent>,
    Name(name): Name,
    body: Body,
) -> Answer<view::Outcome> {
    let archive = Upload::new(body);
    let change = blocking(move || {
        let (volumes, name) = (agent.volumes(), parse::<VolumeName>(&name)?);
        let existed = volumes.list()?.iter().any(|volume| volume.name == name);
        let imported = volumes.import(&name, archive);
        // A service must not find half an archive in a volume that was not there before.
        if imported.is_err()
            && !existed
            && let Err(error) = volumes.remove(&name)
        {
            tracing::warn!(%error, "the volume of a failed import stays");
        }
        imported?;
        Ok(change(if existed { Action::Update } else { Action::Create }, name.as_str()))
    });
    done([change.await?])
}

/// A volume's name is its id.
fn change(action: Action, name: &str) -> view::Change {
    view::Change { action, kind: view::Kind::Volume, id: name.into(), name: name.into() }
}

fn find(volumes: &Volumes, text: &str) -> Result<VolumeName, Error> {
    let names: Vec<_> = volumes.list()?.into_iter().map(|volume| volume.name).collect();
    let found = names.iter().find(|name| name.as_str() == text).cloned();
    found.ok_or_else(|| lookup::not_found("volume", text, names.iter().map(VolumeName::as_str)))
}
