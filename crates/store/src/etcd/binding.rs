//! What ties a manager to its cluster's keys in etcd, and how a new manager comes by it.
//!
//! Invariant: the cluster's key lies only in managers' directories, sealed with their own data
//! keys, and travels only from the leader to a member, over mutual TLS.

use std::{io::BufReader, time::Duration};

use muster_model::id::NodeId;
use muster_pki::SealKey;
use muster_wire::{Access, Call, Expect, Route, Target};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::layout::Founding;
use crate::{
    Network, StoreError,
    directory::{Directory, ETCD},
};

const INVITE_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Binding {
    pub founding: Founding,
    /// Seals the values in etcd.
    pub key: SealKey,
}

pub(super) struct Invite;

impl Call for Invite {
    const NAME: &'static str = "etcd.invite";
    const ACCESS: Access = Access::Managers;
    type Request = Binding;
    type Reply = ();
}

impl Binding {
    /// Blocks.
    pub fn read(directory: &Directory) -> Result<Option<Self>, StoreError> {
        let file = directory.read(ETCD)?;
        file.map(|file| directory.sealer(ETCD).read(BufReader::new(file))).transpose()
    }

    /// Blocks.
    pub fn save(&self, directory: &Directory) -> Result<(), StoreError> {
        directory.replace(ETCD, [directory.sealer(ETCD).seal(self)]).map(drop)
    }

    pub async fn send(&self, network: &Network, node: NodeId) -> Result<(), String> {
        let address = network.book.get(node).ok_or("its address is not known")?;
        let target = Target::new(&address, Expect::Manager(node));
        let sent = network.client.call::<Invite>(&target, self, INVITE_DEADLINE).await;
        sent.inspect_err(|_| network.book.failed(node, &address)).map_err(|it| it.to_string())
    }

    /// Takes invitations for as long as the route is kept. Those that nobody waits for are dropped.
    pub fn receive(network: &Network, to: mpsc::Sender<Self>) -> Route {
        network.server.handle::<Invite, _>(move |_, binding| {
            drop(to.try_send(binding));
            std::future::ready(())
        })
    }
}
