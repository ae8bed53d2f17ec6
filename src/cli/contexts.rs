//! The clusters that a person has named, in a file of their own.
//!
//! Invariant: the file holds tokens, so only its owner can read it, and no error quotes it.

use std::{
    collections::BTreeMap,
    fs::DirBuilder,
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use muster_api::client::Host;
use muster_model::suggest::nearest;
use serde::{Deserialize, Serialize};

use super::{
    failure::Failure,
    input, save,
    target::{DEFAULT_DATA_DIR, SOCKET_NAME, Variables},
};

/// The node on this machine. It is always there.
pub const DEFAULT: &str = "default";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Context {
    pub host: String,
    pub token: Option<String>,
    /// In PEM.
    pub ca: Option<String>,
}

impl Context {
    pub fn at(host: String) -> Self {
        Self { host, token: None, ca: None }
    }

    pub fn local(data_dir: &Path) -> Self {
        Self::at(format!("unix://{}", data_dir.join(SOCKET_NAME).display()))
    }

    pub fn is_https(&self) -> bool {
        self.host.starts_with("https://")
    }

    pub fn open(&self) -> Result<Host, Failure> {
        let mut host = self.host.parse().map_err(usage)?;
        if let Host::Tls(tls) = &mut host {
            let token = self.token.as_deref().ok_or_else(|| {
                usage(format!(
                    "{} needs a user's token: set MUSTER_TOKEN to one from `muster user add`",
                    self.host
                ))
            })?;
            tls.token = Some(token.parse().map_err(usage)?);
            if self.ca.as_deref().is_some_and(|ca| !tls.trust_only(ca)) {
                return Err(usage("the CA is not a certificate in PEM"));
            }
        }
        Ok(host)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Contexts {
    format: Format,
    pub current: Option<String>,
    pub contexts: BTreeMap<String, Context>,
}

/// The default is the one that this release writes.
#[derive(PartialEq, PartialOrd, Serialize, Deserialize)]
struct Format(u32);

impl Default for Format {
    fn default() -> Self {
        Self(1)
    }
}

impl Contexts {
    pub fn load(variable: Variables) -> Result<Self, Failure> {
        let Some(path) = path(variable) else { return Ok(Self::default()) };
        let text = match input::read_text(&path) {
            Ok(text) => text,
            // Such as under another user's HOME, which `sudo -u` may leave set.
            Err(_) if !path.exists() => return Ok(Self::default()),
            Err(failure) => return Err(failure),
        };
        /// All that another format is sure to share with this one.
        #[derive(Deserialize)]
        struct Header {
            format: Format,
        }
        if let Ok(Header { format }) = toml::from_str(&text)
            && format > Format::default()
        {
            return Err(usage(format!(
                "{} has format {}, from a newer release of Muster: run that release",
                path.display(),
                format.0
            )));
        }
        toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            usage(format!("{}:{line}: this is not a context; mend or remove it", path.display()))
        })
    }

    pub fn save(&self, variable: Variables) -> Result<(), Failure> {
        let path = path(variable).ok_or_else(|| usage("set HOME, for a place to keep contexts"))?;
        let dir = path.parent().unwrap_or(&path);
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            save::replace(&path, toml::to_string(self).map_err(io::Error::other)?.as_bytes())
        };
        write().map_err(|cause| Failure::unwritable(&path, cause))
    }

    pub fn name_in_use(&self) -> &str {
        self.current.as_deref().unwrap_or(DEFAULT)
    }

    pub fn in_use(&self) -> Result<Context, Failure> {
        self.get(self.name_in_use())
    }

    pub fn get(&self, name: &str) -> Result<Context, Failure> {
        if name == DEFAULT {
            return Ok(Context::local(DEFAULT_DATA_DIR.as_ref()));
        }
        self.contexts.get(name).cloned().ok_or_else(|| {
            let advice = match nearest(name, self.contexts.keys().map(String::as_str)) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => "`muster context ls` lists them".to_owned(),
            };
            usage(format!("there is no context {name:?}; {advice}"))
        })
    }
}

fn path(variable: Variables) -> Option<PathBuf> {
    let in_home = || Some(Path::new(&variable("HOME")?).join(".config"));
    let config = variable("XDG_CONFIG_HOME").map(PathBuf::from).or_else(in_home)?;
    Some(config.join("muster/contexts.toml"))
}

fn usage(cause: impl ToString) -> Failure {
    Failure::Usage(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let home = tempfile::tempdir().unwrap();
        let variable =
            |name: &str| (name == "XDG_CONFIG_HOME").then(|| home.path().to_str().unwrap().into());
        Contexts::default().save(&variable).unwrap();
        assert!(Contexts::load(&variable).is_ok());
        std::fs::write(path(&variable).unwrap(), "format = 2\nlater = true").unwrap();
        let failure = Contexts::load(&variable).err().unwrap().to_string();
        assert!(failure.contains("contexts.toml has format 2, from a newer"), "{failure}");
    }
}
