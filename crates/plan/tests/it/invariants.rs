//! What must hold after every change. These read the stored objects, and none of the
//! state's indexes or the planner's logic.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    assignment::{Assignment, Backend},
    change::Change,
    limits::{REVISIONS_MAX, TASKS_PER_SLOT_MAX},
    pod::PodHealth,
    reason::Reason,
    spec::{Mode, UpdateOrder},
    state::State,
    task::{DesiredState, Task, TaskState},
    time::Timestamp,
};
use muster_plan::{
    Pass,
    assignment::{Assignments, assignment},
};
use rand::{SeedableRng, rngs::StdRng};

pub fn check(before: &State, changes: &[Change], after: &State) {
    let mut state = before.clone();
    for change in changes {
        tasks_only_move_forward(&state, change);
        placements_fit(&state, change);
        the_floor_holds(&state, change);
        state.apply(change);
    }
    assert!(state == *after, "the changes do not lead to the planned state");
    a_slot_runs_one_task(after);
    crate::placement::invariants::rules_hold(before, changes, after);
    nothing_is_given_twice(after);
    crate::pods::a_node_runs_one_of_an_id(after);
    history_is_bounded(after);
    if !changes.is_empty() {
        crate::indexes::follow_from_the_objects(after);
    }
}

pub fn is_ready(task: &Task) -> bool {
    task.desired == DesiredState::Running && task.status.ready
}

fn unended(state: &State) -> impl Iterator<Item = &Task> {
    state.tasks().map(|task| &**task).filter(|task| task.status.state <= TaskState::Running)
}

/// Whether its node has been, or is being, told to start it.
fn may_run(task: &Task) -> bool {
    task.desired == DesiredState::Running || task.status.state >= TaskState::Starting
}

fn tasks_only_move_forward(state: &State, change: &Change) {
    let stored = |id| state.task(id).unwrap_or_else(|| panic!("no task for {change:?}"));
    match change {
        Change::PutTask(task) => assert!(state.task(task.id).is_none()),
        Change::PlaceTask { task, .. } => assert_eq!(stored(*task).node, None),
        Change::DirectTask { task, desired, .. } => assert!(*desired >= stored(*task).desired),
        Change::ReportTask { task, status, .. } => {
            let old = stored(*task).status.state;
            assert!(old <= TaskState::Running && status.state >= old);
        }
        Change::DeleteTask(task) => {
            assert!(stored(*task).has_ended() || stored(*task).node.is_none())
        }
        _ => {}
    }
}

/// A slot's tasks on one node count as its largest, unless more than one may run.
fn placements_fit(state: &State, change: &Change) {
    let id = match change {
        Change::PutTask(task) if task.node.is_some() => task.id,
        Change::PlaceTask { task, .. } => *task,
        _ => return,
    };
    let mut placed = state.clone();
    placed.apply(change);
    let task = placed.task(id).unwrap();
    let memory =
        |task: &Task| placed.revision_of(task).unwrap().spec.task.resources.reservations.memory.0;
    if memory(task) == 0 {
        return;
    }
    let mut slots = BTreeMap::<_, (u64, u64)>::new();
    for task in unended(&placed).filter(|other| other.node == task.node) {
        let (running, largest) = slots.entry((task.service, task.slot)).or_default();
        *running += if may_run(task) { memory(task) } else { 0 };
        *largest = memory(task).max(*largest);
    }
    let reserved: u64 = slots.values().map(|(running, largest)| *running.max(largest)).sum();
    assert!(reserved <= placed.node(task.node.unwrap()).unwrap().description.memory.0, "{task:?}");
}

fn the_floor_holds(state: &State, change: &Change) {
    let Change::DirectTask { task, desired: DesiredState::Shutdown, reason } = change else {
        return;
    };
    let stopped = state.task(*task).unwrap();
    let service = state.service(stopped.service).unwrap();
    let (Mode::Replicated { replicas }, Reason::ReplacedBy { task: successor }) =
        (service.spec.mode, reason)
    else {
        return;
    };
    let finished = state.slots(service.id).iter().filter(|(_, view)| {
        view.tasks.last().is_some_and(|task| task.status.state == TaskState::Complete)
    });
    let replicas = replicas.saturating_sub(finished.count() as u32);
    let successor = state.task(*successor).unwrap().status.state;
    let lost = matches!(stopped.reason, Reason::AwaitsNode { .. });
    if !is_ready(stopped) || lost || successor == TaskState::Complete {
        return;
    }
    assert!(successor >= TaskState::Ready, "{stopped:?} stops for a task that is not prepared");
    let back =
        state.rollout(service.id).is_some_and(|it| it.phase.is_active() && it.phase.is_rollback());
    let config = if back { &service.spec.rollback } else { &service.spec.update };
    let floor = match (service.spec.rollout.min_healthy, config.order, config.parallelism) {
        (Some(floor), ..) => floor.min(replicas),
        (None, ..) if service.spec.replication.threshold == Some(PodHealth::Critical) => 0,
        (None, UpdateOrder::StartFirst, _) => replicas,
        (None, UpdateOrder::StopFirst, Some(0)) => 0,
        (None, UpdateOrder::StopFirst, slots) => replicas.saturating_sub(slots.unwrap_or(1)),
    };
    let ready = state.tasks().filter(|task| task.service == service.id && is_ready(task)).count();
    assert!(ready > floor as usize, "{stopped:?} stops with {ready} ready and a floor of {floor}");
}

fn a_slot_runs_one_task(state: &State) {
    let mut slots = BTreeMap::<_, Vec<_>>::new();
    for task in unended(state).filter(|task| task.desired <= DesiredState::Running) {
        slots.entry((task.service, task.slot)).or_default().push(task);
    }
    for ((service, _), tasks) in slots {
        assert!(tasks.len() <= 2, "{tasks:?}");
        if tasks.iter().filter(|task| task.desired == DesiredState::Running).count() == 2 {
            let revisions: Vec<_> = state.revisions(service).map(|it| &it.spec).collect();
            let specs = revisions.into_iter().chain(state.service(service).map(|it| &it.spec));
            let overlaps = specs.into_iter().any(|spec| {
                [spec.update.order, spec.rollback.order].contains(&UpdateOrder::StartFirst)
                    || spec.rollout.min_healthy.is_some()
                    || spec.rollout.canary.is_some()
            });
            let moves = tasks[0].revision == tasks[1].revision && tasks[0].node != tasks[1].node;
            assert!(overlaps || moves, "{tasks:?}");
        }
    }
}

/// One thing may have several holders only within a slot, of which one may run.
fn nothing_is_given_twice(state: &State) {
    let mut holders = BTreeMap::<String, Vec<Option<&Task>>>::new();
    let mut hold = |what: String, task| holders.entry(what).or_default().push(task);
    for task in unended(state) {
        for address in &task.addresses {
            let network = state.network(address.network).expect("a task's network is gone");
            assert!(
                network
                    .subnets
                    .iter()
                    .any(|it| it.cidr.contains(&address.ip) && it.gateway() != address.ip)
            );
            hold(address.ip.to_string(), Some(task));
        }
        for port in &task.ports {
            hold(
                format!("{:?}", (task.node, port.protocol, port.host_ip, port.published)),
                Some(task),
            );
        }
    }
    for service in state.services() {
        service.addresses.iter().for_each(|address| hold(address.ip.to_string(), None));
        for port in &service.ports {
            hold(format!("{:?}", (port.protocol, port.host_ip, port.published)), None);
        }
    }
    for (what, holders) in holders.iter().filter(|(_, holders)| holders.len() > 1) {
        let tasks: Vec<_> = holders.iter().flatten().collect();
        let slots: BTreeSet<_> = tasks.iter().map(|task| (task.service, task.slot)).collect();
        let running = tasks.iter().filter(|task| may_run(task)).count();
        assert!(
            tasks.len() == holders.len() && slots.len() == 1 && running <= 1,
            "{what}: {holders:#?}"
        );
    }
    let subnets: Vec<_> =
        state.all_networks().flat_map(|it| &it.subnets).map(|it| it.cidr).collect();
    for (at, one) in subnets.iter().enumerate() {
        assert!(subnets[..at].iter().all(|other| !one.contains(other) && !other.contains(one)));
    }
}

fn history_is_bounded(state: &State) {
    for service in state.services() {
        let mut named = BTreeSet::new();
        for (_, view) in state.slots(service.id).iter() {
            let ended = view.tasks.iter().filter(|task| task.has_ended()).count();
            assert!(ended == 0 || view.tasks.len() <= TASKS_PER_SLOT_MAX, "{view:?}");
            named.extend(view.tasks.iter().map(|task| task.revision));
            named.extend(view.record.iter().map(|record| record.revision));
        }
        named.extend(
            service.previous.iter().map(|previous| previous.revision).chain([service.revision]),
        );
        let unnamed = state.revisions(service.id).filter(|it| !named.contains(&it.number));
        assert!(unnamed.count() <= REVISIONS_MAX);
    }
}

/// A new leader's first pass, which looks at everything, finds nothing that the passes
/// before it missed. Only the wording of why a task has no place may lag.
pub fn nothing_is_left_to_plan(state: &State, now: Timestamp) {
    let mut rng = StdRng::seed_from_u64(1);
    let mut pass = Pass::new(state.clone(), now, &mut rng);
    pass.wake_all();
    let mut changes = pass.finish().changes;
    changes.retain(|change| {
        !matches!(change, Change::DirectTask { task, desired: DesiredState::Ready, .. }
            if state.task(*task).unwrap().node.is_none())
    });
    assert!(changes.is_empty(), "{changes:#?}");
}

pub fn assignments_follow(assignments: &mut Assignments, changes: &[Change], state: &State) {
    let before = assignments.clone();
    let touched = assignments.update(state, changes);
    if !changes.is_empty() {
        crate::indexes::nodes_hear_what_they_should(assignments, state);
    }
    for id in state.nodes().map(|node| node.id) {
        let (kept, fresh) = (assignments.get(id).unwrap(), assignment(state, id));
        assert_eq!(*kept, Assignment { generation: kept.generation, ..fresh });
        assert_eq!(touched.contains(&id), before.get(id) != Some(kept));
        let revisions =
            kept.tasks.values().map(|task| &kept.revisions[&(task.service, task.revision)]);
        let needed: BTreeSet<_> = revisions.flat_map(|it| it.bindings.contents()).collect();
        assert_eq!(needed, kept.contents.keys().copied().collect());
        let mut addresses = kept.tasks.values().flat_map(|task| &task.addresses);
        assert!(addresses.all(|address| kept.networks.contains_key(&address.network)));
        let own: BTreeSet<_> = kept
            .tasks
            .values()
            .flat_map(|task| &task.addresses)
            .map(|it| it.network)
            .filter(|id| !kept.networks[id].egress_only)
            .collect();
        for endpoint in kept.endpoints.values() {
            let is_reached = |backend: &&Backend| {
                !endpoint.ports.is_empty()
                    || backend.addresses.iter().any(|it| own.contains(&it.network))
            };
            let mut routed = std::collections::BTreeSet::new();
            for address in endpoint.backends.values().flat_map(|it| &it.addresses) {
                assert!(routed.insert(address), "{} leads to two tasks", address.ip);
            }
            for backend in endpoint.backends.values().filter(is_reached) {
                let theirs = assignments.get(backend.node).unwrap();
                assert!(kept.peers.contains_key(&backend.node) && theirs.peers.contains_key(&id));
                let entrance = backend.entrance.filter(|_| !endpoint.ports.is_empty());
                assert!(entrance.is_none_or(|it| kept.networks.contains_key(&it.network)));
            }
        }
    }
}

/// A copy is settled, so `lagging` never is, however many commits it follows.
pub fn assignments_settle(lagging: &mut Assignments, changes: &[Change], state: &State) {
    lagging.update_lazily(state, changes);
    let mut settled = lagging.clone();
    for id in state.nodes().map(|node| node.id).filter(|_| !changes.is_empty()) {
        settled.settle(id);
        let kept = settled.get(id).unwrap();
        assert_eq!(*kept, Assignment { generation: kept.generation, ..assignment(state, id) });
    }
}
