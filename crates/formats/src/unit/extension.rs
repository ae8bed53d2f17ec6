//! The `[X-Muster]` section: readiness, rollouts and secrets.
//!
//! Invariant: unless the section says otherwise, an update that fails or stalls is rolled back.

use std::{fmt::Display, str::FromStr};

use muster_model::{
    name::ContentName,
    spec::{FailureAction, FileGrant, Mode, Probe, Readiness, ServiceSpec},
    time::Span,
};

use super::{Remarks, Unit};
use crate::{
    probe,
    report::{Problem, problem},
};

const SECTION: &str = "X-Muster";

const KEYS: [&str; 16] = [
    "State",
    "ReadinessHTTP",
    "ReadinessTCP",
    "ReadinessExec",
    "ReadinessInterval",
    "ReadinessTimeout",
    "RolloutMonitor",
    "RolloutDeadline",
    "RolloutOnFailure",
    "RolloutParallelism",
    "RolloutDelay",
    "RolloutMinHealthy",
    "RolloutCanary",
    "Secret",
    "LostAfter",
    "Sticky",
];

/// They count a unit's nodes.
const GLOBAL_KEYS: [&str; 4] =
    ["RolloutParallelism", "RolloutDelay", "RolloutMinHealthy", "RolloutCanary"];

/// Leaves time for a unit that pulls an image before it starts, and for `deploy` to see the
/// rollback before its own wait ends.
const DEADLINE_DEFAULT: Span = Span::from_secs(5 * 60);

#[derive(Default)]
struct Check {
    probe: Option<Probe>,
    interval: Option<Span>,
    timeout: Option<Span>,
}

pub(super) fn read(unit: &Unit, spec: &mut ServiceSpec, remarks: &mut Remarks) {
    spec.update.failure_action = FailureAction::Rollback;
    spec.rollout.deadline = Some(DEADLINE_DEFAULT);
    let mut check = Check::default();
    for (option, line) in unit.section(SECTION) {
        // As in systemd's sections, and unlike in fleet's, `%%` is a percent sign.
        let parts: Vec<_> = option.value.split("%%").map(|part| unit.expand(part)).collect();
        let (key, value) = (option.name.as_str(), parts.join("%"));
        if let Err(problem) = set(spec, &mut check, key, &value) {
            remarks.error(line, problem);
        }
    }
    let Check { probe, interval, timeout } = check;
    if probe.is_none() && interval.or(timeout).is_some() {
        let timing = unit.section(SECTION).find(|(option, _)| option.name.starts_with("Readiness"));
        let problem = problem("there is no readiness check for this to time")
            .help("add ReadinessHTTP, ReadinessTCP or ReadinessExec");
        remarks.error(timing.and_then(|(_, line)| line), problem);
    }
    spec.task.readiness = probe.map(|probe| Readiness { probe, interval, timeout });
    spec.rollback.parallelism = spec.update.parallelism;
}

fn set(spec: &mut ServiceSpec, check: &mut Check, key: &str, value: &str) -> Result<(), Problem> {
    match key {
        _ if GLOBAL_KEYS.contains(&key) && spec.mode != Mode::Global => {
            let problem = problem(format!("{key} is for a global unit"));
            return Err(problem.help("a template's instances are replaced one at a time"));
        }
        "State" => spec.target = parsed(value)?,
        "ReadinessHTTP" | "ReadinessTCP" | "ReadinessExec" if check.probe.is_some() => {
            return Err(problem("a unit has one readiness check").help("drop one of the two"));
        }
        "ReadinessHTTP" => check.probe = Some(probe::http(value)?),
        "ReadinessTCP" => check.probe = Some(Probe::Tcp(number(value, "a port")?)),
        "ReadinessExec" if value.is_empty() => return Err(problem("the command is empty")),
        "ReadinessExec" => {
            check.probe = Some(Probe::Exec(["/bin/sh", "-c", value].map(String::from).into()));
        }
        "ReadinessInterval" => check.interval = Some(span(value)?),
        "ReadinessTimeout" => check.timeout = Some(span(value)?),
        "RolloutMonitor" => spec.update.monitor = Some(span(value)?),
        "RolloutDeadline" => spec.rollout.deadline = Some(span(value)?),
        "RolloutOnFailure" => {
            spec.update.failure_action = match value {
                "rollback" => FailureAction::Rollback,
                "pause" => FailureAction::Pause,
                _ => return Err(problem(format!("{value:?} is neither rollback nor pause"))),
            };
        }
        "RolloutParallelism" => spec.update.parallelism = Some(number(value, "a count")?),
        "RolloutDelay" => spec.update.delay = span(value)?,
        "RolloutMinHealthy" => spec.rollout.min_healthy = Some(number(value, "a count")?),
        "RolloutCanary" => spec.rollout.canary = Some(number(value, "a count")?),
        "Secret" => {
            let (source, target) = value.split_once(':').unwrap_or((value, value));
            let (source, target) = (parsed(source)?, parsed::<ContentName>(target)?.to_string());
            spec.task.secrets.push(FileGrant { source, target, uid: 0, gid: 0, mode: 0o400 });
        }
        "LostAfter" => spec.task.placement.lost_after = Some(span(value)?),
        "Sticky" => spec.task.placement.sticky = Some(boolean(value)?),
        _ => return Err(problem(format!("[{SECTION}] has no key `{key}`")).suggest(key, KEYS)),
    }
    Ok(())
}

fn parsed<T: FromStr<Err: Display>>(value: &str) -> Result<T, Problem> {
    value.parse().map_err(|error: T::Err| problem(error.to_string()))
}

fn number<T: FromStr>(value: &str, what: &str) -> Result<T, Problem> {
    value.parse().map_err(|_| problem(format!("{value:?} is not {what}")))
}

/// Also as systemd writes it: `2min 30s`, or a number of seconds.
fn span(value: &str) -> Result<Span, Problem> {
    let mut short = String::new();
    for run in value.as_bytes().chunk_by(|a, b| a.is_ascii_alphabetic() == b.is_ascii_alphabetic())
    {
        short += match &*String::from_utf8_lossy(run) {
            "usec" => "us",
            "msec" => "ms",
            "sec" | "second" | "seconds" => "s",
            "min" | "minute" | "minutes" => "m",
            "hr" | "hour" | "hours" => "h",
            "day" | "days" => "d",
            "week" | "weeks" => "w",
            other => other,
        };
    }
    short.extend(short.ends_with(|c: char| c.is_ascii_digit()).then_some('s'));
    short.parse().or_else(|_| parsed(value))
}

/// In systemd's words.
fn boolean(value: &str) -> Result<bool, Problem> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(problem(format!("{value:?} is neither true nor false"))),
    }
}
