//! Three managers and two workers, each with systemd and a small disk of its own.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use muster_lab::{Cluster, Host, Image, Inventory, Output, PATIENCE};

use crate::history::{Access, Operation, Outcome};
use crate::journal::Journal;
use crate::workload::{IMAGE, PARTS, Part, Releases, SEATS_PER_NODE, STACK};

pub const MANAGERS: [&str; 3] = ["m1", "m2", "m3"];
pub const WORKERS: [&str; 2] = ["w1", "w2"];
pub const NODES: [&str; 5] = ["m1", "m2", "m3", "w1", "w2"];

/// Room for a few stores that were set aside.
const DISK_MEBIBYTES: u32 = 128;

pub struct Site {
    cluster: Cluster,
    /// What each host held when it had last booted.
    pristine: BTreeMap<&'static str, Inventory>,
}

impl Site {
    /// With no node yet.
    pub fn new(muster: &Path) -> Self {
        Self { cluster: Cluster::new(muster), pristine: BTreeMap::new() }
    }

    /// Starts the nodes, and gives them the image.
    pub fn found(&mut self) {
        for name in NODES {
            let role = if MANAGERS.contains(&name) { "manager" } else { "worker" };
            let entry = (name != NODES[0]).then(|| (self.leader().endpoint(), self.token(role)));
            self.cluster.add_host(&Host::with_systemd(name)).give_disk(DISK_MEBIBYTES);
            self.take_stock(name);
            let join = entry.iter().flat_map(|(at, token)| ["--join", at, "--token", token]);
            self.serve(name, &Vec::from_iter(join));
        }
        self.wait_until_whole();
        self.load(&Image::busybox(IMAGE));
    }

    /// Powers a machine on if it is off.
    pub fn boot(&mut self, name: &'static str) {
        if !self[name].is_on() {
            self[name].power_on();
            self.take_stock(name);
        }
    }

    /// Starts `serve`, and does not wait.
    pub fn serve(&mut self, name: &str, options: &[&str]) {
        let seats = format!("--generic-resource=seat={SEATS_PER_NODE}");
        self[name].start(&[&[seats.as_str()], options].concat());
    }

    /// Runs `down` on every node, and waits for each host to be as it was at its boot.
    pub fn take_down(&mut self) {
        NODES.iter().rev().for_each(|name| self[*name].down());
        NODES.iter().for_each(|name| self[*name].host.wait_for_inventory(&self.pristine[name]));
    }

    /// The folders that are to be gone once this is dropped.
    pub fn folders(&self) -> Vec<PathBuf> {
        let hosts = self.members().iter().map(|member| member.host.dir());
        hosts.chain([self.dir()]).map(Path::to_owned).collect()
    }

    pub fn operator<'a>(&self, journal: &'a Journal) -> Operator<'a> {
        let sockets = MANAGERS.map(|name| (name, self[name].socket())).into();
        Operator { binary: self.binary(), sockets, releases: Releases(self.dir().into()), journal }
    }

    fn take_stock(&mut self, name: &'static str) {
        let inventory = self[name].host.inventory();
        self.pristine.insert(name, inventory);
    }
}

/// Runs the `muster` command against the managers, whatever becomes of their hosts.
pub struct Operator<'a> {
    binary: PathBuf,
    pub sockets: BTreeMap<&'static str, PathBuf>,
    pub releases: Releases,
    journal: &'a Journal,
}

impl Operator<'_> {
    /// Deploys every part, and waits until each is ready.
    #[track_caller]
    pub fn roll_out(&self, manager: &str, release: u64) {
        let outputs = std::thread::scope(|scope| {
            let deploy = |part| scope.spawn(move || self.deploy(manager, part, release, None));
            PARTS.map(deploy).map(|thread| thread.join().unwrap())
        });
        for output in outputs {
            output.success();
        }
    }

    /// With a `patience`, it waits only for the answer and not for the tasks.
    pub fn deploy(
        &self,
        manager: &str,
        part: Part,
        release: u64,
        patience: Option<Duration>,
    ) -> Output {
        let mut arguments = self.releases.deploy(part, release);
        arguments.extend(patience.map(|_| "--detach".to_owned()));
        let began = self.journal.now();
        let output = self.run(manager, &arguments, patience.unwrap_or(PATIENCE));
        let outcome = if output.code == Some(0) { Outcome::Done } else { Outcome::Unknown };
        let (through, access, ended) = (manager.into(), Access::Write(release), self.journal.now());
        match part {
            Part::Stack => {
                self.journal.record(Operation {
                    key: STACK.into(),
                    through,
                    access,
                    outcome,
                    began,
                    ended,
                });
            }
            Part::Units | Part::Pod => {
                self.journal.note(format!("{part:?} {release}: {outcome:?}"))
            }
        }
        output
    }

    pub fn run(&self, manager: &str, arguments: &[impl AsRef<str>], patience: Duration) -> Output {
        let mut command = Command::new("timeout");
        command.args(["--signal=KILL", &patience.as_secs().to_string()]).arg(&self.binary);
        command.args(arguments.iter().map(AsRef::as_ref));
        command.env("MUSTER_HOST", format!("unix://{}", self.sockets[manager].display()));
        Output::of(command)
    }
}

impl Deref for Site {
    type Target = Cluster;
    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}
