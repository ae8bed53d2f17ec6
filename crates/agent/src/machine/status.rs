//! What a task says of itself, and when it may be reported.
//!
//! Invariant: its state only rises, and no status is reported before the save that it waits for.

use muster_model::{
    task::{Remark, TaskState},
    time::Timestamp,
};

use super::{Context, batch::Pace, end::status_text, phase::Phase, task::Task};

impl Task {
    /// How soon its status should be reported; `None` while it may not be.
    pub fn report_pace(&self, cx: &Context) -> Option<Pace> {
        let quiet = matches!(self.phase, Phase::Releasing { quiet_until: Some(_) });
        (!quiet && cx.disk.has_served(self.saved_by)).then_some(match self.status.state {
            TaskState::Running if self.awaits_word_of_unit() => Pace::Later,
            TaskState::Ready | TaskState::Running => Pace::Soon,
            state if state.has_ended() => Pace::Now,
            _ => Pace::Later,
        })
    }

    /// Readiness that a later agent could not tell from a living process alone is saved
    /// before it is reported, so that what the next agent assumes is what the leader holds.
    pub fn show_ready(&mut self, ready: bool, cx: &mut Context) {
        let earned = self.conduct.is_checked() || !self.conduct.post_start.is_empty();
        if std::mem::replace(&mut self.status.ready, ready) != ready && earned {
            self.save_first(cx);
        }
    }

    pub fn save_first(&mut self, cx: &mut Context) {
        if self.listed {
            self.saved_by = cx.disk.ask(Pace::Now, cx.now.tick);
        }
    }

    pub fn enter(&mut self, state: TaskState, at: Timestamp) {
        if state > self.status.state {
            (self.status.state, self.status.since) = (state, at);
        }
    }

    pub fn say(&mut self, message: Option<String>) {
        self.status.message = message.as_deref().map(status_text);
    }

    pub fn remark(&mut self, remark: Remark) {
        self.status.remarks.push(Remark { text: status_text(&remark.text), ..remark });
        self.status.bound_remarks();
    }
}
