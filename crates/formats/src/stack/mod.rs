//! Stack files: Docker Swarm's, and today's Compose specification.
//!
//! Invariant: every key ends in the deployment, in a warning or in an error.

mod build;
mod canonical;
mod dotenv;
mod env_files;
mod extends;
mod interpolate;
mod json_schema;
mod merge;
mod name;
mod paths;
mod project;
mod resolved;
mod scalar;
mod schema;
mod shape;
mod short;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::PathBuf};

use muster_model::{command::Deployment, name::StackName};

pub use self::json_schema::json_schema;
pub use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::{Sandbox, diagnostic::Severity, report::Report, tree::Node};

/// The most that `LoadOptions::stdin`, or any file, may hold.
pub const FILE_BYTES_MAX: usize = crate::source::FILE_BYTES_MAX;

#[derive(Clone, Default)]
pub struct LoadOptions {
    /// Wins over `COMPOSE_PROJECT_NAME`, the files' `name:` and the folder's name.
    pub name: Option<String>,
    /// The caller's environment. It wins over every file of variables.
    pub environment: BTreeMap<String, String>,
    /// Files of variables, read after `.env`. Later ones win.
    pub env_files: Vec<PathBuf>,
    /// With none, those in `COMPOSE_PROFILES` are active.
    pub profiles: Vec<String>,
    /// What the file `-` holds.
    pub stdin: Option<Vec<u8>>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// What may be there by the time of a deploy, such as a secret's file, is only warned of.
    #[default]
    Check,
    Deploy,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stack {
    pub name: StackName,
    /// Without logins, and not pruning. After a check it may lack what was warned of.
    pub deployment: Deployment,
    /// The merged, interpolated file in long syntax, as `docker stack config` prints it.
    pub resolved: serde_json::Value,
    pub warnings: Vec<Diagnostic>,
}

/// Reads `files`, of which later ones override earlier ones.
pub fn load(files: &[PathBuf], options: &LoadOptions) -> Result<Stack, Diagnostics> {
    load_reporting(files, options, Report::new(options.purpose == Purpose::Deploy))
}

/// As [`load`], with no file but the sandbox's.
pub fn load_in(
    sandbox: Sandbox,
    files: &[PathBuf],
    options: &LoadOptions,
) -> Result<Stack, Diagnostics> {
    let report = Report::new(options.purpose == Purpose::Deploy);
    load_reporting(files, options, report.confined(sandbox))
}

fn load_reporting(
    files: &[PathBuf],
    options: &LoadOptions,
    report: Report,
) -> Result<Stack, Diagnostics> {
    let stack = read(files, options, &report);
    let found = report.finish();
    match stack {
        Some(stack) if found.iter().all(|one| one.severity == Severity::Warning) => {
            Ok(Stack { warnings: found, ..stack })
        }
        _ => Err(Diagnostics(found)),
    }
}

fn read(files: &[PathBuf], options: &LoadOptions, report: &Report) -> Option<Stack> {
    let project::Project { name, mut tree, variables } = project::read(files, options, report)?;
    let inactive = take_inactive(&mut tree, options, &variables);
    env_files::apply(&mut tree, &variables, report);
    let deployment = build::deployment(&name, &tree, &inactive, report);
    let resolved = resolved::json(&name, &tree);
    Some(Stack { name, deployment, resolved, warnings: Vec::new() })
}

/// Removes the services that have profiles, none of them active.
fn take_inactive(
    tree: &mut Node,
    options: &LoadOptions,
    variables: &interpolate::Variables,
) -> crate::tree::Map {
    let mut active: Vec<&str> = options.profiles.iter().map(String::as_str).collect();
    if let (true, Some(list)) = (active.is_empty(), variables.get("COMPOSE_PROFILES")) {
        active.extend(list.split(',').map(str::trim));
    }
    let is_inactive = |_: &String, service: &mut Node| {
        let profiles = service.strings("profiles");
        let is_listed = |name: &&str| *name == "*" || profiles.iter().any(|own| own == name);
        !profiles.is_empty() && !active.iter().any(is_listed)
    };
    let services = tree.get_mut("services").and_then(Node::as_map_mut);
    services.map(|services| services.extract_if(.., is_inactive).collect()).unwrap_or_default()
}
