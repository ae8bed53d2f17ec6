//! Checks of subnets, attachments, published ports and name resolution.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use ipnet::Ipv4Net;

use super::{Check, Problem};
use crate::{
    limits::{ADDRESSES_PER_PORT_MAX, NETWORKS_PER_SERVICE_MAX, PORTS_PER_SERVICE_MAX},
    network::{NetworkSpec, Subnet, overlap, special_overlap},
    refusal::ObjectKind,
    spec::{Mode, PortSpec, Protocol, PublishMode, ResolverSpec, ServiceSpec},
    task::host_ips_overlap,
};

/// The smallest subnet with room for a gateway and a task.
const PREFIX_MAX: u8 = 30;

/// The kernel's `IFNAMSIZ`, less the closing NUL.
const INTERFACE_BYTES_MAX: usize = 15;

pub(super) fn check(check: &mut Check, spec: &NetworkSpec) {
    check.labels("labels", &spec.labels);
    check.labels("options", &spec.options);
    if let Some(driver) = &spec.driver {
        check.at("driver").word("the driver", driver);
    }
    for (index, this) in spec.subnets.iter().enumerate() {
        subnet(check.at_index("subnets", index), this);
        if let Some(other) = spec.subnets[..index].iter().find(|it| overlap(it.cidr, this.cidr)) {
            check.fail(format!("its subnets {} and {} overlap", other.cidr, this.cidr));
        }
    }
}

fn subnet(check: &mut Check, subnet: &Subnet) {
    let cidr = subnet.cidr;
    if cidr.prefix_len() > PREFIX_MAX {
        return check.fail(format!("subnet {cidr} is too small; use /{PREFIX_MAX} or larger"));
    }
    if cidr != cidr.trunc() {
        check.fail(format!("{cidr} is not the start of a subnet; write {}", cidr.trunc()));
    }
    if let Some(clash) = special_overlap(cidr) {
        check.fail(format!("subnet {clash}"));
    }
    let gateway = subnet.gateway();
    if gateway <= cidr.network() || gateway >= cidr.broadcast() {
        check.fail(format!("the gateway {gateway} is not a usable address of {cidr}"));
    }
    if let Some(range) = subnet.range.filter(|range| !cidr.contains(range)) {
        check.fail(format!("the range {range} is not within {cidr}"));
    }
    for ip in subnet.reserved.iter().filter(|ip| !cidr.contains(*ip)) {
        check.fail(format!("the reserved address {ip} is not within {cidr}"));
    }
}

pub(super) fn between_networks(networks: &[NetworkSpec]) -> Vec<Problem> {
    // By first address. No two of them overlap.
    let mut taken = BTreeMap::<Ipv4Addr, (Ipv4Net, &NetworkSpec)>::new();
    let mut problems = Vec::new();
    for spec in networks {
        let mut check = Check::new(ObjectKind::Network, spec.name.as_str());
        for (index, Subnet { cidr, .. }) in spec.subnets.iter().enumerate() {
            let nearest = taken.range(..=cidr.broadcast()).next_back().map(|(_, it)| *it);
            match nearest.filter(|(other, _)| overlap(*other, *cidr)) {
                None => _ = taken.insert(cidr.network(), (*cidr, spec)),
                // The network's own check tells of that.
                Some((_, owner)) if std::ptr::eq(owner, spec) => {}
                Some((other, owner)) => check.at_index("subnets", index).fail(format!(
                    "subnet {cidr} overlaps {other} of network {}; choose another",
                    owner.name
                )),
            }
        }
        problems.extend(check.problems);
    }
    problems
}

pub(super) fn check_service(check: &mut Check, spec: &ServiceSpec) {
    attachments(check, spec);
    resolver(check, &spec.task.resolver);
    let ports = &spec.endpoint.ports;
    if ports.len() > PORTS_PER_SERVICE_MAX {
        let message = format!("it publishes more than {PORTS_PER_SERVICE_MAX} ports");
        return check.at("endpoint.ports").fail(message);
    }
    let mut taken = BTreeMap::<_, Vec<_>>::new();
    for (index, port) in ports.iter().enumerate() {
        check.at_index("endpoint.ports", index);
        let choice = port.published.is_none_or(|it| it.first > 0 && it.first <= it.last);
        check.require(port.target > 0 && choice, "ports are from 1 to 65535, and a range rises");
        port.name.iter().chain(&port.app_protocol).for_each(|it| check.line("the port's name", it));
        if let Some(key @ (protocol, number)) = fixed(port) {
            let earlier: &mut Vec<Option<IpAddr>> = taken.entry(key).or_default();
            if earlier.iter().any(|ip| host_ips_overlap(*ip, port.host_ip)) {
                check.fail(format!("port {number}/{protocol} is published twice; keep one"));
            } else if earlier.len() == ADDRESSES_PER_PORT_MAX {
                return check.fail(format!(
                    "port {number}/{protocol} is published on over {ADDRESSES_PER_PORT_MAX} addresses"
                ));
            } else {
                earlier.push(port.host_ip);
            }
        }
    }
}

fn fixed(port: &PortSpec) -> Option<(Protocol, u16)> {
    port.published.filter(|it| it.first == it.last).map(|it| (port.protocol, it.first))
}

/// Two services may share a port only if both publish it in host mode.
pub(super) fn between_services(services: &[ServiceSpec]) -> Vec<Problem> {
    let mut taken = BTreeMap::<_, Vec<(&ServiceSpec, &PortSpec)>>::new();
    let mut problems = Vec::new();
    for spec in services {
        let mut check = Check::new(ObjectKind::Service, spec.name.as_str());
        for (index, port) in spec.endpoint.ports.iter().enumerate() {
            let Some(key @ (protocol, number)) = fixed(port) else { continue };
            let earlier = taken.entry(key).or_default();
            let rival = earlier.iter().find(|(owner, other)| {
                owner.name != spec.name
                    && host_ips_overlap(other.host_ip, port.host_ip)
                    && [other.mode, port.mode].contains(&PublishMode::Ingress)
            });
            match rival {
                Some((owner, _)) => check.at_index("endpoint.ports", index).fail(format!(
                    "service {} publishes port {number}/{protocol} too; choose another port",
                    owner.name
                )),
                None if earlier.len() < ADDRESSES_PER_PORT_MAX => earlier.push((spec, port)),
                // The leader still finds a rival of this one, in its index.
                None => {}
            }
        }
        problems.extend(check.problems);
    }
    problems
}

fn attachments(check: &mut Check, spec: &ServiceSpec) {
    let attachments = spec.task.network.attachments();
    if attachments.len() > NETWORKS_PER_SERVICE_MAX {
        let message = format!("it is on more than {NETWORKS_PER_SERVICE_MAX} networks");
        return check.at("task.network").fail(message);
    }
    let single = !matches!(
        spec.mode,
        Mode::Replicated { replicas: 2.. }
            | Mode::ReplicatedJob { completions: 2.., concurrency: 2.. }
    );
    let (mut networks, mut interfaces) = (BTreeSet::new(), BTreeSet::new());
    for (index, attachment) in attachments.iter().enumerate() {
        check.at_index("task.network", index);
        if !networks.insert(attachment.network.as_str().to_ascii_lowercase()) {
            check.fail(format!("network {} is listed twice; keep one", attachment.network));
        }
        attachment.aliases.iter().for_each(|alias| check.host("the alias", alias));
        if let Some(ip) = attachment.address.filter(|_| !single) {
            check.fail(format!("only one task can have the address {ip}; drop it, or run one"));
        }
        let interface = attachment.interface.clone().unwrap_or_else(|| format!("eth{index}"));
        if !is_interface_name(&interface) {
            check.fail(format!(
                "{interface:?} cannot name an interface: use 1 to {INTERFACE_BYTES_MAX} letters, \
                 digits, `-`, `_` or `.`, other than `lo`"
            ));
        } else if !interfaces.insert(interface.clone()) {
            check.fail(format!("two networks have the interface {interface}; rename one"));
        }
        let unicast = attachment.mac_address.is_none_or(|mac| mac[0] & 1 == 0 && mac != [0; 6]);
        check.require(unicast, "the MAC address is zero or multicast; start it with 02");
    }
}

fn is_interface_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        && name.len() <= INTERFACE_BYTES_MAX
        && !["lo", "all", "default"].contains(&name)
}

fn resolver(check: &mut Check, resolver: &ResolverSpec) {
    for (index, domain) in resolver.search.iter().enumerate() {
        check.at_index("task.resolver.search", index).host("the search domain", domain);
    }
    for (index, option) in resolver.options.iter().enumerate() {
        check.at_index("task.resolver.options", index).line("the resolver option", option);
    }
    // One entry may give several names, as a line of /etc/hosts does.
    for names in resolver.extra_hosts.keys() {
        check.at_key("task.resolver.extra_hosts", names);
        names.split(' ').for_each(|name| check.host("the extra host", name));
    }
}
