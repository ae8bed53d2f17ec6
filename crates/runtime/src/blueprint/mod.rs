//! Every choice about how a task runs, made from its spec without touching the machine.
//!
//! The shim and the task's first moments follow a blueprint and decide nothing.
//! A running task's blueprint may be read by a later release, to run a command
//! in it, so it only ever gains fields with defaults.

mod confinement;
mod mounts;
mod process;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use muster_model::{
    codec,
    console::OneOff,
    spec::{Driver, Namespace, NetworkMode, Signal},
    time::Span,
};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

pub use self::process::command_line;
pub(crate) use self::{
    confinement::{Confinement, DeviceNode, device_rules},
    mounts::{Attach, Source},
    process::Process,
};
use crate::{
    cgroup::TaskCgroup,
    error::{Doing, Result, RuntimeError},
    host::KernelVersion,
    launch::Launch,
    layout::{Layout, TaskPaths, absent_is_none},
    logs::LogSettings,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Blueprint {
    pub process: Process,
    /// Absent for the process driver.
    pub container: Option<Container>,
    /// Parents come before what is mounted below them.
    pub mounts: Vec<Attach>,
    pub cgroup: TaskCgroup,
    pub logs: LogSettings,
    pub tty: bool,
    pub stdin_open: bool,
    #[serde(default)]
    pub one_off: Option<OneOff>,
    pub stop_signal: Signal,
    pub stop_grace: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Container {
    /// Lowest first.
    pub layers: Vec<PathBuf>,
    pub read_only: bool,
    pub hostname: String,
    pub domainname: Option<String>,
    pub host_namespaces: BTreeSet<Namespace>,
    pub init: bool,
    pub privileged: bool,
    /// Whether the parts of `/proc` and `/sys` that reach the host are hidden or read-only.
    pub masked: bool,
    pub shm_bytes: u64,
    pub devices: Vec<DeviceNode>,
    pub sysctls: BTreeMap<String, String>,
    /// In the paths of its lowest layer and of its binds.
    #[serde(default)]
    pub refuses_links: bool,
}

/// The lower directories of every task between its preparation and its release. Blocks.
pub fn mounted_layers(data_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let (layout, mut all) = (Layout::new(data_dir.to_owned()), Vec::new());
    for id in layout.task_ids()? {
        let Some(bytes) = absent_is_none(fs::read(layout.task(id).blueprint()))? else { continue };
        // Nothing has been mounted from one that is half written.
        let Ok(Blueprint { container, mounts, .. }) = codec::decode(&bytes) else { continue };
        all.extend(container.into_iter().flat_map(|container| container.layers));
        for mount in mounts {
            if let Source::Layers { layers, .. } = mount.source {
                all.extend(layers);
            }
        }
    }
    Ok(all)
}

/// What the node adds to a launch.
pub(crate) struct Surroundings<'a> {
    pub layout: &'a Layout,
    pub docker_socket: &'a Path,
    pub capabilities: CapabilitySet,
    pub kernel: KernelVersion,
    pub devices: Vec<DeviceNode>,
    pub cgroup: TaskCgroup,
}

impl Blueprint {
    pub fn draw(launch: &Launch, node: Surroundings<'_>) -> Result<Self> {
        let spec = &launch.spec;
        let container = match (spec.driver, &launch.image) {
            (Driver::Container, Some(image)) => Some(container(launch, &image.layers, &node)),
            (Driver::Container, None) => {
                return Err(RuntimeError::Invalid("a container needs an image".into()));
            }
            (Driver::Process, _) => None,
            (driver @ (Driver::Docker | Driver::Systemd | Driver::Pod), _) => {
                return Err(RuntimeError::NoDriver(driver));
            }
        };
        let confinement =
            container.as_ref().map(|_| Confinement::of(&spec.container, &node)).transpose()?;
        let hostname = container.as_ref().map(|container| container.hostname.as_str());
        Ok(Self {
            process: Process::of(launch, hostname, confinement)?,
            mounts: mounts::of(launch, &node)?,
            container,
            cgroup: node.cgroup,
            logs: LogSettings::of(spec)?,
            tty: spec.process.tty,
            stdin_open: spec.process.stdin_open,
            one_off: spec.one_off,
            stop_signal: spec.process.stop_signal.unwrap_or(Signal::TERM),
            stop_grace: spec.process.grace(),
        })
    }

    pub fn save(&self, paths: &TaskPaths) -> Result<()> {
        let bytes = codec::encode(self).doing("encode the task's settings")?;
        fs::write(paths.blueprint(), bytes).doing("write the task's settings")
    }

    pub fn load(paths: &TaskPaths) -> Result<Self> {
        codec::decode(&fs::read(paths.blueprint()).doing("read the task's settings")?)
            .doing("decode the task's settings")
    }
}

fn container(launch: &Launch, layers: &[PathBuf], node: &Surroundings<'_>) -> Container {
    /// Docker's default.
    const SHM_BYTES: u64 = 64 << 20;
    let spec = &launch.spec.container;
    let host_network = launch.spec.network == NetworkMode::Host;
    // As in Docker, any user may listen on a low port and send pings in a network of the task's own.
    let defaults = [
        ("net.ipv4.ip_unprivileged_port_start", "0"),
        ("net.ipv4.ping_group_range", "0 2147483647"),
    ];
    let defaults = defaults
        .into_iter()
        .filter(|_| !host_network)
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
    Container {
        layers: layers.iter().cloned().chain([node.layout.skeleton()]).collect(),
        read_only: spec.read_only,
        hostname: launch.hostname.clone(),
        domainname: spec.domainname.clone(),
        host_namespaces: spec.host_namespaces.clone(),
        init: spec.init,
        privileged: spec.privileged,
        masked: !spec.privileged && !spec.unmasked,
        shm_bytes: spec.shm_size.map(|size| size.0).filter(|bytes| *bytes > 0).unwrap_or(SHM_BYTES),
        devices: node.devices.clone(),
        sysctls: defaults.chain(spec.sysctls.clone()).collect(),
        refuses_links: launch.refuses_links,
    }
}
