//! Turns a project's files, and those that they include, into one tree in long syntax.
//!
//! Invariant: each file is interpolated and its paths are resolved before it is
//! merged, with the variables and folder of its own project.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
};

use muster_model::name::StackName;

use super::{
    LoadOptions, canonical,
    dotenv::{self, Format},
    extends,
    interpolate::{self, Variables},
    merge, name, paths,
    schema::{FILE, SECTIONS},
};
use crate::{
    report::{Report, problem},
    source::{self, FILE_BYTES_MAX, Place, Source},
    tree::{Node, Tag, Value},
    yaml,
};

/// Of files that include or extend each other; real projects use two or three.
pub(super) const CHAIN_MAX: usize = 32;

pub(super) struct Project {
    pub name: StackName,
    pub tree: Node,
    pub variables: Variables,
}

/// What a file is read against.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub folder: &'a Path,
    pub variables: &'a Variables,
    pub report: &'a Report,
}

/// `None` if a file is missing or not YAML, when what the others lack would only mislead.
pub(super) fn read(files: &[PathBuf], options: &LoadOptions, report: &Report) -> Option<Project> {
    let Some(first) = files.first() else {
        report.error(None, "no stack file was given");
        return None;
    };
    let folder = paths::folder(first);
    let parsed: Vec<_> = files
        .iter()
        .map(|file| match file.to_str() {
            Some("-") => documents(&stdin(options, report)?, report),
            _ => read_documents(file, None, report),
        })
        .collect();
    let is_whole = parsed.iter().all(Option::is_some);
    let documents: Vec<Node> = parsed.into_iter().flatten().flatten().collect();

    let env_files = default_env_file(&folder, report).into_iter().chain(options.env_files.clone());
    let mut variables = variables(&options.environment, env_files, None, report);
    let name = name::choose(options.name.as_deref(), &documents, &folder, &variables, report)?;
    variables.insert(name::VARIABLE.to_owned(), name.to_string());

    let scope = Scope { folder: &folder, variables: &variables, report };
    let chain: Vec<PathBuf> = files.iter().map(|file| identity(file)).collect();
    let tree = scope.assemble(documents, &chain, 0)?;
    (is_whole && !report.is_exhausted()).then_some(Project { name, tree, variables })
}

fn stdin(options: &LoadOptions, report: &Report) -> Option<Rc<Source>> {
    let bytes = source::bounded(options.stdin.clone().unwrap_or_default(), FILE_BYTES_MAX);
    let bytes = bytes.map_err(|error| report.error(None, format!("standard input: {error}")));
    report.decode(Path::new("<stdin>"), &bytes.ok()?)
}

pub(super) fn read_documents(
    path: &Path,
    from: Option<&Place>,
    report: &Report,
) -> Option<Vec<Node>> {
    let source = report.read(path, from).map_err(|absent| report.error(from, absent)).ok()??;
    documents(&source, report)
}

fn documents(source: &Rc<Source>, report: &Report) -> Option<Vec<Node>> {
    let documents = yaml::documents(source, report)?;
    if documents.is_empty() {
        let problem = problem("the file is empty").help("a stack file starts with `services:`");
        report.error(&source.place(0), problem);
        return None;
    }
    Some(documents)
}

/// The same for every path to one file.
pub(super) fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// A folder named `.env` is a Python environment.
fn default_env_file(folder: &Path, report: &Report) -> Option<PathBuf> {
    Some(paths::join(folder, ".env")).filter(|path| report.has_file(path))
}

/// What `files` set, with `outer` on top.
fn variables(
    outer: &Variables,
    files: impl Iterator<Item = PathBuf>,
    from: Option<&Place>,
    report: &Report,
) -> Variables {
    let mut variables = Variables::new();
    for file in files {
        match report.read(&file, from) {
            Ok(Some(source)) => {
                dotenv::read(&source, Format::Compose, &[outer], &mut variables, report);
            }
            Ok(None) => {}
            Err(absent) => report.defer(from, absent),
        }
    }
    variables.extend(outer.clone());
    variables
}

/// A secret's value is in its `content`, or in whatever its author took for that.
fn hide_secrets(document: &Node, report: &Report) {
    let shape = FILE.field("secrets").and_then(|secrets| secrets.field(""));
    let may_be_value = |key: &str| key == "content" || shape.and_then(|it| it.field(key)).is_none();
    for (_, secret) in document.entries("secrets") {
        let values = secret.entries("").filter(|(key, _)| may_be_value(key)).map(|(_, node)| node);
        for value in values.chain(secret.as_text().map(|_| secret)) {
            report.hide(&value.key);
            report.hide(&value.place);
        }
    }
}

impl Scope<'_> {
    /// One document, interpolated and in long syntax.
    pub fn prepare(self, mut document: Node) -> Node {
        hide_secrets(&document, self.report);
        if document.tag.take_if(|tag| *tag == Tag::Reset).is_some() {
            let problem = problem("a whole file cannot be reset").help("put `!reset` after a key");
            self.report.error(&document.place, problem);
        }
        // No variable can make a mapping of anything else, so that is an error in a check too.
        if document.as_map().is_some() {
            interpolate::tree(&mut document, self.variables, self.report);
        }
        canonical::node(document, &FILE, "the file", self)
    }

    /// `chain` holds the files that are being read, which `depth` includes have led to.
    fn assemble(self, documents: Vec<Node>, chain: &[PathBuf], depth: usize) -> Option<Node> {
        let trees: Vec<Option<Node>> = documents
            .into_iter()
            .map(|document| {
                let mut tree = self.prepare(document);
                let includes = tree.take("include");
                let mut is_whole = !tree.is_invalid();
                for include in includes.iter().flat_map(|list| list.items("")) {
                    match self.include(include, chain, depth + 1) {
                        Some(included) => self.import(included, &mut tree),
                        None => is_whole = false,
                    }
                }
                extends::apply(&mut tree, self);
                is_whole.then_some(tree)
            })
            .collect();
        let trees: Vec<Node> = trees.into_iter().collect::<Option<_>>()?;
        let mut tree = trees.into_iter().reduce(|base, over| merge::nodes(base, over, &FILE))?;
        merge::remove_resets(&mut tree);
        Some(tree)
    }

    fn include(self, include: &Node, chain: &[PathBuf], depth: usize) -> Option<Node> {
        let report = self.report;
        let (mut documents, mut chain) = (Vec::new(), chain.to_vec());
        let mut folder = include.text("project_directory").map(|path| self.path(path));
        for (node, written) in include.texts("path") {
            let path = self.path(written);
            let refusal = if written.contains("://") || written.starts_with("git@") {
                Some("only a local file can be included; fetch this one first".to_owned())
            } else if chain.contains(&identity(&path)) {
                Some(format!("{} ends up including itself", path.display()))
            } else {
                (depth > CHAIN_MAX).then(|| format!("includes are nested over {CHAIN_MAX} deep"))
            };
            if let Some(refusal) = refusal {
                report.error(&node.place, refusal);
                return None;
            }
            documents.extend(read_documents(&path, Some(&node.place), report)?);
            folder.get_or_insert_with(|| paths::folder(&path));
            chain.push(identity(&path));
        }
        let Some(folder) = folder.filter(|_| !documents.is_empty()) else {
            report.error(&include.place, "this include names no file");
            return None;
        };
        let mut env_files: Vec<_> =
            include.texts("env_file").map(|(_, at)| self.path(at)).collect();
        if env_files.is_empty() {
            env_files.extend(default_env_file(&folder, report));
        }
        let variables =
            variables(self.variables, env_files.into_iter(), Some(&include.place), report);
        Scope { folder: &folder, variables: &variables, report }.assemble(documents, &chain, depth)
    }

    /// Adds what an included project defines. What `tree` has under the same name overrides it.
    fn import(self, mut included: Node, tree: &mut Node) {
        for section in SECTIONS {
            let (Some(mut theirs), Some(shape)) = (included.take(section), FILE.field(section))
            else {
                continue;
            };
            let ours = tree.take(section).unwrap_or_else(|| theirs.part(Value::Map([].into())));
            let names: Vec<_> = theirs.entries("").map(|(name, _)| name.to_owned()).collect();
            for name in &names {
                let Some((own, other)) = ours.get(name).zip(theirs.get(name)) else { continue };
                if other.to_json() == own.to_json() {
                    theirs.take(name);
                } else {
                    let there = other.key.position();
                    let message =
                        format!("`{name}` is also defined at {there}, and overrides that");
                    self.report.warn(&own.key, message);
                }
            }
            tree.set(section, merge::nodes(theirs, ours, shape));
        }
    }

    /// Where a path in this project leads, relative if the project's folder is.
    pub fn path(self, written: &str) -> PathBuf {
        let in_home =
            written.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
        match in_home.zip(self.variables.get("HOME")) {
            Some((rest, home)) => paths::join(Path::new(home), rest.trim_start_matches('/')),
            None => paths::join(self.folder, written),
        }
    }
}
