//! What the agent hands over to have a task run.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_image::Image;
use muster_model::{
    content::{ContentKind, Payload},
    id::TaskId,
    image::ImageRef,
    spec::{FileGrant, Resources, TaskSpec},
};
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct Launch {
    pub id: TaskId,
    /// With templates expanded, `secret_env` merged into `env`, and the image's stop signal filled in.
    pub spec: TaskSpec,
    /// Absent for the process driver.
    pub image: Option<Arc<Image>>,
    /// The image of each `MountSource::Image`.
    pub mounted_images: BTreeMap<ImageRef, Arc<Image>>,
    pub files: Vec<GrantedFile>,
    /// A container's host name.
    pub hostname: String,
    /// The text of a container's `/etc/hosts`.
    pub hosts: String,
    /// The text of a container's `/etc/resolv.conf`.
    pub resolv_conf: String,
    /// The cgroups around its own, outermost first. They go with the last task in them.
    pub within: Vec<Enclosure>,
    /// Whether a user who is not trusted can change the paths of a container's lowest layer and of
    /// its binds. They had no links when they were checked, and it does not start if they have now.
    pub refuses_links: bool,
}

/// A cgroup whose limits bind several tasks together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enclosure {
    /// One part of a path, and not the name of a cgroup's file.
    pub name: String,
    pub resources: Resources,
}

/// A secret or config, with the bytes that this task gets.
#[derive(Clone, Debug)]
pub struct GrantedFile {
    pub kind: ContentKind,
    pub grant: FileGrant,
    pub data: Payload,
}

impl GrantedFile {
    /// Where the task finds it.
    pub fn target(&self) -> PathBuf {
        let base = match self.kind {
            ContentKind::Secret => "/run/secrets",
            ContentKind::Config => "/",
        };
        Path::new(base).join(&self.grant.target)
    }
}
