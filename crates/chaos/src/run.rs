//! One run: load and faults, then calm, then removal, and the verdict on all three.
//!
//! Invariant: however it ends, the history is checked, the logs are read and the hosts are removed.

use std::fmt;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use muster_lab::wait_for;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::clients::{Client, Reads};
use crate::faults::Nemesis;
use crate::history::{self, Access, Operation, Outcome};
use crate::journal::Journal;
use crate::schedule::Schedule;
use crate::site::{MANAGERS, Operator, Site};
use crate::watch::Watch;
use crate::workload::{PARTS, STACK};
use crate::{aftermath, api};

/// Of a manager's two clients. The hasty one has a fresh request waiting when a frozen leader thaws,
/// and the patient one gets the answers that come late.
const PATIENCES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(20)];

/// A shorter fault is repaired without waiting for writes, so that some end in mid-election.
const ELECTION: Duration = Duration::from_secs(2);

/// Above every release that is deployed during the faults.
const LAST_RELEASE: u64 = 1_000_000;

pub struct Options {
    pub muster: PathBuf,
    pub seed: u64,
    /// No round of faults begins after this.
    pub length: Duration,
    pub reads: Reads,
    /// A run that fails leaves its journal and its nodes' logs in a folder below this.
    pub out: PathBuf,
    /// One that passes does too.
    pub keep: bool,
}

pub struct Report {
    pub seed: u64,
    pub faults: usize,
    pub operations: Vec<Operation>,
    pub violations: Vec<String>,
    pub evidence: Option<PathBuf>,
}

pub fn run(options: &Options) -> Report {
    let (journal, mut site, mut faults) = (Journal::begin(), Site::new(&options.muster), 0);
    // The lab panics when a wait is in vain.
    let steps = AssertUnwindSafe(|| steps(options, &mut site, &journal, &mut faults));
    if let Err(panic) = catch_unwind(steps) {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        journal.violation(text.or(panic.downcast_ref().copied()).unwrap_or("the run broke off"));
    }
    let operations = journal.operations();
    history::check(&operations).into_iter().for_each(|it| journal.violation(it));

    let mut files = Vec::new();
    for member in site.members() {
        let (name, log) = (member.name(), member.log());
        for line in log.lines().filter(|line| line.contains("panicked")) {
            journal.violation(format!("{name} has logged a panic: {line}"));
        }
        files.push((format!("{name}.log"), log));
    }
    if !journal.violations().is_empty() {
        files.extend(last_state(&site));
    }
    let folders = site.folders();
    drop(site);
    for folder in folders.iter().filter(|folder| folder.exists()) {
        journal.violation(format!("{} is left behind", folder.display()));
    }

    files.push(("journal.txt".to_owned(), journal.text()));
    let (seed, violations) = (options.seed, journal.violations());
    let evidence =
        (options.keep || !violations.is_empty()).then(|| save(&options.out, seed, &files));
    Report { seed, faults, operations, violations, evidence }
}

fn steps(options: &Options, site: &mut Site, journal: &Journal, faults: &mut usize) {
    site.found();
    let (watch, operator) = (Watch::new(journal), site.operator(journal));
    site.members().iter().for_each(|member| watch.add(member));
    operator.roll_out(MANAGERS[0], 1);
    aftermath::converge(site, &watch);

    under_load(options, site, &watch, &operator, |site| {
        let (mut nemesis, mut schedule) = (Nemesis::new(site, &watch), Schedule::new(options.seed));
        // A history with nothing in it would pass.
        wait_for("each kind of operation to work", || !done(&journal.operations()).contains(&0));
        let began = Instant::now();
        let left = || options.length.saturating_sub(began.elapsed());
        while !left().is_zero() {
            let round = schedule.next_round();
            let (must_serve, struck) = (nemesis.inflict(&round), journal.now());
            *faults = nemesis.inflicted;
            sleep(round.hold.min(left()));
            if must_serve && round.hold >= ELECTION {
                wait_for("a write, with two managers unharmed", || journal.has_write_since(struck));
            }
            nemesis.repair();
            // The evidence is best while it is fresh.
            assert!(journal.violations().is_empty(), "the run ends early");
            sleep(round.rest.min(left()));
        }
    });

    let running = aftermath::converge(site, &watch);
    aftermath::read_back(site, &watch);
    aftermath::check_routes(site, &running);
    aftermath::compare_managers(site);
    let running = aftermath::roll_out(site, &watch, &operator, LAST_RELEASE);
    aftermath::look_for_secret(site, &watch, &running);
    aftermath::hold_still(site, &watch, &operator, LAST_RELEASE);
    aftermath::remove_all(site, &watch, &operator);
    site.take_down();
    journal.note("every node is down");
}

/// Runs `body` while clients use the registers, an operator deploys, and the judge looks on.
fn under_load(
    options: &Options,
    site: &mut Site,
    watch: &Watch,
    operator: &Operator,
    body: impl FnOnce(&mut Site),
) {
    type Step<'a> = Box<dyn FnMut(&mut StdRng) + Send + 'a>;
    // Each with its longest pause, in milliseconds.
    let mut actors: Vec<(u64, Step)> = Vec::new();
    for (manager, patience) in MANAGERS.iter().flat_map(|it| PATIENCES.map(|limit| (*it, limit))) {
        let client = Client::new(&site[manager], patience, options.reads, watch.journal);
        actors.push((300, Box::new(move |dice| client.act(dice))));
    }
    let mut releases = 2..LAST_RELEASE;
    let deploy = move |dice: &mut StdRng| {
        let (manager, part) = (MANAGERS.choose(dice).unwrap(), *PARTS.choose(dice).unwrap());
        operator.deploy(manager, part, releases.next().unwrap(), Some(Duration::from_secs(6)));
    };
    let list = |dice: &mut StdRng| {
        let manager = MANAGERS.choose(dice).unwrap();
        watch.list(manager, &operator.sockets[manager]);
    };
    actors.push((4_000, Box::new(deploy)));
    actors.push((1_500, Box::new(list)));
    actors.push((300, Box::new(|_| drop(watch.look()))));

    let stopped = &AtomicBool::new(false);
    let outcome = std::thread::scope(|scope| {
        let mut seeds = StdRng::seed_from_u64(!options.seed);
        let mut threads = Vec::new();
        for (pause, mut step) in actors {
            let mut dice = StdRng::from_rng(&mut seeds);
            threads.push(scope.spawn(move || {
                while !stopped.load(Ordering::Relaxed) {
                    step(&mut dice);
                    std::thread::park_timeout(Duration::from_millis(dice.random_range(0..pause)));
                }
            }));
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| body(site)));
        stopped.store(true, Ordering::Relaxed);
        threads.iter().for_each(|it| it.thread().unpark());
        outcome
    });
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// What the hosts run, and what the first manager that answers says.
fn last_state(site: &Site) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for member in site.members() {
        files.push((
            format!("{}.processes", member.name()),
            format!("{:#?}", member.host.processes()),
        ));
    }
    for member in site.members().iter().filter(|it| it.is_on()) {
        let units = member.host.run(muster_lab::shell("journalctl --output short-precise"));
        files.push((format!("{}.journal", member.name()), units.stdout));
    }
    for listing in ["nodes", "services", "tasks?all=true", "events"] {
        let request = format!("GET /api/v1/{listing}");
        let ask = |it: &muster_lab::Member| {
            muster_lab::ask_api_within(api::ANSWER_LIMIT, &it.socket(), &request, "").ok()
        };
        let answer = site.members().iter().filter_map(ask).find(|(status, _)| *status == 200);
        let name = listing.split('?').next().unwrap();
        files.extend(answer.map(|(_, body)| (format!("{name}.json"), body)));
    }
    files
}

fn save(out: &Path, seed: u64, files: &[(String, String)]) -> PathBuf {
    let folder = out.join(format!("seed-{seed}-{}", std::process::id()));
    fs::create_dir_all(&folder).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    folder
}

/// How many reads, writes and swaps were answered as done.
fn done(operations: &[Operation]) -> [usize; 3] {
    let mut counts = [0; 3];
    for operation in operations.iter().filter(|it| it.outcome == Outcome::Done && it.key != STACK) {
        counts[match operation.access {
            Access::Read(_) => 0,
            Access::Write(_) => 1,
            Access::Swap { .. } => 2,
        }] += 1;
    }
    counts
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, faults, operations, violations, evidence } = self;
        let verdict = if violations.is_empty() { "passed" } else { "FAILED" };
        let [reads, writes, swaps] = done(operations);
        let unknown = operations.iter().filter(|it| it.outcome == Outcome::Unknown).count();
        write!(
            f,
            "seed {seed} {verdict}: {faults} faults; {reads} reads, {writes} writes and {swaps} \
             swaps done, and {unknown} operations with no outcome"
        )?;
        violations.iter().try_for_each(|it| write!(f, "\n  {it}"))?;
        evidence
            .iter()
            .try_for_each(|it| write!(f, "\n  its journal and logs are in {}", it.display()))
    }
}
