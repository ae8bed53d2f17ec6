//! A power cut at every point of a store's life.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use muster_lab::{
    Output,
    power::{Crash, Loss, Moment, Recording, Trace, Tree},
};
use muster_model::state::State;
use muster_store::{Compaction, Options, Start, Store, StoreError, Term, restore, set_aside};

use crate::{
    cluster::{Cluster, id, key},
    fixture::{commit, proposal, read, term, until},
    home::run,
};

/// Names the trace in the copy of a test that runs under it.
const TRACE: &str = "MUSTER_TEST_TRACE";

/// Over a page of the log.
const BYTES: usize = 5000;
const OFTEN: Compaction = Compaction { entries: 5, bytes: u64::MAX };

/// The store under test is that of node 2, as in a [`Cluster`].
fn options(root: &Path, start: Start) -> Options {
    Options { start, compaction: OFTEN, ..Options::new(root.join("store2"), id(2), key(2)) }
}

/// The one state that has this sequence number.
fn state(sequence: u64) -> State {
    let mut state = State::default();
    (0..sequence).for_each(|at| state.apply(&proposal(Term(0), at, BYTES).changes[0]));
    state
}

/// Tells the test what its traced copy has been promised by now.
fn mark(what: impl std::fmt::Display) {
    let Moment(now) = Trace(env::var_os(TRACE).unwrap().into()).now();
    println!("\nmark {now} {what}");
}

async fn write(store: &Store, count: u64) {
    for _ in 0..count {
        let sequence = store.watch().borrow().sequence();
        commit(store, proposal(term(store).await, sequence, BYTES)).await.unwrap();
        mark(sequence + 1);
    }
}

struct Life {
    recording: Recording,
    marks: BTreeMap<String, Moment>,
}

impl Life {
    /// Runs the calling test again under a trace, where it does only `live`. That makes a
    /// temporary folder, and leaves it.
    fn record(live: impl AsyncFnOnce()) -> Option<Self> {
        if env::var_os(TRACE).is_some() {
            run(live());
            return None;
        }
        if !muster_lab::can_run(&[Trace::PROGRAM]) {
            return None;
        }
        let (scratch, disks) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let trace = Trace(scratch.path().join("trace"));
        let mut command = trace.command(env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        command.env(TRACE, &trace.0).env("TMPDIR", disks.path());
        let printed = Output::of(command).success();
        let marks = printed.lines().filter_map(|line| line.strip_prefix("mark ")?.split_once(' '));
        let marks =
            marks.map(|(at, what)| (what.to_owned(), Moment(at.parse().unwrap()))).collect();

        let root = fs::read_dir(&disks).unwrap().next().unwrap().unwrap().path();
        let covers = |path: &Path| !path.starts_with("store1");
        let recording = trace.read(&root.canonicalize().unwrap(), covers);
        recording.assert_leaves(&Tree::of(&root, covers));
        Some(Self { recording, marks })
    }

    fn has_passed(&self, crash: &Crash, mark: &str) -> bool {
        crash.is_after(self.marks[mark])
    }

    fn judge(&self, crash: &Crash, found: Result<State, StoreError>) -> Result<(), String> {
        let found = found.map_err(|error| error.to_string())?;
        let passed = self.marks.iter().filter(|(_, at)| crash.is_after(**at));
        let acknowledged = passed.filter_map(|(mark, _)| mark.parse().ok()).max().unwrap_or(0);
        match found.sequence() {
            kept if kept < acknowledged => Err(format!("{kept} of {acknowledged} writes are left")),
            kept if found != state(kept) => Err(format!("state {kept} is wrong")),
            _ => Ok(()),
        }
    }

    /// The first crash after which `check` fails on what is left.
    fn find_fault(
        &self,
        losses: &[Loss],
        check: impl AsyncFn(&Self, &Crash, &Path) -> Result<(), String>,
    ) -> Option<String> {
        let (crashes, mut fault) = (self.recording.crashes(losses, |_| true), None);
        eprintln!("{} crashes", crashes.len());
        run(async {
            for crash in &crashes {
                // In memory if it can be, since each start syncs.
                let root =
                    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
                self.recording.after(crash).lay_out(root.path());
                if let Err(cause) = check(self, crash, root.path()).await {
                    fault = Some(format!("after {crash}: {cause}"));
                    return;
                }
            }
        });
        fault
    }
}

fn every_loss() -> Vec<Loss> {
    let seeds = if env::var_os("MUSTER_SOAK").is_some_and(|it| !it.is_empty()) { 10 } else { 1 };
    let random = (0..seeds).map(|_| Loss::Some(rand::random()));
    [Loss::Nothing, Loss::All, Loss::Contents].into_iter().chain(random).collect()
}

async fn state_at_start(root: &Path, start: Start) -> Result<State, StoreError> {
    let store =
        Store::open(Options { compaction: Compaction::default(), ..options(root, start) }).await?;
    let state = read(&store).await;
    store.shutdown().await;
    state
}

fn new_root() -> PathBuf {
    tempfile::tempdir().unwrap().keep()
}

#[test]
fn a_lone_store_keeps_what_it_acknowledged_and_would_not_with_a_sync_left_out() {
    let live = async || {
        let root = new_root();
        let store = Store::open(options(&root, Start::Found)).await.unwrap();
        write(&store, 4).await;
        until(|| root.join("store2/snapshot").exists().then_some(())).await;
        write(&store, 5).await;
        store.shutdown().await;
        mark("forcing");
        let store = Store::open(options(&root, Start::ForceNewCluster)).await.unwrap();
        mark("forced");
        write(&store, 1).await;
        store.shutdown().await;
    };
    let Some(life) = Life::record(live) else { return };
    let check = async |life: &Life, crash: &Crash, root: &Path| {
        let is_forcing = life.has_passed(crash, "forcing") && !life.has_passed(crash, "forced");
        let start = if is_forcing { Start::ForceNewCluster } else { Start::Found };
        life.judge(crash, state_at_start(root, start).await)
    };
    assert_eq!(life.find_fault(&every_loss(), check), None);

    for path in ["", "store2", "store2/identity.new", "store2/log", "store2/snapshot.new"] {
        let careless =
            Life { recording: life.recording.without_syncs_of(path), marks: life.marks.clone() };
        assert_ne!(careless.find_fault(&[Loss::All], check), None, "no sync of {path:?}");
    }
}

#[test]
fn a_follower_keeps_what_it_acknowledged() {
    let live = async || {
        let mut cluster = Cluster::of(1, OFTEN).await;
        cluster.write(6, BYTES).await;
        until(|| cluster.dir(1).join("snapshot").exists().then_some(())).await;
        cluster.join(2).await;
        // With two voters, each write needs the follower's disk.
        for _ in 0..3 {
            mark(cluster.write(1, BYTES).await.sequence());
        }
        cluster.on_leader(async |store| store.hand_over(Some(id(2))).await).await.unwrap();
        mark(cluster.write(1, BYTES).await.sequence());
        cluster.stop(1).await;
        cluster.stop(2).await;
        std::mem::forget(cluster);
    };
    let Some(life) = Life::record(live) else { return };
    let check = async |life: &Life, crash: &Crash, root: &Path| {
        let store = Store::open(options(root, Start::Join)).await;
        store.map_err(|error| error.to_string())?.shutdown().await;
        // Forcing shows all that is in its log.
        match state_at_start(root, Start::ForceNewCluster).await {
            Err(StoreError::NothingToRecover { .. }) => life.judge(crash, Ok(State::default())),
            found => life.judge(crash, found),
        }
    };
    assert_eq!(life.find_fault(&every_loss(), check), None);
}

#[test]
fn restoring_and_setting_aside_are_whole_or_not_done() {
    let live = async || {
        let dir = new_root().join("store2");
        restore(&dir, id(2), &key(2), state(3)).unwrap();
        mark(3);
        set_aside(&dir, id(2), &key(2)).unwrap();
        mark("aside");
    };
    let Some(life) = Life::record(live) else { return };
    let check =
        async |life: &Life, crash: &Crash, root: &Path| match state_at_start(root, Start::Found)
            .await
        {
            Err(StoreError::Unfilled) => {
                fs::remove_dir_all(root.join("store2")).unwrap();
                let moved = fs::rename(root.join("store2.aside-1"), root.join("store2"));
                moved.map_err(|error| error.to_string())?;
                life.judge(crash, state_at_start(root, Start::Found).await)
            }
            Ok(_) if life.has_passed(crash, "aside") => Err("it is back in its place".to_owned()),
            Ok(part) if ![0, 3].contains(&part.sequence()) => Err("it is half there".to_owned()),
            found => life.judge(crash, found),
        };
    assert_eq!(life.find_fault(&every_loss(), check), None);
}
