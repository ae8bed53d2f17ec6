//! All that is done for a pod while the version before it still serves.
//!
//! Invariant: nothing here stops or changes a process of the pod, and nothing from a manifest or
//! an archive is used before it has been admitted and verified.

use std::sync::Arc;

use muster_model::{id::TaskId, pod::Pod, signers::Signers, spec::ServiceSpec, time::Span};

use crate::{
    Clearance, Denial, Gatekeeper, Pods,
    artifact::Artifacts,
    blocking, container,
    error::{PodError, Result},
    home::Home,
    hooks::Point,
    layout::HOOK_HOMES,
    ledger::{Occasion, Record, Stage, Task},
    lock, services,
};

/// Before each further attempt. After the last the task is rejected, and the leader takes over.
const PAUSES: [Span; 3] = [Span::from_secs(1), Span::from_secs(2), Span::from_secs(4)];

/// What a task is to install, and what that is checked and fetched with.
pub struct Order<'a> {
    pub task: TaskId,
    pub spec: Arc<ServiceSpec>,
    /// That of `spec`.
    pub pod: Arc<Pod>,
    pub signers: Arc<Signers>,
    pub gatekeeper: Arc<Gatekeeper>,
    pub artifacts: &'a Artifacts,
    /// Is told how it is getting on.
    pub say: &'a (dyn Fn(String) + Sync),
}

impl Order<'_> {
    async fn readmit(&self) -> Result {
        let (gatekeeper, pod) = (self.gatekeeper.clone(), self.pod.clone());
        blocking(move || Ok(gatekeeper.readmit(&pod)?)).await
    }
}

impl Pods {
    /// Safe to repeat and to cancel.
    pub async fn install(&self, order: Order<'_>) -> Result {
        let fresh = || Record::new(order.pod.clone(), order.spec.task.force_update);
        let task = self.ledger.enter(order.task, fresh());
        // The record's manifest is acted on too, and it is the order's that gets checked.
        if task.read(|record| record.pod != order.pod) {
            return Err(Denial::Altered("its task began with another manifest".to_owned()).into());
        }
        if task.stage() >= Stage::Running {
            self.halt(&task).await;
            task.update(|record| *record = fresh()).await?;
        }
        self.retell(&task);
        if task.stage() >= Stage::Installed {
            // The node may have been given keys of its own since.
            return order.readmit().await;
        }
        task.update(|_| {}).await?;
        self.catch_up(&task).await;
        let mut pauses = PAUSES.into_iter();
        loop {
            let Err(error) = Box::pin(self.attempt(&task, &order)).await else { return Ok(()) };
            if error.is_distrust()
                && let Err(error) = self.run_hooks(&task, Point::AfterAuthFail, &order.pod).await
            {
                tracing::warn!("{error}");
            }
            let Some(pause) = pauses.next().filter(|_| error.is_passing()) else {
                return Err(error);
            };
            (order.say)(format!("{error}; trying again in {pause}"));
            let remarks = task.read(|record| record.remarks.clone());
            task.note(|record| *record = Record { remarks, ..fresh() }).await;
            tokio::time::sleep(pause.duration()).await;
        }
    }

    async fn attempt(&self, task: &Task, order: &Order<'_>) -> Result {
        let pod = &order.pod;
        if !pod.hook && pod.manifest.id.as_str() == HOOK_HOMES {
            return Err(PodError::ReservedName);
        }
        let (occasion, home) = match self.launched_already(task, order).await? {
            Some((occasion, home)) => {
                order.readmit().await?;
                self.pull(task, order).await?;
                (occasion, home)
            }
            None => (Occasion::Deploy, self.deploy(task, order).await?),
        };
        task.update(|record| {
            (record.stage, record.occasion, record.home) = (Stage::Installed, occasion, Some(home));
        })
        .await
    }

    /// As in P2, these very bytes need no new check, so a key that expires takes no pod down.
    async fn launched_already(
        &self,
        task: &Task,
        order: &Order<'_>,
    ) -> Result<Option<(Occasion, Home)>> {
        let reality = {
            let _no_uninstall = self.homes.lock().await;
            self.ledger.reality(&task.name).await
        };
        let root = self.root().await?;
        let same = reality.filter(|it| it.home.pod == order.pod && it.home.root == root);
        let Some(reality) = same else { return Ok(None) };
        let is_restart = reality.force_update != order.spec.task.force_update;
        let occasion = if is_restart { Occasion::Restart } else { Occasion::Revival };
        blocking(move || Ok(reality.home.is_whole().then_some((occasion, reality.home)))).await
    }

    async fn deploy(&self, task: &Task, order: &Order<'_>) -> Result<Home> {
        let (gatekeeper, signers) = (order.gatekeeper.clone(), order.signers.clone());
        let spec = order.spec.clone();
        let clearance = blocking(move || Ok(gatekeeper.admit(&spec, &signers)?)).await?;
        if !order.pod.hook {
            self.await_hook_pods(order.say).await;
        }
        if task.stage() < Stage::Furnished {
            self.run_hooks(task, Point::BeforeInstall, &order.pod).await?;
            self.lay_out(task, &clearance, order).await?;
        }
        self.run_hooks(task, Point::AfterInstall, &order.pod).await?;
        self.read_variables(task).await?;
        task.home()
    }

    async fn lay_out(&self, task: &Task, clearance: &Clearance, order: &Order<'_>) -> Result {
        let (root, pod, read_only) =
            (self.root().await?, order.pod.clone(), self.settings.read_only);
        let serving = self.ledger.reality(&task.name).await.map(|it| it.home);
        let home = blocking(move || Home::create(root, pod, read_only, serving.as_ref())).await?;
        // So that a launch of the pod, meanwhile, prunes none of it.
        task.note(|record| record.home = Some(home.clone())).await;
        self.unpack(&home, clearance, order).await?;
        self.pull(task, order).await?;
        let id = task.id;
        blocking(move || services::check(id, &home)).await?;
        self.furnish(task).await?;
        task.update(|record| record.stage = Stage::Furnished).await
    }

    async fn unpack(&self, home: &Home, clearance: &Clearance, order: &Order<'_>) -> Result {
        for (id, name) in &home.installs {
            let installs = home.installs_folder(id)?;
            let into = installs.at(name);
            order.artifacts.install(clearance, id.as_str(), &into, home.owner(), order.say).await?;
        }
        Ok(())
    }

    async fn pull(&self, task: &Task, order: &Order<'_>) -> Result {
        let Some(store) = &self.images else { return Ok(()) };
        let mut held = Vec::new();
        for image in container::images(&order.pod) {
            let progress =
                |progress| (order.say)(format!("pulling {}: {progress}", image.reference));
            held.push(Box::pin(store.ensure(&image, None, progress)).await?);
        }
        *lock(&task.images) = held;
        Ok(())
    }
}
