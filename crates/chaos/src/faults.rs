//! Inflicts a round's faults on the machines, and repairs them.
//!
//! Invariant: the cluster is never harmed beyond what it promises to outlast. So a store is damaged
//! only while the other two are whole.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use muster_lab::{Member, Signal, shell, wait_for};

use crate::api;
use crate::damage::{Area, Damage, Damaged};
use crate::schedule::{Fault, Round};
use crate::site::{NODES, Site};
use crate::watch::Watch;
use crate::workload::STEADY;

pub struct Nemesis<'a> {
    site: &'a mut Site,
    watch: &'a Watch<'a>,
    full: BTreeSet<&'static str>,
    slow: BTreeSet<&'static str>,
    /// The switch's rules.
    losses: Vec<String>,
    /// A node may refuse to start on these.
    damaged: BTreeMap<&'static str, Vec<Damaged>>,
    pub inflicted: usize,
}

impl<'a> Nemesis<'a> {
    pub fn new(site: &'a mut Site, watch: &'a Watch<'a>) -> Self {
        let (full, slow, losses, damaged) = Default::default();
        Self { site, watch, full, slow, losses, damaged, inflicted: 0 }
    }

    /// Returns whether the cluster has to take writes in spite of them.
    pub fn inflict(&mut self, round: &Round) -> bool {
        let harms_store = |fault| matches!(fault, Fault::Damage(Damage { area: Area::Store, .. }));
        let mut may_harm_store = round.faults.iter().any(|(_, fault)| harms_store(*fault));
        let leader = self.site.leader().name();
        let leader = NODES.into_iter().find(|name| *name == leader).unwrap();
        let spares_majority = round.spares_majority(leader);
        if may_harm_store || spares_majority {
            self.site.wait_until_whole();
            // Every node has got over these, so they explain no later exit.
            self.damaged.clear();
        }
        self.watch.journal.note(format!("{leader} leads"));
        for &(victim, fault) in &round.faults {
            let name = victim.name(leader);
            let is_safe = !harms_store(fault) || std::mem::take(&mut may_harm_store);
            if is_safe && (self.site[name].is_on() || fault == Fault::Blackout) {
                self.watch.journal.note(format!("FAULT on {name}: {fault:?}"));
                self.strike(name, fault);
                self.inflicted += 1;
            }
        }
        spares_majority
    }

    fn strike(&mut self, name: &'static str, fault: Fault) {
        let member = &self.site[name];
        let others = self.site.members().iter().filter(|other| other.name() != name);
        match fault {
            Fault::Kill => self.end_serve(name, Signal::KILL),
            Fault::Stop => self.end_serve(name, Signal::TERM),
            Fault::Crash => {
                self.end_serve(name, Signal::KILL);
                self.site.serve(name, &[]);
            }
            Fault::Pause => member.pause(),
            Fault::KillTasks { shims } => {
                let mut doomed = self.watch.look();
                doomed.retain(|it| it.node == name && !STEADY.contains(&it.service.as_str()));
                let pids = doomed.iter().map(|it| match shims && it.parent != 1 {
                    true => it.parent,
                    false => it.pid,
                });
                kill(member, pids);
            }
            Fault::KillHelpers => kill(member, helpers(member, &self.site.binary())),
            Fault::PowerOff => self.power_off(&[name]),
            Fault::Blackout => self.power_off(&NODES),
            Fault::Cut => member.cut(),
            Fault::Split { with } => self.site.partition(&[name, with]),
            Fault::Mute => others.for_each(|other| member.mute_towards(other)),
            Fault::Deafen => others.for_each(|other| other.mute_towards(member)),
            Fault::CutLink { to } => {
                let other =
                    &self.site[if to == name { NODES[usize::from(name == NODES[0])] } else { to }];
                member.mute_towards(other);
                other.mute_towards(member);
            }
            Fault::Delay { kilobits, queue } => {
                member.throttle(kilobits, queue);
                self.slow.insert(name);
            }
            Fault::Lose { percent } => {
                let address = member.address();
                let rule = |end| format!("ip {end} {address} numgen random mod 100 < {percent}");
                self.losses.extend(["saddr", "daddr"].map(rule));
                self.site.lose(&self.losses);
            }
            Fault::FillDisk => {
                member.disk().unwrap().fill(&member.host);
                self.full.insert(name);
            }
            Fault::Damage(damage) => self.damage(name, damage),
        }
    }

    fn damage(&mut self, name: &'static str, damage: Damage) {
        self.end_serve(name, Signal::KILL);
        if damage.area == Area::Tasks {
            self.watch.excuse(name);
        }
        if let Some(damaged) = damage.inflict(&data_dir(&self.site[name])).unwrap() {
            self.watch.journal.note(format!("{name}: damaged {}", damaged.file.display()));
            self.damaged.entry(name).or_default().push(damaged);
        }
        self.site.serve(name, &[]);
    }

    /// No manager answers a client once another machine's disk has stopped.
    fn power_off(&mut self, names: &[&'static str]) {
        names.iter().for_each(|name| self.account_for_exit(name));
        names.iter().for_each(|name| self.site[*name].signal(Signal::STOP));
        for name in names {
            self.watch.remove(name);
            self.site[*name].power_off();
        }
    }

    fn end_serve(&mut self, name: &'static str, signal: Signal) {
        self.account_for_exit(name);
        let member = &mut self.site[name];
        if member.was_started() {
            member.signal(signal);
            member.resume();
            member.wait_for_exit();
        }
    }

    /// If `serve` has ended by itself, it must have named a cause that is true.
    fn account_for_exit(&mut self, name: &'static str) {
        let member = &mut self.site[name];
        if member.is_serving() || !member.was_started() {
            return;
        }
        let (journal, exit) = (self.watch.journal, member.wait_for_exit());
        let words = exit.stderr.rfind("error: ").map_or(&exit.stderr[..], |at| &exit.stderr[at..]);
        journal.note(format!("`serve` ended on {name} with {:?}: {words}", exit.code));
        let damaged = self.damaged.entry(name).or_default();
        let is_named = |it: &Damaged| words.contains(it.file.to_str().unwrap());
        match damaged.iter().rposition(is_named) {
            Some(at) => {
                member.disk().unwrap().free(&member.host);
                damaged.remove(at).restore(&data_dir(member)).unwrap();
            }
            None if self.full.contains(name) && words.contains("No space left") => {}
            None => panic!("`serve` ended unasked on {name}: {words}"),
        }
    }

    /// Returns once every node answers on its socket.
    pub fn repair(&mut self) {
        self.watch.journal.note("REPAIR");
        for name in NODES {
            self.site.boot(name);
            self.watch.add(&self.site[name]);
        }
        if !std::mem::take(&mut self.losses).is_empty() {
            self.site.lose(&[]);
        }
        self.site.heal();
        std::mem::take(&mut self.slow).iter().for_each(|name| self.site[*name].unthrottle());
        for member in self.full.iter().map(|name| &self.site[*name]) {
            member.disk().unwrap().free(&member.host);
        }
        self.site.members().iter().for_each(Member::resume);
        wait_for("every node to serve", || {
            for name in NODES {
                self.account_for_exit(name);
                if !self.site[name].was_started() {
                    self.site.serve(name, &[]);
                }
            }
            let ask =
                |it: &Member| api::get::<serde_json::Value>(&it.socket(), "/version").map(drop);
            self.site
                .members()
                .iter()
                .try_for_each(|it| ask(it).map_err(|why| format!("{}: {why}", it.name())))
        });
        self.full.clear();
        self.watch.journal.note("every node serves");
    }
}

fn data_dir(member: &Member) -> PathBuf {
    member.host.path(member.data_dir())
}

/// The processes of `binary` that are neither `serve` nor a shim.
fn helpers(member: &Member, binary: &Path) -> Vec<u32> {
    let is_helper = |pid: &u32| {
        let dir = member.host.path(format!("/proc/{pid}"));
        let name = fs::read_to_string(dir.join("comm")).unwrap_or_default();
        fs::read_link(dir.join("exe")).is_ok_and(|exe| exe == binary)
            && !["muster", "muster-shim"].contains(&name.trim())
    };
    member.host.processes().into_iter().map(|it| it.pid).filter(is_helper).collect()
}

/// Some may have ended by themselves since.
fn kill(member: &Member, pids: impl IntoIterator<Item = u32>) {
    let script: String =
        pids.into_iter().map(|pid| format!("kill -KILL {pid} || true\n")).collect();
    member.host.run(shell(&script)).success();
}
