//! How a unit is doing, judged from what systemd has said of it.
//!
//! Invariant: a launched unit is well only while it is active, or once it has done all that it
//! was meant to.

use muster_model::{
    spec::Signal,
    task::Exit,
    unit::{UnitHash, UnitState, UnitStatus},
};

use crate::seen::{Rest, Seen};

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub status: UnitStatus,
    /// A service's main process.
    pub pid: Option<u32>,
    pub health: Health,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// Active. `run` is another number each time that it becomes so.
    Up {
        run: u64,
    },
    /// As it is meant to be, with nothing running that could be checked.
    Content,
    /// Neither well nor failed, for this reason.
    Unsettled(String),
    Failed(String),
}

impl Report {
    pub(crate) fn new(seen: &Seen, target: UnitState, hash: UnitHash) -> Self {
        let health = judge(seen, target);
        let status = UnitStatus {
            target,
            load: seen.load.clone(),
            active: seen.active.clone(),
            sub: seen.sub.clone(),
            hash,
            restarts: seen.restarts,
            failed: matches!(health, Health::Failed(_))
                && seen.active != "activating"
                && !seen.awaits_restart(),
            stopped: matches!(&health, Health::Unsettled(reason) if reason == STOPPED),
        };
        Self { status, pid: Some(seen.pid).filter(|pid| *pid != 0), health }
    }
}

fn judge(seen: &Seen, target: UnitState) -> Health {
    let unsettled = |reason: &str| Health::Unsettled(reason.to_owned());
    match (seen.active.as_str(), &seen.rest) {
        _ if seen.load != "loaded" => {
            Health::Failed(format!("systemd cannot load it ({}): {}", seen.load, seen.load_error))
        }
        _ if target != UnitState::Launched && seen.has_our_job() => unsettled("it is stopping"),
        _ if target != UnitState::Launched => Health::Content,
        _ if seen.is_up() => Health::Up { run: seen.run },
        _ if seen.awaits_restart() => {
            Health::Failed(format!("{}, and systemd starts it again", ending(seen)))
        }
        ("activating", _) => unsettled("it is starting"),
        _ if !seen.is_down() => unsettled("it is stopping"),
        _ if seen.has_job() => unsettled("it waits for the units that come before it"),
        (_, Some(Rest::Stopped)) => unsettled(STOPPED),
        (_, Some(Rest::Skipped)) => Health::Content,
        (_, Some(Rest::NotStarted(cause))) => Health::Failed(cause.clone()),
        ("failed", None) => Health::Failed(ending(seen)),
        (_, None) if seen.ends_only_when_stopped() => unsettled(STOPPED),
        (_, None) if seen.is_triggered || seen.kind.as_deref() == Some("oneshot") => {
            Health::Content
        }
        (_, None) => {
            Health::Failed("it has ended; give it Type=oneshot if it is meant to".to_owned())
        }
    }
}

const STOPPED: &str = "it was stopped on its node, by hand or with a unit that it is bound to";

fn ending(seen: &Seen) -> String {
    const EXITED: i32 = 1;
    const KILLED: i32 = 2;
    const DUMPED: i32 = 3;
    let exit = match seen.exit {
        (EXITED, code) => u8::try_from(code).ok().map(Exit::Code),
        (KILLED | DUMPED, signal) => Signal::from_number(signal).map(Exit::Signal),
        _ => None,
    };
    match (seen.result.as_str(), exit) {
        ("oom-kill", _) => format!("it {}", Exit::OutOfMemory),
        ("exit-code", Some(Exit::Code(203))) => "its program cannot be run (code 203)".to_owned(),
        ("success", Some(exit)) => format!("it {exit}"),
        // A main process that did no wrong leaves the blame to another of its commands.
        ("exit-code" | "signal" | "core-dump", Some(exit)) if exit != Exit::SUCCESS => {
            format!("it {exit}")
        }
        (result, _) => format!("it failed with result '{result}'"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seen::Property::{self, *};

    fn state(active: &str, sub: &str, job: u32) -> Vec<Property> {
        vec![Active(active.to_owned()), Sub(sub.to_owned()), Job(job)]
    }

    fn exit(result: &str, code: i32, status: i32) -> Vec<Property> {
        vec![Result(result.to_owned()), ExitCode(code), ExitStatus(status)]
    }

    fn running(kind: &str) -> Seen {
        let mut seen = Seen::default();
        seen.replace([Load("loaded".to_owned()), Kind(kind.to_owned()), Run(7)]);
        seen.update(state("active", "running", 0));
        seen
    }

    fn words(seen: &Seen) -> String {
        format!("{:?}", judge(seen, UnitState::Launched))
    }

    fn is_stopped(seen: &Seen) -> bool {
        Report::new(seen, UnitState::Launched, UnitHash::of(b"")).status.stopped
    }

    #[test]
    fn an_end_is_judged_by_what_brought_it_about() {
        let (dead, failed) = (state("inactive", "dead", 0), state("failed", "failed", 0));
        let (stop, again) =
            (state("deactivating", "stop", 9), state("activating", "auto-restart", 0));
        for (kind, signals, says) in [
            ("simple", vec![], "Up { run: 7 }"),
            ("simple", vec![exit("exit-code", 1, 3), failed.clone()], "Failed(\"it exited with"),
            ("simple", vec![exit("signal", 2, 9), again.clone()], "SIGKILL, and systemd starts"),
            ("simple", vec![exit("success", 1, 0), again], "Failed(\"it exited with code 0, and"),
            ("simple", vec![exit("success", 1, 0), dead.clone()], "Failed(\"it has ended"),
            ("simple", vec![stop.clone(), dead.clone()], "Unsettled(\"it was stopped"),
            ("simple", vec![stop, exit("exit-code", 1, 143), failed.clone()], "it was stopped"),
            ("oneshot", vec![exit("success", 1, 0), dead.clone()], "Content"),
            ("oneshot", vec![vec![Remains(true)], dead.clone()], "Unsettled(\"it was stopped"),
            ("tmpfs", vec![dead], "Unsettled(\"it was stopped"),
            ("tmpfs", vec![exit("timeout", 0, 0), failed], "with result 'timeout'"),
        ] {
            let mut seen = running(kind);
            signals.into_iter().for_each(|properties| seen.update(properties));
            assert!(words(&seen).contains(says), "{seen:?} is {}, not {says}", words(&seen));
            assert_eq!(is_stopped(&seen), says.contains("it was stopped"), "{seen:?}");
        }
    }

    #[test]
    fn a_unit_is_not_judged_before_its_job_has_finished_whichever_is_heard_first() {
        let mut seen = running("oneshot");
        seen.update(state("inactive", "dead", 0));
        seen.await_job(5);
        assert!(words(&seen).contains("waits") && !is_stopped(&seen));
        seen.finish_job(5, "done");
        assert_eq!(words(&seen), "Content");
        seen.finish_job(6, "dependency");
        seen.await_job(6);
        assert_eq!(words(&seen), "Failed(\"a unit that it requires did not start\")");
    }

    #[test]
    fn a_unit_that_is_down_on_its_way_to_a_restart_has_not_failed_for_good() {
        for (active, sub) in
            [("failed", "failed-before-auto-restart"), ("inactive", "dead-before-auto-restart")]
        {
            let mut seen = running("simple");
            seen.update(state(active, sub, 0));
            let report = Report::new(&seen, UnitState::Launched, UnitHash::of(b""));
            assert!(!report.status.failed && words(&seen).contains("starts it again"), "{sub}");
        }
    }

    #[test]
    fn a_skipped_unit_stays_so_when_systemd_has_forgotten_it() {
        let mut seen = running("simple");
        seen.update(state("inactive", "dead", 0));
        seen.update([ConditionMet(false), ConditionTested(4)]);
        seen.replace([ConditionMet(false), ConditionTested(0)]);
        assert_eq!(words(&seen), "Content");
    }
}
