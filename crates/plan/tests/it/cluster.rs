//! A cluster with a clock that jumps, and nodes whose tasks do what their image's name says.

use std::{collections::BTreeMap, sync::Arc};

use muster_model::{
    assignment::TaskReport,
    change::Change,
    command::{Action, Command, Deployment, Outcome},
    content::Payload,
    id::{NodeId, ServiceId, TaskId},
    node::{NodeStatus, Role},
    refusal::Refusal,
    state::State,
    task::{DesiredState, Exit, Slot, Task, TaskState, TaskStatus},
    time::{Span, Timestamp},
    trust::{JoinSecret, Root, Trust},
};
use muster_plan::{
    Pass,
    assignment::Assignments,
    progress::{self, Summary, Verdict},
};
use rand::{SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::invariants;

pub struct Cluster {
    pub state: State,
    pub now: Timestamp,
    pub assignments: Assignments,
    /// The same, for nodes that are told only now and then.
    lagging: Assignments,
    /// Every change so far.
    pub log: Vec<Change>,
    /// When the last command was given.
    pub since: Timestamp,
    /// The fewest ready tasks that any pass has left since then.
    pub least_ready: usize,
    timers: BTreeMap<ServiceId, Timestamp>,
    rng: StdRng,
}

pub fn node(number: u128) -> NodeId {
    NodeId::from_bits(number)
}

/// `base` with the fields of `more`, at any depth.
pub fn with(mut base: Value, more: Value) -> Value {
    let (Value::Object(fields), Value::Object(additions)) = (&mut base, &more) else { return more };
    for (key, value) in additions {
        let old = fields.remove(key).unwrap_or(Value::Null);
        fields.insert(key.clone(), with(old, value.clone()));
    }
    base
}

pub fn service(name: &str, image: &str, replicas: u32, more: Value) -> Value {
    let mode = more.get("mode").cloned().unwrap_or(json!({"replicated": {"replicas": replicas}}));
    with(json!({"name": name, "mode": mode, "task": {"image": {"reference": image}}}), more)
}

pub fn web(image: &str, replicas: u32, more: Value) -> Value {
    json!({"services": [service("web", image, replicas, more)]})
}

pub fn deployment(value: Value) -> Command {
    Command::Deploy(Box::new(serde_json::from_value::<Deployment>(value).unwrap()))
}

pub fn actions(outcome: &Outcome) -> Vec<Action> {
    outcome.effects.iter().map(|effect| effect.action).collect()
}

impl Cluster {
    pub fn new(nodes: u128) -> Self {
        let state = State::default();
        let now = Timestamp::from_unix_nanos(1_700_000_000_000_000_000);
        let mut cluster = Self {
            assignments: Assignments::new(&state),
            lagging: Assignments::new(&state),
            state,
            now,
            log: Vec::new(),
            since: now,
            least_ready: 0,
            timers: BTreeMap::new(),
            rng: StdRng::seed_from_u64(0),
        };
        (1..=nodes).for_each(|number| cluster.join(number, json!({})));
        cluster
    }

    /// Gives it the tokens and the root without which no setting can be changed.
    pub fn found(&mut self) {
        let (id, secret) = (self.state.cluster().unwrap().id, JoinSecret(Payload::default()));
        let trust = Trust {
            root: Root { certificate: Payload::default(), key: None },
            rotation: None,
            worker_secret: secret.clone(),
            manager_secret: secret,
            certificate_lifetime: Default::default(),
            external_cas: Vec::new(),
            former_roots: Vec::new(),
        };
        self.pass(|pass| pass.found(id, trust));
    }

    /// A node with 4 cores and 1 GiB.
    pub fn join(&mut self, number: u128, more: Value) {
        let name = format!("n{number}");
        let plain = json!({
            "name": name, "hostname": name, "platform": "linux/amd64", "cpus": 4_000_000_000u64,
            "memory": 1 << 30, "drivers": ["container", "process"], "volume_drivers": ["local"],
            "version": "test", "overlay": {"address": format!("198.18.0.{}:4789", number % 256)},
        });
        let description = serde_json::from_value(with(plain, more)).unwrap();
        self.pass(|pass| pass.register(node(number), Role::Manager, description)).unwrap();
    }

    pub fn set_status(&mut self, number: u128, status: NodeStatus) {
        self.pass(|pass| pass.set_node_status(node(number), status)).unwrap();
    }

    /// One pass with `input` and the timers that are due, then any that finish its work.
    pub fn pass<T>(&mut self, input: impl FnOnce(&mut Pass) -> T) -> T {
        let (result, mut unfinished) = self.one_pass(input);
        while !unfinished.is_empty() {
            ((), unfinished) = self.one_pass(|pass| pass.wake(unfinished));
        }
        invariants::nothing_is_left_to_plan(&self.state, self.now);
        result
    }

    fn one_pass<T>(&mut self, input: impl FnOnce(&mut Pass) -> T) -> (T, Vec<ServiceId>) {
        let mut pass = Pass::new(self.state.clone(), self.now, &mut self.rng);
        pass.wake(self.timers.iter().filter(|(_, due)| **due <= self.now).map(|(id, _)| *id));
        let result = input(&mut pass);
        let planned = pass.finish();
        for (service, due) in planned.wake {
            self.timers.remove(&service);
            self.timers.extend(due.map(|due| (service, due)));
            assert!(due.is_none_or(|due| due > self.now) || planned.unfinished.contains(&service));
        }
        invariants::check(&self.state, &planned.changes, &planned.state);
        invariants::assignments_follow(&mut self.assignments, &planned.changes, &planned.state);
        invariants::assignments_settle(&mut self.lagging, &planned.changes, &planned.state);
        self.state = planned.state;
        self.log.extend(planned.changes);
        let ready = self.state.tasks().filter(|task| invariants::is_ready(task)).count();
        self.least_ready = self.least_ready.min(ready);
        (result, planned.unfinished.into_iter().collect())
    }

    /// A new leader, which has a snapshot of the state and nothing else.
    pub fn fail_over(&mut self) {
        let stored = std::mem::take(&mut self.state);
        stored.snapshot().for_each(|change| self.state.apply(&change));
        self.timers.clear();
        self.pass(|pass| pass.wake_all());
    }

    pub fn command(&mut self, command: Command) -> Result<Outcome, Refusal> {
        self.now = self.now + Span::from_millis(1);
        (self.since, self.least_ready) = (self.now, usize::MAX);
        self.pass(|pass| pass.command(command))
    }

    pub fn deploy(&mut self, value: Value) -> Outcome {
        self.command(deployment(value)).unwrap()
    }

    /// Deploys, and lets a minute go by.
    pub fn up(&mut self, value: Value) -> Outcome {
        let outcome = self.deploy(value);
        self.run(60_000);
        outcome
    }

    /// The refusal's text, having checked that it changed nothing.
    pub fn refused(&mut self, command: Command) -> String {
        let before = self.state.clone();
        let refusal = self.command(command).unwrap_err();
        assert!(self.state == before, "{refusal}");
        refusal.to_string()
    }

    pub fn scale(&mut self, name: &str, replicas: u32) {
        self.command(Command::Scale([(self.id(name), replicas)].into())).unwrap();
    }

    pub fn remove_stack(&mut self, name: &str) -> Outcome {
        let stacks = vec![name.parse().unwrap()];
        self.command(Command::Remove { services: Vec::new(), stacks }).unwrap()
    }

    pub fn report(&mut self, task: TaskId, status: TaskStatus) {
        let node = self.state.task(task).unwrap().node.unwrap();
        self.pass(|pass| pass.reports(node, vec![TaskReport { task, status }]));
    }

    pub fn end(&mut self, task: TaskId, state: TaskState) {
        self.report(task, status(state, self.now));
    }

    /// What the task's node would say next, if anything.
    pub fn next_report(&self, task: &Task) -> Option<TaskStatus> {
        let up = self.state.node(task.node?)?.status != NodeStatus::Down;
        let spec = &self.state.revision_of(task)?.spec;
        let image = spec.task.image.as_ref();
        let image = image.map_or(String::new(), |image| image.reference.to_string());
        let image = spec.pod().map_or(image, crate::pods::behaviour);
        let kind = image.split(':').next()?;
        let state = match (task.desired, task.status.state, kind) {
            _ if task.has_ended() || !up => return None,
            (DesiredState::Shutdown | DesiredState::Remove, ..) => TaskState::Shutdown,
            (_, TaskState::Assigned, "missing") => TaskState::Rejected,
            (_, TaskState::Assigned, "slow") => TaskState::Preparing,
            (_, TaskState::Assigned, _) => TaskState::Ready,
            (DesiredState::Running, ..) if spec.is_unit() => {
                let target = self.assignments.get(task.node?)?.tasks[&task.id].target;
                let status = crate::units::systemd(spec, target, task, self.now);
                return (status != task.status).then_some(status);
            }
            (DesiredState::Running, TaskState::Ready, _) => TaskState::Running,
            (_, TaskState::Running, "crash") => TaskState::Failed,
            (_, TaskState::Running, "exit") => TaskState::Complete,
            _ => return None,
        };
        let checked = ["checked", "unready"].contains(&kind);
        let ready = state == TaskState::Running && kind != "unready";
        Some(TaskStatus { checked, ready, ..status(state, self.now) })
    }

    /// Every task takes one step.
    pub fn step(&mut self) {
        let reports: Vec<_> = (self.state.tasks())
            .filter_map(|it| {
                Some((it.node?, TaskReport { task: it.id, status: self.next_report(it)? }))
            })
            .collect();
        self.pass(|pass| reports.into_iter().for_each(|(node, it)| pass.reports(node, vec![it])));
    }

    /// Lets time go by, in which a step takes 10 ms.
    pub fn run(&mut self, millis: u64) {
        let end = self.now + Span::from_millis(millis);
        while self.now < end {
            let before = self.state.sequence();
            self.step();
            let stepped =
                (self.state.sequence() > before).then_some(self.now + Span::from_millis(10));
            self.now = self.timers.values().copied().chain(stepped).fold(end, Timestamp::min);
        }
        self.pass(|_| ());
    }

    /// Waits as `deploy` does, for at most two minutes.
    pub fn wait(&mut self, name: &str) -> Verdict {
        for _ in 0..1200 {
            if !matches!(self.verdict(name), Verdict::Converging { .. }) {
                break;
            }
            self.run(100);
        }
        self.verdict(name)
    }

    pub fn verdict(&self, name: &str) -> Verdict {
        progress::verdict(&self.state, self.id(name), self.since, self.now)
    }

    /// The sentence of a verdict that is not `Done`.
    pub fn says(&self, name: &str) -> String {
        match self.verdict(name) {
            Verdict::Converging { waiting_for, .. } => format!("converging: {waiting_for}"),
            Verdict::Failed { cause, .. } => format!("failed: {cause}"),
            Verdict::Done => "done".to_owned(),
        }
    }

    pub fn elapsed(&self) -> Span {
        self.now.since(self.since)
    }

    pub fn id(&self, name: &str) -> ServiceId {
        self.state.find_service(name).unwrap().id
    }

    pub fn summary(&self, name: &str) -> Summary {
        progress::summary(&self.state, self.state.find_service(name).unwrap())
    }

    /// The tasks that have not been told to stop, by slot.
    pub fn tasks(&self, name: &str) -> Vec<Arc<Task>> {
        self.state.service_tasks(self.id(name)).filter(|task| task.is_wanted()).cloned().collect()
    }

    pub fn ids(&self, name: &str) -> Vec<TaskId> {
        self.tasks(name).iter().map(|task| task.id).collect()
    }

    pub fn slots(&self, name: &str) -> Vec<Slot> {
        self.tasks(name).iter().map(|task| task.slot).collect()
    }

    pub fn revisions(&self, name: &str) -> Vec<u32> {
        self.tasks(name).iter().map(|task| task.revision.0).collect()
    }

    /// How many of the service's wanted tasks each node has.
    pub fn spread(&self, name: &str) -> Vec<usize> {
        let on = |id| self.tasks(name).iter().filter(|task| task.node == Some(id)).count();
        self.state.nodes().map(|node| on(node.id)).collect()
    }
}

pub fn status(state: TaskState, now: Timestamp) -> TaskStatus {
    TaskStatus {
        state,
        since: now,
        ready: state == TaskState::Running,
        started: (state == TaskState::Running).then_some(now),
        exit: match state {
            TaskState::Complete => Some(Exit::SUCCESS),
            TaskState::Failed => Some(Exit::Code(1)),
            _ => None,
        },
        message: (state == TaskState::Rejected).then(|| "no such image".to_owned()),
        ..TaskStatus::default()
    }
}
