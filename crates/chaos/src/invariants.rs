//! Judges each look at the hosts, and each listing of tasks, against those before.
//!
//! Invariant: it is given them in the order in which they were taken, and does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{State, Task};
use crate::processes::Process;
use crate::site::WORKERS;
use crate::workload::{EXCLUSIVE, PRIVATE, SEATS_PER_NODE, STEADY, STICKY, WEB};

/// The ended tasks that a slot may keep.
const TASKS_PER_SLOT_MAX: usize = 5;

#[derive(Default)]
pub struct Judge {
    /// The last that was listed of each task.
    listed: BTreeMap<String, Task>,
    /// Where each task, and the sticky service, was first seen to run.
    homes: BTreeMap<String, String>,
    /// Those of the steady services, which nothing may end.
    steady: BTreeSet<Process>,
    excused: BTreeSet<(String, u64)>,
}

impl Judge {
    /// The faults have given these a reason to end.
    pub fn excuse(&mut self, processes: &[Process]) {
        self.excused.extend(processes.iter().map(|it| (it.node.clone(), it.born)));
    }

    /// The same for all that ran on `node`.
    pub fn excuse_node(&mut self, node: &str) {
        self.steady.retain(|it| it.node != node);
    }

    pub fn processes(&mut self, running: &[Process]) -> Vec<String> {
        let mut broken = Vec::new();
        let of = |service: &'static str| running.iter().filter(move |it| it.service == service);
        for process in running {
            let sticky = (process.service == STICKY).then_some(&process.service);
            for (invariant, name) in [("I3", process.task.as_ref()), ("I7", sticky)] {
                let Some(name) = name else { continue };
                let home = self.homes.entry(name.clone()).or_insert_with(|| process.node.clone());
                if *home != process.node {
                    broken.push(format!("{invariant}: {name} ran on {home}, and now {process:?}"));
                }
            }
            let listed = process.task.as_ref().and_then(|task| self.listed.get(task));
            if let Some(task) = listed.filter(|task| task.state == State::Ended) {
                broken.push(format!("I3: {process:?} runs after the end of {task:?}"));
            }
        }
        for twins in crowds(running, 1, |it| it.task.clone()) {
            broken.push(format!("I3: one task has the processes {twins:?}"));
        }
        for all in crowds(of(EXCLUSIVE), 1, |_| Some(())) {
            broken.push(format!("I4: the exclusive service runs as {all:?}"));
        }
        for holders in crowds(running, 1, |it| it.addresses.clone()) {
            broken.push(format!("I5: one address is held by {holders:?}"));
        }
        for guests in crowds(of(WEB), SEATS_PER_NODE, |it| Some(it.node.clone())) {
            broken.push(format!("I6: there are not seats for all of {guests:?}"));
        }
        for stray in of(PRIVATE).filter(|it| !WORKERS.contains(&it.node.as_str())) {
            broken.push(format!("I7: {stray:?} is not on a worker"));
        }
        let identity = |it: &Process| (it.node.clone(), it.born);
        for old in self.steady.iter().filter(|it| !self.excused.contains(&identity(it))) {
            if !running.iter().any(|it| it.pid == old.pid && identity(it) == identity(old)) {
                broken.push(format!("I13: {old:?} has ended for no reason"));
            }
        }
        self.steady = STEADY.into_iter().flat_map(of).cloned().collect();
        broken
    }

    /// A unit's task is left out, since it is a stay on a node, and goes back and forth with the unit.
    pub fn listing(&mut self, tasks: &[Task]) -> Vec<String> {
        let mut broken = Vec::new();
        let tasks = || tasks.iter().filter(|it| !it.service.ends_with(".service"));
        for task in tasks() {
            let Some(old) = self.listed.insert(task.id.clone(), task.clone()) else { continue };
            if task.state < old.state || old.node.as_ref().is_some_and(|_| old.node != task.node) {
                broken.push(format!("I3: {old:?} became {task:?}"));
            }
        }
        let live = || tasks().filter(|it| it.state < State::Orphaned);
        let wanted = live().filter(|it| it.desired_state == "running");
        for rivals in crowds(wanted, 1, |it| Some(it.place())) {
            let starts_first = rivals[0].service == WEB;
            if rivals.len() > 2 || !starts_first {
                broken.push(format!("I4: one slot is to run {rivals:?}"));
            }
        }
        // A successor that has not started may count on what the task before it holds.
        let started = live().filter(|it| it.state >= State::Starting);
        for holders in crowds(started, 1, |it| it.addresses.clone()) {
            broken.push(format!("I5: one address is given to {holders:?}"));
        }
        let ended = tasks().filter(|it| it.state == State::Ended);
        for kept in crowds(ended, TASKS_PER_SLOT_MAX, |it| Some(it.place())) {
            broken.push(format!("I14: {} keeps {} ended tasks", kept[0].place(), kept.len()));
        }
        broken
    }
}

/// The groups of more than `limit` items that have a key in common.
fn crowds<'a, T, K: Ord, Keys: IntoIterator<Item = K>>(
    items: impl IntoIterator<Item = &'a T>,
    limit: usize,
    keys: impl Fn(&T) -> Keys,
) -> Vec<Vec<&'a T>> {
    let mut groups: BTreeMap<K, Vec<_>> = BTreeMap::new();
    for item in items {
        keys(item).into_iter().for_each(|key| groups.entry(key).or_default().push(item));
    }
    groups.into_values().filter(|group| group.len() > limit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(service: &str, node: &str, task: &str) -> Process {
        let (service, node, task) = (service.into(), node.into(), Some(task.into()));
        Process { service, node, task, ..Process::default() }
    }

    fn task(id: &str, state: State) -> Task {
        let (id, desired_state) = (id.into(), "running".into());
        Task { id, state, desired_state, service: WEB.into(), slot: Some(1), ..Task::default() }
    }

    #[track_caller]
    fn assert_breaks(invariant: &str, broken: &[String]) {
        assert!(matches!(broken, [one] if one.starts_with(invariant)), "{invariant}: {broken:?}");
    }

    #[test]
    fn each_planted_fault_on_the_hosts_is_caught() {
        let web = |node, task| process(WEB, node, task);
        let one = |node, task| process(EXCLUSIVE, node, task);
        let addressed = |task| Process { addresses: vec!["10.0.0.2".into()], ..web("w1", task) };
        for (invariant, before, after) in [
            ("I3", vec![web("w1", "a")], vec![web("w2", "a")]),
            ("I3", vec![], vec![web("w1", "a"), web("w1", "a")]),
            ("I4", vec![one("w1", "a")], vec![one("w1", "a"), one("w2", "b")]),
            ("I5", vec![addressed("a")], vec![addressed("a"), addressed("b")]),
            ("I6", vec![], vec![web("w1", "a"), web("w1", "b"), web("w1", "c")]),
            ("I7", vec![process(STICKY, "w1", "a")], vec![process(STICKY, "w2", "b")]),
            ("I7", vec![process(PRIVATE, "w1", "a")], vec![process(PRIVATE, "m1", "b")]),
            ("I13", vec![process(STEADY[0], "w1", "a")], vec![]),
        ] {
            let mut judge = Judge::default();
            assert_eq!(judge.processes(&before), [""; 0]);
            assert_breaks(invariant, &judge.processes(&after));
        }
    }

    #[test]
    fn each_planted_fault_in_a_listing_is_caught() {
        let running = |id| task(id, State::Running);
        let on = |node: &str| Task { node: Some(node.into()), ..running("a") };
        let sticky = |id| Task { service: STICKY.into(), ..running(id) };
        let addressed = |id| Task { addresses: vec!["10.0.0.2/24".into()], ..running(id) };
        let ended = |count| (0..count).map(|id| task(&format!("{id}"), State::Ended)).collect();
        for (invariant, before, after) in [
            ("I3", vec![task("a", State::Ended)], vec![running("a")]),
            ("I3", vec![on("w1")], vec![on("w2")]),
            ("I4", vec![running("a"), running("b")], ["a", "b", "c"].map(running).into()),
            ("I4", vec![sticky("a")], vec![sticky("a"), sticky("b")]),
            ("I5", vec![addressed("a")], vec![addressed("a"), addressed("b")]),
            ("I14", ended(TASKS_PER_SLOT_MAX), ended(TASKS_PER_SLOT_MAX + 1)),
        ] {
            let mut judge = Judge::default();
            assert_eq!(judge.listing(&before), [""; 0]);
            assert_breaks(invariant, &judge.listing(&after));
        }
        let mut judge = Judge::default();
        judge.listing(&[task("a", State::Ended)]);
        assert_breaks("I3", &judge.processes(&[process(WEB, "w1", "a")]));
    }

    #[test]
    fn an_excuse_covers_one_process_and_not_its_successor() {
        let first = [process(STEADY[0], "w1", "a")];
        let second = [Process { born: 1, ..process(STEADY[0], "w1", "b") }];
        let mut judge = Judge::default();
        judge.excuse(&first);
        assert_eq!([judge.processes(&first), judge.processes(&second)].concat(), [""; 0]);
        assert_breaks("I13", &judge.processes(&[]));
    }
}
