//! Stops a pod, and uninstalls one that leaves its node.
//!
//! Invariant: a home is deleted only on a manager's word about that very pod. A task that is merely
//! absent from an assignment is stopped, and its data stays.

use std::{path::Path, sync::Arc};

use futures_util::future::join_all;
use muster_model::{
    id::TaskId,
    pod::{LaunchableKind, Pod},
    spec::Signal,
    task::Exit,
};
use muster_runtime::{Runtime, RuntimeConfig};

use crate::{
    PodSettings, Pods, blocking,
    error::Result,
    folder::Folder,
    home::Home,
    hooks::Point,
    layout,
    ledger::{End, Ledger, Occasion, Record, Service, Stage, Task},
    lock, mounts, now, part,
    pods::{is_a_managers, wanted},
};

/// `muster down`'s part: halts every pod, and returns how many had been launched. No daemon may run.
pub async fn halt_all(data_dir: &Path) -> Result<usize> {
    let is_up = |task: &Arc<Task>| {
        task.read(|it| {
            it.stage < Stage::Ended && (it.stage > Stage::Installed || !it.services.is_empty())
        })
    };
    if !Ledger::load(data_dir).all().iter().any(is_up) {
        return Ok(0);
    }
    let runtime =
        Runtime::open(RuntimeConfig { data_dir: data_dir.to_owned(), docker_socket: None })?;
    let pods = Pods::open(data_dir, PodSettings::default(), runtime, None);
    let tasks: Vec<_> = pods.ledger.all().into_iter().filter(is_up).collect();
    let launched = tasks.iter().filter(|task| task.read(|it| it.launched.is_some())).count();
    join_all(tasks.iter().map(|task| pods.halt(task))).await;
    Ok(launched)
}

impl Pods {
    /// Has [`Pods::wait`] halt the task. The manifest says how long that may take.
    pub async fn stop(&self, id: TaskId) {
        if let Some(task) = self.ledger.get(id).filter(|task| task.stage() == Stage::Running) {
            task.note(|record| record.stage = record.stage.max(Stage::Halting)).await;
        }
    }

    /// Halts what is left of the task. Its logs stay.
    pub async fn release(&self, id: TaskId) {
        if let Some(task) = self.ledger.get(id) {
            self.halt(&task).await;
        }
    }

    /// Takes the task from any stage to its end. Safe to repeat and to cancel.
    pub(crate) async fn halt(&self, task: &Task) {
        // The task may be gone from the assignment by the time that it has stopped.
        let was_leaving = self.is_leaving(task);
        let _turn = task.turn.lock().await;
        drop(task.forking.lock().await);
        if task.stage() < Stage::Ended {
            Box::pin(self.stop_all(task)).await;
        }
        if (was_leaving || self.is_leaving(task))
            && let Err(error) = Box::pin(self.uninstall(task)).await
        {
            self.complain(task, format!("leaves its pod's home in place: {error}"));
        }
        if let Err(error) = self.withdraw_hooks(task).await {
            tracing::warn!("{error}");
        }
        task.pulse.send_replace(());
    }

    async fn stop_all(&self, task: &Task) {
        if task.stage() < Stage::Halting {
            self.release_part(part::errand_id(task.id)).await;
            task.note(|record| record.stage = Stage::Halting).await;
        }
        let Record { pod, home, end, has_own_services, .. } = task.read(Record::clone);
        // A pod that has died has nothing left to wind down.
        if has_own_services && end.is_none() {
            self.disable(task, &pod).await;
            self.hand_over(task, &pod).await;
        }
        let services = task.services();
        let exits = join_all(services.iter().map(|service| self.stop_service(service))).await;
        if let Some(home) = home.filter(|_| has_own_services) {
            drop(
                blocking(move || home.link("last")).await.inspect_err(|it| tracing::warn!("{it}")),
            );
        }
        self.release_part(part::errand_id(task.id)).await;
        self.drop_copy(task);
        lock(&task.images).clear();
        let lasting = services.iter().zip(exits).find(|(service, _)| !service.runs_once);
        let end =
            end.unwrap_or(End { exit: lasting.and_then(|it| it.1), at: now(), stopped: true });
        task.note(|record| (record.stage, record.end) = (Stage::Ended, Some(end))).await;
    }

    async fn disable(&self, task: &Task, pod: &Pod) {
        let limit = pod.manifest.termination_grace_period;
        for (id, launchable) in &pod.manifest.launchables {
            match &launchable.kind {
                LaunchableKind::Hoist(_) => {
                    if let Err(error) = self.script(task, id, "disable", limit).await {
                        tracing::warn!("{error}");
                    }
                }
                LaunchableKind::Docker(docker) => {
                    self.command(task, id, ("preStop", &docker.pre_stop), limit).await;
                }
                LaunchableKind::Opencontainer(_) => {}
            }
        }
    }

    /// Gives the next version the services that both manifests want left running.
    async fn hand_over(&self, task: &Task, pod: &Pod) {
        let is_next = |it: &Arc<Task>| {
            self.is_wanted(it.id)
                && it.read(|it| (it.stage, it.occasion) == (Stage::Installed, Occasion::Deploy))
        };
        let kin = self.ledger.kin(task);
        if let Some(heir) = kin.iter().find(|it| is_next(it)) {
            let next = heir.read(|record| record.pod.clone());
            let is_spared = |service: &Service| {
                [pod, &next].iter().all(|it| {
                    let launchable = it.manifest.launchables.get(&service.launchable);
                    launchable.is_some_and(|it| it.no_halt_on_update)
                })
            };
            let spared: Vec<_> = task.services().into_iter().filter(is_spared).collect();
            if !spared.is_empty() && !next.hook && next.manifest.run_as == pod.manifest.run_as {
                lock(&heir.images).extend(lock(&task.images).clone());
                heir.note(|record| {
                    if record.stage == Stage::Installed {
                        record.services = spared;
                    }
                })
                .await;
            }
        }
        // Also those of a handover that a crash cut short.
        let living = kin.iter().filter(|it| it.stage() < Stage::Ended);
        let given: Vec<_> = living.flat_map(|it| it.parts()).collect();
        if task.parts().iter().any(|part| given.contains(part)) {
            task.note(|record| record.services.retain(|it| !given.contains(&it.id))).await;
        }
    }

    pub(crate) async fn stop_service(&self, service: &Service) -> Option<Exit> {
        let process = &service.part.spec.process;
        let signal = process.stop_signal.unwrap_or(Signal::TERM);
        let exit = self.stop_part(service.id, signal, process.grace()).await.exit;
        self.release_part(service.id).await;
        exit
    }

    fn is_leaving(&self, task: &Task) -> bool {
        self.assignment.borrow().tasks.get(&task.id).is_some_and(|it| it.uninstalls)
    }

    /// Whether another task of the pod is on this node, or is to be.
    fn is_needed(&self, task: &Task) -> bool {
        let all = self.assignment.borrow().clone();
        let is_assigned =
            wanted(&all).any(|(_, spec)| spec.is_none_or(|it| it.is_pod() && it.name == task.name));
        is_assigned || self.ledger.kin(task).iter().any(|it| it.stage() < Stage::Ended)
    }

    /// A pod's hooks run only while a manager has it on the node, even if its home stays.
    async fn withdraw_hooks(&self, task: &Task) -> Result {
        if !task.read(|record| record.pod.hook) || !is_a_managers(&self.assignment.borrow()) {
            return Ok(());
        }
        let _homes = self.homes.lock().await;
        let offers = self.ledger.reality(&task.name).await.is_some_and(|it| it.home.pod.hook);
        match offers && !self.is_needed(task) {
            true => self.ledger.set_reality(&task.name, None).await,
            false => Ok(()),
        }
    }

    async fn uninstall(&self, task: &Task) -> Result {
        let launched = self.ledger.reality(&task.name).await.map(|it| it.home);
        let (pod, root) = match launched.or(task.home().ok()) {
            Some(Home { pod, root, .. }) => (pod, root),
            None => return Ok(()),
        };
        let home = layout::home(&root, &pod);
        if self.is_needed(task) {
            return Ok(());
        }
        if home.exists() {
            self.run_hooks(task, Point::BeforeUninstall, &pod).await?;
        }
        let _homes = self.homes.lock().await;
        if self.is_needed(task) {
            return Ok(());
        }
        self.ledger.set_reality(&task.name, None).await?;
        let Some(parent) = home.parent().filter(|it| it.exists()).map(Path::to_owned) else {
            return Ok(());
        };
        blocking(move || {
            if home.exists() && !matches!(mounts::are_within(&home), Ok(false)) {
                tracing::warn!("{} stays: a file system may be mounted in it", home.display());
                return Ok(());
            }
            Folder::open(&parent)?.remove(pod.manifest.id.as_str())
        })
        .await
    }
}
