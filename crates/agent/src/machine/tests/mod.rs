//! The machine on a fake clock, with the test playing the manager and the runtime.

mod checks;
mod draining;
mod leases;
mod lifecycle;
mod recovery;
mod units;

use std::{collections::BTreeMap, mem, sync::Arc};

use muster_model::{
    assignment::{AssignedTask, Assignment, Backend, BackendRole, Endpoint, TaskReport},
    id::{NetworkId, NodeId, ServiceId, TaskId},
    network::Address,
    service::{Revision, RevisionNumber},
    spec::{EndpointMode, HealthTest, ServiceSpec, Signal, TaskSpec},
    task::{DesiredState, Exit, Slot, TaskState, TaskStatus},
    time::{Span, Timestamp},
};

use super::*;

const SERVICE: ServiceId = ServiceId::from_bits(1);
const A: TaskId = TaskId::from_bits(1);
const B: TaskId = TaskId::from_bits(2);
const PROCESS: Process = Process { pid: 7, started: Timestamp::from_unix_nanos(1) };
const STOP: Step = Step::Stop { signal: Signal::TERM, grace: Span::from_secs(10) };

fn exited(exit: Exit) -> Exited {
    Exited { exit: Some(exit), at: Timestamp::from_unix_nanos(2), stopped: false, lapsed: false }
}

fn with_health_check() -> TaskSpec {
    let mut spec = TaskSpec::default();
    spec.health.test = Some(HealthTest::Command(vec!["check".to_owned()]));
    spec
}

/// Reports, saves and network applies finish at once, unless the test holds them.
struct Rig {
    machine: Machine,
    now: Now,
    /// The leader's newest word, sent or not.
    assignment: Assignment,
    steps: Vec<(TaskId, Step)>,
    reports: Vec<Vec<TaskReport>>,
    applied: Vec<Arc<Assignment>>,
    declared: Vec<Standing>,
    disk: Option<Memory>,
    holds: fn(&Effect) -> bool,
    held: Vec<Effect>,
}

impl Rig {
    fn new(spec: TaskSpec) -> Self {
        Self::of(ServiceSpec::new("web".parse().unwrap(), spec))
    }

    fn of(spec: ServiceSpec) -> Self {
        let endpoint = Endpoint {
            name: spec.name.clone(),
            mode: EndpointMode::Vip,
            balancing: Default::default(),
            aliases: Default::default(),
            addresses: Vec::new(),
            ports: Vec::new(),
            named_ports: Default::default(),
            backends: Default::default(),
        };
        let revision = Revision {
            service: SERVICE,
            number: RevisionNumber(1),
            spec: Arc::new(spec),
            bindings: Default::default(),
            created: Timestamp::default(),
        };
        let mut assignment = Assignment::default();
        assignment.endpoints.insert(SERVICE, Arc::new(endpoint));
        assignment.revisions.insert((SERVICE, revision.number), Arc::new(revision));
        Self {
            machine: Machine::new(None, BTreeMap::new(), Now::default()),
            now: Now::default(),
            assignment,
            steps: Vec::new(),
            reports: Vec::new(),
            applied: Vec::new(),
            declared: Vec::new(),
            disk: None,
            holds: |_| false,
            held: Vec::new(),
        }
    }

    /// With task `A` just started.
    fn running(spec: TaskSpec) -> Self {
        let mut rig = Self::new(spec);
        rig.launch(A);
        rig
    }

    fn launch(&mut self, id: TaskId) {
        self.want(id, DesiredState::Running);
        self.start(id);
    }

    /// Answers the `Prepare` that the task has asked for, and the `Start` that follows.
    fn start(&mut self, id: TaskId) {
        assert!(matches!(self.steps(id)[..], [Step::Prepare(_)]));
        self.tell(id, Event::Prepared(Ok(ImageDefaults::default())));
        assert!(matches!(self.steps(id)[..], [Step::Start(_)]));
        self.tell(id, Event::Started(Ok(PROCESS)));
        assert_eq!(self.steps.remove(0), (id, Step::Watch));
    }

    /// The leader's roles are as slow as they can be: it never says `Serving`.
    fn want(&mut self, id: TaskId, desired: DesiredState) {
        let slot = Slot::Number(1);
        let addresses =
            vec![Address { network: NetworkId::from_bits(1), ip: [10, 0, 0, 2].into() }];
        let role = match desired {
            DesiredState::Running => BackendRole::NotReady,
            _ => BackendRole::Standby,
        };
        let backend = Backend {
            slot,
            node: NodeId::from_bits(1),
            addresses: addresses.clone().into(),
            entrance: addresses.first().copied(),
            role,
            hostname: None,
        };
        Arc::make_mut(&mut self.assignment.endpoints[&SERVICE]).backends.insert(id, backend);
        let started = self.last_report(id).is_some_and(|status| status.state >= TaskState::Running);
        let (service, revision, ports) = (SERVICE, RevisionNumber(1), Vec::new());
        let task = AssignedTask {
            id,
            service,
            slot,
            revision,
            desired,
            started,
            addresses,
            ports,
            target: Default::default(),
            uninstalls: false,
        };
        self.assignment.tasks.insert(id, Arc::new(task));
        self.assign();
    }

    fn assign(&mut self) {
        self.assignment.generation.sequence += 1;
        self.send(Input::Assigned(Arc::new(self.assignment.clone())));
    }

    /// Kills the agent, and starts another on what was saved.
    fn lose_manager(&mut self) {
        self.send(Input::Disconnected);
        self.pass(MANAGER_PATIENCE);
    }

    fn crash(&mut self, found: impl IntoIterator<Item = (TaskId, Found)>) {
        self.machine = Machine::new(self.disk.clone(), found.into_iter().collect(), self.now);
        self.holds = |_| false;
        self.held.clear();
        self.steps.clear();
        self.applied.clear();
    }

    fn tell(&mut self, id: TaskId, event: Event) {
        self.send(Input::Task(id, event));
    }

    fn exit(&mut self, id: TaskId, exited: Exited) {
        self.tell(id, Event::Exited(exited));
        self.release(id);
    }

    fn release(&mut self, id: TaskId) {
        assert_eq!(self.steps(id), [Step::Release]);
        self.tell(id, Event::Released);
    }

    fn send(&mut self, input: Input) {
        let effects = self.machine.handle(input, self.now);
        self.carry_out(effects);
    }

    fn carry_out(&mut self, effects: Vec<Effect>) {
        let mut answers = Vec::new();
        for effect in effects {
            match effect {
                effect if (self.holds)(&effect) => self.held.push(effect),
                Effect::Task(id, step) => self.steps.push((id, step)),
                Effect::Declare(standing) => self.declared.push(standing),
                Effect::Report(batch) => {
                    self.reports.push(batch);
                    answers.push(Input::Reported);
                }
                Effect::ApplyNetwork(view) => {
                    self.applied.push(view);
                    answers.push(Input::NetworkApplied(Ok(())));
                }
                Effect::Save(memory) => {
                    self.disk = Some(memory);
                    answers.push(Input::Saved);
                }
            }
        }
        answers.into_iter().for_each(|answer| self.send(answer));
    }

    fn hold_network(&mut self) {
        self.holds = |effect| matches!(effect, Effect::ApplyNetwork(_));
    }

    fn let_go(&mut self) {
        self.holds = |_| false;
        let held = mem::take(&mut self.held);
        self.carry_out(held);
    }

    /// Jumps from deadline to deadline until `span` has passed.
    fn pass(&mut self, span: Span) {
        let end = self.now.tick + span;
        while self.machine.next_deadline().is_some_and(|at| at <= end) {
            self.wake();
        }
        self.now.tick = end;
    }

    fn wake(&mut self) {
        self.now.tick = self.machine.next_deadline().expect("a deadline").max(self.now.tick);
        self.send(Input::Deadline);
        assert!(self.machine.next_deadline().is_none_or(|at| at > self.now.tick), "it would spin");
    }

    /// Takes what has been asked for the task since the last call.
    fn steps(&mut self, id: TaskId) -> Vec<Step> {
        self.steps.extract_if(.., |(task, _)| *task == id).map(|(_, step)| step).collect()
    }

    fn last_report(&self, id: TaskId) -> Option<&TaskStatus> {
        self.reports.iter().flatten().rfind(|report| report.task == id).map(|report| &report.status)
    }

    fn status(&self, id: TaskId) -> &TaskStatus {
        self.last_report(id).expect("a report")
    }

    fn message(&self, id: TaskId) -> &str {
        self.status(id).message.as_deref().unwrap_or_default()
    }

    /// In the rules that are in force.
    fn role(&self, id: TaskId) -> BackendRole {
        self.applied.last().unwrap().endpoints[&SERVICE].backends[&id].role
    }

    /// Lets time pass until task `A` asks for a check, and answers that.
    fn check(&mut self, outcome: Result<(), &str>) -> Step {
        while self.steps.is_empty() {
            self.wake();
        }
        let (_, step) = self.steps.remove(0);
        let Step::Check { errand, .. } = step else { panic!("{step:?} is not a check") };
        self.tell(A, Event::Checked(errand, outcome.map_err(str::to_owned)));
        step
    }
}
