//! A worker that this test plays, over the nodes' own protocol.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::SystemTime,
};

use muster_lab::{Cluster, can_run, wait_for};
use muster_manager::{Uplink, UplinkConfig};
use muster_model::{
    assignment::TaskReport,
    node::{Availability, NodeDescription},
    state::FEATURE_VERSION,
    task::{TaskState, TaskStatus},
};
use muster_pki::{Credentials, NodeKey};
use muster_wire::{Client, Tls};
use serde_json::json;
use tokio::sync::watch;

use super::during;
use crate::{
    MUSTER,
    as_root::machine::{Console, test_image},
};

async fn join(manager: SocketAddr, token: &str) -> Uplink {
    let description = json!({
        "name": "loud", "hostname": "loud", "platform": "linux/amd64",
        "cpus": 1_000_000_000, "memory": 1 << 30, "drivers": ["process"],
        "volume_drivers": ["local"], "version": "test", "feature_version": FEATURE_VERSION,
    });
    let description: NodeDescription = serde_json::from_value(description).unwrap();
    let (key, managers) = (NodeKey::generate().unwrap(), vec![manager]);
    let (token, request) = (token.parse().unwrap(), key.request().unwrap());
    let joined =
        muster_manager::join(&managers, &token, &request, &description, Availability::Active, None);
    let issued = joined.await.unwrap().issued;
    let credentials = Credentials::new(key, issued, SystemTime::now().into()).unwrap();
    Uplink::new(UplinkConfig {
        client: Client::new(Tls::new(&credentials).unwrap()),
        managers,
        credentials: watch::channel(credentials).1,
        description: watch::channel(description).1,
        local: watch::channel(None).1,
    })
}

/// Reports news of its first task without pause, and never confirms an assignment.
async fn chatter(uplink: &Uplink, stored: &AtomicUsize, is_over: &(dyn Fn() -> bool + Sync)) {
    let Ok(mut session) = uplink.connect().await else { return };
    let task = loop {
        let next = tokio::time::timeout(muster_lab::PATIENCE, session.next_assignment()).await;
        let Ok(Ok(assignment)) = next else { return };
        if let Some(task) = assignment.tasks.keys().next() {
            break *task;
        }
    };
    let report = |n: usize| {
        let message = Some(format!("{n} {}", "a".repeat(2000)));
        let status = TaskStatus { state: TaskState::Preparing, message, ..TaskStatus::default() };
        TaskReport { task, status }
    };
    while !is_over() && session.reporter().report((0..1024).map(report).collect()).await.is_ok() {
        stored.fetch_add(1, Relaxed);
    }
}

#[test]
fn a_worker_that_floods_the_leader_and_confirms_nothing_holds_up_no_deploy() {
    if !can_run(&[]) {
        return;
    }
    let cluster = Cluster::start(MUSTER, 1, 0);
    cluster.load(&test_image());
    let (host, token) = (cluster.outsider("loud"), cluster.token("worker"));
    let (m1, manager) = (Console(&*cluster["m1"]), cluster["m1"].endpoint().parse().unwrap());
    let stored = AtomicUsize::new(0);
    let flood = |is_over: &(dyn Fn() -> bool + Sync)| {
        host.in_network(|| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().build().unwrap().block_on(async {
                let uplink = join(manager, &token).await;
                while !is_over() {
                    chatter(&uplink, &stored, is_over).await;
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                }
            });
        });
    };
    during(flood, || {
        let theirs = "
            services:
              loud:
                command: ['true']
                x-muster: {driver: process}
                deploy: {placement: {constraints: [node.hostname==loud]}}";
        m1.deploy_with(theirs, &["--name", "other", "--detach"]).exits(0);
        wait_for("the flood", || stored.load(Relaxed) > 0);
        m1.deploy("services: {idle: {<<: *idle, deploy: {replicas: 2}}}");
        m1.run(&["rm", "app"]).success();
        let before = stored.load(Relaxed);
        wait_for("the flood to go on", || stored.load(Relaxed) > before);
        let reason = m1.task("other_loud").reason.unwrap();
        assert!(reason.contains("aaaa") && reason.len() < 1200, "{reason}");
    });
}
