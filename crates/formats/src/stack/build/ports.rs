//! A service's published ports.

use std::net::{IpAddr, Ipv4Addr};

use muster_model::spec::{
    Balancing, EndpointMode, EndpointSpec, PortChoice, PortSpec, Protocol, PublishMode,
};

use super::Builder;
use crate::{stack::short::port_range, tree::Node};

impl<'a> Builder<'a> {
    pub(super) fn endpoint(&self, service: &'a Node) -> EndpointSpec {
        let modes = [("vip", EndpointMode::Vip), ("dnsrr", EndpointMode::Dnsrr)];
        let balancings = [
            ("round-robin", Balancing::RoundRobin),
            ("client-address", Balancing::ClientAddress),
            ("local", Balancing::Local),
        ];
        // Sorted, so that reordering the file changes nothing.
        let mut ports: Vec<_> = service.items("ports").collect();
        ports.sort_by_key(|port| {
            let numbers = (port.int("target"), port.text("protocol"), port.int("published"));
            // A range to pick from is text.
            (numbers, port.text("published"), port.text("host_ip"))
        });
        EndpointSpec {
            mode: self
                .report
                .choice(service.at("deploy.endpoint_mode"), &modes)
                .unwrap_or_default(),
            balancing: (self.report.choice(service.at("x-muster.balancing"), &balancings))
                .unwrap_or_default(),
            ports: self.list("endpoint.ports", ports, |port| self.port(port)),
        }
    }

    fn port(&self, node: &Node) -> Option<PortSpec> {
        let report = self.report;
        let protocols = [("tcp", Protocol::Tcp), ("udp", Protocol::Udp), ("sctp", Protocol::Sctp)];
        let modes = [("ingress", PublishMode::Ingress), ("host", PublishMode::Host)];
        let host_ip = report.parse_as::<IpAddr>(node.at("host_ip"), "an IP address");
        Some(PortSpec {
            published: node.get("published").and_then(|published| self.published(published)),
            protocol: report.choice(node.at("protocol"), &protocols).unwrap_or_default(),
            mode: report.choice(node.at("mode"), &modes).unwrap_or_default(),
            host_ip: host_ip.filter(|address| *address != Ipv4Addr::UNSPECIFIED),
            name: node.string("name"),
            app_protocol: node.string("app_protocol"),
            target: report.number(node.at("target"))?,
        })
    }

    /// Port 0, like none, lets the cluster pick.
    fn published(&self, node: &Node) -> Option<PortChoice> {
        let choice = match node.text("") {
            Some(text) => {
                let range = port_range(text).map_err(|it| self.report.reject(node, it)).ok()?;
                PortChoice { first: *range.start(), last: *range.end() }
            }
            None => PortChoice::fixed(self.report.number(Some(node))?),
        };
        (choice.last != 0).then_some(choice)
    }
}
