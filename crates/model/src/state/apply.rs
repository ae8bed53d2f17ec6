//! Moves a state by one change, and turns a state back into changes.
//!
//! Invariant: applying never fails. A change to an object that is not there does nothing.

use std::{net::Ipv4Addr, sync::Arc};

use super::{Slots, State, index::set_member, tally::Recount};
use crate::{
    change::Change,
    cluster::Receipt,
    id::{ContentId, NetworkId, ServiceId, TaskId},
    is_default,
    network::Network,
    service::{Revision, RevisionNumber, Service},
    task::Task,
    time::Timestamp,
};

impl State {
    pub fn apply(&mut self, change: &Change) {
        self.sequence = self.sequence.saturating_add(1);
        match change {
            Change::PutCluster(cluster) => self.cluster = Some(*cluster),
            Change::PutNode(node) => self.nodes.set(node.id, Some(node)),
            Change::DeleteNode(id) => self.nodes.set(*id, None),
            Change::PutRemoval { node, removal } => {
                self.removals.insert(*node, *removal);
            }
            Change::DeleteRemoval(node) => {
                self.removals.remove(node);
            }
            Change::PutTrust(trust) => self.trust = Some(trust.clone()),
            Change::PutSettings(settings) => self.settings = settings.clone(),
            Change::PutUser(user) => drop(self.access.users.insert(user.id, user.clone())),
            Change::DeleteUser(id) => drop(self.access.users.remove(id)),
            Change::Audit { entry, keep_from } => self.access.audit(entry, *keep_from),
            Change::PutMountedVolumes(names) => self.access.mounted_volumes = names.clone(),
            Change::PutReceipt(new) => self.set_receipt(new.sequence, Some(new)),
            Change::ForgetReceipts { through } => {
                while let Some(&(oldest, _)) = self.receipts.get_min().filter(|it| it.0 <= *through)
                {
                    self.set_receipt(oldest, None);
                }
                self.receipts_forgotten = *through;
            }

            Change::PutService(service) => self.set_service(service.id, Some(service)),
            Change::DeleteService(id) => {
                self.set_service(*id, None);
                self.rollouts.remove(id);
                self.jobs.remove(id);
                self.logins.remove(id);
                self.placement.rebalances.remove(id);
            }
            Change::PutRevision(new) => self.set_revision(new.service, new.number, Some(new)),
            Change::DeleteRevision { service, number } => {
                self.set_revision(*service, *number, None)
            }
            Change::PutRollout { service, rollout } => {
                self.rollouts.insert(*service, rollout.clone());
            }
            Change::PutJob { service, job } => drop(self.jobs.insert(*service, job.clone())),
            Change::PutRebalance { service, rebalance } => {
                self.placement.rebalances.insert(*service, rebalance.clone());
            }
            Change::PutFences(fences) => self.placement.fences = fences.clone(),
            Change::SetFormerHome { service, slot, home } => {
                self.placement.set_former_home(service, *slot, *home);
            }
            Change::PutLogins { service, logins } => {
                self.logins.insert(*service, logins.clone());
            }
            Change::PutSlot { service, slot, record } => self.edit_slots(*service, |slots| {
                slots.edit(*slot, |view| view.record = Some(record.clone()));
            }),
            Change::DeleteSlot { service, slot } => {
                self.edit_slots(*service, |slots| slots.edit(*slot, |view| view.record = None));
            }

            Change::PutTask(task) => self.put_task(task),
            Change::PlaceTask { task, placing, at } => {
                self.edit_task(*task, |task| task.place(placing.clone(), *at));
            }
            Change::DirectTask { task, desired, reason } => self.edit_task(*task, |task| {
                task.desired = *desired;
                task.reason = reason.clone();
            }),
            Change::ReportTask { task, status, at } => self.edit_task(*task, |task| {
                task.status = status.clone();
                task.first_ready = task.first_ready.or(status.ready.then_some(*at));
            }),
            Change::ReslotTask { task, slot } => {
                if let Some(old) = self.task(*task) {
                    self.put_task(&Arc::new(Task { slot: *slot, ..Task::clone(old) }));
                }
            }
            Change::DeleteTask(id) => {
                let old = self.tasks.remove(id);
                self.swap_task(old.as_ref(), None);
            }

            Change::PutNetwork(network) => {
                self.unname_network(network.id, false);
                self.index.network_name(network, true);
                self.set_network(network.id, Some(network));
            }
            Change::RetireNetwork(id) => self.unname_network(*id, true),
            Change::DeleteNetwork(id) => {
                self.unname_network(*id, false);
                self.set_network(*id, None);
                self.cursors.remove(id);
            }
            Change::MoveCursor { network, ip } => {
                self.cursors.insert(*network, *ip);
            }
            Change::RestAddresses { ips, at, until } => self.rest(ips, *at, *until),

            Change::PutContent(content) => {
                self.unname_content(content.id, false);
                self.index.content(content, true);
                self.contents.insert(content.id, content.clone());
            }
            Change::RetireContent(id) => self.unname_content(*id, true),
            Change::DeleteContent(id) => {
                self.unname_content(*id, false);
                self.contents.remove(id);
            }

            Change::AddEvents(batch) => self.events.add(batch),

            Change::SetSequence(sequence) => self.sequence = *sequence,
        }
    }

    /// The changes that make an empty state equal to this one.
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        // A retired object comes first, because a newer one may have its name.
        let retired_networks = self.retired_networks.iter().filter_map(|id| self.network(*id));
        let retired_contents = self.retired_contents.iter().filter_map(|id| self.content(*id));
        let networks = self.networks.values().filter(|it| !self.retired_networks.contains(&it.id));
        let contents = self.contents.values().filter(|it| !self.retired_contents.contains(&it.id));
        let records = self.slots.iter().flat_map(|(service, slots)| {
            slots.iter().filter_map(|(slot, view)| {
                Some(Change::PutSlot { service: *service, slot, record: view.record.clone()? })
            })
        });
        let through = self.receipts_forgotten;
        let dawn = Timestamp::from_unix_nanos(i64::MIN);
        (self.cluster.map(Change::PutCluster).into_iter())
            .chain(self.trust.clone().map(Change::PutTrust))
            .chain(
                (!is_default(&self.settings)).then(|| Change::PutSettings(self.settings.clone())),
            )
            .chain((through > 0).then_some(Change::ForgetReceipts { through }))
            .chain(self.receipts.values().cloned().map(Change::PutReceipt))
            .chain(self.nodes().cloned().map(Change::PutNode))
            .chain(
                self.removals.iter().map(|(&node, &removal)| Change::PutRemoval { node, removal }),
            )
            .chain(
                retired_networks
                    .flat_map(|it| [Change::PutNetwork(it.clone()), Change::RetireNetwork(it.id)]),
            )
            .chain(networks.cloned().map(Change::PutNetwork))
            .chain(self.cursors.iter().map(|(&network, &ip)| Change::MoveCursor { network, ip }))
            .chain(self.rests.iter().map(move |(&ip, &until)| Change::RestAddresses {
                ips: vec![ip],
                at: dawn,
                until,
            }))
            .chain(
                retired_contents
                    .flat_map(|it| [Change::PutContent(it.clone()), Change::RetireContent(it.id)]),
            )
            .chain(contents.cloned().map(Change::PutContent))
            .chain(self.revisions.values().cloned().map(Change::PutRevision))
            .chain(self.services.values().cloned().map(Change::PutService))
            .chain(self.rollouts.iter().map(|(&service, rollout)| Change::PutRollout {
                service,
                rollout: rollout.clone(),
            }))
            .chain(
                self.logins.iter().map(|(&service, logins)| Change::PutLogins {
                    service,
                    logins: logins.clone(),
                }),
            )
            .chain(
                self.jobs
                    .iter()
                    .map(|(&service, job)| Change::PutJob { service, job: job.clone() }),
            )
            .chain(self.events.snapshot())
            .chain(self.access.snapshot())
            .chain(self.placement.snapshot())
            .chain(records)
            .chain(self.tasks.values().cloned().map(Change::PutTask))
            .chain([Change::SetSequence(self.sequence)])
    }

    fn set_service(&mut self, id: ServiceId, new: Option<&Arc<Service>>) {
        if let Some(old) = self.services.remove(&id) {
            self.index.service(&old, false);
        }
        if let Some(new) = new {
            self.index.service(new, true);
            self.services.insert(id, self.sharing_spec(new));
        }
        self.note_departure(id);
    }

    /// Decoded, a service and its revision each have a copy of what is mostly one spec.
    fn sharing_spec(&self, service: &Arc<Service>) -> Arc<Service> {
        match self.revision(service.id, service.revision).map(|revision| &revision.spec) {
            Some(spec) if !Arc::ptr_eq(spec, &service.spec) && *spec == service.spec => {
                Arc::new(Service { spec: spec.clone(), ..Service::clone(service) })
            }
            _ => service.clone(),
        }
    }

    fn set_revision(&mut self, id: ServiceId, number: RevisionNumber, new: Option<&Arc<Revision>>) {
        if let Some(old) = self.revisions.remove(&(id, number)) {
            self.index_revision(&old, false);
        }
        if let Some(new) = new {
            self.index_revision(new, true);
            self.revisions.insert((id, number), new.clone());
        }
        self.note_departure(id);
    }

    fn index_revision(&mut self, revision: &Revision, add: bool) {
        self.index.revision(revision, add);
        for node in self.slots(revision.service).clone().nodes() {
            let tasks = i64::from(self.node_tally(node, revision.service, revision.number).unended);
            self.index.reserve(node, revision, if add { tasks } else { -tasks });
        }
    }

    fn set_network(&mut self, id: NetworkId, new: Option<&Arc<Network>>) {
        if let Some(old) = self.networks.remove(&id) {
            self.index.network(&old, false);
        }
        if let Some(new) = new {
            self.index.network(new, true);
            self.networks.insert(id, new.clone());
        }
    }

    fn set_receipt(&mut self, sequence: u64, new: Option<&Arc<Receipt>>) {
        if let Some(old) = self.receipts.remove(&sequence) {
            self.index.receipts.remove(&(old.command, sequence));
        }
        if let Some(new) = new {
            self.index.receipts.insert((new.command, sequence));
            self.receipts.insert(sequence, new.clone());
        }
    }

    fn note_departure(&mut self, id: ServiceId) {
        let departing = self.service(id).is_none() && self.newest_revision(id).is_some();
        set_member(&mut self.index.departing, id, departing);
    }

    fn edit_slots(&mut self, service: ServiceId, edit: impl FnOnce(&mut Slots)) {
        let slots = match self.slots.get_mut(&service) {
            Some(slots) => slots,
            None => self.slots.entry(service).or_default(),
        };
        edit(slots);
        if slots.is_empty() {
            self.slots.remove(&service);
        }
    }

    fn put_task(&mut self, new: &Arc<Task>) {
        let old = self.tasks.insert(new.id, new.clone());
        self.swap_task(old.as_ref(), None);
        self.swap_task(None, Some(new));
    }

    fn edit_task(&mut self, id: TaskId, edit: impl FnOnce(&mut Task)) {
        let Some(stored) = self.tasks.get_mut(&id) else { return };
        let old = stored.clone();
        edit(Arc::make_mut(stored));
        let new = stored.clone();
        self.swap_task(Some(&old), Some(&new));
    }

    /// Follows a change to `tasks`. `old` and `new` are the same task in the same slot.
    fn swap_task(&mut self, old: Option<&Arc<Task>>, new: Option<&Arc<Task>>) {
        let Some(task) = new.or(old) else { return };
        let [before, after] = [old, new].map(|task| task.map(Arc::as_ref));
        self.index.task(before, after);
        let recounts = Recount::between(before, after);
        for Recount { node, from, to } in
            recounts.clone().filter(|it| it.from.unended != it.to.unended)
        {
            if let Some(node) = node
                && let Some(revision) = self.revisions.get(&(task.service, task.revision))
            {
                self.index.reserve(node, revision, i64::from(to.unended) - i64::from(from.unended));
            }
        }
        self.edit_slots(task.service, |slots| {
            recounts.for_each(|recount| slots.recount(task.revision, recount));
            slots.edit(task.slot, |view| {
                view.tasks.retain(|other| other.id != task.id);
                view.tasks.extend(new.cloned());
                view.tasks.sort_by_key(|task| (task.created, task.id));
            });
        });
    }

    fn unname_network(&mut self, id: NetworkId, retire: bool) {
        if let Some(network) = self.networks.get(&id) {
            self.index.network_name(network, false);
            set_member(&mut self.retired_networks, id, retire);
        }
    }

    fn unname_content(&mut self, id: ContentId, retire: bool) {
        if let Some(content) = self.contents.get(&id) {
            self.index.content(content, false);
            set_member(&mut self.retired_contents, id, retire);
        }
    }

    fn rest(&mut self, ips: &[Ipv4Addr], at: Timestamp, until: Timestamp) {
        while let Some(&(end, ip)) = self.index.rest_ends.get_min().filter(|(end, _)| *end <= at) {
            self.index.rest_ends.remove(&(end, ip));
            self.rests.remove(&ip);
        }
        for ip in ips {
            if let Some(earlier) = self.rests.insert(*ip, until) {
                self.index.rest_ends.remove(&(earlier, *ip));
            }
            self.index.rest_ends.insert((until, *ip));
        }
    }
}
