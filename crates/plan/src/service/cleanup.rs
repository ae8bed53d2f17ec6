//! Deletes what nothing needs any more: revisions, old contents, removed networks.
//!
//! Invariant: whatever an unended task refers to stays, and history stays within its limits.

use std::{collections::BTreeSet, sync::Arc};

use muster_model::{
    change::Change,
    id::{ContentId, ServiceId},
    limits::REVISIONS_MAX,
    reason::Reason,
    service::{Revision, Service},
    state::SlotGroup,
};

use crate::{
    Pass,
    command::{endpoint::Reserved, is_in_use, registry_of},
    pass::Work,
};

impl Pass<'_> {
    /// Stops the tasks of a removed service, and deletes its revisions after the last.
    /// False if that did not fit within `limit`.
    pub(super) fn wind_up(&mut self, service: ServiceId, work: &Work, limit: usize) -> bool {
        let slots = self.state.slots(service).clone();
        let rest = [SlotGroup::Kept, SlotGroup::Unsettled].map(|group| slots.group(group));
        // Between two runs of a job, a slot may be history alone.
        let history = work.whole.then(|| slots.iter().map(|(slot, _)| slot)).into_iter().flatten();
        for slot in work.slots.iter().copied().chain(rest.into_iter().flatten()).chain(history) {
            if self.changes.len() >= limit {
                return false;
            }
            self.close_slot(service, slot, &Reason::ServiceRemoved);
        }
        if self.state.slots(service).is_empty() {
            self.delete_revisions(self.state.revisions(service).cloned().collect());
        }
        true
    }

    pub(super) fn tidy(&mut self, id: ServiceId) {
        let has_past = self.state.newest_revision(id).is_some_and(|it| it.number.0 > 1);
        let Some(service) = self.state.service(id).filter(|_| has_past).cloned() else { return };
        if self.networks_of(&service) != service.networks {
            let mut shrunk = Service::clone(&service);
            // Networks are only left here, which needs no address.
            if self.join_networks(&mut shrunk, &Reserved::default()).is_ok() {
                self.emit(Change::PutService(Arc::new(shrunk)));
            }
        }
        let previous = service.previous.as_ref().map(|previous| previous.revision);
        let old = self.state.revisions(id).rev().skip(REVISIONS_MAX).filter(|revision| {
            self.state.slots(id).tally(revision.number).stored == 0
                && Some(revision.number) != previous
                && !is_in_use(&self.state, &service, revision.number)
        });
        let old: Vec<_> = old.cloned().collect();
        if !old.is_empty() {
            self.delete_revisions(old);
            self.drop_unused_logins(id);
        }
    }

    fn delete_revisions(&mut self, revisions: Vec<Arc<Revision>>) {
        for revision in revisions {
            self.emit(Change::DeleteRevision {
                service: revision.service,
                number: revision.number,
            });
            revision.bindings.contents().for_each(|content| self.delete_if_superseded(content));
        }
    }

    fn drop_unused_logins(&mut self, service: ServiceId) {
        let Some(stored) = self.state.logins(service) else { return };
        let used: BTreeSet<_> =
            self.state.revisions(service).filter_map(|it| registry_of(&it.spec)).collect();
        let mut logins = stored.clone();
        logins.retain(|registry, _| used.contains(registry.as_str()));
        if logins != *stored {
            self.emit(Change::PutLogins { service, logins });
        }
    }

    /// An old version stays as long as a kept revision could be rolled back to with it.
    pub(crate) fn delete_if_superseded(&mut self, id: ContentId) {
        let Some(content) = self.state.content(id) else { return };
        let newest = self.state.content_named(content.spec.kind, content.spec.name.as_str());
        if newest.is_none_or(|newest| newest.id != id)
            && self.state.content_users(id).next().is_none()
        {
            self.emit(Change::DeleteContent(id));
        }
    }

    /// Deletes the removed networks and contents whose last task has ended.
    pub(crate) fn delete_retired(&mut self) {
        let state = self.state.clone();
        for network in state.retired_networks().iter().filter_map(|id| state.network(*id)) {
            let mut subnets = network.subnets.iter().map(|subnet| subnet.cidr);
            if subnets.all(|it| state.holders(it.network(), it.broadcast()).next().is_none()) {
                self.emit(Change::DeleteNetwork(network.id));
            }
        }
        for &content in state.retired_contents() {
            let mut users = state.content_users(content);
            if users.all(|it| state.slots(it.service).tally(it.number).unended == 0) {
                self.emit(Change::DeleteContent(content));
            }
        }
    }
}
