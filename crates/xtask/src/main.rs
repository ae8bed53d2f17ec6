//! The project's chores. The Makefile calls these.

mod host;

use std::process::ExitCode;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(about)]
enum Task {
    /// Run a command in a fresh test host, which has no route out and is removed afterwards
    Host(host::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Host(options) => host::run(&options),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

/// Fails unless test hosts that run `programs` can be made here.
fn require(programs: &[&str]) -> Result<()> {
    let missing = muster_lab::missing(programs).join(", ");
    if missing.is_empty() { Ok(()) } else { Err(format!("this needs {missing}").into()) }
}
