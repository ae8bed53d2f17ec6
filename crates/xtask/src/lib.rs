//! The project's chores, which the Makefile calls and the tests keep working.

pub mod bench;
pub mod cluster;
pub mod demo;
pub mod growth;
pub mod host;
pub mod package;
pub mod planner;
pub mod scale;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Fails unless test hosts that run `programs` can be made here.
fn require(programs: &[&str]) -> Result<()> {
    let missing = muster_lab::missing(programs).join(", ");
    if missing.is_empty() { Ok(()) } else { Err(format!("this needs {missing}").into()) }
}

fn three_digits(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|step| value.abs() < **step).count();
    format!("{value:.decimals$}")
}
