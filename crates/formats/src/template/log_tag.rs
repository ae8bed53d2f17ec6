//! The template in a log driver's `tag`, which Docker expands over a container and not a task.

use std::{collections::BTreeMap, rc::Rc};

use muster_model::{
    Labels,
    logging::LogPlan,
    spec::{Driver, TaskSpec},
};

use super::{Context, TemplateError, expand_over, value::Value};

/// The digits of an id that Docker shows.
const SHORT_ID: usize = 12;

/// A task as the container that its log lines come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogSource {
    pub id: String,
    pub name: String,
    pub image_id: String,
    pub image_name: String,
    pub command: String,
    pub labels: Labels,
}

/// A tag has Docker's fields, and those of Swarm's templates as well.
pub fn expand_log_tag(
    tag: &str,
    source: &LogSource,
    context: &Context,
) -> Result<String, TemplateError> {
    let short = |id: &str| -> String {
        id.rsplit(':').next().unwrap_or(id).chars().take(SHORT_ID).collect()
    };
    let mut root = match Value::from(context) {
        Value::Map(fields) => (*fields).clone(),
        Value::Bool(_) | Value::Int(_) | Value::Text(_) => BTreeMap::new(),
    };
    let texts: [(&str, &str); 13] = [
        ("ID", &short(&source.id)),
        ("FullID", &source.id),
        ("ContainerID", &source.id),
        ("Name", &source.name),
        ("ContainerName", &format!("/{}", source.name)),
        ("ImageID", &short(&source.image_id)),
        ("ImageFullID", &source.image_id),
        ("ContainerImageID", &source.image_id),
        ("ImageName", &source.image_name),
        ("ContainerImageName", &source.image_name),
        ("Command", &source.command),
        ("Hostname", &context.node_hostname),
        ("DaemonName", "muster"),
    ];
    root.extend(texts.map(|(field, text)| (field.to_owned(), text.into())));
    let labels = source.labels.iter().map(|(key, value)| (key.clone(), value.as_str().into()));
    root.insert("ContainerLabels".to_owned(), Value::Map(Rc::new(labels.collect())));
    expand_over(tag, "the log tag", Value::Map(Rc::new(root)), &mut 0)
}

/// Expands the task's tag with made-up values, unless it is dockerd that would.
pub fn check_log_tag(task: &TaskSpec, context: &Context) -> Result<(), TemplateError> {
    let plan = LogPlan::of(&task.logging).ok().filter(|_| task.driver != Driver::Docker);
    let Some(plan) = plan else { return Ok(()) };
    let word = || "0".repeat(64);
    let source = LogSource {
        id: word(),
        name: word(),
        image_id: word(),
        image_name: word(),
        command: word(),
        labels: task.container.labels.clone(),
    };
    expand_log_tag(&plan.tag, &source, context).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_has_the_fields_of_docker_and_of_swarm() {
        let context = Context::example(&"shop_web".parse().unwrap(), &Labels::new());
        let source = LogSource {
            id: "0123456789abcdef".to_owned(),
            name: "shop_web.1.taskid".to_owned(),
            image_id: "sha256:fedcba9876543210".to_owned(),
            labels: [("a.b".to_owned(), "c".to_owned())].into(),
            ..LogSource::default()
        };
        let expand = |tag| expand_log_tag(tag, &source, &context).map_err(|it| it.to_string());
        assert_eq!(expand("{{.Name}}/{{.ID}}").unwrap(), "shop_web.1.taskid/0123456789ab");
        assert_eq!(expand("{{.ImageID}} {{.Service.Name}}").unwrap(), "fedcba987654 shop_web");
        assert_eq!(expand(r#"{{index .ContainerLabels "a.b"}}"#).unwrap(), "c");
        assert!(expand("{{.Nmae}}").unwrap_err().ends_with("did you mean `.Name`?"));
    }
}
