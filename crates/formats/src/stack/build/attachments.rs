//! The networks that a service is on, and how its tasks resolve names.

use std::{cmp::Reverse, collections::BTreeMap};

use muster_model::{
    name::NetworkName,
    spec::{Attachment, HostAddress, NetworkMode, ResolverSpec},
};

use super::{Builder, networks::DEFAULT};
use crate::{report::problem, tree::Node};

impl<'a> Builder<'a> {
    pub(super) fn network_mode(&self, key: &str, service: &'a Node) -> NetworkMode {
        let mut listed: Vec<_> = service.entries("networks").collect();
        listed.sort_by_key(|(_, node)| Reverse(node.int("priority").unwrap_or(0)));
        let mut mode = match service.filled("network_mode") {
            Some((node, text)) => {
                if !listed.is_empty() {
                    self.report
                        .defer(&node.key, "`network_mode` and `networks` exclude each other");
                    self.attach(key, &listed);
                }
                self.named_mode(node, text)
            }
            None if listed.is_empty() => self.attach(key, &[(DEFAULT, service)]),
            None => self.attach(key, &listed),
        };
        match &mut mode {
            NetworkMode::Attached(attachments) if !attachments.is_empty() => {
                let first = &mut attachments[0].mac_address;
                *first = first.or(self.mac_address(service));
            }
            _ => self.none_has_effect(service, &["mac_address"], "the service is on no network"),
        }
        mode
    }

    fn named_mode(&self, node: &Node, name: &str) -> NetworkMode {
        if self.refuse_sharing("network_mode", node) {
            return NetworkMode::None;
        }
        // In capitals it would be the name of a network that does not exist.
        let name = &name.to_ascii_lowercase();
        if name == "host" {
            self.warn_of_power(node, "`network_mode: host`", "gives the task the host's network");
        }
        built_in(name).unwrap_or_else(|| {
            let network = self.report.parse::<NetworkName>(Some(node));
            NetworkMode::Attached(network.into_iter().map(Attachment::from).collect())
        })
    }

    /// A service that lists no network stands for its own attachment to the default one.
    fn attach(&self, service: &str, listed: &[(&'a str, &'a Node)]) -> NetworkMode {
        let mut attachments = Vec::new();
        for &(key, node) in listed {
            let Some(network) = self.network_name(key, node) else { continue };
            match built_in(network.as_str()) {
                None => attachments.extend(self.list("task.network", [node], |node| {
                    let mut aliases = node.strings("aliases");
                    aliases.retain(|alias| alias != service);
                    aliases.push(service.to_owned());
                    Some(Attachment {
                        network: network.clone(),
                        aliases,
                        address: self.report.parse_as(node.at("ipv4_address"), "an IPv4 address"),
                        interface: node.string("interface_name"),
                        mac_address: self.mac_address(node),
                        gateway_priority: self.report.number(node.at("gw_priority")).unwrap_or(0),
                    })
                })),
                Some(mode) => {
                    let settings =
                        ["aliases", "ipv4_address", "interface_name", "gw_priority", "mac_address"];
                    self.none_has_effect(node, &settings, "that network has no names or addresses");
                    if listed.len() == 1 {
                        return mode;
                    }
                    if !matches!(mode, NetworkMode::Attached(_)) {
                        let message = format!("network {network} cannot be combined with another");
                        self.report.defer(&node.key, message);
                    }
                }
            }
        }
        NetworkMode::Attached(attachments)
    }

    fn mac_address(&self, owner: &Node) -> Option<[u8; 6]> {
        let (node, text) = owner.filled("mac_address")?;
        let bytes = text.split([':', '-']).map(|byte| u8::from_str_radix(byte, 16).ok());
        let address = bytes.collect::<Option<Vec<u8>>>().and_then(|bytes| bytes.try_into().ok());
        if address.is_none() {
            let message = format!("{text:?} is not a MAC address: write it like 02:42:ac:11:00:02");
            self.report.reject(node, message);
        }
        address
    }

    pub(super) fn resolver(&self, node: &Node) -> ResolverSpec {
        let mut extra_hosts = BTreeMap::<_, Vec<_>>::new();
        for (host, address) in
            node.texts("extra_hosts").filter_map(|(node, text)| self.host(node, text))
        {
            extra_hosts.entry(host).or_default().push(address);
        }
        let servers =
            node.items("dns").filter_map(|it| self.report.parse_as(Some(it), "an IP address"));
        ResolverSpec {
            servers: servers.collect(),
            search: node.texts("dns_search").map(|(_, domain)| domain.to_owned()).collect(),
            options: node.strings("dns_opt"),
            extra_hosts,
        }
    }

    fn host(&self, node: &Node, text: &str) -> Option<(String, HostAddress)> {
        let (host, address) = text.split_once(':').unwrap_or((text, ""));
        let address = match address.trim().trim_matches(['[', ']']) {
            "host-gateway" => Ok(HostAddress::Node),
            address => address.parse().map(HostAddress::Ip),
        };
        let problem = problem(format!("{text:?} is not a host name and an IP address"))
            .help("write it like db:10.0.0.5, or node:host-gateway");
        let address = address.map_err(|_| self.report.defer(&node.place, problem));
        Some((host.trim().to_owned(), address.ok()?))
    }
}

/// What Docker's own networks mean here. Its default bridge has a way out and no names.
pub(super) fn built_in(name: &str) -> Option<NetworkMode> {
    match name {
        "host" => Some(NetworkMode::Host),
        "none" => Some(NetworkMode::None),
        "bridge" | "default" => Some(NetworkMode::default()),
        _ => None,
    }
}
