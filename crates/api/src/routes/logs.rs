//! Streams the output of a task, or of a service's tasks.
//!
//! Invariant: a follower gets every task that starts while it follows, from its first record.

use std::collections::BTreeSet;

use axum::{extract, response::Response};
use futures_util::{StreamExt, stream::SelectAll};
use muster_model::{
    id::{ServiceId, TaskId},
    log::LogQuery,
    refusal::ObjectKind,
    state::State,
    task::Task,
};

use super::Backend;
use crate::{
    extract::{Name, Query},
    lookup::{Found, find},
    merge::{self, Backlog, Source},
    respond::{self, Lines},
    view::{self, Error, ErrorCode},
};

/// Merging keeps every task's log open at once.
const TASKS_MAX: usize = 4096;

/// Whose logs are wanted.
#[derive(Clone, Copy)]
enum Subject {
    Service(ServiceId),
    Task(TaskId),
}

impl Subject {
    /// Its tasks that may have written something.
    fn writers(self, state: &State) -> Vec<&Task> {
        let tasks: Vec<&Task> = match self {
            Self::Service(id) => state.service_tasks(id).map(|task| &**task).collect(),
            Self::Task(id) => state.task(id).map(|task| &**task).into_iter().collect(),
        };
        let wrote = |task: &&Task| task.node.is_some() && (task.has_run() || task.has_ended());
        tasks.into_iter().filter(wrote).collect()
    }

    fn may_gain_writers(self, state: &State) -> bool {
        match self {
            Self::Service(id) => state.service(id).is_some(),
            Self::Task(id) => {
                state.task(id).is_some_and(|task| !task.has_run() && !task.has_ended())
            }
        }
    }
}

pub async fn logs(
    extract::State(node): extract::State<Backend>,
    Name(name): Name,
    Query(filter): Query<view::LogFilter>,
) -> Result<Response, Error> {
    let state = node.manager.read().await?;
    let subject = match find(&state, &[ObjectKind::Service, ObjectKind::Task], &name)? {
        Found::Task(task) => Subject::Task(task.id),
        _ => Subject::Service(state.find_service(&name)?.id),
    };
    if subject.writers(&state).len() > TASKS_MAX {
        return Err(ErrorCode::Conflict.because(format!(
            "{name} has more than {TASKS_MAX} tasks to merge; name one, as in {name}.1"
        )));
    }
    let query = LogQuery { follow: filter.follow, tail: filter.tail, since: filter.since };
    Ok(respond::lines(|out| async move {
        let mut sources = Vec::new();
        for task in subject.writers(&state) {
            let backlog = backlog(&node, task, query).await;
            sources.push(open(&node, &state, task, query, backlog));
        }
        drop(state);
        // One log comes with its own tail, and need not be held back to count it.
        let tail = query.tail.filter(|_| sources.len() > 1);
        merge::send_backlogs(&mut sources, tail, &out).await;
        if query.follow { follow(&node, subject, sources, query, &out).await } else { Ok(()) }
    }))
}

/// Asked before the log is opened, so that the record which ends the backlog is in it.
async fn backlog(node: &Backend, task: &Task, query: LogQuery) -> Backlog {
    if !query.follow || task.has_ended() {
        return Backlog::Whole;
    }
    let last = LogQuery { follow: false, tail: Some(query.tail.unwrap_or(1).min(1)), ..query };
    match (node.logs)(task.id, last).recv().await {
        Some(Ok(record)) => Backlog::Until(record),
        // The log that is opened next meets the same fault, and tells of it.
        None | Some(Err(_)) => Backlog::Over,
    }
}

fn open(node: &Backend, state: &State, task: &Task, query: LogQuery, backlog: Backlog) -> Source {
    let query = LogQuery { follow: query.follow && !task.has_ended(), ..query };
    let name = state.slot_name(task.service, task.slot);
    Source { task: task.id, name, records: (node.logs)(task.id, query), backlog }
}

async fn follow(
    node: &Backend,
    subject: Subject,
    sources: Vec<Source>,
    query: LogQuery,
    out: &Lines,
) -> Result<(), Error> {
    let mut opened: BTreeSet<TaskId> = sources.iter().map(|source| source.task).collect();
    let mut records: SelectAll<_> = sources.into_iter().map(Source::rest).collect();
    let mut states = node.manager.watch();
    states.mark_changed();
    let mut may_gain = true;
    loop {
        tokio::select! {
            Some(record) = records.next() => match record {
                Ok(record) => out.send(&record).await,
                Err(error) => out.fault(error).await,
            },
            changed = states.changed(), if may_gain => {
                changed.map_err(|_| ErrorCode::Unavailable.because("the node is stopping"))?;
                let state = states.borrow_and_update().clone();
                let whole = LogQuery { tail: None, ..query };
                for task in subject.writers(&state).into_iter().filter(|task| opened.insert(task.id)) {
                    records.push(open(node, &state, task, whole, Backlog::Over).rest());
                }
                opened.retain(|task| state.task(*task).is_some());
                may_gain = subject.may_gain_writers(&state);
            }
            else => return Ok(()),
        }
    }
}
