//! The command line of the project's chores.

use std::process::ExitCode;

use clap::Parser;
use xtask::{bench, cluster, demo, host, package, planner, scale};

#[global_allocator]
static HEAP: muster_heap::Allocator = muster_heap::Allocator;

#[derive(Parser)]
#[command(about)]
enum Task {
    /// Start a node on this machine and deploy the example
    Demo(demo::Options),
    /// Run five nodes in test hosts, with a prompt for commands and faults
    Cluster(cluster::Options),
    /// Measure Muster beside Docker Swarm and Nomad, on equal test hosts
    Bench(bench::Options),
    #[command(hide = true)]
    Bare(bench::bare::Options),
    /// Measure the planner alone, up to a million tasks
    Planner(planner::Options),
    /// Measure how the cost of an input grows when it is ten times as large
    Growth(xtask::growth::Options),
    /// Measure three managers with thousands of simulated nodes
    Scale(scale::Options),
    /// Play nodes for `scale`, which starts this itself
    #[command(hide = true)]
    ScaleAgents(scale::agents::Options),
    /// Run a command in a fresh test host, which has no route out and is removed afterwards
    Host(host::Options),
    /// Pack a binary as a .deb and a tarball
    Package(package::Options),
}

fn show(report: String) -> ExitCode {
    println!("{report}");
    ExitCode::SUCCESS
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(options) => demo::run(&options).map(|()| ExitCode::SUCCESS),
        Task::Cluster(options) => {
            cluster::run(&options, std::io::stdin().lock()).map(|()| ExitCode::SUCCESS)
        }
        Task::Bench(options) => bench::run(&options).map(show),
        Task::Planner(options) => planner::run(&options).map(show),
        Task::Growth(options) => xtask::growth::run(&options).map(show),
        Task::Bare(options) => bench::bare::run(&options).map(|()| ExitCode::SUCCESS),
        Task::Scale(options) => scale::run(&options).map(show),
        Task::ScaleAgents(options) => scale::agents::run(options).map(|()| ExitCode::SUCCESS),
        Task::Host(options) => host::run(&options),
        Task::Package(options) => package::run(&options).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
