//! Joins test hosts on one Ethernet segment.
//!
//! Invariant: the bridge lives in a host of its own, so the segment reaches nothing else.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::Host;

/// A bridge for 198.18.0.0/16, which is set aside for testing networks.
pub struct Switch {
    host: Host,
    next_port: AtomicU16,
}

impl Switch {
    pub fn new() -> Self {
        let host = Host::new("switch");
        host.sh("ip link add bridge0 up type bridge");
        Self { host, next_port: AtomicU16::new(1) }
    }

    /// Gives `host` an `eth0` on this switch, with no default route, and returns its address.
    pub fn connect(&self, host: &Host) -> Ipv4Addr {
        let port = self.next_port.fetch_add(1, Ordering::Relaxed);
        let [high, low] = port.to_be_bytes();
        let address = Ipv4Addr::new(198, 18, high, low);
        // `ip` looks the peer's pid up among the machine's, so it enters the network alone.
        let add = format!("ip link add h{port} type veth peer name eth0 netns {}", host.pid());
        let mut command = crate::shell(&format!("{add}; ip link set h{port} master bridge0 up"));
        command.env("PATH", crate::requirements::search_path());
        let status = self.host.in_network(|| command.status()).unwrap();
        assert!(status.success(), "cannot connect test host {}", host.name());
        host.sh(&format!("ip address add {address}/16 dev eth0; ip link set eth0 up"));
        address
    }
}

impl Default for Switch {
    fn default() -> Self {
        Self::new()
    }
}
