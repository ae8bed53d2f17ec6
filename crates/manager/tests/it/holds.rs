//! Which tasks the dispatcher holds for other nodes, on a clock that the tests move.

use std::time::Instant;

use muster_manager::Dispatcher;
use muster_model::{
    assignment::{START_HOLD_MAX, STOP_HOLD_MAX, TaskReport},
    command::Command,
    id::NodeId,
    node::{Role, SUSPECT_AFTER, Silence},
    state::State,
    task::{TaskState, TaskStatus},
    time::Timestamp,
};
use muster_plan::Pass;
use serde_json::{from_value, json};

use crate::fixture::{deploy, description, service};

/// Nodes are numbered from 1, and one service publishes a port on all of them.
struct Rig {
    state: State,
    dispatcher: Dispatcher,
    now: Instant,
}

impl Rig {
    fn placed(nodes: u128, replicas: u32) -> Self {
        let state = State::default();
        let mut rig = Self { dispatcher: Dispatcher::new(&state), state, now: Instant::now() };
        rig.dispatcher.lead(rig.now);
        rig.plan(|pass| {
            for number in 1..=nodes {
                let description = description(&format!("n{number}"));
                pass.register(NodeId::from_bits(number), Role::Manager, description).unwrap();
            }
            let mut spec = service("web", replicas);
            spec.endpoint.ports =
                from_value(json!([{"target": 80, "published": {"first": 80, "last": 80}}]))
                    .unwrap();
            spec.task.network = from_value(json!({"attached": [{"network": "app"}]})).unwrap();
            let network = from_value(json!({"name": "app"})).unwrap();
            pass.command(Command::CreateNetwork(network)).unwrap();
            pass.command(deploy(spec)).unwrap();
        });
        rig
    }

    fn serving(nodes: u128, replicas: u32) -> Self {
        let mut rig = Self::placed(nodes, replicas);
        (1..=nodes).for_each(|node| _ = rig.confirm(node));
        (1..=nodes).for_each(|node| _ = rig.report(node, true));
        assert_eq!(rig.held(), 0);
        rig
    }

    fn plan(&mut self, step: impl FnOnce(&mut Pass)) -> &mut Self {
        let mut rng = rand::rng();
        let mut pass = Pass::new(self.state.clone(), Timestamp::default(), &mut rng);
        step(&mut pass);
        let planned = pass.finish();
        self.state = planned.state;
        self.dispatcher.follow(&self.state, Some(&planned.changes), self.now);
        self
    }

    fn report(&mut self, node: u128, ready: bool) -> &mut Self {
        let node = NodeId::from_bits(node);
        let status = TaskStatus { state: TaskState::Running, ready, ..TaskStatus::default() };
        let tasks = self.state.node_tasks(node);
        let reports: Vec<_> =
            tasks.map(|task| TaskReport { task: task.id, status: status.clone() }).collect();
        self.plan(|pass| pass.reports(node, reports))
    }

    fn scale(&mut self, replicas: u32) -> &mut Self {
        let web = self.state.service_named("web").unwrap().id;
        self.plan(|pass| drop(pass.command(Command::Scale([(web, replicas)].into())).unwrap()))
    }

    fn confirm(&mut self, node: u128) -> &mut Self {
        self.dispatcher.in_force(NodeId::from_bits(node), self.state.generation());
        self
    }

    fn held(&mut self) -> usize {
        self.state.nodes().map(|it| self.dispatcher.assignment(it.id).unwrap().held.len()).sum()
    }
}

#[test]
fn a_stop_waits_until_every_node_has_confirmed_the_commit_that_ordered_it() {
    let mut rig = Rig::serving(3, 2);
    let before = rig.state.generation();
    assert_eq!(rig.scale(1).confirm(1).confirm(2).held(), 1);
    assert!(rig.dispatcher.in_force(NodeId::from_bits(3), before).is_empty());
    let told = rig.dispatcher.in_force(NodeId::from_bits(3), rig.state.generation());
    let stopping = rig.state.tasks().find(|task| task.is_stopping()).unwrap();
    assert_eq!(told, [stopping.node.unwrap()].into());
    assert_eq!((rig.held(), rig.dispatcher.deadline()), (0, None));
}

#[test]
fn a_task_that_turns_unready_is_held_in_case_its_node_stops_it() {
    let mut rig = Rig::serving(2, 2);
    assert_eq!(rig.report(1, false).held(), 1);
    assert_eq!(rig.confirm(1).confirm(2).held(), 0);
}

#[test]
fn nothing_is_held_on_a_single_node() {
    assert_eq!(Rig::placed(1, 2).held(), 0);
    assert_eq!(Rig::serving(1, 2).scale(1).held(), 0);
}

#[test]
fn a_start_waits_briefly_and_only_for_nodes_with_a_task_on_its_networks() {
    assert_eq!(Rig::placed(3, 1).held(), 0);
    let mut rig = Rig::placed(3, 2);
    assert_eq!(rig.held(), 2);
    assert_eq!(rig.dispatcher.deadline(), Some(rig.now + START_HOLD_MAX.duration()));
}

#[test]
fn a_silent_node_is_not_waited_for() {
    let mut rig = Rig::serving(3, 3);
    assert_eq!(rig.scale(2).confirm(1).confirm(2).held(), 1);
    let suspect = Silence { passed: SUSPECT_AFTER, ..Silence::default() };
    assert_eq!(rig.plan(|pass| pass.set_silence(NodeId::from_bits(3), suspect).unwrap()).held(), 0);
    assert_eq!(rig.scale(0).confirm(1).confirm(2).held(), 0);
}

#[test]
fn a_node_that_does_not_confirm_is_waited_for_once_and_again_when_it_has_caught_up() {
    let mut rig = Rig::serving(3, 6);
    assert_eq!(rig.scale(5).confirm(1).confirm(2).held(), 1);
    rig.now += STOP_HOLD_MAX.duration();
    assert_eq!(rig.dispatcher.expire(rig.now).len(), 1);
    assert_eq!(rig.scale(4).confirm(1).confirm(2).held(), 0);
    assert_eq!(rig.confirm(3).scale(3).confirm(1).confirm(2).held(), 1);
}

#[test]
fn a_new_leader_holds_what_is_stopping_until_the_nodes_have_confirmed_to_it() {
    let mut rig = Rig::serving(3, 3);
    rig.scale(1).confirm(1);
    rig.dispatcher = Dispatcher::new(&rig.state);
    rig.dispatcher.lead(rig.now);
    assert_eq!(rig.confirm(2).confirm(3).held(), 2);
    assert_eq!(rig.confirm(1).held(), 0);
}
