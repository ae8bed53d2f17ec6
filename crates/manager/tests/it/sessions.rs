//! Agents' sessions: assignments out, reports in.

use std::time::SystemTime;

use muster_model::{
    assignment::Assignment,
    command::Command,
    id::TaskId,
    node::Role,
    task::{DesiredState, TaskState},
    time::Span,
};
use muster_wire::SessionClosed;

use crate::fixture::{Agent, create_config, deploy, description, open, service};

fn running(assignment: &Assignment) -> Vec<TaskId> {
    let wanted = assignment.tasks.values().filter(|task| task.desired == DesiredState::Running);
    wanted.map(|task| task.id).collect()
}

#[tokio::test]
async fn the_first_node_founds_the_cluster_and_a_deploy_reaches_it_in_one_commit() {
    let dir = tempfile::tempdir().unwrap();
    let manager = open(dir.path()).await;
    let mut agent = Agent::connect(&manager).await;
    assert!(agent.next().await.tasks.is_empty());
    let founded = manager.read().await.unwrap();
    assert!(founded.cluster().is_some());
    assert_eq!(founded.node_named("a").unwrap().role, Role::Manager);

    let mut commits = manager.watch();
    let first_commit = tokio::spawn(async move {
        commits.wait_for(|state| state.services().count() == 1).await.unwrap().clone()
    });
    manager.execute(deploy(service("web", 3))).await.unwrap();
    let assignment = agent.next().await;
    assert_eq!(running(&assignment).len(), 3);
    assert_eq!(assignment.generation, first_commit.await.unwrap().generation());
}

#[tokio::test]
async fn an_assignment_is_sent_only_when_it_differs() {
    let dir = tempfile::tempdir().unwrap();
    let manager = open(dir.path()).await;
    let mut agent = Agent::connect(&manager).await;
    agent.next().await;
    let next = tokio::spawn(async move { agent.next().await });
    for name in ["one", "two", "three"] {
        manager.execute(create_config(name, 1)).await.unwrap();
    }
    manager.execute(deploy(service("web", 1))).await.unwrap();
    assert_eq!(next.await.unwrap().tasks.len(), 1);
}

#[tokio::test]
async fn a_confirmed_report_is_stored_and_updates_add_up_to_the_whole_assignment() {
    let dir = tempfile::tempdir().unwrap();
    let manager = open(dir.path()).await;
    let mut agent = Agent::connect(&manager).await;
    manager.execute(deploy(service("web", 2))).await.unwrap();
    let assigned = agent.until(|assignment| assignment.tasks.len() == 2).await;
    let task = running(&assigned)[0];
    for state in [TaskState::Running, TaskState::Failed] {
        agent.report(task, state).await.unwrap();
        assert_eq!(manager.watch().borrow().task(task).unwrap().status.state, state);
    }
    let web = assigned.tasks[&task].service;
    manager.execute(Command::Scale([(web, 4)].into())).await.unwrap();
    let updated = agent.until(|assignment| running(assignment).len() == 4).await;
    assert!(updated.ended.contains(&task));

    let whole = Agent::connect(&manager).await.next().await;
    assert_eq!(*whole, Assignment { generation: whole.generation, ..Assignment::clone(&updated) });
}

#[tokio::test]
async fn a_new_session_ends_the_old_one() {
    let dir = tempfile::tempdir().unwrap();
    let manager = open(dir.path()).await;
    let mut old = Agent::connect(&manager).await;
    let new = Agent::connect(&manager).await;
    old.until_closed().await;
    let task = TaskId::from_bits(1);
    assert_eq!(old.report(task, TaskState::Running).await, Err(SessionClosed));
    assert_eq!(new.report(task, TaskState::Running).await, Ok(()));
}

#[tokio::test]
async fn a_session_opens_at_the_newest_generation_though_nothing_in_it_has_changed() {
    let dir = tempfile::tempdir().unwrap();
    let manager = open(dir.path()).await;
    Agent::connect(&manager).await.next().await;
    manager.execute(create_config("unused", 1)).await.unwrap();
    let newest = manager.read().await.unwrap().generation();
    assert!(Agent::connect(&manager).await.next().await.generation >= newest);
}

#[tokio::test]
async fn a_restart_delay_runs_on_across_a_reopen() {
    let dir = tempfile::tempdir().unwrap();
    let manager = open(dir.path()).await;
    let mut agent = Agent::connect(&manager).await;
    let (mut spec, delay) = (service("web", 1), Span::from_secs(2));
    spec.task.restart.delay = Some(delay);
    manager.execute(deploy(spec)).await.unwrap();
    let first = running(&*agent.until(|assignment| !assignment.tasks.is_empty()).await)[0];
    agent.report(first, TaskState::Running).await.unwrap();
    let failed = SystemTime::now();
    agent.report(first, TaskState::Failed).await.unwrap();
    manager.shutdown().await;

    let manager = open(dir.path()).await;
    let mut agent = Agent::connect(&manager).await;
    let restarted = loop {
        let assignment = agent.next().await;
        if let [task] = running(&assignment)[..] {
            break task;
        }
        for task in assignment.tasks.keys() {
            agent.report(*task, TaskState::Ready).await.unwrap();
        }
    };
    assert_ne!(restarted, first);
    assert!(failed.elapsed().unwrap() >= delay.duration());
}

#[tokio::test]
async fn a_description_of_unreasonable_size_is_not_stored() {
    let dir = tempfile::tempdir().unwrap();
    let manager = open(dir.path()).await;
    let mut large = description("a");
    large.labels.insert("note".into(), "x".repeat(300_000));
    let denial = manager.connect(large).await.err().unwrap();
    assert!(denial.to_string().contains("fewer labels"), "{denial}");
    assert!(manager.read().await.unwrap().node_named("a").unwrap().description.labels.is_empty());
}
