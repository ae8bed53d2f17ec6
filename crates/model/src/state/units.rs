//! The services that are systemd units, and where each stands.

use std::sync::Arc;

use super::{State, index::name_key};
use crate::{
    id::ServiceId,
    node::NodeStatus,
    service::Service,
    task::{Slot, Task},
    unit::{UnitName, UnitState},
};

impl State {
    /// Templates included, in the order of their names with case ignored.
    pub fn units(&self) -> impl Iterator<Item = &Arc<Service>> {
        let services = self.index.service_names.values().filter_map(|id| self.service(*id));
        services.filter(|service| service.spec.is_unit())
    }

    /// The instances of the template that `name` is, or is an instance of.
    pub fn instances(&self, name: &UnitName) -> impl Iterator<Item = &Arc<Service>> + use<'_> {
        let (start, suffix) = (name_key(name.prefix()) + "@", format!(".{}", name.suffix()));
        let length_min = start.len() + suffix.len();
        (self.index.service_names.range(Arc::<str>::from(&*start)..))
            .take_while(move |(key, _)| key.starts_with(&start))
            .filter(move |(key, _)| key.ends_with(&suffix) && key.len() > length_min)
            .filter_map(|(_, id)| self.service(*id))
    }

    /// The task on whose node a unit is, or is about to be. A global unit has none.
    pub fn unit_task(&self, service: ServiceId) -> Option<&Arc<Task>> {
        self.holder(service, Slot::Number(1))
    }

    /// The state that a unit has reached; for a global one, the least on any of its nodes.
    pub fn unit_state(&self, service: ServiceId) -> UnitState {
        let tasks = self.slots(service).iter().filter_map(|(slot, _)| self.holder(service, slot));
        let reached = tasks.map(|task| match &task.status.unit {
            Some(unit) if task.is_wanted() => unit.target,
            Some(_) => UnitState::Loaded,
            None => UnitState::Inactive,
        });
        reached.min().unwrap_or(UnitState::Inactive)
    }

    /// One that was told to stop counts for as long as its node can be expected to answer.
    fn holder(&self, service: ServiceId, slot: Slot) -> Option<&Arc<Task>> {
        let is_there = |task: &&Arc<Task>| {
            let node = task.node.and_then(|node| self.node(node));
            !task.has_ended()
                && node.is_some_and(|node| task.is_wanted() || node.status != NodeStatus::Down)
        };
        let tasks = self.slots(service).get(slot)?.tasks.iter().filter(is_there);
        tasks.max_by_key(|task| (task.is_up(), task.is_wanted()))
    }
}
