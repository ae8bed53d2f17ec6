//! When each service is next to be planned.
//!
//! Invariant: a service has one timer at most. Timers are only hints of where to
//! look: the times themselves are in the state, and a new leader finds them there.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{id::ServiceId, time::Timestamp};

#[derive(Default)]
pub(crate) struct Timers {
    by_service: BTreeMap<ServiceId, Timestamp>,
    by_time: BTreeSet<(Timestamp, ServiceId)>,
}

impl Timers {
    pub fn set(&mut self, service: ServiceId, time: Option<Timestamp>) {
        if let Some(old) = self.by_service.remove(&service) {
            self.by_time.remove(&(old, service));
        }
        if let Some(time) = time {
            self.by_service.insert(service, time);
            self.by_time.insert((time, service));
        }
    }

    pub fn first(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(time, _)| *time)
    }

    pub fn take_due(&mut self, now: Timestamp) -> Vec<ServiceId> {
        let due = self.by_time.iter().take_while(|(time, _)| *time <= now);
        let due: Vec<_> = due.map(|(_, service)| *service).collect();
        due.iter().for_each(|service| self.set(*service, None));
        due
    }
}
