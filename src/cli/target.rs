//! Finds the node's socket.

use std::{ffi::OsString, path::PathBuf};

use super::failure::Failure;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/muster";
pub const SOCKET_NAME: &str = "muster.sock";

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Finding the node")]
pub struct Target {
    /// The node's socket, as unix:///PATH [env: MUSTER_HOST]
    #[arg(long, short = 'H', global = true, value_name = "URL")]
    pub host: Option<String>,
    /// The node's data directory, which holds its socket [env: MUSTER_DATA_DIR] [default: /var/lib/muster]
    #[arg(long, global = true, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

impl Target {
    /// A flag wins over a variable, and a host over a data directory.
    pub fn socket(&self, variable: impl Fn(&str) -> Option<OsString>) -> Result<PathBuf, Failure> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let dir = match (&self.host, &self.data_dir, variable("MUSTER_HOST")) {
            (Some(host), _, _) => return socket_of(host),
            (None, Some(dir), _) => dir.clone(),
            (None, None, Some(host)) => return socket_of(&host.to_string_lossy()),
            (None, None, None) => {
                variable("MUSTER_DATA_DIR").map_or(DEFAULT_DATA_DIR.into(), PathBuf::from)
            }
        };
        Ok(dir.join(SOCKET_NAME))
    }
}

fn socket_of(host: &str) -> Result<PathBuf, Failure> {
    match host.split_once("://") {
        Some(("unix", path)) if !path.is_empty() => Ok(path.into()),
        Some(("https", _)) => Err(Failure::Usage(format!(
            "cannot reach {host}: remote hosts are not in this version of Muster\n\
             Run the command on the node, or forward its socket with ssh and use --host unix:///PATH."
        ))),
        _ => Err(Failure::Usage(format!(
            "{host:?} is not a host: write it like unix://{DEFAULT_DATA_DIR}/{SOCKET_NAME}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_win_over_variables_and_hosts_over_directories() {
        for (host, dir, variables, socket) in [
            (Some("unix:///a"), Some("/b"), ["unix:///c", "/d"], "/a"),
            (None, Some("/b"), ["unix:///c", "/d"], "/b/muster.sock"),
            (None, None, ["unix:///c", "/d"], "/c"),
            (None, None, ["", "/d"], "/d/muster.sock"),
            (None, None, ["", ""], "/var/lib/muster/muster.sock"),
        ] {
            let target = Target { host: host.map(String::from), data_dir: dir.map(PathBuf::from) };
            let variable = |name: &str| Some(variables[usize::from(name != "MUSTER_HOST")].into());
            assert_eq!(target.socket(variable).unwrap(), PathBuf::from(socket));
        }
    }

    #[test]
    fn other_hosts_are_wrong_usage() {
        for (host, says) in
            [("https://n1:2378", "not in this version"), ("/a", "unix://"), ("unix://", "unix://")]
        {
            let failure = socket_of(host).unwrap_err();
            assert!(failure.to_string().contains(says), "{failure}");
            assert_eq!(failure.exit_code(), 2);
        }
    }
}
