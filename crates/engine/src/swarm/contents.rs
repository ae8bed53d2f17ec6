//! Secrets and configs.

use axum::{
    Extension, Json, Router, extract,
    http::StatusCode,
    response::Response,
    routing::{get, post},
};
use muster_docker::{ApiVersion, read, shapes, show};
use muster_model::{
    command::{Command, Condition},
    content::{Content, ContentKind},
};
use serde_json::{Value, json};

use super::{Answer, created_id, find};
use crate::{
    Engine,
    error::Error,
    extract::{Create, Document, Name, Query},
};

type Kind = Extension<ContentKind>;

pub fn routes(kind: ContentKind) -> Router<Engine> {
    Router::new()
        .route(&format!("/{kind}s"), get(list))
        .route(&format!("/{kind}s/{{name}}"), get(inspect).delete(remove).post(create))
        .route(&format!("/{kind}s/{{name}}/update"), post(update))
        .route_layer(Extension(kind))
}

async fn list(
    extract::State(engine): extract::State<Engine>,
    Extension(kind): Kind,
    query: Query,
) -> Result<Response, Error> {
    let state = engine.read().await?;
    let filters = query.filters(&["name", "names", "id", "label"])?;
    // A config is listed with its data, of which a KiB costs about as much as a row.
    let rows = state.contents(kind).map(|it| 1 + it.spec.data.as_bytes().len() / 1024).sum();
    muster_api::listing(rows, move || {
        let wanted = state.contents(kind).map(|content| shown(content)).filter(|it| {
            filters.starts("name", &it.spec.name)
                && filters.is("names", &it.spec.name)
                && filters.starts("id", &it.id)
                && filters.swarm_labels("label", &it.spec.labels)
        });
        Ok(Vec::from_iter(wanted))
    })
    .await
}

async fn inspect(
    extract::State(engine): extract::State<Engine>,
    Extension(kind): Kind,
    Name(name): Name,
) -> Answer<shapes::Content> {
    Ok(Json(shown(find::content(&engine.read().await?, kind, &name)?)))
}

async fn create(
    extract::State(engine): extract::State<Engine>,
    Extension(kind): Kind,
    _: Create,
    Extension(version): Extension<ApiVersion>,
    Document(sent): Document<shapes::ContentSpec>,
) -> Result<(StatusCode, Json<Value>), Error> {
    if sent.templating.is_some() && version < ApiVersion::new(1, 37) {
        return Err(Error::invalid(format!(
            "{kind} templating is not supported on the specified API version: {version}"
        )));
    }
    engine.manager()?;
    let spec = read::content(kind, sent)?;
    let free = Condition::NameFree { kind: kind.into(), name: spec.name.to_string() };
    let outcome = engine.execute(Command::CreateContent(spec).provided(free)).await?;
    Ok((StatusCode::CREATED, Json(json!({"ID": created_id(&outcome)?}))))
}

async fn update(
    extract::State(engine): extract::State<Engine>,
    Extension(kind): Kind,
    Name(name): Name,
    query: Query,
    Document(sent): Document<shapes::ContentSpec>,
) -> Result<(), Error> {
    let version =
        query.version("").map_err(|_| Error::invalid(format!("invalid {kind} version")))?;
    let state = engine.read().await?;
    let old = find::content(&state, kind, &name)?;
    let (id, spec) = (old.id, read::content_update(old, sent)?);
    let command = match (&spec.data, spec.templated) == (&old.spec.data, old.spec.templated) {
        true => Command::RelabelContent { kind, id, stack: spec.stack, labels: spec.labels },
        false => Command::CreateContent(spec),
    };
    engine.execute(command.provided(Condition::Content { kind, id, version })).await.map(drop)
}

async fn remove(
    extract::State(engine): extract::State<Engine>,
    Extension(kind): Kind,
    Name(name): Name,
) -> Result<StatusCode, Error> {
    let state = engine.read().await?;
    let content = find::content(&state, kind, &name)?;
    // It goes by its name, which must not have passed to another meanwhile.
    let same = Condition::Content { kind, id: content.id, version: content.edition.version() };
    let command = Command::RemoveContent { kind, names: vec![content.spec.name.clone()] };
    engine.execute(command.provided(same)).await.map(|_| StatusCode::NO_CONTENT)
}

fn shown(content: &Content) -> shapes::Content {
    shapes::Content {
        version: shapes::Version { index: content.edition.version() },
        updated_at: content.edition.at.unwrap_or(content.created),
        ..show::content(content)
    }
}
