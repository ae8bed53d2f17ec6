//! What this node tells the managers about itself.

use std::{collections::BTreeSet, net::SocketAddr};

use muster_model::{
    image::Platform,
    name::NodeName,
    node::NodeDescription,
    overlay::{OVERLAY_PORT_DEFAULT, OverlayEnd},
    quantity::{Bytes, NanoCpus},
    spec::{Driver, VolumeSource},
    state::FEATURE_VERSION,
};

use super::{addresses, record::Record, settings::Settings};
use crate::cli::Failure;

/// The node's name, and the host's.
pub fn names(settings: &Settings) -> Result<(NodeName, String), Failure> {
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let name = settings.name.clone().map_or_else(|| hostname.parse(), Ok).map_err(|error| {
        Failure::Usage(format!("the host's name will not do, so give one with --name: {error}"))
    })?;
    Ok((name, hostname))
}

/// A host that has not booted systemd may have the file empty, or `uninitialized`.
fn machine_id() -> Option<String> {
    let text = std::fs::read_to_string("/etc/machine-id").ok()?;
    let id = text.trim();
    (id.len() == 32 && id.bytes().all(|b| b.is_ascii_hexdigit())).then(|| id.to_owned())
}

/// `bound` is the address of the node's port.
pub fn describe(
    settings: &Settings,
    record: &Record,
    bound: SocketAddr,
) -> Result<NodeDescription, Failure> {
    let (name, hostname) = names(settings)?;
    let managers: Vec<_> = record.managers.values().chain(&settings.join).copied().collect();
    let advertised = addresses::advertised(
        record.advertise,
        bound,
        &managers,
        addresses::route_to,
        addresses::first_own,
    );
    let is_placed = record.listen.or(record.advertise).is_some();
    let given_ip = settings.overlay_addr.or(record.overlay_addr);
    let overlay_port =
        settings.overlay_port.or(record.overlay_port).unwrap_or(OVERLAY_PORT_DEFAULT);
    let overlay_ip = given_ip.or(advertised.map(|address| address.ip()));
    let key = muster_net::public_key(&settings.data_dir.join("run"));
    let overlay = (overlay_ip.filter(|_| is_placed || given_ip.is_some()))
        .map(|ip| OverlayEnd { address: SocketAddr::new(ip, overlay_port), key });
    // Tasks run outside this process's cgroup, so its quota says nothing of their room.
    let cores = rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count());
    let system = rustix::system::sysinfo();
    let mut drivers = BTreeSet::from([Driver::Container, Driver::Process, Driver::Pod]);
    drivers.extend(muster_systemd::is_present().then_some(Driver::Systemd));
    Ok(NodeDescription {
        name,
        hostname,
        machine_id: machine_id(),
        address: (settings.fleet.public_ip)
            .or(advertised.filter(|_| is_placed).map(|address| address.ip())),
        advertised,
        overlay,
        feature_version: FEATURE_VERSION,
        etcd_prefix: settings.etcd.as_ref().map(|etcd| etcd.prefix.clone()),
        platform: Platform::native(),
        cpus: NanoCpus(u64::from(cores) * NanoCpus::ONE_CORE.0),
        memory: Bytes((system.totalram as u64).saturating_mul(system.mem_unit.into())),
        generic_resources: settings.generic_resources.clone(),
        labels: settings.labels.clone(),
        short_of_disk: false,
        drivers,
        signed_pods_only: settings.trust.signed_pods_only,
        volume_drivers: [VolumeSource::LOCAL_DRIVER.to_owned()].into(),
        routes: muster_net::host_routes().map_err(super::failed)?,
        version: env!("CARGO_PKG_VERSION").to_owned(),
    })
}
