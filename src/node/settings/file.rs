//! Reads the `--config` file.
//!
//! Invariant: its paths start at its folder, and an error shows no line that holds a secret.

use std::path::Path;

use muster_model::suggest::nearest;
use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, Deserializer},
};

use super::{
    ServeArgs, fleet::is_fleet_conf, fleet_conf, pod::PodDriverArgs, store::StoreArgs,
    trust::TrustArgs,
};
use crate::cli::{Failure, input};

impl ServeArgs {
    /// It is either Muster's or fleet's.
    pub(super) fn from_config(path: &Path) -> Result<(Self, Vec<fleet_conf::Entry>), Failure> {
        let bytes = input::read_settings(path)?;
        if is_fleet_conf(path, &bytes) {
            return Ok((Self::default(), fleet_conf::parse(path, &bytes)?));
        }
        Ok((Self::from_file(path, &bytes)?, Vec::new()))
    }

    fn from_file(path: &Path, bytes: &[u8]) -> Result<Self, Failure> {
        let text = input::text(path, bytes)?;
        let mut file = Self::from_toml(&text).map_err(|error| toml_fault(path, &text, error))?;
        file.store.start_paths_at(path.parent().unwrap_or(path));
        // A path in a file means the same wherever the node is started from.
        file.trust.start_paths_at(path.parent().unwrap_or(path));
        file.pods.start_paths_at(path.parent().unwrap_or(path));
        let paths = [
            &mut file.data_dir,
            &mut file.docker_socket,
            &mut file.units_dir,
            &mut file.api_cert,
            &mut file.api_key,
        ];
        for relative in paths.into_iter().flatten().chain(&mut file.bootstrap) {
            *relative = path.parent().unwrap_or(path).join(&relative);
        }
        Ok(file)
    }

    /// Parts the keys itself, because serde's `flatten` loses their lines.
    fn from_toml(text: &str) -> Result<Self, toml::de::Error> {
        let keys = DeTable::parse(text)?.into_inner().into_iter();
        let (trust, keys): (_, Vec<_>) =
            keys.partition(|(key, _)| TrustArgs::has_key(key.get_ref()));
        let (pods, keys): (_, Vec<_>) =
            keys.into_iter().partition(|(key, _)| PodDriverArgs::has_key(key.get_ref()));
        let (store, rest) =
            keys.into_iter().partition(|(key, _)| StoreArgs::has_key(key.get_ref()));
        let table = |keys: Vec<_>| Deserializer::from(Spanned::new(0..0, DeTable::from_iter(keys)));
        Ok(Self {
            trust: TrustArgs::deserialize(table(trust))?,
            pods: PodDriverArgs::deserialize(table(pods))?,
            store: StoreArgs::deserialize(table(store))?,
            ..Self::deserialize(table(rest))?
        })
    }
}

/// toml's account shows the line, and may quote its value, so a secret's gets ours.
fn toml_fault(path: &Path, text: &str, mut error: toml::de::Error) -> Failure {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let index = before.matches('\n').count();
    let line = text.lines().nth(index).unwrap_or_default();
    let key = line.split(['=', ':']).next().unwrap_or_default().trim().to_lowercase();
    let secret = ["token", "etcd-password"].into_iter().find(|it| nearest(&key, [*it]).is_some());
    error.set_input(Some(text));
    Failure::Usage(match secret {
        Some(key) => format!("{}:{}: write this once, as {key} = \"…\"", path.display(), index + 1),
        None if line.contains('\u{a0}') => {
            format!("{}: {error}This line has no-break spaces; use plain ones.", path.display())
        }
        None => format!("{}: {error}", path.display()),
    })
}
