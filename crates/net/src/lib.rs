//! A node's network: links, rules and names.
//!
//! Every task is joined to one router namespace, which is joined to the host by one link
//! and to other nodes' routers by VXLAN.
//! [`wanted()`] says what the router should do, and [`NodeNetwork`] makes it so.
//!
//! Invariant: whatever tasks depend on lives in the kernel or in a helper process, so it works
//! on while no [`NodeNetwork`] is open.

mod alarm;
mod attach;
pub mod checkup;
mod dns;
mod error;
mod etc;
mod firewall;
mod forwarding;
mod helper;
mod kernel;
mod node;
mod overlay;
pub mod probe;
mod router;
mod rules;
mod site;
mod task;
#[cfg(test)]
mod tests;
mod tunnel;
mod wanted;

pub use self::{
    alarm::Alarm,
    attach::connect_in,
    dns::dns_helper_main,
    error::NetError,
    firewall::firewall_advice,
    node::{HelperCommand, NetConfig, NodeNetwork, tear_down},
    router::host_routes,
    task::TaskNetwork,
    tunnel::{public_key, tunnel_helper_main},
    wanted::{Wanted, wanted},
};

/// What a daemon finds of an earlier release's, or writes for a helper that may be of one.
pub fn list_payloads(census: &mut impl muster_wire::Census) {
    census.payload::<site::Block>("the router's block");
    census.payload::<rules::Record>("the rules in force");
    census.payload::<dns::Zone>("the resolver's zone");
    tunnel::list_payloads(census);
}
