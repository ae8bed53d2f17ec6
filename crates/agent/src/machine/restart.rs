//! Whether and when a node with no manager starts a dead process again.
//!
//! Invariant: it keeps no more restarts than the policy's `max_attempts`.

use std::collections::VecDeque;

use muster_model::{spec::RestartCondition, task::TaskState, time::Span};

use super::{clock::Tick, conduct::Conduct};

/// As the leader's: without a `delay`, the pause is none, then this, then doubles up to `PAUSE_MAX`.
const PAUSE_FIRST: Span = Span::from_millis(100);
const PAUSE_MAX: Span = Span::from_secs(30);

/// A process that lives this long after a restart has its next one at once.
const STEADY_AFTER: Span = Span::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Restarts {
    /// When those happened that count towards `max_attempts`.
    recent: VecDeque<Tick>,
    /// When the last was due, and how many before it came in quick succession.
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
        let streak = self.streak.filter(|(due, _)| now.since(*due) < STEADY_AFTER);
        let streak = streak.map_or(0, |(_, count)| count.saturating_add(1));
        let due = now + policy.delay.unwrap_or_else(|| growing_pause(streak));
        self.streak = Some((due, streak));
        Some(due)
    }

    pub fn count(&mut self, conduct: &Conduct, restarts: u32, now: Tick) {
        let max = conduct.restart.max_attempts.unwrap_or(0);
        self.recent.extend(std::iter::repeat_n(now, restarts.min(max) as usize));
    }
}

fn growing_pause(streak: u32) -> Span {
    streak.checked_sub(1).map_or(Span::ZERO, |doublings| {
        let nanos = PAUSE_FIRST.nanos().saturating_mul(2u64.saturating_pow(doublings));
        Span::from_nanos(nanos).min(PAUSE_MAX)
    })
}
