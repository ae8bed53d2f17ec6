//! The objects that a batch of changes names.

use std::collections::BTreeSet;

use muster_model::{
    change::Change,
    id::{NetworkId, NodeId, ServiceId, TaskId},
    state::State,
    unit::UnitState,
};

#[derive(Default)]
pub(super) struct Touched {
    pub tasks: BTreeSet<TaskId>,
    pub services: BTreeSet<ServiceId>,
    pub logins: BTreeSet<ServiceId>,
    pub nodes: BTreeSet<NodeId>,
    /// Those that were there before.
    pub networks: BTreeSet<NetworkId>,
    /// Something that may matter to every node: the cluster, the network key, the signers, or a
    /// content in use.
    pub shared: bool,
}

impl Touched {
    pub fn by(before: &State, changes: &[Change]) -> Self {
        let mut touched = Self::default();
        for change in changes {
            match change {
                Change::PutTask(task) => touched.tasks.extend([task.id]),
                Change::PlaceTask { task, .. }
                | Change::DirectTask { task, .. }
                | Change::ReportTask { task, .. }
                | Change::ReslotTask { task, .. }
                | Change::DeleteTask(task) => touched.tasks.extend([*task]),
                Change::PutService(service) => {
                    touched.services.insert(service.id);
                    touched.retarget(before, service.id, Some(service.spec.target));
                }
                Change::DeleteService(service) => {
                    touched.retarget(before, *service, None);
                    touched.services.insert(*service);
                    touched.logins.insert(*service);
                }
                Change::PutLogins { service, .. } => touched.logins.extend([*service]),
                Change::PutNode(node) => touched.nodes.extend([node.id]),
                Change::DeleteNode(node) => touched.nodes.extend([*node]),
                Change::PutCluster(_) => touched.shared = true,
                Change::PutSettings(new) => {
                    touched.shared |= new.network_key.as_ref() != before.network_key();
                    touched.shared |= new.signers != before.settings().signers;
                }
                // A new one reaches a node only with a task.
                Change::PutNetwork(new) => {
                    touched.networks.extend(before.network(new.id).map(|old| old.id))
                }
                Change::PutContent(new) => touched.shared |= before.content(new.id).is_some(),
                // These reach a node only through a change to one of its tasks.
                Change::PutRevision(_)
                | Change::DeleteRevision { .. }
                | Change::PutRollout { .. }
                | Change::PutSlot { .. }
                | Change::DeleteSlot { .. }
                | Change::RetireNetwork(_)
                | Change::DeleteNetwork(_)
                | Change::MoveCursor { .. }
                | Change::RestAddresses { .. }
                | Change::RetireContent(_)
                | Change::DeleteContent(_)
                | Change::PutJob { .. }
                | Change::AddEvents(_)
                | Change::SetSequence(_) => {}
                Change::PutRemoval { .. }
                | Change::DeleteRemoval(_)
                | Change::PutUser(_)
                | Change::DeleteUser(_)
                | Change::Audit { .. }
                | Change::PutMountedVolumes(_)
                | Change::PutTrust(_)
                | Change::PutReceipt(_)
                | Change::PutRebalance { .. }
                | Change::PutFences(_)
                | Change::SetFormerHome { .. }
                | Change::ForgetReceipts { .. } => {}
            }
        }
        touched
    }

    /// A unit's target is told with each of its tasks.
    fn retarget(&mut self, before: &State, id: ServiceId, to: Option<UnitState>) {
        if before.service(id).is_some_and(|old| old.spec.is_unit() && Some(old.spec.target) != to) {
            self.tasks.extend(before.service_tasks(id).map(|task| task.id));
        }
    }
}
