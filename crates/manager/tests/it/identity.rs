//! Joining, returning, removal, and the rotation of tokens and the root.

use std::time::Duration;

use muster_manager::{Denial, Farewell, Uplink, UplinkConfig, UplinkError};
use muster_model::{
    command::{Command, NodeChange, SettingsChange},
    node::Role,
    time::Span,
    trust::{ExternalCa, Root},
};
use muster_pki::{Credentials, NodeKey, fingerprint, trusted_roots};
use muster_wire::{Client, Tls};
use tokio::sync::watch;

use crate::{
    fixture::{create_config, deploy, description, eventually, patiently, service},
    machine::{Disk, Machine, decided, now, persist},
};

#[tokio::test]
async fn the_token_decides_the_role_and_each_refusal_names_its_cause() {
    let (manager, stranger) = (Machine::found().await, Machine::found().await);
    let (token, key) = (manager.token(Role::Worker), NodeKey::generate().unwrap());
    let first = manager.apply("w", &token, &key, None).await.unwrap();
    assert_eq!(first.issued.record.role, Role::Worker);
    let again = manager.apply("w", &manager.token(Role::Manager), &key, None).await.unwrap();
    assert_eq!((again.issued.record.role, manager.state().nodes().count()), (Role::Worker, 2));

    manager.manager().execute(Command::RotateToken(Role::Worker)).await.unwrap();
    for (name, token, cause) in [
        ("x", token, "has been rotated"),
        ("x", stranger.token(Role::Worker), "another cluster's"),
        ("M1", manager.token(Role::Worker), "another node is called m1"),
    ] {
        let error = manager.apply(name, &token, &NodeKey::generate().unwrap(), None).await;
        let error = error.unwrap_err();
        assert!(error.is_final() && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(manager.state().nodes().count(), 2);
}

#[tokio::test]
async fn a_worker_has_its_own_tasks_only_and_is_cut_off_when_removed() {
    let manager = Machine::found().await;
    let worker = manager.add("w", Role::Worker).await;
    let autolock = SettingsChange { autolock: Some(true), ..SettingsChange::default() };
    manager.manager().execute(Command::Configure(autolock)).await.unwrap();
    eventually(|| manager.uplink.briefing().borrow().as_ref().unwrap().unlock_key.is_some()).await;
    manager.manager().execute(deploy(service("web", 2))).await.unwrap();
    eventually(|| manager.state().tasks().all(|task| task.is_serving())).await;
    assert_eq!(worker.assignment.borrow().tasks.len(), 1);
    assert_eq!(worker.uplink.briefing().borrow().as_ref().unwrap().unlock_key, None);

    let refusal = manager.change(worker.id, NodeChange::Remove { force: false }).await.unwrap_err();
    assert!(refusal.contains("--force"), "{refusal}");
    manager.change(worker.id, NodeChange::Remove { force: true }).await.unwrap();
    eventually(|| worker.trouble.borrow().as_ref().is_some_and(UplinkError::is_removed)).await;
    let key = worker.credentials.borrow().key.clone();
    assert!(worker.uplink.renew(&key.request().unwrap()).await.unwrap_err().is_removed());
    let rejoined = manager.apply("w", &manager.token(Role::Worker), &key, None).await;
    assert!(rejoined.unwrap_err().is_removed());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_leader_finishes_a_rotation_and_a_node_that_missed_it_returns_with_a_token() {
    let [first, second, third] = Machine::managers().await;
    let (worker, away) =
        (first.add("w", Role::Worker).await, first.add("away", Role::Worker).await);
    let (old_token, id) = (first.token(Role::Worker), away.id);
    // It holds the rotation up until it is down, by when the leader has changed.
    let mut disk = away.kill().await;
    let begun = || second.state().trust().unwrap().rotation.is_some();
    let outcome = decided(async || second.manager().rotate_root(None).await).await;
    // An attempt that got no answer may have begun it.
    assert!(outcome.is_ok() || begun(), "{outcome:?}");
    let new_root = fingerprint(&second.state().trust().unwrap().rotation.as_ref().unwrap().root);
    let refusal = decided(async || third.manager().rotate_root(None).await).await.unwrap_err();
    assert!(refusal.to_string().contains("being rotated already"), "{refusal}");
    // A busy machine may have caused an election, so whoever leads hands over.
    patiently(async {
        while second.manager().leader() != Some(second.id) {
            for machine in [&first, &third] {
                drop(machine.manager().hand_over(Some(second.id)).await);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;

    eventually(|| fingerprint(&third.state().trust().unwrap().root) == new_root).await;
    let roots = trusted_roots(third.state().trust().unwrap());
    for machine in [&first, &second, &third, &worker] {
        eventually(|| machine.credentials.borrow().roots == roots).await;
    }
    first.order(create_config("after", 1)).await.unwrap();
    let token = third.token(Role::Worker);
    assert_ne!(token.secret, old_token.secret);

    let stale = disk.start().await;
    eventually(|| stale.trouble.borrow().as_ref().is_some_and(UplinkError::needs_token)).await;
    disk = stale.stop().await;
    let key = NodeKey::generate().unwrap();
    let error = third.apply("away", &token, &key, Some((id, &NodeKey::generate().unwrap()))).await;
    assert!(error.unwrap_err().to_string().contains("does not hold the key"));
    let joined =
        third.apply("away", &token, &key, Some((id, &disk.identity.credentials.key))).await;
    disk.identity.credentials = Credentials::new(key, joined.unwrap().issued, now()).unwrap();
    let back = disk.start().await;
    back.connected().await;
    assert_eq!(back.id, id);
}

#[tokio::test]
async fn a_rotation_that_could_not_finish_does_not_begin() {
    let manager = Machine::found().await;
    let current = manager.state().trust().unwrap().root.clone();
    let keyless = Root { key: None, ..muster_pki::new_root(now()).unwrap() };
    for (root, cause) in [(current, "the current one"), (keyless, "does not hold")] {
        let refusal = manager.manager().rotate_root(Some(root)).await.unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
    assert_eq!(manager.state().trust().unwrap().rotation, None);
}

#[tokio::test]
async fn a_manager_issues_its_own_certificate_without_a_quorum() {
    let [first, second] = Machine::managers().await;
    first.kill().await;
    let second = second.kill().await.start().await;
    let key = NodeKey::generate().unwrap();
    let issued = second.manager().issue_own(&key.request().unwrap()).await.unwrap();
    let subject = Credentials::new(key, issued, now()).unwrap().certified().unwrap().subject;
    assert_eq!((subject.node, subject.role), (second.id, Role::Manager));
}

#[tokio::test]
async fn two_machines_with_one_identity_are_reported_and_the_copy_is_refused() {
    let manager = Machine::found().await;
    let worker = manager.add("w", Role::Worker).await;
    let identity = muster_pki::Identity::new(worker.credentials.borrow().clone());
    let copy = Disk::new("w", tempfile::tempdir().unwrap(), identity);
    let copy = Disk { managers: vec![manager.address], ..copy }.start().await;
    eventually(|| matches!(*copy.trouble.borrow(), Some(UplinkError::Denied(Denial::Twin)))).await;
    eventually(|| manager.state().node(worker.id).unwrap().twins.is_some()).await;
    worker.uplink.farewell(Farewell::Restart).await.unwrap();
}

#[tokio::test]
async fn a_rotation_leaves_the_old_roots_external_ca_behind() {
    let manager = Machine::found().await;
    let unused = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let ca = ExternalCa { url: format!("https://{}", unused.local_addr().unwrap()), root: None };
    let configure = |ca| {
        Command::Configure(SettingsChange {
            external_cas: Some(vec![ca]),
            ..SettingsChange::default()
        })
    };
    let with_login = ExternalCa { url: ca.url.replace("//", "//me:hunter2@"), root: None };
    let refusal = manager.manager().execute(configure(with_login)).await.unwrap_err().to_string();
    assert!(refusal.contains("cannot hold a login") && !refusal.contains("hunter2"), "{refusal}");
    manager.manager().execute(configure(ca)).await.unwrap();
    manager.manager().rotate_root(None).await.unwrap();
    eventually(|| manager.state().trust().unwrap().rotation.is_none()).await;

    assert_eq!(manager.state().trust().unwrap().external_cas, []);
    manager.add("w", Role::Worker).await;
}

#[tokio::test]
async fn a_certificate_tells_when_it_was_issued() {
    let manager = Machine::found().await;
    let subject = manager.credentials.borrow().certified().unwrap().subject;
    let (mut trust, at) = (muster_pki::new_trust(muster_pki::new_root(now()).unwrap()), now());
    for seconds in [10, 777, 36_000, 90 * 24 * 3600] {
        trust.certificate_lifetime = Span::from_secs(seconds);
        let certified = Credentials::self_issued(&trust, subject, at).unwrap().certified().unwrap();
        let error = at.since(certified.issued()).max(certified.issued().since(at));
        assert!(error < Span::from_secs(2), "{seconds}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_that_was_last_told_to_manage_takes_no_workers_certificate() {
    let [first, _second, third] = Machine::managers().await;
    let (id, credentials) = (third.id, third.kill().await.identity.credentials);
    let uplink = Uplink::new(UplinkConfig {
        client: Client::new(Tls::new(&credentials).unwrap()),
        managers: vec![first.address],
        credentials: watch::channel(credentials).1,
        description: watch::channel(description("m3")).1,
        local: watch::channel(None).1,
    });
    let hear = async |role| {
        let told = || uplink.briefing().borrow().as_ref().is_some_and(|it| it.role == role);
        while !told() {
            let _session = persist(|| uplink.connect()).await.unwrap();
            eventually(|| told() || *uplink.sessions().borrow() == 0).await;
        }
        eventually(|| *uplink.sessions().borrow() == 0).await;
    };
    patiently(hear(Role::Manager)).await;
    first.change(id, NodeChange::Role(Role::Worker)).await.unwrap();

    let request = NodeKey::generate().unwrap().request().unwrap();
    let outcome = uplink.renew(&request).await;
    assert!(outcome.is_err_and(|error| !error.is_final()));
    patiently(hear(Role::Worker)).await;
    assert_eq!(persist(|| uplink.renew(&request)).await.unwrap().record.role, Role::Worker);
}

#[tokio::test]
async fn a_worker_cannot_remove_another_by_taking_its_name() {
    let manager = Machine::found().await;
    let (away, worker) =
        (manager.add("away", Role::Worker).await, manager.add("w", Role::Worker).await);
    let id = away.id;
    away.uplink.farewell(Farewell::Stop).await.unwrap();
    away.stop().await;

    let renamed = Disk { name: "away".into(), ..worker.stop().await }.start().await;
    let is_refusal = |error: &UplinkError| error.to_string().contains("may come back");
    eventually(|| renamed.trouble.borrow().as_ref().is_some_and(is_refusal)).await;
    assert!(manager.state().node(id).is_some());
}
