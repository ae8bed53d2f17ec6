//! Finds the workload's processes on the hosts.
//!
//! Invariant: all that one look returns was alive at one moment.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The main process of a task.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    pub service: String,
    pub node: String,
    pub pid: u32,
    pub parent: u32,
    /// In ticks since the machine booted. It tells this process from a later one with its pid.
    pub born: u64,
    /// Only a container knows it.
    pub task: Option<String>,
    pub release: Option<u64>,
    /// Those on task networks.
    pub addresses: Vec<String>,
}

/// Each host's `/proc`, by its name.
pub type Hosts = BTreeMap<String, PathBuf>;

pub fn look(hosts: &Hosts) -> Vec<Process> {
    let mut found = Vec::new();
    for (node, proc) in hosts {
        let entries = fs::read_dir(proc).into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let marked: Vec<_> = pids.filter_map(|pid| read(node, proc, pid)).collect();
        let is_child = |it: &Process| marked.iter().any(|other| other.pid == it.parent);
        found.extend(marked.iter().filter(|it| !is_child(it)).cloned());
    }
    // Those that are still there now were all alive when the last of them was found.
    found.retain(|it| environment(&hosts[&it.node], it.pid).contains("CHAOS_SERVICE="));
    found.sort();
    found
}

/// Empty once it has ended.
fn environment(proc: &Path, pid: u32) -> String {
    fs::read_to_string(proc.join(format!("{pid}/environ"))).unwrap_or_default()
}

fn read(node: &str, proc: &Path, pid: u32) -> Option<Process> {
    let environment = environment(proc, pid);
    let variable = |name| environment.split('\0').find_map(|it| it.strip_prefix(name));
    let service = variable("CHAOS_SERVICE=")?.to_owned();
    let stat = fs::read_to_string(proc.join(format!("{pid}/stat"))).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let task = variable("CHAOS_TASK=").map(str::to_owned);
    let routes =
        task.as_ref().map(|_| fs::read_to_string(proc.join(format!("{pid}/net/fib_trie"))));
    Some(Process {
        service,
        node: node.to_owned(),
        pid,
        parent: fields.get(1)?.parse().ok()?,
        born: fields.get(19)?.parse().ok()?,
        task,
        release: variable("CHAOS_RELEASE=").and_then(|it| it.parse().ok()),
        addresses: own_addresses(&routes.transpose().ok()?.unwrap_or_default()),
    })
}

fn own_addresses(fib_trie: &str) -> Vec<String> {
    let pairs = fib_trie.lines().zip(fib_trie.lines().skip(1));
    let own = pairs.filter(|(_, next)| next.trim() == "/32 host LOCAL");
    let own = own.filter_map(|(line, _)| line.split(' ').next_back());
    let mut addresses: Vec<_> = own.filter(|it| it.starts_with("10.")).map(String::from).collect();
    addresses.sort();
    addresses.dedup();
    addresses
}
