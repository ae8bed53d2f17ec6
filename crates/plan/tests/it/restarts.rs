//! Reports, the restart policy, and what `deploy` makes of failures.

use muster_model::{
    assignment::TaskReport,
    change::Change,
    limits::{STATUS_TEXT_BYTES_MAX, TASKS_PER_SLOT_MAX},
    task::{DesiredState, TaskState, TaskStatus},
    time::Span,
};
use muster_plan::progress::{self, Verdict};
use serde_json::{Value, json};

use crate::cluster::{Cluster, node, status, web};

fn policy(restart: Value) -> Value {
    json!({"task": {"restart": restart}})
}

fn tasks_made(cluster: &Cluster) -> usize {
    cluster.log.iter().filter(|change| matches!(change, Change::PutTask(_))).count()
}

/// Crashes the service's task, and gives the pause before its successor may start.
fn crash(cluster: &mut Cluster) -> u64 {
    cluster.end(cluster.ids("web")[0], TaskState::Failed);
    let crashed = cluster.now;
    while cluster.tasks("web")[0].desired == DesiredState::Ready {
        cluster.run(100);
    }
    let pause = cluster.now.since(crashed).duration().as_millis() as u64;
    cluster.run(100);
    pause
}

#[test]
fn the_condition_decides_which_ends_are_restarted() {
    use TaskState::{Complete, Failed, Rejected, Shutdown};
    for (condition, restarted) in [
        ("any", [true, true, true, true]),
        ("on-failure", [false, true, true, true]),
        ("none", [false, false, false, true]),
    ] {
        for (end, restarted) in [Complete, Failed, Rejected, Shutdown].into_iter().zip(restarted) {
            let mut cluster = Cluster::new(1);
            cluster.up(web("ok", 1, policy(json!({"condition": condition}))));
            cluster.end(cluster.ids("web")[0], end);
            let desired: Vec<_> = cluster.tasks("web").iter().map(|task| task.desired).collect();
            assert_eq!(desired == [DesiredState::Running], restarted, "{condition} {end}");
        }
    }
}

#[test]
fn the_pause_starts_at_nothing_grows_and_resets_after_a_stable_run() {
    let mut cluster = Cluster::new(1);
    cluster.up(web("ok", 1, json!({})));
    let pauses = [(); 12].map(|()| crash(&mut cluster));
    assert_eq!(pauses, [0, 100, 200, 400, 800, 1600, 3200, 6400, 12800, 25600, 30000, 30000]);
    assert_eq!(cluster.state.tasks().count(), TASKS_PER_SLOT_MAX);
    cluster.run(10_000);
    assert_eq!(crash(&mut cluster), 0);
}

#[test]
fn a_set_delay_is_constant() {
    let mut cluster = Cluster::new(1);
    cluster.up(web("ok", 1, policy(json!({"delay": "2s"}))));
    assert_eq!([(); 3].map(|()| crash(&mut cluster)), [2000; 3]);
}

#[test]
fn attempts_are_counted_past_the_pruning_of_history() {
    let mut cluster = Cluster::new(1);
    cluster.up(web("crash", 1, policy(json!({"max_attempts": 7, "delay": "0s"}))));
    assert_eq!(tasks_made(&cluster), 8);
    assert_eq!(
        cluster.says("web"),
        "failed: web.1 exited with code 1; it is not restarted, having reached max_attempts (7)"
    );
    let shown = cluster.state.tasks().filter(|task| progress::is_current(&cluster.state, task));
    assert_eq!(shown.count(), 1);
}

#[test]
fn only_restarts_within_the_window_count() {
    for (apart, survives) in [(11_000, true), (4000, false)] {
        let mut cluster = Cluster::new(1);
        cluster.up(web("ok", 1, policy(json!({"max_attempts": 2, "window": "20s"}))));
        for _ in 0..3 {
            cluster.end(cluster.ids("web")[0], TaskState::Failed);
            cluster.run(apart);
        }
        assert_eq!(cluster.summary("web").ready == 1, survives, "{apart}");
    }
}

#[test]
fn restarts_that_a_node_made_alone_count_and_stops_by_down_do_not() {
    let mut cluster = Cluster::new(1);
    cluster.up(web("ok", 1, policy(json!({"max_attempts": 2, "delay": "5s"}))));
    for _ in 0..4 {
        cluster.end(cluster.ids("web")[0], TaskState::Shutdown);
        assert_eq!(cluster.tasks("web")[0].desired, DesiredState::Running);
    }
    let failed = TaskStatus { restarts_in_place: 2, ..status(TaskState::Failed, cluster.now) };
    cluster.report(cluster.ids("web")[0], failed);
    assert_eq!(cluster.ids("web"), []);
}

#[test]
fn a_rejected_task_is_never_retried_in_a_tight_loop() {
    let mut cluster = Cluster::new(1);
    cluster.up(web("missing", 1, policy(json!({"delay": "0s"}))));
    assert_eq!(tasks_made(&cluster), 11);
}

#[test]
fn a_deploy_fails_promptly_with_the_task_to_blame() {
    for (image, within, says) in [
        ("missing", 100, "failed: web.1 could not start: no such image"),
        (
            "crash",
            7000,
            "failed: web.1 keeps crashing (8 times in a row); the last time it exited with code 1",
        ),
        (
            "exit",
            7000,
            "failed: web.1 keeps ending (8 times in a row); the last time it exited with code 0. \
             If it is to run once, give it `restart: on-failure`",
        ),
    ] {
        let mut cluster = Cluster::new(1);
        cluster.deploy(web(image, 1, json!({})));
        let Verdict::Failed { task, .. } = cluster.wait("web") else { panic!("{image}") };
        assert!(cluster.state.task(task.unwrap()).unwrap().has_ended());
        assert_eq!(cluster.says("web"), says);
        assert!(cluster.elapsed() <= Span::from_millis(within), "{image}");
    }
}

#[test]
fn crashing_while_a_database_comes_up_is_no_failure() {
    let mut cluster = Cluster::new(1);
    for image in ["ok:1", "ok:2"] {
        cluster.deploy(web(image, 1, json!({})));
        for _ in 0..4 {
            cluster.run(100);
            crash(&mut cluster);
            assert!(cluster.says("web").starts_with("converging"), "{}", cluster.says("web"));
        }
        assert_eq!(cluster.wait("web"), Verdict::Done);
    }
}

#[test]
fn a_task_that_exits_zero_and_is_not_restarted_has_succeeded() {
    let mut cluster = Cluster::new(1);
    for image in ["exit:1", "exit:2"] {
        cluster.deploy(web(image, 2, policy(json!({"condition": "on-failure"}))));
        assert_eq!((cluster.wait("web"), cluster.summary("web").finished), (Verdict::Done, 2));
    }
    cluster.up(web("exit:2", 2, policy(json!({"condition": "on-failure"}))));
    assert_eq!(tasks_made(&cluster), 4);
}

#[test]
fn earlier_failures_do_not_count_and_deploying_again_retries() {
    let spec = web("ok", 1, policy(json!({"condition": "none"})));
    let mut cluster = Cluster::new(1);
    cluster.deploy(spec.clone());
    cluster.end(cluster.ids("web")[0], TaskState::Rejected);
    assert!(matches!(cluster.wait("web"), Verdict::Failed { .. }));
    cluster.deploy(spec);
    assert_eq!((cluster.wait("web"), cluster.summary("web").ready), (Verdict::Done, 1));

    cluster.up(web("crash", 1, json!({})));
    cluster.deploy(web("ok", 1, json!({})));
    assert_eq!(cluster.wait("web"), Verdict::Done);
}

#[test]
fn a_report_must_be_news_from_the_tasks_own_node() {
    let mut cluster = Cluster::new(2);
    cluster.up(web("ok", 1, json!({})));
    let (task, sequence) = (cluster.tasks("web")[0].clone(), cluster.state.sequence());
    for (from, status) in [
        (node(2), status(TaskState::Failed, cluster.now)),
        (node(1), status(TaskState::Preparing, cluster.now)),
        (node(1), task.status.clone()),
    ] {
        cluster.pass(|pass| pass.reports(from, vec![TaskReport { task: task.id, status }]));
    }
    assert_eq!(cluster.state.sequence(), sequence);

    let message = Some("€".repeat(1000));
    cluster.report(
        task.id,
        TaskStatus { message, ready: true, ..status(TaskState::Failed, cluster.now) },
    );
    cluster.end(task.id, TaskState::Orphaned);
    let stored = &cluster.state.task(task.id).unwrap().status;
    let seen = (stored.state, stored.ready, stored.message.as_ref().unwrap().len());
    assert_eq!(seen, (TaskState::Failed, false, STATUS_TEXT_BYTES_MAX - 1));
}

#[test]
fn a_clock_that_is_set_back_stretches_no_wait() {
    let spec = web("ok", 2, policy(json!({"delay": "5s"})));
    let mut cluster = Cluster::new(1);
    cluster.up(spec.clone());
    cluster.end(cluster.ids("web")[0], TaskState::Failed);
    cluster.now = cluster.now.before(Span::from_secs(3600));
    cluster.pass(|pass| pass.wake_all());
    cluster.deploy(spec);
    assert_eq!(cluster.wait("web"), Verdict::Done);
}
