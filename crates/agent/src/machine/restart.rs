//! Whether and when a node with no manager starts a dead process again.
//!
//! Invariant: it keeps no more restarts than the policy's `max_attempts`.

use std::collections::VecDeque;

use muster_model::{spec::RestartCondition, task::TaskState};
use muster_plan::{STABLE_RUN, growing_pause};

use super::{clock::Tick, conduct::Conduct};

#[derive(Debug, Default)]
pub(super) struct Restarts {
    /// When those happened that count towards `max_attempts`.
    recent: VecDeque<Tick>,
    /// When the last was due, and how many have come in quick succession.
    streak: Option<(Tick, u32)>,
}

impl Restarts {
    /// The time at which to restart a task that would otherwise end in `state`.
    pub fn next(&mut self, conduct: &Conduct, state: TaskState, now: Tick) -> Option<Tick> {
        let policy = &conduct.restart;
        let wanted = match policy.condition {
            RestartCondition::Any => state != TaskState::Complete || !conduct.is_job,
            RestartCondition::OnFailure => state != TaskState::Complete,
            RestartCondition::None => false,
        };
        self.recent.retain(|at| policy.window.is_none_or(|window| now.since(*at) < window));
        let spent = policy.max_attempts.is_some_and(|max| self.recent.len() >= max as usize);
        if !wanted || spent {
            return None;
        }
        let streak = self.streak.filter(|(due, _)| now.since(*due) < STABLE_RUN);
        let streak = streak.map_or(1, |(_, count)| count.saturating_add(1));
        let due = now + policy.delay.unwrap_or_else(|| growing_pause(streak));
        self.streak = Some((due, streak));
        Some(due)
    }

    pub fn count(&mut self, conduct: &Conduct, restarts: u32, now: Tick) {
        let max = conduct.restart.max_attempts.unwrap_or(0);
        self.recent.extend(std::iter::repeat_n(now, restarts.min(max) as usize));
    }
}
