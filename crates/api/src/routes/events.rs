//! Streams the cluster's events.
//!
//! Invariant: a reader gets each event once and in order, or is told of a gap. It reads
//! from committed states at its own pace, so no commit waits for it.

use axum::response::Response;
use muster_model::{
    event::Cursor,
    refusal::Refusal,
    state::{Gap, State},
    time::Timestamp,
};
use serde::{Deserialize, de::IntoDeserializer};

use super::{Looking, now};
use crate::{
    backend::manager_stopped,
    extract::Query,
    narrate,
    respond::{self, Lines},
    view::{self, Error, ErrorCode, EventAction, EventKind},
};

pub async fn events(
    looking: Looking,
    Query(filter): Query<view::EventFilter>,
) -> Result<Response, Error> {
    let (state, mut states) = (looking.state().await?, looking.node.manager()?.watch());
    let mut reader = Reader::new(&state, &filter)?;
    // The last known state may be behind the reader, which is no sign of a restore.
    let mut known = (!looking.stale || !reader.is_ahead_of(&state)).then_some(state);
    Ok(respond::lines(|out| async move {
        loop {
            if let Some(state) = known {
                reader.read(state, &out).await;
            }
            if !filter.follow {
                return Ok(());
            }
            if states.changed().await.is_err() {
                return Err(manager_stopped());
            }
            let state = states.borrow_and_update().clone();
            known = (!reader.is_ahead_of(&state)).then_some(state);
        }
    }))
}

struct Reader {
    selection: Selection,
    place: Cursor,
    /// The cursor that it was last sent.
    told: Option<Cursor>,
    bookmarks: bool,
}

impl Reader {
    fn new(state: &State, filter: &view::EventFilter) -> Result<Self, Error> {
        if filter.after.is_some() && filter.tail.is_some() {
            return Err(ErrorCode::Invalid.because("give a cursor or a tail, and not both"));
        }
        let (selection, events) = (Selection::new(state, filter)?, state.events());
        let oldest = events.after(0).next().map(|(_, at, _)| at);
        // One who asks for more than is kept starts before that, and so hears of the gap.
        let reaches_back = filter.since.is_some_and(|since| Some(since) <= oldest);
        let mut start = if reaches_back { 0 } else { events.forgotten() };
        if let Some(tail) = filter.tail {
            let matching = kept(state).filter(|event| selection.matches(event));
            let numbers: Vec<_> = matching.map(|event| event.cursor.number).collect();
            let left_out = numbers.iter().rev().nth(usize::try_from(tail).unwrap_or(usize::MAX));
            start = left_out.copied().unwrap_or(if tail == 0 { events.last() } else { start });
        }
        let place = filter.after.unwrap_or(state.event_cursor(start));
        Ok(Self { selection, place, told: None, bookmarks: filter.bookmarks })
    }

    fn is_ahead_of(&self, state: &State) -> bool {
        let end = state.event_cursor(state.events().last());
        self.place.number > end.number && self.place == Cursor { number: self.place.number, ..end }
    }

    async fn read(&mut self, state: State, out: &Lines) {
        let (after, gap) = state.resume_events(self.place);
        let (start, events) = (state.event_cursor(after), state.events().clone());
        // A reader that has stalled holds on to the events alone.
        drop(state);
        if let Some(gap) = gap {
            let words = (EventAction::Gap, explain(gap));
            self.send(narrate::notice(start, now(), words), out).await;
        }
        for (number, at, event) in events.after(after) {
            let event = narrate::event(Cursor { number, ..start }, at, event);
            if self.selection.matches(&event) {
                self.send(event, out).await;
            }
        }
        self.place = Cursor { number: events.last(), ..start };
        if self.bookmarks && self.told != Some(self.place) {
            let words = (EventAction::Bookmark, String::new());
            self.send(narrate::notice(self.place, now(), words), out).await;
        }
    }

    async fn send(&mut self, event: view::Event, out: &Lines) {
        self.told = Some(event.cursor);
        out.send(&event).await;
    }
}

fn explain(gap: Gap) -> String {
    match gap {
        Gap::Forgotten(count) => format!("no longer keeps the {count} events before this point"),
        Gap::Restored => {
            "was restored since the cursor was given, which may have undone earlier events".into()
        }
        Gap::OtherCluster => "is not the one that gave the cursor".into(),
    }
}

fn kept(state: &State) -> impl Iterator<Item = view::Event> {
    let events = state.events().after(0);
    events.map(|(number, at, event)| narrate::event(state.event_cursor(number), at, event))
}

/// An empty list matches everything.
struct Selection {
    since: Option<Timestamp>,
    kinds: Vec<EventKind>,
    names: Vec<(Field, Vec<String>)>,
}

/// Each is looked for in every event.
const NAMES_MAX: usize = 100;

type Field = fn(&view::Event) -> &Option<String>;
type Find = fn(&State, &str) -> Result<String, Refusal>;

impl Selection {
    fn new(state: &State, filter: &view::EventFilter) -> Result<Self, Error> {
        let lists: [(_, Field, Find); 3] = [
            (
                &filter.service,
                |it| &it.service,
                |state, name| Ok(state.find_service(name)?.spec.name.to_string()),
            ),
            (&filter.stack, |it| &it.stack, |state, name| Ok(state.find_stack(name)?.to_string())),
            (
                &filter.node,
                |it| &it.node,
                |state, name| Ok(state.find_node(name)?.description.name.to_string()),
            ),
        ];
        let mut all = lists.iter().map(|(list, ..)| *list).chain([&filter.kind]);
        if all.any(|list| items(list).count() > NAMES_MAX) {
            let cause = format!("a filter of events takes at most {NAMES_MAX} names");
            return Err(ErrorCode::Invalid.because(cause));
        }
        let mut names = Vec::new();
        for (list, field, find) in lists {
            // What is gone may still have events, and a follower may wait for what is to come.
            let resolve = |name: &str| match find(state, name) {
                Err(_) if filter.follow || kept(state).any(|it| is_named(field(&it), name)) => {
                    Ok(name.to_owned())
                }
                found => found,
            };
            names.push((field, items(list).map(resolve).collect::<Result<_, _>>()?));
        }
        let kind = |word: &str| {
            EventKind::deserialize(word.into_deserializer()).map_err(
                |error: serde::de::value::Error| {
                    let hint = error.to_string().replace("unknown variant", "no event is of kind");
                    ErrorCode::Invalid.because(hint)
                },
            )
        };
        let kinds = items(&filter.kind).map(kind).collect::<Result<_, _>>()?;
        Ok(Self { since: filter.since, kinds, names })
    }

    fn matches(&self, event: &view::Event) -> bool {
        self.since.is_none_or(|since| event.time >= since)
            && (self.kinds.is_empty() || self.kinds.contains(&event.kind))
            && self.names.iter().all(|(field, names)| {
                names.is_empty() || names.iter().any(|name| is_named(field(event), name))
            })
    }
}

fn items(list: &Option<String>) -> impl Iterator<Item = &str> {
    list.iter().flat_map(|list| list.split(','))
}

fn is_named(own: &Option<String>, name: &str) -> bool {
    own.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
}
