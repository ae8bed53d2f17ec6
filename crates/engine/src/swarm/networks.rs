//! Networks.
//!
//! Invariant: a removed network's name is free at once, also while its tasks still stop.

use axum::{
    Extension, Json, Router,
    extract::{self, FromRequest, Request},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use muster_api::Standing;
use muster_docker::{ApiVersion, read, shapes, show};
use muster_model::{
    command::Command, id::NetworkId, node::Role, refusal::ObjectKind, state::State,
};
use serde_json::{Value, json};

use super::{Answer, created_id, find, refusal};
use crate::{
    Engine,
    error::Error,
    extract::{Document, Name, Query},
    filters::moment,
};

pub fn routes() -> Router<Engine> {
    Router::new()
        .route("/networks", get(list))
        .route("/networks/", get(list))
        .route("/networks/{name}", get(inspect).delete(remove).post(act))
        .route("/networks/{name}/connect", post(rewire))
        .route("/networks/{name}/disconnect", post(rewire))
}

/// A network, and its id unless it is built in.
struct Listed {
    shape: shapes::Network,
    stored: Option<NetworkId>,
}

impl Listed {
    fn all(state: &State, version: ApiVersion) -> impl Iterator<Item = Self> {
        let built_in = show::built_in_networks(state, version).into_iter().filter(|it| {
            state.network_named(&it.name).is_none() && (!it.ingress || state.cluster().is_some())
        });
        let stored = state
            .networks()
            .map(move |it| Self { shape: show::network(it, version), stored: Some(it.id) });
        let as_local = |shape: shapes::Network| match shape.ingress {
            true => shape,
            false => shapes::Network {
                scope: "local".into(),
                containers: Some(Default::default()),
                labels: Some(Default::default()),
                ..shape
            },
        };
        built_in.map(as_local).map(|shape| Self { shape, stored: None }).chain(stored)
    }

    fn find(state: &State, version: ApiVersion, text: &str) -> Result<Self, Error> {
        let exact =
            Self::all(state, version).find(|it| it.shape.id == text || it.shape.name == text);
        let all = Self::all(state, version);
        find::pick(ObjectKind::Network, text, exact, all, |it| it.shape.id.clone())
    }

    fn is_predefined(&self) -> bool {
        self.stored.is_none() && !self.shape.ingress
    }

    fn is_unused(&self, state: &State) -> bool {
        self.stored.is_some_and(|id| state.members(id).next().is_none())
    }
}

/// A node that is no manager knows only the networks that are built in.
async fn known(engine: &Engine) -> Result<State, Error> {
    match engine.standing() {
        Standing::Member(member) if member.role == Role::Manager => engine.read().await,
        _ => Ok(State::default()),
    }
}

async fn list(
    extract::State(engine): extract::State<Engine>,
    Extension(version): Extension<ApiVersion>,
    query: Query,
) -> Result<Response, Error> {
    let filters = query.filters(&["dangling", "driver", "id", "label", "name", "scope", "type"])?;
    let dangling = filters.flag("dangling")?;
    if let Some(kind) = filters.values("type").iter().find(|it| *it != "custom" && *it != "builtin")
    {
        return Err(Error::internal(format!("invalid filter: 'type'='{kind}'")));
    }
    let state = known(&engine).await?;
    let rows = state.networks().count();
    muster_api::listing(rows, move || {
        let (named, has_id) = (filters.pattern("name")?, filters.pattern("id")?);
        let wanted = Listed::all(&state, version).filter(|it| {
            named(&it.shape.name)
                && has_id(&it.shape.id)
                && filters.is("driver", &it.shape.driver)
                && filters.is("scope", &it.shape.scope)
                && filters.is("type", if it.is_predefined() { "builtin" } else { "custom" })
                && filters.labels("label", &it.shape.labels.clone().unwrap_or_default())
                && dangling.is_none_or(|dangling| dangling == it.is_unused(&state))
        });
        Ok(Vec::from_iter(wanted.map(|it| it.shape)))
    })
    .await
}

async fn inspect(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
    Extension(version): Extension<ApiVersion>,
    query: Query,
) -> Answer<Value> {
    query.strict_flag("verbose")?;
    let state = known(&engine).await?;
    let Listed { mut shape, stored } = Listed::find(&state, version, &name)?;
    // A service may name `host` or `bridge`, which a client then looks for among the swarm's.
    if query.get("scope") == Some("swarm") {
        shape.scope = "swarm".into();
    }
    if query.get("scope").is_some_and(|scope| scope != shape.scope) {
        return Err(Error::not_found(format!("network {name} not found")));
    }
    let mut shown = serde_json::to_value(shape).map_err(Error::internal)?;
    let containers = stored.map(|id| containers_on(&engine, &state, id)).unwrap_or_default();
    if !containers.is_empty() {
        shown["Containers"] = containers.into();
    }
    Ok(Json(shown))
}

/// Those of this node, by id.
fn containers_on(engine: &Engine, state: &State, id: NetworkId) -> serde_json::Map<String, Value> {
    let here = engine.node.member().into_iter().flat_map(|member| state.node_tasks(member.id));
    let entries = here.filter(|task| task.has_run() && !task.has_ended()).filter_map(|task| {
        let ip = task.addresses.iter().find(|address| address.network == id)?.ip;
        let subnet = state.network(id)?.subnets.iter().find(|it| it.cidr.contains(&ip))?;
        let entry = json!({
            "Name": find::task_name(state, task),
            "EndpointID": show::container_id(task.id),
            "MacAddress": "",
            "IPv4Address": format!("{ip}/{}", subnet.cidr.prefix_len()),
            "IPv6Address": "",
        });
        Some((show::container_id(task.id), entry))
    });
    entries.collect()
}

/// `create` and `prune` are also names that a network may have.
async fn act(
    extract::State(engine): extract::State<Engine>,
    Name(verb): Name,
    Extension(version): Extension<ApiVersion>,
    query: Query,
    request: Request,
) -> Result<Response, Error> {
    match verb.as_str() {
        "create" => {
            let Document(sent) = Document::from_request(request, &()).await?;
            Ok((StatusCode::CREATED, create(&engine, version, sent).await?).into_response())
        }
        "prune" => Ok(prune(&engine, version, &query).await?.into_response()),
        _ => Err(Error::not_found("page not found")),
    }
}

async fn create(
    engine: &Engine,
    version: ApiVersion,
    sent: shapes::NetworkCreate,
) -> Answer<Value> {
    let state = engine.read().await?;
    if Listed::all(&state, version).any(|it| it.shape.name == sent.name) {
        return Err(refusal::network_exists(&sent.name));
    }
    let read = read::network(sent)?;
    let outcome = engine.execute(Command::CreateNetwork(read.value)).await?;
    let id = created_id(&outcome)?;
    Ok(Json(json!({"Id": id, "Warning": ([read.warnings, outcome.warnings].concat().join("\n"))})))
}

async fn remove(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
    Extension(version): Extension<ApiVersion>,
) -> Result<StatusCode, Error> {
    let network = Listed::find(&known(&engine).await?, version, &name)?;
    match network.stored {
        Some(id) => engine.execute(Command::RemoveNetworks(vec![id])).await?,
        None if network.is_predefined() => {
            let name = network.shape.name;
            return Err(Error::forbidden(format!(
                "{name} is a pre-defined network and cannot be removed"
            )));
        }
        None => {
            return Err(Error::unsupported(
                "Muster publishes ports without an ingress network: this one is only listed, \
                 and holds no addresses",
            ));
        }
    };
    Ok(StatusCode::NO_CONTENT)
}

async fn prune(engine: &Engine, version: ApiVersion, query: &Query) -> Answer<Value> {
    let filters = query.filters(&["label", "label!", "until"])?;
    let until = match filters.values("until") {
        [] => None,
        [text] => Some(moment(text)?),
        _ => return Err(Error::invalid("more than one until filter specified")),
    };
    let state = known(engine).await?;
    let unused = Listed::all(&state, version).filter(|it| {
        let labels = it.shape.labels.clone().unwrap_or_default();
        it.is_unused(&state)
            && until.is_none_or(|until| it.shape.created <= until)
            && filters.labels("label", &labels)
            && (filters.values("label!").is_empty() || !filters.labels("label!", &labels))
    });
    let mut deleted = Vec::new();
    for Listed { shape, stored } in unused.collect::<Vec<_>>() {
        match engine.execute(Command::RemoveNetworks(Vec::from_iter(stored))).await {
            Ok(_) => deleted.push(shape.name),
            // It has been put to use or removed meanwhile.
            Err(refused) if refused.status.is_client_error() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Json(json!({"NetworksDeleted": (!deleted.is_empty()).then_some(deleted)})))
}

async fn rewire() -> Error {
    Error::unsupported(
        "Muster runs containers only as tasks, whose networks are their service's; use \
         `docker service update` with --network-add or --network-rm",
    )
}
