//! The node's side of its exclusive tasks' leases.
//!
//! Invariant: a lease counts from when it was asked for, and only a grant that names a task
//! begins one. A node with no exclusive task asks for nothing.

use muster_model::{assignment::Grant, task::DesiredState, time::Span};

use super::{Context, clock::Tick, message::Step, phase::Phase, task::Task};

/// A lease is renewed this many times in its length, so that most of it is left for an
/// election or a restart of the daemon.
const RENEWALS_PER_LEASE: u64 = 8;

/// Also how long a task may have to wait to start on a node that was silent a moment ago.
const RENEWAL_PAUSE_MAX: Span = Span::from_secs(1);

/// When to ask the leader next.
#[derive(Debug, Default)]
pub(super) struct Renewal {
    pub asked: Option<Tick>,
    due: Option<Tick>,
}

impl Renewal {
    pub fn hurry(&mut self, now: Tick) {
        self.due = Some(now);
    }

    pub fn deadline(&self) -> Option<Tick> {
        self.due
    }

    /// Asks if that is due. `leases` are the lengths of those that are needed.
    pub fn ask(&mut self, now: Tick, leases: impl Iterator<Item = Span>) {
        if self.due.is_some_and(|due| due <= now) {
            let pause = leases.min().map(|it| Span::from_nanos(it.nanos() / RENEWALS_PER_LEASE));
            self.due = pause.map(|pause| now + pause.min(RENEWAL_PAUSE_MAX));
            self.asked = self.due.map(|_| now).or(self.asked);
        }
    }
}

impl Task {
    /// The length of its lease, if it runs on one or waits to.
    pub fn needed_lease(&self) -> Option<Span> {
        let waits = matches!(self.phase, Phase::Prepared { .. });
        let needs = self.may_live() || (waits && self.desired == DesiredState::Running);
        self.conduct.lease.filter(|_| self.listed && needs)
    }

    pub fn take_grant(&mut self, grant: &Grant, cx: &mut Context) {
        let Some(lease) = self.needed_lease() else { return };
        let until = Tick(grant.asked) + lease;
        if !self.may_live() {
            self.leased_until = grant.may_start.contains(&self.id).then_some(until);
        } else if !self.has_lapsed(cx) {
            self.leased_until = Some(until);
            self.ask(Step::ExtendLease(until), cx);
        }
    }

    /// As far as this agent knows: an adopted task's lease is known to the runtime alone.
    pub fn has_lapsed(&self, cx: &Context) -> bool {
        self.leased_until.is_some_and(|until| until <= cx.now.tick)
    }

    pub fn lacks_lease(&self, cx: &Context) -> bool {
        self.conduct.lease.is_some() && (self.leased_until.is_none() || self.has_lapsed(cx))
    }

    fn may_live(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Running(_)) || self.phase.is_stopping()
    }
}
