//! The settings that say whose pods a node runs, and where their artifacts come from.
//!
//! Invariant: a setting that the managers could get round is refused, never half obeyed.

use std::path::{Path, PathBuf};

use muster_model::signers::ArtifactCheck;
use muster_pod::{TrustSettings, artifact::ArtifactSettings};
use serde::Deserialize;

use super::Variables;
use crate::{
    cli::Failure,
    node::{failed, values::Size},
};

#[derive(Debug, Default, clap::Args, Deserialize)]
#[command(next_help_heading = "Signatures and artifacts")]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct TrustArgs {
    /// The keys that may sign this node's pods, in place of the cluster's keys and policy
    #[arg(long, value_name = "FILE")]
    keyring: Option<PathBuf>,
    /// Which of those keys may deploy which pod as which user [default: any]
    #[arg(long, value_name = "FILE")]
    deploy_policy: Option<PathBuf>,
    /// Refuse `exec`, and every task that is not a pod signed by one of those keys
    #[arg(long)]
    signed_pods_only: bool,
    /// The signature that artifacts need: none, build, manifest or either [default: the cluster's]
    #[arg(long, value_name = "KIND")]
    artifact_check: Option<ArtifactCheck>,
    /// The keys that may sign artifacts [default: those that may sign pods]
    #[arg(long, value_name = "FILE")]
    artifact_keyring: Option<PathBuf>,
    /// Where to look up a launchable's `version`, unless its manifest says
    #[arg(long, value_name = "URL")]
    artifact_registry: Option<String>,
    /// Refuse an archive that unpacks to more [default: 2g]
    #[arg(long, value_name = "SIZE")]
    artifact_size_max: Option<Size>,
}

impl TrustArgs {
    /// Whether a key of the `--config` file is one of these.
    pub fn has_key(key: &str) -> bool {
        ["keyring", "deploy-policy", "signed-pods-only"].contains(&key)
            || key.starts_with("artifact-")
    }

    pub fn from_variables(variables: &Variables) -> Result<Self, Failure> {
        Ok(Self {
            keyring: variables.path("KEYRING"),
            deploy_policy: variables.path("DEPLOY_POLICY"),
            signed_pods_only: variables.switch("SIGNED_PODS_ONLY")?,
            artifact_check: variables.one("ARTIFACT_CHECK")?,
            artifact_keyring: variables.path("ARTIFACT_KEYRING"),
            artifact_registry: variables.text("ARTIFACT_REGISTRY"),
            artifact_size_max: variables.one("ARTIFACT_SIZE_MAX")?,
        })
    }

    pub fn start_paths_at(&mut self, folder: &Path) {
        let Self { keyring, deploy_policy, artifact_keyring, .. } = self;
        for relative in [keyring, deploy_policy, artifact_keyring].into_iter().flatten() {
            *relative = folder.join(&relative);
        }
    }

    pub fn or(self, weaker: Self) -> Self {
        Self {
            keyring: self.keyring.or(weaker.keyring),
            deploy_policy: self.deploy_policy.or(weaker.deploy_policy),
            signed_pods_only: self.signed_pods_only || weaker.signed_pods_only,
            artifact_check: self.artifact_check.or(weaker.artifact_check),
            artifact_keyring: self.artifact_keyring.or(weaker.artifact_keyring),
            artifact_registry: self.artifact_registry.or(weaker.artifact_registry),
            artifact_size_max: self.artifact_size_max.or(weaker.artifact_size_max),
        }
    }

    pub fn settle(self) -> Result<(TrustSettings, ArtifactSettings), Failure> {
        let (no_keyring, no_check) = (self.keyring.is_none(), self.artifact_check.is_none());
        let is_web = |url: &String| url.starts_with("http://") || url.starts_with("https://");
        let mistakes = [
            (
                no_keyring && self.deploy_policy.is_some(),
                "--deploy-policy needs --keyring, or the managers could add a key in anybody's name",
            ),
            (
                no_keyring && self.signed_pods_only,
                "--signed-pods-only needs --keyring, or the managers could trust any key, or none",
            ),
            (
                no_check && self.artifact_keyring.is_some(),
                "--artifact-keyring needs --artifact-check, or the managers could turn the check off",
            ),
            (
                !self.artifact_registry.as_ref().is_none_or(is_web),
                "--artifact-registry needs an http or https URL",
            ),
        ];
        if let Some((_, advice)) = mistakes.into_iter().find(|(made, _)| *made) {
            return Err(Failure::Usage(advice.to_owned()));
        }
        let whole =
            |path: Option<PathBuf>| path.map(std::path::absolute).transpose().map_err(failed);
        let trust = TrustSettings {
            keyring: whole(self.keyring)?,
            deploy_policy: whole(self.deploy_policy)?,
            artifact_check: self.artifact_check,
            artifact_keyring: whole(self.artifact_keyring)?,
            signed_pods_only: self.signed_pods_only,
        };
        let unpacked_max = self.artifact_size_max.map(|Size(bytes)| bytes);
        Ok((
            trust,
            ArtifactSettings {
                registry: self.artifact_registry,
                unpacked_max,
                cert_dirs: Vec::new(),
            },
        ))
    }
}
