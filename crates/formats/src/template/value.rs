//! The values that a template computes with.
//!
//! Invariant: a copy of a value is cheap, whatever its size.

use std::{collections::BTreeMap, rc::Rc};

use muster_model::suggest::nearest;

use super::{Context, Fault};

#[derive(Clone, PartialEq)]
pub(super) enum Value {
    Bool(bool),
    Int(i64),
    Text(Rc<[u8]>),
    Map(Rc<BTreeMap<String, Value>>),
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Text(bytes.into())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.as_bytes().into())
    }
}

/// The value of `.` at the start.
impl From<&Context> for Value {
    fn from(context: &Context) -> Self {
        fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
            let entries = entries.into_iter().map(|(key, value)| (key.to_owned(), value));
            Value::Map(Rc::new(entries.collect()))
        }
        let Context { service_name, task_slot, task_id, node_platform, .. } = context;
        let text = |text: &String| Self::from(text.as_str());
        let labels = context.service_labels.iter().map(|(key, value)| (key.as_str(), text(value)));
        // Swarm reports the kernel's name for the machine.
        let architecture = match node_platform.architecture.as_deref().unwrap_or_default() {
            "amd64" => "x86_64",
            "arm64" => "aarch64",
            other => other,
        };
        let service = [
            ("ID", text(&context.service_id)),
            ("Name", text(service_name)),
            ("Labels", map(labels)),
        ];
        let platform = [("OS", text(&node_platform.os)), ("Architecture", architecture.into())];
        let node = [
            ("ID", text(&context.node_id)),
            ("Hostname", text(&context.node_hostname)),
            ("Platform", map(platform)),
        ];
        let task = [
            ("ID", text(task_id)),
            ("Name", text(&format!("{service_name}.{task_slot}.{task_id}"))),
            ("Slot", text(task_slot)),
        ];
        map([("Service", map(service)), ("Node", map(node)), ("Task", map(task))])
    }
}

impl Value {
    pub fn is_true(&self) -> bool {
        match self {
            Self::Bool(value) => *value,
            Self::Int(number) => *number != 0,
            Self::Text(text) => !text.is_empty(),
            Self::Map(entries) => !entries.is_empty(),
        }
    }

    pub fn text(&self) -> Result<&[u8], Fault> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Bool(_) | Self::Int(_) | Self::Map(_) => Err(Fault::new("expected a string")),
        }
    }

    pub fn field(&self, name: &str) -> Result<Self, Fault> {
        let Self::Map(entries) = self else {
            return Err(Fault::about("this value has no fields", format!(".{name}")));
        };
        entries.get(name).cloned().ok_or_else(|| {
            let hint = nearest(name, entries.keys().map(String::as_str))
                .map_or(String::new(), |meant| format!("; did you mean `.{meant}`?"));
            Fault::about("no such field", format!(".{name}{hint}"))
        })
    }

    /// As Go prints it.
    pub fn printed(&self) -> Vec<u8> {
        match self {
            Self::Bool(value) => value.to_string().into_bytes(),
            Self::Int(number) => number.to_string().into_bytes(),
            Self::Text(text) => text.to_vec(),
            Self::Map(entries) => {
                let entry = |(key, value): (&String, &Self)| {
                    [key.as_bytes(), b":", &value.printed()].concat()
                };
                let entries: Vec<_> = entries.iter().map(entry).collect();
                [b"map[", entries.join(&b' ').as_slice(), b"]"].concat()
            }
        }
    }

    /// About how many bytes it prints as.
    pub fn size(&self) -> usize {
        match self {
            Self::Bool(_) | Self::Int(_) => 1,
            Self::Text(text) => text.len(),
            Self::Map(entries) => entries.iter().map(|(key, value)| key.len() + value.size()).sum(),
        }
    }
}
