//! One turn of the planner: inputs are noted, then the services that they touch are planned.
//!
//! Invariant: the pass's state is the state that it began with plus its changes,
//! and an input only says where to look. Work that does not fit in the pass can be
//! found again from the state alone.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::Ipv4Addr,
    sync::Arc,
};

use muster_model::{
    change::Change,
    id::{NetworkId, ServiceId, TaskId},
    refusal::Refusal,
    service::Service,
    slot::SlotRecord,
    state::{SlotGroup, State},
    task::Slot,
    time::Timestamp,
};
use rand::{Rng, RngExt};

use crate::{
    events,
    placement::Ripples,
    service::{self, Round, scale},
};

/// A pass plans no further slot once it has made this many changes, which keeps a log entry small.
pub const CHANGES_PER_PASS: usize = 4096;

/// One service's share of a pass, so that a huge service does not hold up a small one.
const CHANGES_PER_SERVICE: usize = 1024;

/// A new slot's record and its task.
const CHANGES_PER_SLOT: usize = 2;

/// With more services than this to plan, those that a command names go first.
const CROWD: usize = 256;

/// After this many tasks of one pass, the ids of the rest share their first [`STEM_BITS`].
const SCATTERED_TASKS: usize = 32;

/// Between two and three of the twelve digits that listings show.
const STEM_BITS: u32 = 12;

pub struct Pass<'r> {
    /// The state that it began with.
    before: State,
    pub(crate) state: State,
    pub(crate) now: Timestamp,
    rng: &'r mut dyn Rng,
    pub(crate) changes: Vec<Change>,
    work: BTreeMap<ServiceId, Work>,
    /// The services that a command has changed, and about how many changes they will bring.
    commissioned: BTreeSet<ServiceId>,
    changes_owed: usize,
    tasks_made: usize,
    /// The id of the last task that was scattered.
    stem: u128,
    ripples: Ripples,
    /// The slot record that was written last, which equal ones share.
    pub(crate) last_record: Option<Arc<SlotRecord>>,
    /// Whether a task that had no place may have one now.
    pub(crate) room_changed: bool,
    /// Whether the command under way is a deployer's.
    pub(crate) is_for_deployer: bool,
    /// The last address given on each network. They are written once, at the end.
    pub(crate) cursors: BTreeMap<NetworkId, Ipv4Addr>,
}

#[derive(Clone, Default)]
pub(crate) struct Work {
    /// Look at everything about the service that could need a change.
    pub whole: bool,
    pub slots: BTreeSet<Slot>,
}

#[derive(Debug)]
pub struct Planned {
    /// With `changes` applied.
    pub state: State,
    pub changes: Vec<Change>,
    /// For each service that was planned, when to wake it. This replaces its earlier time.
    pub wake: BTreeMap<ServiceId, Option<Timestamp>>,
    /// Services with work that did not fit. Wake them in the next pass.
    pub unfinished: BTreeSet<ServiceId>,
}

impl<'r> Pass<'r> {
    pub fn new(state: State, now: Timestamp, rng: &'r mut dyn Rng) -> Self {
        Self {
            before: state.clone(),
            state,
            now,
            rng,
            changes: Vec::new(),
            work: BTreeMap::new(),
            commissioned: BTreeSet::new(),
            changes_owed: 0,
            tasks_made: 0,
            stem: 0,
            ripples: Ripples::default(),
            last_record: None,
            room_changed: false,
            is_for_deployer: false,
            cursors: BTreeMap::new(),
        }
    }

    /// With the changes so far.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Plans these services: their time has come, or they were left unfinished.
    pub fn wake(&mut self, services: impl IntoIterator<Item = ServiceId>) {
        for service in services {
            self.work.entry(service).or_default().whole = true;
        }
    }

    /// Plans a service that a command has changed.
    pub(crate) fn commission(&mut self, service: ServiceId) {
        self.wake([service]);
        if self.commissioned.insert(service) {
            self.changes_owed += self.changes_to_open(service).min(CHANGES_PER_SERVICE);
        }
    }

    /// For the numbered slots that the service has yet to get.
    pub(crate) fn changes_to_open(&self, id: ServiceId) -> usize {
        let missing = |service: &Arc<Service>| scale::missing(&service.spec, self.state.slots(id));
        self.state.service(id).and_then(missing).unwrap_or(0) as usize * CHANGES_PER_SLOT
    }

    /// Plans every service. A new leader needs nothing else.
    pub fn wake_all(&mut self) {
        let state = self.state.clone();
        self.wake(state.services().map(|service| service.id).chain(state.departing_services()));
        self.ensure_network_key();
    }

    /// Whether further inputs had better wait for the next pass.
    pub fn is_full(&self) -> bool {
        self.changes.len() + self.changes_owed >= CHANGES_PER_PASS
    }

    pub fn finish(mut self) -> Planned {
        let (mut wake, mut unfinished) = (BTreeMap::new(), BTreeSet::new());
        let limit = self.changes.len() + CHANGES_PER_PASS;
        self.ripples.spread(&self.state, &mut self.work);
        let mut queue: VecDeque<_> = std::mem::take(&mut self.work).into_iter().collect();
        let mut followers = BTreeSet::new();
        queue.iter().for_each(|(service, _)| followers.extend(self.waiting_for(*service)));
        // These come second, so that a task that is restarted gets its own room back.
        if self.room_changed {
            followers.extend(self.state.unplaced_services());
        }
        loop {
            self.put_in_order(&mut queue);
            while let Some((service, work)) = queue.pop_front() {
                if self.changes.len() >= limit {
                    unfinished.insert(service);
                    continue;
                }
                let (before, waiting) = (self.changes.len(), self.waiting_for(service));
                let limit = limit.min(before + CHANGES_PER_SERVICE);
                let name = self.state.service_name(service).cloned();
                let ending = Round::run(&mut self, service, work, limit);
                self.wake(name.map_or(Vec::new(), |it| service::queue::released(&self.state, &it)));
                wake.insert(service, ending.wake);
                unfinished.extend(ending.cut_short.then_some(service));
                if self.changes.len() > before {
                    followers.extend(waiting);
                }
                self.put_tied_first(&mut queue, &unfinished);
            }
            for follower in std::mem::take(&mut followers) {
                self.work.entry(follower).or_default();
            }
            let next = std::mem::take(&mut self.work).into_iter();
            queue = next.filter(|(service, _)| !unfinished.contains(service)).collect();
            if queue.is_empty() {
                break;
            }
        }
        self.delete_retired();
        self.tend_network_key();
        for (network, ip) in std::mem::take(&mut self.cursors) {
            if self.state.network(network).is_some() {
                self.emit(Change::MoveCursor { network, ip });
            }
        }
        if let Some(events) = events::record(&self.before, &self.changes, &self.state, self.now) {
            self.emit(events);
        }
        Planned { state: self.state, changes: self.changes, wake, unfinished }
    }

    /// By name: ids are random, and a preview has to give each task the node that the deploy will.
    /// But a small deploy waits neither for huge services nor for a crowd of others.
    fn put_in_order(&self, queue: &mut VecDeque<(ServiceId, Work)>) {
        let is_crowded = queue.len() > CROWD;
        queue.make_contiguous().sort_by_cached_key(|(service, _)| {
            let can_wait = (is_crowded && !self.commissioned.contains(service))
                || self.changes_to_open(*service) > CHANGES_PER_SERVICE;
            (can_wait, self.state.service_name(*service).cloned())
        });
    }

    /// Tied services are planned one after the other, so that no third takes the room found for them.
    fn put_tied_first(
        &mut self,
        queue: &mut VecDeque<(ServiceId, Work)>,
        unfinished: &BTreeSet<ServiceId>,
    ) {
        let mut tied = BTreeMap::new();
        self.ripples.spread(&self.state, &mut tied);
        let mut tied: Vec<_> =
            tied.into_iter().filter(|(id, _)| !unfinished.contains(id)).collect();
        tied.sort_by_cached_key(|(service, _)| self.state.service_name(*service).cloned());
        for (service, mut work) in tied.into_iter().rev() {
            let queued = queue.iter().position(|(other, _)| *other == service);
            if let Some((_, queued)) = queued.and_then(|at| queue.remove(at)) {
                work.whole |= queued.whole;
                work.slots.extend(queued.slots);
            }
            queue.push_front((service, work));
        }
    }

    /// The services with a task that may be waiting for this one.
    fn waiting_for(&self, service: ServiceId) -> Vec<ServiceId> {
        let Some(name) = self.state.service_name(service) else { return Vec::new() };
        let is_removed = self.state.service(service).is_none();
        let namesake = is_removed.then(|| self.state.service_named(name.as_str())).flatten();
        (self.state.dependents(name).chain(namesake.map(|it| it.id)))
            .filter(|id| *id != service && self.state.slots(*id).count(SlotGroup::Gated) > 0)
            .collect()
    }

    pub(crate) fn emit(&mut self, change: Change) {
        self.ripples.note(&self.state, &change);
        self.state.apply(&change);
        self.changes.push(change);
    }

    pub(crate) fn touch(&mut self, service: ServiceId, slot: Slot) {
        self.work.entry(service).or_default().slots.insert(slot);
    }

    /// For an id.
    pub(crate) fn random_bits(&mut self) -> u128 {
        self.rng.random()
    }

    /// Tasks that are made in bulk lie together in the state. Scattered, each would have every
    /// manager copy a path of the map of all tasks.
    pub(crate) fn task_id(&mut self) -> TaskId {
        let (bits, own) = (self.random_bits(), u128::MAX >> STEM_BITS);
        self.tasks_made += 1;
        if self.tasks_made <= SCATTERED_TASKS {
            self.stem = bits;
        }
        TaskId::from_bits(self.stem & !own | bits & own)
    }

    /// Runs `step`, and leaves no trace of it if it is refused.
    pub(crate) fn attempt<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let (state, changes, cursors) =
            (self.state.clone(), self.changes.len(), self.cursors.clone());
        step(self).inspect_err(|_| {
            (self.state, self.cursors) = (state, cursors);
            self.changes.truncate(changes);
            self.ripples.doubt_ties();
        })
    }
}
