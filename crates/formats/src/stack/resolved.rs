//! Prints the merged tree in the shape that `docker stack config` prints.
//!
//! Invariant: it holds no secret's value.

use muster_model::name::StackName;
use serde_json::{Value as Json, json};

use crate::tree::Node;

/// The newest version of Swarm's format, which Docker prints for a file that names none.
const VERSION: &str = "3.13";

/// Left out when false, as Docker leaves them out.
const FALSE_BY_DEFAULT: [&str; 9] = [
    "attachable",
    "disable",
    "external",
    "internal",
    "nocopy",
    "privileged",
    "read_only",
    "stdin_open",
    "tty",
];

pub(super) fn json(name: &StackName, tree: &Node) -> Json {
    let mut file = tree.to_json();
    file["name"] = name.as_str().into();
    file["version"] =
        tree.text("version").filter(|version| *version != "3").unwrap_or(VERSION).into();
    file["services"] = tree
        .entries("services")
        .filter(|(_, node)| !node.is_invalid())
        .map(|(key, node)| (key.to_owned(), service(node)))
        .collect();
    for section in ["networks", "volumes", "secrets", "configs"] {
        for (key, node) in tree.entries(section).filter(|(_, node)| !node.is_invalid()) {
            let printed = &mut file[section][key];
            if node.flag("external") && node.text("name").is_none() {
                printed["name"] = key.into();
            }
            if section == "secrets" && node.get("content").is_some() {
                printed["content"] = "(hidden)".into();
            }
            drop_defaults(printed);
        }
    }
    file
}

/// Docker has only the short form of some keys; it is kept wherever it says everything.
fn service(node: &Node) -> Json {
    let mut service = node.to_json();
    let is_plain = |(_, dependency): (&str, &Node)| {
        dependency.to_json() == json!({"condition": "service_started", "required": true})
    };
    if node.entries("depends_on").all(is_plain) {
        let mut listed: Vec<_> = node.entries("depends_on").collect();
        listed.sort_by_key(|(_, dependency)| dependency.key.position());
        service["depends_on"] = listed.into_iter().map(|(name, _)| name).collect();
    }
    let device = |device: &Node| {
        let parts = ["source", "target", "permissions"].map(|key| device.text(key));
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        if parts.iter().any(|part| part.contains(':')) {
            device.to_json()
        } else {
            parts.join(":").into()
        }
    };
    service["devices"] = node.items("devices").map(device).collect();
    for key in ["env_file", "label_file"] {
        let file = |file: &Node| match file.get("format").or(file.get("required")) {
            Some(_) => file.to_json(),
            None => file.text("path").into(),
        };
        service[key] = node.items(key).map(file).collect();
    }
    for (name, limit) in node.entries("ulimits").filter(|(_, limit)| limit.flag("single")) {
        service["ulimits"][name] = limit.int("soft").into();
    }
    for (name, attachment) in node.entries("networks") {
        if attachment.entries("").next().is_none() {
            service["networks"][name] = Json::Null;
        }
    }
    drop_defaults(&mut service);
    service
}

fn drop_defaults(json: &mut Json) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(drop_defaults),
        Json::Object(map) => map.retain(|key, value| {
            if key.starts_with("x-") || matches!(key.as_str(), "command" | "entrypoint") {
                return true;
            }
            drop_defaults(value);
            *value != json!([]) && !(*value == false && FALSE_BY_DEFAULT.contains(&key.as_str()))
        }),
        _ => {}
    }
}
