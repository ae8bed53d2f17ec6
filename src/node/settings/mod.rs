//! What `serve` is told, by flags, variables and a file.
//!
//! Invariant: for each setting the first of those three that gives it wins, and one that
//! this version cannot carry out is refused.

mod file;
mod flags;
mod fleet;
mod fleet_conf;
mod pod;
mod store;
#[cfg(test)]
mod tests;
mod trust;
mod variables;

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use muster_agent::housekeeping::DiskLimits;
use muster_manager::Etcd;
use muster_model::{Labels, name::NodeName, time::Span};
use muster_pod::{PodSettings, TrustSettings, artifact::ArtifactSettings};

use self::variables::Environment;
pub use self::{
    flags::ServeArgs,
    fleet::{FleetSettings, unknown_variables},
    store::StoreArgs,
    variables::Variables,
};
use super::{
    logging::{Log, LogLevel},
    remote::RemoteSettings,
    values::{Address, GenericResource, Size},
};
use crate::cli::{DEFAULT_DATA_DIR, Failure};

#[derive(Clone)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub name: Option<NodeName>,
    pub labels: Labels,
    pub generic_resources: BTreeMap<String, u64>,
    pub listen: Option<SocketAddr>,
    pub advertise: Option<SocketAddr>,
    pub overlay_addr: Option<IpAddr>,
    pub overlay_port: Option<u16>,
    pub userspace_wireguard: bool,
    pub join: Vec<SocketAddr>,
    /// As it was given. A node that resumes ignores it, so it is read only when it is needed.
    pub token: Option<String>,
    pub no_init: bool,
    pub bootstrap: Vec<PathBuf>,
    pub bootstrap_timeout: Span,
    pub force_new_cluster: bool,
    /// Absent for the embedded store.
    pub etcd: Option<Etcd>,
    pub trust: TrustSettings,
    pub artifacts: ArtifactSettings,
    pub pods: PodSettings,
    pub docker_socket: Option<PathBuf>,
    pub units_dir: Option<PathBuf>,
    pub dockerd: Option<PathBuf>,
    pub insecure_registries: Vec<String>,
    pub registry_mirrors: Vec<String>,
    pub disk: DiskLimits,
    pub log: Log,
    pub fleet: FleetSettings,
    pub remote: Option<RemoteSettings>,
}

impl ServeArgs {
    pub fn settle(self, environment: Environment) -> Result<Settings, Failure> {
        let (all, fleet) = self.gather(environment)?;
        for (flag, addresses) in [("--advertise", all.advertise.as_slice()), ("--join", &all.join)]
        {
            let mut addresses = addresses.iter().map(|Address(address)| address);
            if let Some(vague) = addresses.find(|at| at.ip().is_unspecified() || at.port() == 0) {
                let advice = format!("{flag} needs an address that can be reached, not {vague}");
                return Err(Failure::Usage(advice));
            }
        }
        if let Some(vague) = all.overlay_addr.filter(IpAddr::is_unspecified) {
            let advice =
                format!("--overlay-addr needs an address that can be reached, not {vague}");
            return Err(Failure::Usage(advice));
        }
        let overlay_port = all.overlay_port;
        if overlay_port.is_some_and(|port| !(1..u16::MAX).contains(&port)) {
            let advice = "--overlay-port must be from 1 to 65534, as the next one up is used too";
            return Err(Failure::Usage(advice.to_owned()));
        }
        let mut generic_resources = BTreeMap::new();
        for GenericResource { name, count } in all.generic_resource {
            if generic_resources.insert(name.clone(), count).is_some() {
                return Err(Failure::Usage(format!("--generic-resource names {name} twice")));
            }
        }
        let (trust, artifacts) = all.trust.settle()?;
        let data_dir = all.data_dir.unwrap_or(DEFAULT_DATA_DIR.into());
        Ok(Settings {
            pods: all.pods.settle(&data_dir)?,
            trust,
            artifacts,
            generic_resources,
            remote: RemoteSettings::settle(all.api, (all.api_cert, all.api_key), all.api_name)?,
            overlay_addr: all.overlay_addr,
            overlay_port,
            userspace_wireguard: all.userspace_wireguard,
            data_dir,
            name: all.name,
            labels: all.label.into_iter().map(|label| (label.key, label.value)).collect(),
            listen: all.listen.map(|Address(address)| address),
            advertise: all.advertise.map(|Address(address)| address),
            join: all.join.into_iter().map(|Address(address)| address).collect(),
            token: all.token,
            no_init: all.no_init,
            bootstrap: all.bootstrap,
            bootstrap_timeout: all.bootstrap_timeout.unwrap_or(super::bootstrap::TIMEOUT_DEFAULT),
            force_new_cluster: all.force_new_cluster,
            etcd: all.store.settle()?,
            docker_socket: all.docker_socket,
            units_dir: all.units_dir,
            dockerd: all.dockerd.as_deref().map(dockerd_socket).transpose()?,
            insecure_registries: all.insecure_registry,
            registry_mirrors: all.registry_mirror,
            disk: DiskLimits {
                image_budget: all.image_budget.map(|Size(bytes)| bytes),
                reserve: all.disk_reserve.map(|Size(bytes)| bytes),
            },
            log: Log {
                level: all
                    .log_level
                    .or(fleet.is_verbose.then_some(LogLevel::Debug))
                    .unwrap_or_default(),
                format: all.log_format.unwrap_or_default(),
            },
            fleet,
        })
    }

    fn gather(self, environment: Environment) -> Result<(Self, FleetSettings), Failure> {
        let variables = Variables(environment);
        let mut given = self.or(Self::from_variables(&variables)?);
        let file = given.config.as_deref().map(Self::from_config).transpose()?;
        let (file, fleet_conf) = file.unwrap_or_default();
        let mut fleet = FleetSettings::read(fleet_conf, environment)?;
        if given.label.is_empty() {
            given.label = fleet.take_labels();
        }
        given.units_dir = given.units_dir.or_else(|| fleet.take_units_dir());
        let store = if given.store.store.is_some() { &given.store } else { &file.store };
        if store.is_etcd() {
            given.store = given.store.or(fleet.take_etcd_access());
        }
        fleet.leave_the_rest();
        // The variable is also a client's credential, and means nothing here without a join.
        if !given.join.is_empty() || !file.join.is_empty() {
            given.token = given.token.or(variables.text("TOKEN"));
        }
        Ok((given.or(file), fleet))
    }
}

/// A path, with or without the `unix://` of `DOCKER_HOST`.
fn dockerd_socket(text: &str) -> Result<PathBuf, Failure> {
    let path = Path::new(text.strip_prefix("unix://").unwrap_or(text));
    path.is_absolute().then(|| path.to_owned()).ok_or_else(|| {
        Failure::Usage(format!(
            "--dockerd needs the full path of a socket, such as /var/run/docker.sock, not {text:?}"
        ))
    })
}

/// The directory that `serve` would use, given these two of its flags.
pub fn data_dir(
    data_dir: Option<PathBuf>,
    config: Option<PathBuf>,
    environment: Environment,
) -> Result<PathBuf, Failure> {
    let (all, _) = ServeArgs { data_dir, config, ..ServeArgs::default() }.gather(environment)?;
    Ok(all.data_dir.unwrap_or(DEFAULT_DATA_DIR.into()))
}

/// The settings that `serve` would have, given only these flags.
pub fn for_restore(
    data_dir: Option<PathBuf>,
    store: StoreArgs,
    environment: Environment,
) -> Result<Settings, Failure> {
    ServeArgs { data_dir, store, ..ServeArgs::default() }.settle(environment)
}
