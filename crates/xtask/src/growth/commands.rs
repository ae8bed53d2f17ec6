//! The rows that give the leader a command. Their time includes that of all that follows from it.

use std::{net::Ipv4Addr, time::Duration};

use muster_model::command::Command;
use serde_json::{Value, json};

use super::Row;
use crate::{
    Result,
    planner::leader::{Leader, Request},
};

const NODES: u32 = 10;

pub const ROWS: &[Row] = &[
    ("deploy-services", 200, |size| last_of([deploy(services(size, "1"))?])),
    ("deploy-unchanged", 200, |size| {
        last_of([deploy(services(size, "1"))?, deploy(services(size, "1"))?])
    }),
    ("deploy-update", 200, |size| {
        last_of([deploy(services(size, "1"))?, deploy(services(size, "2"))?])
    }),
    ("deploy-removal", 200, |size| {
        let remove = Command::Remove { services: Vec::new(), stacks: vec!["app".parse()?] };
        last_of([deploy(services(size, "1"))?, remove])
    }),
    ("deploy-dependencies", 200, |size| {
        let mut all = services(size, "1");
        for n in 1..size {
            all["services"][n - 1]["depends_on"] = json!({format!("s{n}"): {}});
        }
        last_of([deploy(all)?])
    }),
    ("deploy-replicas", 1000, |size| {
        one_service("mode", json!({"replicated": {"replicas": size}}))
    }),
    ("deploy-fixed-ports", 1000, |size| {
        let port = |n| json!({"target": n, "published": {"first": n, "last": n}});
        one_service("endpoint", json!({"ports": Vec::from_iter((1..=size).map(port))}))
    }),
    ("deploy-picked-ports", 200, |size| {
        let port = |n| json!({"target": n});
        one_service("endpoint", json!({"ports": Vec::from_iter((1..=size).map(port))}))
    }),
    ("deploy-networks", 200, |size| {
        let start = |n| Ipv4Addr::from_bits(0x0a00_0000 + 512 * n as u32);
        let network =
            |n| json!({"name": format!("n{n}"), "subnets": [{"cidr": format!("{}/24", start(n))}]});
        last_of([deploy(json!({"networks": Vec::from_iter((0..size).map(network))}))?])
    }),
    ("deploy-configs", 200, |size| {
        let config = |n| json!({"kind": "config", "name": format!("c{n}"), "data": "YQ=="});
        last_of([deploy(json!({"contents": Vec::from_iter((0..size).map(config))}))?])
    }),
];

/// The stack `app`, with one task of each service.
fn services(count: usize, tag: &str) -> Value {
    let task = json!({"image": {"reference": format!("web:{tag}"), "pull": "never"}});
    let service = |n| json!({"name": format!("s{n}"), "task": task});
    json!({"stack": "app", "services": Vec::from_iter((0..count).map(service))})
}

fn one_service(field: &str, value: Value) -> Result<Duration> {
    let mut all = services(1, "1");
    all["services"][0][field] = value;
    last_of([deploy(all)?])
}

fn deploy(deployment: Value) -> Result<Command> {
    Ok(Command::Deploy(serde_json::from_value(deployment)?))
}

fn last_of(commands: impl IntoIterator<Item = Command>) -> Result<Duration> {
    let mut leader = Leader::alone();
    let mut spent = leader.join(NODES)?;
    for command in commands {
        spent = leader.serve([Ok(Request::Command(command))])?;
    }
    Ok(spent.total())
}
