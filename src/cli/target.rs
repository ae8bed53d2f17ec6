//! Finds the node, and what to show it.

use std::{ffi::OsString, path::PathBuf};

use muster_api::client::Host;
use muster_model::encoding;

use super::{
    contexts::{Context, Contexts},
    failure::Failure,
    input,
};

pub const DEFAULT_DATA_DIR: &str = "/var/lib/muster";
pub const SOCKET_NAME: &str = "muster.sock";

/// Looks up an environment variable. An empty one is not set.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub fn environment(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Finding the node")]
pub struct Target {
    /// The node, as unix:///PATH, ssh://USER@HOST, or https://HOST:PORT with MUSTER_TOKEN [env: MUSTER_HOST]
    #[arg(long, short = 'H', global = true, value_name = "URL")]
    pub host: Option<String>,
    /// One of the clusters that `muster context` keeps [env: MUSTER_CONTEXT]
    #[arg(long, global = true, value_name = "NAME", conflicts_with = "host")]
    pub context: Option<String>,
    /// The node's data directory, which holds its socket [env: MUSTER_DATA_DIR] [default: /var/lib/muster]
    #[arg(long, global = true, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// The only CA to trust for an https:// host [env: MUSTER_TLS_CA] [default: the token's, and the system's]
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

impl Target {
    pub fn host(&self, variable: Variables) -> Result<Host, Failure> {
        let mut context = self.context(variable)?;
        if context.is_https() {
            context.token = context.token.or_else(|| text(variable, "MUSTER_TOKEN"));
            if self.tls_ca.is_some() || context.ca.is_none() {
                context.ca = self.ca(variable)?;
            }
        }
        context.open()
    }

    /// For a command that could be taken to act where the others go, and acts on this machine.
    pub fn refuse_afar(variable: Variables) -> Result<(), Failure> {
        match Self::default().context(variable).ok().filter(|it| !it.host.starts_with("unix://")) {
            Some(Context { host, .. }) => Err(Failure::Usage(format!(
                "other commands go to {host}, but this one acts on this machine; \
                 if you mean that, name the node with --data-dir"
            ))),
            None => Ok(()),
        }
    }

    /// In PEM.
    pub fn ca(&self, variable: Variables) -> Result<Option<String>, Failure> {
        let path = self.tls_ca.clone().or_else(|| variable("MUSTER_TLS_CA").map(PathBuf::from));
        path.map(|path| input::read_settings(&path).map(|pem| encoding::lossy(&pem))).transpose()
    }

    /// A flag wins over a variable, and that over the context in use. Among flags or variables, a
    /// host wins over a context, and that over a data directory.
    fn context(&self, variable: Variables) -> Result<Context, Failure> {
        let flags = (self.host.clone(), self.context.clone(), self.data_dir.clone());
        let (host, name) = (text(variable, "MUSTER_HOST"), text(variable, "MUSTER_CONTEXT"));
        let variables = (host, name, variable("MUSTER_DATA_DIR").map(PathBuf::from));
        match if flags == (None, None, None) { variables } else { flags } {
            (Some(host), ..) => Ok(Context::at(host)),
            (_, Some(name), _) => Contexts::load(variable)?.get(&name),
            (.., Some(dir)) => Ok(Context::local(&dir)),
            _ => Contexts::load(variable)?.in_use(),
        }
    }
}

pub fn text(variable: Variables, name: &str) -> Option<String> {
    Some(variable(name)?.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_win_over_variables_and_those_over_the_context_in_use() {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join("muster")).unwrap();
        let kept = "current = 'one'\n[contexts]\none.host = 'unix:///1'\ntwo.host = 'unix:///2'";
        std::fs::write(home.path().join("muster/contexts.toml"), kept).unwrap();
        for (flags, variables, socket) in [
            (["unix:///a", "", "/b"], ["unix:///c", "two", "/d"], "/a"),
            (["", "two", "/b"], ["unix:///c", "", "/d"], "/2"),
            (["", "", "/b"], ["unix:///c", "two", "/d"], "/b/muster.sock"),
            (["", "", ""], ["unix:///c", "two", "/d"], "/c"),
            (["", "", ""], ["", "two", "/d"], "/2"),
            (["", "", ""], ["", "", "/d"], "/d/muster.sock"),
            (["", "", ""], ["", "", ""], "/1"),
            (["", "default", ""], ["", "", ""], "/var/lib/muster/muster.sock"),
        ] {
            let given = |text: &str| Some(text.to_owned()).filter(|it| !it.is_empty());
            let [host, context, dir] = flags.map(given);
            let target = Target { host, context, data_dir: dir.map(PathBuf::from), tls_ca: None };
            let variable = |name: &str| match name {
                "XDG_CONFIG_HOME" => Some(home.path().into()),
                "MUSTER_HOST" => given(variables[0]).map(OsString::from),
                "MUSTER_CONTEXT" => given(variables[1]).map(OsString::from),
                "MUSTER_DATA_DIR" => given(variables[2]).map(OsString::from),
                _ => None,
            };
            let found = target.host(&variable).unwrap();
            assert!(matches!(&found, Host::Socket(it) if it.as_os_str() == socket), "{found:?}");
        }
        let alone = Target::default().host(&|_| None).unwrap();
        assert!(matches!(alone, Host::Socket(it) if it.starts_with(DEFAULT_DATA_DIR)));
    }

    #[test]
    fn a_bad_host_or_token_is_wrong_usage_and_the_token_is_not_shown() {
        for (host, token, says) in [
            ("/a", "", "unix://"),
            ("unix://", "", "unix://"),
            ("https://n1:2378", "", "needs a user's token"),
            ("https://n1:2378", "MSTUSR-1-hunter2", "not a user's token"),
            ("https://n1:2378", "SWMTKN-1-hunter2-x", "for nodes to join"),
        ] {
            let target = Target { host: Some(host.into()), ..Target::default() };
            let variable =
                |name: &str| (name == "MUSTER_TOKEN" && !token.is_empty()).then(|| token.into());
            let failure = target.host(&variable).unwrap_err();
            let said = failure.to_string();
            assert!(said.contains(says) && !said.contains("hunter2"), "{said}");
            assert_eq!(failure.exit_code(), 2);
        }
    }
}
