//! Stores networks.
//!
//! Invariant: no two networks overlap, and what a task's interface was made from
//! does not change under it.

use std::{net::Ipv4Addr, sync::Arc};

use muster_model::{
    change::Change,
    command::{Action, Effect, ObjectRef, Outcome},
    id::NetworkId,
    name::NetworkName,
    network::{Address, Network, NetworkSpec, Subnet, overlap, way_out},
    refusal::{ObjectKind, Refusal},
    service::Service,
};

use super::name_taken;
use crate::{Pass, subnets};

/// What the cluster's own network is called where it shows. It takes no name from users.
const EGRESS_NAME: &str = "muster-egress";

impl Pass<'_> {
    pub(super) fn put_network(
        &mut self,
        spec: NetworkSpec,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        let Some(old) = self.state.network_named(spec.name.as_str()).cloned() else {
            return self.add_network(spec, Action::Create, out);
        };
        let changed = disruptive_change(&old, &spec);
        let own = old.spec.stack == spec.stack && old.spec.name == spec.name;
        let shares = changed.is_none() && subnets_of(&old, &spec) == old.subnets;
        if old.spec == spec || (!own && shares) {
            out.effects.push(effect(Action::Unchanged, &old));
            return Ok(());
        }
        match changed {
            _ if !own => {
                Err(name_taken(ObjectKind::Network, old.spec.name.as_str(), &old.spec.stack))
            }
            None => self.amend_network(&old, spec, Action::Update, out),
            Some(setting) if self.state.members(old.id).next().is_some() => {
                Err(Refusal::NetworkChanged { network: spec.name, setting })
            }
            Some(_) => {
                self.emit(Change::RetireNetwork(old.id));
                self.add_network(spec, Action::Update, out)
            }
        }
    }

    /// A removed network of the same name and make is brought back, since its tasks may
    /// still hold its subnets.
    fn add_network(
        &mut self,
        spec: NetworkSpec,
        action: Action,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        self.delete_retired();
        let mut retired =
            self.state.retired_networks().iter().filter_map(|id| self.state.network(*id));
        let same = retired
            .find(|old| old.spec.name == spec.name && disruptive_change(old, &spec).is_none());
        let network = match same {
            Some(network) => Network::clone(network),
            None => self.new_network(&spec, false)?,
        };
        self.amend_network(&network, spec, action, out)
    }

    fn new_network(&mut self, spec: &NetworkSpec, egress_only: bool) -> Result<Network, Refusal> {
        let mut subnets = spec.subnets.clone();
        if subnets.is_empty() {
            let picked = subnets::pick(&self.state, 0);
            subnets.push(picked.ok_or_else(|| Refusal::NoSubnetLeft(spec.name.clone()))?.into());
        }
        let id = NetworkId::from_bits(self.random_bits());
        Ok(Network { id, spec: spec.clone(), subnets, egress_only, created: self.now })
    }

    fn amend_network(
        &mut self,
        old: &Network,
        spec: NetworkSpec,
        action: Action,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        for &Subnet { cidr: subnet, .. } in &spec.subnets {
            let others = self.state.all_networks().filter(|other| other.id != old.id);
            let mut held =
                others.flat_map(|other| other.subnets.iter().map(move |it| (other, it.cidr)));
            if self.state.networks_overlap(subnet)
                && let Some((other, taken)) = held.find(|(_, taken)| overlap(*taken, subnet))
            {
                let leaving = self.state.retired_networks().contains(&other.id);
                let (network, holder) = (spec.name.clone(), other.spec.name.clone());
                return Err(Refusal::SubnetOverlap { network, subnet, holder, taken, leaving });
            }
            let mut routes = self.state.nodes().flat_map(|node| node.host_routes());
            if let Some(route) = routes.find(|it| overlap(*it, subnet)) {
                out.warnings.push(format!(
                    "network {}: subnet {subnet} overlaps {route}, which a node routes already; \
                     tasks will not reach the machines there",
                    spec.name
                ));
            }
        }
        let network = Network { subnets: subnets_of(old, &spec), spec, ..old.clone() };
        out.effects.push(effect(action, &network));
        self.emit(Change::PutNetwork(Arc::new(network)));
        Ok(())
    }

    /// The cluster's own network, made when it is first needed.
    pub(super) fn egress_network(&mut self) -> Result<NetworkId, Refusal> {
        if let Some(network) = self.state.egress_network() {
            return Ok(network);
        }
        let name = EGRESS_NAME.parse::<NetworkName>();
        let name = name.map_err(|_| Refusal::not_found(ObjectKind::Network, EGRESS_NAME, []))?;
        let network = Arc::new(self.new_network(&name.into(), true)?);
        self.emit(Change::PutNetwork(network.clone()));
        Ok(network.id)
    }

    /// A warning, if the service is on an encrypted network and its ports lead to a plain one.
    pub(super) fn plain_entrance(&self, service: &Service) -> Option<String> {
        let attachments = service.spec.task.network.attachments();
        let networks = attachments.iter().map(|it| self.state.network_named(it.network.as_str()));
        let networks: Vec<_> = networks.collect::<Option<_>>()?;
        let places: Vec<_> = networks
            .iter()
            .map(|it| Address { network: it.id, ip: Ipv4Addr::UNSPECIFIED })
            .collect();
        let is_internal = |id| self.state.network(id).is_some_and(|it| it.spec.internal);
        let entrance = &networks.get(way_out(attachments, &places, is_internal).unwrap_or(0))?.spec;
        let encrypted = networks.iter().map(|it| &it.spec).filter(|it| it.is_encrypted());
        let safe = encrypted.min_by_key(|it| it.internal)?;
        let remedy = match safe.internal {
            true => String::new(),
            false => format!(", or give {} the highest gw_priority", safe.name),
        };
        (!service.ports.is_empty() && !entrance.is_encrypted()).then(|| {
            format!(
                "service {}: traffic to its published ports crosses between nodes on network {}, \
                 unencrypted; encrypt that network{remedy}",
                service.spec.name, entrance.name
            )
        })
    }
}

/// A spec that names no subnet keeps those that the network has.
fn subnets_of(old: &Network, spec: &NetworkSpec) -> Vec<Subnet> {
    if spec.subnets.is_empty() { old.subnets.clone() } else { spec.subnets.clone() }
}

/// The setting, if any, whose change running tasks could not follow. Subnets may be added.
fn disruptive_change(old: &Network, spec: &NetworkSpec) -> Option<&'static str> {
    let new = subnets_of(old, spec);
    let kept =
        |old: &Subnet| new.iter().any(|it| it.cidr == old.cidr && it.gateway() == old.gateway());
    let settings = [
        ("driver", old.spec.driver == spec.driver),
        ("driver_opts", old.spec.options == spec.options),
        ("`internal` setting", old.spec.internal == spec.internal),
        ("subnets and gateways", old.subnets.iter().all(kept)),
    ];
    settings.into_iter().find(|(_, same)| !same).map(|(setting, _)| setting)
}

pub(super) fn effect(action: Action, network: &Network) -> Effect {
    Effect {
        action,
        object: ObjectRef::Network { id: network.id, name: network.spec.name.clone() },
    }
}
