//! Stopping a task that has left balancing: its `pre_stop` hooks, then its signal.
//!
//! Invariant: the hooks and the process share one grace period.

use muster_model::{assignment::BackendRole, spec::EndpointMode, time::Span};

use super::{
    Context,
    message::{Errand, Purpose, Step},
    phase::Phase,
    task::Task,
};

/// How long after its grace a process may still live before it is stopped again.
const STOP_RETRY: Span = Span::from_secs(5);

impl Task {
    /// Whether a `dnsrr` service's clients would do better by asking for its name again.
    pub fn may_be_remembered(&self, cx: &Context) -> bool {
        self.fault.is_none()
            && self.address.is_some()
            && cx.endpoint(self.id).is_some_and(|endpoint| {
                endpoint.mode == EndpointMode::Dnsrr
                    && endpoint.backends.values().any(|it| it.role == BackendRole::Serving)
            })
    }

    pub fn begin_stop(&mut self, cx: &mut Context) -> Phase {
        let grace = self.conduct.grace;
        if self.conduct.pre_stop.is_empty() {
            return self.signal(grace, cx);
        }
        let errand = Errand { purpose: Purpose::PreStop, restarts: self.status.restarts_in_place };
        self.ask(
            Step::RunHooks { errand, hooks: self.conduct.pre_stop.clone(), timeout: grace },
            cx,
        );
        Phase::PreStop { kill_at: cx.now.tick + grace }
    }

    pub fn signal(&mut self, grace: Span, cx: &mut Context) -> Phase {
        self.ask(Step::Stop { signal: self.conduct.stop_signal, grace }, cx);
        Phase::Signalled { retry_at: cx.now.tick + grace + STOP_RETRY }
    }
}
