//! Turns system calls into changes to a disk, each with the moment from which it is safe.
//!
//! Invariant: a sync covers only the changes that were done before it began. Modes are not
//! modelled: each file has its last one.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::calls::{Call, descriptor};
use super::{Item, Moment};

/// A question mark is for the calls that only some processors have.
pub(super) const TRACED: &str = "trace=?open,openat,openat2,write,writev,pwrite64,ftruncate,\
    fsync,fdatasync,syncfs,?mkdir,mkdirat,?symlink,symlinkat,?rename,?renameat,renameat2,\
    ?unlink,unlinkat,?rmdir,?chmod,fchmod,fchmodat,clone,clone3";

const UMASK: u32 = 0o022;

pub(super) type Inode = usize;
pub(super) const ROOT: Inode = 0;

/// A folder, and a name in it.
type Name = (Inode, OsString);

#[derive(Clone)]
pub(super) enum Change {
    /// All or none.
    Names(Vec<(Name, Option<Inode>)>),
    Write {
        file: Inode,
        offset: usize,
        bytes: Vec<u8>,
    },
    Resize {
        file: Inode,
        length: usize,
    },
}

#[derive(Clone)]
pub(super) struct Entry {
    pub change: Change,
    pub done: Moment,
    /// When, and by a sync of what.
    pub synced: Option<(Moment, PathBuf)>,
}

#[derive(Clone)]
pub(super) struct Journal {
    /// Each as it was made, with its mode.
    pub inodes: Vec<(u32, Item)>,
    pub entries: Vec<Entry>,
    /// Every change and sync: when it was done, its call and its path.
    pub calls: Vec<(Moment, String, PathBuf)>,
}

impl Journal {
    pub fn of(calls: Vec<Call>, root: &Path, covers: &dyn Fn(&Path) -> bool) -> Self {
        let inodes = vec![(0o755, Item::Folder)];
        let journal = Self { inodes, entries: Vec::new(), calls: Vec::new() };
        let mut reader = Reader { journal, root, covers, live: Live::default() };
        // First, since a thread may run before the call that made it has returned.
        for call in calls.iter().filter(|call| call.arguments.contains("CLONE_THREAD")) {
            reader.live.makers.extend(call.result.parse().map(|thread| (thread, call.thread)));
        }
        for call in &calls {
            reader.take(call);
        }
        reader.journal
    }
}

/// What the running program saw.
#[derive(Default)]
struct Live {
    names: HashMap<Name, Inode>,
    lengths: HashMap<Inode, usize>,
    /// By descriptor. Without one, a write goes to the end.
    cursors: HashMap<(Inode, Option<u32>), usize>,
    /// The thread that made each thread but a process's first.
    makers: HashMap<u32, u32>,
    /// What each process last opened under a number.
    opened: HashMap<(u32, u32), PathBuf>,
}

struct Reader<'a> {
    journal: Journal,
    root: &'a Path,
    covers: &'a dyn Fn(&Path) -> bool,
    live: Live,
}

impl Reader<'_> {
    /// `None` if the call is of no concern.
    fn take(&mut self, call: &Call) -> Option<()> {
        // The older form of a call has no folder before each path.
        let has_folders = call.name.trim_end_matches('2').ends_with("at");
        let step = usize::from(has_folders);
        let path = |place: usize| self.path(call, has_folders.then_some(place), place + step);
        let file = || self.within(&descriptor(call.argument(0))?.1);
        let (path, change) = match call.name.as_str() {
            "open" | "openat" | "openat2" => self.open(call)?,
            "write" | "writev" | "pwrite64" => self.write(call, file()?)?,
            "ftruncate" => self.resize(file()?, call.argument(1).parse().ok()?)?,
            "fsync" | "fdatasync" | "syncfs" => return self.sync(call, file()?),
            "mkdir" | "mkdirat" => self.create(path(0)?, call.mode(), Item::Folder)?,
            "symlink" | "symlinkat" => self.create(path(1)?, 0o777, Item::Link(call.text(0)))?,
            "unlink" | "unlinkat" | "rmdir" => {
                let path = path(0)?;
                let change = Change::Names(vec![(self.name(&path)?, None)]);
                (path, change)
            }
            "rename" | "renameat" | "renameat2" => {
                let (from, to) = (path(0)?, path(1 + step)?);
                let left = self.inode(&to).filter(|_| call.arguments.contains("RENAME_EXCHANGE"));
                let names = vec![(self.name(&from)?, left), (self.name(&to)?, self.inode(&from))];
                (to, Change::Names(names))
            }
            "chmod" | "fchmodat" | "fchmod" => {
                let inode = self.inode(&if call.name == "fchmod" { file()? } else { path(0)? })?;
                self.journal.inodes[inode].0 = call.mode();
                return None;
            }
            _ => return None,
        };
        if let Change::Names(names) = &change {
            for (name, inode) in names {
                self.live.names.remove(name);
                self.live.names.extend(inode.map(|inode| (name.clone(), inode)));
            }
        }
        self.journal.calls.push((call.done, call.name.clone(), path));
        self.journal.entries.push(Entry { change, done: call.done, synced: None });
        Some(())
    }

    fn open(&mut self, call: &Call) -> Option<(PathBuf, Change)> {
        let (number, path) = descriptor(&call.result)?;
        let process = self.process(call);
        self.live.opened.insert((process, number?), path.clone());
        let (path, has) = (self.within(&path)?, |flag| call.arguments.contains(flag));
        let found = self.inode(&path);
        let cursor = (found.unwrap_or(self.journal.inodes.len()), number);
        self.live.cursors.remove(&cursor);
        match found {
            None if has("O_CREAT") => self.create(path, call.mode(), Item::File(Vec::new())),
            Some(_) if has("O_TRUNC") => self.resize(path, 0),
            Some(_) if !has("O_APPEND") => self.live.cursors.insert(cursor, 0).and(None),
            _ => None,
        }
    }

    fn create(&mut self, path: PathBuf, mode: u32, item: Item) -> Option<(PathBuf, Change)> {
        let change = Change::Names(vec![(self.name(&path)?, Some(self.journal.inodes.len()))]);
        self.journal.inodes.push((mode & !UMASK, item));
        Some((path, change))
    }

    fn resize(&mut self, path: PathBuf, length: usize) -> Option<(PathBuf, Change)> {
        let file = self.inode(&path)?;
        self.live.lengths.insert(file, length);
        Some((path, Change::Resize { file, length }))
    }

    fn write(&mut self, call: &Call, path: PathBuf) -> Option<(PathBuf, Change)> {
        let (file, mut bytes) = (self.inode(&path)?, call.bytes());
        bytes.truncate(call.result.parse().ok()?);
        let length = self.live.lengths.entry(file).or_default();
        let cursor = self.live.cursors.get_mut(&(file, descriptor(call.argument(0))?.0));
        let offset = match cursor {
            _ if call.name == "pwrite64" => call.arguments.rsplit_once(' ')?.1.parse().ok()?,
            Some(cursor) => std::mem::replace(cursor, *cursor + bytes.len()),
            None => *length,
        };
        *length = (offset + bytes.len()).max(*length);
        Some((path, Change::Write { file, offset, bytes }))
    }

    fn sync(&mut self, call: &Call, path: PathBuf) -> Option<()> {
        let inode = self.inode(&path)?;
        for entry in self.journal.entries.iter_mut().filter(|entry| entry.synced.is_none()) {
            let is_its = match &entry.change {
                Change::Names(names) => names.iter().any(|((folder, _), _)| *folder == inode),
                Change::Write { file, .. } | Change::Resize { file, .. } => *file == inode,
            };
            if entry.done <= call.began && (is_its || call.name == "syncfs") {
                entry.synced = Some((call.done, path.clone()));
            }
        }
        self.journal.calls.push((call.done, call.name.clone(), path));
        Some(())
    }

    /// The path that the arguments at these places give.
    fn path(&self, call: &Call, folder: Option<usize>, text: usize) -> Option<PathBuf> {
        let folder = folder.and_then(|place| descriptor(call.argument(place)));
        let path = folder.map(|(_, path)| path).unwrap_or_default().join(call.text(text));
        let Ok(rest) = path.strip_prefix("/proc/self/fd") else { return self.within(&path) };
        let mut parts = rest.iter();
        let number = parts.next()?.to_str()?.parse().ok()?;
        self.within(&self.live.opened.get(&(self.process(call), number))?.join(parts.as_path()))
    }

    fn process(&self, call: &Call) -> u32 {
        let maker = |thread: &u32| self.live.makers.get(thread).copied();
        std::iter::successors(Some(call.thread), maker).last().unwrap_or(call.thread)
    }

    fn within(&self, path: &Path) -> Option<PathBuf> {
        path.strip_prefix(self.root).ok().filter(|path| (self.covers)(path)).map(Into::into)
    }

    fn name(&self, path: &Path) -> Option<Name> {
        Some((self.inode(path.parent()?)?, path.file_name()?.to_owned()))
    }

    fn inode(&self, path: &Path) -> Option<Inode> {
        path.iter()
            .try_fold(ROOT, |folder, name| self.live.names.get(&(folder, name.into())).copied())
    }
}
