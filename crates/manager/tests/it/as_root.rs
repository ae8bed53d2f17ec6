//! A manager whose disk fills: a small tmpfs in a test host.

use std::{fs, path::Path, time::Duration};

use muster_lab::{Host, shell};
use muster_manager::{Manager, ManagerError, StoreError};
use muster_model::{command::Command, id::ServiceId};

use crate::fixture::{Agent, create_config, deploy, description, open, patiently, service};

/// A manager that has just failed a write for lack of space, and whose disk is still full.
async fn filled(host: &Host, meanwhile: impl FnOnce(&Path)) -> Manager {
    host.run(shell("mkdir /run/small && mount -t tmpfs -o size=8m tmpfs /run/small")).success();
    let manager = open(&host.path("/run/small")).await;
    let mut agent = Agent::connect(&manager).await;
    manager.execute(deploy(service("web", 1))).await.unwrap();
    meanwhile(&host.path("/run/small/store"));
    fs::write(host.path("/run/small/ballast"), vec![0; 8 << 20]).unwrap_err();

    let (write, behind) = tokio::join!(
        manager.execute(create_config("large", 900_000)),
        manager.execute(Command::Restart(ServiceId::from_bits(1))),
    );
    // The second gets no refusal, which would rest on a state that was never committed. It is in
    // doubt only if it was planned before the first had failed.
    for (error, was_planned) in [(write.unwrap_err(), true), (behind.unwrap_err(), false)] {
        let cause = match &error {
            ManagerError::Store(StoreError::InDoubt(cause)) => cause,
            ManagerError::Store(cause) if !was_planned => cause,
            _ => panic!("{error}"),
        };
        assert!(matches!(cause, StoreError::Disk { .. }), "{error}");
        assert!(error.to_string().contains("/small/store/log"), "{error}");
    }
    agent.until_closed().await;
    manager
}

#[tokio::test]
async fn a_full_disk_fails_requests_with_the_path_until_space_is_freed() {
    if !muster_lab::can_run(&[]) {
        return;
    }
    let host = Host::new("full");
    let manager = filled(&host, |_| {}).await;
    fs::remove_file(host.path("/run/small/ballast")).unwrap();
    let mut agent = patiently(async {
        loop {
            match manager.connect(description("a")).await {
                Ok(end) => break Agent(end),
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    })
    .await;
    assert_eq!(agent.next().await.tasks.len(), 1);
    manager.execute(create_config("large", 900_000)).await.unwrap();
    manager.shutdown().await;
}

#[tokio::test]
async fn damage_found_while_running_is_a_failure_for_good() {
    if !muster_lab::can_run(&[]) {
        return;
    }
    let host = Host::new("damaged");
    // The store reads its files again after the failed write.
    let manager =
        filled(&host, |store| fs::write(store.join("snapshot"), "garbage").unwrap()).await;
    let cause = patiently(manager.failed()).await.to_string();
    assert!(cause.contains("/store/snapshot is damaged"), "{cause}");
    assert_eq!(manager.execute(create_config("late", 1)).await.unwrap_err().to_string(), cause);
}
