//! What follows the loss of the agent, the machine or the manager.

use muster_model::spec::{Mode, RestartCondition, RestartPolicy};

use super::*;

const A_WHILE: Span = Span::from_secs(4);

fn alive() -> Found {
    Found::Running(PROCESS, ImageDefaults::default())
}

#[test]
fn an_adopted_task_stays_ready_and_is_not_reported() {
    for spec in [TaskSpec::default(), with_health_check()] {
        let mut rig = Rig::running(spec.clone());
        if spec.health.test.is_some() {
            rig.check(Ok(()));
        }
        rig.pass(A_WHILE);
        rig.reports.clear();
        rig.crash([(A, alive())]);
        rig.assign();
        rig.pass(A_WHILE);
        assert_eq!((rig.steps(A), rig.reports.len()), (vec![Step::Watch], 0));
        assert!(rig.machine.has_caught_up());
        let serves = |view: &Arc<Assignment>| {
            view.endpoints[&SERVICE].backends[&A].role == BackendRole::Serving
        };
        assert!(!rig.applied.is_empty() && rig.applied.iter().all(serves));
    }
}

#[test]
fn a_crash_right_after_a_task_turned_ready_causes_no_flap() {
    for spec in [TaskSpec::default(), with_health_check()] {
        let mut rig = Rig::running(spec.clone());
        if spec.health.test.is_some() {
            rig.check(Ok(()));
        }
        let status = rig.status(A).clone();
        rig.reports.clear();
        rig.crash([(A, alive())]);
        rig.assign();
        assert!(status.ready);
        assert_eq!(rig.reports.concat(), [TaskReport { task: A, status }]);
    }
}

#[test]
fn what_happened_while_the_agent_was_away_is_reported() {
    let stopped = Exited { stopped: true, ..exited(Exit::SUCCESS) };
    for (found, state) in [
        (Some(Found::Exited(exited(Exit::SUCCESS))), TaskState::Complete),
        (Some(Found::Exited(exited(Exit::Code(1)))), TaskState::Failed),
        (Some(Found::Exited(stopped)), TaskState::Shutdown),
        (Some(Found::NeverStarted), TaskState::Failed),
        (None, TaskState::Failed),
    ] {
        let mut rig = Rig::running(TaskSpec::default());
        rig.disk = None;
        rig.crash(found.map(|found| (A, found)));
        assert!(!rig.machine.has_caught_up());
        rig.want(A, DesiredState::Running);
        assert!(!rig.machine.has_caught_up(), "the leader still takes it to be running");
        rig.release(A);
        assert_eq!((rig.status(A).state, rig.machine.has_caught_up()), (state, true));
    }
}

#[test]
fn a_task_that_had_not_started_is_prepared_again() {
    let mut rig = Rig::new(TaskSpec::default());
    rig.want(A, DesiredState::Running);
    rig.pass(A_WHILE);
    rig.crash([(A, Found::NeverStarted)]);
    rig.pass(A_WHILE);
    assert_eq!(rig.steps(A), [], "only a manager's word starts a new task");
    rig.assign();
    rig.start(A);
}

#[test]
fn leftovers_are_removed_only_on_a_managers_word() {
    let [kept, stray, dead] = [3, 4, 5].map(TaskId::from_bits);
    let ended = || Found::Exited(exited(Exit::SUCCESS));
    let mut rig = Rig::running(TaskSpec::default());
    rig.pass(A_WHILE);
    rig.crash([(A, alive()), (kept, ended()), (stray, alive()), (dead, ended())]);
    rig.pass(A_WHILE);
    assert_eq!(mem::take(&mut rig.steps), [(A, Step::Watch)]);

    rig.assignment.ended.insert(kept);
    rig.assign();
    assert_eq!(rig.steps(stray), [Step::Watch, STOP]);
    rig.exit(stray, exited(Exit::SUCCESS));
    rig.release(kept);
    rig.release(dead);
    assert_eq!(rig.steps, [(stray, Step::Remove), (dead, Step::Remove)]);
}

#[test]
fn the_generation_survives_a_restart() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.pass(A_WHILE);
    rig.crash([(A, alive())]);
    rig.send(Input::Assigned(Arc::default()));
    assert!(rig.steps.is_empty() && rig.applied.is_empty());
}

#[test]
fn an_end_is_saved_before_it_is_released_or_reported_and_is_final() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.holds = |effect| matches!(effect, Effect::Save(_));
    rig.tell(A, Event::Exited(exited(Exit::Code(1))));
    rig.pass(A_WHILE);
    assert_eq!((rig.steps(A), rig.status(A).state), (vec![], TaskState::Running));
    rig.let_go();
    rig.release(A);
    assert_eq!(rig.status(A).state, TaskState::Failed);

    rig.crash([(A, Found::Exited(exited(Exit::Code(1))))]);
    rig.pass(A_WHILE);
    rig.release(A);
    rig.pass(Span::from_secs(3600));
    assert_eq!(rig.steps(A), []);
}

#[test]
fn with_no_manager_a_task_is_restarted_in_place_and_the_count_reported() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.lose_manager();
    rig.reports.clear();
    for pause in [0, 100, 200, 400] {
        let died = rig.now.tick;
        rig.exit(A, exited(Exit::Code(1)));
        assert_eq!(rig.role(A), BackendRole::NotReady);
        while rig.steps.is_empty() {
            rig.wake();
        }
        assert_eq!(rig.now.tick.since(died), Span::from_millis(pause));
        rig.start(A);
        assert_eq!(rig.role(A), BackendRole::Serving);
    }
    rig.assign();
    let [TaskReport { status, .. }] = &rig.reports.concat()[..] else { panic!("not one report") };
    assert_eq!(
        (status.state, status.ready, status.restarts_in_place),
        (TaskState::Running, true, 4)
    );
}

#[test]
fn an_election_leaves_a_restart_to_the_next_leader_and_a_longer_absence_does_not() {
    for manager_returns in [true, false] {
        let mut rig = Rig::running(TaskSpec::default());
        rig.send(Input::Disconnected);
        rig.exit(A, exited(Exit::Code(1)));
        rig.pass(Span::from_secs(2));
        assert_eq!(rig.steps(A), []);
        if manager_returns {
            rig.assign();
            rig.release(A);
        } else {
            rig.pass(Span::from_secs(1));
            rig.start(A);
            rig.assign();
        }
        let status = rig.status(A);
        let expected =
            if manager_returns { (TaskState::Failed, 0) } else { (TaskState::Running, 1) };
        assert_eq!((status.state, status.restarts_in_place), expected);
    }
}

#[test]
fn restarts_in_place_follow_the_policy() {
    use RestartCondition::{Any, None as Never, OnFailure};
    const TRIES: u32 = 5;
    let minute = Some(Span::from_secs(60));
    let (service, job) = (Mode::default(), Mode::GlobalJob);
    for (mode, condition, max_attempts, window, code, restarts) in [
        (service, Any, None, None, 0, TRIES),
        (service, OnFailure, None, None, 1, TRIES),
        (service, OnFailure, None, None, 0, 0),
        (service, Never, None, None, 1, 0),
        (service, Any, Some(0), None, 1, TRIES),
        (service, Any, Some(2), Some(Span::ZERO), 1, 2),
        (service, Any, Some(2), None, 1, 2),
        (service, Any, Some(2), minute, 1, TRIES),
        (job, Any, None, None, 0, 0),
    ] {
        let restart = RestartPolicy { condition, max_attempts, window, delay: minute };
        let spec =
            ServiceSpec::new("web".parse().unwrap(), TaskSpec { restart, ..Default::default() });
        let mut rig = Rig::of(ServiceSpec { mode, ..spec });
        rig.launch(A);
        rig.lose_manager();
        for _ in 0..TRIES {
            rig.pass(Span::from_secs(1));
            rig.exit(A, exited(Exit::Code(code)));
            rig.pass(Span::from_secs(59));
            assert_eq!(rig.steps(A), []);
            rig.pass(Span::from_secs(1));
            if rig.steps.is_empty() {
                break;
            }
            rig.start(A);
        }
        rig.assign();
        let status = rig.status(A);
        assert_eq!(
            (status.restarts_in_place, status.state.has_ended()),
            (restarts, restarts < TRIES)
        );
    }
}

#[test]
fn a_returning_manager_takes_over_a_restart_that_is_still_to_come() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.lose_manager();
    rig.exit(A, exited(Exit::Code(1)));
    rig.steps(A);
    rig.tell(A, Event::Prepared(Err("a secret is missing".to_owned())));
    rig.release(A);
    rig.assign();
    rig.release(A);
    assert_eq!((rig.status(A).state, rig.message(A)), (TaskState::Failed, "a secret is missing"));
}

#[test]
fn after_a_reboot_with_no_manager_what_ran_runs_again() {
    let mut rig = Rig::running(TaskSpec::default());
    rig.pass(A_WHILE);
    rig.crash([]);
    rig.pass(A_WHILE);
    rig.release(A);
    rig.start(A);
    assert_eq!(rig.role(A), BackendRole::Serving);
}

#[test]
fn a_check_of_the_earlier_process_says_nothing_of_the_one_in_its_place() {
    let mut rig = Rig::running(with_health_check());
    rig.lose_manager();
    rig.pass(A_WHILE);
    let [Step::Check { errand, .. }] = rig.steps(A)[..] else { panic!("no check") };
    rig.exit(A, exited(Exit::Code(1)));
    rig.start(A);
    rig.pass(A_WHILE);
    rig.tell(A, Event::Checked(errand, Ok(())));
    assert_eq!(rig.role(A), BackendRole::NotReady);
}
