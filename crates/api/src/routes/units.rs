//! Units: listing them, setting their states and destroying them. A deploy writes their files.
//!
//! Invariant: these routes reach no service that is not a unit.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Json, extract, response::Response};
use muster_model::{command::Command, service::Service, spec::Mode, state::State, unit::UnitFile};

use super::{Answer, Backend, Looking, execute};
use crate::{
    extract::{Document, Name},
    lookup::not_found,
    openapi::Route,
    respond::listing,
    view::{self, Error, Outcome},
};

pub fn routes() -> Vec<Route<Backend>> {
    vec![
        Route::get("/units", list).about("List units").may_be_stale().gives_all::<view::Unit>(),
        Route::post("/units", change)
            .about("Set the state that units are asked to be in, all or none")
            .takes::<view::UnitsChange>()
            .gives::<Outcome>(),
        Route::get("/units/{name}", inspect)
            .about("One unit, with its file")
            .may_be_stale()
            .gives::<view::UnitDetail>(),
        Route::delete("/units/{name}", destroy)
            .about("Destroy units, named with commas between them")
            .gives::<Outcome>(),
    ]
}

async fn list(looking: Looking) -> Result<Response, Error> {
    let state = looking.state().await?;
    listing(state.service_count() + state.task_count(), move || {
        Ok(Vec::from_iter(units(&state).map(|(service, file)| row(&state, service, file))))
    })
    .await
}

async fn inspect(looking: Looking, Name(name): Name) -> Answer<view::UnitDetail> {
    let state = looking.state().await?;
    let (service, file) = find(&state, &name)?;
    let unit = row(&state, service, file);
    Ok(Json(view::UnitDetail { unit, options: file.clone(), text: file.text() }))
}

async fn change(
    extract::State(node): extract::State<Backend>,
    Document(change): Document<view::UnitsChange>,
) -> Answer<Outcome> {
    let state = node.read().await?;
    let services = change.units.iter().map(|name| Ok(find(&state, name)?.0.id));
    let services = services.collect::<Result<BTreeSet<_>, Error>>()?.into_iter().collect();
    execute(&node, Command::SetTarget { services, target: change.desired }).await
}

async fn destroy(extract::State(node): extract::State<Backend>, names: Name) -> Answer<Outcome> {
    let state = node.read().await?;
    let services = names.each(|name| Ok(find(&state, name)?.0.id))?;
    execute(&node, Command::Remove { services, stacks: Vec::new() }).await
}

fn units(state: &State) -> impl Iterator<Item = (&Service, &UnitFile)> {
    state.units().filter_map(|service| with_file(service))
}

fn with_file(service: &Service) -> Option<(&Service, &UnitFile)> {
    Some((service, service.spec.task.unit.as_deref()?))
}

fn find<'a>(state: &'a State, name: &str) -> Result<(&'a Service, &'a UnitFile), Error> {
    let named = state.service_named(name).filter(|service| service.spec.name.as_str() == name);
    named.and_then(|service| with_file(service)).ok_or_else(|| {
        not_found("unit", name, state.units().map(|service| service.spec.name.as_str()))
    })
}

fn row(state: &State, service: &Service, file: &UnitFile) -> view::Unit {
    let mut nodes = BTreeMap::new();
    for task in state.service_tasks(service.id).filter(|task| !task.has_ended()) {
        let Some(node) = task.node.and_then(|node| state.node(node)) else { continue };
        let (name, status) = (&node.description.name, task.status.unit.as_ref());
        // In an update, the next task waits beside the one that has the unit loaded.
        if status.is_some() || !nodes.contains_key(name) {
            let place = view::UnitOnNode {
                node: name.to_string(),
                machine_id: node.machine_id(),
                hash: status.map(|status| status.hash.to_string()),
                load: status.map(|status| status.load.clone()),
                active: status.map(|status| status.active.clone()),
                sub: status.map(|status| status.sub.clone()),
            };
            nodes.insert(name, place);
        }
    }
    view::Unit {
        id: service.id.to_string(),
        name: service.spec.name.to_string(),
        hash: file.hash().to_string(),
        description: file.values("Unit", "Description").last().map(str::to_owned),
        global: service.spec.mode == Mode::Global,
        desired: service.spec.target,
        current: state.unit_state(service.id),
        nodes: nodes.into_values().collect(),
    }
}
