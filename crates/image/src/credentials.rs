//! Finds the login that `docker login` stored for a registry.
//!
//! Invariant: a login is returned only for the host that it was stored for, and no
//! error shows a secret.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use muster_model::image::{DEFAULT_REGISTRY, RegistryLogin};
use serde::Deserialize;

use crate::{ErrorKind, ImageError};

/// Long enough to unlock a keyring, or for a cloud's helper to fetch a token.
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);

const HELPER_OUTPUT_MAX: u64 = 1 << 20;

/// The name under which Docker files its login for Docker Hub.
pub const DOCKER_HUB: &str = "https://index.docker.io/v1/";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    auths: Option<BTreeMap<String, Credentials>>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

/// A login as Docker writes it: in `config.json`, in a helper's answer, and in a call to a daemon.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Credentials {
    /// `user:password` in base64.
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    serveraddress: String,
    identitytoken: String,
    registrytoken: String,
}

/// Reads `config.json` in `docker_config_dir`, else in `$DOCKER_CONFIG`, else in `~/.docker`,
/// and asks the credential helper that it names. Blocks.
pub fn find(
    registry: &str,
    docker_config_dir: Option<&Path>,
) -> Result<Option<RegistryLogin>, ImageError> {
    let from_env = || env::var_os("DOCKER_CONFIG").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let at_home = || Some(env::home_dir()?.join(".docker"));
    let Some(dir) = docker_config_dir.map(Path::to_owned).or_else(from_env).or_else(at_home) else {
        return Ok(None);
    };
    let path = dir.join("config.json");
    look_up(registry, &path).map_err(|cause| {
        ErrorKind::Settings
            .because(format!("cannot get the login for {registry} by {}: {cause}", path.display()))
            .fix("correct that file, or run `docker login` again")
    })
}

fn look_up(registry: &str, path: &Path) -> Result<Option<RegistryLogin>, String> {
    let config: Config = match fs::read(path) {
        Ok(bytes) => match muster_model::encoding::text(&bytes).map_err(|it| it.to_string())? {
            json if json.trim().is_empty() => Config::default(),
            json => parse(json.as_bytes())?,
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound => Config::default(),
        Err(error) => return Err(error.to_string()),
    };
    let server = if host(registry) == DEFAULT_REGISTRY { DOCKER_HUB } else { registry };
    let helper = entry_for(server, config.cred_helpers.as_ref()).or(config.creds_store.as_ref());
    if let Some(helper) = helper.filter(|helper| !helper.is_empty()) {
        let program = format!("docker-credential-{helper}");
        if helper.contains('/') {
            return Err(format!("{program} is not the name of a program"));
        }
        let answer = ask(Command::new(&program).arg("get"), server, HELPER_TIMEOUT);
        if let Some(login) = answer.map_err(|cause| format!("{program}: {cause}"))? {
            return Ok(Some(login));
        }
    }
    entry_for(server, config.auths.as_ref()).map_or(Ok(None), Credentials::stored_login)
}

/// Says only where it failed, because serde's own message may quote a secret.
fn parse<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    serde_json::from_slice(json)
        .map_err(|error| format!("unexpected JSON at {}:{}", error.line(), error.column()))
}

fn entry_for<'a, T>(server: &str, entries: Option<&'a BTreeMap<String, T>>) -> Option<&'a T> {
    let same_host = |(key, _): &(&String, &T)| host(key).eq_ignore_ascii_case(host(server));
    entries?.get(server).or_else(|| Some(entries?.iter().find(same_host)?.1))
}

/// An address may be a whole URL.
fn host(key: &str) -> &str {
    let rest = key.split_once("://").map_or(key, |(_, rest)| rest);
    match rest.split_once('/').map_or(rest, |(host, _)| host) {
        "index.docker.io" | "registry-1.docker.io" => DEFAULT_REGISTRY,
        host => host,
    }
}

impl Credentials {
    pub fn login(&self) -> Option<RegistryLogin> {
        let secret = |text: &str| text.as_bytes().to_vec().into();
        if !self.registrytoken.is_empty() {
            return Some(RegistryLogin::RegistryToken(secret(&self.registrytoken)));
        }
        if !self.identitytoken.is_empty() {
            return Some(RegistryLogin::IdentityToken(secret(&self.identitytoken)));
        }
        let (username, password) = match (&*self.username, &*self.password) {
            ("", "") => self.pair().filter(|(user, password)| user.len() + password.len() > 0)?,
            (username, password) => (username.to_owned(), password.to_owned()),
        };
        Some(match &*username {
            "<token>" => RegistryLogin::IdentityToken(secret(&password)),
            _ => RegistryLogin::Password { username, password: secret(&password) },
        })
    }

    pub fn registry(&self) -> &str {
        Some(host(&self.serveraddress)).filter(|host| !host.is_empty()).unwrap_or(DEFAULT_REGISTRY)
    }

    /// In a file, `auth` outranks the fields beside it, and has to be sound.
    fn stored_login(&self) -> Result<Option<RegistryLogin>, String> {
        if self.auth.is_empty() {
            return Ok(self.login());
        }
        let (username, password) =
            self.pair().ok_or("its `auth` is not `user:password` in base64")?;
        Ok(Self { username, password, ..self.clone() }.login())
    }

    fn pair(&self) -> Option<(String, String)> {
        let pair = String::from_utf8(decode_base64(&self.auth)?).ok()?;
        pair.split_once(':').map(|(username, password)| (username.to_owned(), password.to_owned()))
    }
}

/// Clients use either alphabet, with or without padding.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let text = text.trim().trim_end_matches('=').replace('-', "+").replace('_', "/");
    BASE64_STANDARD_NO_PAD.decode(text).ok()
}

fn ask(
    helper: &mut Command,
    server: &str,
    timeout: Duration,
) -> Result<Option<RegistryLogin>, String> {
    let spawned = helper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| format!("it cannot be started: {error}"))?;
    let Some((status, output)) = converse(&mut child, server, Instant::now() + timeout) else {
        _ = child.kill();
        _ = child.wait();
        return Err(format!("it did not answer within {timeout:?}"));
    };
    match String::from_utf8_lossy(&output).trim() {
        _ if status.success() => parse::<Credentials>(&output)?.stored_login(),
        said if said.contains("credentials not found") => Ok(None),
        said if said.contains("Secret") => Err(format!("it failed ({status})")),
        said => Err(format!("it failed ({status}): {said}")),
    }
}

fn converse(child: &mut Child, server: &str, deadline: Instant) -> Option<(ExitStatus, Vec<u8>)> {
    // A helper may answer without reading; its status tells how it went.
    _ = child.stdin.take()?.write_all(server.as_bytes());
    let mut stdout = child.stdout.take()?.take(HELPER_OUTPUT_MAX);
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let mut output = Vec::new();
        _ = sender.send(stdout.read_to_end(&mut output).map(|_| output));
    });
    let time_left = || deadline.checked_duration_since(Instant::now());
    let output = receiver.recv_timeout(time_left()?).ok()?.ok()?;
    loop {
        match child.try_wait().ok()? {
            Some(status) => return Some((status, output)),
            None => thread::sleep(time_left()?.min(Duration::from_millis(5))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_that_hangs_is_ended() {
        for script in ["exec sleep 600", "exec sleep 600 >&-"] {
            let asked =
                ask(Command::new("sh").args(["-c", script]), "r", Duration::from_millis(50));
            assert_eq!(asked, Err("it did not answer within 50ms".to_owned()));
        }
    }
}
