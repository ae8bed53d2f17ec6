//! Measures three real managers with thousands of simulated nodes.
//!
//! Invariant: each size and shape gets a fresh cluster, and a figure is taken only once the
//! managers' API bears out what the nodes have counted.

pub mod agents;
mod report;
mod rig;
mod trial;

use std::path::PathBuf;

use muster_workload::Shape;

use self::report::Report;
use crate::{Result, require};

#[derive(clap::Args)]
pub struct Options {
    /// The muster binary
    #[arg(long, default_value = "target/release/muster")]
    pub muster: PathBuf,
    /// How many nodes, a multiple of 20; may be repeated
    #[arg(long, value_name = "COUNT", default_values_t = [500, 5000], value_parser = nodes)]
    pub nodes: Vec<u32>,
    /// How many tasks for each node
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=100))]
    pub tasks_per_node: u32,
    /// `large` or `stacks`; may be repeated
    #[arg(long = "shape", value_name = "SHAPE", default_values_t = Shape::ALL, value_parser = shape)]
    pub shapes: Vec<Shape>,
    /// Kill no leader and lose no nodes
    #[arg(long)]
    pub no_faults: bool,
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
}

fn nodes(text: &str) -> std::result::Result<u32, &'static str> {
    let fits = |count: &u32| (20..=16_000).contains(count) && count.is_multiple_of(20);
    text.parse().ok().filter(fits).ok_or("give a multiple of 20, up to 16000")
}

fn shape(text: &str) -> std::result::Result<Shape, &'static str> {
    Shape::ALL.into_iter().find(|it| it.to_string() == text).ok_or("give `large` or `stacks`")
}

/// Returns the report. Progress goes to standard error.
pub fn run(options: &Options) -> Result<String> {
    require(&[])?;
    if !options.muster.is_file() {
        return Err(format!("{} is not there; build it first", options.muster.display()).into());
    }
    let mut report = Report::default();
    for &shape in &options.shapes {
        for &nodes in &options.nodes {
            report.0.push(trial::run(options, shape, nodes)?);
        }
    }
    Ok(if options.json { format!("{:#}", report.to_json()) } else { report.to_string() })
}
