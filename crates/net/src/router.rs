//! The router's namespace, and its link to the host.
//!
//! Invariant: the namespace is pinned only once its settings are complete, and every step on the
//! link can be repeated, so a daemon may die at any point.

use std::{io, os::fd::AsFd, os::fd::OwnedFd};

use ipnet::Ipv4Net;
use netlink_packet_route::address::AddressScope;
use rustix::io::Errno;

use crate::{
    NetError,
    error::Context,
    kernel::{
        is,
        links::{Links, Pair, Route},
        namespace::{self, within},
    },
    site::{self, Block, ROUTER, Site, UPLINK},
    task::mac_of,
};

/// A new namespace copies the host's settings, so each that matters is written.
const SETTINGS: [(&str, &str); 7] = [
    ("ipv4/ip_forward", "1"),
    ("ipv4/conf/default/forwarding", "1"),
    // Strict: a packet's source must be the address that is routed to the link it came by.
    ("ipv4/conf/all/rp_filter", "1"),
    ("ipv4/conf/default/rp_filter", "1"),
    // Tasks reach the resolver, at a loopback address, over their links.
    ("ipv4/conf/default/route_localnet", "1"),
    ("ipv4/conf/all/send_redirects", "0"),
    // A refusal that is held back looks like a lost packet.
    ("ipv4/icmp_ratemask", "0"),
];

pub(crate) struct Router {
    pub site: Site,
    pub block: Block,
    pub namespace: OwnedFd,
    /// Whether an earlier daemon made it.
    pub adopted: bool,
}

impl Router {
    pub fn open(site: Site) -> Result<Self, NetError> {
        let pin = site.dir.join(ROUTER);
        let found = namespace::pinned(&pin).to("open the router's namespace")?;
        let adopted = found.is_some();
        let create = || {
            let namespace = namespace::enter_new()?;
            SETTINGS.iter().try_for_each(|(name, value)| namespace::set(name, value))?;
            namespace::disable_ipv6("default")?;
            Links::open()?.set_up("lo", None)?;
            namespace::pin(&pin)?;
            Ok(namespace)
        };
        let namespace = found.map_or_else(|| within(namespace::current()?, create), Ok);
        let namespace = match namespace {
            Err(error) if is(Errno::PERM, &error) => return Err(NetError::NotPermitted),
            namespace => namespace.to("make the router's namespace")?,
        };

        let block = match site::load(&site.dir.join(Block::FILE)).filter(|_| adopted) {
            Some(block) => block,
            None => {
                // A link of this name is left from a router that is gone, with addresses unknown.
                Links::open().and_then(|mut l| l.delete(&site.name)).to("remove a stale link")?;
                let block = site.choose_block(&host_routes()?)?;
                site::save(&site.dir.join(Block::FILE), &block)?;
                block
            }
        };
        Ok(Self { site, block, namespace, adopted })
    }

    /// Changes nothing where the link is whole.
    pub fn ensure_link(&self) -> Result<(), NetError> {
        match self.configure_link() {
            Err(error) if is(Errno::OPNOTSUPP, &error) => {
                Err(NetError::KernelLacks { feature: "veth" })
            }
            result => result.to(format_args!("set up the link {}", self.site.name)),
        }
    }

    fn configure_link(&self) -> io::Result<()> {
        let (name, block) = (&self.site.name, self.block);
        let mut host = Links::open()?;
        let mut router = within(&self.namespace, Links::open)?;
        if host.named(name)?.is_none() || router.named(UPLINK)?.is_none() {
            host.delete(name)?;
            router.delete(UPLINK)?;
            host.add_pair(&Pair {
                name,
                up: false,
                peer_name: UPLINK,
                peer_namespace: self.namespace.as_fd(),
                mac: mac_of(block.host()),
                mtu: None,
            })?;
        }

        let (near, far) = (host.get(name)?, router.get(UPLINK)?);
        if !far.up {
            let own_loopback = || namespace::set(format!("ipv4/conf/{UPLINK}/route_localnet"), "0");
            within(&self.namespace, own_loopback)?;
            router.set_up(UPLINK, None)?;
        }
        if !near.up {
            namespace::disable_ipv6(name)?;
            // The alias tells an operator, and another node on this host, whose link it is.
            host.set_up(name, self.site.dir.to_str().filter(|dir| dir.len() < 256))?;
            router.settle(far.index)?;
        }
        // `route_localnet` lets the host's connections to 127.0.0.1 be sent on to a task.
        for setting in ["forwarding", "route_localnet"] {
            namespace::ensure(format!("ipv4/conf/{name}/{setting}"), "1")?;
        }
        let address = Ipv4Net::new_assert(block.host(), block.0.prefix_len());
        host.ensure_address(near.index, address, AddressScope::Link)?;
        // With a wider scope, it is also the source of the router's ICMP errors to tasks.
        router.ensure_address(far.index, block.router().into(), AddressScope::Universe)?;
        router.set_route(&Route { link: far.index, via: Some(block.host()), ..Route::default() })
    }
}

/// What the host has routes to, for choosing subnets that hide none of it from tasks. Routes
/// wider than /8 are a way out, such as a VPN's, and are not listed.
pub fn host_routes() -> Result<Vec<Ipv4Net>, NetError> {
    let routes = Links::open().and_then(|mut links| links.destinations());
    let mut routes = routes.to("list the host's routes")?;
    routes.retain(|route| route.prefix_len() >= 8 && !route.addr().is_loopback());
    routes.sort();
    // Each of the host's addresses has a route of its own, which follows its subnet's here.
    routes.dedup_by(|route, wider| wider.contains(&*route));
    Ok(routes)
}
