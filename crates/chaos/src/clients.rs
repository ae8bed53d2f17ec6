//! Clients that use configs as registers, through the native API and Docker's.
//!
//! Invariant: an operation is timed from before its request until after its answer, and only an
//! answer that says what became of it counts as one.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use muster_lab::{Member, ask_api_within};
use rand::{RngExt, rngs::StdRng};
use serde_json::{Value, json};

use crate::history::{Access, Operation, Outcome};
use crate::journal::Journal;

/// The label that holds a register's value.
const VALUE: &str = "value";

/// Clients then move on to new keys. That keeps each search short, and leaves many last writes
/// that have to outlast all later faults.
const KEY_LIFE: Duration = Duration::from_secs(4);
const KEYS_AT_ONCE: u32 = 2;

static NEXT_VALUE: AtomicU64 = AtomicU64::new(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reads {
    Current,
    /// From a manager's own copy. It proves that the checker can fail.
    Stale,
}

pub struct Client<'a> {
    manager: String,
    socket: PathBuf,
    patience: Duration,
    reads: Reads,
    journal: &'a Journal,
}

impl<'a> Client<'a> {
    pub fn new(manager: &Member, patience: Duration, reads: Reads, journal: &'a Journal) -> Self {
        let (manager, socket) = (manager.name().to_owned(), manager.socket());
        Self { manager, socket, patience, reads, journal }
    }

    /// Makes one random use of a register.
    pub fn act(&self, dice: &mut StdRng) {
        let era = self.journal.now().as_secs() / KEY_LIFE.as_secs();
        let key = format!("register-{era}-{}", dice.random_range(0..KEYS_AT_ONCE));
        match dice.random_range(0..4) {
            0 => self.write(&key),
            1 => self.swap(&key),
            _ => self.read(&key),
        };
    }

    pub fn write(&self, key: &str) -> Outcome {
        let value = NEXT_VALUE.fetch_add(1, Ordering::Relaxed);
        // Decimal digits, in fours, are base64.
        let data = format!("{value:020}");
        let config = json!({"name": key, "data": data, "labels": {VALUE: value.to_string()}});
        let judge =
            |status, _: &Value| (status == 200).then_some((Access::Write(value), Outcome::Done));
        self.call(key, Access::Write(value), "POST /api/v1/configs", Some(config), judge).0
    }

    pub fn read(&self, key: &str) -> Outcome {
        let query = if self.reads == Reads::Stale { "?stale=true" } else { "" };
        self.fetch(key, &format!("GET /api/v1/configs/{key}{query}"), "/labels").0
    }

    /// Reads, and writes if nobody else has in between.
    fn swap(&self, key: &str) -> Outcome {
        let (outcome, read) = self.fetch(key, &format!("GET /configs/{key}"), "/Spec/Labels");
        let (Some(from), Some(id)) = (value_in(&read, "/Spec/Labels"), read["ID"].as_str()) else {
            return outcome;
        };
        let to = NEXT_VALUE.fetch_add(1, Ordering::Relaxed);
        let access = Access::Swap { from, to };
        let request = format!("POST /configs/{id}/update?version={}", read["Version"]["Index"]);
        let spec = json!({"Name": key, "Labels": {VALUE: to.to_string()}});
        let judge = |status, body: &Value| {
            let is_stale = body.to_string().contains("update out of sequence");
            match status {
                200 => Some((access, Outcome::Done)),
                _ => (is_stale || status == 404).then_some((access, Outcome::Refused)),
            }
        };
        self.call(key, access, &request, Some(spec), judge).0
    }

    fn fetch(&self, key: &str, request: &str, labels: &str) -> (Outcome, Value) {
        self.call(key, Access::Read(None), request, None, |status, body| match status {
            200 => Some((Access::Read(Some(value_in(body, labels)?)), Outcome::Done)),
            404 => Some((Access::Read(None), Outcome::Done)),
            _ => None,
        })
    }

    /// Records what `judge` makes of the answer, or else that the outcome of `tried` is unknown.
    fn call(
        &self,
        key: &str,
        tried: Access,
        request: &str,
        body: Option<Value>,
        judge: impl FnOnce(u16, &Value) -> Option<(Access, Outcome)>,
    ) -> (Outcome, Value) {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let began = self.journal.now();
        let answer = ask_api_within(self.patience, &self.socket, request, body).ok();
        let ended = self.journal.now();
        let answer = answer.map(|(status, body)| (status, body.parse().unwrap_or(Value::Null)));
        let judged = answer.as_ref().and_then(|(status, body)| judge(*status, body));
        if let (None, Some((status @ 400..500, body))) = (&judged, &answer) {
            self.journal.note(format!("{request} at {}: {status} {body}", self.manager));
        }
        let (access, outcome) = judged.unwrap_or((tried, Outcome::Unknown));
        let (key, through) = (key.to_owned(), self.manager.clone());
        self.journal.record(Operation { key, through, access, outcome, began, ended });
        (outcome, answer.map(|(_, body)| body).unwrap_or_default())
    }
}

fn value_in(config: &Value, labels: &str) -> Option<u64> {
    config.pointer(labels)?[VALUE].as_str()?.parse().ok()
}
