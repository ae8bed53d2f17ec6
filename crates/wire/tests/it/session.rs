use std::sync::Arc;

use muster_model::{
    assignment::{Assignment, Grant, Standing, TaskReport},
    id::TaskId,
};
use tokio::sync::{Notify, mpsc, watch};

use crate::*;

fn notes<Out, In>() -> (Notes<Out, In>, mpsc::Sender<Out>, mpsc::Receiver<In>) {
    let ((send, outgoing), (incoming, receive)) = (mpsc::channel(1), mpsc::channel(1));
    (Notes { outgoing, incoming }, send, receive)
}

#[tokio::test]
async fn a_session_crosses_the_network() {
    let f = Fixture::new().await;
    let (near, mut manager) = session();
    let (manager_notes, tell_agent, mut from_agent) = notes();
    let beats = Arc::new(Notify::new());
    let parts = std::sync::Mutex::new(Some((near, manager_notes, beats.clone())));
    let _route = f.server.stream::<Session, _>(move |_, from, to| {
        let (near, notes, beats) = parts.lock().unwrap().take().unwrap();
        let period = watch::channel(Span::from_millis(20)).1;
        pump_to_agent(near, from, to, notes, period, move || beats.notify_one())
    });
    let (mut agent, far) = session();
    let (agent_notes, tell_manager, mut from_manager) = notes();
    let (to, from) = f.client(2, Role::Worker).open::<Session>(&f.target).await.unwrap();
    let pace = watch::Sender::new(Duration::from_secs(1));
    let pump =
        tokio::spawn(async move { pump_to_manager(far, from, to, agent_notes, &pace).await });

    // Large enough for several parts, and then a small change.
    let ended = (0..20_000).map(TaskId::from_bits).collect();
    let mut assignment = Assignment { ended, ..Assignment::default() };
    for sequence in [1, 2] {
        assignment.generation.sequence = sequence;
        assignment.ended.remove(&TaskId::from_bits(sequence.into()));
        manager.assign.send_replace(Some(Arc::new(assignment.clone())));
        assert!(*agent.next_assignment().await.unwrap() == assignment);
    }

    let asked = Span::from_secs(9);
    let standing = Standing { in_force: assignment.generation, lease_asked: Some(asked) };
    agent.declare.send_replace(standing);
    manager.standing.wait_for(|heard| *heard == standing).await.unwrap();
    let grant = Grant { asked, may_start: [TaskId::from_bits(1)].into() };
    manager.grant.send_replace(grant.clone());
    agent.grants.wait_for(|heard| *heard == grant).await.unwrap();

    tell_agent.send(7).await.unwrap();
    tell_manager.send("described".to_owned()).await.unwrap();
    assert_eq!(from_manager.recv().await, Some(7));
    assert_eq!(from_agent.recv().await.unwrap(), "described");

    let report = TaskReport { task: TaskId::from_bits(1), status: Default::default() };
    let reporter = agent.reporter();
    let reporting = tokio::spawn(async move { reporter.report(vec![report; 1500]).await });
    for length in [1024, 476] {
        let delivery = manager.deliveries.recv().await.unwrap();
        assert_eq!(delivery.reports.len(), length);
        for _ in 0..3 {
            beats.notified().await;
        }
        assert!(!reporting.is_finished());
        delivery.stored.send(()).unwrap();
    }
    assert_eq!(reporting.await.unwrap(), Ok(()));

    f.server.admit(|_, _| Err(Refusal::Removed));
    assert_eq!(pump.await.unwrap(), Err(WireError::CutOff(Refusal::Removed)));
    assert_eq!(agent.next_assignment().await, Err(SessionClosed));
    manager.assign.closed().await;
}

#[tokio::test]
async fn either_end_of_a_quiet_connection_gives_up_a_silent_session() {
    let f = Fixture::new().await;
    let client = f.client(2, Role::Worker).quiet();
    let (end, mut ended) = mpsc::channel(1);
    let _route = f.server.stream::<Session, _>(move |_, from, to| {
        let (end, period) = (end.clone(), watch::channel(Span::from_secs(1)).1);
        async move {
            let (near, _manager) = session();
            let outcome = pump_to_agent(near, from, to, notes().0, period, || {}).await;
            end.send(outcome).await.map_err(|_| WireError::Failed("unheard".into()))
        }
    });
    // The manager's pump sends no notes here, and the second caller sends nothing at all.
    let (to, from) = client.open::<Session>(&f.target).await.unwrap();
    let _mute = client.open::<Session>(&f.target).await.unwrap();
    let ((_agent, far), pace) = (session(), watch::Sender::new(Duration::from_secs(1)));
    let silent = Err(WireError::TimedOut(Duration::from_secs(6)));
    let pump = pump_to_manager(far, from, to, notes().0, &pace);
    assert_eq!(tokio::time::timeout(PATIENCE, pump).await.unwrap(), silent);
    while tokio::time::timeout(PATIENCE, ended.recv()).await.unwrap().unwrap() != silent {}
}
