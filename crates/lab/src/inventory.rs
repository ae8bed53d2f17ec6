//! Lists what is in a test host, so that a test can show that nothing was left behind.
//!
//! Invariant: two inventories of an untouched host are equal.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::{Host, wait_for};

/// A process in a test host, containers included.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessInfo {
    /// Its pid in the host.
    pub pid: u32,
    /// Its arguments, joined by spaces; empty for a zombie.
    pub command: String,
}

/// Everything in a host that a node might add to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory {
    pub processes: BTreeSet<String>,
    pub mounts: BTreeSet<String>,
    pub links: BTreeSet<String>,
    /// IPv4 only, since the kernel adds link-local IPv6 routes in its own time.
    pub routes: BTreeSet<String>,
    /// Routing rules, and the lines of the nftables ruleset.
    pub rules: BTreeSet<String>,
    pub cgroups: BTreeSet<String>,
}

impl Inventory {
    /// A line for each thing added (`+ link eth0`) or removed (`- …`) since `before`.
    pub fn changes_since(&self, before: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        for ((kind, now), (_, then)) in self.kinds().into_iter().zip(before.kinds()) {
            changes.extend(now.difference(then).map(|added| format!("+ {kind} {added}")));
            changes.extend(then.difference(now).map(|removed| format!("- {kind} {removed}")));
        }
        changes
    }

    fn kinds(&self) -> [(&str, &BTreeSet<String>); 6] {
        let Self { processes, mounts, links, routes, rules, cgroups } = self;
        [
            ("process", processes),
            ("mount", mounts),
            ("link", links),
            ("route", routes),
            ("rule", rules),
            ("cgroup", cgroups),
        ]
    }
}

impl Host {
    pub fn processes(&self) -> Vec<ProcessInfo> {
        let read = |entry: std::io::Result<fs::DirEntry>| {
            let entry = entry.ok()?;
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let arguments = fs::read(entry.path().join("cmdline")).ok()?;
            let command = String::from_utf8_lossy(&arguments).replace('\0', " ");
            Some(ProcessInfo { pid, command: command.trim_end().to_owned() })
        };
        fs::read_dir(self.path("/proc")).unwrap().filter_map(read).collect()
    }

    pub fn inventory(&self) -> Inventory {
        let lines = |script| self.sh(script).lines().map(|line| line.trim().to_owned()).collect();
        let describe = |process: ProcessInfo| format!("{} {}", process.pid, process.command);
        let mut cgroups = BTreeSet::new();
        list_folders(&self.path("/sys/fs/cgroup"), "", &mut cgroups);
        Inventory {
            processes: self.processes().into_iter().map(describe).collect(),
            mounts: lines("cut -d ' ' -f 1,5 /proc/self/mountinfo"),
            links: lines("ls /sys/class/net"),
            routes: lines("ip -4 route show table all | sed 's/ linkdown//'"),
            rules: lines("ip rule; nft --stateless list ruleset"),
            cgroups,
        }
    }

    /// Waits until the host holds exactly what it held `before`.
    #[track_caller]
    pub fn wait_for_inventory(&self, before: &Inventory) {
        wait_for("the host to be as it was", || {
            let changes = self.inventory().changes_since(before);
            if changes.is_empty() { Ok(()) } else { Err(format!("\n{}", changes.join("\n"))) }
        });
    }
}

fn list_folders(folder: &Path, prefix: &str, found: &mut BTreeSet<String>) {
    // A cgroup can vanish while it is being listed.
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            let name = format!("{prefix}/{}", entry.file_name().display());
            list_folders(&entry.path(), &name, found);
            found.insert(name);
        }
    }
}
