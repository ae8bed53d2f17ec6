//! Makes a slot's next task, places it, and lets it start.
//!
//! Invariant: a task is stopped for its successor only once that is placed and
//! prepared (stop-first) or ready (start-first), and only above the floor.

use muster_model::{
    id::TaskId,
    reason::Reason,
    task::{DesiredState, Placing, Slot, Task, TaskState},
};

use super::draft::Draft;
use crate::{
    placement::{self, Request, Sharing, filter},
    service::Round,
};

/// After this many ends in a row a slot tries another node.
const STREAK_TO_MOVE: u32 = 3;

impl Round<'_, '_> {
    pub(super) fn fill(&mut self, draft: &mut Draft, must_move: bool) {
        let target = self.target(draft);
        if let Some((old, new)) = draft.pair() {
            let (old, successor) = (&draft.tasks[old], &draft.tasks[new]);
            let only_moves = old.revision == successor.revision;
            if only_moves && !must_move && successor.desired == DesiredState::Ready {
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
            draft.add_task(TaskId::from_bits(self.pass.random_bits()), target, self.pass.now);
        }
    }

    pub(super) fn place(&mut self, draft: &mut Draft) {
        let Some(at) = draft.newest().filter(|at| draft.tasks[*at].node.is_none()) else { return };
        let last_run = draft.tasks.iter().rfind(|task| task.has_run());
        let home = last_run.and_then(|task| task.node).or(draft.record.home);
        let sticky = matches!(draft.slot, Slot::Number(_)) && self.is_sticky(&draft.tasks[at]);
        draft.record.home = home.filter(|home| sticky && self.pass.state.node(*home).is_some());
        match self.placing(draft, at) {
            Ok(placing) => draft.tasks[at].place(placing, self.pass.now),
            Err(reason) => draft.tasks[at].reason = reason,
        }
    }

    fn placing(&mut self, draft: &Draft, at: usize) -> Result<Placing, Reason> {
        let (task, earlier) = (&draft.tasks[at], &draft.tasks[..at]);
        let revision = self.pass.state.revision_of(task).cloned().ok_or(Reason::Withdrawn)?;
        let replaces_serving = earlier.iter().any(Task::is_serving);
        let sharing = match self.starts_first() && replaces_serving {
            false => Sharing::Freely,
            true if self.floor() < self.replicas() => Sharing::AsLastResort,
            true => Sharing::Never,
        };
        let failing = draft.restarts(task.revision).filter(|it| it.streak >= STREAK_TO_MOVE);
        let shunned = failing.and_then(|restarts| draft.task(restarts.last_task)?.node);
        let (slot, home) = (draft.slot, draft.record.home);
        let request = Request { revision: &revision, slot, home, earlier, sharing, shunned };
        let ranking = self.rankings.entry(task.revision).or_default();
        let seat = placement::choose(&self.pass.state, ranking, &request)?;
        let cursors = self.pass.cursors.clone();
        let addresses = self.pass.task_addresses(&revision, earlier).and_then(|addresses| {
            let mut held =
                earlier.iter().filter(|task| !task.has_ended()).flat_map(|it| &it.addresses);
            match held.any(|address| addresses.contains(address)) {
                true if sharing == Sharing::Never => Err(Reason::NoRoomToStartFirst),
                shared => Ok((addresses, shared)),
            }
        });
        let (addresses, shared) = addresses.inspect_err(|_| self.pass.cursors = cursors)?;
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
            let ready = draft.pair().is_some() && self.has_proved_itself(draft, at);
            match ready.then(|| self.stop_incumbent(draft)).flatten() {
                Some(reason) => draft.tasks[at].reason = reason,
                None if matches!(draft.tasks[at].reason, Reason::HoldsFloor { .. }) => {
                    draft.tasks[at].reason = draft.origin(at);
                }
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
        let restarts = draft.restarts(draft.tasks[at].revision);
        if let Some((from, until)) = restarts.map(|it| (it.last_end, it.not_before))
            && !draft.has_waited(from, until, self.pass.now)
        {
            return Some(Reason::AwaitsRestart { pause: until.since(from) });
        }
        if draft.record.gated && self.gate.is_some() {
            return self.gate.clone();
        }
        // Once passed it stays passed, since the task that is replaced may now be stopped.
        draft.record.gated = false;
        if self.starts_first() && !draft.tasks[at].shares_room {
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
            let may_answer = |node| !filter::is_lost(&self.pass.state, &self.service.spec, node);
            other.is_stopping()
                && (other.node.is_some_and(may_answer)
                    || other.node == task.node
                    || other.addresses.iter().any(|address| task.addresses.contains(address)))
        });
        awaited.map(|other| Reason::AwaitsPredecessor { task: other.id })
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
