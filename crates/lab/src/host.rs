//! A test host: namespaces and cgroups enough to run a node as on a machine of its own.
//!
//! Invariant: a host has no route out, and it ends, leaving nothing, when its last handle is
//! dropped or the test dies.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::thread::{ThreadNameSpaceType as Namespaces, move_into_thread_name_spaces};
use tempfile::TempDir;

use crate::cgroup::Cgroup;
use crate::requirements::search_path;
use crate::systemd;

/// Set in the copy of a test that [`Host::run_this_test`] starts.
const INSIDE: &str = "MUSTER_LAB_INSIDE";

/// A handle to a test host.
///
/// The host sees the machine's files, but has its own `/run`, `/var/lib`, `/dev/shm` and
/// `/etc/resolv.conf` (which is `resolv.conf` in [`Host::dir`]).
#[derive(Clone)]
pub struct Host(Arc<Shared>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    OnlyCgroupV2,
    Systemd,
}

struct Shared {
    name: String,
    kind: Kind,
    dir: PathBuf,
    pid: u32,
    init: OwnedFd,
    cgroups: Vec<Cgroup>,
    keeper: Child,
    disk: Option<Arc<TempDir>>,
}

impl Host {
    /// Starts a host with the machine's layout of cgroups, and no interface but loopback.
    pub fn new(name: &str) -> Self {
        Self::start(name, Kind::Plain)
    }

    /// Starts a host with only cgroup v2 mounted. On a hybrid machine it has no controllers.
    pub fn with_cgroup_v2(name: &str) -> Self {
        Self::start(name, Kind::OnlyCgroupV2)
    }

    /// A fresh host of the same name and kind, with the same disk if it has one.
    pub(crate) fn successor(&self) -> Self {
        match self.0.kind {
            Kind::Systemd => Self::boot(self.name(), self.0.disk.clone()),
            kind => Self::start(self.name(), kind),
        }
    }

    /// Runs `body` in a process that is wholly inside a new host, by running the calling test again
    /// there. Its working directory is the host's [`Host::dir`]. Call it first thing in the test.
    pub fn run_this_test(body: impl FnOnce()) {
        Self::run_this_test_in(Self::new, body);
    }

    /// The same in the host that `start` makes.
    pub fn run_this_test_in(start: fn(&str) -> Self, body: impl FnOnce()) {
        if std::env::var_os(INSIDE).is_some() {
            return body();
        }
        let thread = std::thread::current();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", thread.name().unwrap(), "--nocapture"]).env(INSIDE, "1");
        let report = start("test").run(command).success();
        assert!(report.contains(" 1 passed"), "the test did not run in its host:\n{report}");
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether its `/dev` is not the machine's.
    pub(crate) fn has_own_devices(&self) -> bool {
        self.0.kind == Kind::Systemd
    }

    /// A folder on disk, at the same path in the host and outside. Commands start in it.
    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    /// The machine's pid for the host's first process.
    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    /// Where the test finds what the host sees at the absolute `path`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        format!("/proc/{}/root{}", self.pid(), path.as_ref().display()).into()
    }

    /// Writes a file below [`Host::dir`], making its folders, and returns its full path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Runs `body` on a thread in the host's network namespace. A socket that it opens stays there,
    /// and so does a program that it starts.
    pub fn in_network<T: Send>(&self, body: impl FnOnce() -> T + Send) -> T {
        self.in_network_of(1, body)
    }

    /// The same in the network namespace of the host's process `pid`, such as a container's.
    pub fn in_network_of<T: Send>(&self, pid: u32, body: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(self.path(format!("/proc/{pid}/ns/net"))).unwrap();
        let outcome = std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                move_into_thread_name_spaces(namespace.as_fd(), Namespaces::NETWORK).unwrap();
                body()
            });
            thread.join()
        });
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Its claim on the processors while others want them too, where other hosts have 100. It does
    /// nothing without the `cpu` controller.
    pub fn set_cpu_weight(&self, weight: u32) {
        for cgroup in &self.0.cgroups {
            for (file, value) in [("cpu.weight", weight), ("cpu.shares", weight * 1024 / 100)] {
                if cgroup.path.join(file).exists() {
                    fs::write(cgroup.path.join(file), value.to_string()).unwrap();
                }
            }
        }
    }

    /// Kills every process in the host, and waits until they are gone. It can run nothing afterwards.
    pub fn end(&self) {
        self.0.kill();
        crate::wait_for("the host to end", || crate::process::has_ended(&self.0.init));
    }

    /// Starts `command` in the host. The calling thread must reap the child, since the host cannot
    /// end before that, and can start no thread afterwards.
    pub(crate) fn fork_into(&self, mut command: Command) -> std::io::Result<Child> {
        let init = self.0.init.try_clone()?;
        let dir = self.dir().join(command.get_current_dir().unwrap_or(Path::new("")));
        let dir = std::ffi::CString::new(dir.into_os_string().into_encoded_bytes())?;
        let open = |cgroup: &Cgroup| File::options().write(true).open(cgroup.entrance());
        let entrances = self.0.cgroups.iter().map(open).collect::<Result<Vec<_>, _>>()?;

        // A pid namespace is entered by a process's children, not by the process itself.
        move_into_thread_name_spaces(init.as_fd(), Namespaces::PROCESS_ID)?;
        let others = Namespaces::NETWORK
            | Namespaces::MOUNT
            | Namespaces::HOST_NAME_AND_NIS_DOMAIN_NAME
            | Namespaces::INTER_PROCESS_COMMUNICATION
            | Namespaces::CONTROL_GROUP;
        let enter = move || {
            for entrance in &entrances {
                rustix::io::write(entrance, b"0")?;
            }
            move_into_thread_name_spaces(init.as_fd(), others)?;
            Ok(rustix::process::chdir(dir.as_c_str())?)
        };
        #[allow(unsafe_code)]
        // SAFETY: `enter` only makes system calls, on values prepared before the fork.
        unsafe {
            command.pre_exec(enter);
        }
        command.current_dir("/").spawn()
    }

    pub(crate) fn start(name: &str, kind: Kind) -> Self {
        Self::start_on(name, kind, None)
    }

    pub(crate) fn start_on(name: &str, kind: Kind, disk: Option<Arc<TempDir>>) -> Self {
        let dir = make_dir();
        let cgroups = Cgroup::create_all(dir.file_name().unwrap().to_str().unwrap());
        let paths: Vec<_> = cgroups.iter().map(|cgroup| cgroup.path.to_str().unwrap()).collect();

        let mut command = Command::new("sh");
        command.args(["-c", include_str!("keep.sh"), "keep"]).arg(&dir).arg(paths.join("\n"));
        command.args(["sh", "-c", include_str!("boot.sh"), "boot", name]).arg(&dir);
        if kind == Kind::OnlyCgroupV2 {
            command.args(["/sys/fs/cgroup", ""]);
        } else {
            for cgroup in &cgroups {
                command.arg(&cgroup.mount_point).arg(&cgroup.controllers);
            }
        }
        command.env("INIT", if kind == Kind::Systemd { include_str!("systemd.sh") } else { "" });
        command.env("MACHINE_ID", systemd::machine_id(name));
        command.env("DISK", disk.as_deref().map_or(Path::new(""), TempDir::path));
        command.env("MOUNT_DISK", include_str!("disk.sh"));
        // In a group of its own, the keeper outlives a Ctrl-C and can clean up after it.
        command.process_group(0).current_dir("/").env("PATH", search_path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut keeper = command.spawn().expect("sh should start");

        let mut line = String::new();
        BufReader::new(keeper.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let Some(pid) = line.trim().parse().ok().and_then(Pid::from_raw) else {
            panic!("test host {name} did not start; its keeper ended with {:?}", keeper.wait());
        };
        let init = pidfd_open(pid, PidfdFlags::empty()).unwrap();
        let pid = pid.as_raw_pid().unsigned_abs();
        if kind == Kind::Systemd {
            // It takes the cgroup that it starts in for its root, so it is not moved before that.
            crate::wait_for("systemd to boot", || systemd::has_bus(pid));
        }
        cgroups.iter().for_each(Cgroup::vacate_root);
        let name = name.to_owned();
        Self(Arc::new(Shared { name, kind, dir, pid, init, cgroups, keeper, disk }))
    }
}

/// `/var/tmp` is on disk, where `fsync` costs what it should, and short enough for socket paths.
pub(crate) fn scratch_dir() -> TempDir {
    let parent = std::env::var_os("MUSTER_LAB_DIR").unwrap_or_else(|| "/var/tmp".into());
    tempfile::Builder::new().prefix("lab-").tempdir_in(parent).unwrap()
}

fn make_dir() -> PathBuf {
    let dir = scratch_dir().keep();
    fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
    for folder in ["var-lib", "home", "output"] {
        fs::create_dir(dir.join(folder)).unwrap();
    }
    fs::write(dir.join("resolv.conf"), "nameserver 127.0.0.1\n").unwrap();
    dir
}

impl Shared {
    /// When the first process ends, the kernel kills every other in the host.
    fn kill(&self) {
        let signal = if self.kind == Kind::Systemd { Signal::KILL } else { Signal::TERM };
        let _ = pidfd_send_signal(&self.init, signal);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.kill();
        let _ = self.keeper.wait();
    }
}
