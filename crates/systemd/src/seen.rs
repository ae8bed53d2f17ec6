//! What systemd has said of one unit.
//!
//! Invariant: why a unit is at rest is noted as it happens. systemd forgets an inactive unit, and
//! answers a later question with defaults.

use serde::{Deserialize, Serialize};
use zbus::Variant;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Seen {
    /// Empty until systemd has been asked.
    pub load: String,
    pub load_error: String,
    pub active: String,
    pub sub: String,
    /// The file that it was read from, if any.
    pub fragment: String,
    pub result: String,
    pub pid: u32,
    pub restarts: u32,
    /// How its main process ended, as `waitid` tells: a `CLD_` code and a status.
    pub exit: (i32, i32),
    /// When it last became active, which tells one run from the next.
    pub run: u64,
    /// A service's `Type=`.
    pub kind: Option<String>,
    pub remains: bool,
    /// The units that it starts, as a socket or a timer does.
    pub triggers: Vec<String>,
    pub is_triggered: bool,
    /// The units that it is stopped with, by `Requires=`, `Requisite=`, `BindsTo=` and `PartOf=`.
    pub bound_to: [Vec<String>; 4],
    pub rest: Option<Rest>,
    job: u32,
    /// A job of ours, of which no signal may have come yet.
    awaited: Option<u32>,
    newest_finished: u32,
    condition_met: bool,
    condition_tested: u64,
}

/// Why a unit is not active, where it did not simply end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Rest {
    /// By hand, or along with a unit that it is bound to.
    Stopped,
    /// One of its conditions is not met.
    Skipped,
    NotStarted(String),
}

#[derive(Clone, Debug)]
pub(crate) enum Property {
    Load(String),
    LoadError(String),
    Active(String),
    Sub(String),
    Fragment(String),
    Result(String),
    Pid(u32),
    Restarts(u32),
    ExitCode(i32),
    ExitStatus(i32),
    Run(u64),
    Kind(String),
    Remains(bool),
    Triggers(Vec<String>),
    TriggeredBy(Vec<String>),
    Requires(Vec<String>),
    Requisite(Vec<String>),
    BindsTo(Vec<String>),
    PartOf(Vec<String>),
    Job(u32),
    ConditionMet(bool),
    ConditionTested(u64),
}

impl Property {
    /// `None` for one that does not matter here.
    pub fn read(name: &str, value: &Variant) -> Option<Self> {
        let text = |value: &Variant| match value {
            Variant::Str(text) => Some(text.as_str().to_owned()),
            _ => None,
        };
        let texts = || match value {
            Variant::Array(items) => items.iter().map(text).collect(),
            _ => None,
        };
        Some(match (name, value) {
            ("LoadState", _) => Self::Load(text(value)?),
            ("LoadError", Variant::Structure(it)) => Self::LoadError(text(it.fields().get(1)?)?),
            ("ActiveState", _) => Self::Active(text(value)?),
            ("SubState", _) => Self::Sub(text(value)?),
            ("FragmentPath", _) => Self::Fragment(text(value)?),
            ("Result", _) => Self::Result(text(value)?),
            ("MainPID", Variant::U32(pid)) => Self::Pid(*pid),
            ("NRestarts", Variant::U32(count)) => Self::Restarts(*count),
            ("ExecMainCode", Variant::I32(code)) => Self::ExitCode(*code),
            ("ExecMainStatus", Variant::I32(status)) => Self::ExitStatus(*status),
            ("ActiveEnterTimestampMonotonic", Variant::U64(at)) => Self::Run(*at),
            ("Type", _) => Self::Kind(text(value)?),
            ("RemainAfterExit", Variant::Bool(remains)) => Self::Remains(*remains),
            ("Triggers", _) => Self::Triggers(texts()?),
            ("TriggeredBy", _) => Self::TriggeredBy(texts()?),
            ("Requires", _) => Self::Requires(texts()?),
            ("Requisite", _) => Self::Requisite(texts()?),
            ("BindsTo", _) => Self::BindsTo(texts()?),
            ("PartOf", _) => Self::PartOf(texts()?),
            ("Job", Variant::Structure(job)) => match job.fields().first()? {
                Variant::U32(id) => Self::Job(*id),
                _ => return None,
            },
            ("ConditionResult", Variant::Bool(met)) => Self::ConditionMet(*met),
            ("ConditionTimestampMonotonic", Variant::U64(at)) => Self::ConditionTested(*at),
            _ => return None,
        })
    }
}

impl Seen {
    pub fn at_rest(rest: Option<Rest>) -> Self {
        Self { rest, ..Self::default() }
    }

    /// Takes in properties that changed together.
    pub fn update(&mut self, properties: impl IntoIterator<Item = Property>) {
        let (before, was_up, tested) = (self.active.clone(), self.is_up(), self.condition_tested);
        properties.into_iter().for_each(|property| self.set(property));
        if self.is_up() || (self.active == "activating" && before != "activating") {
            self.rest = None;
        } else if was_up && (self.job != 0 || self.ends_only_when_stopped()) {
            self.rest = Some(Rest::Stopped);
        } else if ![0, tested].contains(&self.condition_tested) && !self.condition_met {
            self.rest = Some(Rest::Skipped);
        }
    }

    /// Takes in all of its properties, which make up for any signal that was missed.
    pub fn replace(&mut self, properties: impl IntoIterator<Item = Property>) {
        self.awaited = None;
        self.update(properties);
    }

    pub fn await_job(&mut self, job: u32) {
        self.awaited = Some(job).filter(|job| *job > self.newest_finished);
    }

    pub fn finish_job(&mut self, job: u32, result: &str) {
        self.newest_finished = self.newest_finished.max(job);
        self.awaited.take_if(|awaited| *awaited == job);
        if self.active != "inactive" {
            return;
        }
        let not_started = |cause: &str| Some(Rest::NotStarted(cause.to_owned()));
        self.rest = match result {
            "done" | "skipped" => return,
            "canceled" => Some(Rest::Stopped),
            "dependency" => not_started("a unit that it requires did not start"),
            "assert" => not_started("one of its assertions is not met"),
            other => not_started(&format!("its start ended with result '{other}'")),
        };
    }

    pub fn has_job(&self) -> bool {
        self.job != 0 || self.awaited.is_some()
    }

    pub fn has_our_job(&self) -> bool {
        self.awaited.is_some()
    }

    pub fn is_up(&self) -> bool {
        matches!(self.active.as_str(), "active" | "reloading" | "refreshing")
    }

    pub fn is_down(&self) -> bool {
        matches!(self.active.as_str(), "inactive" | "failed")
    }

    /// On its way there, a service is for a moment `failed` or `inactive`, which newer releases of
    /// systemd mark with a sub-state such as `failed-before-auto-restart`.
    pub fn awaits_restart(&self) -> bool {
        self.sub.contains("auto-restart")
    }

    /// Whether it has no process whose exit would end it, and has not failed.
    pub fn ends_only_when_stopped(&self) -> bool {
        (self.kind.is_none() || self.remains) && ["", "success"].contains(&self.result.as_str())
    }

    /// Whether it is down, or on its way there, for want of the unit `other`.
    pub fn waits_for(&self, other: &str) -> bool {
        // Its stop may still be waiting for that of a third unit.
        let is_leaving = self.is_up() && self.has_job();
        (is_leaving || matches!(self.rest, Some(Rest::Stopped | Rest::NotStarted(_))))
            && self.bound_to.iter().flatten().any(|name| name == other)
    }

    fn set(&mut self, property: Property) {
        match property {
            Property::Load(it) => self.load = it,
            Property::LoadError(it) => self.load_error = it,
            Property::Active(it) => self.active = it,
            Property::Sub(it) => self.sub = it,
            Property::Fragment(it) => self.fragment = it,
            Property::Result(it) => self.result = it,
            Property::Pid(it) => self.pid = it,
            Property::Restarts(it) => self.restarts = it,
            Property::ExitCode(it) => self.exit.0 = it,
            Property::ExitStatus(it) => self.exit.1 = it,
            Property::Run(it) => self.run = it,
            Property::Kind(it) => self.kind = Some(it).filter(|it| SERVICE_TYPES.contains(&&**it)),
            Property::Remains(it) => self.remains = it,
            Property::Triggers(it) => self.triggers = it,
            Property::TriggeredBy(it) => self.is_triggered |= !it.is_empty(),
            Property::Requires(it) => self.bound_to[0] = it,
            Property::Requisite(it) => self.bound_to[1] = it,
            Property::BindsTo(it) => self.bound_to[2] = it,
            Property::PartOf(it) => self.bound_to[3] = it,
            Property::Job(it) => self.job = it,
            Property::ConditionMet(it) => self.condition_met = it,
            Property::ConditionTested(it) => self.condition_tested = it,
        }
    }
}

/// A mount has a `Type` too, which is that of its file system.
const SERVICE_TYPES: [&str; 8] =
    ["simple", "exec", "forking", "oneshot", "dbus", "notify", "notify-reload", "idle"];
