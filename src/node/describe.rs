//! What this node tells the managers about itself.

use muster_model::{
    image::Platform,
    node::NodeDescription,
    quantity::{Bytes, NanoCpus},
    spec::{Driver, VolumeSource},
};

use super::settings::Settings;
use crate::cli::Failure;

pub fn describe(settings: &Settings) -> Result<NodeDescription, Failure> {
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let name = settings.name.clone().map_or_else(|| hostname.parse(), Ok).map_err(|error| {
        Failure::Usage(format!("the host's name will not do, so give one with --name: {error}"))
    })?;
    // Tasks run outside this process's cgroup, so its quota says nothing of their room.
    let cores = rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count());
    let system = rustix::system::sysinfo();
    Ok(NodeDescription {
        name,
        hostname,
        address: settings.address,
        platform: Platform::native(),
        cpus: NanoCpus(u64::from(cores) * NanoCpus::ONE_CORE.0),
        memory: Bytes((system.totalram as u64).saturating_mul(system.mem_unit.into())),
        generic_resources: Default::default(),
        labels: settings.labels.clone(),
        drivers: [Driver::Container, Driver::Process].into(),
        volume_drivers: [VolumeSource::LOCAL_DRIVER.to_owned()].into(),
        routes: muster_net::host_routes().map_err(super::failed)?,
        version: env!("CARGO_PKG_VERSION").to_owned(),
    })
}
