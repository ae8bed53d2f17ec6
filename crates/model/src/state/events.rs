//! The events that a cluster keeps, and a reader's way back into them.
//!
//! Invariant: the kept events have consecutive numbers, the same on every manager, and a
//! reader that cannot be given all that follows its cursor is told so.

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdMap;

use super::State;
use crate::{
    change::Change,
    event::{Cursor, Event, EventBatch},
    name::StackName,
    time::Timestamp,
};

#[derive(Clone, Debug, Default)]
pub struct Events {
    /// By the number of their first.
    batches: OrdMap<u64, Batch>,
    /// The oldest batch may begin before this, with events that are no longer kept.
    keep_from: u64,
    /// If present, what happened in other stacks or in none is passed over, and keeps its numbers.
    stacks: Option<Arc<BTreeSet<StackName>>>,
}

#[derive(Clone, Debug)]
struct Batch {
    at: Timestamp,
    events: Arc<[Arc<Event>]>,
}

/// A snapshot does not keep the batches.
impl PartialEq for Events {
    fn eq(&self, other: &Self) -> bool {
        let is_same = self.batches.ptr_eq(&other.batches) && self.keep_from == other.keep_from;
        self.stacks == other.stacks && (is_same || self.kept(0).eq(other.kept(0)))
    }
}

/// Why a reader does not get all that followed its cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// So many are no longer kept.
    Forgotten(u64),
    /// What it has seen may have been undone.
    Restored,
    OtherCluster,
}

impl Events {
    /// The number of the newest, or 0.
    pub fn last(&self) -> u64 {
        self.batches.get_max().map_or(0, |(first, batch)| batch.last(*first))
    }

    /// The number before the oldest that is kept.
    pub fn forgotten(&self) -> u64 {
        self.batches.get_min().map_or(0, |(first, _)| self.keep_from.max(*first).saturating_sub(1))
    }

    /// Oldest first, each with its number and time.
    pub fn after(&self, number: u64) -> impl Iterator<Item = (u64, Timestamp, &Event)> {
        let later = self.kept(number.saturating_add(1));
        later.map(|(number, at, event)| (number, at, &**event)).filter(|(.., it)| self.shows(it))
    }

    fn kept(&self, from: u64) -> impl Iterator<Item = (u64, Timestamp, &Arc<Event>)> {
        let from = from.max(self.keep_from);
        let start = self.batches.get_prev(&from).map_or(from, |(first, _)| *first);
        self.batches.range(start..).flat_map(move |(&first, batch)| {
            let passed = usize::try_from(from.saturating_sub(first)).unwrap_or(usize::MAX);
            let events = batch.events.get(passed..).unwrap_or_default();
            (from.max(first)..=u64::MAX).zip(events).map(|(number, it)| (number, batch.at, it))
        })
    }

    pub(super) fn within(&self, stacks: &BTreeSet<StackName>) -> Self {
        Self { stacks: Some(Arc::new(stacks.clone())), ..self.clone() }
    }

    fn shows(&self, event: &Event) -> bool {
        let Some(stacks) = &self.stacks else { return true };
        match event {
            Event::Service { stack, .. }
            | Event::Task { stack, .. }
            | Event::Network { stack, .. }
            | Event::Content { stack, .. } => stack.as_ref().is_some_and(|it| stacks.contains(it)),
            Event::Node { .. } | Event::Restored { .. } => true,
        }
    }

    pub(super) fn add(&mut self, batch: &EventBatch) {
        if !batch.events.is_empty() {
            let events = batch.events.as_slice().into();
            self.batches.insert(batch.first, Batch { at: batch.at, events });
        }
        self.keep_from = self.keep_from.max(batch.keep_from);
        while let Some(&(oldest, _)) =
            self.batches.get_min().filter(|(first, it)| it.last(*first) < self.keep_from)
        {
            self.batches.remove(&oldest);
        }
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.kept(0).map(|(first, at, event)| {
            Change::AddEvents(EventBatch { first, at, events: vec![event.clone()], keep_from: 0 })
        })
    }
}

impl Batch {
    fn last(&self, first: u64) -> u64 {
        first.saturating_add(self.events.len() as u64 - 1)
    }
}

impl State {
    pub fn events(&self) -> &Events {
        &self.events
    }

    /// For a reader that has seen the events up to `number`.
    pub fn event_cursor(&self, number: u64) -> Cursor {
        let cluster = self.cluster.map_or(0, |cluster| cluster.id.bits() as u32);
        Cursor { cluster, epoch: self.generation().epoch, number }
    }

    /// The number after which a reader at `cursor` goes on.
    pub fn resume_events(&self, cursor: Cursor) -> (u64, Option<Gap>) {
        let (own, forgotten) = (self.event_cursor(self.events.last()), self.events.forgotten());
        if cursor.cluster != own.cluster {
            return (forgotten, Some(Gap::OtherCluster));
        }
        if cursor.epoch != own.epoch || cursor.number > own.number {
            // Up to the first restore that the reader has not seen, numbers mean what they did.
            let restore = self.events.after(forgotten).find(
                |(.., event)| matches!(event, Event::Restored { epoch } if *epoch > cursor.epoch),
            );
            let common = restore.map_or(forgotten, |(number, ..)| number - 1);
            return (cursor.number.clamp(forgotten, common), Some(Gap::Restored));
        }
        let lost = forgotten.saturating_sub(cursor.number);
        (cursor.number.max(forgotten), (lost > 0).then_some(Gap::Forgotten(lost)))
    }
}
