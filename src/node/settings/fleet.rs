//! What the keys of `fleet.conf`, and the `FLEET_` variables, mean here.
//!
//! Invariant: each key that is given is used or draws a warning, and none changes where the
//! cluster's state is kept or which ports are open.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    net::IpAddr,
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use super::{
    Environment, ServeArgs, StoreArgs,
    fleet_conf::{self, Entry},
};
use crate::{cli::Failure, node::values::Label};

const VARIABLE_PREFIX: &str = "FLEET_";

const USED: [&str; 5] = ["metadata", "public_ip", "token_limit", "units_directory", "verbosity"];

/// Used once `--store` names etcd.
const ETCD_ACCESS: [&str; 5] =
    ["etcd_cafile", "etcd_certfile", "etcd_keyfile", "etcd_username", "etcd_password"];

/// The rest of fleet's keys, each with why it is ignored.
const IGNORED: [(&str, &str); 11] = [
    ("etcd_servers", "Muster has a store of its own; for etcd, give --store etcd://HOST:PORT"),
    (
        "etcd_key_prefix",
        "Muster neither reads nor writes fleet's keys; its own go by --etcd-prefix",
    ),
    ("etcd_request_timeout", "Muster's timeouts are fixed"),
    ("agent_ttl", "a node is down after 10 s of silence, and a unit can set LostAfter="),
    ("engine_reconcile_interval", "Muster plans when something changes"),
    ("disable_engine", "a node that joins with a worker's token never schedules"),
    ("disable_watches", "nodes are told of each change"),
    ("enable_grpc", "nodes always talk to the managers directly"),
    ("systemd_user", "units run in the system's systemd; give them User="),
    ("verify_units", "fleet had retired it too"),
    ("authorized_keys_file", "fleet had retired it too"),
];

fn known_keys() -> impl Iterator<Item = &'static str> {
    USED.into_iter().chain(ETCD_ACCESS).chain(IGNORED.map(|(key, _)| key))
}

/// Whether a `--config` file is fleet's and not TOML: by its name, or else by its keys.
pub fn is_fleet_conf(path: &Path, bytes: &[u8]) -> bool {
    let is_fleets = |key: &String| known_keys().any(|known| known == key);
    path.ends_with("fleet.conf")
        || (path.extension().is_none_or(|extension| extension != "toml")
            && fleet_conf::keys(bytes).iter().any(is_fleets))
}

/// For the `FLEET_` variables among `names` that fleet does not have.
pub fn unknown_variables(names: impl Iterator<Item = OsString>) -> impl Iterator<Item = String> {
    names.filter_map(|name| {
        let name = name.to_string_lossy();
        let key = name.strip_prefix(VARIABLE_PREFIX)?;
        (!known_keys().any(|known| known.to_uppercase() == key))
            .then(|| unknown(&name.escape_debug().to_string(), &key.to_lowercase()))
    })
}

fn is_flag(key: &str) -> bool {
    let serve = <ServeArgs as clap::Args>::augment_args(clap::Command::new("serve"));
    serve.get_arguments().any(|flag| flag.get_long() == Some(key))
}

fn unknown(origin: &str, key: &str) -> String {
    let nearest = muster_model::suggest::nearest(key, known_keys()).filter(|it| *it != key);
    let advice = nearest.map(|nearest| format!("; did you mean `{nearest}`?"));
    format!("{origin} is ignored: fleet has no such setting{}", advice.unwrap_or_default())
}

#[derive(Clone, Debug, Default)]
pub struct FleetSettings {
    /// The address that listings show for the node. Traffic does not go by it.
    pub public_ip: Option<IpAddr>,
    /// Of fleet's API.
    pub page_size: Option<NonZeroU16>,
    pub is_verbose: bool,
    pub warnings: Vec<String>,
    /// Those that stand in for a flag, until they are taken.
    entries: BTreeMap<String, Entry>,
}

impl FleetSettings {
    /// As in fleet, a key's last line wins, and its variable over that, even if it is empty.
    pub fn read(file: Vec<Entry>, environment: Environment) -> Result<Self, Failure> {
        let variables = known_keys().filter_map(|key| {
            let origin = format!("{VARIABLE_PREFIX}{}", key.to_uppercase());
            let value = environment(&origin)?.to_string_lossy().trim().to_owned();
            Some(Entry { key: key.to_owned(), value, origin })
        });
        let given: BTreeMap<_, _> =
            file.into_iter().chain(variables).map(|entry| (entry.key.clone(), entry)).collect();
        let mut settings = Self::default();
        for entry in given.into_values().filter(|entry| !entry.value.is_empty()) {
            settings.add(entry)?;
        }
        Ok(settings)
    }

    fn add(&mut self, entry: Entry) -> Result<(), Failure> {
        let Entry { key, value, origin } = &entry;
        let invalid = |what| Failure::Usage(format!("{origin} has to be {what}, not {value:?}"));
        match key.as_str() {
            "verbosity" => {
                self.is_verbose = value.parse::<i64>().map_err(|_| invalid("a number"))? > 0
            }
            "token_limit" => {
                self.page_size = Some(value.parse().map_err(|_| invalid("from 1 to 65535"))?);
            }
            // fleet publishes any text, so this must not keep the node from starting.
            "public_ip" => match value.parse() {
                Ok(address) => self.public_ip = Some(address),
                Err(_) => self.ignore(origin, &format!("{value:?} is not an IP address")),
            },
            _ if USED.iter().chain(&ETCD_ACCESS).any(|used| used == key) => {
                self.entries.insert(key.clone(), entry);
            }
            _ => match IGNORED.iter().find(|(ignored, _)| ignored == key) {
                Some((_, reason)) => self.ignore(origin, reason),
                // To go on without it could found a cluster in the wrong place.
                None if is_flag(key) => {
                    return Err(Failure::Usage(format!(
                        "{origin} is Muster's setting, and this file is read as fleet's\n\
                         Give it as --{key}, or use a TOML file with none of fleet's keys."
                    )));
                }
                None => self.warnings.push(unknown(origin, key)),
            },
        }
        Ok(())
    }

    fn ignore(&mut self, origin: &str, reason: &str) {
        self.warnings.push(format!("{origin} is ignored: {reason}"));
    }

    fn take(&mut self, key: &str) -> Option<String> {
        self.entries.remove(key).map(|entry| entry.value)
    }

    pub fn take_units_dir(&mut self) -> Option<PathBuf> {
        self.take("units_directory").map(PathBuf::from)
    }

    pub fn take_etcd_access(&mut self) -> StoreArgs {
        let [ca, cert, key, etcd_user, etcd_password] = ETCD_ACCESS.map(|key| self.take(key));
        let [etcd_ca, etcd_cert, etcd_key] = [ca, cert, key].map(|path| path.map(PathBuf::from));
        StoreArgs { etcd_ca, etcd_cert, etcd_key, etcd_user, etcd_password, ..StoreArgs::default() }
    }

    /// From `metadata`, which is `key=value,key=value`.
    pub fn take_labels(&mut self) -> Vec<Label> {
        let Some(Entry { value, origin, .. }) = self.entries.remove("metadata") else {
            return Vec::new();
        };
        let mut labels = Vec::new();
        for item in value.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            match item.parse() {
                Ok(Label { key, value }) => {
                    labels
                        .push(Label { key: key.trim().to_owned(), value: value.trim().to_owned() });
                }
                Err(_) => self.ignore(&format!("{origin}: {item:?}"), "write KEY=VALUE"),
            }
        }
        labels
    }

    /// Warns of what has not been taken.
    pub fn leave_the_rest(&mut self) {
        for Entry { key, origin, .. } in std::mem::take(&mut self.entries).into_values() {
            match key.starts_with("etcd_") {
                true => self.ignore(&origin, "it counts only with --store etcd://HOST:PORT"),
                false => self.ignore(&origin, "a flag or MUSTER_ variable says otherwise"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        super::{Settings, tests::settle_with},
        *,
    };

    const SAMPLE: &str = r#"; As a machine of fleet has it
verbosity=1
etcd_servers=["http://127.0.0.1:2379", "http://127.0.0.1:4001"]
etcd_username=root
etcd_password=hunter2
public_ip="198.18.0.7"
metadata="region = us-west, az=a=b,bare,region=eu"
units_directory=/run/fleet/units/
token_limit=50
agent_ttl="30s"
metdata=typo
"#;

    #[test]
    fn each_key_is_used_or_draws_a_warning() {
        let Settings { labels, units_dir, etcd, fleet, .. } =
            settle_with("", &[], ("node.conf", SAMPLE)).unwrap();
        assert_eq!(json!(labels), json!({"region": "eu", "az": "a=b"}));
        assert_eq!((units_dir, etcd.is_none()), (Some("/run/fleet/units".into()), true));
        assert_eq!(fleet.public_ip, "198.18.0.7".parse().ok());
        assert_eq!((fleet.page_size, fleet.is_verbose), (NonZeroU16::new(50), true));
        let expected = [
            ":10: agent_ttl is ignored: a node is down",
            ":3: etcd_servers is ignored: Muster has a store",
            ":11: metdata is ignored: fleet has no such setting; did you mean `metadata`?",
            ":7: metadata: \"bare\" is ignored",
            ":5: etcd_password is ignored: it counts only with --store",
            ":4: etcd_username is ignored",
        ];
        assert_eq!(fleet.warnings.len(), expected.len(), "{:#?}", fleet.warnings);
        for (warning, says) in fleet.warnings.iter().zip(expected) {
            assert!(warning.contains(says) && !warning.contains("hunter2"), "{warning}");
        }
    }

    #[test]
    fn the_login_to_etcd_is_used_once_the_store_is_there() {
        let settings = settle_with("--store etcd://a:1", &[], ("fleet.conf", SAMPLE)).unwrap();
        let login = settings.etcd.unwrap().login.unwrap();
        assert_eq!((&*login.user, &*login.password), ("root", "hunter2"));
    }

    #[test]
    fn fleets_variable_wins_over_either_file_and_loses_to_musters() {
        let (conf, toml) = (("fleet.conf", "metadata=from=file"), ("m", "label = ['from=file']"));
        let (fleets, musters) = (("FLEET_METADATA", "from=fleet"), ("MUSTER_LABEL", "from=muster"));
        for (variables, file, from) in [
            (&[][..], conf, Some("file")),
            (&[], toml, Some("file")),
            (&[fleets], conf, Some("fleet")),
            (&[fleets], toml, Some("fleet")),
            (&[("FLEET_METADATA", "")], conf, None),
            (&[fleets, musters], conf, Some("muster")),
        ] {
            let Settings { labels, fleet, .. } = settle_with("", variables, file).unwrap();
            assert_eq!(labels.get("from").map(String::as_str), from);
            assert_eq!(fleet.warnings.len(), usize::from(from == Some("muster")));
        }
        let names = ["FLEET_METADATA", "FLEETCTL_ENDPOINT", "FLEET_PUBLICIP", "PATH"];
        assert_eq!(
            Vec::from_iter(unknown_variables(names.into_iter().map(OsString::from))),
            ["FLEET_PUBLICIP is ignored: fleet has no such setting; did you mean `public_ip`?"]
        );
    }

    #[test]
    fn a_bad_value_and_a_mix_of_the_formats_are_wrong_usage() {
        for (file, says) in [
            (("fleet.conf", "\ntoken_limit=0"), ":2: token_limit has to be from 1 to 65535"),
            (("fleet.conf", "verbosity=loud"), "has to be a number"),
            (("muster.conf", "data-dir = '/d'\nverbosity = 1"), ":1: data-dir is Muster's setting"),
            (("muster.toml", "verbosity = 1"), "unknown field `verbosity`"),
        ] {
            let failure = settle_with("", &[], file).err().unwrap();
            assert!(failure.to_string().contains(says), "{failure}");
            assert_eq!(failure.exit_code(), 2);
        }
    }
}
