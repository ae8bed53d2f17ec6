//! The planner's benchmarks: CPU time and memory, with no store and no network.
//!
//! Invariant: each sample is a process of its own, so that none inherits another's heap.

mod leader;
mod meter;
mod rows;

use std::{
    env,
    process::{Command, ExitCode, Stdio},
};

use serde_json::json;

use self::rows::{ROWS, Row};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "the arguments are [--json] [--rounds N] [ROW...]";

/// One figure of a row, over all rounds.
struct Line {
    row: String,
    what: String,
    unit: String,
    /// In rising order.
    samples: Vec<f64>,
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let (mut as_json, mut rounds, mut is_sample, mut rows) = (false, 3, false, Vec::new());
    let mut arguments = env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            // Cargo adds it.
            "--bench" => {}
            "--json" => as_json = true,
            "--sample" => is_sample = true,
            "--rounds" => {
                let number = arguments.next().and_then(|text| text.parse().ok());
                rounds = number.filter(|it| *it > 0).ok_or("--rounds takes a number from 1")?;
            }
            name => rows.extend(named(name)?),
        }
    }
    if rows.is_empty() {
        rows.extend(ROWS);
    }
    let mut lines = Vec::new();
    for row in rows {
        match is_sample {
            true => println!("{}", json!(row.run()?)),
            false => lines.extend(measure(row, rounds)?),
        }
    }
    match (is_sample, as_json) {
        (true, _) => {}
        (_, true) => println!("{:#}", lines.iter().map(Line::json).collect::<serde_json::Value>()),
        (_, false) => lines.iter().for_each(Line::print),
    }
    Ok(())
}

/// A row's name, or its first words.
fn named(name: &str) -> Result<Vec<Row>> {
    let is_meant = |row: &Row| format!("{}-", row.name()).starts_with(&format!("{name}-"));
    let rows: Vec<_> = ROWS.into_iter().filter(is_meant).collect();
    if rows.is_empty() {
        let names = ROWS.map(Row::name).join(", ");
        return Err(format!("there is no row {name:?}; {USAGE}, and the rows {names}").into());
    }
    Ok(rows)
}

fn measure(row: Row, rounds: u32) -> Result<Vec<Line>> {
    let (name, mut lines) = (row.name(), Vec::<Line>::new());
    for round in 1..=rounds {
        eprintln!("{name}: round {round} of {rounds}");
        let mut sample = Command::new(env::current_exe()?);
        let output = sample.args(["--sample", &name]).stderr(Stdio::inherit()).output()?;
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

    fn print(&self) {
        let Self { row, what, unit, .. } = self;
        let [median, lowest, highest] = self.summary().map(three_digits);
        println!("{row:<21}{what:<27}{median:>8} {unit:<8}({lowest}–{highest})");
    }
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 5.0) as usize;
    format!("{value:.decimals$}")
}
