//! The planner's benchmarks: CPU time and memory, with no store and no network.
//!
//! Invariant: each sample is a process of its own, so that none inherits another's heap.

pub(crate) mod leader;
pub(crate) mod meter;
mod rows;

use std::{
    env,
    process::{Command, Stdio},
};

use serde_json::json;

use self::rows::{ROWS, Row};
use crate::{Result, three_digits};

#[derive(clap::Args)]
pub struct Options {
    /// Measure only the rows whose names begin with these words
    #[arg(value_name = "ROW")]
    pub rows: Vec<String>,
    /// How often to take each figure
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    pub rounds: u32,
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
    /// Take one sample of one row, in this process
    #[arg(long, hide = true)]
    pub sample: bool,
}

/// One figure of a row, over all rounds.
struct Line {
    row: String,
    what: String,
    unit: String,
    /// In rising order.
    samples: Vec<f64>,
}

/// Returns the report. Progress goes to standard error.
pub fn run(options: &Options) -> Result<String> {
    let rows = options.rows.iter().map(|name| named(name)).collect::<Result<Vec<_>>>()?.concat();
    if let (true, [row]) = (options.sample, &rows[..]) {
        // As a manager does with a large state, where the kernel has them.
        drop(muster_heap::use_huge_pages());
        return Ok(json!(row.run()?).to_string());
    }
    let mut lines = Vec::new();
    for &row in if rows.is_empty() { &ROWS[..] } else { &rows } {
        lines.extend(measure(row, options.rounds)?);
    }
    Ok(match options.json {
        true => format!("{:#}", lines.iter().map(Line::json).collect::<serde_json::Value>()),
        false => lines.iter().map(Line::text).collect::<Vec<_>>().join("\n"),
    })
}

/// A row's name, or its first words.
fn named(name: &str) -> Result<Vec<Row>> {
    let is_meant = |row: &Row| format!("{}-", row.name()).starts_with(&format!("{name}-"));
    let rows: Vec<_> = ROWS.into_iter().filter(is_meant).collect();
    if rows.is_empty() {
        let names = ROWS.map(Row::name).join(", ");
        return Err(format!("there is no row {name:?}; the rows are {names}").into());
    }
    Ok(rows)
}

fn measure(row: Row, rounds: u32) -> Result<Vec<Line>> {
    let (name, mut lines) = (row.name(), Vec::<Line>::new());
    for round in 1..=rounds {
        eprintln!("{name}: round {round} of {rounds}");
        let mut sample = Command::new(env::current_exe()?);
        let output =
            sample.args(["planner", "--sample", &name]).stderr(Stdio::inherit()).output()?;
        if !output.status.success() {
            return Err(format!("row {name} failed: {}", output.status).into());
        }
        let figures: Vec<(String, f64, String)> = serde_json::from_slice(&output.stdout)?;
        for (at, (what, value, unit)) in figures.into_iter().enumerate() {
            match lines.get_mut(at) {
                Some(line) => line.samples.push(value),
                None => lines.push(Line { row: name.clone(), what, unit, samples: vec![value] }),
            }
        }
    }
    lines.iter_mut().for_each(|line| line.samples.sort_by(f64::total_cmp));
    Ok(lines)
}

impl Line {
    /// The median, the lowest and the highest.
    fn summary(&self) -> [f64; 3] {
        let (samples, last) = (&self.samples, self.samples.len() - 1);
        [f64::midpoint(samples[last / 2], samples[last.div_ceil(2)]), samples[0], samples[last]]
    }

    fn json(&self) -> serde_json::Value {
        let [median, lowest, highest] = self.summary();
        json!({
            "row": self.row, "figure": self.what.trim(), "unit": self.unit,
            "median": median, "lowest": lowest, "highest": highest,
        })
    }

    fn text(&self) -> String {
        let Self { row, what, unit, .. } = self;
        let [median, lowest, highest] = self.summary().map(three_digits);
        format!("{row:<21}{what:<27}{median:>8} {unit:<8}({lowest}–{highest})")
    }
}
