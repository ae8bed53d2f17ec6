//! Starting, stopping and reporting while a manager is there.

use muster_model::{limits::STATUS_TEXT_BYTES_MAX, spec::Hook};

use super::*;

fn prepared() -> Event {
    Event::Prepared(Ok(ImageDefaults::default()))
}

fn hooks() -> Vec<Hook> {
    vec![Hook { command: vec!["hook".to_owned()], ..Hook::default() }]
}

#[test]
fn a_task_starts_and_turns_ready_only_with_the_network_in_force() {
    let mut rig = Rig::new(TaskSpec::default());
    rig.hold_network();
    rig.want(A, DesiredState::Running);
    rig.steps(A);
    rig.tell(A, prepared());
    assert_eq!(rig.steps(A), []);
    rig.let_go();
    assert_eq!(rig.role(A), BackendRole::NotReady);
    assert!(matches!(rig.steps(A)[..], [Step::Start(_)]));

    rig.hold_network();
    rig.tell(A, Event::Started(Ok(PROCESS)));
    let status = rig.status(A);
    assert_eq!((status.state, status.pid, status.ready), (TaskState::Running, Some(7), false));
    rig.let_go();
    assert_eq!(rig.role(A), BackendRole::Serving);
    assert!(rig.status(A).ready && !rig.status(A).checked);
}

#[test]
fn a_settled_node_has_no_deadline() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.pass(Span::from_secs(2));
    assert_eq!(rig.machine.next_deadline(), None);
    assert_eq!(rig.machine.unsaved(), None);
}

#[test]
fn a_task_desired_ready_is_prepared_and_held() {
    let mut rig = Rig::new(TaskSpec::default());
    rig.want(A, DesiredState::Ready);
    rig.steps(A);
    rig.tell(A, prepared());
    rig.pass(Span::from_secs(60));
    assert_eq!((rig.status(A).state, rig.steps(A)), (TaskState::Ready, vec![]));
    rig.want(A, DesiredState::Running);
    assert!(matches!(rig.steps(A)[..], [Step::Start(_)]));
}

#[test]
fn a_task_gets_its_signal_only_after_it_has_left_balancing() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.hold_network();
    rig.want(A, DesiredState::Shutdown);
    assert_eq!(rig.steps(A), []);
    rig.let_go();
    assert_eq!((rig.role(A), rig.steps(A)), (BackendRole::Standby, vec![STOP]));

    rig.pass(Span::from_secs(15));
    assert_eq!(rig.steps(A), [Step::Stop { signal: Signal::TERM, grace: Span::ZERO }]);
    rig.exit(A, exited(Exit::Code(143)));
    assert_eq!((rig.status(A).state, rig.message(A)), (TaskState::Shutdown, ""));
}

#[test]
fn an_end_has_the_state_and_words_of_its_cause() {
    let gone = Exited { exit: None, ..exited(Exit::SUCCESS) };
    for (end, state, message) in [
        (exited(Exit::SUCCESS), TaskState::Complete, ""),
        (exited(Exit::Code(3)), TaskState::Failed, "exited with code 3"),
        (exited(Exit::OutOfMemory), TaskState::Failed, "ran out of memory"),
        (Exited { stopped: true, ..gone }, TaskState::Shutdown, "stopped by `muster down`"),
        (gone, TaskState::Failed, "its process is gone"),
    ] {
        let mut rig = Rig::running(TaskSpec::default());
        rig.exit(A, end);
        let status = rig.status(A);
        assert_eq!((status.state, status.exit, status.since), (state, end.exit, end.at));
        assert!(!status.ready && status.pid.is_none() && rig.message(A).starts_with(message));
        assert_eq!(rig.role(A), BackendRole::Standby);
    }
}

#[test]
fn an_error_before_the_start_rejects_the_task() {
    let failure = || "no such thing".to_owned();
    for inputs in [
        vec![Input::Task(A, Event::Prepared(Err(failure())))],
        vec![Input::Task(A, prepared()), Input::NetworkApplied(Err(failure()))],
        vec![
            Input::Task(A, prepared()),
            Input::NetworkApplied(Ok(())),
            Input::Task(A, Event::Started(Err(failure()))),
        ],
    ] {
        let mut rig = Rig::new(TaskSpec::default());
        rig.hold_network();
        rig.want(A, DesiredState::Running);
        inputs.into_iter().for_each(|input| rig.send(input));
        rig.let_go();
        assert_eq!(rig.steps(A).last(), Some(&Step::Release));
        rig.tell(A, Event::Released);
        assert_eq!((rig.status(A).state, rig.message(A)), (TaskState::Rejected, "no such thing"));
    }
}

#[test]
fn a_failed_apply_holds_back_readiness_and_is_tried_again() {
    let mut rig = Rig::new(TaskSpec::default());
    rig.want(A, DesiredState::Running);
    rig.tell(A, prepared());
    rig.hold_network();
    rig.tell(A, Event::Started(Ok(PROCESS)));
    rig.held.clear();
    rig.let_go();
    rig.send(Input::NetworkApplied(Err("rules refused".to_owned())));
    assert_eq!((rig.status(A).ready, rig.message(A)), (false, "rules refused"));
    rig.pass(Span::from_secs(3));
    assert_eq!((rig.status(A).ready, rig.message(A)), (true, ""));
}

#[test]
fn a_pull_is_reported_sparingly_and_cancelled_with_its_task() {
    let mut rig = Rig::new(TaskSpec::default());
    rig.want(A, DesiredState::Running);
    rig.steps(A);
    for percent in 0..100 {
        rig.tell(A, Event::Progress(format!("{percent}%")));
        rig.pass(Span::from_millis(10));
    }
    assert_eq!((rig.reports.len(), rig.message(A)), (2, "99%"));

    rig.want(A, DesiredState::Shutdown);
    assert_eq!(rig.steps(A), [Step::Cancel]);
    rig.tell(A, Event::Prepared(Err("cancelled".to_owned())));
    rig.release(A);
    assert_eq!((rig.status(A).state, rig.message(A)), (TaskState::Shutdown, ""));
}

#[test]
fn a_start_that_could_not_be_cancelled_is_stopped_and_never_ready() {
    let mut rig = Rig::new(TaskSpec::default());
    rig.want(A, DesiredState::Running);
    rig.tell(A, prepared());
    rig.steps(A);
    rig.want(A, DesiredState::Remove);
    rig.tell(A, Event::Started(Ok(PROCESS)));
    assert_eq!(rig.steps(A), [Step::Cancel, Step::Watch, STOP]);
    assert!(rig.reports.iter().flatten().all(|report| !report.status.ready));
}

#[test]
fn logs_stay_until_the_task_leaves_the_history() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.exit(A, exited(Exit::SUCCESS));
    rig.assignment.tasks.remove(&A);
    rig.assignment.ended.insert(A);
    rig.assign();
    assert!(rig.steps.is_empty() && rig.machine.tasks.is_empty());
    rig.assignment.ended.remove(&A);
    rig.assign();
    assert_eq!(rig.steps(A), [Step::Remove]);
}

#[test]
fn only_a_newer_assignment_removes_a_task() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.send(Input::Assigned(Arc::default()));
    rig.send(Input::Disconnected);
    rig.pass(Span::from_secs(3600));
    assert_eq!((rig.steps(A), rig.role(A)), (vec![], BackendRole::Serving));

    let reports = rig.reports.len();
    rig.assignment.tasks.remove(&A);
    rig.assign();
    assert_eq!(rig.steps(A), [STOP]);
    rig.exit(A, exited(Exit::SUCCESS));
    assert_eq!((rig.steps(A), rig.reports.len()), (vec![Step::Remove], reports));
}

#[test]
fn a_burst_of_starts_shares_applies_and_reports() {
    let mut rig = Rig::new(TaskSpec::default());
    let ids: Vec<_> = (1..=100).map(TaskId::from_bits).collect();
    for id in &ids {
        rig.want(*id, DesiredState::Running);
        rig.tell(*id, prepared());
    }
    rig.applied.clear();
    for id in &ids {
        rig.pass(Span::from_millis(10));
        rig.tell(*id, Event::Started(Ok(PROCESS)));
    }
    assert!(ids.iter().all(|id| rig.status(*id).ready), "the last must not wait for a timer");
    assert!(rig.applied.len() <= 6 && rig.reports.len() <= 8);
}

#[test]
fn the_newest_status_is_sent_until_it_is_stored() {
    let mut rig = Rig::new(TaskSpec::default());
    rig.holds = |effect| matches!(effect, Effect::Report(_));
    rig.launch(A);
    rig.launch(B);
    rig.exit(B, exited(Exit::Code(1)));
    assert_eq!(mem::take(&mut rig.held).len(), 1);
    rig.send(Input::Disconnected);
    rig.let_go();
    rig.assign();
    let states: Vec<_> = rig.reports.concat().iter().map(|r| (r.task, r.status.state)).collect();
    assert_eq!(states, [(A, TaskState::Running), (B, TaskState::Failed)]);
}

#[test]
fn a_restored_cluster_hears_every_status_again() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.reports.clear();
    rig.assignment.generation = Generation { epoch: 1, sequence: 0 };
    rig.assign();
    assert!(rig.status(A).ready);
}

#[test]
fn a_hung_release_does_not_hide_the_end() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.tell(A, Event::Exited(exited(Exit::Code(1))));
    assert_eq!(rig.status(A).state, TaskState::Running);
    rig.pass(Span::from_millis(500));
    assert_eq!(rig.status(A).state, TaskState::Failed);
}

#[test]
fn post_start_hooks_come_before_readiness_and_their_failure_is_the_tasks() {
    for outcome in [Ok(()), Err("exited with code 1".to_owned())] {
        let mut spec = TaskSpec::default();
        spec.process.post_start = hooks();
        let mut rig = Rig::running(spec);
        let [Step::RunHooks { errand, .. }] = rig.steps(A)[..] else { panic!("no hooks") };
        assert!(!rig.status(A).ready);
        rig.tell(A, Event::HooksRan(errand, outcome.clone()));
        assert_eq!(rig.status(A).ready, outcome.is_ok());
        if outcome.is_err() {
            assert_eq!(rig.steps(A), [STOP]);
            rig.exit(A, exited(Exit::SUCCESS));
            assert_eq!(rig.status(A).state, TaskState::Failed);
            assert_eq!(rig.message(A), "its post_start hook exited with code 1");
        }
    }
}

#[test]
fn pre_stop_hooks_use_up_the_grace() {
    let mut spec = TaskSpec::default();
    spec.process.pre_stop = hooks();
    let mut rig = Rig::running(spec);
    rig.want(A, DesiredState::Shutdown);
    let [Step::RunHooks { errand, timeout, .. }] = rig.steps(A)[..] else { panic!("no hooks") };
    assert_eq!((timeout, rig.role(A)), (Span::from_secs(10), BackendRole::Standby));
    rig.pass(Span::from_secs(4));
    rig.tell(A, Event::HooksRan(errand, Err("failed".to_owned())));
    assert_eq!(rig.steps(A), [Step::Stop { signal: Signal::TERM, grace: Span::from_secs(6) }]);
}

#[test]
fn a_message_is_one_bounded_line() {
    assert_eq!(end::status_text("a\n\x1b[2J  b\r\n"), "a [2J b");
    let long = end::status_text(&"é".repeat(STATUS_TEXT_BYTES_MAX));
    assert!(long.len() <= STATUS_TEXT_BYTES_MAX && long.ends_with("é…"));
}
