//! The settings that say where a node keeps its pods, and which hooks it runs for them.
//!
//! Invariant: no pod's home can be, or hold, the data directory.

use std::path::{Path, PathBuf};

use muster_model::time::Span;
use muster_pod::PodSettings;
use serde::Deserialize;

use super::Variables;
use crate::{cli::Failure, node::failed};

#[derive(Debug, Default, clap::Args, Deserialize)]
#[command(next_help_heading = "Pods")]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct PodDriverArgs {
    /// Where pods' homes are [default: pods in the data directory]
    #[arg(long, value_name = "DIR")]
    pod_root: Option<PathBuf>,
    /// Have root own the files of a pod whose manifest has no `readonly`
    #[arg(long)]
    read_only_pods: bool,
    /// A folder of programs to run at each step of a pod's install
    #[arg(long, value_name = "DIR")]
    hooks_dir: Option<PathBuf>,
    /// Kill a hook after this long [default: 2m]
    #[arg(long, value_name = "DURATION")]
    hook_timeout: Option<Span>,
    /// A hook whose failure or absence fails the step; may be repeated
    #[arg(long, value_name = "NAME")]
    required_hook: Vec<String>,
    /// A folder with the CAs of pods' status ports, and a certificate to show them
    #[arg(long, value_name = "DIR")]
    status_certs: Option<PathBuf>,
}

impl PodDriverArgs {
    /// Whether a key of the `--config` file is one of these.
    pub fn has_key(key: &str) -> bool {
        ["pod-root", "read-only-pods", "hooks-dir", "hook-timeout", "required-hook", "status-certs"]
            .contains(&key)
    }

    pub fn from_variables(variables: &Variables) -> Result<Self, Failure> {
        Ok(Self {
            pod_root: variables.path("POD_ROOT"),
            read_only_pods: variables.switch("READ_ONLY_PODS")?,
            hooks_dir: variables.path("HOOKS_DIR"),
            hook_timeout: variables.one("HOOK_TIMEOUT")?,
            required_hook: variables.list("REQUIRED_HOOK")?,
            status_certs: variables.path("STATUS_CERTS"),
        })
    }

    pub fn start_paths_at(&mut self, folder: &Path) {
        self.folders().for_each(|(_, relative)| *relative = folder.join(&relative));
    }

    pub fn or(self, weaker: Self) -> Self {
        let required_hook = Some(self.required_hook).filter(|names| !names.is_empty());
        Self {
            pod_root: self.pod_root.or(weaker.pod_root),
            read_only_pods: self.read_only_pods || weaker.read_only_pods,
            hooks_dir: self.hooks_dir.or(weaker.hooks_dir),
            hook_timeout: self.hook_timeout.or(weaker.hook_timeout),
            required_hook: required_hook.unwrap_or(weaker.required_hook),
            status_certs: self.status_certs.or(weaker.status_certs),
        }
    }

    /// The node's name is left for the caller to fill in.
    pub fn settle(mut self, data_dir: &Path) -> Result<PodSettings, Failure> {
        let refuse = |advice: String| Err(Failure::Usage(advice));
        for (flag, path) in self.folders() {
            *path = std::path::absolute(&path).map_err(failed)?;
            // The others may be made later: the pod root by the node, and hooks by a package.
            if !path.is_dir() && (path.exists() || flag == "--status-certs") {
                return refuse(format!("{flag} needs a folder, and {path:?} is none"));
            }
        }
        let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path));
        let data_dir = real(data_dir).map_err(failed)?;
        if let Some(root) = &self.pod_root
            && real(root).is_ok_and(|root| data_dir.starts_with(root))
        {
            return refuse(format!(
                "--pod-root needs a folder of its own, and {root:?} holds the node's data"
            ));
        }
        if self.hook_timeout == Some(Span::ZERO) {
            return refuse("--hook-timeout needs to be more than 0".to_owned());
        }
        if let Some(name) = self.required_hook.iter().find(|it| it.is_empty() || it.contains('/')) {
            return refuse(format!("--required-hook needs the name of a file alone, not {name:?}"));
        }
        Ok(PodSettings {
            node: String::new(),
            root: self.pod_root,
            read_only: self.read_only_pods,
            hooks_dir: self.hooks_dir,
            hook_timeout: self.hook_timeout,
            required_hooks: self.required_hook,
            status_certs: self.status_certs,
        })
    }

    fn folders(&mut self) -> impl Iterator<Item = (&'static str, &mut PathBuf)> {
        let all = [
            ("--pod-root", &mut self.pod_root),
            ("--hooks-dir", &mut self.hooks_dir),
            ("--status-certs", &mut self.status_certs),
        ];
        all.into_iter().filter_map(|(flag, path)| Some((flag, path.as_mut()?)))
    }
}
