//! A short run of `make chaos`, and the proof that its checker can fail.

use std::time::Duration;

use muster_chaos::clients::{Client, Reads};
use muster_chaos::history::{self, Outcome};
use muster_chaos::{endurance, journal::Journal, run};
use muster_lab::{PATIENCE, wait_for};

use super::fixture::*;
use crate::MUSTER;

#[test]
fn a_seeded_run_of_faults_breaks_no_promise() {
    let Some(_turn) = take_turn(&muster_chaos::programs()) else { return };
    let report = run::run(&run::Options {
        muster: MUSTER.into(),
        seed: 1,
        length: Duration::from_secs(scaled(20, 180)),
        reads: Reads::Current,
        out: std::env::temp_dir().join("muster-chaos"),
        keep: false,
    });
    assert!(report.violations.is_empty() && report.faults > 0, "{report}");
}

#[test]
fn a_stale_read_from_a_manager_that_is_cut_off_fails_the_check() {
    let Some(site) = Site::start_sized(MANAGERS.len(), 0, &[]) else { return };
    let journal = Journal::begin();
    let client = |name: &str, reads| Client::new(&site[name], PATIENCE, reads, &journal);
    let done = |what, step: &dyn Fn() -> Outcome| wait_for(what, || step() == Outcome::Done);
    done("a write", &|| client("m1", Reads::Current).write("key"));
    done("a read", &|| client("m3", Reads::Current).read("key"));
    site["m3"].cut();
    done("another write", &|| client("m1", Reads::Current).write("key"));

    assert_eq!(client("m3", Reads::Current).read("key"), Outcome::Unknown);
    assert_eq!(history::check(&journal.operations()), [""; 0]);

    assert_eq!(client("m3", Reads::Stale).read("key"), Outcome::Done);
    let operations = journal.operations();
    let [violation] = history::check(&operations).try_into().unwrap();
    assert!(violation.ends_with(&operations.last().unwrap().to_string()), "{violation}");
}

/// Too short for a verdict.
#[test]
fn a_few_rounds_of_constant_deploys_are_measured() {
    let Some(_turn) = take_turn(&muster_chaos::programs()) else { return };
    let report = endurance::run(MUSTER.as_ref(), Duration::ZERO);
    assert!(report.is_complete(), "{report}");
}
