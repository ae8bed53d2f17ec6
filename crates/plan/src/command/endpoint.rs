//! A service's networks and addresses, and its conflicts with other services.
//!
//! Invariant: a service stays on a network, with its names and address, until its
//! last task there has ended. An update that fails leaves the old tasks reachable.

use std::{collections::BTreeSet, net::Ipv4Addr, sync::Arc};

use muster_model::{
    network::Address,
    refusal::Refusal,
    service::{Aliases, Service},
    spec::{EndpointMode, ServiceSpec},
    state::Holder,
    validate::dependency_cycle,
};

use super::is_in_use;
use crate::{
    Pass,
    addresses::{holding_service, is_usable},
    ports::{self, PortSet},
};

/// What the specs of one command fix, and picks must therefore avoid.
#[derive(Default)]
pub struct Reserved {
    pub ports: PortSet,
    addresses: BTreeSet<Ipv4Addr>,
}

impl Reserved {
    pub fn by<'a>(specs: impl IntoIterator<Item = &'a ServiceSpec>) -> Self {
        let mut reserved = Self::default();
        for spec in specs {
            reserved.ports.extend(ports::fixed(spec));
            let attachments = spec.task.network.attachments().iter();
            reserved.addresses.extend(attachments.filter_map(|attachment| attachment.address));
        }
        reserved
    }
}

impl Pass<'_> {
    /// The networks of the revisions in use, with the aliases that the current one
    /// gives, if it does.
    pub(crate) fn networks_of(&self, service: &Service) -> Aliases {
        let others = (self.state.revisions(service.id))
            .filter(|revision| is_in_use(&self.state, service, revision.number));
        let revisions = others.chain(self.state.revision(service.id, service.revision));
        let attachments = revisions.flat_map(|revision| {
            revision.spec.task.network.attachments().iter().filter_map(|attachment| {
                let network = revision.bindings.networks.get(&attachment.network)?;
                Some((*network, attachment.aliases.clone()))
            })
        });
        Aliases::new(attachments.collect())
    }

    /// Brings the service's `networks` and `addresses` up to date.
    pub(crate) fn join_networks(
        &mut self,
        service: &mut Service,
        reserved: &Reserved,
    ) -> Result<(), Refusal> {
        service.networks = self.networks_of(service);
        let balanced = service.spec.endpoint.mode == EndpointMode::Vip;
        let mut addresses = Vec::new();
        for &network in service.networks.keys().filter(|_| balanced) {
            let avoid = &reserved.addresses;
            let held = service.addresses.iter().find(|it| it.network == network).map(|it| it.ip);
            let ip = (held.filter(|ip| !avoid.contains(ip)))
                .or_else(|| self.free_address(network, avoid))
                .or_else(|| self.resting_address(network, avoid));
            match (ip, self.state.network(network)) {
                (Some(ip), _) => addresses.push(Address { network, ip }),
                (None, Some(full)) => {
                    let (service, network) = (service.spec.name.clone(), full.spec.name.clone());
                    return Err(Refusal::NetworkFull { service, network });
                }
                (None, None) => {}
            }
        }
        let freed = service.addresses.iter().filter(|address| !addresses.contains(address));
        self.rest_addresses(freed.map(|address| address.ip).collect());
        service.addresses = addresses;
        Ok(())
    }

    /// Refuses stored services that contest a port or an address, or that wait for themselves.
    pub(super) fn check_conflicts(&self, services: &[Arc<Service>]) -> Result<(), Refusal> {
        for service in services {
            ports::check(&self.state, service)?;
            self.check_fixed_addresses(service)?;
        }
        let roots = services.iter().map(|service| &*service.spec);
        let cycle =
            dependency_cycle(roots, |it| Some(&*self.state.service_named(it.as_str())?.spec));
        cycle.map_or(Ok(()), |cycle| Err(Refusal::DependencyCycle(cycle)))
    }

    fn check_fixed_addresses(&self, service: &Service) -> Result<(), Refusal> {
        let (state, name) = (&self.state, || service.spec.name.clone());
        for attachment in service.spec.task.network.attachments() {
            let network = state.network_named(attachment.network.as_str());
            let Some((ip, network)) = attachment.address.zip(network) else { continue };
            if !network.subnets.iter().any(|subnet| is_usable(subnet, ip)) {
                let network = network.spec.name.clone();
                return Err(Refusal::AddressOutside { service: name(), network, ip });
            }
            // A task that is on its way out is only waited for.
            let staying = state.holders(ip, ip).filter(|holder| match holder {
                Holder::Service(_) => true,
                Holder::Task(task) => {
                    state.task(*task).is_some_and(|it| ports::is_staying(state, it))
                }
            });
            let mut holders =
                state.address_claims(ip).chain(staying.filter_map(|it| holding_service(state, it)));
            let rival = holders.find(|holder| *holder != service.id);
            if let Some(holder) = rival.and_then(|holder| state.service_name(holder)).cloned() {
                return Err(Refusal::AddressTaken { service: name(), ip, holder });
            }
        }
        Ok(())
    }
}
