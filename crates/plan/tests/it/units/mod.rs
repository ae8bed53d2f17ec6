//! systemd units: their three states, and nodes whose systemd does what `ExecStart` names.

mod placement;
mod random;
mod rollouts;

use muster_model::{
    command::{Action, Command},
    spec::ServiceSpec,
    task::{DesiredState, Task, TaskState, TaskStatus},
    time::Timestamp,
    unit::{UnitState, UnitStatus},
};
use muster_plan::{explain, progress};
use serde_json::{Value, json};

use crate::cluster::{Cluster, actions, deployment, node, status, with};

/// What the node of a unit's task says once it has been told to run it.
pub fn systemd(spec: &ServiceSpec, target: UnitState, task: &Task, now: Timestamp) -> TaskStatus {
    let file = spec.task.unit.as_ref().unwrap();
    let program = file.values("Service", "ExecStart").next().unwrap_or_default();
    let (active, sub, ready, restarts) = match program.split(' ').next().unwrap() {
        _ if target != UnitState::Launched => ("inactive", "dead", true, 0),
        "fail" => ("failed", "failed", false, 0),
        "flap" => ("activating", "auto-restart", false, 1),
        "hang" => ("activating", "start", false, 0),
        "once" => ("inactive", "dead", true, 0),
        _ => ("active", "running", true, 0),
    };
    let [load, active, sub] = ["loaded", active, sub].map(String::from);
    let unit = UnitStatus {
        target,
        load,
        active,
        sub,
        hash: file.hash(),
        restarts,
        failed: false,
        stopped: false,
    };
    let since = if task.status.state == TaskState::Running { task.status.since } else { now };
    TaskStatus { ready, unit: Some(Box::new(unit)), ..status(TaskState::Running, since) }
}

fn unit(name: &str, program: &str, placement: Value) -> Value {
    let file = json!([{"section": "Service", "name": "ExecStart", "value": program}]);
    json!({
        "name": name,
        "task": {"driver": "systemd", "unit": file, "network": "host", "placement": placement},
        "update": {"failure_action": "rollback"},
        "rollout": {"deadline": "10m"},
    })
}

fn global(name: &str, program: &str, placement: Value) -> Value {
    with(unit(name, program, placement), json!({"mode": "global"}))
}

fn units(units: impl IntoIterator<Item = Value>) -> Value {
    json!({"services": Vec::from_iter(units)})
}

fn one(name: &str, program: &str) -> Value {
    units([unit(name, program, json!({}))])
}

fn machines(count: u128) -> Cluster {
    let mut cluster = Cluster::new(0);
    (1..=count).for_each(|number| cluster.boot(number, json!({})));
    cluster
}

impl Cluster {
    fn boot(&mut self, number: u128, labels: Value) {
        let id = format!("{number}").repeat(32);
        self.join(number, json!({"drivers": ["systemd"], "labels": labels, "machine_id": id}));
    }

    fn aim(&mut self, name: &str, target: UnitState) {
        self.command(Command::SetTarget { services: vec![self.id(name)], target }).unwrap();
    }

    /// The numbers of the nodes on which the unit is loaded.
    fn hosts(&self, name: &str) -> Vec<u128> {
        let loaded = self.tasks(name).into_iter().filter(|task| task.is_up());
        loaded.map(|task| task.node.unwrap().bits()).collect()
    }

    fn why(&self, name: &str) -> String {
        let service = self.state.find_service(name).unwrap();
        let findings = explain::of_service(&self.state, service, self.now).findings;
        let lines = findings.into_iter().flat_map(|it| {
            let commands = it.remedies.iter().filter_map(|remedy| remedy.command.clone());
            [vec![it.sentence()], commands.collect()].concat()
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}

#[test]
fn a_unit_goes_between_loaded_and_launched_in_one_task() {
    let mut cluster = machines(2);
    let stored = with(unit("a.service", "ok", json!({})), json!({"target": "inactive"}));
    cluster.up(units([stored]));
    assert_eq!((cluster.says("a.service"), cluster.ids("a.service")), ("done".into(), vec![]));
    let (id, mut tasks) = (cluster.id("a.service"), Vec::new());
    for (target, running) in
        [(UnitState::Loaded, 0), (UnitState::Launched, 1), (UnitState::Loaded, 0)]
    {
        cluster.aim("a.service", target);
        assert!(cluster.says("a.service").starts_with("converging"), "{target}");
        let told = cluster.assignments.get(node(1)).unwrap().tasks.values().next().unwrap();
        assert_eq!(told.target, target);
        assert_eq!(cluster.wait("a.service"), progress::Verdict::Done);
        assert_eq!(cluster.state.unit_state(id), target);
        assert_eq!(cluster.summary("a.service").running, running);
        tasks.extend(cluster.ids("a.service"));
    }
    assert_eq!(
        (tasks, cluster.revisions("a.service")),
        (cluster.ids("a.service").repeat(3), vec![1])
    );
    assert_eq!(
        cluster.why("a.service"),
        "a.service is loaded on n1, and not started\nmuster unit start a.service"
    );
    cluster.aim("a.service", UnitState::Inactive);
    assert_eq!(cluster.says("a.service"), "converging: a.service is stopping");
    cluster.run(100);
    assert_eq!(
        (cluster.state.unit_state(id), cluster.state.tasks().count()),
        (UnitState::Inactive, 0)
    );
}

#[test]
fn what_a_unit_or_another_service_cannot_be_is_refused() {
    let mut cluster = machines(1);
    let template = with(unit("t@.service", "ok", json!({})), json!({"target": "inactive"}));
    let off = with(unit("off.service", "ok", json!({})), json!({"target": "inactive"}));
    cluster.up(units([template, off, unit("a.service", "ok", json!({}))]));
    let container = |name| units([crate::cluster::service(name, "ok", 1, json!({}))]);
    let services = vec![cluster.id("t@.service")];
    for (command, refusal) in [
        (Command::SetTarget { services, target: UnitState::Loaded }, "cannot activate template"),
        (Command::Restart(cluster.id("t@.service")), "restart its instances"),
        (Command::Restart(cluster.id("off.service")), "`muster unit start off.service`"),
        (Command::Scale([(cluster.id("a.service"), 2)].into()), "a unit runs once"),
        (deployment(one("plain", "ok")), "not a valid unit name"),
        (deployment(container("b@1.service")), "not a valid service name"),
        (deployment(container("a.service")), "a.service"),
    ] {
        let said = cluster.refused(command);
        assert!(said.contains(refusal), "{said}");
    }
}

#[test]
fn a_failed_unit_stays_where_it_is_until_it_is_deployed_again() {
    let mut cluster = machines(2);
    cluster.deploy(one("a.service", "fail"));
    let first = cluster.ids("a.service");
    cluster.run(600_000);
    assert_eq!(cluster.says("a.service"), "failed: a.service has failed");
    assert_eq!(cluster.ids("a.service"), first);
    assert_eq!(cluster.state.unit_state(cluster.id("a.service")), UnitState::Launched);
    assert!(cluster.why("a.service").contains("muster restart a.service"));
    assert_eq!(actions(&cluster.up(one("a.service", "fail"))), [Action::Roll]);
    assert_ne!(cluster.ids("a.service"), first);
    let second = cluster.ids("a.service");
    cluster.aim("a.service", UnitState::Launched);
    cluster.run(1_000);
    assert_ne!(cluster.ids("a.service"), second);
    cluster.up(one("a.service", "ok"));
    assert_eq!((cluster.says("a.service"), cluster.hosts("a.service")), ("done".into(), vec![1]));
}

#[test]
fn deploying_again_starts_a_stopped_unit_anew_and_leaves_one_that_awaits_its_turn() {
    for (stopped, action) in [(false, Action::Unchanged), (true, Action::Roll)] {
        let mut cluster = machines(1);
        cluster.up(one("a.service", "once"));
        let task = cluster.tasks("a.service").remove(0);
        let mut status = TaskStatus { ready: false, ..task.status.clone() };
        status.unit.as_mut().unwrap().stopped = stopped;
        cluster.report(task.id, status);
        assert_eq!(actions(&cluster.deploy(one("a.service", "once"))), [action]);
    }
}

#[test]
fn a_finished_unit_is_done_and_is_not_run_again() {
    let mut cluster = machines(1);
    cluster.up(one("a.service", "once"));
    let summary = cluster.summary("a.service");
    assert_eq!(
        (cluster.says("a.service"), summary.running, summary.finished),
        ("done".into(), 0, 1)
    );
    assert_eq!(actions(&cluster.up(one("a.service", "once"))), [Action::Unchanged]);
    assert_eq!(cluster.state.tasks().count(), 1);
}

#[test]
fn a_unit_that_is_made_anew_waits_for_its_namesake() {
    let mut cluster = machines(2);
    cluster.up(one("a.service", "ok"));
    let outcome = cluster.deploy(units([global("a.service", "ok", json!({}))]));
    assert_eq!(actions(&outcome), [Action::Remove, Action::Create]);
    assert!(cluster.tasks("a.service").iter().all(|task| task.desired == DesiredState::Ready));
    cluster.run(100);
    assert_eq!(cluster.hosts("a.service"), [1, 2]);
}
