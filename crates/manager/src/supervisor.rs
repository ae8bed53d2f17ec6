//! Runs a manager's tasks and handlers as one.
//!
//! Invariant: when one of its tasks ends they all do, and the store is closed before
//! the cause is made known.

use muster_model::{change::Change, id::NodeId, node::Role, state::State};
use muster_store::{Commit, Store, StoreError};
use muster_wire::Server;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot, watch},
    task::{JoinSet, spawn_blocking},
};

use crate::{
    Briefing, Manager, ManagerError, admission,
    calls::Survey,
    enrolment, forward, heartbeat,
    manager::check_version,
    members,
    outlets::{self, Word},
    queue::Queue,
    session, writer,
};

pub(crate) fn start(
    manager: &Manager,
    server: Server,
    queue: Queue,
    words: mpsc::Receiver<(NodeId, Word)>,
    end: watch::Sender<Option<ManagerError>>,
) {
    manager.guard(&server);
    let surveyed = manager.clone();
    let routes = (
        server.handle::<Survey, _>(move |_, ()| std::future::ready(surveyed.seats())),
        forward::route(manager, &server),
        enrolment::routes(manager, &server),
        session::routes(manager, &server),
    );
    let (store, mut tasks) = (manager.store.clone(), JoinSet::new());
    let (heard, meter) = (manager.heard.clone(), manager.meter.clone());
    let write = writer::run(store.clone(), queue, heard, meter, manager.stop.subscribe());
    let dispatch = outlets::run(store.clone(), words);
    tasks.spawn(on_own_thread(async { write.await.into() }));
    tasks.spawn(on_own_thread(async {
        dispatch.await;
        // The store has stopped, and the writer knows why.
        std::future::pending().await
    }));
    tasks.spawn(members::follow_roles(manager.clone()));
    tasks.spawn(follow_roster(manager.clone(), server));
    tasks.spawn(enlarge_pages(store.clone()));
    tokio::spawn(async move {
        let Some(ended) = tasks.join_next().await else { return };
        let cause = ended.unwrap_or_else(|panic| ManagerError::Crashed(panic.to_string()));
        tasks.shutdown().await;
        store.shutdown().await;
        drop(routes);
        end.send_replace(Some(cause));
    });
}

/// For a loop whose steps can take longer than Raft's heartbeats may wait. It ends at its next
/// `await` once the result is dropped.
async fn on_own_thread(task: impl Future<Output = ManagerError> + Send + 'static) -> ManagerError {
    let ((_wanted, unwanted), runtime) = (oneshot::channel::<()>(), Handle::current());
    let run = async {
        tokio::select! {
            biased;
            _ = unwanted => StoreError::Closed.into(),
            cause = task => cause,
        }
    };
    let ended = spawn_blocking(move || runtime.block_on(run)).await;
    ended.unwrap_or_else(|panic| ManagerError::Crashed(panic.to_string()))
}

impl Manager {
    /// Has the server admit callers by this manager's copy of the state.
    pub(crate) fn guard(&self, server: &Server) {
        let (state, status) = (self.store.watch(), self.store.status());
        server.admit(move |peer, access| {
            let status = status.borrow().clone();
            admission::on_manager(&state.borrow(), &status, peer, access)
        });
    }
}

/// Asks again whenever the state has doubled, since the heap may have grown beyond its regions.
async fn enlarge_pages(store: Store) -> ManagerError {
    const OBJECTS_MIN: usize = 20_000;
    /// With its connection, a node takes as much memory as this many tasks.
    const NODE_WEIGHT: usize = 40;
    let size = |state: &State| state.task_count() + NODE_WEIGHT * state.node_count();
    let (mut states, mut next) = (store.watch(), OBJECTS_MIN);
    while let Ok(reached) = states.wait_for(|it| size(it) >= next).await.map(|it| size(&it)) {
        if let Err(cause) = muster_heap::use_huge_pages() {
            tracing::debug!("the heap keeps its small pages: {cause}");
        }
        next = reached.saturating_mul(2);
    }
    std::future::pending().await
}

/// Passes on each change in who the managers are and who has left.
async fn follow_roster(manager: Manager, server: Server) -> ManagerError {
    let (mut commits, mut known) = (manager.store.commits(), None);
    while let Some(Commit { state, changes }) = commits.next().await {
        if changes.is_some_and(|changes| !changes.iter().any(bears_on_roster)) {
            continue;
        }
        if let Err(cause) = check_version(&state) {
            return cause;
        }
        let period = heartbeat::period(state.node_count());
        let roster = (Briefing::of(&state, Role::Manager), state.removals().clone(), period);
        if known.as_ref() != Some(&roster) {
            for contact in &roster.0.managers {
                contact
                    .address
                    .into_iter()
                    .for_each(|it| manager.book.suggest(contact.node, it.to_string()));
            }
            roster.1.keys().for_each(|node| manager.book.forget(*node));
            known = Some(roster);
            crate::lock(&manager.register).retain(|node| state.node(node).is_some());
            server.recheck();
            manager.roster.send_replace(period);
        }
    }
    manager.store.stopped().await.into()
}

fn bears_on_roster(change: &Change) -> bool {
    matches!(
        change,
        Change::PutCluster(_)
            | Change::PutTrust(_)
            | Change::PutSettings(_)
            | Change::PutNode(_)
            | Change::DeleteNode(_)
            | Change::PutRemoval { .. }
            | Change::DeleteRemoval(_)
    )
}
