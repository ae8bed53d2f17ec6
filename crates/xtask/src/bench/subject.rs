//! One node of a system that is measured, in its test host.

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;

use muster_lab::{Cable, Host, Image, Signal, Switch};

use super::Options;
use super::system::{IMAGE, Kind, System, WORKLOAD};
use super::timing::{REST, poll};
use crate::Result;

pub struct Subject {
    pub system: Box<dyn System>,
    pub host: Host,
    /// The processes that make up an empty host.
    furniture: BTreeSet<u32>,
    pub cable: Cable,
}

impl Subject {
    pub fn new(kind: Kind, options: &Options, switch: &Switch, name: &str) -> Self {
        let (host, address) = (Host::new(name), switch.new_address());
        let cable = switch.plug(&host, address);
        let system = kind.install(&host, &address.to_string(), options);
        let furniture = host.processes().iter().map(|process| process.pid).collect();
        Self { system, host, furniture, cable }
    }

    pub fn start(&mut self) -> Result<()> {
        self.system.start()?;
        poll("a ready node", || Ok(self.system.ready_nodes() == 1))
    }

    pub fn load(&mut self) -> Result<()> {
        let archive = self.host.dir().join("image.tar");
        let id = Image::busybox(IMAGE).save(&archive);
        self.system.load(&archive, &id)
    }

    pub fn run_tasks(&self, count: u32) -> Result<()> {
        self.system.create_service(count)?;
        // Listing processes costs more than asking, so it only confirms the answer.
        poll("the tasks to run", || {
            Ok(self.system.running()? == u64::from(count)
                && self.workload().len() == count as usize)
        })
    }

    pub fn replace_killed_task(&self) -> Result<()> {
        let killed = self.workload().pop_first().ok_or("the task has no process")?;
        self.host.kill(killed, Signal::KILL);
        poll("the task to be back", || {
            Ok(self.workload().iter().any(|pid| *pid != killed) && self.system.running()? == 1)
        })
    }

    pub fn workload(&self) -> BTreeSet<u32> {
        let command = WORKLOAD.join(" ");
        let processes = self.host.processes().into_iter();
        processes.filter(|process| process.command == command).map(|process| process.pid).collect()
    }

    /// The proportional set size, in MiB, of every process but the workload's.
    pub fn overhead_at_rest(&self) -> Result<f64> {
        sleep(REST);
        let aside = &self.workload() | &self.furniture;
        let mut kibibytes = 0.0;
        for process in self.host.processes().iter().filter(|p| !aside.contains(&p.pid)) {
            // A process that has just ended holds nothing.
            let path = self.host.path(format!("/proc/{}/smaps_rollup", process.pid));
            let rollup = fs::read_to_string(path).unwrap_or_default();
            if let Some(size) = rollup.lines().find_map(|line| line.strip_prefix("Pss:")) {
                kibibytes += size.trim_end_matches("kB").trim().parse::<f64>()?;
            }
        }
        Ok(kibibytes / 1024.0)
    }
}
