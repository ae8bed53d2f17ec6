//! Chooses the stack's name.
//!
//! Invariant: a name given as an option is used as it is or refused; only one
//! that Compose would tidy, a file's or a folder's, is tidied.

use std::path::Path;

use muster_model::name::StackName;

use super::{
    interpolate::{self, Variables},
    paths,
};
use crate::{
    report::{Report, problem},
    tree::Node,
};

pub(super) const VARIABLE: &str = "COMPOSE_PROJECT_NAME";

/// Leaves half of a service's name for its own part.
const TIDIED_CHARS_MAX: usize = 32;

pub(super) fn choose(
    given: Option<&str>,
    documents: &[Node],
    folder: &Path,
    variables: &Variables,
    report: &Report,
) -> Option<StackName> {
    let stand_in = || "default".parse().ok();
    if let Some(given) = given {
        let name = given.parse::<StackName>();
        return name.map_err(|error| report.error(None, error.to_string())).ok().or_else(stand_in);
    }
    // A fault in the name's variables is reported with the rest of its file.
    let written = documents.iter().rev().filter_map(|document| document.text("name"));
    let written =
        written.filter_map(|name| Some(interpolate::expand(name, &[variables]).ok()?.text));
    let folder = paths::absolute(folder);
    let folder = folder.file_name().map(|name| name.to_string_lossy().into_owned());
    let mut candidates = variables.get(VARIABLE).cloned().into_iter().chain(written).chain(folder);
    candidates.find(|name| !name.is_empty()).as_deref().and_then(tidy).or_else(|| {
        let problem =
            problem("the stack has no usable name").help("give one with --name or `name:`");
        report.defer(None, problem);
        stand_in()
    })
}

fn tidy(name: &str) -> Option<StackName> {
    name.parse().ok().or_else(|| {
        let kept = name.chars().filter(|c| c.is_ascii_alphanumeric() || "_-".contains(*c));
        let kept = kept.skip_while(|c| !c.is_ascii_alphanumeric()).take(TIDIED_CHARS_MAX);
        kept.collect::<String>().to_ascii_lowercase().parse().ok()
    })
}
