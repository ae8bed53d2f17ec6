//! Commands: what is acknowledged is committed, and stays.

use muster_manager::{ManagerError, StoreError};
use muster_model::{
    command::{Action, Command},
    id::ServiceId,
};
use tokio::task::JoinSet;

use crate::fixture::{Agent, deploy, open, service};

#[tokio::test]
async fn the_same_deploy_a_refusal_and_a_new_leader_write_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let manager = open(dir.path()).await;
    Agent::connect(&manager).await;
    let first = manager.execute(deploy(service("web", 2))).await.unwrap();
    assert_eq!(first.effects[0].action, Action::Create);
    let deployed = manager.read().await.unwrap();

    let again = manager.execute(deploy(service("web", 2))).await.unwrap();
    assert_eq!(again.effects[0].action, Action::Unchanged);
    let unknown = manager.execute(Command::Restart(ServiceId::from_bits(1))).await;
    assert!(matches!(unknown, Err(ManagerError::Refused(_))), "{unknown:?}");
    assert_eq!(manager.read().await.unwrap(), deployed);
    manager.shutdown().await;

    let manager = open(dir.path()).await;
    Agent::connect(&manager).await;
    assert_eq!(manager.read().await.unwrap(), deployed);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_commands_are_all_acknowledged_and_there_after_a_reopen() {
    let dir = tempfile::tempdir().unwrap();
    let manager = open(dir.path()).await;
    Agent::connect(&manager).await;
    let mut clients = JoinSet::new();
    for client in 0..50 {
        let manager = manager.clone();
        clients.spawn(async move {
            for round in 0..4 {
                let spec = service(&format!("web-{client}-{round}"), 1);
                manager.execute(deploy(spec.clone())).await.unwrap();
                assert!(manager.read().await.unwrap().service_named(spec.name.as_str()).is_some());
            }
        });
    }
    clients.join_all().await;
    let state = manager.read().await.unwrap();
    assert_eq!((state.services().count(), state.tasks().count()), (200, 200));
    manager.shutdown().await;

    assert_eq!(open(dir.path()).await.read().await.unwrap(), state);
}

#[tokio::test]
async fn a_shutdown_ends_sessions_and_later_calls_and_is_no_failure() {
    let dir = tempfile::tempdir().unwrap();
    let manager = open(dir.path()).await;
    let mut agent = Agent::connect(&manager).await;
    manager.shutdown().await;
    agent.until_closed().await;
    let late = manager.execute(deploy(service("web", 1))).await;
    assert!(matches!(late, Err(ManagerError::Store(StoreError::Closed))), "{late:?}");
    assert!(matches!(manager.read().await, Err(ManagerError::Store(StoreError::Closed))));
    tokio::select! {
        biased;
        cause = manager.failed() => panic!("{cause}"),
        () = std::future::ready(()) => {}
    }
}
