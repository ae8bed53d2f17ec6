//! Coming back from a lost quorum, from a backup, and from a damaged store.

use muster_manager::{ManagerError, UplinkError, read_backup, restore, set_aside};
use muster_model::{
    change::Change,
    content::ContentKind,
    node::{NodeStatus, Role},
    state::{Cluster, FEATURE_VERSION},
};
use muster_pki::SealKey;

use crate::{
    fixture::{create_config, deploy, description, eventually, service},
    machine::{Disk, Machine},
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_survivor_becomes_the_only_manager_and_its_tasks_stay() {
    let [first, second, third] = Machine::managers().await;
    third.order(deploy(service("web", 3))).await.unwrap();
    eventually(|| third.state().tasks().filter(|task| task.is_serving()).count() == 3).await;
    let own = third.state().node_tasks(third.id).next().unwrap().id;
    let (disk, lost) = (third.kill().await, second.id);
    first.kill().await;
    let mut returning = second.kill().await;

    let survivor = disk.start_with(true).await;
    let state = survivor.manager().read().await.unwrap();
    let node = state.node(lost).unwrap();
    assert_eq!((node.role, node.status), (Role::Worker, NodeStatus::Down));
    eventually(|| survivor.state().node_total(survivor.id).serving == 3).await;
    assert!(survivor.state().task(own).unwrap().is_serving());

    returning.managers.push(survivor.address);
    let returned = returning.start().await;
    eventually(|| returned.local.borrow().is_none()).await;
    eventually(|| survivor.state().node(lost).unwrap().status == NodeStatus::Ready).await;
}

#[tokio::test]
async fn a_restored_node_takes_over_and_a_surviving_worker_obeys_it() {
    let old = Machine::found().await;
    let (worker, key) = (old.add("w", Role::Worker).await, SealKey::generate());
    old.manager().execute(deploy(service("web", 2))).await.unwrap();
    eventually(|| old.state().tasks().all(|task| task.is_serving())).await;
    let backup = old.manager().backup(key.clone(), Vec::new()).await.unwrap();
    old.manager().execute(deploy(service("later", 2))).await.unwrap();
    eventually(|| worker.assignment.borrow().tasks.len() == 2).await;
    let seen = worker.assignment.borrow().clone();
    let old = old.kill().await;

    let (dir, state) = (tempfile::tempdir().unwrap(), read_backup(&key, &backup[..]).unwrap());
    let mut newer = state.clone();
    let feature_version = FEATURE_VERSION + 1;
    newer.apply(&Change::PutCluster(Cluster { feature_version, ..*state.cluster().unwrap() }));
    let refused = restore(&dir.path().join("store"), None, newer, description("m1")).await;
    assert!(matches!(refused, Err(ManagerError::NewerCluster(_))));
    let identity =
        restore(&dir.path().join("store"), None, state, description("m1")).await.unwrap();
    let new = Disk::new("m1", dir, identity).start().await;
    worker.uplink.look_at(vec![new.address]);

    eventually(|| worker.assignment.borrow().generation.epoch > seen.generation.epoch).await;
    assert!(worker.assignment.borrow().tasks.keys().any(|task| seen.tasks.contains_key(task)));
    eventually(|| new.state().node_named("m1").is_some_and(|node| node.id == new.id)).await;
    eventually(|| new.state().tasks().filter(|task| task.is_serving()).count() == 2).await;
    assert!(new.state().service_named("later").is_none());

    // The old manager comes back, and is the only one that answers.
    new.kill().await;
    let old = old.start().await;
    worker.uplink.look_at(vec![old.address]);
    let is_refusal =
        |error: &UplinkError| error.to_string().contains("before the cluster was recovered");
    eventually(|| worker.trouble.borrow().as_ref().is_some_and(is_refusal)).await;
    assert!(worker.assignment.borrow().generation.epoch > seen.generation.epoch);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_store_that_was_set_aside_is_refilled() {
    let [first, _second, third] = Machine::managers().await;
    first.order(create_config("kept", 1)).await.unwrap();
    let (id, disk) = (third.id, third.kill().await);
    set_aside(&disk.store(), id, disk.identity.data_key.as_ref().unwrap()).unwrap();
    let third = disk.start().await;
    eventually(|| third.state().content_named(ContentKind::Config, "kept").is_some()).await;
    first.has_voters(3).await;
}
