//! Power cuts at every point of a program's run, after the fact. `strace` records what the
//! program does to its files, and a model of a disk says what a cut could have left of that.
//!
//! Invariant: the model keeps only what POSIX promises. A write lasts once its file is synced, a
//! name once its folder is, and a rename is whole or absent. Until then anything may be lost.

mod calls;
mod journal;
mod tree;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use self::journal::{Change, Entry, Inode, Journal, ROOT};
pub use self::tree::{Item, Tree};

/// A disk writes this much wholly or not at all.
const SECTOR: usize = 512;

/// A bit for each sector of a write, repeating after 64.
type Kept = u64;

/// A point in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

/// The file to which `strace` writes.
pub struct Trace(pub PathBuf);

impl Trace {
    pub const PROGRAM: &str = "strace";

    /// Runs `program` and its children under the trace. It takes the program's arguments.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(Self::PROGRAM);
        command.args(["-f", "--seccomp-bpf", "-qq", "-y", "-xx", "-s", "16777216"]);
        command.args(["-e", "signal=none", "-e", journal::TRACED, "-o"]);
        command.arg(&self.0).arg(program.as_ref());
        command
    }

    /// It is after every call that has returned.
    pub fn now(&self) -> Moment {
        Moment(self.0.metadata().unwrap().len())
    }

    /// What happened below `root`, which was empty, to the paths within it that `covers` picks.
    pub fn read(&self, root: &Path, covers: impl Fn(&Path) -> bool) -> Recording {
        let text = std::fs::read_to_string(&self.0).unwrap();
        Recording(Journal::of(calls::parse(&text), root, &covers))
    }
}

/// What a crash takes of all that was not synced.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    /// As when only the process dies.
    Nothing,
    All,
    /// Names stay, and their files are as they were last synced.
    Contents,
    /// What this seed picks, with some writes torn.
    Some(u64),
}

#[derive(Clone, Debug)]
pub struct Crash {
    moment: Moment,
    loss: Loss,
    /// The call that it forestalls.
    before: String,
}

impl Crash {
    pub fn is_after(&self, moment: Moment) -> bool {
        self.moment > moment
    }

    fn keeps(&self, entry: &Entry) -> Kept {
        let is_name = matches!(entry.change, Change::Names(_));
        match self.loss {
            _ if entry.done >= self.moment => 0,
            _ if entry.synced.as_ref().is_some_and(|(at, _)| *at < self.moment) => Kept::MAX,
            Loss::Nothing => Kept::MAX,
            Loss::Contents if is_name => Kept::MAX,
            Loss::All | Loss::Contents => 0,
            Loss::Some(seed) => match mix(mix(seed ^ self.moment.0) ^ entry.done.0) {
                dice if dice % 3 == 0 => 0,
                dice if dice % 3 == 1 && matches!(entry.change, Change::Write { .. }) => mix(dice),
                _ => Kept::MAX,
            },
        }
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { moment: Moment(byte), loss, before } = self;
        write!(f, "a crash before {before} (byte {byte} of the trace) that loses {loss:?}")
    }
}

#[derive(Clone)]
pub struct Recording(Journal);

impl Recording {
    /// One crash for each different disk that can be left, the latest that leaves it. They befall
    /// before each change or sync of a path that `matters`, and at the end.
    pub fn crashes(&self, losses: &[Loss], matters: impl Fn(&Path) -> bool) -> Vec<Crash> {
        let calls = self.0.calls.iter().filter(|(_, _, path)| matters(path));
        let cuts = calls.map(|(at, name, path)| (*at, format!("{name} of {path:?}")));
        let mut latest = HashMap::new();
        for (moment, before) in cuts.chain([(Moment(u64::MAX), "nothing".to_owned())]) {
            for &loss in losses {
                let crash = Crash { moment, loss, before: before.clone() };
                let kept = self.0.entries.iter().map(|entry| (entry.done.0, crash.keeps(entry)));
                let kept = kept.filter(|(_, kept)| *kept != 0);
                latest.insert(kept.fold(0, |sum, (at, kept)| mix(mix(sum ^ at) ^ kept)), crash);
            }
        }
        let mut crashes = Vec::from_iter(latest);
        crashes.sort_by_key(|(sum, crash)| (crash.moment, *sum));
        crashes.into_iter().map(|(_, crash)| crash).collect()
    }

    /// As if the program had left out each sync of `path`. A test must then find a loss.
    #[must_use]
    pub fn without_syncs_of(&self, path: &str) -> Self {
        let mut journal = self.0.clone();
        for entry in &mut journal.entries {
            entry.synced.take_if(|(_, synced)| synced == Path::new(path));
        }
        Self(journal)
    }

    /// Asserts that nothing has escaped the trace: with no loss, the model leaves `real`.
    #[track_caller]
    pub fn assert_leaves(&self, real: &Tree) {
        let end = Crash { moment: Moment(u64::MAX), loss: Loss::Nothing, before: String::new() };
        let modelled = self.after(&end);
        let differs = |path: &&PathBuf| match (real.0.get(*path), modelled.0.get(*path)) {
            (Some((_, real)), Some((_, modelled))) => real != modelled,
            _ => true,
        };
        let paths = Vec::from_iter(real.0.keys().chain(modelled.0.keys()).filter(differs));
        assert!(paths.is_empty(), "the trace does not account for {paths:#?}");
    }

    /// The files that `crash` leaves.
    pub fn after(&self, crash: &Crash) -> Tree {
        let (mut inodes, mut names) =
            (self.0.inodes.clone(), BTreeMap::<Inode, BTreeMap<_, _>>::new());
        for entry in &self.0.entries {
            match (crash.keeps(entry), &entry.change) {
                (0, _) => {}
                (_, Change::Names(bindings)) => {
                    for ((folder, name), inode) in bindings {
                        names.entry(*folder).or_default().insert(name, *inode);
                    }
                }
                (_, Change::Resize { file, length }) => resize(inodes[*file].1.bytes(), *length),
                (kept, Change::Write { file, offset, bytes }) => {
                    write(inodes[*file].1.bytes(), *offset, bytes, kept);
                }
            }
        }
        let (mut tree, mut folders) = (Tree::default(), vec![(PathBuf::new(), ROOT)]);
        while let Some((path, folder)) = folders.pop() {
            for (name, inode) in names.remove(&folder).unwrap_or_default() {
                let Some(inode) = inode else { continue };
                tree.0.insert(path.join(name), inodes[inode].clone());
                folders.push((path.join(name), inode));
            }
        }
        tree
    }
}

fn resize(file: &mut Vec<u8>, length: usize) {
    // `Vec::resize` fills byte by byte in an unoptimised build.
    file.extend_from_slice(&vec![0; length.saturating_sub(file.len())]);
    file.truncate(length);
}

fn write(file: &mut Vec<u8>, offset: usize, bytes: &[u8], kept: Kept) {
    let (mut from, end) = (offset, offset + bytes.len());
    resize(file, end.max(file.len()));
    while from < end {
        let to = end.min((from + 1).next_multiple_of(SECTOR));
        if (kept >> (from / SECTOR % 64)) & 1 == 1 {
            file[from..to].copy_from_slice(&bytes[from - offset..to - offset]);
        }
        from = to;
    }
}

/// Spreads every bit over the result.
fn mix(bits: u64) -> u64 {
    let bits = (bits ^ (bits >> 32)).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits ^ (bits >> 29)
}
