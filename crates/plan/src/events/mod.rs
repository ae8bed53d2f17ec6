//! Tells what a pass did as events, which are committed along with it.
//!
//! Invariant: events follow from the changes alone, so no other part of the planner knows
//! of them, and a pass that changes nothing has none.

mod objects;
mod tasks;

use std::{collections::BTreeMap, sync::Arc};

use muster_model::{
    change::Change,
    event::{Event, EventBatch},
    id::{NetworkId, NodeId, ServiceId, TaskId},
    job::Job,
    limits::{EVENT_TEXT_BYTES_MAX, EVENTS_BASE, EVENTS_MAX, EVENTS_PER_TASK},
    network::Network,
    node::Node,
    rollout::Rollout,
    service::{Revision, Service},
    state::State,
    task::Task,
    time::{Span, Timestamp},
};

use crate::masking::mask;

/// A burst is kept this long whatever the cluster's size, so that those who follow get all of it.
const BURST: Span = Span::from_secs(3);

/// The change that records what `changes` did to `before`, if that is worth telling.
pub(crate) fn record(
    before: &State,
    changes: &[Change],
    after: &State,
    now: Timestamp,
) -> Option<Change> {
    let edits_tasks = changes.iter().any(|change| {
        matches!(
            change,
            Change::PlaceTask { .. } | Change::DirectTask { .. } | Change::ReportTask { .. }
        )
    });
    let (seen, events) = Default::default();
    let mut teller = Teller { before, after, seen, edits_tasks, events };
    changes.iter().for_each(|change| teller.tell(change));
    let (events, first) = (teller.events, after.events().last() + 1);
    if events.is_empty() {
        return None;
    }
    let end = first + events.len() as u64;
    let share = EVENTS_BASE + EVENTS_PER_TASK * after.task_count() as u64;
    let surplus =
        after.events().after(0).take_while(|(number, ..)| number.saturating_add(share) < end);
    let stale = surplus.take_while(|(_, at, _)| *at > now || now.since(*at) > BURST);
    let keep_from = stale.last().map_or(0, |(number, ..)| number + 1);
    let keep_from = keep_from.max(end.saturating_sub(EVENTS_MAX));
    Some(Change::AddEvents(EventBatch { first, at: now, events, keep_from }))
}

/// Words that may quote a task's output, cut short and without the values of its secrets.
pub(crate) fn quote<'a>(
    state: &State,
    revisions: impl IntoIterator<Item = &'a Arc<Revision>>,
    text: &str,
) -> Box<str> {
    let text = mask(state, revisions, text.to_owned());
    text[..text.floor_char_boundary(EVENT_TEXT_BYTES_MAX)].into()
}

struct Teller<'a> {
    before: &'a State,
    after: &'a State,
    seen: Seen,
    /// If not, the tasks that are made need not be remembered.
    edits_tasks: bool,
    events: Vec<Arc<Event>>,
}

/// The objects that the changes so far have touched, as they left them. A second state to
/// apply them to would cost its indexes too.
#[derive(Default)]
struct Seen {
    tasks: BTreeMap<TaskId, Arc<Task>>,
    services: BTreeMap<ServiceId, Arc<Service>>,
    rollouts: BTreeMap<ServiceId, Arc<Rollout>>,
    jobs: BTreeMap<ServiceId, Arc<Job>>,
    nodes: BTreeMap<NodeId, Arc<Node>>,
    networks: BTreeMap<NetworkId, Arc<Network>>,
}

impl Teller<'_> {
    fn tell(&mut self, change: &Change) {
        match change {
            Change::PutCluster(cluster)
                if self.before.cluster().is_some_and(|old| old.epoch != cluster.epoch) =>
            {
                self.push(Event::Restored { epoch: cluster.epoch });
            }
            Change::PutNode(node) => self.node_put(node),
            Change::DeleteNode(id) => self.node_deleted(*id),
            Change::PutService(service) => self.service_put(service),
            Change::DeleteService(id) => self.service_deleted(*id),
            Change::PutRollout { service, rollout } => self.rollout_put(*service, rollout),
            Change::PutJob { service, job } => self.job_put(*service, job),
            Change::PutTask(task) => self.task_made(task),
            Change::PlaceTask { task, placing, at } => {
                self.task_edited(*task, |task| task.place(placing.clone(), *at));
            }
            Change::DirectTask { task, desired, reason } => self.task_edited(*task, |task| {
                (task.desired, task.reason) = (*desired, reason.clone());
            }),
            Change::ReportTask { task, status, .. } => {
                self.task_edited(*task, |task| task.status = status.clone());
            }
            Change::PutNetwork(network) => self.network_put(network),
            Change::RetireNetwork(id) => self.network_retired(*id),
            Change::PutContent(content) => self.content_put(content),
            Change::RetireContent(id) => self.content_retired(*id),
            // The rest is book-keeping.
            _ => {}
        }
    }

    fn push(&mut self, event: Event) {
        self.events.push(Arc::new(event));
    }
}
