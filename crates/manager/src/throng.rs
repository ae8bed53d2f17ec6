//! Whether many commands are being given to a manager at once.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::lock;

const COMMANDS_MIN: usize = 4;

/// Commands that are answered together leave none under way, until their senders' next ones come.
const LULL_MAX: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Throng {
    /// Each command holds a copy until it is answered.
    under_way: Arc<()>,
    last_seen: Mutex<Option<Instant>>,
}

impl Throng {
    /// Counts a command for as long as the result is kept.
    pub fn enter(&self) -> Arc<()> {
        self.under_way.clone()
    }

    /// To be called by a command that has its answer.
    pub fn leave(&self, command: Arc<()>, now: Instant) {
        if self.is_there() {
            *lock(&self.last_seen) = Some(now);
        }
        drop(command);
    }

    pub fn is_about(&self, now: Instant) -> bool {
        self.is_there() || lock(&self.last_seen).is_some_and(|at| now < at + LULL_MAX)
    }

    fn is_there(&self) -> bool {
        Arc::strong_count(&self.under_way) > COMMANDS_MIN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_four_commands_and_outlasts_a_short_lull() {
        let (throng, now) = (Throng::default(), Instant::now());
        let mut commands = vec![throng.enter(), throng.enter(), throng.enter()];
        assert!(!throng.is_about(now));
        commands.push(throng.enter());
        assert!(throng.is_about(now));
        commands.into_iter().for_each(|command| throng.leave(command, now));
        assert!(throng.is_about(now + LULL_MAX / 2));
        assert!(!throng.is_about(now + LULL_MAX));
    }
}
