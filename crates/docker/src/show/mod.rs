//! The cluster's objects in Docker's shapes.
//!
//! Invariant: all is derived from the state at each call. An object's version is the caller's to
//! set, as is whatever needs a certificate or the leader.

mod cluster;
mod container;
mod network;
mod service;
pub(crate) mod spec;
mod task;

use muster_model::{
    Labels,
    content::{Content, ContentKind},
    name::StackName,
    time::Span,
};

pub(crate) use self::{cluster::usual_swarm_spec, network::usual_network};
pub use self::{
    cluster::{node, swarm},
    container::image,
    network::{built_in_networks, network},
    service::{service, service_status},
    task::{container_id, container_labels, task, task_name},
};
use crate::{STACK_LABEL, shapes, words::GOLANG};

const FIRST_VERSION: shapes::Version = shapes::Version { index: 1 };

/// A secret comes without its data.
pub fn content(content: &Content) -> shapes::Content {
    let spec = &content.spec;
    let golang = || shapes::Driver { name: GOLANG.to_owned(), ..Default::default() };
    shapes::Content {
        id: content.id.to_string(),
        version: FIRST_VERSION,
        created_at: content.created,
        updated_at: content.created,
        spec: shapes::ContentSpec {
            name: spec.name.to_string(),
            labels: labels(&spec.labels, &spec.stack),
            data: match spec.kind {
                ContentKind::Secret => Default::default(),
                ContentKind::Config => spec.data.clone(),
            },
            driver: None,
            templating: spec.templated.then(golang),
        },
    }
}

/// With the one by which Docker finds a stack's objects, however they were made.
pub fn labels(own: &Labels, stack: &Option<StackName>) -> Labels {
    let mut labels = own.clone();
    labels.extend(stack.iter().map(|stack| (STACK_LABEL.to_owned(), stack.to_string())));
    labels
}

fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

fn nanos(span: Span) -> i64 {
    signed(span.nanos())
}

/// Empty for none.
fn text(value: &Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

fn texts<T: ToString>(values: impl IntoIterator<Item = T>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}
