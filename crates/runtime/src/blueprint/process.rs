//! The command that runs, and as whom: the spec laid over the image by Docker's rules.

use std::collections::BTreeMap;

use muster_image::ImageConfig;
use muster_model::spec::{Hook, ProcessSpec, Ulimit, UlimitName};
use serde::{Deserialize, Serialize};

use super::Confinement;
use crate::{
    error::{Result, RuntimeError},
    launch::Launch,
};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Process {
    /// Never empty.
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub groups: Vec<String>,
    /// Its accounts are the node's, and not an image's.
    pub is_on_host: bool,
    pub working_dir: String,
    pub ulimits: BTreeMap<UlimitName, Ulimit>,
    pub oom_score_adj: Option<i32>,
    /// Absent for the process driver, and for a privileged hook.
    pub confinement: Option<Confinement>,
    /// It lives only while it has a lease, and dies with its parent.
    #[serde(default)]
    pub exclusive: bool,
}

/// The entrypoint, and the command that follows it.
pub fn command_line<'a>(
    spec: &'a ProcessSpec,
    image: Option<&'a ImageConfig>,
) -> [&'a [String]; 2] {
    let (entrypoint, image_command) = match (&spec.entrypoint, image) {
        (Some(entrypoint), _) => (entrypoint.as_slice(), &[][..]),
        (None, Some(image)) => (image.entrypoint.as_slice(), image.command.as_slice()),
        (None, None) => (&[][..], &[][..]),
    };
    // `entrypoint: [""]` is the usual way to clear an image's.
    let entrypoint = if entrypoint == [""] { &[] } else { entrypoint };
    [entrypoint, spec.command.as_deref().unwrap_or(image_command)]
}

impl Process {
    pub(super) fn of(
        launch: &Launch,
        hostname: Option<&str>,
        confinement: Option<Confinement>,
    ) -> Result<Self> {
        let spec = &launch.spec.process;
        let image = launch.image.as_ref().map(|image| &image.config);
        let args = command_line(spec, image).concat();
        if args.is_empty() {
            return Err(RuntimeError::NoCommand);
        }

        let defaults = [
            ("PATH", Some(DEFAULT_PATH)),
            ("HOSTNAME", hostname),
            ("TERM", spec.tty.then_some("xterm")),
        ];
        let defaults = defaults
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
        let env = defaults
            .chain(image.into_iter().flat_map(|image| image.env.clone()))
            .chain(spec.env.clone())
            .collect();

        let first_set = |own: &Option<String>, image: Option<&Option<String>>| {
            own.iter().chain(image.into_iter().flatten()).find(|value| !value.is_empty()).cloned()
        };
        let working_dir =
            first_set(&spec.working_dir, image.map(|image| &image.working_dir)).unwrap_or_default();
        Ok(Self {
            args,
            env,
            user: first_set(&spec.user, image.map(|image| &image.user)),
            groups: spec.groups.clone(),
            is_on_host: hostname.is_none(),
            working_dir: format!("/{}", working_dir.trim_start_matches('/')),
            ulimits: spec.ulimits.clone(),
            oom_score_adj: spec.oom_score_adj,
            confinement,
            exclusive: launch.spec.placement.exclusive,
        })
    }

    /// This process's surroundings, with a hook's command and settings.
    pub fn with_hook(mut self, hook: Hook) -> Result<Self> {
        if hook.command.is_empty() {
            return Err(RuntimeError::NoCommand);
        }
        self.env.extend(hook.env);
        Ok(Self {
            args: hook.command,
            user: hook.user.or(self.user),
            working_dir: hook.working_dir.unwrap_or(self.working_dir),
            confinement: self.confinement.filter(|_| !hook.privileged),
            ..self
        })
    }
}
