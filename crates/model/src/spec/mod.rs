//! What people ask for: a service and the tasks that make it up.
//!
//! Invariant: a spec holds what was asked and nothing that the cluster chose. A
//! field at its type's default means "as Muster does by default", and is left out
//! when stored, so that adding a field changes no stored spec.

mod container;
mod endpoint;
mod health;
mod mount;
mod placement;
mod process;
mod resources;
mod update;

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

pub use self::{
    container::*, endpoint::*, health::*, mount::*, placement::*, process::*, resources::*,
    update::*,
};
use crate::{
    Labels,
    console::OneOff,
    image::{Digest, ImageRef, Platform, PullPolicy},
    is_default,
    name::{ServiceName, StackName},
    pod::{Pod, Replication},
    unit::{UnitFile, UnitName, UnitState},
    wording::Wording,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServiceSpec {
    pub name: ServiceName,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stack: Option<StackName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(default)]
    pub mode: Mode,
    pub task: TaskSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub endpoint: EndpointSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub update: UpdateConfig,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollback: UpdateConfig,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: RolloutLimits,
    #[serde(default, skip_serializing_if = "is_default")]
    pub depends_on: BTreeMap<ServiceName, Dependency>,
    /// When a job runs: five cron fields and an optional time zone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wording: Wording,
    /// The state that a unit is to be in. A change to it replaces no task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: UnitState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replication: Replication,
}

/// Its ratios are numbers once it is valid. With this, an `Arc` is equal to itself without a look.
impl Eq for ServiceSpec {}

impl ServiceSpec {
    /// One replica of `task`, with every other setting at its default.
    pub fn new(name: ServiceName, task: TaskSpec) -> Self {
        Self {
            name,
            stack: None,
            labels: Labels::new(),
            mode: Mode::default(),
            task,
            endpoint: EndpointSpec::default(),
            update: UpdateConfig::default(),
            rollback: UpdateConfig::default(),
            rollout: RolloutLimits::default(),
            depends_on: BTreeMap::new(),
            schedule: None,
            wording: Wording::new(),
            target: UnitState::default(),
            replication: Replication::default(),
        }
    }

    pub fn is_pod(&self) -> bool {
        self.task.driver == Driver::Pod
    }

    pub fn pod(&self) -> Option<&Pod> {
        self.task.pod.as_deref()
    }

    pub fn is_unit(&self) -> bool {
        self.task.driver == Driver::Systemd
    }

    pub fn unit(&self) -> Option<(UnitName, &UnitFile)> {
        let file = self.task.unit.as_deref()?;
        Some((self.name.unit()?, file))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Replicated { replicas: u32 },
    Global,
    ReplicatedJob { completions: u32, concurrency: u32 },
    GlobalJob,
}

impl Mode {
    pub const fn is_job(self) -> bool {
        matches!(self, Self::ReplicatedJob { .. } | Self::GlobalJob)
    }

    /// The slots that it asks for by number. A global service has none of those.
    pub const fn numbered_slots(self) -> u32 {
        match self {
            Self::Replicated { replicas } => replicas,
            Self::ReplicatedJob { completions, .. } => completions,
            Self::Global | Self::GlobalJob => 0,
        }
    }
}

impl Default for Mode {
    fn default() -> Self {
        Self::Replicated { replicas: 1 }
    }
}

/// The mode's word in a stack file.
impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Replicated { .. } => "replicated",
            Self::Global => "global",
            Self::ReplicatedJob { .. } => "replicated-job",
            Self::GlobalJob => "global-job",
        })
    }
}

/// Everything about one task. A change to any of it replaces the tasks.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskSpec {
    pub driver: Driver,
    /// Absent for the process, systemd and pod drivers.
    pub image: Option<ImageSpec>,
    /// Present for the systemd driver only.
    pub unit: Option<Arc<UnitFile>>,
    /// Present for the pod driver only.
    pub pod: Option<Arc<Pod>>,
    pub process: ProcessSpec,
    pub container: ContainerSpec,
    pub mounts: Vec<Mount>,
    pub secrets: Vec<FileGrant>,
    pub configs: Vec<FileGrant>,
    pub network: NetworkMode,
    pub resolver: ResolverSpec,
    pub resources: Resources,
    pub health: HealthSpec,
    pub readiness: Option<Readiness>,
    pub restart: RestartPolicy,
    pub placement: Placement,
    pub logging: Logging,
    /// Raised by `restart`, to replace tasks whose settings have not changed.
    pub force_update: u64,
    pub one_off: Option<OneOff>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Driver {
    #[default]
    Container,
    Process,
    Docker,
    Systemd,
    Pod,
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Container => "container",
            Self::Process => "process",
            Self::Docker => "docker",
            Self::Systemd => "systemd",
            Self::Pod => "pod",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImageSpec {
    pub reference: ImageRef,
    /// What the tag pointed to at deploy, if its registry answered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned: Option<Digest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub platform: Option<Platform>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pull: PullPolicy,
}

impl From<ImageRef> for ImageSpec {
    fn from(reference: ImageRef) -> Self {
        Self { reference, pinned: None, platform: None, pull: PullPolicy::default() }
    }
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Logging {
    /// Docker's name for the driver. Absent means `json-file`.
    pub driver: Option<String>,
    pub options: BTreeMap<String, String>,
}
