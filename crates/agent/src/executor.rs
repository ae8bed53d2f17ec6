//! Carries out the machine's steps for tasks, many at once.
//!
//! Invariant: a step is always answered. What is held for a task lasts from its `Prepare`
//! to its `Release`.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use futures_util::FutureExt;
use muster_model::{assignment::Assignment, id::TaskId, task::DesiredState};
use muster_net::{NodeNetwork, TaskNetwork};
use muster_runtime::{Launch, node_file};
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
};

use crate::{
    blocking,
    driver::Drivers,
    gate::Gate,
    launch::{NodeFiles, NodeIdentity, Order},
    lock,
    machine::{Event, ImageDefaults, Input, Outcome, Process, Step, Tick},
    probe::Prober,
    text,
};

pub struct Executor {
    pub node: NodeIdentity,
    pub network: NodeNetwork,
    pub in_force: watch::Sender<Arc<Assignment>>,
    pub drivers: Arc<Drivers>,
    prober: Prober,
    /// Word that does not fit is dropped: more follows.
    progress: mpsc::Sender<Input>,
    held: Mutex<HashMap<TaskId, Held>>,
    preparing: Gate,
    starting: Gate,
    stopping: Gate,
    releasing: Gate,
}

#[derive(Default)]
struct Held {
    cancel: Arc<Notify>,
    /// From its preparation to its start.
    launch: Option<Box<Launch>>,
}

impl Executor {
    pub fn new(
        node: NodeIdentity,
        drivers: Arc<Drivers>,
        network: NodeNetwork,
        in_force: watch::Sender<Arc<Assignment>>,
        progress: mpsc::Sender<Input>,
    ) -> Self {
        Self {
            node,
            network,
            in_force,
            prober: Prober::new(drivers.clone()),
            drivers,
            progress,
            held: Mutex::default(),
            preparing: Gate::per_core(1),
            // A start spends part of its time waiting for the kernel's locks.
            starting: Gate::per_core(3),
            stopping: Gate::per_core(1),
            releasing: Gate::per_core(3),
        }
    }

    /// Each kind of step is a future of its own, so that one that only waits stays small.
    pub fn begin(self: &Arc<Self>, id: TaskId, step: Step, jobs: &mut JoinSet<Option<Input>>) {
        let this = self.clone();
        let mut jobs = Jobs { id, set: jobs };
        match step {
            Step::Cancel => self.hold(id, |held| held.cancel.notify_one()),
            // Here and not in a job, so that they keep their order and wait for nothing.
            Step::BeginLease(Tick(until)) => {
                complain(id, "lease", self.drivers.of(id).begin_lease(id, until));
            }
            Step::ExtendLease(Tick(until)) => {
                complain(id, "renew the lease of", self.drivers.of(id).extend_lease(id, until));
            }
            Step::Steer(target) => self.drivers.of(id).steer(id, target),
            Step::Prepare(all) => {
                jobs.ask(async move { Event::Prepared(this.prepare(id, all).await) })
            }
            Step::Start(all) => jobs.ask(async move { Event::Started(this.start(id, all).await) }),
            Step::Watch => {
                jobs.ask(async move { Event::Exited(this.drivers.of(id).wait(id).await) })
            }
            Step::Observe(last) => jobs.ask(async move {
                Event::Observed(this.drivers.of(id).observe(id, last).await.map(Box::new))
            }),
            Step::RunHooks { errand, hooks, timeout } => jobs.ask(async move {
                Event::HooksRan(errand, this.prober.run_hooks(id, &hooks, timeout).await)
            }),
            Step::Check { errand, subject, probe, timeout, extra } => jobs.ask(async move {
                Event::Checked(errand, this.prober.check(id, subject, probe, timeout, extra).await)
            }),
            Step::Stop { signal, grace } => jobs.tell(async move {
                let stop = async || this.drivers.of(id).stop(id, signal, grace).await;
                complain(id, "stop", this.stopping.pass(stop).await);
            }),
            Step::Release => jobs.ask(async move {
                let release = async || this.drivers.of(id).release(id).await;
                complain(id, "release", this.releasing.pass(release).await);
                lock(&this.held).remove(&id);
                Event::Released
            }),
            Step::Remove => jobs.tell(async move {
                complain(id, "remove", this.releasing.pass(|| this.drivers.remove(id)).await);
            }),
        }
    }

    async fn prepare(
        self: &Arc<Self>,
        id: TaskId,
        assignment: Arc<Assignment>,
    ) -> Outcome<ImageDefaults> {
        let order = Order::of(&assignment, id).map_err(text)?;
        self.drivers.gatekeeper.admit_task(&order.revision.spec.task).map_err(text)?;
        let driver = self.drivers.entrust(id, order.revision.spec.task.driver)?;
        let say = |text| drop(self.progress.try_send(Input::Task(id, Event::Progress(text))));
        let defaults = self.unless_cancelled(id, driver.fetch(order, &say)).await??;

        let place = self.unless_cancelled(id, self.preparing.enter()).await?;
        let (this, all, image) = (self.clone(), assignment.clone(), defaults.clone());
        let launch = place.run(async || {
            let mut launch = blocking(move || this.draw_up(id, &all, &image)).await?;
            driver.prepare(order, self.node.id, &mut launch).await.map(|()| launch)
        });
        let launch = launch.await?;
        self.hold(id, |held| held.launch = Some(launch));
        Ok(defaults)
    }

    fn draw_up(&self, id: TaskId, all: &Assignment, image: &ImageDefaults) -> Outcome<Box<Launch>> {
        let order = Order::of(all, id).map_err(text)?;
        // The task that it waits to replace must not be stopped for one that cannot start.
        // Where that one listens on the node's ports itself, they only seem to be taken.
        let on_host =
            |id: &TaskId| TaskNetwork::of(all, *id).is_ok_and(|network| network.on_host());
        let endpoint = all.endpoints.get(&order.task.service);
        if order.task.desired == DesiredState::Ready
            && !on_host(&id)
            && !endpoint.is_some_and(|endpoint| endpoint.backends.keys().any(on_host))
        {
            self.check_ports(order)?;
        }
        let files = NodeFiles {
            hosts: node_file("/etc/hosts"),
            resolv_conf: node_file("/etc/resolv.conf"),
        };
        order.launch(image, &self.node, &files).map(Box::new).map_err(text)
    }

    async fn start(self: &Arc<Self>, id: TaskId, assignment: Arc<Assignment>) -> Outcome<Process> {
        let place = self.unless_cancelled(id, self.starting.enter()).await?;
        let launch = self.hold(id, |held| held.launch.take()).ok_or("it has not been prepared")?;
        let this = self.clone();
        let network = move || {
            let network = TaskNetwork::of(&assignment, id).map_err(text)?;
            if network.on_host() {
                return Ok(None);
            }
            this.check_ports(Order::of(&assignment, id).map_err(text)?)?;
            Ok(Some(network))
        };
        let start = async || {
            let network = blocking(network).await?;
            self.drivers.of(id).start(&launch, network).await
        };
        place.run(start).await
    }

    fn check_ports(&self, Order { assignment, task, .. }: Order) -> Outcome {
        let everywhere = assignment.endpoints.get(&task.service).map(|endpoint| &endpoint.ports);
        let ports = task.ports.iter().chain(everywhere.into_iter().flatten());
        self.network.check_ports(&ports.copied().collect::<Vec<_>>()).map_err(text)
    }

    async fn unless_cancelled<T>(&self, id: TaskId, work: impl Future<Output = T>) -> Outcome<T> {
        let cancel = self.hold(id, |held| held.cancel.clone());
        tokio::select! {
            biased;
            () = cancel.notified() => Err("it is no longer wanted".to_owned()),
            output = work => Ok(output),
        }
    }

    fn hold<T>(&self, id: TaskId, with: impl FnOnce(&mut Held) -> T) -> T {
        with(lock(&self.held).entry(id).or_default())
    }
}

/// Starts work for one task, with or without an answer for the machine.
struct Jobs<'a> {
    id: TaskId,
    set: &'a mut JoinSet<Option<Input>>,
}

impl Jobs<'_> {
    fn ask(&mut self, job: impl Future<Output = Event> + Send + 'static) {
        let id = self.id;
        self.set.spawn(job.map(move |event| Some(Input::Task(id, event))));
    }

    fn tell(&mut self, job: impl Future<Output = ()> + Send + 'static) {
        self.set.spawn(job.map(|()| None));
    }
}

/// The machine asks for a stop again. What could not be freed is found by the next agent.
fn complain(id: TaskId, action: &str, outcome: Outcome) {
    if let Err(cause) = outcome {
        tracing::warn!("cannot {action} task {id}: {cause}");
    }
}
