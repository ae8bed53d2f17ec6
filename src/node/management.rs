//! Runs a manager for as long as the node is one.
//!
//! Invariant: a node that is not a manager keeps neither a store nor its key, and a
//! damaged store is never opened to vote.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use muster_manager::{AddressBook, Manager, ManagerConfig, ManagerError, StoreError};
use muster_model::{command::Command, node::Role};
use muster_pki::SealKey;
use tokio::time::timeout;

use super::{
    data_dir::{self, STORE},
    failed,
    member::Member,
    supervise::{Fault, Stop, blocking, changed, probed},
};

/// How long other parts wait for the node's own manager to read its store.
const OPEN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
enum Remedy {
    Restart,
    Refill,
    Exit,
}

fn remedy(error: &ManagerError, has_peers: bool) -> Remedy {
    match error {
        ManagerError::Store(StoreError::Damaged { .. }) if has_peers => Remedy::Refill,
        ManagerError::NewerCluster(_)
        | ManagerError::Store(
            StoreError::Damaged { .. }
            | StoreError::Newer { .. }
            | StoreError::Unreadable { .. }
            | StoreError::Older { .. }
            | StoreError::WrongKey { .. }
            | StoreError::OtherNode { .. }
            | StoreError::MadeForEtcd { .. }
            | StoreError::MadeForRaft { .. }
            | StoreError::NothingToRecover { .. },
        ) => Remedy::Exit,
        _ => Remedy::Restart,
    }
}

impl Member {
    /// A promoted node waits for its certificate; a demoted one does not.
    pub fn should_manage(&self) -> bool {
        self.keyring.certified().subject.role == Role::Manager
            && self.briefing().is_none_or(|briefing| briefing.role == Role::Manager)
    }

    /// On a node that is starting: its own manager may be the only one.
    pub async fn await_own_manager(&self) {
        if self.should_manage() {
            let mut manager = self.manager.subscribe();
            _ = timeout(OPEN_PATIENCE, manager.wait_for(Option::is_some)).await;
        }
    }

    async fn until_managing_is(&self, wanted: bool) {
        let (mut briefings, mut credentials) = (self.uplink.briefing(), self.keyring.credentials());
        while self.should_manage() != wanted {
            tokio::select! {
                () = changed(&mut briefings) => {}
                () = changed(&mut credentials) => {}
            }
        }
    }

    async fn stop_manager(&self) {
        if let Some(manager) = self.manager() {
            manager.shutdown().await;
            self.manager.send_replace(None);
        }
    }

    fn has_peers(&self) -> bool {
        !self.must_take_over.load(Ordering::Relaxed)
            && !self.site.record.borrow().managers.is_empty()
    }
}

pub async fn follow_role(node: Arc<Member>, stop: Stop) -> Result<(), Fault> {
    // An earlier run that panicked has left its own.
    node.stop_manager().await;
    loop {
        if !node.should_manage() {
            let forget = node.keyring.update(|keys| keys.identity.data_key = None);
            forget.await.map_err(Fault::passing)?;
            erase_store(&node).await?;
            tokio::select! {
                () = stop.clone().wait() => return Ok(()),
                () = node.until_managing_is(true) => tracing::info!("this node is now a manager"),
            }
        }
        let key = data_key(&node).await?;
        let manager = match open(&node, key.clone()).await {
            Ok(manager) => manager,
            Err(error) => return Err(recover(&node, key, error).await),
        };
        node.manager.send_replace(Some(manager.clone()));
        let ended = tokio::select! {
            () = stop.clone().wait() => Ok(Ok(())),
            () = node.until_managing_is(false) => Ok(Ok(())),
            ended = probed(async { Ok(Err(manager.failed().await)) }, || answers(&node, &manager)) => ended,
        };
        node.stop_manager().await;
        match ended? {
            Err(error) => return Err(recover(&node, key, error).await),
            Ok(()) if stop.is_set() => return Ok(()),
            Ok(()) => tracing::info!("this node is now a worker, and erases the cluster's state"),
        }
    }
}

async fn data_key(node: &Member) -> Result<SealKey, Fault> {
    let store = node.site.dir.join(STORE);
    match node.keyring.keys().identity.data_key {
        Some(_) if !node.has_peers() && !store.exists() => Err(failed(format!(
            "{} is missing, and no other manager has the cluster's state\n\
             Put it back, or `muster restore` a backup into an empty directory.",
            store.display()
        ))
        .into()),
        Some(key) => Ok(key),
        None => {
            erase_store(node).await?;
            let key = SealKey::generate();
            let kept = Some(key.clone());
            let saved = node.keyring.update(|keys| keys.identity.data_key = kept);
            saved.await.map(|()| key).map_err(Fault::passing)
        }
    }
}

async fn erase_store(node: &Member) -> Result<(), Fault> {
    let site = node.site.clone();
    blocking(move || data_dir::erase_store(&site.dir)).await.map_err(Fault::passing)
}

async fn open(node: &Member, data_key: SealKey) -> Result<Manager, ManagerError> {
    let (site, book) = (&node.site, AddressBook::default());
    let known = site.record.borrow().managers.clone();
    for (manager, address) in &known {
        book.suggest(*manager, address.to_string());
        // Any of them may have moved to one of these. Its certificate will say which.
        let fresh =
            site.settings.join.iter().filter(|given| !known.values().any(|at| at == *given));
        fresh
            .filter(|given| **given != site.bound)
            .for_each(|given| book.suggest(*manager, given.to_string()));
    }
    let force_new_cluster = node.must_take_over.load(Ordering::Relaxed);
    let config = ManagerConfig {
        dir: site.dir.join(STORE),
        data_key,
        credentials: node.keyring.credentials(),
        server: node.server.clone(),
        client: node.client.clone(),
        book,
        advertise: site.description.borrow().advertised,
        force_new_cluster,
        etcd: site.settings.etcd.clone(),
    };
    let manager = Manager::open(config).await?;
    if node.must_take_over.swap(false, Ordering::Relaxed) {
        site.record.send_modify(|record| record.forced = true);
        tracing::warn!(
            "this node is now the only manager; leave out --force-new-cluster next time"
        );
    }
    Ok(manager)
}

/// Any outcome will do. An empty command goes through the leader's loop and writes nothing.
async fn answers(node: &Member, manager: &Manager) -> bool {
    if manager.leader() == Some(node.id) {
        drop(manager.execute(Command::Configure(Default::default())).await);
    } else {
        drop(manager.read().await);
    }
    true
}

async fn recover(node: &Member, key: SealKey, error: ManagerError) -> Fault {
    match remedy(&error, node.has_peers()) {
        Remedy::Restart => Fault::passing(error),
        Remedy::Exit => failed(error).into(),
        Remedy::Refill => {
            tracing::error!("{error}");
            let (dir, id) = (node.site.dir.join(STORE), node.id);
            let moved = blocking(move || muster_manager::set_aside(&dir, id, &key).map_err(failed));
            moved.await.map_or_else(Fault::passing, |aside| {
                Fault::Passing(format!(
                    "its damaged store is set aside in {}, and it has no vote until the other \
                     managers have refilled it",
                    aside.display()
                ))
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_store_is_refilled_only_where_there_are_others_to_fill_it() {
        let damaged = StoreError::Damaged { path: "log".into(), detail: "a bad checksum".into() };
        for (error, has_peers, expected) in [
            (damaged.clone().into(), true, Remedy::Refill),
            (damaged.into(), false, Remedy::Exit),
            (StoreError::Newer { path: "log".into(), format: 99 }.into(), true, Remedy::Exit),
            (
                StoreError::Unreadable { path: "log".into(), detail: "a new field".into() }.into(),
                true,
                Remedy::Exit,
            ),
            (ManagerError::Crashed("a bug".into()), false, Remedy::Restart),
        ] {
            assert_eq!(remedy(&error, has_peers), expected, "{error}");
        }
    }
}
