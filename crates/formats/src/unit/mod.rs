//! systemd unit files, as fleet reads them.
//!
//! Invariant: a file that fleet takes has fleet's hash here. Only `[X-Fleet]` and `[X-Muster]` are
//! interpreted; every other section is systemd's.

mod extension;
mod files;
mod fleet;
mod syntax;
mod systemd;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc};

use muster_model::{
    spec::{Driver, NetworkMode, ServiceSpec, TaskSpec},
    unit::{UnitFile, UnitName, UnitOption, UnitState},
    validate,
};

pub use self::files::{Units, is_unit, load, load_in};
use crate::report::Problem;

/// The first thing that is wrong with a unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitError {
    /// Absent for options that came from no text.
    pub line: Option<usize>,
    pub message: String,
}

impl fmt::Display for UnitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.iter().try_for_each(|line| write!(f, "line {line}: "))?;
        f.write_str(&self.message)
    }
}

impl std::error::Error for UnitError {}

pub fn parse(text: &str) -> Result<UnitFile, UnitError> {
    let mut remarks = Remarks::default();
    let parsed = syntax::parse(&text.replace("\r\n", "\n"), &mut remarks);
    remarks.first_error().map_or(Ok(parsed.file), Err)
}

/// As on fleet's server, a key of `[X-Fleet]` that is unknown is passed over.
pub fn spec(name: &UnitName, file: UnitFile, target: UnitState) -> Result<ServiceSpec, UnitError> {
    let mut remarks = Remarks::default();
    let spec = ServiceSpec { target, ..build(name, file, &[], &mut remarks) };
    validate::service(&spec).into_iter().for_each(|it| remarks.error(None, it.message));
    remarks.first_error().map_or(Ok(spec), Err)
}

/// `lines` has the line of each of the file's options, if it came from a text.
fn build(name: &UnitName, file: UnitFile, lines: &[usize], remarks: &mut Remarks) -> ServiceSpec {
    let file = Arc::new(file);
    let task = TaskSpec {
        driver: Driver::Systemd,
        unit: Some(file.clone()),
        network: NetworkMode::Host,
        ..TaskSpec::default()
    };
    let bare = ServiceSpec::new(name.clone().into(), task);
    // A template is checked as one of its instances would be, and keeps no rule of theirs.
    let sample = name.is_template().then(|| format!("{}@1.{}", name.prefix(), name.suffix()));
    let sample = sample.and_then(|sample| sample.parse().ok());
    let unfolded =
        |it: &UnitOption| UnitOption { value: systemd::unfolded(&it.value), ..it.clone() };
    let options: Vec<_> = file.options().iter().map(unfolded).collect();
    let unit = Unit { name: sample.as_ref().unwrap_or(name), options: &options, lines };
    let mut spec = bare.clone();
    fleet::read(&unit, &mut spec, remarks);
    extension::read(&unit, &mut spec, remarks);
    match name.is_template() {
        true => ServiceSpec { mode: spec.mode, target: UnitState::Inactive, ..bare },
        false => spec,
    }
}

struct Unit<'a> {
    name: &'a UnitName,
    /// With their continued lines joined.
    options: &'a [UnitOption],
    lines: &'a [usize],
}

impl<'a> Unit<'a> {
    /// Each option with its line.
    fn section(&self, section: &str) -> impl Iterator<Item = (&'a UnitOption, Option<usize>)> {
        let lines = self.lines.iter().copied().map(Some).chain(std::iter::repeat(None));
        self.options.iter().zip(lines).filter(move |(option, _)| option.section == section)
    }

    /// fleet's four specifiers. Any other stays as it is written.
    fn expand(&self, text: &str) -> String {
        text.replace("%n", self.name.as_str())
            .replace("%N", self.name.stem())
            .replace("%p", self.name.prefix())
            .replace("%i", self.name.instance().unwrap_or_default())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Weight {
    Error,
    /// An error in a file, which fleet's API lets pass.
    Strict,
    Warning,
}

/// What there is to say about a unit, each with its line.
#[derive(Default)]
struct Remarks(Vec<(Weight, Option<usize>, Problem)>);

impl Remarks {
    fn add(&mut self, weight: Weight, line: impl Into<Option<usize>>, it: impl Into<Problem>) {
        self.0.push((weight, line.into(), it.into()));
    }

    fn error(&mut self, line: impl Into<Option<usize>>, problem: impl Into<Problem>) {
        self.add(Weight::Error, line, problem);
    }

    fn warn(&mut self, line: impl Into<Option<usize>>, problem: impl Into<Problem>) {
        self.add(Weight::Warning, line, problem);
    }

    fn first_error(self) -> Option<UnitError> {
        let (_, line, problem) =
            self.0.into_iter().find(|(weight, ..)| *weight == Weight::Error)?;
        Some(UnitError { line, message: problem.into_message() })
    }
}
