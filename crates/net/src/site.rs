//! The names, addresses and files that make one node's network its own on a host.
//!
//! Invariant: the name follows from the run directory alone, so tear-down finds the link and the
//! table even when every file is gone.

use std::{
    fs, io,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use ipnet::Ipv4Net;
use muster_model::codec;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{NetError, error::Context};

/// Starts the name of every node's link and table, so that a firewall can match them all.
pub(crate) const PREFIX: &str = "muster";

/// The router's end of the link to the host.
pub(crate) const UPLINK: &str = "uplink";

/// The file at which the router's namespace is pinned.
pub(crate) const ROUTER: &str = "router";

/// The link's addresses are one of 512 blocks from here, clear of those that clouds use.
const FIRST_BLOCK: Ipv4Addr = Ipv4Addr::new(169, 254, 32, 0);
const BLOCKS: u32 = 512;
const BLOCK_PREFIX: u8 = 26;

#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub dir: PathBuf,
    /// Of the link on the host, and of the table there and in the router.
    pub name: String,
    hash: u32,
}

impl Site {
    pub fn of(run_dir: &Path) -> Result<Self, NetError> {
        let run_dir = std::path::absolute(run_dir).to("find the run directory")?;
        let resolved = run_dir.ancestors().find_map(|existing| {
            Some(existing.canonicalize().ok()?.join(run_dir.strip_prefix(existing).ok()?))
        });
        let dir = resolved.unwrap_or(run_dir).join("net");
        // FNV-1a, which unlike the standard hasher is the same in every release.
        let hash = (dir.as_os_str().as_encoded_bytes().iter())
            .fold(0x811c_9dc5_u32, |hash, &byte| {
                (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
            });
        Ok(Self { dir, name: format!("{PREFIX}{hash:08x}"), hash })
    }

    /// The first block, counting from the site's own, that the host has no particular route to.
    pub fn choose_block(&self, routes: &[Ipv4Net]) -> Result<Block, NetError> {
        let taken = |block: &Ipv4Net| {
            // A route to all link-local addresses claims none of them.
            let mut routes = routes.iter().filter(|route| route.prefix_len() > 16);
            routes.any(|route| route.contains(block) || block.contains(route))
        };
        (0..BLOCKS)
            .map(|step| (self.hash % BLOCKS + step) % BLOCKS)
            .map(|n| Ipv4Addr::from_bits(FIRST_BLOCK.to_bits() + (n << (32 - BLOCK_PREFIX))))
            .map(|first| Ipv4Net::new_assert(first, BLOCK_PREFIX))
            .find(|block| !taken(block))
            .map(Block)
            .ok_or(NetError::NoLinkAddresses)
    }
}

/// The addresses on the link between host and router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Block(pub Ipv4Net);

impl Block {
    pub const FILE: &str = "block";

    pub fn host(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0.network().to_bits() + 1)
    }

    pub fn router(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0.network().to_bits() + 2)
    }

    /// Each stands, in the router, for one address of the host that has ports of its own.
    pub fn spare(self) -> impl Iterator<Item = Ipv4Addr> {
        self.0.hosts().skip(2)
    }
}

/// Replaces the file whole, so that a reader never sees a part.
pub(crate) fn save(path: &Path, value: &impl Serialize) -> Result<(), NetError> {
    let draft = path.with_added_extension("new");
    let bytes = codec::encode(value).map_err(io::Error::other);
    let saved = bytes.and_then(|b| fs::write(&draft, b)).and_then(|()| fs::rename(&draft, path));
    saved.to(format_args!("write {}", path.display()))
}

/// A file that is absent, or that another release wrote in another shape, counts as nothing known.
pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    codec::decode(&fs::read(path).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_fixed_by_the_directory_however_it_is_written() {
        let name = |path: &str| Site::of(Path::new(path)).unwrap().name;
        assert_eq!(name("/absent/muster/run"), "musterf7454b80");
        assert_eq!(name("/absent/muster/run"), name("/proc/self/root/absent/./muster/run/"));
        assert_ne!(name("/absent/muster/run"), name("/absent/other/run"));
    }

    #[test]
    fn a_block_that_the_host_routes_is_passed_over() {
        let site = Site::of(Path::new("/absent/run")).unwrap();
        let own = site.choose_block(&[]).unwrap();
        assert_eq!(site.choose_block(&["169.254.0.0/16".parse().unwrap()]).unwrap(), own);
        assert_ne!(site.choose_block(&[own.router().into()]).unwrap(), own);
        let all = ["169.254.0.0/17", "169.254.128.0/17"].map(|net| net.parse().unwrap());
        assert!(matches!(site.choose_block(&all), Err(NetError::NoLinkAddresses)));
    }
}
