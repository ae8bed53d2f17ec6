//! WireGuard between the routers of the nodes that carry an encrypted network.
//!
//! A device in the router leads to each peer's [`NodeNumber::address`]. What enters it is sealed,
//! by the kernel or else by a helper process, and sent from the host.
//!
//! Invariant: the device outlives its helper, and never passes on what it cannot seal.
//!
//! [`NodeNumber::address`]: muster_model::overlay::NodeNumber::address

mod accord;
mod config;
mod device;
mod link;
mod mesh;
mod server;
mod socket;
mod steward;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use rustix::io::Errno;

use self::config::{Config, Engine};
pub(crate) use self::{
    config::Wanted,
    device::{DEVICE, INNER_PORT, attach, find, remove_from},
    socket::bind_own,
};
pub use self::{config::public_key, server::tunnel_helper_main};
use crate::{
    NetConfig, NetError, checkup, error::Context, helper::Kind, kernel::tolerate,
    overlay::path_mtu, router::Router, site,
};

/// The version is that of [`Config`]'s shape and meaning.
pub(crate) const HELPER: Kind = Kind { name: "tunnel", title: "the tunnel's helper", version: "2" };

/// The daemon's hold on the device and the helper.
pub(crate) struct Tunnel {
    dir: PathBuf,
    net: NetConfig,
    /// Found out when it is first needed, since that loads a module.
    has_wireguard: OnceLock<bool>,
    /// What the helper's file holds.
    written: Option<Config>,
    /// Absent while that is not known, and so long a helper of another version is left alone.
    wanted: Option<Option<Config>>,
    /// Whether the device and the helper have been looked at since `wanted` changed.
    settled: bool,
    /// Why it does not work, as a sentence with its remedy.
    pub trouble: Option<String>,
}

impl Tunnel {
    /// Makes the node's key pair, unless it has one.
    pub fn open(dir: &Path, net: NetConfig) -> Result<Self, NetError> {
        config::ensure_private_key(dir)?;
        let written: Option<Config> = site::load(&config::path(dir));
        let wanted = written.clone().map(Some);
        let (dir, has_wireguard) = (dir.to_owned(), OnceLock::new());
        Ok(Self { dir, net, has_wireguard, written, wanted, settled: false, trouble: None })
    }

    pub fn want(&mut self, wanted: Option<&Wanted>) {
        let wanted = Some(
            wanted.map(|wanted| Config::after(self.written.as_ref(), wanted, self.engine(wanted))),
        );
        self.settled &= self.wanted == wanted;
        self.wanted = wanted;
    }

    pub fn is_wanted(&self) -> bool {
        matches!(self.wanted, Some(Some(_)))
    }

    /// Makes the next `converge` go by what the kernel holds.
    pub fn audit(&mut self) {
        self.settled = false;
    }

    /// Says whether the device may have changed. A failure leaves the plain networks working.
    pub fn converge(&mut self, router: &Router) -> bool {
        if std::mem::replace(&mut self.settled, true) {
            return false;
        }
        let error = self.set_up(router).err();
        let trouble = error.map(|it| format!("encrypted networks do not reach other nodes: {it}"));
        if let Some(news) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            tracing::warn!("{news}");
        }
        self.trouble = trouble;
        true
    }

    /// The kernel's takes its port on every address, and nodes on loopback share their machine.
    fn engine(&self, wanted: &Wanted) -> Engine {
        let is_kernel = !self.net.userspace_wireguard
            && !wanted.own.address.ip().is_loopback()
            && *self.has_wireguard.get_or_init(|| checkup::check_wireguard().is_ok());
        if is_kernel { Engine::Kernel } else { Engine::UserSpace }
    }

    fn set_up(&mut self, router: &Router) -> Result<(), NetError> {
        let (dir, path) = (&self.dir, config::path(&self.dir));
        let remove = || {
            HELPER.stop(dir)?;
            remove_from(&router.namespace).to("remove the tunnel's device")
        };
        let Some(wanted) = &self.wanted else { return Ok(()) };
        let Some(config) = wanted else {
            tolerate(Errno::NOENT, fs::remove_file(&path)).to("forget the network key")?;
            self.written = None;
            return remove();
        };
        HELPER.stop_if_outdated(dir)?;
        let ends = |config: &Config| (config.own, config.engine);
        let moved = self.written.as_ref().map(ends) != Some(ends(config));
        if moved || find(router).to("look for the tunnel's device")?.is_none() {
            remove()?;
        }
        if self.written != *wanted || !path.exists() {
            site::save(&path, config)?;
            self.written.clone_from(wanted);
        }
        let mtu = path_mtu(None, config.peers.values().map(|peer| &peer.address));
        device::ensure(router, config, mtu)?;
        HELPER.ensure_running(dir, &self.net)
    }
}

pub(crate) fn list_payloads(census: &mut impl muster_wire::Census) {
    census.payload::<Config>("the tunnel's settings");
    census.payload::<config::Secret>("the tunnel's key");
}
