//! The difference between two assignments, as edits that can be sent in parts.
//!
//! Invariant: applying `edits(old, new)` to `old`, in order, gives `new` but for its
//! generation. No edit grows with the number of a service's tasks.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, ordmap, ordset};
use muster_model::{
    assignment::{AssignedTask, Assignment, Endpoint},
    content::Content,
    id::{ContentId, NetworkId, ServiceId, TaskId},
    image::RegistryLogin,
    network::Network,
    overlay::NetworkKey,
    service::{Revision, RevisionNumber},
    signers::Signers,
};
use serde::{Deserialize, Serialize};

use crate::packed::{Changes, PeerChanges};

/// Sets one entry, or removes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Task(TaskId, Option<Arc<AssignedTask>>),
    Ended(TaskId, bool),
    Held(TaskId, bool),
    Revision((ServiceId, RevisionNumber), Option<Arc<Revision>>),
    Content(ContentId, Option<Arc<Content>>),
    Login(ServiceId, Option<RegistryLogin>),
    Network(NetworkId, Option<Arc<Network>>),
    /// Leaves the endpoint's backends as they are.
    Endpoint(ServiceId, Option<Arc<Endpoint>>),
    Backends(ServiceId, Changes),
    Peers(PeerChanges),
    NetworkKey(Option<NetworkKey>),
    Signers(Arc<Signers>),
}

pub(crate) fn edits(old: &Assignment, new: &Assignment) -> Vec<Edit> {
    // Every field is named, so that a new one cannot be forgotten.
    let Assignment {
        generation: _,
        tasks,
        ended,
        held,
        revisions,
        contents,
        logins,
        networks,
        endpoints,
        peers,
        network_key,
        signers,
    } = new;
    let mut edits = Vec::new();
    edits.extend(changed(&old.tasks, tasks).map(|(id, new)| Edit::Task(id, new)));
    edits.extend(flipped(&old.ended, ended).map(|(id, new)| Edit::Ended(id, new)));
    edits.extend(flipped(&old.held, held).map(|(id, new)| Edit::Held(id, new)));
    edits.extend(changed(&old.revisions, revisions).map(|(id, new)| Edit::Revision(id, new)));
    edits.extend(changed(&old.contents, contents).map(|(id, new)| Edit::Content(id, new)));
    edits.extend(changed(&old.logins, logins).map(|(id, new)| Edit::Login(id, new)));
    edits.extend(changed(&old.networks, networks).map(|(id, new)| Edit::Network(id, new)));
    edits.extend(PeerChanges::between(&old.peers, peers).map(Edit::Peers));
    edits.extend((old.network_key != *network_key).then(|| Edit::NetworkKey(network_key.clone())));
    edits.extend((old.signers != *signers).then(|| Edit::Signers(signers.clone())));
    for (service, new) in changed(&old.endpoints, endpoints) {
        let old = old.endpoints.get(&service);
        if old.map(|old| head(old)) != new.as_deref().map(head) {
            let bare =
                |new: &Endpoint| Arc::new(Endpoint { backends: OrdMap::new(), ..new.clone() });
            edits.push(Edit::Endpoint(service, new.as_deref().map(bare)));
        }
        if let Some(new) = new {
            let none = OrdMap::new();
            let parts = Changes::between(old.map_or(&none, |old| &old.backends), &new.backends);
            edits.extend(parts.map(|part| Edit::Backends(service, part)));
        }
    }
    edits
}

/// All of an endpoint but its backends.
fn head(endpoint: &Endpoint) -> impl PartialEq {
    let Endpoint { name, mode, balancing, aliases, addresses, ports, named_ports, backends: _ } =
        endpoint;
    (name, mode, balancing, aliases, addresses, ports, named_ports)
}

fn changed<K: Ord + Copy, V: Clone + PartialEq>(
    old: &OrdMap<K, V>,
    new: &OrdMap<K, V>,
) -> impl Iterator<Item = (K, Option<V>)> {
    old.diff(new).map(|item| match item {
        ordmap::DiffItem::Add(key, value) | ordmap::DiffItem::Update { new: (key, value), .. } => {
            (*key, Some(value.clone()))
        }
        ordmap::DiffItem::Remove(key, _) => (*key, None),
    })
}

fn flipped(old: &OrdSet<TaskId>, new: &OrdSet<TaskId>) -> impl Iterator<Item = (TaskId, bool)> {
    old.diff(new).map(|item| match item {
        ordset::DiffItem::Add(id) => (*id, true),
        ordset::DiffItem::Remove(id) => (*id, false),
    })
}

impl Edit {
    /// `None` if it does not fit the assignment.
    pub(crate) fn apply(self, to: &mut Assignment) -> Option<()> {
        match self {
            Self::Task(id, task) => set(&mut to.tasks, id, task),
            Self::Ended(id, true) => _ = to.ended.insert(id),
            Self::Ended(id, false) => _ = to.ended.remove(&id),
            Self::Held(id, true) => _ = to.held.insert(id),
            Self::Held(id, false) => _ = to.held.remove(&id),
            Self::Revision(id, revision) => set(&mut to.revisions, id, revision),
            Self::Content(id, content) => set(&mut to.contents, id, content),
            Self::Login(id, login) => set(&mut to.logins, id, login),
            Self::Network(id, network) => set(&mut to.networks, id, network),
            Self::Peers(changes) => changes.apply(&mut to.peers)?,
            Self::NetworkKey(key) => to.network_key = key,
            Self::Signers(signers) => to.signers = signers,
            Self::Endpoint(id, mut endpoint) => {
                if let (Some(new), Some(old)) = (&mut endpoint, to.endpoints.get(&id)) {
                    Arc::make_mut(new).backends = old.backends.clone();
                }
                set(&mut to.endpoints, id, endpoint);
            }
            Self::Backends(service, changes) => {
                changes.apply(&mut Arc::make_mut(to.endpoints.get_mut(&service)?).backends)?;
            }
        }
        Some(())
    }
}

fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

#[cfg(test)]
mod tests {
    use muster_model::{
        assignment::{Backend, BackendRole},
        codec,
        id::NodeId,
        network::Address,
        task::Slot,
    };
    use proptest::prelude::*;
    use serde_json::{from_value, json};

    use super::*;

    /// Sets the entry `key` of one of the maps to a value that depends on `n`, or removes it.
    fn change(to: &mut Assignment, (map, key, n): (u8, u128, Option<u32>)) {
        let (task, service) = (TaskId::from_bits(key), ServiceId::from_bits(key % 5));
        let (content, network) = (ContentId::from_bits(key), NetworkId::from_bits(key));
        let created = "2026-01-01T00:00:00Z";
        macro_rules! put {
            ($map:ident, $key:expr, |$n:ident| $value:tt) => {{
                let value = n.map(|$n| from_value(json!($value)).unwrap());
                set(&mut to.$map, $key, value)
            }};
        }
        match map {
            0 => put!(tasks, task, |n| {
                "id": task, "service": service, "slot": Slot::Number(1), "revision": n,
                "desired": "running", "started": true, "addresses": [], "ports": []
            }),
            1 if n.is_some() => _ = to.ended.insert(task),
            1 => _ = to.ended.remove(&task),
            2 => put!(revisions, (service, RevisionNumber(1)), |n| {
                "service": service, "number": n, "spec": {"name": "web", "task": {}}, "created": created
            }),
            3 => put!(contents, content, |n| {
                "id": content, "version": n, "created": created,
                "spec": {"kind": "secret", "name": "key", "data": "AA=="}
            }),
            4 => put!(logins, service, |n| {"identity_token": format!("AAA{n}")}),
            5 => put!(networks, network, |n| {
                "id": network, "spec": {"name": format!("n{n}")}, "subnets": [], "created": created
            }),
            6 => put!(endpoints, service, |n| {
                "name": format!("s{n}"), "mode": "vip", "aliases": {}, "addresses": [], "ports": [],
                "backends": to.endpoints.get(&service).map(|e| e.backends.clone()).unwrap_or_default()
            }),
            7 => {
                let peer = |n| json!({"number": n, "end": {"address": "198.18.0.1:4789"}});
                to.peers.set(NodeId::from_bits(key), n.map(|n| from_value(peer(n)).unwrap()));
            }
            8 => {
                let key = |n| json!({"serial": n, "secret": "AA==", "made": created});
                to.network_key = n.map(|n| from_value(key(n)).unwrap());
            }
            9 if n.is_some() => _ = to.held.insert(task),
            9 => _ = to.held.remove(&task),
            10 => {
                let signers = |n| json!({"keys": {format!("{n}"): {"openpgp": "AA=="}}});
                to.signers = n.map(|n| from_value(signers(n)).unwrap()).unwrap_or_default();
            }
            _ => {
                let address = Address { network, ip: [10, 0, 0, key as u8].into() };
                let backend = n.map(|n| Backend {
                    slot: Slot::Number(n / 3),
                    node: NodeId::from_bits(u128::MAX - key),
                    addresses: [address].into(),
                    entrance: (n == 3).then_some(address),
                    role: if n == 1 { BackendRole::Serving } else { BackendRole::NotReady },
                    hostname: (n == 3).then(|| "host".into()),
                });
                if let Some(endpoint) = to.endpoints.get_mut(&service) {
                    set(&mut Arc::make_mut(endpoint).backends, task, backend);
                }
            }
        }
    }

    fn rounds() -> impl Strategy<Value = Vec<Vec<(u8, u128, Option<u32>)>>> {
        let change = (0..14u8, 0..200u128, prop::option::weighted(0.8, 1..4u32));
        prop::collection::vec(prop::collection::vec(change, 0..300), 1..10)
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        #[test]
        fn differences_always_rebuild_the_assignment(rounds in rounds()) {
            let (mut sent, mut rebuilt) = (Assignment::default(), Assignment::default());
            for changes in rounds {
                let mut next = sent.clone();
                changes.into_iter().for_each(|one| change(&mut next, one));
                let encoded = codec::encode(&edits(&sent, &next)).unwrap();
                for edit in codec::decode::<Vec<Edit>>(&encoded).unwrap() {
                    edit.apply(&mut rebuilt).unwrap();
                }
                // Encoded, since the maps' own equality rests on their diff.
                prop_assert!(codec::encode(&rebuilt).unwrap() == codec::encode(&next).unwrap());
                prop_assert!(edits(&rebuilt, &next).is_empty());
                sent = next;
            }
        }
    }
}
