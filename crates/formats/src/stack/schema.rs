//! Every key of a stack file: what it holds, and how it merges.
//!
//! Invariant: a key that is not `Ignored` here is carried out or reported by
//! `build`. A test removes each in turn to show that.

use super::{
    scalar::Scalar,
    shape::{
        Bare,
        Form::{Closed, Filled, Mapping, Names, OldExternal, Same, Single, SingleItems},
        Shape::{
            self, Any, Ignored, List, Named, Object, Pairs, PerDriver, Required, Short, Whole,
        },
    },
    short::{self, identity},
};

pub(super) const EXTENSION_KEY: &str = "x-muster";

/// The top-level keys that define things by name.
pub(super) const SECTIONS: [&str; 6] =
    ["services", "networks", "volumes", "secrets", "configs", "models"];

const TEXT: Shape = Shape::Scalar(Scalar::Text);
const OPTIONAL_TEXT: Shape = Shape::Scalar(Scalar::OptionalText);
const KEYWORD: Shape = Shape::Scalar(Scalar::Keyword);
const BOOL: Shape = Shape::Scalar(Scalar::Bool);
const INT: Shape = Shape::Scalar(Scalar::Int);
const INT_OR_TEXT: Shape = Shape::Scalar(Scalar::IntOrText);
const CPUS: Shape = Shape::Scalar(Scalar::Cpus);
const DURATION: Shape = Shape::Scalar(Scalar::Duration);
const SIZE: Shape = Shape::Scalar(Scalar::Size);
const MODE: Shape = Shape::Scalar(Scalar::FileMode);
const LABELS: Shape = Pairs(Bare::Empty);
const VARIABLES: Shape = Pairs(Bare::Inherited);
const OPTIONS: Shape = Named(&OPTIONAL_TEXT);
const TEXTS: Shape = List(&TEXT, Some(identity::whole));
const TEXT_OR_TEXTS: Shape = Short(Single, short::one_or_many, &TEXTS);
const WORDS: Shape = Whole(&Short(Single, short::words, &List(&OPTIONAL_TEXT, None)));
const FILE_PATH: Shape = Short(Same, short::file_path, &TEXT);

const NO_BUILDS: &str = "a cluster runs images and does not build them";
const NO_LINKS: &str = "services on a shared network find each other by name and `aliases`";
const NO_MODELS: &str = "models are served by Docker Desktop, which a cluster lacks";
const IPV4_ONLY: &str = "cluster networks are IPv4 only";
const WINDOWS_ONLY: &str = "it applies to Windows containers only";
const OWN_ADDRESSES: &str = "the cluster hands out addresses itself";

pub(super) static FILE: Shape = Object(&[
    ("configs", Named(&CONTENT)),
    ("include", List(&INCLUDE, None)),
    ("models", Ignored(NO_MODELS, &Any)),
    ("name", TEXT),
    ("networks", Named(&NETWORK)),
    ("secrets", Named(&CONTENT)),
    ("services", Named(&Short(Filled, short::service, &SERVICE))),
    ("version", TEXT),
    ("volumes", Named(&VOLUME)),
]);

const INCLUDE: Shape = Short(
    Single,
    short::include,
    &Object(&[
        ("env_file", TEXT_OR_TEXTS),
        ("path", Required(&TEXT_OR_TEXTS)),
        ("project_directory", TEXT),
    ]),
);

pub(super) static SERVICE: Shape = Object(&[
    ("annotations", LABELS),
    ("attach", Ignored("no terminal is attached to a service; use `muster logs`", &BOOL)),
    ("blkio_config", BLOCK_IO),
    ("build", Ignored(NO_BUILDS, &BUILD)),
    ("cap_add", TEXTS),
    ("cap_drop", TEXTS),
    ("cgroup", KEYWORD),
    ("cgroup_parent", TEXT),
    ("cgroupns_mode", KEYWORD),
    ("command", WORDS),
    ("configs", List(&GRANT, Some(identity::config))),
    ("container_name", Ignored("a task is named after its service and slot", &TEXT)),
    ("cpu_count", Ignored(WINDOWS_ONLY, &INT)),
    ("cpu_percent", Ignored(WINDOWS_ONLY, &INT)),
    ("cpu_period", Short(Single, short::microseconds, &INT)),
    ("cpu_quota", Short(Single, short::microseconds, &INT)),
    ("cpu_rt_period", Short(Single, short::microseconds, &INT)),
    ("cpu_rt_runtime", Short(Single, short::microseconds, &INT)),
    ("cpu_shares", INT),
    ("cpus", CPUS),
    ("cpuset", TEXT),
    ("credential_spec", Ignored(WINDOWS_ONLY, &OPTIONS)),
    ("depends_on", Short(Names, short::depends_on, &Named(&DEPENDENCY))),
    ("deploy", DEPLOY),
    ("develop", Ignored("a cluster does not watch source files", &Any)),
    ("device_cgroup_rules", TEXTS),
    ("devices", List(&DEVICE, Some(identity::target))),
    ("dns", TEXT_OR_TEXTS),
    ("dns_opt", TEXTS),
    ("dns_search", TEXT_OR_TEXTS),
    ("domainname", TEXT),
    ("entrypoint", WORDS),
    ("env_file", ENV_FILES),
    ("environment", VARIABLES),
    ("expose", Ignored("every port of a task is open to the networks that it is on", &TEXTS)),
    (
        "extends",
        Short(Single, short::extends, &Object(&[("file", TEXT), ("service", Required(&TEXT))])),
    ),
    ("external_links", Ignored(NO_LINKS, &TEXTS)),
    ("extra_hosts", EXTRA_HOSTS),
    ("gpus", Whole(&Any)),
    ("group_add", TEXTS),
    ("healthcheck", HEALTHCHECK),
    ("hostname", TEXT),
    ("image", TEXT),
    ("init", BOOL),
    ("ipc", KEYWORD),
    ("isolation", Ignored(WINDOWS_ONLY, &TEXT)),
    ("label_file", ENV_FILES),
    ("labels", LABELS),
    ("links", Ignored(NO_LINKS, &TEXTS)),
    ("logging", PerDriver(&Object(&[("driver", TEXT), ("options", OPTIONS)]))),
    ("mac_address", TEXT),
    ("mem_limit", SIZE),
    ("mem_reservation", SIZE),
    ("mem_swappiness", INT),
    ("memswap_limit", TEXT),
    ("models", Ignored(NO_MODELS, &Any)),
    ("network_mode", TEXT),
    ("networks", Short(Names, short::names, &Named(&ATTACHMENT))),
    ("oom_kill_disable", BOOL),
    ("oom_score_adj", INT),
    ("pid", OPTIONAL_TEXT),
    ("pids_limit", INT),
    ("platform", TEXT),
    ("ports", Short(SingleItems, short::ports, &List(&PORT, Some(identity::port)))),
    ("post_start", List(&HOOK, None)),
    ("pre_start", Any),
    ("pre_stop", List(&HOOK, None)),
    ("privileged", BOOL),
    ("profiles", TEXTS),
    ("provider", Ignored("a provider is a plug-in of the `docker compose` command", &Any)),
    ("pull_policy", TEXT),
    ("pull_refresh_after", DURATION),
    ("read_only", BOOL),
    ("restart", KEYWORD),
    ("runtime", TEXT),
    ("scale", INT),
    ("secrets", List(&GRANT, Some(identity::secret))),
    ("security_opt", List(&Short(Same, short::security_option, &TEXT), Some(identity::whole))),
    ("shm_size", TEXT),
    ("stdin_open", BOOL),
    ("stop_grace_period", DURATION),
    ("stop_signal", TEXT),
    ("storage_opt", OPTIONS),
    ("sysctls", LABELS),
    ("tmpfs", Short(Single, short::one_or_many, &List(&TEXT, Some(identity::tmpfs)))),
    ("tty", BOOL),
    ("ulimits", Named(&Whole(&ULIMIT))),
    ("use_api_socket", BOOL),
    ("user", TEXT),
    ("userns_mode", TEXT),
    ("uts", KEYWORD),
    ("volumes", List(&MOUNT, Some(identity::target))),
    ("volumes_from", TEXTS),
    ("working_dir", TEXT),
    (EXTENSION_KEY, Short(Closed, short::closed, &EXTENSION)),
]);

const BUILD: Shape = Short(
    Single,
    short::build,
    &Object(&[
        ("additional_contexts", LABELS),
        ("args", VARIABLES),
        ("cache_from", TEXTS),
        ("cache_to", TEXTS),
        ("context", TEXT),
        ("dockerfile", TEXT),
        ("dockerfile_inline", TEXT),
        ("entitlements", TEXTS),
        ("extra_hosts", EXTRA_HOSTS),
        ("isolation", TEXT),
        ("labels", LABELS),
        ("network", TEXT),
        ("no_cache", BOOL),
        ("no_cache_filter", TEXT_OR_TEXTS),
        ("platforms", TEXTS),
        ("privileged", BOOL),
        ("provenance", Any),
        ("pull", BOOL),
        ("sbom", Any),
        ("secrets", Any),
        ("shm_size", TEXT),
        ("ssh", Any),
        ("tags", TEXTS),
        ("target", TEXT),
        ("ulimits", Any),
    ]),
);

const BLOCK_IO: Shape = Object(&[
    ("device_read_bps", DEVICE_RATES),
    ("device_read_iops", DEVICE_RATES),
    ("device_write_bps", DEVICE_RATES),
    ("device_write_iops", DEVICE_RATES),
    ("weight", INT),
    (
        "weight_device",
        List(&Object(&[("path", Required(&TEXT)), ("weight", Required(&INT))]), None),
    ),
]);

const DEVICE_RATES: Shape =
    List(&Object(&[("path", Required(&TEXT)), ("rate", Required(&SIZE))]), None);

const GRANT: Shape = Short(
    Single,
    short::grant,
    &Object(&[
        ("gid", TEXT),
        ("mode", MODE),
        ("source", Required(&TEXT)),
        ("target", TEXT),
        ("uid", TEXT),
    ]),
);

const DEPENDENCY: Shape = Object(&[("condition", KEYWORD), ("required", BOOL), ("restart", BOOL)]);

const DEVICE: Shape = Short(
    Single,
    short::device,
    &Object(&[("permissions", TEXT), ("source", Required(&TEXT)), ("target", TEXT)]),
);

const ENV_FILES: Shape =
    Short(Single, short::one_or_many, &List(&ENV_FILE, Some(identity::location)));

const ENV_FILE: Shape = Short(
    Single,
    short::env_file,
    &Object(&[("format", KEYWORD), ("path", Required(&TEXT)), ("required", BOOL)]),
);

const EXTRA_HOSTS: Shape = Short(Mapping, short::extra_hosts, &TEXTS);

const HEALTHCHECK: Shape = Object(&[
    ("disable", BOOL),
    ("interval", DURATION),
    ("retries", INT),
    ("start_interval", DURATION),
    ("start_period", DURATION),
    ("test", Whole(&Short(Single, short::health_test, &List(&TEXT, None)))),
    ("timeout", DURATION),
]);

const ATTACHMENT: Shape = Object(&[
    ("aliases", TEXTS),
    ("driver_opts", Ignored("the cluster's network driver has no options per task", &OPTIONS)),
    ("gw_priority", INT),
    ("interface_name", TEXT),
    ("ipv4_address", TEXT),
    ("ipv6_address", Ignored(IPV4_ONLY, &TEXT)),
    ("link_local_ips", Ignored(OWN_ADDRESSES, &TEXTS)),
    ("mac_address", TEXT),
    ("priority", INT),
]);

const PORT: Shape = Object(&[
    ("app_protocol", TEXT),
    ("host_ip", TEXT),
    ("mode", KEYWORD),
    ("name", TEXT),
    ("protocol", KEYWORD),
    ("published", INT_OR_TEXT),
    ("target", Required(&INT)),
]);

const HOOK: Shape = Object(&[
    ("command", Required(&WORDS)),
    ("environment", VARIABLES),
    ("privileged", BOOL),
    ("user", TEXT),
    ("working_dir", TEXT),
]);

const ULIMIT: Shape =
    Short(Single, short::ulimit, &Object(&[("hard", Required(&INT)), ("soft", Required(&INT))]));

const MOUNT: Shape = Short(
    Single,
    short::mount,
    &Object(&[
        ("bind", BIND),
        ("consistency", Ignored("it tunes file sharing on macOS only", &TEXT)),
        ("image", Object(&[("subpath", TEXT)])),
        ("read_only", BOOL),
        ("source", TEXT),
        ("target", Required(&TEXT)),
        ("tmpfs", Object(&[("mode", MODE), ("size", Shape::Scalar(Scalar::ByteCount))])),
        ("type", Required(&KEYWORD)),
        ("volume", Object(&[("labels", LABELS), ("nocopy", BOOL), ("subpath", TEXT)])),
    ]),
);

const BIND: Shape = Object(&[
    ("create_host_path", BOOL),
    ("propagation", KEYWORD),
    ("recursive", KEYWORD),
    ("selinux", Ignored("Muster gives tasks no SELinux label, so files need none", &TEXT)),
]);

const DEPLOY: Shape = Object(&[
    ("endpoint_mode", KEYWORD),
    ("labels", LABELS),
    ("mode", KEYWORD),
    ("placement", PLACEMENT),
    ("replicas", INT),
    ("resources", Object(&[("limits", LIMITS), ("reservations", RESERVATIONS)])),
    ("restart_policy", RESTART_POLICY),
    ("rollback_config", UPDATE),
    ("update_config", UPDATE),
]);

const PLACEMENT: Shape = Object(&[
    ("constraints", TEXTS),
    ("max_replicas_per_node", INT),
    ("preferences", List(&Object(&[("spread", Required(&TEXT))]), Some(identity::whole))),
]);

const LIMITS: Shape = Object(&[("cpus", CPUS), ("memory", SIZE), ("pids", INT)]);

const RESERVATIONS: Shape = Object(&[
    ("cpus", CPUS),
    ("devices", List(&DEVICE_REQUEST, Some(identity::whole))),
    ("generic_resources", List(&GENERIC_RESOURCE, Some(identity::whole))),
    ("memory", SIZE),
]);

const DEVICE_REQUEST: Shape = Object(&[
    ("capabilities", TEXTS),
    ("count", INT_OR_TEXT),
    ("device_ids", TEXTS),
    ("driver", TEXT),
    ("options", LABELS),
]);

const GENERIC_RESOURCE: Shape = Object(&[(
    "discrete_resource_spec",
    Required(&Object(&[("kind", Required(&TEXT)), ("value", Required(&INT))])),
)]);

const RESTART_POLICY: Shape = Object(&[
    ("condition", KEYWORD),
    ("delay", DURATION),
    ("max_attempts", INT),
    ("window", DURATION),
]);

const UPDATE: Shape = Object(&[
    ("delay", DURATION),
    ("failure_action", KEYWORD),
    ("max_failure_ratio", Shape::Scalar(Scalar::Ratio)),
    ("monitor", DURATION),
    ("order", KEYWORD),
    ("parallelism", INT),
]);

const EXTENSION: Shape = Object(&[
    ("apart", TEXTS),
    ("balancing", KEYWORD),
    ("driver", KEYWORD),
    ("exclusive", BOOL),
    ("lost_after", DURATION),
    ("readiness", Short(Closed, short::closed, &READINESS)),
    ("rollout", Short(Closed, short::closed, &ROLLOUT)),
    ("schedule", TEXT),
    ("secret_env", Named(&TEXT)),
    ("sticky", BOOL),
    ("with", TEXTS),
]);

const ROLLOUT: Shape = Object(&[("canary", INT), ("deadline", DURATION), ("min_healthy", INT)]);

const READINESS: Shape = Object(&[
    ("exec", WORDS),
    ("http", TEXT),
    ("interval", DURATION),
    ("tcp", INT),
    ("timeout", DURATION),
]);

const NETWORK: Shape = Short(
    OldExternal,
    short::external,
    &Object(&[
        ("attachable", BOOL),
        ("driver", TEXT),
        ("driver_opts", OPTIONS),
        ("enable_ipv4", BOOL),
        ("enable_ipv6", BOOL),
        ("external", BOOL),
        ("internal", BOOL),
        ("ipam", IPAM),
        ("labels", LABELS),
        ("name", TEXT),
    ]),
);

const IPAM: Shape = Object(&[
    ("config", List(&SUBNET, Some(identity::subnet))),
    ("driver", TEXT),
    ("options", Ignored(OWN_ADDRESSES, &OPTIONS)),
]);

const SUBNET: Shape =
    Object(&[("aux_addresses", OPTIONS), ("gateway", TEXT), ("ip_range", TEXT), ("subnet", TEXT)]);

const VOLUME: Shape = Short(
    OldExternal,
    short::external,
    &Object(&[
        ("driver", TEXT),
        ("driver_opts", OPTIONS),
        ("external", BOOL),
        ("labels", LABELS),
        ("name", TEXT),
        ("x-cluster-spec", Ignored("Muster has no CSI volumes", &CLUSTER_VOLUME)),
    ]),
);

const CLUSTER_VOLUME: Shape = Object(&[
    ("access_mode", Any),
    ("accessibility_requirements", Named(&List(&Object(&[("segments", LABELS)]), None))),
    ("availability", TEXT),
    ("capacity_range", Named(&SIZE)),
    ("group", TEXT),
    ("secrets", Any),
]);

/// A secret or a config.
const CONTENT: Shape = Short(
    OldExternal,
    short::content,
    &Object(&[
        ("content", TEXT),
        ("driver", TEXT),
        ("driver_opts", Ignored("Muster has no secret drivers", &OPTIONS)),
        ("environment", TEXT),
        ("external", BOOL),
        ("file", FILE_PATH),
        ("labels", LABELS),
        ("name", TEXT),
        ("template_driver", KEYWORD),
    ]),
);
