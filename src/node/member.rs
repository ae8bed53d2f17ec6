//! A node that has its identity: what its parts share, and what they show the API.
//!
//! Invariant: parts hold no state of their own that outlasts a run, so any can be restarted.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use muster_agent::Agent;
use muster_api::{Backend, Passage, Standing};
use muster_manager::{Briefing, Manager, Uplink, UplinkConfig};
use muster_model::{id::NodeId, node::NodeDescription};
use muster_wire::{Client, Server};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::{
    describe::describe,
    keyring::Keyring,
    record::Record,
    settings::Settings,
    supervise::{Fault, blocking, changed},
};
use crate::cli::Failure;

/// How long a new address, route or amount of memory may go unreported.
const DESCRIPTION_PERIOD: Duration = Duration::from_secs(10);

/// What a node is with or without its identity.
pub struct Site {
    pub settings: Settings,
    pub dir: PathBuf,
    /// The address of its port.
    pub bound: SocketAddr,
    pub record: watch::Sender<Record>,
    pub description: watch::Sender<NodeDescription>,
    pub front: Front,
}

/// The node's end of what its API hears and asks.
#[derive(Clone)]
pub struct Front {
    pub standing: watch::Sender<Standing>,
    pub door: mpsc::Sender<Passage>,
}

impl Front {
    pub fn api(&self, agent: &Agent) -> muster_api::Node {
        let (standing, door) = (self.standing.subscribe(), self.door.clone());
        muster_api::Node { agent: agent.clone(), standing, door, caller: muster_api::Caller::Owner }
    }
}

pub struct Member {
    pub site: Arc<Site>,
    pub id: NodeId,
    pub agent: Agent,
    pub keyring: Keyring,
    pub client: Client,
    pub server: Server,
    pub uplink: Uplink,
    pub manager: watch::Sender<Option<Manager>>,
    /// `--force-new-cluster`, until it has been carried out.
    pub must_take_over: AtomicBool,
    /// Set while the managers take neither its certificate nor a renewal.
    pub shut_out: watch::Sender<bool>,
}

impl Site {
    /// Everywhere that another manager may be.
    pub fn managers(&self) -> Vec<SocketAddr> {
        self.record.borrow().managers.values().chain(&self.settings.join).copied().collect()
    }

    /// Makes the node exit, stop its tasks, and stay out.
    pub fn expel(&self) -> Fault {
        self.record.send_modify(|record| record.removed = true);
        super::removed().into()
    }
}

impl Member {
    pub fn new(site: Arc<Site>, agent: Agent, keyring: Keyring) -> Self {
        let (client, manager) = (Client::new(keyring.tls.clone()), watch::Sender::new(None));
        let left_over = site.record.borrow().force_is_left_over();
        if left_over {
            tracing::warn!(
                "ignoring --force-new-cluster, which has been carried out already; \
                 to force again, start once without it"
            );
        }
        let force = site.settings.force_new_cluster && !left_over;
        let uplink = Uplink::new(UplinkConfig {
            client: client.clone(),
            managers: if force { Vec::new() } else { site.managers() },
            credentials: keyring.credentials(),
            description: site.description.subscribe(),
            local: manager.subscribe(),
        });
        Self {
            id: keyring.certified().subject.node,
            server: Server::new(keyring.tls.clone()),
            must_take_over: force.into(),
            shut_out: watch::Sender::new(false),
            site,
            agent,
            keyring,
            client,
            uplink,
            manager,
        }
    }

    pub fn briefing(&self) -> Option<Briefing> {
        self.uplink.briefing().borrow().clone()
    }

    pub fn manager(&self) -> Option<Manager> {
        self.manager.borrow().clone()
    }

    /// Whether the cluster has no other node.
    pub fn is_alone(&self) -> bool {
        self.manager().is_some_and(|manager| manager.watch().borrow().node_count() == 1)
    }

    pub fn show_standing(&self) {
        let (briefing, site) = (self.briefing(), &self.site);
        let member = muster_api::Member {
            id: self.id,
            description: site.description.borrow().clone(),
            role: briefing.as_ref().map_or(self.keyring.certified().subject.role, |it| it.role),
            connected: *self.uplink.sessions().borrow() > 0,
            manager: self.manager(),
            managers: briefing.map_or_else(
                || site.record.borrow().managers.values().copied().collect(),
                |briefing| briefing.addresses(),
            ),
            peers: self.client.clone(),
        };
        site.front.standing.send_replace(Standing::Member(Arc::new(member)));
    }

    pub async fn keep_standing(self: Arc<Self>) -> Result<(), Fault> {
        let (mut briefing, mut sessions) = (self.uplink.briefing(), self.uplink.sessions());
        let (mut manager, mut own) = (self.manager.subscribe(), self.site.description.subscribe());
        loop {
            self.show_standing();
            tokio::select! {
                () = changed(&mut briefing) => {}
                () = changed(&mut sessions) => {}
                () = changed(&mut manager) => {}
                () = changed(&mut own) => {}
            }
        }
    }

    pub fn backend(&self) -> Backend {
        Backend::of(&self.site.front.api(&self.agent))
    }

    pub async fn keep_house(self: Arc<Self>) -> Result<(), Fault> {
        let ask = |images: Vec<_>| {
            let node = self.backend();
            async move {
                let needs = muster_api::image_needs(&node, &images).await;
                needs.inspect_err(|error| tracing::warn!("no image is removed: {error}")).ok()
            }
        };
        let Err(fault) = self.agent.keep_house(ask).await;
        Err(Fault::passing(fault))
    }

    pub async fn keep_history(self: Arc<Self>) -> Result<(), Fault> {
        let Err(fault) = self.agent.keep_history().await;
        Err(Fault::passing(fault))
    }

    pub async fn keep_description(self: Arc<Self>) -> Result<(), Fault> {
        loop {
            let reequipped = self.agent.equipment_changed();
            let site = self.site.clone();
            let look = move || -> Result<_, Failure> {
                let record = site.record.borrow().clone();
                describe(&site.settings, &record, site.bound)
            };
            let new = self.agent.equip(blocking(look).await.map_err(Fault::passing)?);
            self.site
                .description
                .send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
            _ = timeout(DESCRIPTION_PERIOD, reequipped).await;
        }
    }
}
