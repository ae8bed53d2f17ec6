//! Joins test hosts on one Ethernet segment.
//!
//! Invariant: the bridge lives in a host of its own, so the segment reaches nothing else.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::Host;

/// A handle to a bridge for 198.18.0.0/16, which is set aside for testing networks.
#[derive(Clone)]
pub struct Switch {
    pub(crate) host: Host,
    next_port: Arc<AtomicU16>,
    next_address: Arc<AtomicU16>,
}

/// The cable between a host's `eth0` and a switch.
pub struct Cable {
    switch: Host,
    port: String,
}

impl Switch {
    pub fn new() -> Self {
        let host = Host::new("switch");
        host.sh("ip link add bridge0 up type bridge");
        Self { host, next_port: Arc::default(), next_address: Arc::new(AtomicU16::new(1)) }
    }

    /// Gives `host` an `eth0` on this switch, with no default route, and returns its address.
    pub fn connect(&self, host: &Host) -> Ipv4Addr {
        let address = self.new_address();
        self.plug(host, address);
        address
    }

    /// One that no host has had.
    pub fn new_address(&self) -> Ipv4Addr {
        let [high, low] = self.next_address.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        Ipv4Addr::new(198, 18, high, low)
    }

    /// Gives `host` an `eth0` with `address`.
    pub fn plug(&self, host: &Host, address: Ipv4Addr) -> Cable {
        let port = format!("h{}", self.next_port.fetch_add(1, Ordering::Relaxed));
        // `ip` looks the peer's pid up among the machine's, so it enters the network alone.
        let add = format!("ip link add {port} type veth peer name eth0 netns {}", host.pid());
        let mut command = crate::shell(&format!("{add}; ip link set {port} master bridge0 up"));
        command.env("PATH", crate::requirements::search_path());
        let status = self.host.in_network(|| command.status()).unwrap();
        assert!(status.success(), "cannot connect test host {}", host.name());
        host.set_address(address);
        Cable { switch: self.host.clone(), port }
    }
}

impl Default for Switch {
    fn default() -> Self {
        Self::new()
    }
}

impl Cable {
    /// Loses every frame in both directions. The host's link stays up, so nothing tells it.
    pub fn cut(&self) {
        self.switch.sh(&format!("ip link set {} nomaster", self.port));
    }

    pub fn mend(&self) {
        self.switch.sh(&format!("ip link set {} master bridge0", self.port));
    }

    /// Gives both its ends a queueing discipline, in the words of `tc`.
    pub(crate) fn set_queue(&self, host: &Host, queue: &str) {
        for (end, link) in [(&self.switch, self.port.as_str()), (host, "eth0")] {
            end.sh(&format!("tc qdisc replace dev {link} root {queue}"));
        }
    }
}

impl Host {
    /// Makes `address` the only one of `eth0`. The hardware address follows from it, so what
    /// neighbours remember stays true when another host takes the address over.
    pub(crate) fn set_address(&self, address: Ipv4Addr) {
        let [.., high, low] = address.octets();
        self.sh(&format!(
            "ip -4 address flush dev eth0; ip address add {address}/16 dev eth0
             ip link set eth0 address 02:00:00:01:{high:02x}:{low:02x} up"
        ));
    }

    /// Loses what this host sends to `peer`, and not what comes from there. The frames go to a
    /// hardware address that nobody has, which needs no rule in the host's firewall.
    pub(crate) fn lose_packets_to(&self, peer: Ipv4Addr) {
        self.sh(&format!(
            "ip neigh replace {peer} dev eth0 lladdr 02:00:00:00:00:00 nud permanent"
        ));
    }

    pub(crate) fn lose_no_packets(&self) {
        self.sh("ip neigh flush dev eth0 nud permanent");
    }
}
