//! Steady writes through every manager, with a record of those that were acknowledged.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use muster_lab::{Host, Output, wait_for};

use super::fixture::{MANAGERS, Site};

/// Leaves the machine's cores to the nodes.
const PAUSE: Duration = Duration::from_millis(150);
const WRITES_MAX: usize = 20_000;

#[derive(Default)]
struct Record {
    /// The names of configs, each of which starts with that of its manager.
    acknowledged: BTreeSet<String>,
    failed: Vec<Output>,
    stopped: bool,
}

pub struct Writer {
    record: Arc<Mutex<Record>>,
    threads: Vec<JoinHandle<()>>,
}

impl Writer {
    /// The commands run in a host of their own, so they outlast any machine of the cluster.
    pub fn start(site: &Site) -> Self {
        let (host, record) = (Host::new("client"), Arc::new(Mutex::new(Record::default())));
        let start = |manager: &'static str| {
            let (host, record, binary) = (host.clone(), record.clone(), site.binary());
            let socket = format!("unix://{}", site[manager].socket().display());
            thread::spawn(move || {
                for number in (0..WRITES_MAX).take_while(|_| !record.lock().unwrap().stopped) {
                    let name = format!("{manager}-{number}");
                    let mut command = Command::new(&binary);
                    command.args(["--host", &socket, "config", "create", &name, "-"]);
                    match host.run_with_input(command, &name).ok() {
                        Ok(_) => drop(record.lock().unwrap().acknowledged.insert(name)),
                        Err(output) => record.lock().unwrap().failed.push(output),
                    }
                    thread::sleep(PAUSE);
                }
            })
        };
        Self { threads: MANAGERS.map(start).into(), record }
    }

    pub fn acknowledged(&self) -> BTreeSet<String> {
        self.record.lock().unwrap().acknowledged.clone()
    }

    /// Waits until each of `managers` has acknowledged a write that began after this call.
    #[track_caller]
    pub fn wait_for_writes(&self, managers: &[&str]) {
        let before = self.acknowledged();
        wait_for(&format!("writes through {managers:?}"), || {
            let new = &self.acknowledged() - &before;
            let count = |manager| new.iter().filter(|name| name.starts_with(manager)).count();
            let last_failure = self.record.lock().unwrap().failed.last().map(Output::to_string);
            let done = managers.iter().all(|manager| count(manager) >= 2);
            if done { Ok(()) } else { Err(last_failure.unwrap_or_default()) }
        });
    }

    /// Stops, asserts that each of `managers` has every acknowledged write, and returns the failures.
    #[track_caller]
    pub fn finish(mut self, site: &Site, managers: &[&str]) -> Vec<Output> {
        self.record.lock().unwrap().stopped = true;
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        for manager in managers {
            assert_has_configs(site, manager, &self.acknowledged());
        }
        self.record.lock().unwrap().failed.clone()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.record.lock().unwrap().stopped = true;
    }
}

#[track_caller]
pub fn assert_has_configs(site: &Site, manager: &str, expected: &BTreeSet<String>) {
    wait_for("the manager to answer", || site[manager].run(&["config", "ls"]).ok());
    let lost = expected - &site.at(manager).names(&["config", "ls"]).into_iter().collect();
    assert!(!expected.is_empty() && lost.is_empty(), "{manager} has lost {lost:?}");
}
