//! Measures each kind of input at a size that is large in real use, and at ten times that.
//!
//! Invariant: a row fails if its input is refused, so no figure is that of a refusal.

mod commands;
mod files;

use std::time::Duration;

use crate::{Result, three_digits};

const FACTOR: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    /// Measure only the rows whose names begin with these words
    #[arg(value_name = "ROW")]
    pub rows: Vec<String>,
    /// How often to take each time, of which the least counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    pub rounds: u32,
}

/// A name, the usual size, and the CPU time that an input of a size takes.
type Row = (&'static str, usize, fn(usize) -> Result<Duration>);

/// Returns the report.
pub fn run(options: &Options) -> Result<String> {
    let all = || files::ROWS.iter().chain(commands::ROWS);
    let is_known = |start: &&String| all().any(|(name, ..)| name.starts_with(*start));
    if let Some(unknown) = options.rows.iter().find(|start| !is_known(start)) {
        let names = Vec::from_iter(all().map(|(name, ..)| *name)).join(", ");
        return Err(format!("there is no row {unknown:?}; the rows are {names}").into());
    }
    let is_asked = |(name, ..): &&Row| {
        options.rows.is_empty() || options.rows.iter().any(|start| name.starts_with(start))
    };
    let mut report = line("ROW", ["SIZE", "MS", "10× MS", "RATIO"].map(String::from));
    for &(name, size, measure) in all().filter(is_asked) {
        let least = |size| -> Result<f64> {
            let times = (0..options.rounds).map(|_| measure(size)).collect::<Result<Vec<_>>>();
            let times = times.map_err(|error| format!("row {name} failed at {size}: {error}"))?;
            Ok(times.into_iter().min().unwrap_or_default().as_secs_f64() * 1000.0)
        };
        let (usual, large) = (least(size)?, least(size * FACTOR)?);
        let [usual, large, ratio] = [usual, large, large / usual].map(three_digits);
        report = format!("{report}\n{}", line(name, [size.to_string(), usual, large, ratio]));
    }
    Ok(report)
}

fn line(name: &str, figures: [String; 4]) -> String {
    format!("{name:<22}{}", figures.map(|figure| format!("{figure:>9}")).concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rows_input_is_accepted() {
        for (name, _, measure) in files::ROWS.iter().chain(commands::ROWS) {
            measure(3).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }
}
