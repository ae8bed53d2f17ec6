//! Checks of a running task. Health decides whether it lives; readiness, whether it gets traffic.

use serde::{Deserialize, Serialize};

use crate::{is_default, time::Span};

/// Docker's health check. What is absent comes from the image, then from Docker's defaults.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HealthSpec {
    pub test: Option<HealthTest>,
    pub interval: Option<Span>,
    pub timeout: Option<Span>,
    pub retries: Option<u32>,
    pub start_period: Option<Span>,
    pub start_interval: Option<Span>,
}

impl HealthSpec {
    /// These settings, with each absent one taken from the image's.
    pub fn or(&self, image: &Self) -> Self {
        Self {
            test: self.test.clone().or_else(|| image.test.clone()),
            interval: self.interval.or(image.interval),
            timeout: self.timeout.or(image.timeout),
            retries: self.retries.or(image.retries),
            start_period: self.start_period.or(image.start_period),
            start_interval: self.start_interval.or(image.start_interval),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HealthTest {
    /// No check, whatever the image says.
    Disabled,
    Command(Vec<String>),
    Shell(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Readiness {
    pub probe: Probe,
    #[serde(default, skip_serializing_if = "is_default")]
    pub interval: Option<Span>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    /// Passes on a status from 200 to 399. The request goes to the task; `host` is only its `Host` header.
    Http {
        host: Option<String>,
        port: u16,
        path: String,
    },
    Tcp(u16),
    Exec(Vec<String>),
}
