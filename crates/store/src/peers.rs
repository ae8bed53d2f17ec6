//! Calls to the other members, and when each was last heard from.
//!
//! Invariant: every call has a deadline, and only a store of this group, or an empty
//! one, counts as heard.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use muster_model::{id::NodeId, state::State};
use muster_wire::{Expect, Lane, Target};
use tokio::{sync::watch, time::sleep};

use crate::{
    Named, Names, Network, Status, StoreError,
    directory::{Directory, GroupId},
    error::blocking,
    message::{Answer, Message, Reply, Request},
    raft::Member,
    role::SILENCE_MAX,
};

/// How often a member without a leader tells the others where it is.
const ANNOUNCE_PERIOD: Duration = Duration::from_millis(400);

const STANDBY_PERIOD: Duration = Duration::from_secs(1);

struct Contact {
    store: Member,
    heard: Instant,
    /// When it last spoke as a leader.
    led: Option<Instant>,
}

pub(crate) struct Peers {
    pub me: Member,
    group: OnceLock<GroupId>,
    /// Weak, so that a call in flight does not keep a stopped store's directory locked.
    directory: std::sync::Weak<Directory>,
    pub network: Option<Network>,
    state: watch::Receiver<State>,
    contacts: Mutex<BTreeMap<NodeId, Contact>>,
}

impl Peers {
    pub fn new(
        directory: &Arc<Directory>,
        network: Option<Network>,
        state: watch::Receiver<State>,
    ) -> Self {
        let identity = directory.identity();
        Self {
            me: identity.member,
            group: identity.group.map(OnceLock::from).unwrap_or_default(),
            directory: Arc::downgrade(directory),
            network,
            state,
            contacts: Mutex::default(),
        }
    }

    pub fn group(&self) -> Option<GroupId> {
        self.group.get().copied()
    }

    /// Whether this store is of `group`, which an empty one becomes.
    pub async fn adopt(&self, group: GroupId) -> Result<bool, StoreError> {
        if self.group().is_none() {
            let directory = self.directory.upgrade().ok_or(StoreError::Closed)?;
            if blocking(move || directory.adopt(group)).await? {
                self.group.get_or_init(|| group);
            }
        }
        Ok(self.group() == Some(group))
    }

    pub async fn call(
        self: &Arc<Self>,
        to: Member,
        message: Message,
    ) -> Result<Answer, StoreError> {
        Ok(self.exchange(to.node, Some(to), message).await?.answer)
    }

    /// Returns the store that answers for `node`.
    pub async fn greet(self: &Arc<Self>, node: NodeId) -> Result<Member, StoreError> {
        if node == self.me.node {
            return Ok(self.me);
        }
        Ok(self.exchange(node, None, Message::Hello).await?.from)
    }

    /// While there is no leader, greets every known node. That is how a member at a new
    /// address is found, and how those cut off know who is missing. Never ends.
    pub async fn announce(self: &Arc<Self>, mut status: watch::Receiver<Status>) -> StoreError {
        while let Some(network) = &self.network
            && status.wait_for(|status| matches!(status, Status::Unavailable(_))).await.is_ok()
        {
            let greetings = join_all(network.book.all().into_keys().map(|node| self.greet(node)));
            // A silent node must not delay the next round.
            let _ = tokio::join!(
                tokio::time::timeout(ANNOUNCE_PERIOD, greetings),
                sleep(ANNOUNCE_PERIOD)
            );
        }
        std::future::pending().await
    }

    /// While following, keeps connections to the others open, so that an election and
    /// the first commit after it need no handshake. Never ends.
    pub async fn stand_by(self: &Arc<Self>, mut status: watch::Receiver<Status>) -> StoreError {
        while let Some(network) = &self.network
            && status.wait_for(|status| matches!(status, Status::Following { .. })).await.is_ok()
        {
            let others = network.book.all().into_keys().filter(|node| *node != self.me.node);
            let calls = others.flat_map(|node| {
                [Message::Hello, Message::Standby].map(|message| self.exchange(node, None, message))
            });
            let _ = tokio::join!(
                tokio::time::timeout(STANDBY_PERIOD, join_all(calls)),
                sleep(STANDBY_PERIOD)
            );
        }
        std::future::pending().await
    }

    fn request(&self, to: Option<Member>, message: Message) -> Request {
        let address = self.network.as_ref().and_then(|network| network.advertise.clone());
        Request { group: self.group(), from: self.me, address, to, message }
    }

    async fn exchange(
        self: &Arc<Self>,
        node: NodeId,
        to: Option<Member>,
        message: Message,
    ) -> Result<Reply, StoreError> {
        let peers = self.clone();
        // Raft gives up on a heartbeat sooner than a connection may take to be made or
        // to be found dead, so the call outlives its caller.
        let reply = tokio::spawn(async move { peers.send(node, to, message).await });
        let unreachable = |detail| StoreError::Unreachable { member: self.name(node), detail };
        let reply = reply.await.map_err(StoreError::internal)?.map_err(unreachable)?;
        match reply.answer {
            Answer::OtherGroup => Err(StoreError::OtherGroup(self.name(node))),
            Answer::Failed(detail) => Err(unreachable(detail)),
            _ => Ok(reply),
        }
    }

    async fn send(
        &self,
        node: NodeId,
        to: Option<Member>,
        message: Message,
    ) -> Result<Reply, String> {
        let network = self.network.as_ref().ok_or("this store has no network")?;
        let address = network.book.get(node).ok_or("its address is not known")?;
        let lane = message.lane();
        let reply = network
            .send(&Target::new(&address, Expect::Manager(node)), &self.request(to, message))
            .await;
        match &reply {
            Ok(Reply { answer: Answer::OtherGroup, .. }) => {}
            Ok(reply) if reply.from.node == node => self.heard(reply.from),
            Ok(_) => return Err("it answers as another node".into()),
            // A large message also times out on a good address, when a disk is slow.
            Err(_) if lane != Lane::Urgent => {}
            Err(_) => network.book.failed(node, &address),
        }
        reply
    }

    pub fn called_by(&self, store: Member, address: Option<String>) {
        self.heard(store);
        if let Some((network, address)) = self.network.as_ref().zip(address) {
            network.book.learn(store.node, address);
        }
    }

    pub fn led_by(&self, store: Member) {
        if let Some(contact) = self.contacts().get_mut(&store.node) {
            contact.led = Some(Instant::now());
        }
    }

    pub fn last_led(&self, store: Member) -> Option<Instant> {
        self.contacts().get(&store.node).filter(|contact| contact.store == store)?.led
    }

    pub fn last_heard(&self, node: NodeId) -> Option<(Member, Instant)> {
        if node == self.me.node {
            return Some((self.me, Instant::now()));
        }
        self.contacts().get(&node).map(|contact| (contact.store, contact.heard))
    }

    /// The store that has lately been heard from for `node`.
    pub fn present(&self, node: NodeId) -> Option<Member> {
        self.last_heard(node).filter(|(_, at)| at.elapsed() < SILENCE_MAX).map(|(store, _)| store)
    }

    pub fn answers(&self, store: Member) -> bool {
        self.present(store.node) == Some(store)
    }

    pub fn name(&self, node: NodeId) -> Named {
        let name = self.state.borrow().node(node).map(|node| node.description.name.to_string());
        Named { node, name }
    }

    pub fn names(&self, members: impl IntoIterator<Item = Member>) -> Names {
        Names(members.into_iter().map(|member| self.name(member.node)).collect())
    }

    fn heard(&self, store: Member) {
        let mut contacts = self.contacts();
        let led = contacts
            .get(&store.node)
            .filter(|known| known.store == store)
            .and_then(|known| known.led);
        contacts.insert(store.node, Contact { store, heard: Instant::now(), led });
    }

    fn contacts(&self) -> MutexGuard<'_, BTreeMap<NodeId, Contact>> {
        self.contacts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
