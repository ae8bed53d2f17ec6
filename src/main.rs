//! The `muster` binary: a node, and the command that talks to one.
//!
//! Invariant: no thread exists before a node's command is called, because its helpers fork.

// The future of a node's life nests all the others.
#![recursion_limit = "256"]

mod cli;
mod node;
#[cfg(test)]
mod surface;

use std::process::ExitCode;

use crate::cli::{Arguments, Command};

#[global_allocator]
static HEAP: muster_heap::Allocator = muster_heap::Allocator;

fn main() -> ExitCode {
    let Arguments { command, options } = match cli::arguments() {
        Ok(arguments) => arguments,
        Err(code) => return code,
    };
    match command {
        Command::Serve(_) | Command::Down(_) | Command::Restore(_)
            if let Err(code) = options.check_local() =>
        {
            code
        }
        Command::Serve(arguments) => node::serve(*arguments),
        Command::Down(arguments) => node::down(arguments),
        Command::Restore(arguments) => node::restore(arguments),
        Command::Helper(arguments) => node::helper(arguments),
        Command::Completion { shell } => cli::completion(shell),
        Command::ManPages { dir } => cli::man_pages(&dir),
        Command::Check(files) => cli::check(&files, &options),
        Command::Schema { of } => cli::schema::print(of),
        Command::Sign(arguments) => cli::conclude(cli::sign::run(&arguments)),
        Command::Context(command) => cli::context(command, &options),
        Command::Client(request) => cli::run(request, &options),
    }
}
