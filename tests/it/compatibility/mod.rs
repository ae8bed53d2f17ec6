//! Holds the routes, JSON fields, files' keys and node protocol against every release's.

mod shapes;

use std::collections::BTreeSet;
use std::{fs, path::Path, process::Command};

use muster_lab::Output;
use muster_lab::releases::{self, NEEDS, assert_still_offered};
use muster_wire::{Call, Census, Message};
use serde_json::Value;

use self::shapes::Shapes;
use crate::MUSTER;

#[test]
fn every_route_of_a_release_is_still_there() {
    let routes = crate::routes::all().into_iter().map(|(method, path)| format!("{method} {path}"));
    assert_still_offered("routes.txt", &routes.collect());
}

#[test]
fn every_field_and_parameter_of_a_releases_api_is_still_there() {
    let (document, mut lines) = (muster_api::description(), BTreeSet::new());
    let mut taken = String::new();
    for (path, methods) in members(&document["paths"]) {
        for (method, operation) in members(methods) {
            let route = format!("{} {path}", method.to_uppercase());
            for parameter in elements(&operation["parameters"]).filter(|it| it["in"] == "query") {
                let name = parameter["name"].as_str().unwrap();
                flatten(&format!("{route} ?{name}"), &parameter["schema"], true, &mut lines);
                lines.extend(
                    (parameter["required"] == true).then(|| format!("{route}{NEEDS}{name}")),
                );
            }
            for (verb, body) in
                [("takes", &operation["requestBody"]), ("gives", &operation["responses"]["200"])]
            {
                for (media, content) in members(&body["content"]) {
                    flatten(
                        &format!("{route} {verb} {media}"),
                        &content["schema"],
                        false,
                        &mut lines,
                    );
                }
            }
            taken += &operation["requestBody"].to_string();
            lines.insert(route);
        }
    }
    let mut others = Vec::from_iter(members(&document["components"]["schemas"]));
    while let Some(at) = others.iter().position(|(name, _)| taken.contains(&format!("/{name}\""))) {
        let (name, schema) = others.remove(at);
        flatten(name, schema, true, &mut lines);
        taken += &schema.to_string();
    }
    others.into_iter().for_each(|(name, schema)| flatten(name, schema, false, &mut lines));
    assert_still_offered("api.txt", &lines);
}

#[test]
fn every_key_of_a_releases_stack_files_is_still_there() {
    let mut lines = BTreeSet::new();
    flatten("file", &muster_formats::stack::json_schema(), true, &mut lines);
    assert_still_offered("stack-keys.txt", &lines);
}

/// One line for each thing that a JSON Schema allows at `place`.
fn flatten(place: &str, schema: &Value, is_input: bool, lines: &mut BTreeSet<String>) {
    let kinds = schema["type"]
        .as_str()
        .into_iter()
        .chain(elements(&schema["type"]).filter_map(Value::as_str));
    let named = schema["$ref"].as_str().and_then(|it| it.rsplit('/').next());
    let mut facts = Vec::from_iter(kinds.chain(named).map(str::to_owned));
    facts.extend(elements(&schema["enum"]).map(Value::to_string));
    // Alternatives share their place, so what one of them needs is no need of the place.
    for alternative in ["oneOf", "anyOf"].iter().flat_map(|key| elements(&schema[key])) {
        let mut alternative = alternative.clone();
        alternative.as_object_mut().unwrap().remove("required");
        flatten(place, &alternative, is_input, lines);
    }
    elements(&schema["allOf"]).for_each(|part| flatten(place, part, is_input, lines));
    for field in elements(&schema["required"]).filter_map(Value::as_str) {
        let verb = if is_input { NEEDS } else { " always has " };
        lines.insert(format!("{place}{verb}{field}"));
    }
    if schema["properties"].is_object() || facts.is_empty() {
        lines.insert(place.to_owned());
    }
    lines.extend(facts.into_iter().map(|fact| format!("{place}: {fact}")));
    let fields = members(&schema["properties"]).map(|(name, inner)| (format!(".{name}"), inner));
    let rest = [(".*", &schema["additionalProperties"]), ("[]", &schema["items"])];
    for (step, inner) in fields.chain(rest.map(|(step, inner)| (step.to_owned(), inner))) {
        if inner.is_object() {
            flatten(&format!("{place}{step}"), inner, is_input, lines);
        }
    }
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Units and pod manifests have no schema, so files that use each of their keys stand in for one.
#[test]
fn the_units_and_manifests_of_a_release_are_still_read_without_a_warning() {
    let files = |dir: &Path| fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    if let Some(release) = releases::being_kept() {
        fs::create_dir_all(release.join("files")).unwrap();
        for path in
            files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/compatibility/files"))
        {
            fs::copy(&path, release.join("files").join(path.file_name().unwrap())).unwrap();
        }
    }
    for path in releases::all().iter().flat_map(|release| files(&release.join("files"))) {
        let mut check = Command::new(MUSTER);
        check.args(["check", "--json"]).arg(&path);
        assert_eq!(Output::of(check).json()["warnings"], serde_json::json!([]), "{path:?}");
    }
}

#[derive(Default)]
struct Protocol {
    shapes: Shapes,
    calls: BTreeSet<&'static str>,
}

impl Census for Protocol {
    fn call<C: Call>(&mut self) {
        self.calls.insert(C::NAME);
        self.shapes.lines.insert(format!("call {} is for {:?}", C::NAME, C::ACCESS));
        self.shapes.add::<C::Request>(&format!("call {} request", C::NAME));
        self.shapes.add::<C::Reply>(&format!("call {} reply", C::NAME));
    }

    fn payload<T: Message>(&mut self, name: &str) {
        self.shapes.add::<T>(name);
    }
}

#[test]
fn every_call_and_stored_field_of_a_release_is_still_there() {
    let mut protocol = Protocol::default();
    muster_wire::list_calls(&mut protocol);
    muster_manager::list_calls(&mut protocol);
    muster_agent::list_calls(&mut protocol);
    muster_api::list_calls(&mut protocol);
    muster_monitor::list_calls(&mut protocol);
    muster_runtime::list_payloads(&mut protocol);
    muster_net::list_payloads(&mut protocol);
    protocol.payload::<muster_wire::Refusal>("a call's refusal");
    protocol.payload::<muster_pki::Identity>("a node's identity");
    assert_still_offered("protocol.txt", &protocol.shapes.lines);

    // A call's name is given in its `impl Call`, or in a line of a `calls!`.
    let mut grep = Command::new("grep");
    let declared = r#"(NAME: &'static str|\b[A-Z][a-z]+) = "[a-z]+\.[a-z]+""#;
    grep.args(["-rhoE", "--include=*.rs", "--exclude-dir=tests", declared, "crates"]);
    grep.current_dir(env!("CARGO_MANIFEST_DIR"));
    let found = Output::of(grep).success();
    let names = BTreeSet::from_iter(found.split('"').skip(1).step_by(2));
    assert_eq!(names, protocol.calls, "each call must be in its crate's `list_calls`");
}
