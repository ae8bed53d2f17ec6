//! Placement's records, and who has a placement rule about whom.
//!
//! Invariant: the rules follow from the services and revisions alone, and hold nothing for a
//! cluster that uses none.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::{
    State,
    index::{filed_under, lower_case, name_key, set_member},
};
use crate::{
    change::Change,
    id::ServiceId,
    name::ServiceName,
    placement::{Fences, FormerHome, Rebalance},
    service::{Revision, RevisionNumber, Service},
    spec::{Mode, Mount},
    task::Slot,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Records {
    pub rebalances: OrdMap<ServiceId, Arc<Rebalance>>,
    pub fences: Arc<Fences>,
    former_homes: OrdMap<(ServiceName, Slot), FormerHome>,
    /// The same, oldest first.
    departures: OrdSet<(FormerHome, ServiceName, Slot)>,
}

impl Records {
    pub fn set_former_home(&mut self, service: &ServiceName, slot: Slot, home: Option<FormerHome>) {
        if let Some(old) = self.former_homes.remove(&(service.clone(), slot)) {
            self.departures.remove(&(old, service.clone(), slot));
        }
        if let Some(home) = home {
            self.former_homes.insert((service.clone(), slot), home);
            self.departures.insert((home, service.clone(), slot));
        }
    }

    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let rebalances = self.rebalances.iter().map(|(&service, rebalance)| Change::PutRebalance {
            service,
            rebalance: rebalance.clone(),
        });
        let homes = self
            .departures
            .iter()
            .cloned()
            .map(|(home, service, slot)| Change::SetFormerHome { service, slot, home: Some(home) });
        let fenced = *self.fences != Fences::default();
        rebalances.chain(homes).chain(fenced.then(|| Change::PutFences(self.fences.clone())))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rules {
    /// By the partner's name in lower case.
    followers: OrdSet<(String, ServiceId)>,
    volume_users: OrdSet<(String, ServiceId)>,
    shunning: OrdSet<(ServiceId, RevisionNumber)>,
    shunning_globals: OrdSet<ServiceId>,
    replacing: OrdSet<(ServiceId, RevisionNumber)>,
}

impl Rules {
    pub fn service(&mut self, service: &Service, add: bool) {
        let (id, task) = (service.id, &service.spec.task);
        for partner in &task.placement.with {
            set_member(&mut self.followers, (name_key(partner.as_str()), id), add);
        }
        // A template gives each service, slot or task a volume of its own.
        for name in task.mounts.iter().filter_map(Mount::local_volume) {
            set_member(&mut self.volume_users, (name.to_owned(), id), add && !name.contains("{{"));
        }
        let global = matches!(service.spec.mode, Mode::Global | Mode::GlobalJob);
        set_member(
            &mut self.shunning_globals,
            id,
            add && global && (task.placement.shuns_any() || service.spec.is_unit()),
        );
    }

    pub fn revision(&mut self, revision: &Revision, add: bool) {
        let (key, rules) = ((revision.service, revision.number), &revision.spec.task.placement);
        set_member(&mut self.shunning, key, add && rules.shuns_any());
        set_member(&mut self.replacing, key, add && !rules.replaces.is_empty());
    }
}

impl State {
    /// The service's latest rebalance, if it has had one.
    pub fn rebalance(&self, service: ServiceId) -> Option<&Arc<Rebalance>> {
        self.placement.rebalances.get(&service)
    }

    pub fn fences(&self) -> &Fences {
        &self.placement.fences
    }

    pub fn former_home(&self, service: &ServiceName, slot: Slot) -> Option<FormerHome> {
        self.placement.former_homes.get(&(service.clone(), slot)).copied()
    }

    /// The slots that have a former home, oldest first.
    pub fn former_homes(&self) -> impl ExactSizeIterator<Item = (&ServiceName, Slot)> {
        self.placement.departures.iter().map(|(_, service, slot)| (service, *slot))
    }

    /// The services whose `with` holds `name`.
    pub fn followers(&self, name: &ServiceName) -> impl Iterator<Item = &Arc<Service>> + use<'_> {
        filed_under(&self.index.rules.followers, &lower_case(name.as_str()))
            .filter_map(|id| self.service(id))
    }

    /// The services that mount the local volume of this name.
    pub fn volume_users(&self, name: &str) -> impl Iterator<Item = &Arc<Service>> + use<'_> {
        filed_under(&self.index.rules.volume_users, name).filter_map(|id| self.service(id))
    }

    /// Whether any stored revision has an `apart` or `conflicts` rule.
    pub fn has_apart_rules(&self) -> bool {
        !self.index.rules.shunning.is_empty()
    }

    /// The stored revisions that have a `replaces` rule.
    pub fn replacing_revisions(&self) -> impl Iterator<Item = &Arc<Revision>> {
        self.index.rules.replacing.iter().filter_map(|(id, number)| self.revision(*id, *number))
    }

    /// The global services and jobs that have an `apart` rule, and the global units, which another
    /// unit's rule may keep off a node.
    pub fn shunning_globals(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.index.rules.shunning_globals.iter().filter_map(|id| self.service(*id))
    }
}
