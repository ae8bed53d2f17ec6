//! Networks.

use std::net::Ipv4Addr;

use axum::{Json, extract::State, response::Response};
use muster_model::{
    command::Command,
    name::NetworkName,
    network::{NetworkSpec, Subnet},
};

use super::{Answer, Backend, Looking, execute, parse};
use crate::{
    extract::{Document, Name},
    respond::listing,
    translate,
    view::{self, Error, ErrorCode},
};

pub async fn list(looking: Looking) -> Result<Response, Error> {
    let state = looking.state().await?;
    // A row looks at all that is on its network.
    let rows = state.networks().count() + state.task_count();
    listing(rows, move || {
        Ok(Vec::from_iter(state.networks().map(|network| translate::network(&state, network))))
    })
    .await
}

pub async fn inspect(looking: Looking, Name(name): Name) -> Answer<view::Network> {
    let state = looking.state().await?;
    Ok(Json(translate::network(&state, state.find_network(&name)?)))
}

pub async fn create(
    State(node): State<Backend>,
    Document(new): Document<view::NewNetwork>,
) -> Answer<view::Outcome> {
    let spec = NetworkSpec {
        stack: node.caller.stack_for(&new.name),
        subnets: subnets(&new)?,
        internal: new.internal,
        attachable: new.attachable,
        labels: new.labels,
        options: new.encrypted.then(|| ("encrypted".into(), String::new())).into_iter().collect(),
        ..parse::<NetworkName>(&new.name)?.into()
    };
    execute(&node, Command::CreateNetwork(spec)).await
}

pub async fn remove(State(node): State<Backend>, names: Name) -> Answer<view::Outcome> {
    let state = node.read().await?;
    let ids = names.each(|name| Ok(state.find_network(name)?.id))?;
    execute(&node, Command::RemoveNetworks(ids)).await
}

pub async fn rotate_key(State(node): State<Backend>) -> Answer<view::Outcome> {
    execute(&node, Command::RotateNetworkKey).await
}

fn subnets(new: &view::NewNetwork) -> Result<Vec<Subnet>, Error> {
    let invalid = |message: String| ErrorCode::Invalid.because(message);
    let mut subnets = Vec::new();
    for text in &new.subnets {
        let cidr = text.parse().map_err(|_| {
            invalid(format!("{text:?} is not an IPv4 subnet: write it like 10.1.0.0/24"))
        })?;
        subnets.push(Subnet { cidr, gateway: None, range: None, reserved: Vec::new() });
    }
    for text in &new.gateways {
        let ip: Ipv4Addr =
            text.parse().map_err(|_| invalid(format!("{text:?} is not an IPv4 address")))?;
        let mut open = subnets.iter_mut().filter(|subnet| subnet.gateway.is_none());
        let subnet = open.find(|subnet| subnet.cidr.contains(&ip)).ok_or_else(|| {
            invalid(format!("gateway {ip} needs a subnet that holds it and has no other gateway"))
        })?;
        subnet.gateway = Some(ip);
    }
    Ok(subnets)
}
