//! The units of one node: which task has which, and loading them in batches.
//!
//! Invariant: one task holds a name at a time. When a task is loaded, so is every other that has
//! been claimed and whose name is free, with one reload for all of them.

use std::{
    collections::BTreeMap,
    io,
    path::Path,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures_util::future::{OptionFuture, join_all};
use muster_model::{
    id::TaskId,
    log::{LogQuery, LogRecord},
    time::Timestamp,
    unit::{UnitName, UnitState},
};
use tokio::{sync::mpsc, task::spawn_blocking, time::timeout};

use crate::{
    Places, Report, Unit, UnitError,
    bus::Bus,
    error::{Doing, Result},
    files::{Progress, Record, Stage},
    held::Held,
    install::Install,
    journal, lock, now,
    vet::vet,
};

/// Outlasts the 90 s that systemd by default gives a unit to stop.
const PATIENCE: Duration = Duration::from_secs(120);

/// Each step can be repeated safely. Its end, in whatever way, stops no unit.
#[derive(Clone)]
pub struct Units(Arc<Shared>);

struct Shared {
    places: Arc<Places>,
    book: Mutex<Book>,
    /// Held while a batch is loaded.
    loading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Book {
    claims: BTreeMap<TaskId, Arc<Claim>>,
    held: BTreeMap<TaskId, Arc<Held>>,
    bus: Weak<Bus>,
}

struct Claim {
    unit: Unit,
    install: Install,
}

/// What is left of a task from an earlier run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Left {
    /// systemd has had its unit since then, loaded or launched.
    Loaded(Timestamp),
    Unloaded(Timestamp),
    /// It has to be claimed and loaded again: the machine restarted, or it never got that far.
    Nothing,
}

impl Units {
    /// Does nothing yet, and needs no systemd.
    pub fn new(places: Places) -> Self {
        let (book, loading) = Default::default();
        Self(Arc::new(Shared { places: Arc::new(places), book, loading }))
    }

    /// Takes up the units that an earlier run left, whether or not systemd answers.
    pub async fn adopt(&self) -> Result<Vec<(TaskId, Left)>> {
        let (this, mut found) = (self.clone(), Vec::new());
        for (id, record, progress) in spawn_blocking(move || this.survey()).await?? {
            if let Some(progress) = progress {
                self.tend(self.hold(id, record.clone(), progress));
            }
            let held = self.held(id).map(|held| (*held.course.borrow(), held.loaded));
            found.push(match (held, record.stage) {
                (_, Stage::Unloaded(at)) => (id, Left::Unloaded(at)),
                (Some((course, at)), _) if course.wish.is_some() => (id, Left::Loaded(at)),
                _ => (id, Left::Nothing),
            });
        }
        Ok(found)
    }

    /// Says what a task is going to load. Nothing is written yet.
    pub fn claim(&self, id: TaskId, unit: Unit) -> Result {
        unit.check_credentials()?;
        let install = Install::of(&unit.name, &unit.file)?;
        let mut book = lock(&self.0.book);
        if !book.held.contains_key(&id) {
            book.claims.insert(id, Arc::new(Claim { unit, install }));
        }
        Ok(())
    }

    /// Makes a claimed unit known to systemd, once its name is free. Returns when that was.
    pub async fn load(&self, id: TaskId) -> Result<Timestamp> {
        let claim = lock(&self.0.book).claims.get(&id).cloned();
        if let Some(Claim { unit, .. }) = claim.as_deref() {
            let holder = lock(&self.0.book).holder(&unit.name);
            let gone = OptionFuture::from(holder.as_deref().map(Held::unloaded));
            timeout(PATIENCE, gone).await.map_err(|_| UnitError::Occupied(unit.name.clone()))?;
        }
        let bus = self.bus();
        // A batch is never left half done.
        let batch = tokio::spawn(self.clone().load_batch(id, bus.clone()));
        timeout(PATIENCE, batch).await.map_err(|_| bus.trouble())???;
        let held = self.held(id).ok_or(UnitError::Unprepared)?;
        held.flaw.get().cloned().map_or(Ok(held.loaded), Err)
    }

    /// Has a loaded unit started or stopped, if this is not its target already.
    /// `Inactive` stops and unloads it for good.
    pub fn steer(&self, id: TaskId, target: UnitState) {
        self.held(id).inspect(|held| held.steer(target));
    }

    /// Waits until a unit that has been steered is other than `last`. `None` once it is unloaded.
    pub async fn observe(&self, id: TaskId, last: Option<&Report>) -> Option<Report> {
        self.held(id)?.observe(last).await
    }

    /// A service's main process.
    pub fn pid(&self, id: TaskId) -> Option<u32> {
        let pid = self.held(id)?.watch.seen.borrow().pid;
        Some(pid).filter(|pid| *pid != 0)
    }

    /// Waits until it has been unloaded, and returns when that was.
    pub async fn unloaded(&self, id: TaskId) -> Timestamp {
        match self.held(id) {
            Some(held) => held.unloaded().await,
            None => now(),
        }
    }

    /// Stops and unloads it. Its log can still be read.
    pub async fn release(&self, id: TaskId) {
        lock(&self.0.book).claims.remove(&id);
        self.steer(id, UnitState::Inactive);
        self.unloaded(id).await;
        lock(&self.0.book).held.remove(&id);
    }

    /// Releases it, and forgets it.
    pub async fn remove(&self, id: TaskId) -> Result {
        self.release(id).await;
        let places = self.0.places.clone();
        spawn_blocking(move || places.forget(id)).await?
    }

    /// What the journal holds of the unit while it was this task's. Following ends with that.
    pub fn logs(&self, id: TaskId, query: LogQuery) -> mpsc::Receiver<io::Result<LogRecord>> {
        let end = self.held(id).map(|held| async move { held.unloaded().await });
        journal::read(self.0.places.clone(), id, query, end)
    }

    /// Reads the records, with the progress of each unit that is to be taken up, and clears away
    /// the files of those that systemd no longer has.
    fn survey(&self) -> Result<Vec<(TaskId, Record, Option<Progress>)>> {
        let places = &self.0.places;
        let one = |id| -> Result<_> {
            let is_held = self.held(id).is_some();
            let record = if is_held { places.record(id) } else { places.mended_record(id) };
            let Some(mut record) = record? else { return Ok(None) };
            if record.stage != Stage::Written || is_held {
                return Ok(Some((id, record, None)));
            }
            let progress = places.progress(id)?;
            if progress.is_none() {
                places.remove_files(id, &record, false)?;
                record.stage = Stage::Lost(now());
                places.save_record(id, &record)?;
            }
            Ok(Some((id, record, progress)))
        };
        let complain = |error: &UnitError| tracing::warn!("a unit cannot be taken up: {error}");
        let all = places.ids()?.into_iter().filter_map(|id| one(id).inspect_err(complain).ok()?);
        Ok(all.collect())
    }

    async fn load_batch(self, wanted: TaskId, bus: Arc<Bus>) -> Result {
        let _turn = self.0.loading.lock().await;
        let claims = lock(&self.0.book).batch(wanted)?;
        let vetted = join_all(claims.into_iter().map(|(id, claim)| {
            let (record, bus) = (self.0.places.draft(&claim.unit, &claim.install), &bus);
            async move { (id, vet(bus, &record, &claim.install.aliases).await, record, claim) }
        }));
        let (mut outcome, mut batch) = (Ok(()), Vec::new());
        for (id, verdict, mut record, claim) in vetted.await {
            // After a reboot, its log goes on.
            if let Ok(Some(earlier)) = self.0.places.record(id) {
                record.from = earlier.from;
            }
            match verdict {
                Ok(()) => batch.extend(self.take_claim(id, record).map(|held| (held, claim))),
                Err(error) if id == wanted => outcome = Err(error),
                // It is told when its own turn comes.
                Err(_) => {}
            }
        }
        if batch.is_empty() {
            return outcome;
        }

        let all: Vec<_> = batch.iter().map(|(held, _)| held.clone()).collect();
        let places = self.0.places.clone();
        let write = spawn_blocking(move || {
            for (held, claim) in batch {
                if let Err(error) = places.write_files(held.id, &held.record, &claim.unit) {
                    held.flaw.get_or_init(|| error);
                }
            }
        });
        if let Err(error) = write.await.map_err(UnitError::from).and(bus.reload().await) {
            all.iter().for_each(|held| _ = held.flaw.get_or_init(|| error.clone()));
        }
        join_all(all.iter().map(|held| held.refresh())).await;
        self.mark_triggered();
        all.into_iter().for_each(|held| self.tend(held));
        outcome
    }

    /// `None` if it has been released meanwhile.
    fn take_claim(&self, id: TaskId, record: Record) -> Option<Arc<Held>> {
        let (bus, mut book) = (self.bus(), lock(&self.0.book));
        book.claims.remove(&id)?;
        let progress = Progress { loaded: now(), ..Progress::default() };
        let held = Arc::new(Held::new(id, record, progress, bus, self.0.places.clone()));
        book.held.insert(id, held.clone());
        Some(held)
    }

    fn hold(&self, id: TaskId, record: Record, progress: Progress) -> Arc<Held> {
        let held = Arc::new(Held::new(id, record, progress, self.bus(), self.0.places.clone()));
        lock(&self.0.book).held.insert(id, held.clone());
        held
    }

    fn tend(&self, held: Arc<Held>) {
        let this = self.clone();
        tokio::spawn(held.tend(move |started| this.revive_those_bound_to(&started.record.name)));
    }

    /// systemd stops a unit along with one that it is bound to, and does not start it with that.
    fn revive_those_bound_to(&self, name: &UnitName) {
        for held in self.all_held() {
            if held.watch.seen.borrow().waits_for(name.as_str()) {
                let is_launched = held.course.borrow().acted == Some(UnitState::Launched);
                held.course.send_modify(|course| course.again |= is_launched);
            }
        }
    }

    /// systemd tells a service of its socket only while it has both in memory.
    fn mark_triggered(&self) {
        let all = self.all_held();
        let triggers = all.iter().flat_map(|held| held.watch.seen.borrow().triggers.clone());
        let triggered: Vec<_> = triggers.collect();
        for held in all.iter().filter(|it| triggered.iter().any(|n| n == it.record.name.as_str())) {
            held.watch.seen.send_modify(|seen| seen.is_triggered = true);
        }
    }

    fn held(&self, id: TaskId) -> Option<Arc<Held>> {
        lock(&self.0.book).held.get(&id).cloned()
    }

    fn all_held(&self) -> Vec<Arc<Held>> {
        lock(&self.0.book).held.values().cloned().collect()
    }

    fn bus(&self) -> Arc<Bus> {
        let mut book = lock(&self.0.book);
        let bus = book.bus.upgrade().unwrap_or_else(|| Arc::new(Bus::open()));
        book.bus = Arc::downgrade(&bus);
        bus
    }
}

impl Book {
    fn holder(&self, name: &UnitName) -> Option<Arc<Held>> {
        let holds = |held: &&Arc<Held>| {
            held.record.name == *name && held.course.borrow().unloaded.is_none()
        };
        self.held.values().find(holds).cloned()
    }

    /// The claims to load for the sake of `wanted`, which comes first if two are for one name.
    fn batch(&self, wanted: TaskId) -> Result<Vec<(TaskId, Arc<Claim>)>> {
        let Some(first) = self.claims.get(&wanted) else { return Ok(Vec::new()) };
        if self.holder(&first.unit.name).is_some() {
            return Err(UnitError::Occupied(first.unit.name.clone()));
        }
        let mut by_name = BTreeMap::from([(&first.unit.name, (wanted, first.clone()))]);
        for (id, claim) in self.claims.iter().filter(|it| self.holder(&it.1.unit.name).is_none()) {
            by_name.entry(&claim.unit.name).or_insert_with(|| (*id, claim.clone()));
        }
        Ok(by_name.into_values().collect())
    }
}

/// Stops and unloads every unit of a node that is not running, and counts them. Blocks.
pub fn tear_down(data_dir: &Path) -> Result<usize> {
    let data_dir = data_dir.canonicalize().doing("open", data_dir)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| UnitError::Crashed(cause.to_string()))?;
    let units = Units::new(Places { data_dir, units_dir: None });
    runtime.block_on(async {
        units.adopt().await?;
        let all = units.all_held();
        if timeout(PATIENCE, join_all(all.iter().map(|held| units.release(held.id)))).await.is_ok()
        {
            return Ok(all.len());
        }
        let left: Vec<_> = units.all_held().iter().map(|it| it.record.name.to_string()).collect();
        Err(UnitError::Lingering(format!("{} ({})", left.join(", "), units.bus().trouble())))
    })
}
