//! What `serve` is told, by flags, variables and a file.
//!
//! Invariant: for each setting the first of those three that gives it wins, and one that
//! this version cannot carry out is refused.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fmt::Display,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    str::FromStr,
};

use muster_agent::housekeeping::DiskLimits;
use muster_manager::Etcd;
use muster_model::{
    Labels, name::NodeName, overlay::OVERLAY_PORT_DEFAULT, suggest::nearest, time::Span,
};
use muster_pod::{PodSettings, TrustSettings, artifact::ArtifactSettings};
use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, Deserializer},
};

use super::{
    fleet_conf,
    fleet_settings::{FleetSettings, is_fleet_conf},
    logging::{Log, LogFormat, LogLevel},
    pod_settings::PodDriverArgs,
    remote::RemoteSettings,
    store_settings::StoreArgs,
    trust_settings::TrustArgs,
    values::{Address, GenericResource, Label, Size, Switch, one_or_many},
};
use crate::cli::{DEFAULT_DATA_DIR, Failure, input};

const AFTER_HELP: &str = "Each flag can also be given as MUSTER_<FLAG> (a list with commas), or \
    as a key in the --config file. A flag wins over a variable, which wins over the file.";

#[derive(Debug, Default, clap::Args, Deserialize)]
#[command(after_help = AFTER_HELP)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ServeArgs {
    /// Where the node keeps everything [default: /var/lib/muster]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The node's name [default: the host's]
    #[arg(long)]
    name: Option<NodeName>,
    /// A label for placement; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// How many of something, such as gpu=2, tasks may reserve here; may be repeated
    #[arg(long, value_name = "NAME=COUNT")]
    generic_resource: Vec<GenericResource>,
    /// Where to listen for other nodes [default: as before; at first loopback, or with --join 0.0.0.0:2377]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<Address>,
    /// Where other nodes reach this one [default: that of --listen, or the route to a manager]
    #[arg(long, value_name = "IP:PORT")]
    advertise: Option<Address>,
    /// Where to serve users, the dashboard and metrics over TLS [default: nowhere]
    #[arg(long, value_name = "IP:PORT")]
    api: Option<String>,
    /// A further DNS name or address for the certificate of --api; may be repeated
    #[arg(long, value_name = "NAME")]
    api_name: Vec<String>,
    /// A certificate and its chain for --api, as PEM [default: one from the cluster's CA]
    #[arg(long, value_name = "FILE")]
    api_cert: Option<PathBuf>,
    /// The key of --api-cert, as PEM
    #[arg(long, value_name = "FILE")]
    api_key: Option<PathBuf>,
    /// Where other nodes send tasks' traffic [default: the address of --advertise]
    #[arg(long, value_name = "IP")]
    overlay_addr: Option<IpAddr>,
    /// The UDP port for tasks' traffic; encrypted networks use the next one up [default: 4789]
    #[arg(long, value_name = "PORT")]
    overlay_port: Option<u16>,
    /// Run WireGuard in user space, even where the kernel has it
    #[arg(long)]
    userspace_wireguard: bool,
    /// Managers of the cluster to join; a node that has joined also looks for them there
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    join: Vec<Address>,
    /// From `muster token worker` or `muster token manager`; it decides the node's role
    #[arg(long)]
    token: Option<String>,
    /// With an empty data directory, wait for `docker swarm init` or `docker swarm join`
    #[arg(long)]
    no_init: bool,
    /// Stack files, units or pod manifests that a new cluster is founded with
    #[arg(long, value_name = "FILE", num_args = 1..)]
    bootstrap: Vec<PathBuf>,
    /// Exit with 1 if they do not all run after this long; 0 waits for ever [default: 5m]
    #[arg(long, value_name = "DURATION")]
    bootstrap_timeout: Option<Span>,
    /// Make this manager the only one, after the others are lost for good
    #[arg(long)]
    force_new_cluster: bool,
    /// What a task gets when it mounts /var/run/docker.sock [default: the node's own socket]
    #[arg(long, value_name = "PATH")]
    docker_socket: Option<PathBuf>,
    /// Where systemd units' files are written [default: run/units in the data directory]
    #[arg(long, value_name = "DIR")]
    units_dir: Option<PathBuf>,
    /// The socket of this machine's dockerd, which turns the docker driver on
    #[arg(long, value_name = "PATH")]
    dockerd: Option<String>,
    /// A registry that may be reached without verified TLS; may be repeated
    #[arg(long, value_name = "HOST:PORT")]
    insecure_registry: Vec<String>,
    /// A mirror to ask before Docker Hub; may be repeated
    #[arg(long, value_name = "URL")]
    registry_mirror: Vec<String>,
    /// Above this size, images that nothing needs are removed [default: a fifth of the disk]
    #[arg(long, value_name = "SIZE")]
    image_budget: Option<Size>,
    /// With less free, the node cleans up and takes no new tasks [default: 5% of the disk, up to 1g]
    #[arg(long, value_name = "SIZE")]
    disk_reserve: Option<Size>,
    /// How much the node says on standard error [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<LogLevel>,
    /// The form of those lines [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// A TOML file of settings, whose keys are these flags, or a fleet.conf
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,

    // Last, since its heading in the help would take in whatever follows.
    #[command(flatten)]
    #[serde(skip)]
    store: StoreArgs,
    #[command(flatten)]
    #[serde(skip)]
    trust: TrustArgs,
    #[command(flatten)]
    #[serde(skip)]
    pods: PodDriverArgs,
}

#[derive(Clone)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub name: Option<NodeName>,
    pub labels: Labels,
    pub generic_resources: BTreeMap<String, u64>,
    pub listen: Option<SocketAddr>,
    pub advertise: Option<SocketAddr>,
    pub overlay_addr: Option<IpAddr>,
    pub overlay_port: u16,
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

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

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
        let overlay_port = all.overlay_port.unwrap_or(OVERLAY_PORT_DEFAULT);
        if !(1..u16::MAX).contains(&overlay_port) {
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

    fn from_variables(variables: &Variables) -> Result<Self, Failure> {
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

    /// It is either Muster's or fleet's.
    fn from_config(path: &Path) -> Result<(Self, Vec<fleet_conf::Entry>), Failure> {
        let bytes = input::read_settings(path)?;
        if is_fleet_conf(path, &bytes) {
            return Ok((Self::default(), fleet_conf::parse(path, &bytes)?));
        }
        Ok((Self::from_file(path, &bytes)?, Vec::new()))
    }

    fn from_file(path: &Path, bytes: &[u8]) -> Result<Self, Failure> {
        let text = input::text(path, bytes)?;
        let mut file = Self::from_toml(&text).map_err(|error| toml_fault(path, &text, error))?;
        file.store.start_paths_at(path.parent().unwrap_or(path));
        // A path in a file means the same wherever the node is started from.
        file.trust.start_paths_at(path.parent().unwrap_or(path));
        file.pods.start_paths_at(path.parent().unwrap_or(path));
        let paths = [
            &mut file.data_dir,
            &mut file.docker_socket,
            &mut file.units_dir,
            &mut file.api_cert,
            &mut file.api_key,
        ];
        for relative in paths.into_iter().flatten().chain(&mut file.bootstrap) {
            *relative = path.parent().unwrap_or(path).join(&relative);
        }
        Ok(file)
    }

    /// Parts the keys itself, because serde's `flatten` loses their lines.
    fn from_toml(text: &str) -> Result<Self, toml::de::Error> {
        let keys = DeTable::parse(text)?.into_inner().into_iter();
        let (trust, keys): (_, Vec<_>) =
            keys.partition(|(key, _)| TrustArgs::has_key(key.get_ref()));
        let (pods, keys): (_, Vec<_>) =
            keys.into_iter().partition(|(key, _)| PodDriverArgs::has_key(key.get_ref()));
        let (store, rest) =
            keys.into_iter().partition(|(key, _)| StoreArgs::has_key(key.get_ref()));
        let table = |keys: Vec<_>| Deserializer::from(Spanned::new(0..0, DeTable::from_iter(keys)));
        Ok(Self {
            trust: TrustArgs::deserialize(table(trust))?,
            pods: PodDriverArgs::deserialize(table(pods))?,
            store: StoreArgs::deserialize(table(store))?,
            ..Self::deserialize(table(rest))?
        })
    }

    fn or(self, weaker: Self) -> Self {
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

/// toml's account shows the line, and may quote its value, so a secret's gets ours.
fn toml_fault(path: &Path, text: &str, mut error: toml::de::Error) -> Failure {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let index = before.matches('\n').count();
    let line = text.lines().nth(index).unwrap_or_default();
    let key = line.split(['=', ':']).next().unwrap_or_default().trim().to_lowercase();
    let secret = ["token", "etcd-password"].into_iter().find(|it| nearest(&key, [*it]).is_some());
    error.set_input(Some(text));
    Failure::Usage(match secret {
        Some(key) => format!("{}:{}: write this once, as {key} = \"…\"", path.display(), index + 1),
        None if line.contains('\u{a0}') => {
            format!("{}: {error}This line has no-break spaces; use plain ones.", path.display())
        }
        None => format!("{}: {error}", path.display()),
    })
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

/// The `MUSTER_` variables. An empty one is not set.
pub struct Variables<'a>(pub Environment<'a>);

impl Variables<'_> {
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.0(&format!("MUSTER_{name}")).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.path(name)?.to_string_lossy().into_owned())
    }

    /// `MUSTER_LOG` is short for it.
    pub fn log_level(&self) -> Result<Option<LogLevel>, Failure> {
        Ok(self.one("LOG_LEVEL")?.or(self.one("LOG")?))
    }

    pub fn switch(&self, name: &str) -> Result<bool, Failure> {
        Ok(self.one(name)?.is_some_and(|Switch(is_on)| is_on))
    }

    pub fn one<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Failure> {
        self.text(name).map(|text| parse(name, &text)).transpose()
    }

    pub fn list<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>, Failure> {
        let text = self.text(name).unwrap_or_default();
        text.split_terminator(',').map(|item| parse(name, item.trim())).collect()
    }
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T, Failure> {
    text.parse().map_err(|error| Failure::Usage(format!("MUSTER_{name}: {error}")))
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn settle(
        flags: &str,
        variables: &[(&str, &str)],
        file: impl AsRef<[u8]>,
    ) -> Result<Settings, Failure> {
        let dir = tempfile::tempdir().unwrap();
        let config = dir.path().join("muster.toml");
        std::fs::write(&config, file).unwrap();
        let words = ["serve", "--config", config.to_str().unwrap()];
        let matches = ServeArgs::augment_args(clap::Command::new("serve"))
            .get_matches_from(words.into_iter().chain(flags.split_whitespace()));
        let environment = |name: &str| Some(variables.iter().find(|(n, _)| *n == name)?.1.into());
        ServeArgs::from_arg_matches(&matches).unwrap().settle(&environment)
    }

    #[test]
    fn a_flag_wins_over_a_variable_which_wins_over_the_file() {
        let file =
            "name = 'file'\nlabel = ['from=file']\ndata-dir = '/d'\nlisten = '10.0.0.1:2377'";
        let variables =
            [("MUSTER_NAME", "variable"), ("MUSTER_LABEL", "a=1, b=x=y"), ("MUSTER_DATA_DIR", "")];
        let settings = settle("--name flag --store raft", &variables, file).unwrap();
        let labels = [("a", "1"), ("b", "x=y")].map(|(k, v)| (k.to_owned(), v.to_owned()));
        assert_eq!(settings.name, "flag".parse().ok());
        assert_eq!(settings.labels, Labels::from(labels));
        assert_eq!(settings.data_dir, Path::new("/d"));
        assert_eq!(settings.listen, "10.0.0.1:2377".parse().ok());
    }

    #[test]
    fn managers_come_as_a_list_and_the_token_variable_counts_only_with_them() {
        let both = ["10.0.0.1:2377", "10.0.0.2:7"].map(|address| address.parse().unwrap());
        let token = ("MUSTER_TOKEN", "variable");
        for (flags, variable, file) in [
            ("--join 10.0.0.1,10.0.0.2:7", ("", ""), "token = 'file'"),
            ("", ("MUSTER_JOIN", "10.0.0.1:2377, 10.0.0.2:7"), ""),
            ("", ("", ""), "join = ['10.0.0.1', '10.0.0.2:7']"),
            ("", ("", ""), "join = '10.0.0.1,10.0.0.2:7'"),
        ] {
            let settings = settle(flags, &[variable, token], file).unwrap();
            assert_eq!((&settings.join[..], settings.token), (&both[..], Some(token.1.into())));
        }
        assert_eq!(settle("", &[token], "").unwrap().token, None);
    }

    #[test]
    fn a_file_is_read_however_it_was_saved() {
        let text = "\u{feff}label = ['zone = é']\r\ndisk-reserve = 0\rimage-budget = 1_000\r\n";
        let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [text.as_bytes(), &wide] {
            let Settings { labels, disk, .. } = settle("", &[], file).unwrap();
            assert_eq!(labels, Labels::from([("zone".to_owned(), "é".to_owned())]));
            let sizes = [disk.reserve, disk.image_budget].map(|size| size.unwrap().0);
            assert_eq!(sizes, [0, 1000]);
        }
        let refusal = settle("", &[], b"\n# caf\xe9").err().unwrap().to_string();
        assert!(refusal.contains("muster.toml:2:6: this is not UTF-8"), "{refusal}");
    }

    #[test]
    fn a_password_file_is_read_however_it_was_saved() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let flags = "--store etcd://a:1 --etcd-user me --etcd-password-file";
        for bytes in [&b"\xef\xbb\xbfa \r\n"[..], b"\xff\xfea\0 \0\r\0\n\0"] {
            std::fs::write(&file, bytes).unwrap();
            let settings = settle(&format!("{flags} {}", file.path().display()), &[], "").unwrap();
            assert_eq!(settings.etcd.unwrap().login.unwrap().password, "a ");
        }
    }

    #[test]
    fn a_faulty_line_with_a_secret_is_not_shown() {
        for line in ["token = 4711x", "etcd-password = 4711", "etcd_password = '4711'"] {
            let refusal = settle("", &[], format!("\n{line}")).err().unwrap().to_string();
            let (_, said) = refusal.split_once("muster.toml:2: write this").unwrap();
            assert!(!said.contains("4711"), "{refusal}");
        }
    }

    #[test]
    fn a_switch_is_on_only_if_it_says_so() {
        for (text, is_on) in [("1", true), ("Yes", true), ("False", false), ("0\r", false)] {
            let settings = settle("", &[("MUSTER_FORCE_NEW_CLUSTER", text)], "").unwrap();
            assert_eq!(settings.force_new_cluster, is_on, "{text}");
        }
    }

    #[test]
    fn what_cannot_be_carried_out_is_wrong_usage_and_is_named() {
        let none = ("", "");
        for (flags, variable, file, says) in [
            ("--join 10.0.0.1:0 --token t", none, "", "--join"),
            ("", ("MUSTER_JOIN", "manager-1"), "", "not an address"),
            ("--generic-resource gpu=1 --generic-resource gpu=2", none, "", "gpu twice"),
            ("", ("MUSTER_GENERIC_RESOURCE", "gpu=-1"), "", "NAME=COUNT"),
            ("", none, "generic-resource = ['gpu=first']", "NAME=COUNT"),
            ("--store etcd:a:1", none, "", "--store"),
            ("", none, "store = 'etcd://a:1'\netcd-usr = 'me'", "line 2"),
            ("--store etcd://a:1", ("MUSTER_ETCD_LEASE", "0"), "etcd-lease = 5", "--etcd-lease"),
            ("--dockerd tcp://10.0.0.1:2375", none, "", "--dockerd"),
            ("", ("MUSTER_DISK_RESERVE", "5%"), "", "not a size"),
            ("", none, "image-budget = '-1g'", "not a size"),
            ("--overlay-port 65535", none, "", "--overlay-port"),
            ("--overlay-addr 0.0.0.0", none, "", "--overlay-addr"),
            ("--deploy-policy p.yaml", none, "", "needs --keyring"),
            ("", none, "signed-pods-only = true", "needs --keyring"),
            ("", ("MUSTER_ARTIFACT_KEYRING", "k"), "", "needs --artifact-check"),
            ("", ("MUSTER_ARTIFACT_CHECK", "both"), "", "none, build, manifest or either"),
            ("--artifact-registry /srv", none, "", "--artifact-registry"),
            ("--pod-root /var/lib", none, "", "holds the node's data"),
            ("--status-certs /nonexistent", none, "", "--status-certs needs a folder"),
            ("", none, "hooks-dir = 'muster.toml'", "--hooks-dir needs a folder"),
            ("", ("MUSTER_HOOK_TIMEOUT", "0s"), "", "more than 0"),
            ("", none, "required-hook = ['/hooks/a']", "name of a file"),
            ("--advertise 0.0.0.0:1", none, "", "--advertise"),
            ("", ("MUSTER_API", "2376"), "", "--api needs IP:PORT"),
            ("--api 0.0.0.0:1 --api-name a/b", none, "", "--api-name"),
            ("--api-name a", none, "", "need --api"),
            ("", ("MUSTER_LABEL", "bare"), "", "MUSTER_LABEL"),
            ("", none, "api = '0.0.0.0:1'\napi-cert = 'c'", "--api-key"),
            ("", ("MUSTER_NO_INIT", "nope"), "", "neither true nor false"),
            ("", none, "name =\u{a0}'a'", "no-break spaces"),
            ("", none, "disk-reserve = 1.5", "a size"),
            ("", none, "\nnmae = 'a'", "line 2"),
            ("", none, "name = 'a b'", "not a valid node name"),
        ] {
            let failure = settle(flags, &[variable], file).err().unwrap();
            assert!(failure.to_string().contains(says), "{failure}");
            assert_eq!(failure.exit_code(), 2);
        }
    }
}
