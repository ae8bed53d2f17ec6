//! Measures Muster beside its peers.
//!
//! Invariant: every figure comes from a fresh test host, and the systems take turns within each
//! round, so that a machine whose speed drifts treats them alike.
//!
//! A new row is a variant of [`Row`]; a new peer is a variant of [`Kind`] and a `System`.

pub mod bare;
mod chart;
mod client;
mod detour;
mod engine;
mod group;
mod muster;
mod nomad;
mod report;
mod rows;
mod subject;
mod swarm;
mod system;
mod targets;
mod timing;
mod traffic;
mod writes;

use std::path::PathBuf;

use clap::ValueEnum;

use self::report::{Column, Figures, Report};
pub use self::{rows::Row, system::Kind};
use crate::{Result, require};

#[derive(clap::Args)]
pub struct Options {
    /// The muster binary
    #[arg(long, default_value = "target/release/muster")]
    pub muster: PathBuf,
    /// Measure only this row; may be repeated
    #[arg(long = "row", value_name = "ROW")]
    pub rows: Vec<Row>,
    /// Measure only this system; may be repeated
    #[arg(long = "system", value_name = "SYSTEM")]
    pub systems: Vec<Kind>,
    /// How often to take each figure
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    pub rounds: u32,
    /// How many containers the rows that need many start
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub tasks: u32,
    /// Print one JSON document, with every sample
    #[arg(long)]
    pub json: bool,
    /// Also draw the leads over the peers into this SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
}

/// Returns the report. Progress goes to standard error.
pub fn run(options: &Options) -> Result<String> {
    // The peers would inherit the ban.
    muster_heap::allow_huge_pages()?;
    let systems = chosen(&options.systems);
    let mut rows = chosen(&options.rows);
    rows.retain(|row| !row.systems(&systems).is_empty());
    for row in &rows {
        match row.is_traffic() {
            true => require(traffic::PROGRAMS)?,
            false => row.systems(&systems).iter().try_for_each(|it| require(it.programs()))?,
        }
    }
    if systems.contains(&Kind::Muster) && !options.muster.is_file() {
        return Err(format!("{} is not there; build it first", options.muster.display()).into());
    }

    let mut report = Report::new(options.tasks);
    for row in rows {
        let mut figures = Figures::new(row);
        for round in 1..=options.rounds {
            for (column, sample) in row.round(&row.systems(&systems), options)? {
                let (title, unit) = (row.title(options.tasks), row.unit());
                eprintln!("{title}, round {round}, {column}: {sample:.3} {unit}");
                figures.add(column, sample);
            }
        }
        report.rows.push(figures);
    }
    if let Some(path) = &options.chart
        && let Err(cause) = std::fs::write(path, chart::draw(&report.leads())?)
    {
        // The figures took too long to be thrown away.
        eprintln!("warning: cannot write {}: {cause}", path.display());
    }
    Ok(if options.json { format!("{:#}", report.to_json()) } else { report.to_string() })
}

/// Those named, in their declared order, or all when none is.
fn chosen<T: ValueEnum + PartialEq>(named: &[T]) -> Vec<T> {
    let all = T::value_variants().iter();
    all.filter(|each| named.is_empty() || named.contains(each)).cloned().collect()
}

/// Its word on the command line.
fn word(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
