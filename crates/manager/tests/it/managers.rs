//! Several managers: any of them answers, and their seats follow their roles.

use std::time::Duration;

use muster_manager::{Farewell, ManagerError};
use muster_model::{
    command::{Action, Command, NodeChange},
    content::ContentKind,
    node::{NodeStatus, Role, SilenceCause},
};

use crate::{
    fixture::{create_config, deploy, eventually, patiently, service},
    machine::{Machine, is_undecided},
};

const DEMOTE: NodeChange = NodeChange::Role(Role::Worker);

/// The election has to end within a command's time. A busy machine makes it longer and never
/// shorter, so one that is in time proves that.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_follower_carries_each_command_out_once_while_the_leader_dies() {
    let mut late = Vec::new();
    while let Err(error) = write_while_the_leader_dies().await {
        assert!(is_undecided(&error), "{error}");
        late.push(error);
        assert!(late.len() < 8, "{late:?}");
    }
}

async fn write_while_the_leader_dies() -> Result<(), ManagerError> {
    let [first, second, third] = Machine::managers().await;
    let worker = third.add("w", Role::Worker).await;
    second.order(deploy(service("web", 4))).await.unwrap();
    eventually(|| second.state().tasks().filter(|task| task.is_serving()).count() == 4).await;
    let tasks = worker.assignment.borrow().tasks.clone();

    let manager = second.manager();
    let writes = tokio::spawn(async move {
        for number in 0..60 {
            let outcome = manager.execute(create_config(&format!("c{number}"), 1)).await?;
            assert_eq!(outcome.effects[0].action, Action::Create);
            assert_eq!(manager.watch().borrow().contents(ContentKind::Config).count(), number + 1);
        }
        Ok::<_, ManagerError>(())
    });
    let written = || second.state().contents(ContentKind::Config).count();
    eventually(|| written() >= 5 || writes.is_finished()).await;
    let lost = first.id;
    first.kill().await;
    writes.await.unwrap()?;

    eventually(|| second.state().node(lost).unwrap().status == NodeStatus::Down).await;
    eventually(|| second.state().tasks().filter(|task| task.is_serving()).count() == 4).await;
    let state = second.state();
    assert!(tasks.keys().all(|task| state.task(*task).unwrap().is_serving()));
    let refusal = second.change(worker.id, NodeChange::Remove { force: false }).await.unwrap_err();
    let other = third.change(worker.id, NodeChange::Remove { force: false }).await.unwrap_err();
    assert_eq!(refusal, other, "the leader's words are passed on");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_change_that_costs_the_quorum_is_refused_and_a_lost_quorum_is_named() {
    let [first, second, third] = Machine::managers().await;
    let lost = third.id;
    third.kill().await;
    for change in [DEMOTE, NodeChange::Remove { force: true }] {
        let refusal = first.change(second.id, change).await.unwrap_err();
        assert!(refusal.contains("no quorum") && refusal.contains("m3"), "{refusal}");
    }
    let refusal = second.change(lost, NodeChange::Remove { force: false }).await.unwrap_err();
    assert!(refusal.contains("muster node demote m3"), "{refusal}");
    second.change(lost, NodeChange::Remove { force: true }).await.unwrap();
    first.has_voters(2).await;

    second.kill().await;
    let manager = first.manager();
    let (write, read) = tokio::join!(manager.execute(create_config("late", 1)), manager.read());
    for error in [write.unwrap_err().to_string(), read.unwrap_err().to_string()] {
        assert!(error.contains("m2") && error.contains("--force-new-cluster"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_promoted_worker_takes_over_from_a_leader_that_demotes_itself() {
    let first = Machine::found().await;
    let second = first.add("w", Role::Worker).await;
    let refusal = first.change(first.id, DEMOTE).await.unwrap_err();
    assert!(refusal.contains("last manager"), "{refusal}");
    first.change(second.id, NodeChange::Role(Role::Manager)).await.unwrap();
    first.has_voters(2).await;
    // Once it has been demoted there is nobody to ask again, so the result is what counts.
    let (manager, demote) = (first.manager(), Command::Node { node: first.id, change: DEMOTE });
    patiently(async {
        while let Err(error) = manager.execute(demote.clone()).await {
            assert!(is_undecided(&error), "{error}");
            if second.state().node(first.id).unwrap().role == Role::Worker {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;

    eventually(|| first.local.borrow().is_none()).await;
    assert_eq!(first.credentials.borrow().certified().unwrap().subject.role, Role::Worker);
    second.has_voters(1).await;
    second.order(deploy(service("web", 2))).await.unwrap();
    eventually(|| first.assignment.borrow().tasks.len() == 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_that_stops_hands_over_and_comes_back_at_another_address() {
    let [first, second] = Machine::managers().await;
    first.uplink.farewell(Farewell::Restart).await.unwrap();
    let disk = first.stop().await;
    let first = disk.start().await;
    first.order(create_config("after", 1)).await.unwrap();
    eventually(|| {
        let node = second.state().node(first.id).unwrap().clone();
        node.description.advertised == Some(first.address) && node.remark().is_none()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_farewell_is_stored_and_one_for_good_moves_the_tasks_at_once() {
    let manager = Machine::found().await;
    let worker = manager.add("w", Role::Worker).await;
    manager.manager().execute(deploy(service("web", 2))).await.unwrap();
    let (id, wanted) = (worker.id, |machine: &Machine, id| machine.state().node_total(id).wanted);
    worker.uplink.farewell(Farewell::Restart).await.unwrap();
    assert_eq!(manager.state().node(id).unwrap().silence.cause, SilenceCause::Restart);
    assert_eq!(wanted(&manager, id), 1);

    let worker = worker.stop().await.start().await;
    worker.uplink.farewell(Farewell::Stop).await.unwrap();
    assert_eq!(manager.state().node(id).unwrap().status, NodeStatus::Down);
    assert_eq!((wanted(&manager, id), wanted(&manager, manager.id)), (0, 2));

    worker.stop().await;
    manager.add("w", Role::Worker).await;
    assert!(manager.state().node(id).is_none(), "its name has passed to the new node");
}
