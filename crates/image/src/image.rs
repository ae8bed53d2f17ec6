//! An image as its configuration describes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use muster_model::{
    Labels,
    image::{Digest, ImageName, Platform},
    quantity::Bytes,
    spec::{HealthSpec, HealthTest, Protocol, Signal},
    time::{Span, Timestamp},
};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::{
    ErrorKind, ImageError, hash,
    layer::LayerId,
    manifest::{PlatformFields, from_configuration},
    platform,
};

/// What overlayfs can stack, less the one that the runtime puts on top.
const LAYERS_MAX: usize = 499;

/// An image that is ready to mount. The store does not remove it while anyone holds its `Arc`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub id: Digest,
    /// Absolute, lowest first, never empty, and all different.
    pub layers: Vec<PathBuf>,
    pub config: ImageConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RunFields")]
pub struct ImageConfig {
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub stop_signal: Option<Signal>,
    pub volumes: Vec<String>,
    pub exposed_ports: BTreeSet<(u16, Protocol)>,
    pub health: HealthSpec,
    /// What runs a health check in shell form: `/bin/sh -c` unless the image names another.
    pub shell: Vec<String>,
    pub labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageSummary {
    pub id: Digest,
    /// Its tags.
    pub names: Vec<ImageName>,
    /// The manifests and indexes that lead to it.
    pub digests: Vec<Digest>,
    /// Unpacked, with the layers that it shares.
    pub size: Bytes,
    pub created: Option<Timestamp>,
}

/// An image's configuration file: all there is to know of it before its layers arrive.
pub struct Blueprint {
    pub id: Digest,
    pub json: Vec<u8>,
    pub platform: Platform,
    pub created: Option<Timestamp>,
    pub layers: Vec<LayerId>,
    pub config: ImageConfig,
}

impl Blueprint {
    pub fn parse(json: Vec<u8>) -> Result<Self, ImageError> {
        let file: ConfigFile = from_configuration(&json)?;
        let platform = from_configuration::<PlatformFields>(&json)?.platform();
        let platform = platform.unwrap_or_else(Platform::native);
        let diff_ids = file.rootfs.diff_ids.unwrap_or_default();
        if platform.os != "linux" {
            return Err(ErrorKind::Unsupported.because(format!("it is built for {platform}")));
        }
        if let Some(kind) = file.rootfs.kind.filter(|kind| !["", "layers"].contains(&&**kind)) {
            return Err(ErrorKind::Unsupported
                .because(format!("its root file system is of the unknown type {kind:?}")));
        }
        if diff_ids.len() > LAYERS_MAX {
            return Err(ErrorKind::Unsupported
                .because(format!("it has more than the {LAYERS_MAX} layers that a task can have"))
                .fix("build it in fewer steps"));
        }
        Ok(Self {
            id: hash::sha256(&json),
            json,
            platform,
            created: file.created.and_then(|text| text.parse().ok()),
            layers: LayerId::chain(diff_ids),
            config: file.config.unwrap_or_default().into(),
        })
    }

    pub fn check_layer_count(&self, listed: usize) -> Result<(), ImageError> {
        match self.layers.len() {
            count if count == listed => Ok(()),
            count => Err(ErrorKind::Corrupt
                .because(format!("its manifest lists {listed} layers, its configuration {count}"))),
        }
    }

    pub fn runs_on(&self, asked: Option<&Platform>) -> bool {
        platform::fit(&self.platform, &platform::wanted(asked)).is_some()
    }
}

// Go writes `null` for whatever is empty, so every field is optional.
#[derive(Deserialize)]
struct ConfigFile {
    created: Option<String>,
    config: Option<RunFields>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    #[serde(rename = "type")]
    kind: Option<String>,
    diff_ids: Option<Vec<Digest>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RunFields {
    entrypoint: Option<Words>,
    cmd: Option<Words>,
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    stop_signal: Option<String>,
    volumes: Option<BTreeMap<String, IgnoredAny>>,
    exposed_ports: Option<BTreeMap<String, IgnoredAny>>,
    healthcheck: Option<HealthFields>,
    shell: Option<Words>,
    labels: Option<Labels>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Words {
    One(String),
    Many(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HealthFields {
    test: Option<Vec<String>>,
    interval: Option<i64>,
    timeout: Option<i64>,
    retries: Option<i64>,
    start_period: Option<i64>,
    start_interval: Option<i64>,
}

impl From<RunFields> for ImageConfig {
    fn from(fields: RunFields) -> Self {
        let words = |words| match words {
            Some(Words::One(word)) => vec![word],
            Some(Words::Many(words)) => words,
            None => Vec::new(),
        };
        let text = |text: Option<String>| text.filter(|text| !text.is_empty());
        let variable = |entry: &String| {
            let (name, value) = entry.split_once('=').unwrap_or((entry, ""));
            (name.to_owned(), value.to_owned())
        };
        let signal = |name: String| {
            let warn = |error: &_| tracing::warn!("an image's stop signal is ignored: {error}");
            name.parse::<Signal>().inspect_err(warn).ok()
        };
        let (shell, exposed) = (words(fields.shell), fields.exposed_ports.unwrap_or_default());
        Self {
            entrypoint: words(fields.entrypoint),
            command: words(fields.cmd),
            env: fields.env.iter().flatten().map(variable).collect(),
            user: text(fields.user),
            working_dir: text(fields.working_dir),
            stop_signal: text(fields.stop_signal).and_then(signal),
            volumes: fields.volumes.unwrap_or_default().into_keys().collect(),
            exposed_ports: exposed.keys().filter_map(|text| port(text)).collect(),
            health: fields.healthcheck.unwrap_or_default().into(),
            shell: if shell.is_empty() { vec!["/bin/sh".into(), "-c".into()] } else { shell },
            labels: fields.labels.unwrap_or_default(),
        }
    }
}

/// `80` or `53/udp`.
fn port(text: &str) -> Option<(u16, Protocol)> {
    let (number, name) = text.split_once('/').unwrap_or((text, "tcp"));
    let mut protocols = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].into_iter();
    Some((number.parse().ok()?, protocols.find(|it| name.eq_ignore_ascii_case(&it.to_string()))?))
}

impl From<HealthFields> for HealthSpec {
    fn from(fields: HealthFields) -> Self {
        // Zero stands for "not set".
        let set = |number: Option<i64>| u64::try_from(number?).ok().filter(|number| *number > 0);
        let span = |nanos| set(nanos).map(Span::from_nanos);
        let test = fields.test.unwrap_or_default();
        let test = test.split_first().and_then(|(kind, rest)| match kind.as_str() {
            "NONE" => Some(HealthTest::Disabled),
            "CMD" => Some(HealthTest::Command(rest.to_vec())),
            "CMD-SHELL" => Some(HealthTest::Shell(rest.join(" "))),
            _ => {
                tracing::warn!("an image's health check of the unknown kind {kind:?} is ignored");
                None
            }
        });
        Self {
            test,
            interval: span(fields.interval),
            timeout: span(fields.timeout),
            retries: set(fields.retries).and_then(|count| count.try_into().ok()),
            start_period: span(fields.start_period),
            start_interval: span(fields.start_interval),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn config(fields: Value) -> ImageConfig {
        let file = json!({"os": "linux", "config": fields, "rootfs": {"diff_ids": null}});
        Blueprint::parse(file.to_string().into()).unwrap().config
    }

    #[test]
    fn every_field_that_a_task_needs_is_read() {
        let read = config(json!({
            "Entrypoint": "/init", "Cmd": ["a", "b"], "Env": ["A=b=c"], "User": "1:2",
            "WorkingDir": "/w", "StopSignal": "SIGQUIT", "Volumes": {"/data": {}},
            "Shell": ["bash", "-c"], "Labels": {"k": "v"},
            "ExposedPorts": {"80": {}, "53/udp": {}, "http": {}},
            "Healthcheck": {"Test": ["CMD-SHELL", "true"], "Interval": 5_000_000, "Timeout": 0, "Retries": 2},
        }));
        let expected = ImageConfig {
            entrypoint: vec!["/init".into()],
            command: vec!["a".into(), "b".into()],
            env: vec![("A".into(), "b=c".into())],
            user: Some("1:2".into()),
            working_dir: Some("/w".into()),
            stop_signal: Signal::from_number(3),
            volumes: vec!["/data".into()],
            exposed_ports: [(80, Protocol::Tcp), (53, Protocol::Udp)].into(),
            health: HealthSpec {
                test: Some(HealthTest::Shell("true".into())),
                interval: Some(Span::from_millis(5)),
                retries: Some(2),
                ..HealthSpec::default()
            },
            shell: vec!["bash".into(), "-c".into()],
            labels: [("k".into(), "v".into())].into(),
        };
        assert_eq!(read, expected);
    }

    #[test]
    fn keys_count_in_any_case_as_they_do_for_docker() {
        let check = json!({"test": ["NONE"]});
        let read = config(json!({"user": "app", "CMD": ["a"], "HealthCheck": check}));
        assert_eq!((read.user.as_deref(), &read.command[..]), (Some("app"), &["a".to_owned()][..]));
        assert_eq!(read.health.test, Some(HealthTest::Disabled));
    }

    #[test]
    fn a_root_that_is_not_made_of_layers_is_refused() {
        let file = json!({"os": "linux", "rootfs": {"type": "blocks"}});
        let error = Blueprint::parse(file.to_string().into()).err().unwrap();
        assert!(error.to_string().contains("unknown type \"blocks\""), "{error}");
    }

    #[test]
    fn null_and_empty_mean_absent() {
        let shell = vec!["/bin/sh".into(), "-c".into()];
        for fields in [json!(null), json!({"Cmd": null, "Env": null, "User": "", "Labels": null})] {
            assert_eq!(config(fields), ImageConfig { shell: shell.clone(), ..Default::default() });
        }
    }
}
