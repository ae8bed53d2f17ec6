//! Lets a host that is no router forward for its tasks, and for nobody else.
//!
//! `ip_forward` is left alone, so it keeps saying whether anyone else wants a router. While it is
//! off, forwarding is borrowed link by link.
//!
//! Invariant: a link is recorded, and guarded by the host's table, before it is switched on.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

use crate::{
    NetError,
    error::Context,
    kernel::{
        links::{Link, Links},
        namespace, tolerate,
    },
    site::{self, PREFIX, Site},
};

const FILE: &str = "borrowed";

/// The host's links that forward only because a node needs them to, by index.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Borrowed {
    pub links: BTreeMap<u32, OsString>,
    pub macs: BTreeSet<[u8; 6]>,
}

impl Borrowed {
    /// Finds and records the links to borrow, those of other nodes on this host included.
    pub fn survey(site: &Site) -> Result<Self, NetError> {
        let links = links_of_a_non_router().to("look at the host's links")?;
        let (own, shared) = (recorded(&site.dir), recorded_by_others(site, &links));
        let mut borrowed = Self::default();
        for link in links.into_iter().filter(|link| link.name != "lo" && !is_a_nodes(link)) {
            let off = || namespace::setting(switch(&link.name)).is_ok_and(|value| value == "0");
            if own.contains(&link.index) || shared.contains(&link.index) || off() {
                borrowed.macs.extend(link.mac);
                borrowed.links.insert(link.index, link.name);
            }
        }
        if !own.iter().eq(borrowed.links.keys()) {
            site::save(&site.dir.join(FILE), &borrowed.links.keys().collect::<Vec<_>>())?;
        }
        Ok(borrowed)
    }

    pub fn switch_on(&self) -> Result<(), NetError> {
        self.links.values().try_for_each(|name| turn(name, "1"))
    }
}

/// Switches off what this node borrowed, unless another node or the host's owner now needs it.
pub(crate) fn give_back(site: &Site) -> Result<(), NetError> {
    let links = links_of_a_non_router().to("look at the host's links")?;
    let alone = &recorded(&site.dir) - &recorded_by_others(site, &links);
    links.iter().filter(|link| alone.contains(&link.index)).try_for_each(|l| turn(&l.name, "0"))
}

fn links_of_a_non_router() -> io::Result<Vec<Link>> {
    if namespace::setting("ipv4/ip_forward")? == "0" { Links::open()?.all() } else { Ok(vec![]) }
}

fn is_a_nodes(link: &Link) -> bool {
    link.name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

fn recorded(dir: &Path) -> BTreeSet<u32> {
    site::load(&dir.join(FILE)).unwrap_or_default()
}

fn recorded_by_others(site: &Site, links: &[Link]) -> BTreeSet<u32> {
    let others = links.iter().filter(|link| is_a_nodes(link) && link.name != *site.name);
    others.filter_map(|link| link.alias.as_ref()).flat_map(|dir| recorded(dir.as_ref())).collect()
}

fn switch(link: &OsStr) -> PathBuf {
    Path::new("ipv4/conf").join(link).join("forwarding")
}

/// A link may be gone by now.
fn turn(link: &OsStr, value: &str) -> Result<(), NetError> {
    let turned = tolerate(Errno::NOENT, namespace::ensure(switch(link), value));
    turned.to(format_args!("set forwarding on {}", link.display()))
}
