//! Makes a slot's next task, places it, and lets it start.
//!
//! Invariant: a task is stopped for its successor only once that is placed and
//! prepared (stop-first) or ready (start-first), and only above the floor.

use muster_model::{
    id::NodeId,
    reason::Reason,
    spec::UpdateOrder,
    task::{DesiredState, Placing, Task, TaskState},
};

use super::draft::Draft;
use crate::{
    exclusive,
    placement::{
        self, Aversion, Request, Sharing, displacing, filter,
        ties::{self, Presence},
    },
    service::Round,
};

impl Round<'_, '_> {
    pub(super) fn fill(&mut self, draft: &mut Draft, must_move: bool) {
        let target = self.target(draft);
        if let Some((_, new)) = draft.pair() {
            if draft.moving_pair().is_some() && !must_move && !draft.tasks[new].is_serving() {
                draft.stop(new, Reason::Withdrawn);
            }
            return;
        }
        let served =
            draft.newest().is_some_and(|at| draft.tasks[at].revision == target && !must_move);
        if served || draft.record.end.is_some() {
            return;
        }
        // Any other successor is made at once, to be prepared during the pause. This
        // one would be rejected again during it.
        let rejected = draft
            .restarts(target)
            .filter(|restarts| draft.task(restarts.last_task).is_none_or(Task::was_rejected));
        let pause = rejected.map(|restarts| (restarts.last_end, restarts.not_before));
        if pause.is_none_or(|(from, until)| draft.has_waited(from, until, self.pass.now)) {
            draft.add_task(self.pass.task_id(), target, self.pass.now);
        }
    }

    pub(super) fn place(&mut self, draft: &mut Draft) {
        let Some(at) = draft.newest().filter(|at| draft.tasks[*at].node.is_none()) else { return };
        draft.record.home = self.home(draft, at);
        match self.placing(draft, at, draft.record.home) {
            Ok(placing) => draft.tasks[at].place(placing, self.pass.now),
            Err(reason) => draft.tasks[at].reason = reason,
        }
    }

    /// `home` is the only node that will do.
    pub(super) fn placing(
        &mut self,
        draft: &Draft,
        at: usize,
        home: Option<NodeId>,
    ) -> Result<Placing, Reason> {
        let (task, earlier) = (&draft.tasks[at], &draft.tasks[..at]);
        let revision = self.pass.state.revision_of(task).cloned().ok_or(Reason::Withdrawn)?;
        let replaces_serving = earlier.iter().any(Task::is_serving);
        let sharing = match self.starts_first() && replaces_serving && !self.is_exclusive(task) {
            false => Sharing::Freely,
            true if self.floor() < self.replicas() => Sharing::AsLastResort,
            true => Sharing::Never,
        };
        let aversion = Aversion { restarts: draft.restarts(task.revision), now: self.pass.now };
        let request =
            Request { revision: &revision, slot: draft.slot, home, earlier, sharing, aversion };
        let ranking = self.rankings.entry(task.revision).or_default();
        let seat = placement::choose(&self.pass.state, ranking, &request)?;
        let networks = revision.bindings.all_networks();
        let cursors: Vec<_> =
            networks.map(|id| (id, self.pass.cursors.get(&id).copied())).collect();
        let addresses = self.pass.task_addresses(&revision, earlier).and_then(|addresses| {
            let mut held =
                earlier.iter().filter(|task| !task.has_ended()).flat_map(|it| &it.addresses);
            match held.any(|address| addresses.contains(address)) {
                true if sharing == Sharing::Never => Err(Reason::NoRoomToStartFirst),
                shared => Ok((addresses, shared)),
            }
        });
        let (addresses, shared) = addresses.inspect_err(|_| {
            for (network, cursor) in cursors {
                self.pass.cursors.remove(&network);
                self.pass.cursors.extend(cursor.map(|ip| (network, ip)));
            }
        })?;
        let shares_room = seat.shares_room || shared;
        Ok(Placing { node: seat.node, addresses, ports: seat.ports, shares_room })
    }

    pub(super) fn start(&mut self, draft: &mut Draft) {
        let Some(at) = draft.newest().filter(|at| draft.tasks[*at].node.is_some()) else { return };
        if draft.tasks[at].desired == DesiredState::Ready {
            match self.hold(draft, at) {
                Some(reason) => draft.tasks[at].reason = reason,
                None => {
                    draft.tasks[at].desired = DesiredState::Running;
                    draft.tasks[at].reason = draft.origin(at);
                }
            }
        } else if !matches!(draft.tasks[at].reason, Reason::AwaitsNode { .. }) {
            let ready = draft.pair().is_some() && self.takes_over(draft, at);
            let was_held = matches!(
                draft.tasks[at].reason,
                Reason::HoldsFloor { .. } | Reason::AwaitsFollower { .. }
            );
            let held = || self.awaits_straggler(draft).or_else(|| self.stop_incumbent(draft));
            match ready.then(held).flatten() {
                Some(reason) => draft.tasks[at].reason = reason,
                None if was_held => draft.tasks[at].reason = draft.origin(at),
                None => {}
            }
        }
        // A successor whose predecessor has ended by itself takes the slot once it is prepared.
        if draft.pair().is_none() && draft.tasks[at].status.state >= TaskState::Ready {
            draft.record.revision = draft.tasks[at].revision;
        }
    }

    /// Why the placed task at `at` may not start yet.
    fn hold(&mut self, draft: &mut Draft, at: usize) -> Option<Reason> {
        if let Some(partner) = ties::lacks(&self.pass.state, &draft.tasks[at], Presence::Prepared) {
            return Some(Reason::AwaitsPartner { service: partner.clone() });
        }
        let (state, task) = (&self.pass.state, &draft.tasks[at]);
        let seat = task.node.zip(state.revision_of(task));
        if seat.is_some_and(|(node, it)| displacing::is_in_the_way(state, &it.spec, node)) {
            return Some(Reason::AwaitsUnload);
        }
        let restarts = draft.restarts(draft.tasks[at].revision);
        if let Some((from, until)) = restarts.map(|it| (it.last_end, it.not_before))
            && !draft.has_waited(from, until, self.pass.now)
        {
            return Some(Reason::AwaitsRestart { pause: until.since(from) });
        }
        // A pod's gate is a removed pod in the same home, which holds up a rollback too.
        if (draft.record.gated || self.service.spec.is_pod()) && self.gate.is_some() {
            return self.gate.clone();
        }
        // Once passed it stays passed, since the task that is replaced may now be stopped.
        draft.record.gated = false;
        if self.is_exclusive(&draft.tasks[at]) {
            // A rollback or a restart passes no gate.
            if exclusive::has_namesake(&self.pass.state, &self.service.spec) {
                return Some(Reason::AwaitsRemoval);
            }
            let fence = exclusive::fenced_until(&self.pass.state, &self.service.spec, draft.slot);
            if fence.is_some_and(|until| !draft.has_come(until, self.pass.now)) {
                return Some(Reason::AwaitsLease);
            }
        } else if self.starts_beside(draft) && !draft.tasks[at].shares_room {
            return None;
        }
        if draft.pair().is_some() {
            if draft.tasks[at].status.state < TaskState::Ready {
                return Some(Reason::Prepares);
            }
            if let Some(reason) = self.stop_incumbent(draft) {
                return Some(reason);
            }
        }
        let task = &draft.tasks[at];
        let awaited = draft.tasks.iter().find(|other| {
            let spec = self.pass.state.revision_of(other).map_or(&self.service.spec, |it| &it.spec);
            let may_answer = |node| !filter::is_lost(&self.pass.state, spec, node);
            other.is_stopping()
                && (other.node.is_some_and(may_answer)
                    || other.node == task.node
                    || other.addresses.iter().any(|address| task.addresses.contains(address)))
        });
        awaited.map(|other| Reason::AwaitsPredecessor { task: other.id })
    }

    /// Whether the slot's newest task starts before the earlier ones have stopped. With no task
    /// to take over from, only the update's order says so, and one run of a job never meets another.
    fn starts_beside(&self, draft: &Draft) -> bool {
        match draft.pair() {
            Some(_) => self.starts_first() || self.moves_first(draft),
            None => {
                self.config().order == UpdateOrder::StartFirst && !self.service.spec.mode.is_job()
            }
        }
    }

    /// Whether the task may not run beside another of its slot.
    fn is_exclusive(&self, task: &Task) -> bool {
        let own = self.pass.state.revision_of(task).map(|revision| &revision.spec);
        own.into_iter().chain([&self.service.spec]).any(|spec| spec.task.placement.exclusive)
    }

    /// Tasks that are tied together leave a node together.
    fn awaits_straggler(&self, draft: &Draft) -> Option<Reason> {
        let (old, new) = draft.pair().map(|(old, new)| (&draft.tasks[old], &draft.tasks[new]))?;
        let leaves = old.node != new.node && old.is_serving();
        let service = ties::straggler(&self.pass.state, old).filter(|_| leaves)?;
        Some(Reason::AwaitsFollower { service: service.clone() })
    }

    /// Hands the slot to the successor, or says why not.
    fn stop_incumbent(&self, draft: &mut Draft) -> Option<Reason> {
        let (old, new) = draft.pair()?;
        let stored = self.slots().get(draft.slot).into_iter().flat_map(|view| &view.tasks);
        let elsewhere =
            self.slots().total().serving - stored.filter(|it| it.is_serving()).count() as u32;
        let (left, floor) = (elsewhere + u32::from(draft.tasks[new].is_serving()), self.floor());
        if draft.tasks[old].is_serving() && left < floor {
            return Some(Reason::HoldsFloor { floor });
        }
        draft.hand_over(old, new);
        None
    }
}
