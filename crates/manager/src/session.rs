//! One agent's session: its reports go to the loop, and it lasts no longer than the term.
//!
//! Invariant: a batch of reports is confirmed only once it is committed. One that
//! cannot be stored ends the session, so the agent knows to send it again.

use std::sync::Arc;

use muster_model::id::NodeId;
use muster_store::{Status, Store};
use muster_wire::Delivery;
use tokio::sync::mpsc;

use crate::{Manager, ManagerError, Request, dispatcher::Outlet, writer::deposed};

/// The dispatcher reaches `outlet` only for as long as this holds it.
pub(crate) async fn serve(
    manager: Manager,
    store: Store,
    node: NodeId,
    outlet: Arc<Outlet>,
    deliveries: mpsc::Receiver<Delivery>,
) {
    let Status::Leading(term) = *store.status().borrow() else { return };
    let ended = tokio::select! {
        cause = deposed(&store, term) => Err(cause.into()),
        ended = take_reports(&manager, node, deliveries) => ended,
        () = outlet.closed() => Ok(()),
    };
    if let Err(cause) = ended {
        tracing::debug!("the session of node {node} has ended: {cause}");
    }
}

async fn take_reports(
    manager: &Manager,
    node: NodeId,
    mut deliveries: mpsc::Receiver<Delivery>,
) -> Result<(), ManagerError> {
    while let Some(Delivery { reports, stored }) = deliveries.recv().await {
        manager.submit(Request::Reports { node, reports }).await?;
        let _ = stored.send(());
    }
    Ok(())
}
