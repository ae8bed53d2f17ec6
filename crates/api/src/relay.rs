//! Reads the logs of tasks, whichever node they are on.
//!
//! Invariant: a log that is followed goes on after its node's absence, with no record lost or
//! repeated. An absent node is named once per absence, however many tasks it has.

use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use muster_agent::remote_logs;
use muster_model::{
    id::{NodeId, TaskId},
    log::{LogQuery, LogRecord},
    node::Node,
    state::State,
    time::Timestamp,
};
use muster_wire::{Client, Expect, Target, WireError};
use tokio::sync::{mpsc, watch};

use crate::{
    Bookmark, Member,
    backend::{Backend, Records},
    view::ErrorCode,
};

const RECORDS_AHEAD_MAX: usize = 16;

const REOPEN_PAUSE: Duration = Duration::from_millis(500);

/// Where a node takes calls.
pub fn target(node: &Node) -> Result<Target, String> {
    let address = node.description.advertised.ok_or("it has no address that other nodes reach")?;
    Ok(Target::new(address, Expect::Node(node.id)))
}

/// As [`target`], for a node that may be gone.
pub fn way_to(state: &State, id: NodeId) -> Result<Target, String> {
    state.node(id).map_or(Err("it has left the cluster".into()), |node| target(node))
}

/// Serves one request.
#[derive(Clone)]
pub struct Relay {
    node: Backend,
    me: NodeId,
    peers: Client,
    /// A worker has none, and reads only its own logs.
    states: Option<watch::Receiver<State>>,
    absent: Arc<Mutex<BTreeSet<NodeId>>>,
}

enum Fault {
    Absent(String),
    /// The node answers, and cannot read the log.
    Log(io::Error),
}

impl Relay {
    pub fn new(node: Backend, member: &Member, states: Option<watch::Receiver<State>>) -> Self {
        Self { node, me: member.id, peers: member.peers.clone(), states, absent: Arc::default() }
    }

    pub fn open(&self, node: NodeId, task: TaskId, query: LogQuery) -> Records {
        if node == self.me {
            return (self.node.logs)(task, query);
        }
        let (reader, records) = mpsc::channel(RECORDS_AHEAD_MAX);
        let relay = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = reader.closed() => {}
                () = relay.pump(node, task, query, &reader) => {}
            }
        });
        records
    }

    async fn pump(&self, node: NodeId, task: TaskId, mut query: LogQuery, reader: &Reader) {
        let mut bookmark = Bookmark::default();
        loop {
            let cause = match self.copy(node, task, &mut query, &mut bookmark, reader).await {
                Ok(()) => return,
                Err(Fault::Log(cause)) => return drop(reader.send(Err(cause)).await),
                Err(Fault::Absent(cause)) => cause,
            };
            let state = self.state();
            if self.note_absence(node, true) {
                let fault = ErrorCode::Unavailable.because(format!(
                    "the logs on node {} are missing: {cause}",
                    state.node_name(node)
                ));
                drop(reader.send(Err(io::Error::other(fault))).await);
            }
            if !query.follow || state.task(task).is_none() || state.node(node).is_none() {
                return;
            }
            drop(state);
            query.since = bookmark.rewind().or(query.since);
            tokio::time::sleep(REOPEN_PAUSE).await;
        }
    }

    /// Leaves `query` fit for reading on from where it stops.
    async fn copy(
        &self,
        node: NodeId,
        task: TaskId,
        query: &mut LogQuery,
        bookmark: &mut Bookmark,
        reader: &Reader,
    ) -> Result<(), Fault> {
        let target = way_to(&self.state(), node).map_err(Fault::Absent)?;
        let asked: Timestamp = std::time::SystemTime::now().into();
        let mut records = remote_logs(&self.peers, &target, task, *query)
            .await
            .map_err(|cause| Fault::Absent(cause.to_string()))?;
        self.note_absence(node, false);
        if query.tail.take() == Some(0) {
            query.since = query.since.max(Some(asked));
        }
        while let Some(record) = records.recv().await {
            let record = record.map_err(|cause| {
                match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
                    None | Some(WireError::Failed(_)) => Fault::Log(cause),
                    Some(cause) => Fault::Absent(cause.to_string()),
                }
            })?;
            if bookmark.pass(record.time) {
                drop(reader.send(Ok(record)).await);
            }
        }
        Ok(())
    }

    fn state(&self) -> State {
        self.states.as_ref().map(|states| states.borrow().clone()).unwrap_or_default()
    }

    /// Whether that is news.
    fn note_absence(&self, node: NodeId, is_absent: bool) -> bool {
        let mut absent = self.absent.lock().unwrap_or_else(PoisonError::into_inner);
        if is_absent { absent.insert(node) } else { absent.remove(&node) }
    }

    /// One that tells of absences on its own account.
    pub fn apart(&self) -> Self {
        Self { absent: Arc::default(), ..self.clone() }
    }
}

type Reader = mpsc::Sender<io::Result<LogRecord>>;
