//! The commands that are a node rather than talk to one: `serve`, `down`, `restore` and `helper`.
//!
//! Invariant: each is called before the process has a second thread, which the helpers
//! rely on to fork.

mod addresses;
mod backoff;
mod bootstrap;
mod data_dir;
mod describe;
mod down;
mod enrol;
mod keyring;
mod life;
pub mod log_file;
mod logging;
mod management;
mod member;
mod notify;
mod parts;
mod record;
mod remote;
mod renewal;
mod restore;
mod serve;
mod session;
mod settings;
mod signals;
mod startup;
mod supervise;
mod tidy;
mod unlock;
mod values;

use std::{env, ffi::OsString, process::ExitCode, time::SystemTime};

use muster_model::time::Timestamp;

pub use self::{down::DownArgs, restore::RestoreArgs, settings::ServeArgs, values::Address};
use crate::cli::{Failure, conclude};

#[derive(Debug, clap::Args)]
pub struct HelperArgs {
    helper: Helper,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Helper {
    Spawner,
    Dns,
    Tunnel,
}

pub fn serve(arguments: ServeArgs) -> ExitCode {
    conclude(arguments.settle(&|name| env::var_os(name)).and_then(|settings| {
        let log = settings.log;
        log.start()?;
        let unknown = settings::unknown_variables(env::vars_os().map(|(name, _)| name));
        for warning in settings.fleet.warnings.iter().cloned().chain(unknown) {
            tracing::warn!("{warning}");
        }
        serve::run(settings).map_err(|failure| log.last_words(failure))
    }))
}

pub fn down(arguments: DownArgs) -> ExitCode {
    conclude(start_logging().and_then(|()| down::run(arguments)))
}

pub fn restore(arguments: RestoreArgs) -> ExitCode {
    conclude(start_logging().and_then(|()| restore::run(arguments)))
}

pub fn helper(HelperArgs { helper, arguments }: HelperArgs) -> ExitCode {
    match helper {
        Helper::Spawner => muster_runtime::spawner_main(&arguments),
        Helper::Dns => muster_net::dns_helper_main(&arguments),
        Helper::Tunnel => muster_net::tunnel_helper_main(&arguments),
    }
}

/// For a command that is no node, and has no flags for it.
fn start_logging() -> Result<(), Failure> {
    let level = settings::Variables(&|name| env::var_os(name)).log_level()?;
    logging::Log { level: level.unwrap_or_default(), ..logging::Log::default() }.start()
}

fn require_root(command: &str) -> Result<(), Failure> {
    if rustix::process::geteuid().is_root() {
        return Ok(());
    }
    Err(failed(format!(
        "`muster {command}` needs root, for tasks' namespaces, mounts, cgroups and rules\n\
         Run it with sudo."
    )))
}

fn failed(cause: impl ToString) -> Failure {
    Failure::Failed(cause.to_string())
}

fn removed() -> Failure {
    let said = "this node was removed from the cluster, and its tasks are stopped\n\
                To join as a new node, give an empty data directory.";
    // The unit starts a node again after any other failure.
    if notify::socket().is_some() { Failure::Usage(said.to_owned()) } else { failed(said) }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}
