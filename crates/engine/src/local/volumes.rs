//! `docker volume ls` and `inspect`, on this node's named volumes.

use axum::{Json, extract::State, response::Response};
use muster_runtime::VolumeInfo;
use serde_json::{Value, json};

use crate::{
    Engine,
    error::Error,
    extract::{Name, Query},
};

const FILTERS: [&str; 4] = ["dangling", "driver", "label", "name"];

pub async fn list(State(engine): State<Engine>, query: Query) -> Result<Response, Error> {
    let filters = query.filters(&FILTERS)?;
    let volumes = all(engine).await?;
    muster_api::listing(volumes.len(), move || {
        let (name, dangling) = (filters.pattern("name")?, filters.flag("dangling")?);
        let chosen = volumes.iter().filter(|volume| {
            name(volume.name.as_str())
                && filters.is("driver", &volume.driver)
                && filters.labels("label", &volume.labels)
                && dangling.is_none_or(|dangling| dangling == (volume.tasks == 0))
        });
        Ok(json!({"Volumes": chosen.map(describe).collect::<Value>(), "Warnings": null}))
    })
    .await
}

pub async fn inspect(State(engine): State<Engine>, Name(name): Name) -> Result<Json<Value>, Error> {
    let volumes = all(engine).await?;
    let found = volumes.iter().find(|volume| volume.name.as_str() == name).map(describe);
    found.map(Json).ok_or_else(|| Error::not_found(format!("get {name}: no such volume")))
}

async fn all(engine: Engine) -> Result<Vec<VolumeInfo>, Error> {
    let listed = tokio::task::spawn_blocking(move || engine.agent.volumes().list()).await;
    listed.map_err(Error::internal)?.map_err(Error::internal)
}

/// Of its options only `type` is shown, since the others may hold a password.
fn describe(volume: &VolumeInfo) -> Value {
    json!({
        "Name": volume.name,
        "Driver": volume.driver,
        "Mountpoint": volume.path.to_string_lossy(),
        "CreatedAt": format!("{:.0}", volume.created),
        "Labels": volume.labels,
        "Scope": "local",
        "Options": volume.file_system.as_ref().map(|kind| json!({"type": kind})),
    })
}
