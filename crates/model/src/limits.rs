//! The bounds on what a cluster accepts and keeps.

/// Swarm's limit, so that its files move over.
pub const SECRET_BYTES_MAX: usize = 500 * 1024;

/// Swarm's limit, so that its files move over.
pub const CONFIG_BYTES_MAX: usize = 1000 * 1024;

/// systemd's limit on one line, and far above any real unit.
pub const UNIT_BYTES_MAX: usize = 1 << 20;

/// Far above any real manifest, and little for the leader to read.
pub const MANIFEST_BYTES_MAX: usize = 256 * 1024;

/// Of a manifest's detached signature: above minisign's limits, and many RSA signatures.
pub const SIGNATURE_BYTES_MAX: usize = 16 * 1024;

/// Far above real use; stops a slip of the keyboard from filling the store.
pub const REPLICAS_MAX: u32 = 1_000_000;

/// Of all services together. A manager needs nearly 1 GiB for each million.
pub const REPLICAS_IN_CLUSTER_MAX: u64 = 2_000_000;

/// Of a service's or network's spec as it is stored: room for every port. Each revision and node has a copy.
pub const SPEC_BYTES_MAX: usize = 8 << 20;

/// Services, networks, secrets and configs that one deploy brings, all in one entry of the log.
pub const OBJECTS_PER_DEPLOY_MAX: usize = 10_000;

/// Of a registry's login, which each service that uses it stores. Tokens have a few KiB.
pub const LOGIN_BYTES_MAX: usize = 64 * 1024;

/// Of the keys and values in one map of labels or options. Listings carry them.
pub const LABELS_BYTES_MAX: usize = 256 * 1024;

/// A service's constraints, spreads, dependencies and rules about other services, together.
/// Most are tried on each node.
pub const RULES_PER_SERVICE_MAX: usize = 1000;

/// Levels of `spread`. The planner may hold a branch for every node on each.
pub const SPREADS_PER_SERVICE_MAX: usize = 16;

/// Those that a network's spec names.
pub const SUBNETS_PER_NETWORK_MAX: usize = 256;

/// Each address that is given out is compared with them.
pub const RESERVED_PER_SUBNET_MAX: usize = 1024;

/// A service's ports whose published number the cluster has to search for.
pub const PICKED_PORTS_MAX: usize = 4096;

/// Host addresses on which a service publishes one port number.
pub const ADDRESSES_PER_PORT_MAX: usize = 256;

/// Problems that a refusal lists, and warnings that an answer does.
pub const LISTED_MAX: usize = 500;

/// Tasks kept per slot, the live one included, as in Swarm.
pub const TASKS_PER_SLOT_MAX: usize = 5;

/// Revisions kept per service, besides any that a task still runs.
pub const REVISIONS_MAX: usize = 10;

/// Each network is an interface in every task of the service.
pub const NETWORKS_PER_SERVICE_MAX: usize = 64;

/// Every port of both protocols.
pub const PORTS_PER_SERVICE_MAX: usize = 2 * 65_535;

/// Error and progress texts in a task's status are cut to this.
pub const STATUS_TEXT_BYTES_MAX: usize = 1024;

/// Each of systemd's words for a unit's state is cut to this.
pub const UNIT_WORD_BYTES_MAX: usize = 64;

/// Remarks kept in a task's status: a few hooks at each point of a pod's install.
pub const REMARKS_MAX: usize = 24;

/// Of the labels that wait for machines to join: enough for a thousand of them.
pub const AWAITED_LABELS_BYTES_MAX: usize = 256 * 1024;

/// Each request from afar looks through them all.
pub const USERS_MAX: usize = 1000;

pub const STACKS_PER_USER_MAX: usize = 256;

/// Entries kept in the audit log. Most cost a manager some 200 bytes.
pub const AUDIT_ENTRIES_MAX: u64 = 10_000;

/// Names kept of volumes that were given `driver_opts`. Only an admin adds to them.
pub const MOUNTED_VOLUMES_MAX: usize = 1000;

/// Runs remembered per job, as many as a slot keeps tasks.
pub const RUNS_MAX: usize = TASKS_PER_SLOT_MAX;

/// Events kept however small the cluster. Each costs a manager some 200 bytes.
pub const EVENTS_BASE: u64 = 1000;

/// Further events kept, since a larger cluster has more to tell in the same time.
pub const EVENTS_PER_TASK: u64 = 2;

/// Events kept however large the cluster or sudden the burst.
pub const EVENTS_MAX: u64 = 100_000;

/// What an event quotes of a task's status is cut to this.
pub const EVENT_TEXT_BYTES_MAX: usize = 256;
