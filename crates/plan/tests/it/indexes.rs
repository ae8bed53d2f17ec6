//! The state's indexes, and what each node is told of others, against a plain look at the objects.

use std::{collections::BTreeSet, net::Ipv4Addr};

use muster_model::{
    assignment::{Assignment, BackendRole},
    id::{NodeId, ServiceId},
    node::{NodeStatus, Role},
    spec::{Mode, Reservations},
    state::State,
    task::Task,
};
use muster_plan::assignment::Assignments;

pub fn follow_from_the_objects(state: &State) {
    nodes_are_found(state);
    for node in state.nodes().map(|node| node.id) {
        let mut tasks: Vec<_> = state.tasks().filter(|task| task.node == Some(node)).collect();
        tasks.sort_by_key(|task| (task.service, task.id));
        assert!(state.node_tasks(node).eq(tasks.iter().copied()));
        let wanted = tasks.iter().filter(|task| task.is_wanted() && !task.has_ended());
        assert_eq!(state.node_total(node).wanted as usize, wanted.count());
        let sum = |amount: fn(&Reservations) -> u64| -> u128 {
            let unended = tasks.iter().filter(|task| !task.has_ended());
            let specs = unended.map(|task| &state.revision_of(task).unwrap().spec.task);
            specs.map(|spec| u128::from(amount(&spec.resources.reservations))).sum()
        };
        let reserved = state.reserved(node);
        assert_eq!(reserved.nano_cpus, sum(|it| it.cpus.0));
        assert_eq!(reserved.memory_bytes, sum(|it| it.memory.0));
    }
    let globals =
        state.services().filter(|it| matches!(it.spec.mode, Mode::Global | Mode::GlobalJob));
    assert!(state.global_services().eq(globals.map(|it| it.id).collect::<BTreeSet<_>>()));
    for stack in state.stacks() {
        let own = state.services().filter(|it| it.spec.stack.as_ref() == Some(stack));
        assert!(state.stack_services(stack).map(|it| it.id).eq(own.map(|it| it.id)));
    }
    networks_are_found(state);
}

fn nodes_are_found(state: &State) {
    for node in state.nodes() {
        let name = node.description.name.as_str().to_ascii_uppercase();
        assert_eq!(state.node_named(&name), Some(node));
        assert_eq!(state.node_numbered(node.number), Some(node));
    }
    assert_eq!(state.newest_node(), state.nodes().max_by_key(|node| (node.joined, node.number)));
    assert!(state.managers().eq(state.nodes().filter(|node| node.role == Role::Manager)));
    let silent = state.nodes().filter(|node| node.status != NodeStatus::Ready);
    assert!(state.silent_nodes().iter().eq(silent.map(|node| &node.id)));
}

fn networks_are_found(state: &State) {
    let networks = || state.all_networks();
    assert_eq!(state.has_encrypted_network(), networks().any(|it| it.spec.is_encrypted()));
    assert_eq!(state.egress_network(), networks().find(|it| it.egress_only).map(|it| it.id));
    let subnets = networks().flat_map(|network| &network.subnets).map(|subnet| subnet.cidr);
    let subnets: Vec<_> = subnets.chain(state.nodes().flat_map(|it| it.host_routes())).collect();
    let taken = state.taken_addresses();
    assert!(taken.is_sorted_by_key(|range| range.start()));
    let ends = subnets.iter().flat_map(|subnet| [subnet.network(), subnet.broadcast()]);
    for end in ends.chain(taken.iter().flat_map(|range| [*range.start(), *range.end()])) {
        for ip in [-1, 0, 1].map(|by| Ipv4Addr::from_bits(end.to_bits().wrapping_add_signed(by))) {
            let is_taken = taken.iter().any(|range| range.contains(&ip));
            assert_eq!(is_taken, subnets.iter().any(|subnet| subnet.contains(&ip)), "{ip}");
        }
    }
}

pub fn nodes_hear_what_they_should(assignments: &Assignments, state: &State) {
    let live: Vec<&Task> =
        state.tasks().map(|it| &**it).filter(|it| it.node.is_some() && !it.has_ended()).collect();
    let told = || state.nodes().map(|node| (node.id, assignments.get(node.id).unwrap()));
    for (node, assignment) in told() {
        hears_what_it_should(state, &live, node, assignment);
    }
    for id in state.services().map(|service| service.id).chain(state.departing_services()) {
        let audience = told().filter(|(_, it)| it.endpoints.contains_key(&id));
        assert_eq!(assignments.audience(id), audience.map(|(node, _)| node).collect());
    }
}

fn hears_what_it_should(state: &State, live: &[&Task], node: NodeId, told: &Assignment) {
    let own = || live.iter().filter(|task| task.node == Some(node));
    let networks: BTreeSet<_> = own().flat_map(|it| &it.addresses).map(|it| it.network).collect();
    for service in state.services() {
        let is_near = service.networks.keys().any(|network| networks.contains(network));
        assert_eq!(told.endpoints.contains_key(&service.id), is_near || !service.ports.is_empty());
    }
    let is_heard =
        |task: &Task| state.node(task.node.unwrap()).unwrap().status == NodeStatus::Ready;
    for (id, endpoint) in &told.endpoints {
        let tasks = || live.iter().filter(|task| task.service == *id);
        assert!(endpoint.backends.keys().eq(tasks().map(|task| &task.id)));
        let has_choice = tasks().any(|task| task.is_serving() && is_heard(task));
        for task in tasks() {
            let serves = task.is_serving() && (is_heard(task) || !has_choice);
            assert_eq!(endpoint.backends[&task.id].role == BackendRole::Serving, serves);
        }
    }
    // Whether a removed service counts as published is in its revisions, and is left to others.
    let published = |id: ServiceId| state.service(id).map(|service| !service.ports.is_empty());
    let is_exposed = own().any(|task| published(task.service) == Some(true));
    if is_exposed || own().all(|task| published(task.service).is_some()) {
        let backends = told.endpoints.values().flat_map(|endpoint| endpoint.backends.values());
        let hosts: BTreeSet<_> = backends.map(|backend| backend.node).chain([node]).collect();
        let reachable = state.nodes().filter(|other| other.description.overlay.is_some());
        let peers = reachable.filter(|other| is_exposed || hosts.contains(&other.id));
        let peers = peers.map(|other| (other.id, other.number, other.description.overlay));
        assert!(told.peers.iter().map(|(id, it)| (*id, it.number, Some(it.end))).eq(peers));
    }
}
