//! The record of one run: every client operation, every fault and every violation, by one clock.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use crate::history::{Access, Operation, Outcome};

/// One broken invariant can show at every look. The first few say all that there is to say.
const VIOLATIONS_MAX: usize = 20;

pub struct Journal {
    began: Instant,
    operations: Mutex<Vec<Operation>>,
    notes: Mutex<Vec<(Duration, String)>>,
    violations: Mutex<Vec<String>>,
}

impl Journal {
    pub fn begin() -> Self {
        // Nodes log by the wall clock.
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() % 86_400.0;
        let (hours, minutes) = ((today / 3600.0).floor(), (today % 3600.0 / 60.0).floor());
        let start = format!("it is {hours:02}:{minutes:02}:{:06.3} UTC", today % 60.0);
        Self {
            began: Instant::now(),
            operations: Mutex::default(),
            notes: Mutex::new(vec![(Duration::ZERO, start)]),
            violations: Mutex::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn record(&self, operation: Operation) {
        self.operations.lock().unwrap().push(operation);
    }

    pub fn note(&self, text: impl Into<String>) {
        self.notes.lock().unwrap().push((self.now(), text.into()));
    }

    pub fn violation(&self, text: impl Into<String>) {
        let (text, mut violations) = (text.into(), self.violations.lock().unwrap());
        if violations.len() < VIOLATIONS_MAX && !violations.contains(&text) {
            self.note(format!("VIOLATION {text}"));
            violations.push(text);
        }
    }

    pub fn operations(&self) -> Vec<Operation> {
        self.operations.lock().unwrap().clone()
    }

    /// Whether one that began after `time` has been acknowledged.
    pub fn has_write_since(&self, time: Duration) -> bool {
        let is_write = |it: &Operation| !matches!(it.access, Access::Read(_));
        let operations = self.operations.lock().unwrap();
        operations.iter().any(|it| it.began > time && it.outcome == Outcome::Done && is_write(it))
    }

    pub fn violations(&self) -> Vec<String> {
        self.violations.lock().unwrap().clone()
    }

    /// All of it in the order of time. The lines that are no operation start with `#`.
    pub fn text(&self) -> String {
        let mut lines =
            Vec::from_iter(self.operations().iter().map(|it| (it.began, it.to_string())));
        for (at, note) in self.notes.lock().unwrap().iter() {
            lines.push((*at, format!("# {:.3} {note}", at.as_secs_f64())));
        }
        lines.sort();
        lines.into_iter().map(|(_, line)| line + "\n").collect()
    }
}
