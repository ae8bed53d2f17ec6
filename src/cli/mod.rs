//! The commands that talk to a node, and `check`.
//!
//! Invariant: they reach the node through its native API alone. Exit code 0 means
//! done, 1 that it failed, and 2 that the input was wrong and nothing was changed.

mod arguments;
mod attend;
mod backup;
mod bootstrap;
mod change;
mod cluster;
mod content;
mod context;
mod contexts;
mod deploy;
mod docker_volume;
mod doctor;
mod events;
mod failure;
mod image;
mod import;
pub mod input;
mod inside;
mod job;
mod launch;
mod list;
mod lock;
mod logs;
#[cfg(test)]
mod manual;
mod manuals;
mod network;
mod node_add;
mod nodes;
mod one_off;
pub mod output;
mod plan;
mod pod;
mod poll;
mod progress;
mod rebalance;
mod rollout;
#[cfg(test)]
mod samples;
mod save;
pub mod schema;
pub mod sign;
mod stack;
mod table;
mod target;
mod terminal;
mod top;
mod trust;
mod unit;
mod unit_files;
mod users;
mod volume;
mod wait;
mod why;

use std::{process::ExitCode, time::SystemTime};

use clap::Parser;
use muster_api::{
    Method,
    client::{Client, Url},
    escape, view,
};
use muster_model::{content::ContentKind, time::Timestamp};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use self::arguments::{Options, Request};
pub use self::{
    arguments::{Arguments, Command},
    bootstrap::Workloads,
    failure::Failure,
    manuals::{completion, man_pages},
    target::{DEFAULT_DATA_DIR, SOCKET_NAME, Target, environment},
};

/// The command line, or the exit code once the help or the fault has been printed.
pub fn arguments() -> Result<Arguments, ExitCode> {
    Arguments::try_parse().map_err(|error| {
        // A fault quotes its argument, which a script may have had from somebody else.
        let said = error.render().to_string();
        if escape::text(&said) == said {
            drop(error.print());
        } else {
            output::note(&said);
        }
        ExitCode::from(if error.use_stderr() { 2 } else { 0 })
    })
}

pub fn check(files: &stack::Files, options: &Options) -> ExitCode {
    conclude(stack::check(files, options.json))
}

pub fn context(command: context::Command, options: &Options) -> ExitCode {
    conclude(context::run(command, options, &target::environment))
}

pub fn run(request: Request, options: &Options) -> ExitCode {
    conclude(options.target.host(&target::environment).and_then(|host| {
        let Options { json, stale, .. } = *options;
        if stale && !request.only_looks() {
            return Err(Failure::Usage(
                "--stale is for commands that list the cluster's state".into(),
            ));
        }
        let session = Session { client: Client::to(host).stale(stale), json, stale };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Failure::Failed(format!("cannot start: {error}")))?;
        let result = runtime.block_on(dispatch(&session, request));
        // A thread may still be waiting on standard input or output.
        runtime.shutdown_background();
        if stale && result.is_ok() {
            output::warning("this is the last known state, and may be stale");
        }
        result
    }))
}

async fn dispatch(session: &Session, request: Request) -> Result<(), Failure> {
    match request {
        Request::Up(arguments) => deploy::up(session, &arguments).await,
        Request::Deploy(arguments) => deploy::deploy(session, &arguments).await,
        Request::Plan(stack) => deploy::plan(session, &stack).await,
        Request::Ls => list::services(session).await,
        Request::Ps { of, all } => list::tasks(session, view::TaskFilter { of, all }).await,
        Request::Logs(arguments) => logs::run(session, arguments).await,
        Request::Events(arguments) => events::run(session, arguments).await,
        Request::Job(command) => job::run(session, command).await,
        Request::Unit(command) => unit::run(session, command).await,
        Request::Pod(command) => pod::run(session, command).await,
        Request::Why { name } => why::run(session, &name).await,
        Request::Inspect { name } => list::inspect(session, "objects", &name).await,
        Request::Scale { counts, waiting } => change::scale(session, counts, &waiting).await,
        Request::Restart { service, waiting } => change::restart(session, &service, &waiting).await,
        Request::Rebalance { services, waiting } => {
            rebalance::run(session, services, &waiting).await
        }
        Request::Rollout(command) => rollout::run(session, command).await,
        Request::Rm { names, waiting } => change::remove(session, &names, &waiting).await,
        Request::Run(arguments) => one_off::run(session, arguments).await,
        Request::Exec(arguments) => inside::exec(session, arguments).await,
        Request::Top(arguments) => top::run(session, arguments).await,
        Request::Secret(command) => content::run(session, ContentKind::Secret, command).await,
        Request::Config(command) => content::run(session, ContentKind::Config, command).await,
        Request::Network(command) => network::run(session, command).await,
        Request::Volume(command) => volume::run(session, command).await,
        Request::Image(command) => image::run(session, command).await,
        Request::Import(command) => import::run(session, command).await,
        Request::Node(command) => nodes::run(session, command).await,
        Request::Token(arguments) => cluster::token(session, arguments).await,
        Request::Cluster(command) => cluster::run(session, command).await,
        Request::Ca(command) => cluster::ca(session, command).await,
        Request::Trust(command) => trust::run(session, command).await,
        Request::Autolock { switch } => lock::autolock(session, switch).await,
        Request::Doctor { nodes } => doctor::run(session, nodes).await,
        Request::User(command) => users::run(session, command).await,
        Request::Audit(arguments) => users::audit(session, arguments).await,
        Request::DialStdio => {
            let socket = session.client.socket();
            let socket = socket.ok_or_else(|| Failure::Usage("this takes a socket".into()))?;
            Ok(muster_api::client::relay_stdio(socket).await?)
        }
        Request::Unlock => lock::unlock(session).await,
        Request::Backup(arguments) => backup::run(session, arguments).await,
    }
}

/// Prints the failure, if there is one.
pub fn conclude(result: Result<(), Failure>) -> ExitCode {
    let Err(failure) = result else { return ExitCode::SUCCESS };
    output::failure(&failure);
    failure.exit_code().into()
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Marks an object, or each of a list.
fn mark_stale(result: &mut Value) {
    match result {
        Value::Array(all) => all.iter_mut().for_each(mark_stale),
        Value::Object(fields) => drop(fields.insert("stale".into(), true.into())),
        _ => {}
    }
}

/// The node that a command talks to, and the form in which its result is wanted.
struct Session {
    client: Client,
    json: bool,
    stale: bool,
}

impl Session {
    fn show<T: Serialize>(
        &self,
        result: &T,
        text: impl FnOnce(&T) -> String,
    ) -> Result<(), Failure> {
        if self.json { self.show_json(result) } else { output::text(&text(result)) }
    }

    fn show_json(&self, result: &impl Serialize) -> Result<(), Failure> {
        match self.stale.then(|| serde_json::to_value(result).ok()).flatten() {
            Some(mut result) => {
                mark_stale(&mut result);
                output::json(&result)
            }
            None => output::json(result),
        }
    }

    async fn list<T: Serialize + DeserializeOwned>(
        &self,
        url: Url,
        table: impl FnOnce(&[T]) -> String,
    ) -> Result<(), Failure> {
        self.show(&self.client.get::<Vec<T>>(url).await?, |all| table(all))
    }

    async fn remove(&self, collection: &str, names: &[String]) -> Result<view::Outcome, Failure> {
        Ok(self.client.act(Method::DELETE, Url::of(&[collection, &names.join(",")])).await?)
    }
}
