//! Keeps the node's two tables, and the routes that they count on, equal to what is wanted.
//!
//! Invariant: the record on file is what the kernel holds, unless a marker beside it says that a
//! change was under way. So the next daemon changes only what differs.

mod across;
mod keeper;
mod layout;
mod pools;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::{fs, io, path::PathBuf};

use serde::{Deserialize, Serialize};

use self::{keeper::Keeper, layout::Layout, table::Table};
use crate::{
    NetError,
    error::Context,
    firewall::lacks_nftables,
    forwarding::Borrowed,
    kernel::{
        conntrack::{self, Flow},
        links::Links,
        listeners::Listeners,
        namespace::{self, within},
        nft::{self, Ruleset},
    },
    overlay::Overlay,
    router::Router,
    site,
    wanted::{Port, Traffic},
};

const RECORD: &str = "rules";
const MARKER: &str = "rules.changing";

/// These exist once a rule has made the kernel load conntrack.
const CONNTRACK_SETTINGS: [(&str, &str); 3] = [
    // A half-closed connection waits for its reply for an hour, not a minute.
    ("netfilter/nf_conntrack_tcp_timeout_close_wait", "3600"),
    ("netfilter/nf_conntrack_tcp_timeout_fin_wait", "3600"),
    // A segment outside the window is for the two ends to judge.
    ("netfilter/nf_conntrack_tcp_be_liberal", "1"),
];

pub(crate) struct Rules {
    on_host: Keeper,
    in_router: Keeper,
    /// Absent while an adopted router's rules are unknown, and so are left alone.
    wanted: Option<Traffic>,
    record: Record,
    /// What the host's table guards. Absent until this daemon has made the tables.
    borrowed: Option<Borrowed>,
    /// Cleared once the kernel turns out to have no timeouts for single connections.
    patient: bool,
    pub overlay: Overlay,
}

/// A table is absent when what the kernel holds is not known.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    layout: Layout,
    host: Option<Table>,
    router: Option<Table>,
}

impl Rules {
    /// Changes no rule.
    pub fn open(nft: PathBuf, router: &Router) -> Result<Self, NetError> {
        let keeper = || Keeper::open(&nft, &router.site.name);
        let on_host = keeper().to("watch the host's rules")?;
        let in_router = within(&router.namespace, keeper).to("watch the router's rules")?;
        let dir = &router.site.dir;
        let found = site::load::<Record>(&dir.join(RECORD));
        let found = found.filter(|record| router.adopted && record.layout.block == router.block);
        let wanted = match &found {
            Some(record) => Some(record.layout.traffic.clone()),
            None => (!router.adopted).then(Traffic::default),
        };
        let empty = || Record { layout: Layout::empty(router.block), host: None, router: None };
        let mut record = found.unwrap_or_else(empty);
        if dir.join(MARKER).exists() {
            (record.host, record.router) = (None, None);
        }
        let overlay = Overlay::default();
        Ok(Self { on_host, in_router, wanted, record, borrowed: None, patient: true, overlay })
    }

    pub fn want(&mut self, traffic: &Traffic) {
        self.wanted = Some(traffic.clone());
    }

    pub fn check_ports(&self, ports: &[Port]) -> Result<(), NetError> {
        let listeners = self.listeners_for(ports)?;
        self.record.layout.check(ports, |port| listeners.hold(port))
    }

    /// Forgets a table that another program has changed, so that `converge` replaces it.
    pub fn audit(&mut self) -> Result<(), NetError> {
        self.overlay.audit();
        self.on_host.audit(&mut self.record.host)?;
        self.in_router.audit(&mut self.record.router)
    }

    /// Runs `nft` only for a table that differs.
    pub fn converge(&mut self, router: &Router) -> Result<(), NetError> {
        let Some(wanted) = &self.wanted else { return Ok(()) };
        let listeners = self.listeners_for(wanted.ports.keys())?;
        let carriers = self.overlay.extend(router, &wanted.mesh)?;
        let layout = self.record.layout.next(wanted, carriers, |port| listeners.hold(port));
        let borrowed = Borrowed::survey(&router.site)?;
        let known = self.record.host.is_some() && self.record.router.is_some();
        if !known || layout != self.record.layout || self.borrowed.as_ref() != Some(&borrowed) {
            self.borrowed = None;
            self.change(router, layout, &borrowed)?;
        }
        self.borrowed.insert(borrowed).switch_on().and(self.overlay.prune(router))
    }

    fn change(
        &mut self,
        router: &Router,
        layout: Layout,
        borrowed: &Borrowed,
    ) -> Result<(), NetError> {
        let (dir, name) = (&router.site.dir, &router.site.name);
        let (host_known, router_known) = (self.record.host.is_some(), self.record.router.is_some());
        fs::write(dir.join(MARKER), "").to("mark the rules as changing")?;
        let old = &self.record.layout;
        if layout.overlay_socket().is_some_and(|socket| old.overlay_socket() != Some(socket)) {
            // The host guards the overlay before the router takes anything from it.
            let guarded = Layout { doors: old.doors.clone(), ..layout.clone() };
            self.commit_on_host(name, &guarded, borrowed)?;
        }
        // The router comes first, so that it knows a port by the time the host sends it any.
        let table = text::router_table(&layout);
        self.in_router.commit(&mut self.record.router, table)?;
        self.commit_on_host(name, &layout, borrowed)?;
        if !router_known {
            let set = || CONNTRACK_SETTINGS.iter().try_for_each(|(k, v)| namespace::set(k, v));
            within(&router.namespace, set).to("set the router's connection timeouts")?;
        }

        let old = &self.record.layout;
        let departed = layout.traffic.mesh.departed_since(&old.traffic.mesh);
        if !router_known || !departed.is_empty() || layout.strands_flows_of(old) {
            let misled = layout.stale_in_router();
            let stale = |it: &Flow| misled(it) || it.udp && departed.contains(it.source.ip());
            report_flows(within(&router.namespace, || conntrack::forget(stale)));
        }
        if !host_known || !layout.udp_entrances().eq(old.udp_entrances()) {
            let own = Links::open().and_then(|mut links| links.addresses());
            report_flows(own.and_then(|own| conntrack::forget(|f| layout.stale_on_host(&own, f))));
        }
        self.record.layout = layout;
        site::save(&dir.join(RECORD), &self.record)?;
        fs::remove_file(dir.join(MARKER)).to("mark the rules as settled")
    }

    fn commit_on_host(
        &mut self,
        name: &str,
        layout: &Layout,
        borrowed: &Borrowed,
    ) -> Result<(), NetError> {
        let mut commit = |table| self.on_host.commit(&mut self.record.host, table);
        let table = || text::host_table(name, layout, borrowed);
        if !self.patient {
            return commit(table());
        }
        match commit(text::with_patience(table(), name)) {
            Err(NetError::RulesRefused(_)) => commit(table())?,
            outcome => return outcome,
        }
        tracing::warn!(
            "the kernel lacks CONFIG_NF_CONNTRACK_TIMEOUT, so the host's settings decide how long a \
             connection to a published port may be silent"
        );
        self.patient = false;
        Ok(())
    }

    /// Looks at the host only if one of `ports` is not open yet.
    fn listeners_for<'a>(
        &self,
        ports: impl IntoIterator<Item = &'a Port>,
    ) -> Result<Listeners, NetError> {
        if ports.into_iter().all(|port| self.record.layout.doors.contains_key(port)) {
            return Ok(Listeners::default());
        }
        Listeners::read().to("list the host's listening ports")
    }
}

/// The rules are right even so, and a stale flow ends once it pauses.
pub(crate) fn report_flows(result: io::Result<()>) {
    if let Err(error) = result {
        tracing::warn!("cannot clear stale flows, which needs nf_conntrack_netlink: {error}");
    }
}

pub(crate) fn find_nft() -> Result<PathBuf, NetError> {
    nft::find_program("nft").ok_or(NetError::NftMissing)
}

pub(crate) fn remove_host_table(name: &str) -> Result<(), NetError> {
    let exists = match Ruleset::open().and_then(|mut rules| rules.has_table(name)) {
        Err(error) if lacks_nftables(&error) => false,
        exists => exists.to("look at the host's rules")?,
    };
    if !exists {
        return Ok(());
    }
    nft::commit(&find_nft()?, &table::removal(name)).to("run nft")?.map_err(NetError::RulesRefused)
}
