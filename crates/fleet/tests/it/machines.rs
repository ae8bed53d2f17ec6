//! Metadata, and the units that follow it.

use serde_json::{Value, json};

use crate::rig::{MACHINE, Rig, option, sleeper};

fn step(op: &str, key: &str, value: Value) -> Value {
    json!({"op": op, "path": format!("/{MACHINE}/metadata/{key}"), "value": value})
}

async fn metadata(rig: &Rig) -> Value {
    rig.get("machines").await["machines"][0]["metadata"].clone()
}

#[tokio::test]
async fn a_patch_sets_and_hides_labels_and_units_follow() {
    let rig = Rig::start(100).await;
    rig.create("db.service", &[sleeper(1), option("X-Fleet", "MachineMetadata", "rack=7")]).await;
    let everywhere =
        [option("X-Fleet", "Global", "yes"), option("X-Fleet", "MachineMetadata", "rack=7")];
    rig.create("all.service", &everywhere).await;
    rig.set("db.service", "launched").await;
    rig.set("all.service", "launched").await;

    let steps = json!([
        step("add", "rack", json!({"value": "6"})),
        step("replace", "rack", json!({"Value": "7"})),
        step("add", "disk", json!("ssd")),
        step("remove", "region", Value::Null),
        {"op": "add", "path": "/absent/metadata/rack", "value": {"value": "8"}},
    ]);
    // fleet does not look at the content type here.
    assert_eq!(rig.send("PATCH /fleet/v1/machines", "", &steps.to_string()).await.status, 204);
    assert_eq!(metadata(&rig).await, json!({"rack": "7", "disk": "ssd"}));
    rig.reach("db.service", "launched").await;
    rig.reach("all.service", "launched").await;

    let steps = json!([step("remove", "rack", json!({})), step("add", "region", json!("us"))]);
    assert_eq!(rig.call("PATCH", "machines", steps).await.status, 204);
    assert_eq!(metadata(&rig).await, json!({"region": "us", "disk": "ssd"}));
    rig.reach("all.service", "inactive").await;
    // No other node can take it.
    assert_eq!(rig.get("units/db.service").await["currentState"], "launched");
}

#[tokio::test]
async fn one_bad_step_refuses_the_whole_patch() {
    let rig = Rig::start(100).await;
    let at = |path: &str| json!({"op": "add", "path": path, "value": "1"});
    for (bad, says) in [
        (step("move", "a", json!("1")), "invalid op: expect add, remove, or replace"),
        (step("add", "a b", json!("1")), "machine metadata path invalid"),
        (step("add", "a/b", json!("1")), "machine metadata path invalid"),
        (at("//metadata/a"), "machine metadata path invalid"),
        (at("/m/labels/a"), "machine metadata path invalid"),
        (step("add", "a", json!({"value": ""})), "invalid value: add and replace require a value"),
        (step("replace", "a", json!(7)), "invalid value: add and replace require a value"),
        (json!({"op": "add", "path": "/z/metadata/a", "value": "\0"}), "NUL"),
        (
            json!({"op": "add", "path": "/z/metadata/a", "value": "x".repeat(300_000)}),
            "the limit is 262144",
        ),
    ] {
        let answer =
            rig.call("PATCH", "machines", json!([step("add", "ok", json!("1")), bad])).await;
        assert_eq!(answer.status, 400, "{says}");
        assert!(
            answer.body["error"]["message"].as_str().unwrap().contains(says),
            "{}",
            answer.body
        );
    }
    assert_eq!(metadata(&rig).await, json!({"region": "eu"}));
}
