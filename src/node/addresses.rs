//! Where a node listens, and where it tells the others to reach it.
//!
//! Invariant: without `--listen`, a node that has never joined another opens no port but on loopback.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket},
};

use super::{failed, values::DEFAULT_PORT};
use crate::cli::Failure;

/// Where a lone node listens until it is told otherwise.
pub const LOOPBACK: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), DEFAULT_PORT);

/// For documentation, so only a default route leads there. Nothing is sent to it.
const ELSEWHERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 9);

/// Every address of the family that `manager` has.
pub fn everywhere(manager: SocketAddr) -> SocketAddr {
    let any: IpAddr =
        if manager.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    SocketAddr::new(any, DEFAULT_PORT)
}

/// With no address it listens on loopback, at any port if another node has the usual one.
pub fn bind(listen: Option<SocketAddr>) -> Result<TcpListener, Failure> {
    let bound = match listen {
        Some(address) => TcpListener::bind(address),
        None => TcpListener::bind(LOOPBACK).or_else(|_| TcpListener::bind((LOOPBACK.ip(), 0))),
    };
    let bound = bound.and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    bound.map_err(|cause| {
        let advice = match cause.kind() {
            io::ErrorKind::AddrInUse => "Stop what listens there, or give another --listen.",
            _ => "Give an address of this machine as --listen.",
        };
        failed(format!("cannot listen on {}: {cause}\n{advice}", listen.unwrap_or(LOOPBACK)))
    })
}

/// `route` gives this machine's address on the way to a peer.
pub fn advertised(
    given: Option<SocketAddr>,
    bound: SocketAddr,
    managers: &[SocketAddr],
    route: impl Fn(SocketAddr) -> Option<IpAddr>,
    own: impl FnOnce() -> Option<IpAddr>,
) -> Option<SocketAddr> {
    let definite = Some(bound).filter(|bound| !bound.ip().is_unspecified());
    given.or(definite).or_else(|| {
        // Loopback will do only if that is where all the managers are.
        let routes = managers.iter().copied().filter_map(&route);
        let ip =
            routes.min_by_key(IpAddr::is_loopback).or_else(|| route(ELSEWHERE)).or_else(own)?;
        Some(SocketAddr::new(ip, bound.port()))
    })
}

/// Asks the routing table. Connecting a datagram socket sends nothing.
pub fn route_to(peer: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind((everywhere(peer).ip(), 0)).ok()?;
    socket.connect(peer).and_then(|()| socket.local_addr()).ok().map(|local| local.ip())
}

/// This machine's address in the first subnet that it routes to.
pub fn first_own() -> Option<IpAddr> {
    let routes = muster_net::host_routes().ok()?;
    // The link to the node's own router is among them.
    let shared = routes.iter().filter(|subnet| !subnet.addr().is_link_local());
    let peers = shared.filter_map(|subnet| subnet.hosts().next());
    peers.filter_map(|peer| route_to((peer, DEFAULT_PORT).into())).find(|ip| !ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advertised_address_is_the_given_one_the_definite_one_or_that_of_a_route() {
        let at = |text: &str| text.parse::<SocketAddr>().ok();
        let route = |peer: SocketAddr| match peer.ip() {
            ip if ip.is_loopback() => Some(ip),
            _ => (Some(peer) == at("10.0.0.1:1")).then_some([10, 0, 0, 2].into()),
        };
        for (given, bound, managers, expected) in [
            ("10.0.0.9:9", "10.0.0.8:8", ["10.0.0.1:1", ""], "10.0.0.9:9"),
            ("", "10.0.0.8:8", ["10.0.0.1:1", ""], "10.0.0.8:8"),
            ("", "0.0.0.0:8", ["10.9.9.9:1", "10.0.0.1:1"], "10.0.0.2:8"),
            ("", "0.0.0.0:8", ["127.0.0.1:1", "10.0.0.1:1"], "10.0.0.2:8"),
            ("", "0.0.0.0:8", ["127.0.0.1:1", ""], "127.0.0.1:8"),
            ("", "0.0.0.0:8", ["", ""], "10.0.0.3:8"),
        ] {
            let managers: Vec<_> = managers.into_iter().filter_map(at).collect();
            let own = || Some([10, 0, 0, 3].into());
            assert_eq!(
                advertised(at(given), at(bound).unwrap(), &managers, route, own),
                at(expected)
            );
        }
    }

    #[test]
    fn lone_nodes_share_a_machine_and_a_port_that_was_asked_for_is_not_given_up() {
        let [first, second] = [(); 2].map(|()| bind(None).unwrap());
        let taken = second.local_addr().unwrap();
        assert!(taken.ip().is_loopback() && taken != first.local_addr().unwrap());
        let failure = bind(Some(taken)).unwrap_err().to_string();
        assert!(failure.contains(&taken.to_string()) && failure.contains("--listen"), "{failure}");
    }
}
