//! Makes an installed version of a pod the one that runs.
//!
//! Invariant: no other version runs by then, except what `no_halt_on_update` has handed over. The
//! version is recorded as launched only once its services have been started.

use std::{collections::BTreeMap, sync::Arc};

use muster_model::{
    id::TaskId,
    pod::LaunchableKind,
    time::{Span, Timestamp},
};
use muster_runtime::Found;

use crate::{
    Pods, blocking,
    errand::SCRIPT_TIMEOUT,
    error::{PodError, Result},
    home::Home,
    hooks::Point,
    ledger::{Occasion, Reality, Service, Stage, Task},
    now,
    part::Part,
    services,
};

/// P2's backoff, for a required hook that fails when the pod runs already.
const PAUSE_FIRST: Span = Span::from_secs(2);
const PAUSE_MAX: Span = Span::from_secs(60);

impl Pods {
    /// Returns when it was launched. If that fails, nothing of it is left running.
    pub async fn launch(&self, id: TaskId) -> Result<Timestamp> {
        let task = self.ledger.get(id).ok_or(PodError::NotInstalled)?;
        let launched = tokio::select! {
            biased;
            () = self.unwanted(id) => Err(PodError::Unwanted),
            launched = Box::pin(self.take_over(&task)) => launched,
        };
        if launched.is_err() {
            self.halt(&task).await;
        }
        launched
    }

    async fn take_over(&self, task: &Arc<Task>) -> Result<Timestamp> {
        // The leader sees to this, unless it has given the other task up for lost.
        for other in self.ledger.kin(task).into_iter().filter(|it| it.stage() >= Stage::Launching) {
            if other.stage() < Stage::Halting && self.is_wanted(other.id) {
                return Err(PodError::Twice);
            }
            self.halt(&other).await;
        }
        let _turn = task.turn.lock().await;
        if !matches!(task.stage(), Stage::Installed | Stage::Launching) {
            return Err(PodError::NotInstalled);
        }
        task.update(|record| record.stage = Stage::Launching).await?;
        let (home, occasion) = (task.home()?, task.read(|record| record.occasion));
        if home.pod.hook {
            self.offer_hooks(task, &home, occasion).await?;
        } else {
            self.run(task, &home, occasion).await?;
        }
        self.prune(task, home).await;
        let at = now();
        task.note(|record| (record.stage, record.launched) = (Stage::Running, Some(at))).await;
        Ok(at)
    }

    async fn run(&self, task: &Task, home: &Home, occasion: Occasion) -> Result {
        if !task.read(|record| record.has_own_services) {
            self.activate(task, home, occasion).await?;
            self.define_services(task, home, occasion).await?;
        }
        for service in task.services() {
            self.start(task, &service).await.map_err(|it| PodError::of(&service.launchable, it))?;
        }
        for (id, launchable) in &home.pod.manifest.launchables {
            match &launchable.kind {
                LaunchableKind::Hoist(_) => {
                    _ = self.script(task, id, "enable", SCRIPT_TIMEOUT).await?
                }
                LaunchableKind::Docker(docker) => {
                    self.command(task, id, ("postStart", &docker.post_start), SCRIPT_TIMEOUT).await;
                }
                LaunchableKind::Opencontainer(_) => {}
            }
        }
        self.record(task, BTreeMap::new()).await?;
        let mut pause = PAUSE_FIRST;
        while occasion == Occasion::Deploy
            && let Err(error) = self.run_hooks(task, Point::AfterLaunch, &home.pod).await
        {
            self.complain(task, format!("runs, and does not count yet: {error}"));
            tokio::time::sleep(pause.duration()).await;
            pause = Span::from(pause.duration() * 2).min(PAUSE_MAX);
        }
        Ok(())
    }

    async fn activate(&self, task: &Task, home: &Home, occasion: Occasion) -> Result {
        self.read_variables(task).await?;
        if occasion == Occasion::Deploy {
            // From here on, going back to the version before is a deploy too.
            self.ledger.set_reality(&task.name, None).await?;
            self.run_hooks(task, Point::BeforeLaunch, &home.pod).await?;
        }
        self.switch_to(task, home).await?;
        for (id, launchable) in &home.pod.manifest.launchables {
            match &launchable.kind {
                LaunchableKind::Hoist(_) if occasion != Occasion::Revival => {
                    self.script(task, id, "post-activate", SCRIPT_TIMEOUT).await?;
                }
                LaunchableKind::Opencontainer(_) => {
                    if let Some(failure) =
                        self.script(task, id, "pre-launch", SCRIPT_TIMEOUT).await?
                    {
                        return Err(PodError::of(id, format!("its bin/pre-launch {failure}")));
                    }
                }
                LaunchableKind::Hoist(_) | LaunchableKind::Docker(_) => {}
            }
        }
        // Its services get the variables that those scripts have added.
        self.read_variables(task).await
    }

    async fn switch_to(&self, task: &Task, home: &Home) -> Result {
        let own = home.clone();
        blocking(move || own.activate()).await?;
        self.read_variables(task).await
    }

    async fn services(&self, task: &Task, home: &Home) -> Result<Vec<Service>> {
        let (id, home) = (task.id, home.clone());
        let variables = task.read(|record| record.variables.clone());
        blocking(move || services::of(id, &home, &variables)).await
    }

    /// Those that it has taken over stay if they still run and are still defined.
    async fn define_services(&self, task: &Task, home: &Home, occasion: Occasion) -> Result {
        let mut own = self.services(task, home).await?;
        own.retain(|service| !service.runs_once || occasion != Occasion::Revival);
        // On record, since `muster down` opens no images.
        for spec in own.iter_mut().map(|service| &mut service.part.spec) {
            let image = spec.image.as_ref().zip(self.images.as_ref());
            spec.process.stop_signal =
                image.and_then(|(it, store)| store.held(it)?.config.stop_signal);
        }
        for old in task.services() {
            let runs = self.runtime.running(old.id).await?.is_some();
            let is_same =
                |it: &&mut Service| (&it.launchable, &it.name) == (&old.launchable, &old.name);
            match own.iter_mut().find(is_same).filter(|_| runs) {
                Some(new) => (new.id, new.install) = (old.id, old.install),
                None => {
                    self.stop_service(&old).await;
                    self.runtime.remove(old.id).await?;
                }
            }
        }
        // A task that is started again in place has had these ids before.
        for service in &own {
            if matches!(self.runtime.find(service.id).await?, Found::Ended(_)) {
                self.runtime.remove(service.id).await?;
            }
        }
        task.update(|record| (record.services, record.has_own_services) = (own, true)).await
    }

    async fn start(&self, task: &Task, service: &Service) -> Result {
        match self.runtime.find(service.id).await? {
            Found::Running(_) => return Ok(()),
            Found::Ended(ended) if service.runs_once && ended.error.is_none() => return Ok(()),
            Found::Ended(_) => self.release_part(service.id).await,
            Found::NeverStarted => {}
        }
        self.start_part(task, service.id, &service.part).await
    }

    /// A pod that is hooks starts nothing: its entry points are put on record.
    async fn offer_hooks(&self, task: &Task, home: &Home, occasion: Occasion) -> Result {
        self.switch_to(task, home).await?;
        let programs = self.services(task, home).await?.into_iter();
        let programs =
            programs.filter(|it| it.part.rootfs.is_none() && it.part.spec.image.is_none());
        let hook = |mut service: Service| {
            // Many may run at once, for different pods, and they outlast this task.
            service.part.within.clear();
            (format!("{}__{}", task.name, service.name), service.part)
        };
        let hooks: BTreeMap<_, _> = programs.map(hook).collect();
        self.record(task, hooks.clone()).await?;
        if occasion == Occasion::Deploy {
            self.initialise_own(task, hooks).await;
        }
        Ok(())
    }

    async fn record(&self, task: &Task, hooks: BTreeMap<String, Part>) -> Result {
        let force_update = task.read(|record| record.force_update);
        let reality = Reality { home: task.home()?, force_update, hooks };
        self.ledger.set_reality(&task.name, Some(reality)).await
    }

    async fn prune(&self, task: &Arc<Task>, home: Home) {
        let mut in_use = Vec::new();
        for task in
            self.ledger.kin(task).iter().chain([task]).filter(|it| it.stage() < Stage::Ended)
        {
            in_use.extend(task.services().into_iter().filter_map(|service| service.install));
            let Ok(home) = task.home() else { continue };
            in_use.extend(home.installs.keys().filter_map(|id| home.install_dir(id)));
        }
        if let Err(error) = blocking(move || home.prune(&in_use)).await {
            self.complain(task, format!("keeps its old installs: {error}"));
        }
        if let Err(error) = self.prune_configs(task).await {
            self.complain(task, format!("keeps its old config files: {error}"));
        }
    }
}
