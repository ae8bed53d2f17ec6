//! Keeps a node's images within their budget, and a reserve free on its disk.
//!
//! Invariant: it removes no volume, and no image without a manager's word on what needs it.
//! The node says that it is short of disk only as it starts, or once cleaning up has not helped.

mod need;
mod room;

use std::{convert::Infallible, path::PathBuf, time::Duration};

use muster_image::{ImageSummary, Origin, Stocked};
use muster_model::{image::ImageRef, quantity::Bytes};
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, sleep},
};

pub use self::{
    need::{Need, Needs, named_images, needs},
    room::DiskLimits,
};
use self::{
    need::{Urge, may_go},
    room::Room,
};
use crate::{Agent, AgentError};

/// A look costs one system call and no I/O.
const LOOK_PERIOD: Duration = Duration::from_secs(2);

/// While nothing changes, the pause between clean-ups doubles up to this, since each asks a manager.
const PAUSE_MAX: Duration = Duration::from_secs(300);

/// The disk of the data directory.
#[derive(Clone)]
pub(crate) struct Disk {
    dir: PathBuf,
    limits: DiskLimits,
    pub is_short: watch::Sender<bool>,
}

impl Disk {
    pub fn new(dir: PathBuf, limits: DiskLimits) -> Self {
        let disk = Self { dir, limits, is_short: watch::Sender::new(false) };
        Room::at(&disk.dir).into_iter().for_each(|room| disk.announce(room, false));
        disk
    }

    /// `None` if the file system will not say.
    async fn room(&self) -> Option<Room> {
        let dir = self.dir.clone();
        spawn_blocking(move || Room::at(&dir)).await.ok()?.ok()
    }

    async fn wants_room(&self) -> bool {
        self.room().await.is_some_and(|room| self.limits.is_short(room, true))
    }

    fn announce(&self, room: Room, was_short: bool) {
        let (is_short, dir) = (self.limits.is_short(room, was_short), self.dir.display());
        match (was_short, is_short) {
            (false, true) => {
                tracing::warn!("only {room} at {dir}, so this node takes no new tasks")
            }
            (true, false) => tracing::info!("{room} at {dir}, so this node takes tasks again"),
            _ => return,
        }
        self.is_short.send_replace(is_short);
    }
}

impl Agent {
    /// `ask` gets a manager's [`needs`] for some of this node's images.
    pub async fn keep_house<F>(
        &self,
        ask: impl Fn(Vec<ImageSummary>) -> F,
    ) -> Result<Infallible, AgentError>
    where
        F: Future<Output = Option<Needs>>,
    {
        let (mut tried, mut pause, mut due) = (None, LOOK_PERIOD, Instant::now());
        loop {
            sleep(LOOK_PERIOD).await;
            let Some(room) = self.disk.room().await else { continue };
            let (mut stock, was_short) = (self.images().stock(), *self.disk.is_short.borrow());
            stock.idle.retain(|it| it.origin != Origin::Loaded);
            let is_low = self.disk.limits.is_short(room, was_short);
            let is_over = stock.bytes > self.disk.limits.image_budget(room);
            let case = Some((is_low, is_over, stock.idle.clone()));
            if tried != case {
                (tried, pause, due) = (case, LOOK_PERIOD, Instant::now());
            }
            if (is_low || is_over) && due <= Instant::now() {
                let images = Vec::from_iter(stock.idle.iter().map(|it| it.image.clone()));
                let needs = if images.is_empty() { None } else { ask(images).await };
                self.clean_up(&stock.idle, &needs.unwrap_or_default(), is_low).await?;
                pause = PAUSE_MAX.min(pause * 2);
                due = Instant::now() + pause;
            }
            let room = if is_low { self.disk.room().await.unwrap_or(room) } else { room };
            self.disk.announce(room, was_short);
        }
    }

    /// Gives up what is least missed first, and stops as soon as that is enough.
    async fn clean_up(
        &self,
        idle: &[Stocked],
        needs: &Needs,
        is_low: bool,
    ) -> Result<(), AgentError> {
        if is_low {
            self.tidy_images().await?;
        }
        for image in may_go(idle, needs, Urge::Budget) {
            let budget = self.disk.room().await.map(|room| self.disk.limits.image_budget(room));
            let is_over = budget.is_some_and(|budget| self.images().stock().bytes > budget);
            if is_over || (is_low && self.disk.wants_room().await) {
                self.remove_image(image).await?;
            }
        }
        if !is_low {
            return Ok(());
        }
        for task in self.tasks().await.unwrap_or_default().assignment.ended.clone() {
            if !self.disk.wants_room().await {
                return Ok(());
            }
            match self.runtime.shorten_log(task).await {
                Ok(true) => tracing::info!("deleted the older logs of ended task {task} for room"),
                Ok(false) => {}
                Err(error) => tracing::warn!("task {task}: {error}"),
            }
        }
        for image in may_go(idle, needs, Urge::Shortage) {
            if self.disk.wants_room().await {
                self.remove_image(image).await?;
            }
        }
        Ok(())
    }

    /// A pull that filled the disk has left layers, and no image by which to find them.
    async fn tidy_images(&self) -> Result<(), AgentError> {
        let images = self.images().clone();
        match spawn_blocking(move || images.tidy()).await? {
            Ok(Bytes(0)) => {}
            Ok(freed) => tracing::info!("removed the layers of failed pulls, which freed {freed}"),
            Err(error) => tracing::warn!("{error}"),
        }
        Ok(())
    }

    /// One that a task has taken hold of meanwhile stays.
    async fn remove_image(&self, image: &ImageSummary) -> Result<(), AgentError> {
        let (images, id) = (self.images().clone(), ImageRef::Id(image.id.clone()));
        let name = image.names.first().map_or(image.id.to_string(), ToString::to_string);
        match spawn_blocking(move || images.remove(&id, &Default::default())).await? {
            Ok(removed) => {
                tracing::info!("removed the image {name}, which freed {}", removed.bytes)
            }
            Err(error) => tracing::warn!("{error}"),
        }
        Ok(())
    }
}
