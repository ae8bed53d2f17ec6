//! Measures what a node holds of its machine: memory, descriptors and disk.
//!
//! Invariant: tasks' own processes, and the host's, are not counted.

use std::fs;
use std::ops::Add;
use std::path::Path;

use crate::Node;

#[derive(Clone, Copy, Debug, Default)]
pub struct Holdings {
    pub serve: Usage,
    /// Its shims, and every other process of the binary.
    pub helpers: Usage,
    /// The entries of its data directory.
    pub files: u64,
    pub stored_bytes: u64,
    /// The part of `stored_bytes` that is a manager's log and snapshot.
    pub store_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Less the pages of the binary.
    pub memory_kib: u64,
    pub descriptors: u64,
}

impl Holdings {
    pub fn all(&self) -> Usage {
        self.serve + self.helpers
    }
}

impl Add for Usage {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            memory_kib: self.memory_kib + other.memory_kib,
            descriptors: self.descriptors + other.descriptors,
        }
    }
}

impl Node {
    pub fn holdings(&self) -> Holdings {
        let data = self.host.path(self.data_dir());
        let ((files, stored_bytes), store_bytes) = (measure(&data), measure(&data.join("store")).1);
        let mut held = Holdings { files, stored_bytes, store_bytes, ..Holdings::default() };
        for process in self.host.processes() {
            let dir = self.host.path(format!("/proc/{}", process.pid));
            if Some(process.pid) == self.serve_pid() {
                held.serve = usage(&dir);
            } else if fs::read_link(dir.join("exe")).is_ok_and(|exe| exe == self.binary()) {
                held.helpers = held.helpers + usage(&dir);
            }
        }
        held
    }
}

fn usage(process: &Path) -> Usage {
    let status = fs::read_to_string(process.join("status")).unwrap_or_default();
    let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    Usage {
        memory_kib: memory.map_or(0, |it| it.trim_matches([' ', '\t', 'k', 'B']).parse().unwrap()),
        descriptors: fs::read_dir(process.join("fd")).map_or(0, |open| open.count() as u64),
    }
}

/// The entries below `dir`, and the bytes of its files.
fn measure(dir: &Path) -> (u64, u64) {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.fold((0, 0), |(count, bytes), entry| {
        let (below, more) = match entry.metadata() {
            Ok(it) if it.is_dir() => measure(&entry.path()),
            other => (0, other.map_or(0, |it| it.len())),
        };
        (count + 1 + below, bytes + more)
    })
}
