//! Whole files in, stacks or findings out.

mod bad_input;
mod corpus;
mod every_key;
mod files;
mod mapping;
mod saved;

use std::fs;

use muster_model::spec::ServiceSpec;
use tempfile::TempDir;

use super::*;

/// A project in a folder of its own, whose stack is named `s`.
struct Folder {
    root: TempDir,
    options: LoadOptions,
}

impl Folder {
    fn new(files: &[(&str, &str)]) -> Self {
        let options = LoadOptions { name: Some("s".to_owned()), ..LoadOptions::default() };
        let folder = Self { root: TempDir::new().unwrap(), options };
        files.iter().for_each(|(name, text)| folder.write(name, text.as_bytes()));
        folder
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        let path = self.root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn path(&self, name: &str) -> String {
        self.root.path().join(name).display().to_string()
    }

    fn env(mut self, name: &str, value: &str) -> Self {
        self.options.environment.insert(name.to_owned(), value.to_owned());
        self
    }

    fn deploying(mut self) -> Self {
        self.options.purpose = Purpose::Deploy;
        self
    }

    fn load(&self, names: &[&str]) -> Result<Stack, Diagnostics> {
        let files: Vec<_> = names.iter().map(|name| self.root.path().join(name)).collect();
        load(&files, &self.options)
    }

    #[track_caller]
    fn stack(&self, names: &[&str]) -> Stack {
        self.load(names).unwrap_or_else(|found| panic!("{found}"))
    }

    /// In their one-line form, with paths from this folder.
    fn lines<'a>(&self, found: impl IntoIterator<Item = &'a Diagnostic>) -> Vec<String> {
        found.into_iter().map(|one| one.to_string().replace(&self.path(""), "")).collect()
    }

    #[track_caller]
    fn errors(&self, names: &[&str]) -> Vec<String> {
        self.lines(self.load(names).map(|stack| stack.resolved).unwrap_err().errors())
    }
}

/// A project of one file, `a.yml`, with a service `web` whose further keys are on line 4.
fn with_web(keys: &str, rest: &str) -> Folder {
    Folder::new(&[("a.yml", &format!("services:\n  web:\n    image: x:1\n    {keys}\n{rest}"))])
}

#[track_caller]
fn web(keys: &str, rest: &str) -> ServiceSpec {
    service(&with_web(keys, rest).deploying().stack(&["a.yml"]), "s_web")
}

fn service(stack: &Stack, name: &str) -> ServiceSpec {
    stack.deployment.services.iter().find(|spec| spec.name.as_str() == name).unwrap().clone()
}

fn json(value: impl serde::Serialize) -> serde_json::Value {
    serde_json::to_value(value).unwrap()
}

const EVERY_KEY: &str = include_str!("every_key.yml");
