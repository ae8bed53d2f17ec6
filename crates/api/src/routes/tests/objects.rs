//! Listing, naming, changing and removing objects.

use super::*;
use crate::view::Action;

fn actions(outcome: &Outcome) -> Vec<(Action, &str)> {
    outcome.changes.iter().map(|change| (change.action, change.name.as_str())).collect()
}

#[track_caller]
fn assert_has(object: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(object.get(name), Some(value), "{name} of {object}");
    }
}

#[tokio::test]
async fn listings_have_the_promised_fields() {
    let rig = Rig::start().await;
    rig.deploy(2).await;
    let id = rig.task(1).await;
    rig.report(&id, TaskState::Running, None).await;
    assert_has(
        &rig.get::<Value>(&["services"]).await.unwrap()[0],
        json!({"name": "shop_web", "stack": "shop", "mode": "replicated", "desired": 2,
               "running": 1, "ready": 1, "revision": 1, "rollout": "none"}),
    );
    assert_has(
        &rig.get::<Value>(&["tasks"]).await.unwrap()[0],
        json!({"id": id, "service": "shop_web", "slot": 1, "node": "n1", "state": "running",
               "ready": true, "revision": 1, "pid": 42, "addresses": [], "reason": null}),
    );
    assert_has(
        &rig.get::<Value>(&["nodes"]).await.unwrap()[0],
        json!({"id": rig.manager.leader().unwrap(), "name": "n1", "role": "manager", "status": "ready",
               "availability": "active", "leader": true}),
    );
}

#[tokio::test]
async fn each_change_says_what_it_did() {
    let rig = Rig::start().await;
    assert_eq!(actions(&rig.deploy(1).await), [(Action::Create, "shop_web")]);
    assert_eq!(actions(&rig.deploy(1).await), [(Action::Unchanged, "shop_web")]);
    let scaled = rig.post("scale", json!({"replicas": {"shop_web": 3}})).await.unwrap();
    assert_eq!(actions(&scaled), [(Action::Update, "shop_web")]);
    assert_eq!(rig.tasks("shop", false).await.unwrap().len(), 3);
    let restart = rig.client.act(Method::POST, Url::of(&["services", "shop_web", "restart"]));
    assert_eq!(actions(&restart.await.unwrap()), [(Action::Roll, "shop_web")]);

    refusal(rig.delete("services", "shop,other").await, ErrorCode::NotFound);
    let removed = rig.delete("services", "shop,shop_web,shop").await.unwrap();
    assert_eq!(actions(&removed), [(Action::Remove, "shop_web")]);
}

#[tokio::test]
async fn beside_many_other_commands_only_a_deploy_of_new_services_goes_without_a_plan() {
    let rig = Rig::start().await;
    let nothing =
        || Box::pin(rig.manager.execute(muster_model::command::Command::Scale([].into())));
    let mut others = [(); 4].map(|()| nothing());
    others.iter_mut().for_each(|it| assert!(futures_util::FutureExt::now_or_never(it).is_none()));
    assert!(rig.manager.is_crowded());
    assert!(rig.deploy(1).await.plan.is_none());
    assert!(rig.deploy(2).await.plan.is_some());
}

#[tokio::test]
async fn an_object_is_found_by_name_or_id_and_a_slip_gets_a_suggestion() {
    let rig = Rig::start().await;
    // More ids than first digits, so that two share one.
    let service = rig.deploy(17).await.changes.remove(0).id;
    let task = rig.task(2).await;
    for (name, kind) in [
        ("shop_web", "service"),
        (&service[..10], "service"),
        ("shop", "stack"),
        ("n1", "node"),
        (&task[..10], "task"),
        (&format!("shop_web.2.{}", &task[..12]), "task"),
    ] {
        assert_eq!(rig.get::<Value>(&["objects", name]).await.unwrap()["kind"], kind, "{name}");
    }
    for (name, meant) in [("web", "`shop_web`"), ("shpo", "`shop`")] {
        let message = refusal(rig.tasks(name, false).await, ErrorCode::NotFound);
        assert!(message.contains("no service or stack") && message.contains(meant), "{message}");
    }
    let tasks = rig.tasks("shop", false).await.unwrap();
    let mut digits: Vec<_> = tasks.iter().map(|task| &task.id[..1]).collect();
    digits.sort();
    let shared = digits.windows(2).find(|pair| pair[0] == pair[1]).unwrap()[0];
    refusal(rig.get::<Value>(&["why", shared]).await, ErrorCode::Ambiguous);
}

#[tokio::test]
async fn why_tells_what_the_node_said_of_a_task_that_has_been_replaced() {
    let rig = Rig::start().await;
    rig.deploy(1).await;
    let first = rig.task(1).await;
    rig.report(&first, TaskState::Rejected, Some("device /dev/fuse does not exist")).await;
    for name in ["shop_web", "shop_web.1", &first] {
        let explanation: Value = rig.get(&["why", name]).await.unwrap();
        assert!(explanation.to_string().contains("/dev/fuse"), "{explanation}");
    }
    assert_eq!(rig.tasks("shop_web", false).await.unwrap().len(), 1);
    assert_eq!(rig.tasks("shop_web", true).await.unwrap().len(), 2);
}

#[tokio::test]
async fn no_answer_holds_a_secret_or_a_login() {
    const VALUE: &str = "aHVudGVyMg==";
    let rig = Rig::start().await;
    let grant = json!({"source": "key", "target": "key", "mode": 256});
    let image = json!({"reference": "127.0.0.1:1/web", "pull": "missing"});
    let deployment = json!({
        "stack": "shop",
        "services": [{"name": "shop_web", "stack": "shop", "task": {"image": image, "secrets": [grant]}}],
        "contents": [{"kind": "secret", "name": "key", "stack": "shop", "data": VALUE}],
        "logins": {"127.0.0.1:1": {"password": {"username": "me", "password": VALUE}}},
    });
    rig.post("deploy", deployment).await.unwrap();
    for path in [
        "secrets",
        "secrets/key",
        "objects/key",
        "objects/shop",
        "objects/shop_web",
        "why/shop_web",
    ] {
        let answer =
            rig.get::<Value>(&path.split('/').collect::<Vec<_>>()).await.unwrap().to_string();
        assert!(!answer.contains(VALUE) && !answer.contains("hunter2"), "{path}: {answer}");
    }
    refusal(rig.get::<Value>(&["configs", "key"]).await, ErrorCode::NotFound);
    assert_eq!(rig.get::<view::Content>(&["secrets", "key"]).await.unwrap().services, ["shop_web"]);
    assert!(refusal(rig.delete("secrets", "key").await, ErrorCode::Conflict).contains("shop_web"));
}

#[tokio::test]
async fn a_config_comes_with_its_data_when_asked_for_by_name() {
    let rig = Rig::start().await;
    let new = json!({"name": "site", "data": "aGk=", "labels": {"a": "b"}});
    rig.post("configs", new.clone()).await.unwrap();
    assert_has(&rig.get(&["configs", "site"]).await.unwrap(), new);
    assert_eq!(rig.get::<Vec<view::Content>>(&["configs"]).await.unwrap()[0].data, None);
    assert_eq!(actions(&rig.delete("configs", "site").await.unwrap()), [(Action::Remove, "site")]);
}

#[tokio::test]
async fn a_gateway_goes_to_the_subnet_that_holds_it() {
    let rig = Rig::start().await;
    let new = |gateway| json!({"name": "back", "subnets": ["10.1.0.0/24", "10.2.0.0/24"], "gateways": [gateway]});
    refusal(rig.post("networks", new("10.3.0.9")).await, ErrorCode::Invalid);
    rig.post("networks", new("10.2.0.9")).await.unwrap();
    let network: view::Network = rig.get(&["networks", "back"]).await.unwrap();
    let gateways: Vec<_> = network.subnets.iter().map(|subnet| subnet.gateway.as_str()).collect();
    assert_eq!(gateways, ["10.1.0.1", "10.2.0.9"]);
    rig.delete("networks", &network.id).await.unwrap();
    assert_eq!(rig.get::<Vec<view::Network>>(&["networks"]).await.unwrap(), []);
}
