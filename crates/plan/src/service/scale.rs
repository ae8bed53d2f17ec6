//! Gives a service the slots that its mode asks for.
//!
//! Invariant: a slot that is given up leaves no history, and its running task keeps
//! what it holds until it has ended.

use std::{cmp::Reverse, collections::BTreeMap};

use muster_model::{
    change::Change,
    id::{NodeId, ServiceId},
    reason::{Filter, Reason},
    service::Service,
    spec::{Mode, ServiceSpec},
    state::{SlotGroup, Slots, State},
    task::{DesiredState, Slot},
    unit::UnitState,
};

use super::Round;
use crate::{
    Pass, job,
    placement::{
        filter, pod,
        ties::{self, Presence},
    },
};

/// How many slots the service has in the end. A global one has as many as it has nodes.
pub fn count(spec: &ServiceSpec) -> Option<u32> {
    match spec.mode {
        _ if spec.target == UnitState::Inactive => Some(0),
        Mode::Replicated { replicas } => Some(replicas),
        Mode::ReplicatedJob { completions, .. } => Some(completions),
        Mode::Global | Mode::GlobalJob => None,
    }
}

/// How many numbered slots the service may open now. `None` for a global one.
pub fn missing(spec: &ServiceSpec, slots: &Slots) -> Option<u32> {
    let kept = slots.count(SlotGroup::Kept);
    let missing = count(spec)?.saturating_sub(kept);
    let Mode::ReplicatedJob { concurrency, .. } = spec.mode else { return Some(missing) };
    let ended = slots.count(SlotGroup::Finished) + slots.count(SlotGroup::GaveUp);
    Some(missing.min(concurrency.saturating_sub(kept - ended)))
}

/// The nodes on which a global service should have a slot and has none.
pub fn unserved_nodes(state: &State, service: &Service) -> impl Iterator<Item = NodeId> {
    let slots = state.slots(service.id);
    let eligible = state.nodes().filter(|node| {
        filter::unavailable(node)
            .or_else(|| filter::unmet_constraint(&service.spec, node))
            .or_else(|| pod::unchosen(state, &service.spec, node))
            .or_else(|| filter::missing_driver(&service.spec, node))
            .or_else(|| ties::leaves_out(state, &service.spec, node.id, Presence::Placed))
            .is_none()
    });
    eligible.map(|node| node.id).filter(|node| !has_slot(slots, Slot::Node(*node)))
}

fn has_slot(slots: &Slots, slot: Slot) -> bool {
    slots.get(slot).is_some_and(|view| view.record.is_some())
}

impl Round<'_, '_> {
    pub(super) fn remove_surplus(&mut self, whole: bool) {
        if self.service.spec.mode.is_job() {
            let earlier = self.superseded_slots().into_iter();
            self.remove(earlier.map(|slot| (slot, Reason::JobRunsAgain)));
        }
        match count(&self.service.spec) {
            Some(count) => {
                let surplus = self.slots().count(SlotGroup::Kept).saturating_sub(count) as usize;
                if surplus > 0 {
                    let victims = self.least_needed().into_iter().take(surplus);
                    let reason = self.surplus_reason();
                    self.remove(victims.map(|slot| (slot, reason.clone())));
                }
            }
            None if whole || self.guards_departures() => {
                self.revoke_dismissals();
                self.remove(self.departing(self.off_their_nodes()));
            }
            None => {}
        }
    }

    /// Why a slot that the service no longer has was given up.
    pub fn surplus_reason(&self) -> Reason {
        if self.service.spec.is_unit() { Reason::Unloaded } else { Reason::ScaledDown }
    }

    pub(super) fn add_missing(&mut self, whole: bool) {
        if !job::fills_slots(&self.pass.state, &self.service) {
            return;
        }
        let slots = self.slots().clone();
        let kept = slots.count(SlotGroup::Kept);
        let Some(missing) = missing(&self.service.spec, &slots) else {
            if whole {
                let nodes: Vec<_> = unserved_nodes(&self.pass.state, &self.service).collect();
                self.add(nodes.into_iter().map(Slot::Node));
            }
            return;
        };
        let gapless = slots.group(SlotGroup::Kept).next_back() == Some(Slot::Number(kept));
        let numbers = (if gapless { kept + 1 } else { 1 }..).map(Slot::Number);
        self.add(numbers.filter(|slot| !has_slot(&slots, *slot)).take(missing as usize));
    }

    fn add(&mut self, slots: impl Iterator<Item = Slot>) {
        for slot in slots {
            if !self.has_budget() {
                return;
            }
            self.open_slot(slot);
        }
    }

    fn remove(&mut self, slots: impl IntoIterator<Item = (Slot, Reason)>) {
        for (slot, reason) in slots {
            if !self.has_budget() {
                return;
            }
            self.pass.close_slot(self.service.id, slot, &reason);
            self.rankings.clear();
        }
    }

    /// Those that do least go first, then a pod's on nodes that it no longer chooses, then those
    /// that no follower needs, then those on the fullest nodes, then the highest numbers.
    /// Slots with data go by number alone, so that members and their volumes stay 1 to N.
    fn least_needed(&self) -> Vec<Slot> {
        let (slots, spec) = (self.slots(), &self.service.spec);
        if spec.mode.is_job() || spec.task.is_sticky() {
            return slots.group(SlotGroup::Kept).rev().collect();
        }
        let mut on_node = BTreeMap::<_, u32>::new();
        let mut ranked: Vec<_> = (slots.iter().filter(|(_, view)| view.record.is_some()))
            .map(|(slot, view)| {
                let node =
                    view.tasks.iter().find(|task| task.is_wanted()).and_then(|task| task.node);
                let rank = on_node.entry((node, view.activity())).or_default();
                *rank += 1;
                let followed = |node| *rank == 1 && ties::is_followed(&self.pass.state, spec, node);
                let state = &self.pass.state;
                let is_chosen = (node.and_then(|node| state.node(node)))
                    .is_none_or(|node| pod::unchosen(state, spec, node).is_none());
                (view.activity(), is_chosen, node.map(followed), Reverse(*rank), Reverse(slot))
            })
            .collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., Reverse(slot))| slot).collect()
    }

    /// Whether the slot is a global service's, on a node that the newest spec rules out.
    pub fn is_left_out(&self, slot: Slot) -> bool {
        let (state, spec) = (&self.pass.state, &self.service.spec);
        let Slot::Node(node) = slot else { return false };
        filter::eviction(state, spec, node).is_some()
            || ties::leaves_out(state, spec, node, Presence::Leaving).is_some()
    }

    /// A global service's slots on nodes that are no longer for it.
    fn off_their_nodes(&self) -> Vec<(Slot, Reason)> {
        let (state, service) = (&self.pass.state, &self.service);
        // An update to constraints that no node meets must not take the service down.
        let left_out = |spec, node| ties::leaves_out(state, spec, node, Presence::Leaving);
        let fits_somewhere = state.nodes().any(|node| {
            filter::unmet_constraint(&service.spec, node)
                .or(left_out(&service.spec, node.id))
                .is_none()
        });
        let unfit = self.slots().iter().filter_map(|(slot, view)| {
            let (Slot::Node(node), record) = (slot, view.record.as_ref()?) else { return None };
            let own = &state.revision(service.id, record.revision)?.spec;
            let spec = if fits_somewhere { &service.spec } else { own };
            let filter = filter::eviction(state, spec, node).or_else(|| left_out(spec, node))?;
            // A job must not run again, or past its attempts, when its node comes back.
            let done = service.spec.mode.is_job() && record.end.is_some();
            (!done || filter == Filter::Removed).then_some((slot, Reason::NodeUnfit { filter }))
        });
        unfit.collect()
    }
}

impl Pass<'_> {
    /// Gives up the slot, and deletes those of its tasks that no node has to stop. Safe to repeat.
    pub(crate) fn close_slot(&mut self, service: ServiceId, slot: Slot, reason: &Reason) {
        let Some(view) = self.state.slots(service).get(slot).cloned() else { return };
        if view.record.is_some() {
            self.remember_home(service, slot, &view);
            self.emit(Change::DeleteSlot { service, slot });
        }
        for task in &view.tasks {
            if task.has_ended() || task.node.is_none() {
                self.emit(Change::DeleteTask(task.id));
            } else if task.desired != DesiredState::Remove {
                let (task, reason) = (task.id, reason.clone());
                self.emit(Change::DirectTask { task, desired: DesiredState::Remove, reason });
            }
        }
    }
}
