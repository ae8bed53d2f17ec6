//! Finds and reads the unit files that a command names.
//!
//! Invariant: a unit is named by its path. An instance with no file of its own has its template's.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use muster_model::{
    encoding,
    limits::UNIT_BYTES_MAX,
    spec::ServiceSpec,
    unit::{UnitName, UnitOption},
    validate,
};

use super::{Remarks, Weight, build, syntax};
use crate::{
    Sandbox,
    diagnostic::{Diagnostics, Severity},
    report::{Report, problem},
    source::{Place, Source, read_bounded},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Units {
    /// In the order of the paths. A template is inactive, and any other is launched unless its
    /// `[X-Muster]` says otherwise.
    pub specs: Vec<ServiceSpec>,
    pub warnings: Vec<String>,
}

/// Whether the path is meant as a unit: by its suffix, or else by a section's heading at its top.
pub fn is_unit(path: &Path) -> bool {
    let suffix = path.extension().and_then(|suffix| suffix.to_str()).unwrap_or_default();
    let starts_as_one = || {
        let bytes = read_bounded(path, UNIT_BYTES_MAX).unwrap_or_default();
        let text = encoding::lossy(&bytes);
        let mut lines = text.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with(['#', ';']));
        let heading = first.and_then(|line| line.strip_prefix('[')?.strip_suffix(']'));
        heading.is_some_and(|name| name.starts_with(|c: char| c.is_ascii_uppercase()))
    };
    // A pipe can be read only once.
    UnitName::SUFFIXES.contains(&suffix) || (path.is_file() && starts_as_one())
}

pub fn load(paths: &[PathBuf]) -> Result<Units, Diagnostics> {
    load_reporting(paths, Report::new(true))
}

/// As [`load`], with no file but the sandbox's.
pub fn load_in(sandbox: Sandbox, paths: &[PathBuf]) -> Result<Units, Diagnostics> {
    load_reporting(paths, Report::new(true).confined(sandbox))
}

fn load_reporting(paths: &[PathBuf], report: Report) -> Result<Units, Diagnostics> {
    let (mut specs, mut places) = (Vec::new(), BTreeMap::new());
    for path in paths {
        let Some(spec) = read(path, &report) else { continue };
        let place = *places.entry(spec.name.as_str().to_ascii_lowercase()).or_insert(specs.len());
        match specs.get(place) {
            None => specs.push(spec),
            Some(earlier) if *earlier == spec => {}
            Some(ServiceSpec { name, .. }) => {
                let message = format!("{}: another of the files is {name} too", path.display());
                report.error(None, problem(message).help("units' names differ in more than case"));
            }
        }
    }
    let found = report.finish();
    if found.iter().any(|one| one.severity == Severity::Error) {
        return Err(Diagnostics(found));
    }
    Ok(Units { specs, warnings: found.iter().map(ToString::to_string).collect() })
}

fn read(path: &Path, report: &Report) -> Option<ServiceSpec> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().parse::<UnitName>();
    let name = name.map_err(|it| report.error(None, format!("{}: {it}", path.display()))).ok()?;
    let source = source(path, &name, report)?;
    let mut remarks = Remarks::default();
    let syntax::Parsed { file, lines } = syntax::parse(&source.text, &mut remarks);
    let spec = build(&name, file, &lines, &mut remarks);
    let options = spec.task.unit.as_deref().map_or(&[][..], |file| file.options());
    if remarks.0.iter().all(|(weight, ..)| *weight == Weight::Warning) {
        if options.is_empty() {
            remarks.warn(1, "the unit has no options, so systemd will not load it");
        }
        for found in validate::service(&spec) {
            let at = options.iter().rposition(|option| sets(option, found.field));
            remarks.error(at.and_then(|at| lines.get(at).copied()), found.message);
        }
    }
    for (weight, line, problem) in remarks.0 {
        let line = line.unwrap_or(1);
        let column = source.line(line).chars().take_while(|c| c.is_whitespace()).count() + 1;
        let place = Place { source: source.clone(), line, column };
        match weight {
            Weight::Error | Weight::Strict => report.error(&place, problem),
            Weight::Warning => report.warn(&place, problem),
        }
    }
    Some(spec)
}

/// Whether the option is one from which the spec's field is made.
fn sets(option: &UnitOption, field: &str) -> bool {
    let keys = [
        ("task.readiness", "X-Muster", "Readiness"),
        ("task.secrets", "X-Muster", "Secret"),
        ("rollout", "X-Muster", "Rollout"),
        ("task.placement", "X-Fleet", "MachineOf"),
    ];
    keys.iter().any(|(start, section, key)| {
        field.starts_with(start) && option.section == *section && option.name.contains(key)
    })
}

fn source(path: &Path, name: &UnitName, report: &Report) -> Option<Rc<Source>> {
    let found = report.read(path, None).or_else(|absent| {
        let Some(template) = name.template() else { return Err(absent) };
        let neither = format!("{} does not exist, nor does {template} beside it", path.display());
        let help = "`muster unit start` can use a template that the cluster has stored";
        report
            .read(&path.with_file_name(template.as_str()), None)
            .map_err(|_| problem(neither).help(help))
    });
    found.map_err(|absent| report.error(None, absent)).ok()?
}
