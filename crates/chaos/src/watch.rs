//! Takes the looks that the judge is given, from any thread.
//!
//! Invariant: a look and its verdict are one step, so none is judged by what happened after it.

use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use muster_lab::Member;

use crate::api::{self, Service, Task};
use crate::history::{Access, Operation, Outcome};
use crate::invariants::Judge;
use crate::journal::Journal;
use crate::processes::{self, Hosts, Process};
use crate::workload::STACK;

pub struct Watch<'a> {
    pub journal: &'a Journal,
    seen: Mutex<(Hosts, Judge)>,
}

impl<'a> Watch<'a> {
    pub fn new(journal: &'a Journal) -> Self {
        Self { journal, seen: Mutex::default() }
    }

    /// From its boot on.
    pub fn add(&self, member: &Member) {
        self.lock().0.insert(member.name().to_owned(), member.host.path("/proc"));
    }

    /// Before its power is cut.
    pub fn remove(&self, node: &str) {
        let (hosts, judge) = &mut *self.lock();
        hosts.remove(node);
        judge.excuse_node(node);
    }

    /// What runs on `node` now may end.
    pub fn excuse(&self, node: &str) {
        let mut there = self.look();
        there.retain(|it| it.node == node);
        self.lock().1.excuse(&there);
    }

    /// What runs on the hosts.
    pub fn look(&self) -> Vec<Process> {
        let (hosts, judge) = &mut *self.lock();
        let running = processes::look(hosts);
        judge.processes(&running).into_iter().for_each(|it| self.journal.violation(it));
        running
    }

    /// Asks a manager for its tasks and services. Only one thread may call it.
    pub fn list(&self, manager: &str, socket: &Path) {
        let Ok(tasks) = api::get::<Vec<Task>>(socket, "/tasks?all=true") else { return };
        self.lock().1.listing(&tasks).into_iter().for_each(|it| self.journal.violation(it));
        self.stack_release(manager, socket);
    }

    /// The stack is a register too, which deploys write.
    pub fn stack_release(&self, manager: &str, socket: &Path) -> Option<u64> {
        let began = self.journal.now();
        let services: Vec<Service> = api::get(socket, "/services").ok()?;
        let own = services.iter().filter(|it| it.stack.as_deref() == Some(STACK));
        let mut releases: Vec<u64> =
            own.filter_map(|it| it.labels["release"].as_str()?.parse().ok()).collect();
        releases.dedup();
        if releases.len() > 1 {
            self.journal.violation(format!("I1: a deploy is there in part: {services:?}"));
        }
        self.journal.record(Operation {
            key: STACK.to_owned(),
            through: manager.to_owned(),
            access: Access::Read(releases.first().copied()),
            outcome: Outcome::Done,
            began,
            ended: self.journal.now(),
        });
        releases.pop()
    }

    fn lock(&self) -> MutexGuard<'_, (Hosts, Judge)> {
        self.seen.lock().unwrap()
    }
}
