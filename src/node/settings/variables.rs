//! Reads settings from the environment.

use std::{ffi::OsString, fmt::Display, path::PathBuf, str::FromStr};

use crate::{
    cli::Failure,
    node::{logging::LogLevel, values::Switch},
};

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// The `MUSTER_` variables. An empty one is not set.
pub struct Variables<'a>(pub Environment<'a>);

impl Variables<'_> {
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.0(&format!("MUSTER_{name}")).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.path(name)?.to_string_lossy().into_owned())
    }

    /// `MUSTER_LOG` is short for it.
    pub fn log_level(&self) -> Result<Option<LogLevel>, Failure> {
        Ok(self.one("LOG_LEVEL")?.or(self.one("LOG")?))
    }

    pub fn switch(&self, name: &str) -> Result<bool, Failure> {
        Ok(self.one(name)?.is_some_and(|Switch(is_on)| is_on))
    }

    pub fn one<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Failure> {
        self.text(name).map(|text| parse(name, &text)).transpose()
    }

    pub fn list<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>, Failure> {
        let text = self.text(name).unwrap_or_default();
        text.split_terminator(',').map(|item| parse(name, item.trim())).collect()
    }
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T, Failure> {
    text.parse().map_err(|error| Failure::Usage(format!("MUSTER_{name}: {error}")))
}
