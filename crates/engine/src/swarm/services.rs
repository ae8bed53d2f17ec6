//! Services.
//!
//! Invariant: a write holds only if the name is still free, or the version still the one that
//! the client read. The leader judges that, so two clients cannot both succeed.

use axum::{Extension, Json, extract, http::StatusCode, response::Response};
use muster_docker::{ApiVersion, read, shapes, show};
use muster_model::{
    command::{Command, Condition, Deployment, Outcome},
    id::ServiceId,
    image::{ImageRef, RegistryLogin},
    refusal::ObjectKind,
    rollout::RolloutAction,
    service::{Logins, Service},
    spec::ServiceSpec,
    state::State,
};
use serde_json::{Value, json};

use super::{Answer, created_id, find};
use crate::{
    Engine,
    error::Error,
    extract::{Create, Document, Name, Query},
    login::Offered,
};

/// Later clients look an image's digest up themselves.
const CLIENT_PINS: ApiVersion = ApiVersion::new(1, 30);

pub async fn list(
    extract::State(engine): extract::State<Engine>,
    Extension(version): Extension<ApiVersion>,
    query: Query,
) -> Result<Response, Error> {
    let with_status = version >= ApiVersion::new(1, 41) && query.strict_flag("status")?;
    let state = engine.read().await?;
    let filters = query.filters(&["name", "id", "label", "mode", "runtime"])?;
    muster_api::listing(state.service_count(), move || {
        let wanted = find::services(&state).filter(|service| {
            filters.starts("name", service.spec.name.as_str())
                && filters.allows("id", |start| service.id.to_string().starts_with(start))
                && filters.allows("mode", |mode| mode == service.spec.mode.to_string())
                && filters.is("runtime", "container")
                && filters
                    .swarm_labels("label", &show::labels(&service.spec.labels, &service.spec.stack))
        });
        let shown = wanted.map(|service| shapes::Service {
            service_status: with_status.then(|| show::service_status(&state, service)),
            ..show::service(&state, service, version, false)
        });
        Ok(Vec::from_iter(shown))
    })
    .await
}

pub async fn inspect(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
    Extension(version): Extension<ApiVersion>,
    query: Query,
) -> Answer<shapes::Service> {
    let insert_defaults = query.strict_flag("insertDefaults")?;
    let state = engine.read().await?;
    Ok(Json(show::service(&state, find::service(&state, &name)?, version, insert_defaults)))
}

pub async fn create(
    extract::State(engine): extract::State<Engine>,
    _: Create,
    Extension(version): Extension<ApiVersion>,
    offered: Offered,
    Document(mut sent): Document<shapes::ServiceSpec>,
) -> Result<(StatusCode, Json<Value>), Error> {
    let state = engine.read().await?;
    if sent.name.is_empty() {
        sent.name = format!("service_{}", ServiceId::from_bits(rand::random()).short());
    }
    let (spec, mut warnings) = translate(&engine, &state, sent, None, version, &offered).await?;
    let free = Condition::NameFree { kind: ObjectKind::Service, name: spec.name.to_string() };
    let logins = logins(&spec, &offered);
    let deployment = Deployment { services: vec![spec], logins, ..Deployment::default() };
    let outcome = engine.execute(Command::Deploy(Box::new(deployment)).provided(free)).await?;
    let mut reply = json!({"ID": created_id(&outcome)?});
    warnings.extend(outcome.warnings);
    if !warnings.is_empty() {
        reply["Warnings"] = warnings.into();
    }
    Ok((StatusCode::CREATED, Json(reply)))
}

pub async fn update(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
    Extension(version): Extension<ApiVersion>,
    query: Query,
    offered: Offered,
    Document(sent): Document<shapes::ServiceSpec>,
) -> Answer<Value> {
    let read_at = query.version("service")?;
    let state = engine.read().await?;
    let old = find::service(&state, &name)?;
    // Logins are kept by registry, so the previous spec's is there as well as the present one's.
    if query.get("registryAuthFrom").is_some_and(|from| !["spec", "previous-spec"].contains(&from))
    {
        return Err(Error::internal("unsupported registryAuthFrom value"));
    }
    let (command, mut warnings) = match query.get("rollback") {
        None | Some("none") => {
            let versions = read::Versions::asked_by(&sent, old, &state);
            let (spec, warnings) =
                translate(&engine, &state, sent, Some(old), version, &offered).await?;
            let alone = Deployment { services: vec![spec.clone()], ..Deployment::default() };
            let free = muster_api::refuse_taken_ports(&engine.node, &state, &alone).await;
            free.map_err(Error::invalid)?;
            let logins = logins(&spec, &offered);
            (versions.command(old, spec, logins), warnings)
        }
        Some("previous") => {
            let action = RolloutAction::Undo { to: None };
            (Command::Rollout { service: old.id, action }, Vec::new())
        }
        Some(other) => {
            return Err(Error::internal(format!("unrecognized rollback option {other}")));
        }
    };
    let unchanged = Condition::Service { id: old.id, version: read_at };
    let Outcome { warnings: more, .. } = engine.execute(command.provided(unchanged)).await?;
    muster_api::await_new_ports(&engine.node, &state, std::slice::from_ref(&old.spec.name)).await;
    warnings.extend(more);
    Ok(Json(json!({"Warnings": (!warnings.is_empty()).then_some(warnings)})))
}

pub async fn remove(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
) -> Result<(), Error> {
    let services = vec![find::service(&engine.read().await?, &name)?.id];
    engine.execute(Command::Remove { services, stacks: Vec::new() }).await.map(drop)
}

/// With the warnings.
async fn translate(
    engine: &Engine,
    state: &State,
    mut sent: shapes::ServiceSpec,
    old: Option<&Service>,
    version: ApiVersion,
    offered: &Offered,
) -> Result<(ServiceSpec, Vec<String>), Error> {
    let mut warnings = Vec::new();
    if let Offered::Unreadable = offered {
        warnings.push("X-Registry-Auth is ignored: it is not JSON in base64".to_owned());
    }
    let container = sent.task_template.container_spec.as_mut();
    if let Some(container) = container.filter(|_| version < CLIENT_PINS) {
        let stored = old.and_then(|old| state.logins(old.id));
        warnings.extend(pin(engine, &mut container.image, offered.login(), stored).await.err());
    }
    let read = read::service(sent, old, state, version)?;
    warnings.extend(read.warnings);
    Ok((read.value, warnings))
}

/// Adds the digest to a tag, or gives the warning that it could not.
async fn pin(
    engine: &Engine,
    image: &mut String,
    offered: Option<&RegistryLogin>,
    stored: Option<&Logins>,
) -> Result<(), String> {
    let Ok(ImageRef::Named(name)) = image.parse() else { return Ok(()) };
    if name.digest.is_none() {
        let login = offered.or_else(|| stored?.get(&name.registry));
        let digest = engine.node.images.resolve(&name, login).await.map_err(|_| {
            format!(
                "image {image} could not be accessed on a registry to record\nits digest. Each \
                 node will access {image} independently,\npossibly leading to different nodes \
                 running different\nversions of the image.\n"
            )
        })?;
        *image = format!("{name}@{digest}");
    }
    Ok(())
}

/// As in dockerd, a login is for the image's registry, whichever address it names itself.
fn logins(spec: &ServiceSpec, offered: &Offered) -> Logins {
    let registry = spec.task.image.as_ref().and_then(|image| match &image.reference {
        ImageRef::Named(name) => Some(name.registry.clone()),
        ImageRef::Id(_) => None,
    });
    registry.zip(offered.login().cloned()).into_iter().collect()
}
