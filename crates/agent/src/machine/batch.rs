//! A job that serves every request made before it began: applying the network, saving, reporting.
//!
//! Invariant: one run at a time, and no request waits longer than its pace allows
//! plus the run in progress.

use muster_model::time::Span;

use super::clock::Tick;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pace {
    Now,
    /// At once, unless tasks are starting: then in company, leaving the processors to them.
    Soon,
    /// For what is likely to be overtaken, or that nobody waits for.
    Later,
    /// After a run that failed.
    Retry,
}

impl Pace {
    const fn patience(self) -> Span {
        Span::from_millis(match self {
            Self::Now => 0,
            Self::Soon => 200,
            Self::Later => 500,
            Self::Retry => 3000,
        })
    }
}

/// Stands for one request. The default is served from the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

#[derive(Debug, Default)]
pub(super) struct Batch {
    issued: Ticket,
    serving: Option<Ticket>,
    served: Ticket,
    due: Option<Tick>,
    due_when_calm: bool,
}

impl Batch {
    pub fn ask(&mut self, pace: Pace, now: Tick) -> Ticket {
        let due = now + pace.patience();
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
        self.due_when_calm |= pace == Pace::Soon;
        self.issued.0 += 1;
        self.issued
    }

    /// Begins a run if one is due. `calm` says that no task is starting.
    pub fn begin(&mut self, now: Tick, calm: bool) -> bool {
        let begins = self.deadline().is_some_and(|due| due <= now || (calm && self.due_when_calm));
        if begins {
            (self.serving, self.due, self.due_when_calm) = (Some(self.issued), None, false);
        }
        begins
    }

    pub fn finish(&mut self) {
        self.served = self.serving.take().unwrap_or(self.served);
    }

    pub fn has_served(&self, ticket: Ticket) -> bool {
        self.served >= ticket
    }

    pub fn is_idle(&self) -> bool {
        self.has_served(self.issued)
    }

    pub fn deadline(&self) -> Option<Tick> {
        self.due.filter(|_| self.serving.is_none())
    }
}
