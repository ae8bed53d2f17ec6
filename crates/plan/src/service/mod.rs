//! Plans one service: which of its slots to look at, and in what order.
//!
//! Invariant: a round that is told only which slots were reported on leaves
//! nothing for a whole round to do, and it visits no slot that is at rest.

pub mod canary;
mod cleanup;
mod gate;
mod one_off;
pub mod pod;
pub mod queue;
pub mod rebalance;
pub mod rollout;
pub mod scale;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_model::{
    id::{NodeId, ServiceId},
    reason::Reason,
    service::{RevisionNumber, Service},
    spec::{Mode, ServiceSpec},
    state::{SlotGroup, Slots},
    task::Slot,
    time::Timestamp,
};

use crate::{
    Pass,
    pass::Work,
    placement::{self, Ranking, filter, ties},
};

pub struct Round<'p, 'r> {
    pub pass: &'p mut Pass<'r>,
    pub service: Arc<Service>,
    /// What a slot that is gated has to wait for.
    pub gate: Option<Reason>,
    pub rankings: BTreeMap<RevisionNumber, Option<Ranking>>,
    /// Set when something has changed for every slot.
    pub whole: bool,
    /// The pass's number of changes at which this round stops.
    limit: usize,
    cut_short: bool,
}

pub struct Ending {
    pub wake: Option<Timestamp>,
    pub cut_short: bool,
}

impl<'p, 'r> Round<'p, 'r> {
    pub fn new(pass: &'p mut Pass<'r>, service: Arc<Service>, whole: bool, limit: usize) -> Self {
        let (gate, rankings) = (gate::awaited(&pass.state, &service), BTreeMap::new());
        Self { pass, service, gate, rankings, whole, limit, cut_short: false }
    }

    pub fn run(pass: &'p mut Pass<'r>, id: ServiceId, mut work: Work, limit: usize) -> Ending {
        let Some(service) = pass.state.service(id).cloned() else {
            return Ending { wake: None, cut_short: !pass.wind_up(id, &work, limit) };
        };
        let mut round = Self::new(pass, service, work.whole, limit);
        if round.expire() {
            return Ending { wake: None, cut_short: !round.pass.wind_up(id, &work, limit) };
        }
        loop {
            let whole = std::mem::take(&mut round.whole);
            round.sweep(std::mem::take(&mut work.slots), whole);
            if !round.whole || round.cut_short {
                break;
            }
        }
        round.pass.tidy(id);
        Ending { wake: round.wake(), cut_short: round.cut_short }
    }

    fn sweep(&mut self, reported: impl IntoIterator<Item = Slot>, whole: bool) {
        let now = self.pass.now;
        let whole = self.begin_run(whole);
        // Before the tasks are tended, so that a surplus slot is not restarted.
        self.remove_surplus(whole);
        let slots = self.slots().clone();
        self.visit(reported);
        self.visit(slots.due().take_while(|(due, _)| *due <= now).map(|(_, slot)| slot));
        if whole {
            if !self.is_piling_up() {
                self.visit(slots.group(SlotGroup::Unsettled));
            }
            self.visit(self.evicted());
        }
        // These may wait for a slot of their partner that is on no node yet.
        if whole || ties::has_mutual_partner(&self.pass.state, &self.service.spec) {
            self.visit(slots.group(SlotGroup::Accompanied));
        }
        self.add_missing(whole);
        self.visit_while_changing(SlotGroup::Gated);
        self.visit_while_changing(SlotGroup::AtFloor);
        self.advance_rollout();
        let slots = self.slots().clone();
        self.visit(slots.group(SlotGroup::UnplacedTied));
        for group in slots.groups().filter(|group| matches!(group, SlotGroup::Unplaced(_))) {
            self.visit_while_changing(group);
        }
        self.advance_rebalance();
        self.end_run();
    }

    /// Whether more slots are to be opened than this round has room for, and the unsettled ones
    /// so far only lack a node. A later round looks at those, or each round would look at all again.
    fn is_piling_up(&self) -> bool {
        let unplaced = self.slots().count(SlotGroup::Unplaced(self.service.revision));
        let room = self.limit.saturating_sub(self.pass.changes.len());
        matches!(self.service.spec.mode, Mode::Replicated { .. })
            && self.slots().count(SlotGroup::Unsettled) == unplaced
            && self.pass.changes_to_open(self.service.id) > 2 * room
    }

    pub fn slots(&self) -> &Slots {
        self.pass.state.slots(self.service.id)
    }

    /// Whether the pass has room for one more slot's changes. If not, the round is
    /// marked unfinished.
    pub fn has_budget(&mut self) -> bool {
        self.cut_short |= self.pass.changes.len() >= self.limit;
        !self.cut_short
    }

    fn visit(&mut self, slots: impl IntoIterator<Item = Slot>) {
        for slot in slots {
            if !self.has_budget() {
                return;
            }
            self.tend(slot);
        }
    }

    /// For slots that all wait for one thing: where the first cannot move, neither can the rest.
    fn visit_while_changing(&mut self, group: SlotGroup) {
        let slots = self.slots().clone();
        for slot in slots.group(group) {
            let before = self.pass.changes.len();
            self.visit([slot]);
            if self.pass.changes.len() == before {
                return;
            }
        }
    }

    /// The slots with a task on a node where it may not stay.
    fn evicted(&self) -> Vec<Slot> {
        let (state, id) = (&self.pass.state, self.service.id);
        let unfit = self.doubtful_nodes().into_iter().filter(|node| {
            state.revisions(id).any(|revision| {
                state.node_tally(*node, id, revision.number).wanted > 0
                    && (filter::eviction(state, &revision.spec, *node).is_some()
                        || ties::is_deserted(state, &revision.spec, *node))
            })
        });
        let tasks = unfit.flat_map(|node| state.node_tasks_of(node, id));
        tasks.filter(|task| task.is_wanted()).map(|task| task.slot).collect()
    }

    /// Among these are all from which a task may be evicted.
    fn doubtful_nodes(&self) -> BTreeSet<NodeId> {
        let (state, id) = (&self.pass.state, self.service.id);
        let live = || state.revisions(id).filter(|it| self.slots().tally(it.number).wanted > 0);
        // For any other, it also matters what else is on the node.
        let is_plain = |spec: &ServiceSpec| {
            !spec.is_pod() && !spec.is_unit() && spec.task.placement.with.is_empty()
        };
        if !placement::is_wide(state, id) || !live().all(|revision| is_plain(&revision.spec)) {
            return self.slots().nodes().collect();
        }
        live().flat_map(|revision| Ranking::new(state, revision).misplaced().clone()).collect()
    }

    fn wake(&self) -> Option<Timestamp> {
        let slots = self.slots();
        let lacks_address = |slot| {
            let newest = slots.get(slot).and_then(|view| view.tasks.last());
            newest.is_some_and(|task| {
                matches!(task.reason, Reason::NetworkFull { .. } | Reason::NoRoomToStartFirst)
            })
        };
        let starved = slots.groups().any(|group| match group {
            SlotGroup::Unplaced(_) => slots.group(group).take(1).any(lacks_address),
            SlotGroup::UnplacedTied => slots.group(group).any(lacks_address),
            _ => false,
        });
        let rest_end = starved.then(|| self.pass.state.next_rest_end(self.pass.now)).flatten();
        let due = slots.due().next().map(|(due, _)| due);
        [due, rest_end, self.rollout_due(), self.run_due(), self.expiry()]
            .into_iter()
            .flatten()
            .min()
    }
}
