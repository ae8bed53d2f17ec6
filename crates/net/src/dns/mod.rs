//! Names for tasks: a helper process that answers from a zone file, and the node's hold on it.

mod answer;
mod files;
mod helper;
mod resolv_conf;
mod server;
#[cfg(test)]
mod tests;
mod upstream;
mod zone;

use std::net::Ipv4Addr;

pub use self::server::dns_helper_main;
pub(crate) use self::{
    helper::{Helper, stop_helper},
    resolv_conf::ResolvConf,
    zone::Zone,
};

/// Where every task finds its resolver. Images written for Docker expect this address.
pub(crate) const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);

const PORT: u16 = 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Transport {
    Udp,
    Tcp,
}
