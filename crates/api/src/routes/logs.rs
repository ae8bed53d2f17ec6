//! Streams the output of a task, or of a service's tasks.
//!
//! Invariant: a follower gets every task that starts while it follows, from its first record.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use axum::{extract, response::Response};
use futures_util::{StreamExt, future::join_all, stream::SelectAll};
use muster_model::{
    id::{NodeId, ServiceId, TaskId},
    log::LogQuery,
    refusal::ObjectKind,
    state::State,
    task::Task,
};
use tokio::sync::{mpsc, watch};

use super::Backend;
use crate::{
    Member,
    backend::manager_stopped,
    crowd::Claim,
    extract::{Name, Query},
    lineup,
    lookup::{Found, find},
    merge::{self, Backlog, Line, Out, Source},
    own,
    relay::Relay,
    respond,
    view::{self, Error, ErrorCode},
};

/// Merging keeps every task's log open at once.
const TASKS_MAX: usize = 4096;

/// How far the merging may run ahead of its reader.
const LINES_AHEAD_MAX: usize = 64;

/// How often a worker asks its agent for new tasks.
const OWN_TASKS_PAUSE: Duration = Duration::from_millis(250);

/// A task that may have written something.
struct Writer {
    task: TaskId,
    name: String,
    node: NodeId,
    ended: bool,
}

impl Writer {
    fn of(task: &Task, name: String) -> Option<Self> {
        let (node, ended) = (task.node?, task.has_ended());
        (task.has_run() || ended).then_some(Self { task: task.id, name, node, ended })
    }
}

/// Whose logs are wanted.
enum Subject {
    Service(ServiceId, watch::Receiver<State>),
    Task(TaskId, watch::Receiver<State>),
    /// On a worker, whichever of its tasks have this name.
    Own(String, Backend, Arc<Member>),
}

impl Subject {
    /// And whether there may be more later.
    async fn writers(&mut self) -> Result<(Vec<Writer>, bool), Error> {
        let named =
            |state: &State, task: &Task| Writer::of(task, state.slot_name(task.service, task.slot));
        Ok(match self {
            Self::Service(id, states) => {
                let state = states.borrow_and_update().clone();
                let tasks = state.service_tasks(*id).filter_map(|task| named(&state, task));
                // A node that has left took its logs along.
                let tasks = tasks.filter(|writer| state.node(writer.node).is_some());
                (tasks.collect(), state.service(*id).is_some())
            }
            Self::Task(id, states) => {
                let state = states.borrow_and_update().clone();
                let task = state.task(*id);
                let may_start = task.is_some_and(|task| !task.has_run() && !task.has_ended());
                (task.and_then(|task| named(&state, task)).into_iter().collect(), may_start)
            }
            Self::Own(name, node, worker) => {
                let found = own::find(worker, &node.own_tasks().await?, name).unwrap_or_default();
                let any = !found.is_empty();
                let writers =
                    found.into_iter().filter_map(|(task, row)| Writer::of(&task, row.name));
                (writers.collect(), any)
            }
        })
    }

    /// Safe to cancel.
    async fn changed(&mut self, tick: &mut tokio::time::Interval) -> Result<(), Error> {
        match self {
            Self::Service(_, states) | Self::Task(_, states) => {
                states.changed().await.map_err(|_| manager_stopped())
            }
            Self::Own(..) => {
                tick.tick().await;
                Ok(())
            }
        }
    }
}

pub async fn logs(
    extract::State(node): extract::State<Backend>,
    Name(name): Name,
    Query(filter): Query<view::LogFilter>,
) -> Result<Response, Error> {
    let query = LogQuery { follow: filter.follow, tail: filter.tail, since: filter.since };
    let mut lines = read_logs(&node, &name, query, Tail::OfAll).await?;
    Ok(respond::lines(|out| async move {
        while let Some(line) = lines.recv().await {
            match line {
                Ok(record) => out.send(&record).await,
                Err(error) => out.fault(error).await,
            }
        }
        Ok(())
    }))
}

/// What the tail of several tasks' logs counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tail {
    OfAll,
    OfEach,
}

/// The logs of the service or task `name`, in time order. They are read at the receiver's pace.
pub async fn read_logs(
    node: &Backend,
    name: &str,
    query: LogQuery,
    tail: Tail,
) -> Result<mpsc::Receiver<Line>, Error> {
    let (mut subject, states) = resolve(node, name).await?;
    let (writers, _) = subject.writers().await?;
    if writers.len() > TASKS_MAX {
        return Err(ErrorCode::Conflict.because(format!(
            "{name} has more than {TASKS_MAX} tasks to merge; name one, as in {name}.1"
        )));
    }
    let claim = Claim::to_follow(writers.len())?;
    let relay = Relay::new(node.clone(), &*node.member()?, states);
    let (out, lines) = mpsc::channel(LINES_AHEAD_MAX);
    let reader = out.clone();
    let merger = async move {
        let _claim = claim;
        // All at once, so that nodes which do not answer are waited for together.
        let probe = relay.apart();
        let backlogs = join_all(writers.iter().map(|task| backlog(&probe, task, query))).await;
        let sources = writers.into_iter().zip(backlogs);
        let mut sources: Vec<_> =
            sources.map(|(task, backlog)| open(&relay, task, query, backlog)).collect();
        // One log comes with its own tail, and need not be held back to count it.
        let tail = query.tail.filter(|_| sources.len() > 1 && tail == Tail::OfAll);
        merge::send_backlogs(&mut sources, tail, &out).await;
        if !query.follow {
            return;
        }
        let is_one = matches!(subject, Subject::Task(..));
        let (unordered, arrivals) = mpsc::channel(LINES_AHEAD_MAX);
        let feed = if is_one { out.clone() } else { unordered };
        let following = async move {
            if let Err(error) = follow(&relay, subject, sources, query, &feed).await {
                drop(feed.send(Err(error)).await);
            }
        };
        if is_one {
            following.await;
        } else {
            tokio::join!(following, lineup::send_in_order(arrivals, &out));
        }
    };
    tokio::spawn(async move {
        tokio::select! {
            () = reader.closed() => {}
            () = merger => {}
        }
    });
    Ok(lines)
}

/// Logs are wanted most when the managers have no quorum, so they need none.
async fn resolve(
    node: &Backend,
    name: &str,
) -> Result<(Subject, Option<watch::Receiver<State>>), Error> {
    if let Some(worker) = node.worker() {
        own::find(&worker, &node.own_tasks().await?, name)?;
        return Ok((Subject::Own(name.to_owned(), node.clone(), worker), None));
    }
    let (state, states) = (node.read_or_recall().await?, node.manager()?.watch());
    let subject = match find(&state, &[ObjectKind::Service, ObjectKind::Task], name)? {
        Found::Task(task) => Subject::Task(task.id, states.clone()),
        _ => Subject::Service(state.find_service(name)?.id, states.clone()),
    };
    Ok((subject, Some(states)))
}

/// Asked before the log is opened, so that the record which ends the backlog is in it.
async fn backlog(relay: &Relay, writer: &Writer, query: LogQuery) -> Backlog {
    if !query.follow {
        return Backlog::Whole;
    }
    let last = LogQuery { follow: false, tail: Some(query.tail.unwrap_or(1).min(1)), ..query };
    match relay.open(writer.node, writer.task, last).recv().await {
        Some(Ok(_)) if writer.ended => Backlog::Whole,
        Some(Ok(record)) => Backlog::Until(record),
        // The log that is opened next meets the same fault, and tells of it.
        None | Some(Err(_)) => Backlog::Over,
    }
}

fn open(relay: &Relay, writer: Writer, query: LogQuery, backlog: Backlog) -> Source {
    let Writer { task, name, node, ended } = writer;
    let query = LogQuery { follow: query.follow && !ended, ..query };
    Source { task, name, node, records: relay.open(node, task, query), backlog }
}

async fn follow(
    relay: &Relay,
    mut subject: Subject,
    sources: Vec<Source>,
    query: LogQuery,
    out: &Out,
) -> Result<(), Error> {
    let mut opened: BTreeSet<TaskId> = sources.iter().map(|source| source.task).collect();
    let mut records: SelectAll<_> = sources.into_iter().map(Source::rest).collect();
    let mut tick = tokio::time::interval(OWN_TASKS_PAUSE);
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let (writers, may_gain) = subject.writers().await?;
        let present = writers.iter().map(|writer| writer.task).collect();
        for writer in writers.into_iter().filter(|writer| !opened.contains(&writer.task)) {
            let whole = LogQuery { tail: None, ..query };
            records.push(open(relay, writer, whole, Backlog::Over).rest());
        }
        opened = present;
        loop {
            tokio::select! {
                Some(line) = records.next() => drop(out.send(line).await),
                changed = subject.changed(&mut tick), if may_gain => break changed?,
                else => return Ok(()),
            }
        }
    }
}
