//! Which process holds each node's session.
//!
//! Invariant: a node has one session. A process never comes back once another has
//! taken its place, unless both are alive, so that shows two machines with one identity.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use muster_model::{id::NodeId, node::Twins};
use tokio::sync::oneshot;

use crate::Denial;

/// A twin that has not tried to connect for this long has been stopped.
const TWIN_MEMORY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    pub instance: u64,
    /// Its address or host name, for people.
    pub machine: String,
}

struct Entry {
    holder: Process,
    /// Dropping it ends the holder's session.
    session: oneshot::Sender<()>,
    /// The holder before this one.
    displaced: Option<Process>,
    /// If that is known to be alive, when it was last seen.
    twin_seen: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Register(HashMap<NodeId, Entry>);

impl Register {
    /// Ends the node's earlier session. The result resolves when a later one ends this.
    /// Of two twins the earlier gets the session, and keeps it for as long as it is open.
    pub fn enter(
        &mut self,
        node: NodeId,
        process: Process,
        now: Instant,
    ) -> Result<oneshot::Receiver<()>, Denial> {
        let (session, voided) = oneshot::channel();
        let Some(entry) = self.0.get_mut(&node) else {
            self.0
                .insert(node, Entry { holder: process, session, displaced: None, twin_seen: None });
            return Ok(voided);
        };
        if entry.holder.instance != process.instance {
            let is_back =
                entry.displaced.as_ref().is_some_and(|it| it.instance == process.instance);
            let known = std::mem::replace(&mut entry.twin_seen, is_back.then_some(now)).is_some();
            if is_back && known && !entry.session.is_closed() {
                return Err(Denial::Twin);
            }
            entry.displaced = Some(std::mem::replace(&mut entry.holder, process));
        }
        entry.session = session;
        Ok(voided)
    }

    pub fn twins(&self, node: NodeId, now: Instant) -> Option<Twins> {
        let entry = self.0.get(&node)?;
        entry.twin_seen.filter(|seen| now.duration_since(*seen) < TWIN_MEMORY)?;
        let mut machines = [&entry.holder, entry.displaced.as_ref()?].map(|it| it.machine.clone());
        machines.sort();
        Some(Twins { machines })
    }

    pub fn retain(&mut self, keep: impl Fn(NodeId) -> bool) {
        self.0.retain(|node, _| keep(*node));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_comes_back_is_a_twin() {
        let (node, now) = (NodeId::from_bits(1), Instant::now());
        for (instances, refused, twins) in [
            (&[1, 1, 1][..], 0, false),
            (&[1, 2, 3, 3], 0, false),
            (&[1, 2, 1], 0, true),
            (&[1, 2, 1, 2, 2, 1], 2, true),
            (&[1, 2, 1, 2, 3], 1, false),
        ] {
            let mut register = Register::default();
            let process = |instance| Process { instance, machine: format!("m{instance}") };
            let sessions: Vec<_> =
                instances.iter().map(|it| register.enter(node, process(*it), now)).collect();
            assert_eq!(sessions.iter().filter(|it| it.is_err()).count(), refused, "{instances:?}");
            assert_eq!(register.twins(node, now).is_some(), twins, "{instances:?}");
            assert_eq!(register.twins(node, now + TWIN_MEMORY), None);
        }
    }
}
