//! Everything that a cluster has agreed on, with indexes to read it by.
//!
//! Invariant: a state moves only through [`State::apply`], and its indexes follow
//! from its objects, so equal objects make equal states. A copy is cheap and
//! shares what it does not change.

mod access;
mod apply;
mod events;
mod index;
mod lookup;
mod nodes;
mod placement;
mod slot_set;
mod slots;
mod space;
mod tally;
#[cfg(test)]
mod tests;
mod units;

use std::{net::Ipv4Addr, sync::Arc};

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use self::index::Index;
pub use self::{
    events::{Events, Gap},
    index::{Holder, PortClaim},
    slots::{Activity, SlotGroup, SlotView, Slots},
    tally::{Reserved, Tally},
};
use crate::{
    assignment::Generation,
    cluster::{Receipt, Removal, Settings},
    content::Content,
    id::{ClusterId, CommandId, ContentId, NetworkId, NodeId, ServiceId, TaskId},
    job::Job,
    network::Network,
    overlay::NetworkKey,
    rollout::Rollout,
    service::{Logins, Revision, RevisionNumber, Service},
    task::Task,
    time::Timestamp,
    trust::Trust,
};

/// The newest feature version that this release understands.
pub const FEATURE_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: ClusterId,
    /// Rises when the cluster is restored to an earlier state.
    pub epoch: u64,
    /// Rises only when every manager supports the new one.
    pub feature_version: u32,
    pub created: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    sequence: u64,
    cluster: Option<Cluster>,
    trust: Option<Arc<Trust>>,
    settings: Settings,
    /// By sequence number.
    receipts: OrdMap<u64, Arc<Receipt>>,
    receipts_forgotten: u64,
    nodes: nodes::Nodes,
    removals: OrdMap<NodeId, Removal>,
    services: OrdMap<ServiceId, Arc<Service>>,
    revisions: OrdMap<(ServiceId, RevisionNumber), Arc<Revision>>,
    rollouts: OrdMap<ServiceId, Arc<Rollout>>,
    jobs: OrdMap<ServiceId, Arc<Job>>,
    logins: OrdMap<ServiceId, Logins>,
    tasks: OrdMap<TaskId, Arc<Task>>,
    slots: OrdMap<ServiceId, Slots>,
    networks: OrdMap<NetworkId, Arc<Network>>,
    retired_networks: OrdSet<NetworkId>,
    cursors: OrdMap<NetworkId, Ipv4Addr>,
    /// Freed addresses, and when each may be given again.
    rests: OrdMap<Ipv4Addr, Timestamp>,
    contents: OrdMap<ContentId, Arc<Content>>,
    retired_contents: OrdSet<ContentId>,
    events: Events,
    access: access::Records,
    placement: placement::Records,
    index: Index,
}

impl State {
    /// The number of changes that led here.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Absent until the first node has registered.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref()
    }

    /// Absent until the cluster is founded.
    pub fn trust(&self) -> Option<&Arc<Trust>> {
        self.trust.as_ref()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Present while a network is encrypted.
    pub fn network_key(&self) -> Option<&NetworkKey> {
        self.settings.network_key.as_ref()
    }

    /// Of recent commands that changed something, oldest first.
    pub fn receipts(&self) -> impl ExactSizeIterator<Item = &Arc<Receipt>> {
        self.receipts.values()
    }

    pub fn receipt(&self, command: CommandId) -> Option<&Arc<Receipt>> {
        let (found, sequence) = self.index.receipts.get_next(&(command, 0))?;
        self.receipts.get(sequence).filter(|_| *found == command)
    }

    /// Every command that took effect after this sequence number has a receipt.
    pub fn receipts_forgotten(&self) -> u64 {
        self.receipts_forgotten
    }

    /// The nodes that left most recently.
    pub fn removals(&self) -> &OrdMap<NodeId, Removal> {
        &self.removals
    }

    pub fn generation(&self) -> Generation {
        let epoch = self.cluster.map_or(0, |cluster| cluster.epoch);
        Generation { epoch, sequence: self.sequence }
    }

    pub fn service(&self, id: ServiceId) -> Option<&Arc<Service>> {
        self.services.get(&id)
    }

    /// In the order of their names.
    pub fn services(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.index.service_names.values().filter_map(|id| self.service(*id))
    }

    pub fn service_count(&self) -> usize {
        self.services.len()
    }

    /// The replicas and completions that all services ask for.
    pub fn numbered_slots(&self) -> u64 {
        self.index.numbered_slots
    }

    /// Global services and global jobs.
    pub fn global_services(&self) -> impl Iterator<Item = ServiceId> {
        self.index.globals.iter().copied()
    }

    /// Services that are removed, and whose tasks are not all gone yet.
    pub fn departing_services(&self) -> impl Iterator<Item = ServiceId> {
        self.index.departing.iter().copied()
    }

    /// A revision outlives its service for as long as a task names it.
    pub fn revision(&self, service: ServiceId, number: RevisionNumber) -> Option<&Arc<Revision>> {
        self.revisions.get(&(service, number))
    }

    /// Oldest first.
    pub fn revisions(&self, service: ServiceId) -> impl DoubleEndedIterator<Item = &Arc<Revision>> {
        let all = (service, RevisionNumber(0))..=(service, RevisionNumber(u32::MAX));
        self.revisions.range(all).map(|(_, revision)| revision)
    }

    pub fn newest_revision(&self, service: ServiceId) -> Option<&Arc<Revision>> {
        let (_, newest) = self.revisions.get_prev(&(service, RevisionNumber(u32::MAX)))?;
        (newest.service == service).then_some(newest)
    }

    pub fn revision_of(&self, task: &Task) -> Option<&Arc<Revision>> {
        self.revision(task.service, task.revision)
    }

    /// The service's latest rollout, if it has had one.
    pub fn rollout(&self, service: ServiceId) -> Option<&Arc<Rollout>> {
        self.rollouts.get(&service)
    }

    /// Absent for a service that is no job.
    pub fn job(&self, service: ServiceId) -> Option<&Arc<Job>> {
        self.jobs.get(&service)
    }

    pub fn logins(&self, service: ServiceId) -> Option<&Logins> {
        self.logins.get(&service)
    }

    pub fn task(&self, id: TaskId) -> Option<&Arc<Task>> {
        self.tasks.get(&id)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.tasks.values()
    }

    /// History included.
    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    /// By slot, and within a slot oldest first, history included.
    pub fn service_tasks(&self, service: ServiceId) -> impl Iterator<Item = &Arc<Task>> {
        self.slots(service).iter().flat_map(|(_, view)| &view.tasks)
    }

    pub fn slots(&self, service: ServiceId) -> &Slots {
        self.slots.get(&service).unwrap_or(Slots::none())
    }

    /// Finds a retired network too.
    pub fn network(&self, id: NetworkId) -> Option<&Arc<Network>> {
        self.networks.get(&id)
    }

    /// In the order of their names, without the retired ones and the cluster's own.
    pub fn networks(&self) -> impl Iterator<Item = &Arc<Network>> {
        self.index.network_names.values().filter_map(|id| self.network(*id))
    }

    /// Every network that holds address space.
    pub fn all_networks(&self) -> impl Iterator<Item = &Arc<Network>> {
        self.networks.values()
    }

    /// The cluster's own network, once it has been needed.
    pub fn egress_network(&self) -> Option<NetworkId> {
        self.index.egress.get_min().copied()
    }

    /// A retired one counts too.
    pub fn has_encrypted_network(&self) -> bool {
        !self.index.encrypted.is_empty()
    }

    /// Networks that are removed, and that tasks are still on.
    pub fn retired_networks(&self) -> &OrdSet<NetworkId> {
        &self.retired_networks
    }

    /// The address that the network handed out last.
    pub fn cursor(&self, network: NetworkId) -> Option<Ipv4Addr> {
        self.cursors.get(&network).copied()
    }

    pub fn is_resting(&self, ip: Ipv4Addr, now: Timestamp) -> bool {
        self.rests.get(&ip).is_some_and(|until| *until > now)
    }

    /// Finds an old or retired version too.
    pub fn content(&self, id: ContentId) -> Option<&Arc<Content>> {
        self.contents.get(&id)
    }

    /// Secrets and configs that are removed, and that tasks still have.
    pub fn retired_contents(&self) -> &OrdSet<ContentId> {
        &self.retired_contents
    }
}
