//! Tasks that are units.

use muster_model::{
    spec::{Driver, Probe, Readiness},
    unit::{UnitFile, UnitState, UnitStatus},
};
use muster_systemd::{Health, Report};

use super::*;

fn rig(readiness: Option<Readiness>) -> Rig {
    let unit = Some(Arc::default());
    let task = TaskSpec { driver: Driver::Systemd, unit, readiness, ..TaskSpec::default() };
    Rig::of(ServiceSpec::new("web.service".parse().unwrap(), task))
}

fn launched(readiness: Option<Readiness>) -> Rig {
    let mut rig = rig(readiness);
    rig.launch(A);
    assert_eq!(rig.steps(A), [Step::Steer(UnitState::Launched), Step::Observe(None)]);
    rig
}

fn observed(health: Health, restarts: u32) -> Event {
    let status = UnitStatus {
        target: UnitState::Launched,
        load: "loaded".to_owned(),
        active: if matches!(health, Health::Up { .. }) { "active" } else { "failed" }.to_owned(),
        sub: String::new(),
        hash: UnitFile::default().hash(),
        restarts,
        failed: matches!(health, Health::Failed(_)),
        stopped: false,
    };
    Event::Observed(Some(Box::new(Report { status, pid: None, health })))
}

#[test]
fn no_unit_starts_while_another_is_being_prepared() {
    for other in [Ok(ImageDefaults::default()), Err("no such secret".to_owned())] {
        let mut rig = rig(None);
        [A, B].into_iter().for_each(|id| rig.want(id, DesiredState::Running));
        rig.steps.clear();
        rig.tell(A, Event::Prepared(Ok(ImageDefaults::default())));
        assert_eq!(rig.steps(A), []);
        rig.tell(B, Event::Prepared(other));
        assert!(matches!(rig.steps(A)[..], [Step::Start(_)]));
    }
}

#[test]
fn a_unit_that_keeps_crashing_is_never_ready_and_is_looked_at_once_a_second() {
    let mut rig = launched(None);
    rig.tell(A, observed(Health::Up { run: 0 }, 0));
    rig.pass(Span::from_millis(400));
    for run in 1..20 {
        rig.steps.clear();
        rig.tell(A, observed(Health::Up { run }, run as u32));
        rig.pass(Span::from_millis(999));
        assert_eq!(rig.steps(A), []);
        rig.pass(Span::from_secs(3));
        assert!(matches!(rig.steps(A)[..], [Step::Observe(Some(_))]));
    }
    assert!(rig.reports.iter().flatten().all(|report| !report.status.ready));
    rig.pass(Span::from_secs(2));
    assert!(rig.status(A).ready);
}

#[test]
fn a_failed_unit_keeps_its_task_with_or_without_a_manager_and_follows_its_target() {
    let mut rig = launched(None);
    rig.tell(A, observed(Health::Failed("it exited with code 1".to_owned()), 0));
    assert_eq!((rig.status(A).state, rig.status(A).ready), (TaskState::Running, false));
    assert_eq!(rig.message(A), "it exited with code 1");
    rig.lose_manager();
    rig.pass(Span::from_secs(600));
    assert!(matches!(rig.steps(A)[..], [Step::Observe(_)]));

    for target in [UnitState::Loaded, UnitState::Launched] {
        Arc::make_mut(&mut rig.assignment.tasks[&A]).target = target;
        rig.assign();
        assert_eq!(rig.steps(A), [Step::Steer(target)]);
    }
    rig.want(A, DesiredState::Shutdown);
    assert_eq!(rig.steps(A), [STOP]);
    rig.exit(A, Exited { exit: None, stopped: true, ..exited(Exit::SUCCESS) });
    assert_eq!((rig.status(A).state, &rig.status(A).unit), (TaskState::Shutdown, &None));
}

#[test]
fn each_run_has_to_pass_the_check_anew_and_a_unit_that_is_down_is_not_checked() {
    let mut rig =
        launched(Some(Readiness { probe: Probe::Tcp(80), interval: None, timeout: None }));
    for run in [1, 2] {
        rig.tell(A, observed(Health::Up { run }, 0));
        rig.steps.clear();
        rig.pass(Span::from_secs(1));
        rig.check(Err("is refused"));
        assert!(!rig.status(A).ready && rig.message(A).ends_with("check is refused"));
        rig.check(Ok(()));
        assert!(rig.status(A).ready && rig.status(A).checked);
    }
    rig.tell(A, observed(Health::Unsettled("it was stopped".to_owned()), 0));
    rig.pass(Span::from_secs(60));
    assert!(!rig.status(A).ready && matches!(rig.steps(A)[..], [Step::Observe(_)]));
}

#[test]
fn a_unit_stays_ready_for_a_new_agent_and_is_loaded_again_after_a_reboot() {
    let mut rig = launched(None);
    rig.tell(A, observed(Health::Up { run: 1 }, 0));
    rig.pass(Span::from_secs(5));
    rig.want(A, DesiredState::Running);
    let reports = rig.reports.len();
    rig.crash([(A, Found::Running(PROCESS, ImageDefaults::default()))]);
    rig.assign();
    rig.tell(A, observed(Health::Up { run: 1 }, 0));
    rig.pass(Span::from_secs(5));
    assert!(rig.status(A).ready && rig.reports.len() == reports);

    rig.crash([(A, Found::NeverStarted)]);
    rig.assign();
    assert!(!rig.status(A).ready && rig.status(A).unit.is_none());
    rig.start(A);
    rig.tell(A, observed(Health::Up { run: 1 }, 0));
    rig.pass(Span::from_secs(1));
    let status = rig.status(A);
    assert_eq!(
        (status.state, status.ready, status.restarts_in_place),
        (TaskState::Running, true, 1)
    );
}
