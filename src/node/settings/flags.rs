//! Each setting of `serve` as it is given: its flag, which is also its key in a file, and its variable.

use std::{net::IpAddr, path::PathBuf};

use muster_model::{name::NodeName, time::Span};
use serde::Deserialize;

use super::{pod::PodDriverArgs, store::StoreArgs, trust::TrustArgs, variables::Variables};
use crate::{
    cli::Failure,
    node::{
        logging::{LogFormat, LogLevel},
        values::{Address, GenericResource, Label, Size, one_or_many},
    },
};

const AFTER_HELP: &str = "Each flag can also be given as MUSTER_<FLAG> (a list with commas), or \
    as a key in the --config file. A flag wins over a variable, which wins over the file.";

#[derive(Debug, Default, clap::Args, Deserialize)]
#[command(after_help = AFTER_HELP)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ServeArgs {
    /// Where the node keeps everything [default: /var/lib/muster]
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// The node's name [default: the host's]
    #[arg(long)]
    pub(super) name: Option<NodeName>,
    /// A label for placement; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub(super) label: Vec<Label>,
    /// How many of something, such as gpu=2, tasks may reserve here; may be repeated
    #[arg(long, value_name = "NAME=COUNT")]
    pub(super) generic_resource: Vec<GenericResource>,
    /// Where to listen for other nodes [default: as before; at first loopback, or with --join 0.0.0.0:2377]
    #[arg(long, value_name = "IP:PORT")]
    pub(super) listen: Option<Address>,
    /// Where other nodes reach this one [default: that of --listen, or the route to a manager]
    #[arg(long, value_name = "IP:PORT")]
    pub(super) advertise: Option<Address>,
    /// Where to serve users, the dashboard and metrics over TLS [default: nowhere]
    #[arg(long, value_name = "IP:PORT")]
    pub(super) api: Option<String>,
    /// A further DNS name or address for the certificate of --api; may be repeated
    #[arg(long, value_name = "NAME")]
    pub(super) api_name: Vec<String>,
    /// A certificate and its chain for --api, as PEM [default: one from the cluster's CA]
    #[arg(long, value_name = "FILE")]
    pub(super) api_cert: Option<PathBuf>,
    /// The key of --api-cert, as PEM
    #[arg(long, value_name = "FILE")]
    pub(super) api_key: Option<PathBuf>,
    /// Where other nodes send tasks' traffic [default: the address of --advertise]
    #[arg(long, value_name = "IP")]
    pub(super) overlay_addr: Option<IpAddr>,
    /// The UDP port for tasks' traffic; encrypted networks use the next one up [default: 4789]
    #[arg(long, value_name = "PORT")]
    pub(super) overlay_port: Option<u16>,
    /// Run WireGuard in user space, even where the kernel has it
    #[arg(long)]
    pub(super) userspace_wireguard: bool,
    /// Managers of the cluster to join; a node that has joined also looks for them there
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    pub(super) join: Vec<Address>,
    /// From `muster token worker` or `muster token manager`; it decides the node's role
    #[arg(long)]
    pub(super) token: Option<String>,
    /// With an empty data directory, wait for `docker swarm init` or `docker swarm join`
    #[arg(long)]
    pub(super) no_init: bool,
    /// Stack files, units or pod manifests that a new cluster is founded with
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub(super) bootstrap: Vec<PathBuf>,
    /// Exit with 1 if they do not all run after this long; 0 waits for ever [default: 5m]
    #[arg(long, value_name = "DURATION")]
    pub(super) bootstrap_timeout: Option<Span>,
    /// Make this manager the only one, after the others are lost for good
    #[arg(long)]
    pub(super) force_new_cluster: bool,
    /// What a task gets when it mounts /var/run/docker.sock [default: the node's own socket]
    #[arg(long, value_name = "PATH")]
    pub(super) docker_socket: Option<PathBuf>,
    /// Where systemd units' files are written [default: run/units in the data directory]
    #[arg(long, value_name = "DIR")]
    pub(super) units_dir: Option<PathBuf>,
    /// The socket of this machine's dockerd, which turns the docker driver on
    #[arg(long, value_name = "PATH")]
    pub(super) dockerd: Option<String>,
    /// A registry that may be reached without verified TLS; may be repeated
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) insecure_registry: Vec<String>,
    /// A mirror to ask before Docker Hub; may be repeated
    #[arg(long, value_name = "URL")]
    pub(super) registry_mirror: Vec<String>,
    /// Above this size, images that nothing needs are removed [default: a fifth of the disk]
    #[arg(long, value_name = "SIZE")]
    pub(super) image_budget: Option<Size>,
    /// With less free, the node cleans up and takes no new tasks [default: 5% of the disk, up to 1g]
    #[arg(long, value_name = "SIZE")]
    pub(super) disk_reserve: Option<Size>,
    /// How much the node says on standard error [default: info]
    #[arg(long, value_name = "LEVEL")]
    pub(super) log_level: Option<LogLevel>,
    /// The form of those lines [default: text]
    #[arg(long, value_name = "FORMAT")]
    pub(super) log_format: Option<LogFormat>,
    /// A TOML file of settings, whose keys are these flags, or a fleet.conf
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub(super) config: Option<PathBuf>,

    // Last, since its heading in the help would take in whatever follows.
    #[command(flatten)]
    #[serde(skip)]
    pub(super) store: StoreArgs,
    #[command(flatten)]
    #[serde(skip)]
    pub(super) trust: TrustArgs,
    #[command(flatten)]
    #[serde(skip)]
    pub(super) pods: PodDriverArgs,
}

impl ServeArgs {
    pub(super) fn from_variables(variables: &Variables) -> Result<Self, Failure> {
        Ok(Self {
            data_dir: variables.path("DATA_DIR"),
            name: variables.one("NAME")?,
            label: variables.list("LABEL")?,
            generic_resource: variables.list("GENERIC_RESOURCE")?,
            listen: variables.one("LISTEN")?,
            advertise: variables.one("ADVERTISE")?,
            docker_socket: variables.path("DOCKER_SOCKET"),
            dockerd: variables.text("DOCKERD"),
            insecure_registry: variables.list("INSECURE_REGISTRY")?,
            registry_mirror: variables.list("REGISTRY_MIRROR")?,
            image_budget: variables.one("IMAGE_BUDGET")?,
            disk_reserve: variables.one("DISK_RESERVE")?,
            log_level: variables.log_level()?,
            log_format: variables.one("LOG_FORMAT")?,
            config: variables.path("CONFIG"),
            store: StoreArgs::from_variables(variables)?,
            join: variables.list("JOIN")?,
            trust: TrustArgs::from_variables(variables)?,
            pods: PodDriverArgs::from_variables(variables)?,
            token: None,
            userspace_wireguard: variables.switch("USERSPACE_WIREGUARD")?,
            no_init: variables.switch("NO_INIT")?,
            bootstrap: variables.list("BOOTSTRAP")?,
            bootstrap_timeout: variables.one("BOOTSTRAP_TIMEOUT")?,
            force_new_cluster: variables.switch("FORCE_NEW_CLUSTER")?,
            api: variables.one("API")?,
            api_name: variables.list("API_NAME")?,
            api_cert: variables.path("API_CERT"),
            api_key: variables.path("API_KEY"),
            units_dir: variables.path("UNITS_DIR"),
            overlay_addr: variables.one("OVERLAY_ADDR")?,
            overlay_port: variables.one("OVERLAY_PORT")?,
        })
    }

    pub(super) fn or(self, weaker: Self) -> Self {
        fn list<T>(stronger: Vec<T>, weaker: Vec<T>) -> Vec<T> {
            if stronger.is_empty() { weaker } else { stronger }
        }
        Self {
            data_dir: self.data_dir.or(weaker.data_dir),
            name: self.name.or(weaker.name),
            label: list(self.label, weaker.label),
            generic_resource: list(self.generic_resource, weaker.generic_resource),
            listen: self.listen.or(weaker.listen),
            advertise: self.advertise.or(weaker.advertise),
            docker_socket: self.docker_socket.or(weaker.docker_socket),
            dockerd: self.dockerd.or(weaker.dockerd),
            insecure_registry: list(self.insecure_registry, weaker.insecure_registry),
            registry_mirror: list(self.registry_mirror, weaker.registry_mirror),
            image_budget: self.image_budget.or(weaker.image_budget),
            disk_reserve: self.disk_reserve.or(weaker.disk_reserve),
            log_level: self.log_level.or(weaker.log_level),
            log_format: self.log_format.or(weaker.log_format),
            config: self.config.or(weaker.config),
            store: self.store.or(weaker.store),
            join: list(self.join, weaker.join),
            token: self.token.or(weaker.token),
            trust: self.trust.or(weaker.trust),
            pods: self.pods.or(weaker.pods),
            userspace_wireguard: self.userspace_wireguard || weaker.userspace_wireguard,
            no_init: self.no_init || weaker.no_init,
            bootstrap: list(self.bootstrap, weaker.bootstrap),
            bootstrap_timeout: self.bootstrap_timeout.or(weaker.bootstrap_timeout),
            force_new_cluster: self.force_new_cluster || weaker.force_new_cluster,
            api: self.api.or(weaker.api),
            api_name: list(self.api_name, weaker.api_name),
            api_cert: self.api_cert.or(weaker.api_cert),
            api_key: self.api_key.or(weaker.api_key),
            units_dir: self.units_dir.or(weaker.units_dir),
            overlay_addr: self.overlay_addr.or(weaker.overlay_addr),
            overlay_port: self.overlay_port.or(weaker.overlay_port),
        }
    }
}
