//! Every route of the native API.

mod attach;
mod cluster;
mod contents;
mod deploy;
mod doctor;
mod events;
pub(crate) mod images;
mod inside;
mod jobs;
mod keys;
pub(crate) mod logs;
mod networks;
mod nodes;
mod objects;
mod plan;
mod pods;
pub(crate) mod ports;
mod rebalance;
mod rollouts;
mod services;
#[cfg(test)]
mod tests;
mod trust;
mod units;
mod usage;
mod users;
mod volumes;
mod watch;
mod why;

use std::time::SystemTime;

use axum::{
    Json, Router,
    extract::State,
    http::{Method, Uri},
    routing::any,
};
use muster_agent::Agent;
use muster_model::{
    command::{self, Command},
    content::ContentKind::{self, Config, Secret},
    time::Timestamp,
};

use crate::{
    Node, PREFIX,
    archive::{ARCHIVE_MEDIA, SEALED_MEDIA},
    backend::{Backend, Looking},
    openapi::{Document, Route},
    translate,
    view::{self, Error, ErrorCode, Outcome},
};

type Answer<T> = Result<Json<T>, Error>;

/// The native API and `others`, for the node's caller.
pub fn all(node: &Node, others: Router) -> Router {
    let backend = std::sync::Arc::new(Backend::of(node));
    let noting = axum::middleware::from_fn_with_state(backend, crate::access::note_deeds);
    router(node.clone()).merge(others).layer(noting)
}

fn router(node: Node) -> Router {
    let backend = Backend::of(&node);
    let volumes = mount(volume_routes(), node.agent.clone());
    let inside = mount(inside::routes(), (backend.clone(), node.agent.clone()));
    let doctor = mount(doctor::routes(), (backend.clone(), node.agent));
    mount(backend_routes(), backend)
        .merge(volumes)
        .merge(doctor)
        .merge(inside)
        .route("/api/{*rest}", any(unknown))
}

fn mount<S: Clone + Send + Sync + 'static>(routes: Vec<Route<S>>, state: S) -> Router {
    let add = |router: Router<S>, route: Route<S>| {
        router.route(&format!("{PREFIX}{}", route.path), route.handler)
    };
    let router = routes.into_iter().fold(Router::new(), add);
    router.method_not_allowed_fallback(wrong_method).with_state(state)
}

/// The OpenAPI document.
pub fn description() -> serde_json::Value {
    let mut document = Document::default();
    document.add(backend_routes());
    document.add(volume_routes());
    document.add(doctor::routes());
    document.add(inside::routes());
    document.finish()
}

fn backend_routes() -> Vec<Route<Backend>> {
    let fixed = [
        Route::get("/openapi.json", async || Json(description())).about("This description"),
        Route::get("/version", version).about("The node's release").gives::<view::Version>(),
        Route::get("/objects/{name}", objects::inspect)
            .about("One object of any kind, in full")
            .may_be_stale()
            .gives::<view::Object>(),
        Route::post("/deploy", deploy::deploy)
            .about("Pin image tags, then create or update objects, all or none")
            .takes::<view::Deployment>()
            .gives::<Outcome>(),
        Route::post("/plan", plan::plan)
            .about("What a deploy would do; changes nothing")
            .takes::<view::Deployment>()
            .gives::<view::Plan>(),
        Route::get("/services", services::list)
            .about("List services")
            .may_be_stale()
            .gives_all::<view::Service>(),
        Route::delete("/services/{name}", services::remove)
            .about("Remove services and stacks, named with commas between them")
            .gives::<Outcome>(),
        Route::post("/services/{name}/restart", services::restart)
            .about("Replace a service's tasks")
            .gives::<Outcome>(),
        Route::post("/services/{name}/attach", attach::attach)
            .about("Exchange standard streams with the task of a one-off service, until it ends")
            .takes_lines::<view::ConsoleInput>()
            .gives_lines::<view::ConsoleOutput>(),
        Route::post("/services/{name}/run", jobs::run)
            .about("Begin a run of a job")
            .gives::<Outcome>(),
        Route::post("/scale", services::scale)
            .about("Set numbers of replicas")
            .takes::<view::Scaling>()
            .gives::<Outcome>(),
        Route::post("/rebalance", rebalance::begin)
            .about("Even out services' tasks over the nodes")
            .takes::<view::Rebalancing>()
            .gives::<Outcome>(),
        Route::get("/rebalances", rebalance::list)
            .about("List each service's latest rebalance")
            .may_be_stale()
            .gives_all::<view::Rebalance>(),
        Route::get("/tasks", services::tasks)
            .about("List tasks")
            .query::<view::TaskFilter>()
            .may_be_stale()
            .gives_all::<view::Task>(),
        Route::get("/watch", watch::watch)
            .about("Services' progress: now, and on each change")
            .query::<view::WatchFilter>()
            .gives_lines::<view::Progress>(),
        Route::get("/events", events::events)
            .about("What has happened, in order, and with `follow` what happens next")
            .query::<view::EventFilter>()
            .may_be_stale()
            .gives_lines::<view::Event>(),
        Route::get("/why/{name}", why::why)
            .about("Why a service or task is as it is")
            .may_be_stale()
            .gives::<view::Explanation>(),
        Route::get("/logs/{name}", logs::logs)
            .about("The output of a task, or of a service's tasks in time order")
            .query::<view::LogFilter>()
            .gives_lines::<view::LogRecord>(),
        Route::get("/networks", networks::list)
            .about("List networks")
            .may_be_stale()
            .gives_all::<view::Network>(),
        Route::post("/networks", networks::create)
            .about("Create a network")
            .takes::<view::NewNetwork>()
            .gives::<Outcome>(),
        Route::get("/networks/{name}", networks::inspect)
            .about("One network")
            .may_be_stale()
            .gives::<view::Network>(),
        Route::delete("/networks/{name}", networks::remove)
            .about("Remove networks, named with commas between them")
            .gives::<Outcome>(),
        Route::get("/images", images::list)
            .about("List this node's images")
            .gives_all::<view::Image>(),
        Route::post("/images", images::load)
            .about("Load a `docker save` or OCI archive")
            .takes_archive()
            .gives_all::<view::Image>(),
        Route::delete("/images/{name}", images::remove)
            .about("Remove an image, or only the tag if it has others")
            .gives::<Outcome>(),
        Route::post("/prune/images", images::prune)
            .about("Remove the images that no stored revision names")
            .gives::<Outcome>(),
    ];
    (fixed.into_iter())
        .chain(rollouts::routes())
        .chain(units::routes())
        .chain(pods::routes())
        .chain(users::routes())
        .chain(cluster_routes())
        .chain(trust::routes())
        .chain(content_routes(Secret, "/secrets", "/secrets/{name}"))
        .chain(content_routes(Config, "/configs", "/configs/{name}"))
        .collect()
}

fn cluster_routes() -> Vec<Route<Backend>> {
    vec![
        Route::get("/nodes", nodes::list)
            .about("List nodes")
            .may_be_stale()
            .gives_all::<view::Node>(),
        Route::get("/nodes/{name}", nodes::inspect)
            .about("One node, with its tasks")
            .may_be_stale()
            .gives::<view::NodeDetail>(),
        Route::post("/nodes/{name}", nodes::change)
            .about("Change a node's availability, role or labels")
            .takes::<view::NodeChange>()
            .gives::<Outcome>(),
        Route::delete("/nodes/{name}", nodes::remove)
            .about("Remove a node")
            .query::<view::NodeRemoval>()
            .gives::<Outcome>(),
        Route::get("/cluster", cluster::show)
            .about("The cluster's root and settings")
            .may_be_stale()
            .gives::<view::Cluster>(),
        Route::post("/cluster", cluster::configure)
            .about("Change the cluster's settings")
            .takes::<view::SettingsChange>()
            .gives::<Outcome>(),
        Route::post("/cluster/images", images::load_everywhere)
            .about("Load a `docker save` or OCI archive into every ready node")
            .takes_archive()
            .gives::<view::Distribution>(),
        Route::post("/ca/rotate", cluster::rotate_root)
            .about("Begin a change of root")
            .takes::<view::NewRoot>()
            .gives::<Outcome>(),
        Route::post("/network-key/rotate", networks::rotate_key)
            .about("Replace the key of encrypted networks")
            .gives::<Outcome>(),
        Route::get("/tokens/{name}", cluster::token)
            .about("The join token of `worker` or `manager`")
            .may_be_stale()
            .gives::<view::JoinToken>(),
        Route::post("/tokens/{name}/rotate", cluster::rotate_token)
            .about("Replace a join token")
            .gives::<view::JoinToken>(),
        Route::post("/autolock", keys::autolock)
            .about("Turn autolock on or off, or replace its key")
            .takes::<view::AutolockChange>()
            .gives::<view::Autolock>(),
        Route::post("/unlock", keys::unlock)
            .about("Unlock this manager")
            .takes::<view::Key>()
            .gives::<Outcome>(),
        Route::post("/backup", keys::backup)
            .about("The cluster's state, encrypted with the key")
            .takes::<view::Key>()
            .gives_bytes(SEALED_MEDIA),
    ]
}

fn content_routes(kind: ContentKind, all: &'static str, one: &'static str) -> [Route<Backend>; 4] {
    [
        Route::get(all, move |looking| contents::list(looking, kind))
            .about("List them, without their data")
            .may_be_stale()
            .gives_all::<view::Content>(),
        Route::post(all, move |State(node), new| contents::create(node, kind, new))
            .about("Create one")
            .takes::<view::NewContent>()
            .gives::<Outcome>(),
        Route::get(one, move |looking, name| contents::inspect(looking, kind, name))
            .about("One of them; only a config comes with its data")
            .may_be_stale()
            .gives::<view::Content>(),
        Route::delete(one, move |State(node), names| contents::remove(node, kind, names))
            .about("Remove some, named with commas between them")
            .gives::<Outcome>(),
    ]
}

fn volume_routes() -> Vec<Route<Agent>> {
    vec![
        Route::get("/volumes", volumes::list)
            .about("List this node's volumes")
            .gives_all::<view::Volume>(),
        Route::delete("/volumes/{name}", volumes::remove)
            .about("Delete a volume and its data")
            .gives::<Outcome>(),
        Route::get("/volumes/{name}/archive", volumes::export)
            .about("A volume's files")
            .gives_bytes(ARCHIVE_MEDIA),
        Route::post("/volumes/{name}/archive", volumes::import)
            .about("Add files to a volume, which is created if need be")
            .takes_archive()
            .gives::<Outcome>(),
    ]
}

async fn version() -> Json<view::Version> {
    Json(view::Version { version: env!("CARGO_PKG_VERSION").into() })
}

async fn wrong_method(method: Method, uri: Uri) -> Error {
    let path = uri.path();
    ErrorCode::WrongMethod
        .because(format!("{path} does not take {method}; see {PREFIX}/openapi.json"))
}

async fn unknown(uri: Uri) -> Error {
    ErrorCode::NotFound.because(format!(
        "there is nothing at {}; {PREFIX}/openapi.json describes what there is",
        uri.path()
    ))
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

async fn execute(node: &Backend, command: Command) -> Answer<Outcome> {
    Ok(outcome(node.manager()?.execute(command).await?))
}

fn outcome(outcome: command::Outcome) -> Json<Outcome> {
    let at = outcome.at.unwrap_or_else(now);
    let changes = outcome.effects.iter().map(translate::change).collect();
    Json(Outcome { at, changes, warnings: outcome.warnings, plan: None })
}

/// The outcome of a change that needs no manager.
fn done(changes: impl IntoIterator<Item = view::Change>) -> Answer<Outcome> {
    Ok(Json(Outcome { at: now(), changes: changes.into_iter().collect(), ..Outcome::default() }))
}

/// Reads a field of a request as the model's type for it.
fn parse<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, Error> {
    text.parse().map_err(|error| ErrorCode::Invalid.because(error))
}
