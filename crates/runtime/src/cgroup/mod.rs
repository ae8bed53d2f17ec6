//! The node's cgroup subtree: one cgroup for its helpers, and one for each task.
//!
//! Invariant: nothing outside the subtree is changed, except that on cgroup v2 the
//! root must pass its controllers down, for which a container's has to be emptied.
//! On v1 a cgroup with no process may vanish at any time: at each reload, systemd sweeps them
//! out of the hierarchies that it has no use for.

mod device_filter;
mod discover;
mod hierarchy;
mod limits;
mod members;
#[cfg(test)]
mod tests;

use std::{
    fs,
    io::{self, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use muster_model::{id::TaskId, spec::DeviceRule};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    discover::places_of,
    limits::{Setting, settings},
};
use self::{
    hierarchy::{pass_controllers_down, pass_reservations_up, reserved, vacate},
    members::{first_member, kill, members, remove},
};
use crate::{
    error::{Doing, Result, RuntimeError},
    launch::Enclosure,
    layout::Layout,
    sys,
};

const HELPERS: &str = "helpers";

/// The v1 controllers that every task is in; others only if it has a setting there.
const ALWAYS_JOINED: [&str; 5] = ["cpu", "cpuacct", "devices", "memory", "pids"];

/// How often a step is taken while its cgroups keep being swept away under it.
pub(crate) const SWEEPS_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Version {
    /// Also the hybrid of both, where v2 has no controllers.
    V1,
    V2,
}

/// A cgroup in one hierarchy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    /// Where the hierarchy is mounted.
    pub mount: PathBuf,
    pub controllers: Vec<String>,
    pub dir: PathBuf,
}

impl Place {
    pub fn has(&self, controller: &str) -> bool {
        self.controllers.iter().any(|name| name == controller)
    }

    fn child(&self, name: &str) -> Self {
        Self { dir: self.dir.join(name), ..self.clone() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Subtree {
    pub version: Version,
    roots: Vec<Place>,
}

impl Subtree {
    /// Takes over the subtree that an earlier run recorded, or chooses one.
    pub fn ensure(layout: &Layout) -> Result<Self> {
        let subtree = Self::find(layout)?;
        let record = serde_json::to_vec(&subtree).doing("encode the cgroups' places")?;
        fs::write(layout.cgroups_record(), record).doing("record the cgroups' places")?;
        subtree.roots.iter().try_for_each(|root| despite_sweeps(|| subtree.create_root(root)))?;
        Ok(subtree)
    }

    fn create_root(&self, root: &Place) -> Result<()> {
        create(root)?;
        if self.version == Version::V2 {
            vacate(&root.mount).doing("move the processes out of the top cgroup")?;
            [&root.mount, &root.dir].into_iter().for_each(|dir| pass_controllers_down(dir));
        }
        create(&root.child(HELPERS))
    }

    pub fn find(layout: &Layout) -> Result<Self> {
        let recorded = fs::read(layout.cgroups_record())
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        recorded.map_or_else(|| discover::discover(&layout.data_dir), Ok)
    }

    /// Moves a helper here, where stopping the daemon's own cgroup spares it.
    pub fn shelter(&self, pid: u32) -> Result<()> {
        self.roots.iter().try_for_each(|root| {
            let procs = root.child(HELPERS).dir.join("cgroup.procs");
            despite_sweeps(|| {
                self.create_root(root)?;
                write(&procs, &pid.to_string())
                    .doing_with(|| format!("move a helper into {}", procs.display()))
            })
        })
    }

    pub fn task(&self, id: TaskId, within: &[Enclosure], settings: &[Setting]) -> TaskCgroup {
        self.at(within, &id.to_string(), settings)
    }

    /// Makes the cgroups that a task's is to be in, or sets their limits again.
    pub fn enclose(&self, within: &[Enclosure]) -> Result<()> {
        let Some((innermost, outer)) = within.split_last() else { return Ok(()) };
        self.enclose(outer)?;
        let settings = settings(self.version, &innermost.resources, &[]);
        let cgroup = self.at(outer, &innermost.name, &settings);
        cgroup.create(&settings, None)?;
        if self.version == Version::V2 {
            cgroup.own.iter().for_each(|place| pass_controllers_down(&place.dir));
        }
        Ok(())
    }

    fn at(&self, within: &[Enclosure], name: &str, settings: &[Setting]) -> TaskCgroup {
        let below = |root: &Place| {
            within.iter().fold(root.clone(), |place, it| place.child(&it.name)).child(name)
        };
        let joined = |root: &&Place| {
            self.version == Version::V2
                || ALWAYS_JOINED
                    .iter()
                    .copied()
                    .chain(settings.iter().map(Setting::controller))
                    .any(|name| root.has(name))
        };
        let (own, shared): (Vec<_>, Vec<_>) = self.roots.iter().partition(joined);
        TaskCgroup {
            version: self.version,
            own: own.into_iter().map(below).collect(),
            depth: within.len(),
            shared: shared.iter().map(|root| root.child(HELPERS)).collect(),
        }
    }

    /// Kills whatever is left of a task, and removes its cgroups.
    pub fn remove_task(&self, id: TaskId) -> Result<()> {
        self.roots.iter().try_for_each(|root| remove_nested(&root.dir.join(id.to_string()), 0))
    }

    /// Kills every task and helper, and removes the subtree.
    pub fn remove(&self) -> Result<()> {
        self.roots.iter().try_for_each(|root| remove(&root.dir))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TaskCgroup {
    pub version: Version,
    pub own: Vec<Place>,
    /// The hierarchies in which it stays with the helpers.
    pub shared: Vec<Place>,
    /// How many cgroups lie between its own and the subtree's root.
    #[serde(default)]
    pub depth: usize,
}

impl TaskCgroup {
    /// `devices` lists all that the task may use; `None` leaves it every device.
    pub fn create(&self, settings: &[Setting], devices: Option<&[DeviceRule]>) -> Result<()> {
        self.own.iter().try_for_each(create)?;
        for setting in settings {
            let twin = setting.twin.as_ref().map(|(file, value)| self.set(file, value));
            match self.set(setting.file, &setting.value) {
                Err(_) if matches!(twin, Some(Ok(()))) => {}
                Err(RuntimeError::Lacks { .. }) if setting.optional => {}
                outcome => outcome?,
            }
        }
        if settings.iter().any(|setting| setting.file == "memory.low") {
            self.own.iter().for_each(|place| pass_reservations_up(&place.dir, self.depth));
        }
        let Some(rules) = devices else { return Ok(()) };
        let dir = self.file("devices", "").ok_or_else(|| missing("devices.allow"))?;
        match self.version {
            Version::V1 => write(&dir.join("devices.deny"), "a").and_then(|()| {
                let mut allow =
                    fs::OpenOptions::new().write(true).open(dir.join("devices.allow"))?;
                device_filter::v1_lines(rules).try_for_each(|line| allow.write_all(line.as_bytes()))
            }),
            Version::V2 => fs::File::open(dir).and_then(|dir| {
                sys::attach_device_filter(dir.as_fd(), &device_filter::v2_program(rules))
            }),
        }
        .doing("limit the task's devices")
    }

    fn set(&self, file: &'static str, value: &str) -> Result<()> {
        let path = self.file(limits::controller_of(file), file).filter(|path| path.exists());
        write(&path.ok_or_else(|| missing(file))?, value)
            .doing_with(|| format!("set the task's {file} to {value}"))
    }

    fn file(&self, controller: &str, name: &str) -> Option<PathBuf> {
        self.own
            .iter()
            .find(|place| self.version == Version::V2 || place.has(controller))
            .map(|place| place.dir.join(name))
    }

    /// Moves the calling process, which must have one thread, into the cgroup.
    pub fn join(&self) -> Result<()> {
        // Moving just the calling thread spares v1 a lock that waits for every CPU.
        let file = if self.version == Version::V1 { "tasks" } else { "cgroup.procs" };
        let enter = |dir: &Path| write(&dir.join(file), "0");
        let join = |place: &Place| match enter(&place.dir) {
            // A task such as systemd or dockerd passes controllers down, and has moved below.
            Err(busy) if busy.kind() == io::ErrorKind::ResourceBusy => {
                first_member(&place.dir).map_or(Err(busy), |(_, dir)| enter(&dir))
            }
            outcome => outcome,
        };
        self.own.iter().try_for_each(join).doing("enter the task's cgroup")
    }

    pub fn is_whole(&self) -> bool {
        self.own.iter().all(|place| place.dir.exists())
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.own.first().is_some_and(|place| members(&place.dir).contains(&pid))
    }

    /// Returns once no process is left, or after a long wait.
    pub fn kill(&self) {
        self.own.iter().take(1).for_each(|place| kill(&place.dir));
    }

    /// Kills what is in it and removes it, and then those around it that have nothing else.
    pub fn remove(&self) -> Result<()> {
        self.own.iter().try_for_each(|place| remove_nested(&place.dir, self.depth))
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let name = if self.version == Version::V1 { "memory.oom_control" } else { "memory.events" };
        let events = self
            .file("memory", name)
            .and_then(|path| fs::read_to_string(path).ok())
            .unwrap_or_default();
        events.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }
}

fn despite_sweeps(step: impl Fn() -> Result<()>) -> Result<()> {
    (1..SWEEPS_MAX).fold(step(), |outcome, _| outcome.or_else(|_| step()))
}

/// Removes a cgroup, and those of the `depth` around it that have nothing else.
fn remove_nested(dir: &Path, depth: usize) -> Result<()> {
    let had_reserved = dir.ancestors().take(depth + 1).any(|dir| reserved(dir) > 0);
    remove(dir)?;
    dir.ancestors().skip(1).take(depth).for_each(|dir| drop(fs::remove_dir(dir)));
    if had_reserved {
        pass_reservations_up(dir, depth);
    }
    Ok(())
}

fn missing(file: &str) -> RuntimeError {
    RuntimeError::Lacks {
        what: format!("the cgroup setting {file}"),
        remedy: "enable its controller, or remove the limit",
    }
}

fn write(path: &Path, value: &str) -> io::Result<()> {
    fs::OpenOptions::new().write(true).open(path)?.write_all(value.as_bytes())
}

fn create(place: &Place) -> Result<()> {
    let create = || {
        fs::create_dir_all(&place.dir)?;
        // A v1 cpuset starts with no CPU and no memory, and takes no process until it has both.
        for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|_| place.has("cpuset")) {
            if fs::read_to_string(place.dir.join(file))?.trim().is_empty() {
                write(
                    &place.dir.join(file),
                    &fs::read_to_string(place.dir.join("..").join(file))?,
                )?;
            }
        }
        io::Result::Ok(())
    };
    create().doing_with(|| format!("create the cgroup {}", place.dir.display()))
}
