//! The settings that say where a manager keeps the cluster's state.
//!
//! Invariant: a setting for etcd is used or refused, never ignored, and no password is on the
//! command line.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use muster_manager::{Etcd, EtcdLogin, EtcdTls};
use serde::Deserialize;

use super::Variables;
use crate::cli::{Failure, input};

const ETCD_PORT: u16 = 2379;
const LEASE_SECONDS: std::ops::RangeInclusive<u64> = 2..=30;

#[derive(Debug, Default, clap::Args, Deserialize)]
#[command(next_help_heading = "Store")]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct StoreArgs {
    /// `raft`, or `etcd://HOST:PORT[,HOST:PORT]...`; `etcds://` means TLS [default: raft]
    #[arg(long)]
    pub store: Option<String>,
    /// What every key in etcd starts with [default: /muster/]
    #[arg(long, value_name = "PREFIX")]
    pub etcd_prefix: Option<String>,
    /// The CA of etcd's certificates; turns TLS on [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub etcd_ca: Option<PathBuf>,
    /// A client certificate to show to etcd; turns TLS on
    #[arg(long, value_name = "FILE")]
    pub etcd_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    pub etcd_key: Option<PathBuf>,
    /// The user to log in to etcd as
    #[arg(long, value_name = "NAME")]
    pub etcd_user: Option<String>,
    /// Holds that user's password; or set MUSTER_ETCD_PASSWORD
    #[arg(long, value_name = "FILE")]
    pub etcd_password_file: Option<PathBuf>,
    #[arg(skip)]
    pub etcd_password: Option<String>,
    /// How long a leader that has gone silent keeps its lease [default: 2]
    #[arg(long, value_name = "SECONDS")]
    pub etcd_lease: Option<u64>,
}

impl StoreArgs {
    pub fn is_etcd(&self) -> bool {
        self.store.as_deref().is_some_and(|store| store != "raft")
    }

    /// Whether a key of the `--config` file is one of these.
    pub fn has_key(key: &str) -> bool {
        key == "store" || key.starts_with("etcd-")
    }

    pub fn from_variables(variables: &Variables) -> Result<Self, Failure> {
        Ok(Self {
            store: variables.one("STORE")?,
            etcd_prefix: variables.one("ETCD_PREFIX")?,
            etcd_ca: variables.path("ETCD_CA"),
            etcd_cert: variables.path("ETCD_CERT"),
            etcd_key: variables.path("ETCD_KEY"),
            etcd_user: variables.one("ETCD_USER")?,
            etcd_password_file: variables.path("ETCD_PASSWORD_FILE"),
            etcd_password: variables.one("ETCD_PASSWORD")?,
            etcd_lease: variables.one("ETCD_LEASE")?,
        })
    }

    pub fn start_paths_at(&mut self, folder: &Path) {
        let Self { etcd_ca, etcd_cert, etcd_key, etcd_password_file, .. } = self;
        for relative in [etcd_ca, etcd_cert, etcd_key, etcd_password_file].into_iter().flatten() {
            *relative = folder.join(&relative);
        }
    }

    pub fn or(self, weaker: Self) -> Self {
        // The two are one setting, in either form.
        let (etcd_password_file, etcd_password) =
            match (self.etcd_password_file, self.etcd_password) {
                (None, None) => (weaker.etcd_password_file, weaker.etcd_password),
                stronger => stronger,
            };
        Self {
            store: self.store.or(weaker.store),
            etcd_prefix: self.etcd_prefix.or(weaker.etcd_prefix),
            etcd_ca: self.etcd_ca.or(weaker.etcd_ca),
            etcd_cert: self.etcd_cert.or(weaker.etcd_cert),
            etcd_key: self.etcd_key.or(weaker.etcd_key),
            etcd_user: self.etcd_user.or(weaker.etcd_user),
            etcd_password_file,
            etcd_password,
            etcd_lease: self.etcd_lease.or(weaker.etcd_lease),
        }
    }

    /// `None` for the embedded store. Reads the files that the settings name.
    pub fn settle(self) -> Result<Option<Etcd>, Failure> {
        let Some(address) = self.store.as_deref().filter(|_| self.is_etcd()) else {
            let stray = |flag| wrong(format!("--etcd-{flag} needs --store etcd://HOST:PORT"));
            return self.first_for_etcd().map_or(Ok(None), |flag| Err(stray(flag)));
        };
        let (is_secure, endpoints) = endpoints(address).map_err(wrong)?;
        let client = match (self.etcd_cert, self.etcd_key) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(wrong("--etcd-cert and --etcd-key go together")),
        };
        let password = match (self.etcd_password_file, self.etcd_password) {
            (Some(_), Some(_)) => return Err(wrong("give etcd's password or its file, not both")),
            (Some(path), None) => Some(read_password(&path)?),
            (None, password) => password,
        };
        let login = match (self.etcd_user, password) {
            (Some(user), Some(password)) => Some(EtcdLogin { user, password }),
            (None, None) => None,
            _ => {
                return Err(wrong(
                    "--etcd-user goes together with --etcd-password-file or MUSTER_ETCD_PASSWORD",
                ));
            }
        };
        if self.etcd_lease.is_some_and(|seconds| !LEASE_SECONDS.contains(&seconds)) {
            let (least, most) = LEASE_SECONDS.into_inner();
            return Err(wrong(format!("--etcd-lease must be from {least} to {most} seconds")));
        }
        let is_secure = is_secure || self.etcd_ca.is_some() || client.is_some();
        let etcd = Etcd {
            endpoints,
            prefix: prefix(self.etcd_prefix.as_deref().unwrap_or(Etcd::PREFIX_DEFAULT))?,
            tls: is_secure.then_some(EtcdTls { ca: self.etcd_ca, client }),
            login,
            lease: self.etcd_lease.map_or(Etcd::LEASE_DEFAULT, Duration::from_secs),
        };
        etcd.check().map_err(wrong)?;
        Ok(Some(etcd))
    }

    fn first_for_etcd(&self) -> Option<&'static str> {
        let given = [
            ("prefix", self.etcd_prefix.is_some()),
            ("ca", self.etcd_ca.is_some()),
            ("cert", self.etcd_cert.is_some()),
            ("key", self.etcd_key.is_some()),
            ("user", self.etcd_user.is_some()),
            ("password-file", self.etcd_password_file.is_some() || self.etcd_password.is_some()),
            ("lease", self.etcd_lease.is_some()),
        ];
        given.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

fn wrong(advice: impl ToString) -> Failure {
    Failure::Usage(advice.to_string())
}

fn read_password(path: &Path) -> Result<String, Failure> {
    Ok(input::read_text(path)?.trim_end_matches('\n').to_owned())
}

/// Whether the scheme asks for TLS, and each `host:port`.
fn endpoints(address: &str) -> Result<(bool, Vec<String>), String> {
    let (is_secure, list) = match address.split_once("://") {
        Some(("etcd", list)) => (false, list),
        Some(("etcds", list)) => (true, list),
        _ => return Err("--store takes `raft` or `etcd://HOST:PORT[,HOST:PORT]...`".into()),
    };
    if list.contains('@') {
        return Err("--store takes no login: give --etcd-user and --etcd-password-file".into());
    }
    let read = |item: &str| {
        endpoint(item.trim()).ok_or_else(|| {
            let more = if item.contains('/') { "; a prefix goes in --etcd-prefix" } else { "" };
            format!("--store: {item:?} is not HOST:PORT{more}")
        })
    };
    Ok((is_secure, list.split(',').map(read).collect::<Result<_, _>>()?))
}

fn endpoint(text: &str) -> Option<String> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port > 0)?),
        None => (text, ETCD_PORT),
    };
    let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)),
    };
    (is_host && !host.is_empty()).then(|| format!("{host}:{port}"))
}

/// With a slash at its end, so that `/a` does not take in the keys of `/ab`.
fn prefix(text: &str) -> Result<String, Failure> {
    let name = text.trim_end_matches('/');
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/.-_:".contains(&byte);
    if !(1..=200).contains(&name.len()) || !name.bytes().all(is_plain) {
        return Err(wrong(
            "--etcd-prefix takes 1 to 200 letters, digits and `/.-_:`, like /muster/",
        ));
    }
    Ok(format!("{name}/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(file: &str) -> Result<Option<Etcd>, Failure> {
        toml::from_str::<StoreArgs>(&file.replace("; ", "\n")).unwrap().settle()
    }

    #[test]
    fn endpoints_get_a_port_and_the_prefix_a_slash() {
        assert!(settle("store = 'raft'").unwrap().is_none());
        let file = "store = 'etcd://a.lan, 10.0.0.2:7,[::1],[::2]:8'; etcd-prefix = '/prod'";
        let etcd = settle(file).unwrap().unwrap();
        assert_eq!(etcd.endpoints, ["a.lan:2379", "10.0.0.2:7", "[::1]:2379", "[::2]:8"]);
        assert!(etcd.prefix == "/prod/" && etcd.tls.is_none());
    }

    #[test]
    fn what_cannot_be_used_is_named() {
        let etcd = |more: &str| format!("store = 'etcd://a:1'; {more}");
        for (file, says) in [
            ("store = 'http://a:1'".to_owned(), "`raft` or `etcd://"),
            ("store = 'etcd://'".to_owned(), "\"\" is not HOST:PORT"),
            ("store = 'etcd://a:1,b:0'".to_owned(), "\"b:0\" is not"),
            ("store = 'etcd://::1'".to_owned(), "is not HOST:PORT"),
            ("store = 'etcd://a:1/prod'".to_owned(), "--etcd-prefix"),
            ("store = 'etcd://me:hunter2@a:1'".to_owned(), "no login"),
            ("etcd-user = 'me'".to_owned(), "--etcd-user needs --store"),
            (etcd("etcd-user = 'me'"), "--etcd-password-file"),
            (etcd("etcd-password = 'hunter2'"), "--etcd-user"),
            (etcd("etcd-cert = '/c'"), "--etcd-key"),
            (etcd("etcd-ca = '/dev/null'"), "holds no certificate"),
            (etcd("etcd-prefix = '/'"), "--etcd-prefix"),
            (etcd("etcd-prefix = 'a b'"), "--etcd-prefix"),
            (etcd("etcd-lease = 1"), "from 2 to 30"),
        ] {
            let failure = settle(&file).err().unwrap();
            let text = failure.to_string();
            assert!(text.contains(says) && !text.contains("hunter2"), "{file}: {text}");
            assert_eq!(failure.exit_code(), 2);
        }
    }
}
