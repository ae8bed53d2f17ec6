//! Swarm's templates: Go's `text/template`, over a task's identity.
//!
//! Invariant: expansion is bounded in depth, steps and output, and an error
//! about a secret quotes nothing of it.

mod eval;
mod functions;
mod lex;
mod log_tag;
mod parse;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;

use muster_model::{
    Labels,
    content::{ContentKind, Payload},
    image::Platform,
    name::ServiceName,
    spec::{MountSource, TaskSpec},
};

pub use self::log_tag::{LogSource, check_log_tag, expand_log_tag};

/// What a template can know about its task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Context {
    pub service_id: String,
    pub service_name: String,
    pub service_labels: Labels,
    pub node_id: String,
    pub node_hostname: String,
    pub node_platform: Platform,
    pub task_id: String,
    /// The slot's number, or for a task of a global service its node's id.
    pub task_slot: String,
}

impl Context {
    /// Stand-ins for what only a running task has, to check a template before there is one.
    pub fn example(service: &ServiceName, labels: &Labels) -> Self {
        Self {
            service_id: "serviceid".to_owned(),
            service_name: service.to_string(),
            service_labels: labels.clone(),
            node_id: "nodeid".to_owned(),
            node_hostname: "node".to_owned(),
            node_platform: Platform::native(),
            task_id: "taskid".to_owned(),
            task_slot: "1".to_owned(),
        }
    }
}

/// What a templated secret or config can read of its task.
#[derive(Clone, Default)]
pub struct Grants {
    /// By the target as the task's spec has it, and not expanded.
    pub secrets: BTreeMap<String, Payload>,
    pub configs: BTreeMap<String, Payload>,
    /// The task's environment, expanded.
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the template in {place} fails{}: {cause}", line.map_or(String::new(), |line| format!(" on line {line}")))]
pub struct TemplateError {
    /// What holds the template, such as `the hostname`.
    pub place: String,
    /// Absent if the template is a single line.
    pub line: Option<usize>,
    pub cause: String,
}

/// A failure, with the template's own words kept apart so that they can be withheld.
#[derive(Debug)]
struct Fault {
    offset: usize,
    problem: &'static str,
    detail: Option<String>,
}

impl Fault {
    fn new(problem: &'static str) -> Self {
        Self { offset: 0, problem, detail: None }
    }

    fn about(problem: &'static str, detail: impl Into<String>) -> Self {
        Self { offset: 0, problem, detail: Some(detail.into()) }
    }

    fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    fn into_error(self, place: &str, template: &[u8]) -> TemplateError {
        let breaks = |text: &[u8]| text.iter().filter(|byte| **byte == b'\n').count();
        let before = template.get(..self.offset).unwrap_or(template);
        TemplateError {
            place: place.to_owned(),
            line: (breaks(template) > 0).then(|| breaks(before) + 1),
            cause: match self.detail {
                Some(detail) => format!("{}: {detail}", self.problem),
                None => self.problem.to_owned(),
            },
        }
    }
}

/// `task` with its hostname, environment values and mounts expanded.
pub fn expand_task(task: &TaskSpec, context: &Context) -> Result<TaskSpec, TemplateError> {
    let mut task = task.clone();
    // One budget for all, or a spec of many short templates could fill the memory.
    let (root, mut work) = (value::Value::from(context), 0);
    let mut expand = |text: &mut String, place: &str| -> Result<(), TemplateError> {
        if text.contains("{{") {
            *text = expand_over(text, place, root.clone(), &mut work)?;
        }
        Ok(())
    };
    if let Some(hostname) = &mut task.container.hostname {
        expand(hostname, "the hostname")?;
    }
    for (name, value) in &mut task.process.env {
        expand(value, &format!("variable {name}"))?;
    }
    for mount in &mut task.mounts {
        let place = format!("the mount at {}", mount.target);
        expand(&mut mount.target, &place)?;
        match &mut mount.source {
            MountSource::Bind(bind) => expand(&mut bind.path, &place)?,
            MountSource::Volume(volume) => {
                let options = volume.driver_opts.values_mut().chain(volume.labels.values_mut());
                volume.name.iter_mut().chain(options).try_for_each(|text| expand(text, &place))?;
            }
            MountSource::Tmpfs(_) | MountSource::Image { .. } => {}
        }
    }
    Ok(task)
}

/// Expands one setting. `place` names it in an error.
pub fn expand_text(text: &str, place: &str, context: &Context) -> Result<String, TemplateError> {
    if !text.contains("{{") {
        return Ok(text.to_owned());
    }
    expand_over(text, place, context.into(), &mut 0)
}

fn expand_over(
    text: &str,
    place: &str,
    root: value::Value,
    work: &mut usize,
) -> Result<String, TemplateError> {
    let expanded = parse::template(text.as_bytes())
        .and_then(|nodes| eval::run(&nodes, root, None, work))
        .map_err(|fault| fault.into_error(place, text.as_bytes()))?;
    Ok(String::from_utf8_lossy(&expanded).into_owned())
}

/// Expands a templated secret or config. The result may hold secrets, whichever `kind` is.
pub fn expand_content(
    kind: ContentKind,
    name: &str,
    template: &[u8],
    context: &Context,
    grants: &Grants,
) -> Result<Vec<u8>, TemplateError> {
    parse::template(template)
        .and_then(|nodes| eval::run(&nodes, context.into(), Some(grants), &mut 0))
        .map_err(|fault| content_error(fault, kind, name, template))
}

/// Checks the syntax of a templated secret or config, which is all that holds for every task.
pub fn check_content(kind: ContentKind, name: &str, template: &[u8]) -> Result<(), TemplateError> {
    parse::template(template).map(drop).map_err(|fault| content_error(fault, kind, name, template))
}

fn content_error(fault: Fault, kind: ContentKind, name: &str, template: &[u8]) -> TemplateError {
    let detail = fault.detail.filter(|_| kind == ContentKind::Config);
    Fault { detail, ..fault }.into_error(&format!("{kind} {name}"), template)
}
