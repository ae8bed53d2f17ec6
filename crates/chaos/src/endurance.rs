//! Deploys without a pause, and measures what the nodes hold after each round.
//!
//! Invariant: each sample is taken with the same services running, so only what piles up differs.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use muster_lab::{Holdings, PATIENCE};
use serde_json::{Value, json};

use crate::journal::Journal;
use crate::level::Trend;
use crate::site::{MANAGERS, NODES, Site};
use crate::watch::Watch;
use crate::{aftermath, api};

/// One for each third.
const ROUNDS_MIN: usize = 3;

type Sample = [Holdings; NODES.len()];

struct Row {
    what: String,
    trend: Trend,
    /// A rise of this much is noise, however small the figure.
    slack: u64,
}

pub struct Report {
    rounds: usize,
    rows: Vec<Row>,
}

/// Panics if a deploy fails, a node panics, or anything is left behind.
pub fn run(muster: &Path, length: Duration) -> Report {
    let (journal, mut site) = (Journal::begin(), Site::new(muster));
    site.found();
    let (watch, operator) = (Watch::new(&journal), site.operator(&journal));
    site.members().iter().for_each(|member| watch.add(member));

    if !length.is_zero() {
        fill_audit_log(&site.leader().socket());
    }
    let (began, mut samples) = (Instant::now(), Vec::new());
    while began.elapsed() < length || samples.len() < ROUNDS_MIN {
        let round = samples.len() + 1;
        // Releases that are three apart have as many replicas.
        let (manager, release) = (MANAGERS[round % MANAGERS.len()], 3 * round as u64);
        std::thread::scope(|scope| {
            scope.spawn(|| operator.roll_out(manager, release));
            // What is kept by name or id piles up only if the names are new.
            let name = format!("visitor{round}");
            let deploy = operator.releases.deploy_visitor(&name, release);
            operator.run(manager, &deploy, PATIENCE).success();
            operator.run(manager, &["logs", &format!("{name}_guest")], PATIENCE).success();
            operator.run(manager, &["rm", &name], PATIENCE).success();
        });
        aftermath::converge(&site, &watch);
        samples.push(NODES.map(|name| site[name].holdings()));
    }

    aftermath::remove_all(&site, &watch, &operator);
    site.take_down();
    assert_eq!(journal.violations(), [""; 0]);
    assert!(site.members().iter().all(|it| !it.log().contains("panicked")), "a node has panicked");
    Report { rounds: samples.len(), rows: rows(&samples) }
}

/// The rounds alone would take hours to fill it, and until then it could not be told from a leak.
/// These entries are shorter than theirs, so their going hides no growth.
fn fill_audit_log(socket: &Path) {
    const CLIENTS: usize = 8;
    const PAIRS: usize = 64;
    const BATCHES_MAX: usize = 100;
    let churn = |client: usize| {
        let name = format!("filler-of-the-audit-log-{client}");
        let create =
            ("POST /api/v1/configs".to_owned(), json!({"name": name, "data": "eA=="}).to_string());
        let remove = (format!("DELETE /api/v1/configs/{name}"), String::new());
        for (request, body) in [&create, &remove].repeat(PAIRS) {
            // One that fails only makes this take longer.
            drop(muster_lab::ask_api_within(api::ANSWER_LIMIT, socket, request, body));
        }
    };
    for _ in 0..BATCHES_MAX {
        std::thread::scope(|scope| {
            for client in 0..CLIENTS {
                scope.spawn(move || churn(client));
            }
        });
        let entries = api::get::<Vec<Value>>(socket, "/audit").unwrap_or_default();
        if entries.first().is_some_and(|oldest| oldest["number"] != 1) {
            return;
        }
    }
    panic!("the audit log does not drop its oldest entries");
}

fn rows(samples: &[Sample]) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut add = |what: String, slack, measure: &dyn Fn(&Sample) -> u64| {
        let series: Vec<_> = samples.iter().map(measure).collect();
        rows.push(Row { what, trend: Trend::of(&series), slack });
    };
    for (at, name) in NODES.iter().enumerate() {
        add(format!("{name}: memory of serve, KiB"), 512, &|it| it[at].serve.memory_kib);
        add(format!("{name}: open files of serve"), 8, &|it| it[at].serve.descriptors);
    }
    // Helpers and files are where the tasks are, and those move.
    let mut add_sum = |what: &str, slack, measure: fn(&Holdings) -> u64| {
        add(format!("all: {what}"), slack, &|it| it.iter().map(measure).sum());
    };
    add_sum("memory of helpers, KiB", 512, |it| it.helpers.memory_kib);
    add_sum("open files of helpers", 8, |it| it.helpers.descriptors);
    add_sum("stores, KiB", 512, |it| it.store_bytes / 1024);
    add_sum("other stored data, KiB", 64, |it| {
        it.stored_bytes.saturating_sub(it.store_bytes) / 1024
    });
    add_sum("stored files", 16, |it| it.files);
    rows
}

impl Report {
    pub fn has_levelled_off(&self) -> bool {
        self.is_complete() && self.rows.iter().all(|row| row.trend.is_level(row.slack))
    }

    /// Whether every row has measured something.
    pub fn is_complete(&self) -> bool {
        self.rows.iter().all(|row| !row.trend.0.contains(&0))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = format!("Medians over {} rounds", self.rounds);
        writeln!(f, "{title:32}{:>12}{:>12}{:>12}", "first", "middle", "last third")?;
        for Row { what, trend: trend @ Trend([first, middle, last]), slack } in &self.rows {
            let remark = if trend.is_level(*slack) { "" } else { "  STILL GROWS" };
            writeln!(f, "{what:32}{first:>12}{middle:>12}{last:>12}{remark}")?;
        }
        f.write_str(if self.has_levelled_off() { "All have levelled off." } else { "FAILED" })
    }
}
