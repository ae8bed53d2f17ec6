//! Nodes, tokens, settings, keys, and who may answer what.

use muster_pki::SealKey;

use super::*;
use crate::Unlock;

#[tokio::test]
async fn a_node_is_labelled_drained_and_removed() {
    let rig = Rig::start().await;
    let _worker = rig.add_worker("n2").await;
    let change = async |to: Value| rig.client.post::<Outcome>(Url::of(&["nodes", "n2"]), &to).await;
    change(json!({"labels": {"set": {"a": "1", "b": "2"}}})).await.unwrap();
    change(json!({"labels": {"remove": ["a"]}})).await.unwrap();
    change(json!({"availability": "drain"})).await.unwrap();
    let view::NodeDetail { node, certified_role, .. } = rig.get(&["nodes", "n2"]).await.unwrap();
    assert_eq!(json!(node.labels), json!({"b": "2"}));
    assert_eq!(node.availability, view::Availability::Drain);
    assert_eq!((node.leader, node.reachability), (false, None));
    assert_eq!(certified_role, Some(view::Role::Worker));

    assert!(refusal(rig.delete("nodes", "n2").await, ErrorCode::Conflict).contains("--force"));
    assert!(refusal(rig.delete("nodes", "n22").await, ErrorCode::NotFound).contains("`n2`"));
    let forced = Url::of(&["nodes", "n2"]).query(&view::NodeRemoval { force: true }).unwrap();
    rig.client.act::<Outcome>(Method::DELETE, forced).await.unwrap();
    let left: Vec<view::Node> = rig.get(&["nodes"]).await.unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|node| (&*node.name, node.leader))), [("n1", true)]);
}

#[tokio::test]
async fn a_token_is_replaced_alone() {
    let rig = Rig::start().await;
    let token = async |role| rig.get::<view::JoinToken>(&["tokens", role]).await.unwrap();
    let (worker, manager) = (token("worker").await, token("manager").await);
    assert!(worker.loopback_only && worker.token != manager.token);
    let rotate = rig.client.act(Method::POST, Url::of(&["tokens", "worker", "rotate"]));
    let rotated: view::JoinToken = rotate.await.unwrap();
    assert!(rotated != worker && rotated == token("worker").await);
    assert!(manager == token("manager").await);
}

#[tokio::test]
async fn settings_change_one_by_one_and_a_rotation_names_who_is_behind() {
    let rig = Rig::start().await;
    let show = async || rig.get::<view::Cluster>(&["cluster"]).await.unwrap();
    let before = show().await;
    rig.post("cluster", json!({"certificate_life": "2h"})).await.unwrap();
    let certificate_life = "2h".parse().unwrap();
    assert_eq!(show().await, view::Cluster { certificate_life, ..before.clone() });
    refusal(rig.post("cluster", json!({"external_cas": ["ftp://x"]})).await, ErrorCode::Invalid);

    let rotate =
        async |to: Value| rig.client.post::<Outcome>(Url::of(&["ca", "rotate"]), &to).await;
    refusal(rotate(json!({"certificate": "junk"})).await, ErrorCode::Invalid);
    rotate(json!({})).await.unwrap();
    let rotation = show().await.rotation.unwrap();
    assert!(rotation.root != before.root && rotation.waiting_for == ["n1"]);
}

#[tokio::test]
async fn an_unlock_key_is_shown_once() {
    let rig = Rig::start().await;
    let switch = async |to: &str| {
        let (url, change) = (Url::of(&["autolock"]), json!({"autolock": to}));
        let answer: view::Autolock = rig.client.post(url, &change).await.unwrap();
        (answer.autolock, answer.key)
    };
    let (_, first) = switch("on").await;
    assert!(first.as_ref().unwrap().parse::<SealKey>().is_ok());
    assert_eq!(switch("on").await, (true, None));
    let (_, second) = switch("rotate").await;
    assert!(second.is_some() && second != first);
    assert_eq!(switch("off").await, (false, None));
}

#[tokio::test]
async fn a_locked_manager_says_so_until_it_has_its_key() {
    let (rig, key) = (Rig::start().await, SealKey::generate());
    let (lock, mut offers) = mpsc::channel(1);
    let member = rig.standing.send_replace(Standing::Locked(lock));
    let (standing, right) = (rig.standing.clone(), key.clone());
    tokio::spawn(async move {
        while let Some(Unlock { key, answer }) = offers.recv().await {
            let fits = key.as_bytes() == right.as_bytes();
            fits.then(|| standing.send_replace(member.clone()));
            answer.send(if fits { Ok(()) } else { Err("wrong key".into()) }).unwrap();
        }
    });
    let list = async || rig.get::<Value>(&["services"]).await;
    let unlock = async |key: &str| rig.post("unlock", json!({"key": key})).await;
    assert!(refusal(list().await, ErrorCode::Locked).contains("muster unlock"));
    refusal(unlock("junk").await, ErrorCode::Invalid);
    refusal(unlock(&SealKey::generate().to_text()).await, ErrorCode::Locked);
    unlock(&key.to_text()).await.unwrap();
    list().await.unwrap();
    refusal(unlock(&key.to_text()).await, ErrorCode::Conflict);
}

#[tokio::test]
async fn a_backup_has_what_was_acknowledged() {
    let (rig, key) = (Rig::start().await, SealKey::generate());
    rig.deploy(1).await;
    let request = json!({"key": *key.to_text()});
    let mut answer = rig.client.post_for_stream(Url::of(&["backup"]), &request).await.unwrap();
    let mut backup = Vec::new();
    while let Some(chunk) = answer.chunk().await.unwrap() {
        backup.extend(chunk);
    }
    let state = muster_manager::read_backup(&key, &backup[..]).unwrap();
    assert!(state.service_named("shop_web").is_some());
}

#[tokio::test]
async fn a_manager_that_cannot_confirm_a_read_offers_its_last_known_state() {
    let rig = Rig::start().await;
    rig.deploy(1).await;
    rig.manager.shutdown().await;
    let message = refusal(rig.get::<Value>(&["services"]).await, ErrorCode::Unavailable);
    assert!(message.contains("--stale"), "{message}");
    let tasks = Url::of(&["tasks"]).query(&view::TaskFilter::default()).unwrap();
    let stale: Vec<view::Task> = rig.client.clone().stale(true).get(tasks).await.unwrap();
    assert_eq!(stale.len(), 1);
    rig.client.act::<Outcome>(Method::POST, Url::of(&["prune", "images"])).await.unwrap();
}

#[tokio::test]
async fn a_worker_answers_only_about_itself() {
    let rig = Rig::start().await;
    let worker = rig.add_worker("n2").await;
    rig.deploy(2).await;
    let task = worker.run_task().await;
    worker.write_log(&task, 1, "a");
    let get = async |path: &[&str]| worker.client.get::<Value>(Url::of(path)).await;
    assert_eq!(get(&["nodes"]).await.unwrap().as_array().unwrap().len(), 1);
    let tasks = worker.tasks("shop", false).await.unwrap();
    assert_eq!(Vec::from_iter(tasks.iter().map(|task| &task.id)), [&task]);
    let mut logs = worker.client.open(Url::of(&["logs", "shop_web"])).await.unwrap();
    assert_eq!(next::<view::LogRecord>(&mut logs).await.unwrap().log, "a");

    let manager = rig.description.advertised.unwrap().to_string();
    for path in [&["services"][..], &["tokens", "manager"], &["nodes", "n1"], &["logs", "db"]] {
        assert!(refusal(get(path).await, ErrorCode::NotManager).contains(&manager), "{path:?}");
    }
    refusal(worker.post("scale", json!({"replicas": {}})).await, ErrorCode::NotManager);
}
