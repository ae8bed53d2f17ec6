//! Collects what is wrong with the files being read, so that reading can go on.
//!
//! Invariant: a fault is recorded once, however many aliases or services share its line.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fmt::Display,
    io,
    path::{Path, PathBuf},
    rc::Rc,
    str::FromStr,
};

use muster_model::{encoding::NotText, quantity::Bytes, suggest::nearest};

use crate::{
    diagnostic::{Diagnostic, Position, Severity},
    pasted,
    source::{FILE_BYTES_MAX, Place, Sandbox, Source, read_bounded},
    tree::{NODE_BYTES, Node},
};

/// Of errors, and of warnings: more than anyone reads.
const FINDINGS_MAX: usize = 500;

/// A longer line was not written by hand, and is not shown.
const LINE_BYTES_MAX: usize = 4096;

/// What aliases, variables, ranges and other files may expand to. Every port of
/// both protocols takes under half of it.
const EXPANSION_BYTES_MAX: usize = 256 << 20;

pub(crate) struct Problem {
    message: String,
    help: Option<String>,
}

pub(crate) fn problem(message: impl Into<String>) -> Problem {
    Problem { message: message.into(), help: None }
}

impl<T: Into<String>> From<T> for Problem {
    fn from(message: T) -> Self {
        problem(message)
    }
}

impl Problem {
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn into_message(self) -> String {
        self.message
    }

    /// Replaces the help if `typed` looks like a slip for one of `known`.
    pub fn suggest<'a>(self, typed: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(typed, known) {
            Some(meant) => self.help(format!("did you mean `{meant}`?")),
            None => self,
        }
    }
}

#[derive(Default)]
pub(crate) struct Report {
    deploying: bool,
    errors: RefCell<BTreeSet<Diagnostic>>,
    warnings: RefCell<BTreeSet<Diagnostic>>,
    overflowed: Cell<bool>,
    secret_lines: RefCell<BTreeSet<(PathBuf, usize)>>,
    spent: Cell<usize>,
    /// In place of `EXPANSION_BYTES_MAX`.
    expansion_max: Option<usize>,
    sandbox: Option<Sandbox>,
}

impl Report {
    pub fn new(deploying: bool) -> Self {
        Self { deploying, ..Self::default() }
    }

    /// For a file that may expand to less than stack files may.
    pub fn within(expansion_max: usize) -> Self {
        Self { expansion_max: Some(expansion_max), ..Self::default() }
    }

    pub fn confined(self, sandbox: Sandbox) -> Self {
        Self { expansion_max: Some(sandbox.expansion_max), sandbox: Some(sandbox), ..self }
    }

    fn expansion_max(&self) -> usize {
        self.expansion_max.unwrap_or(EXPANSION_BYTES_MAX)
    }

    pub fn error<'a>(&self, place: impl Into<Option<&'a Place>>, problem: impl Into<Problem>) {
        self.add(Severity::Error, place.into(), problem.into());
    }

    pub fn warn(&self, place: &Place, problem: impl Into<Problem>) {
        self.add(Severity::Warning, Some(place), problem.into());
    }

    /// What stops a deploy, and lets a check pass with a warning.
    pub fn defer<'a>(&self, place: impl Into<Option<&'a Place>>, problem: impl Into<Problem>) {
        let mut problem = problem.into();
        if self.deploying {
            return self.error(place, problem);
        }
        problem.message += " (a deploy would be refused)";
        self.add(Severity::Warning, place.into(), problem);
    }

    /// A wrong value: an error, unless setting a variable may yet put it right.
    pub fn reject(&self, node: &Node, problem: impl Into<Problem>) {
        if node.is_complete() {
            self.error(&node.place, problem);
        } else {
            self.defer(&node.place, problem);
        }
    }

    fn add(&self, severity: Severity, place: Option<&Place>, mut problem: Problem) {
        let line = place.map(|place| place.source.line(place.line));
        let line = line.filter(|line| line.len() <= LINE_BYTES_MAX);
        if let (Severity::Error, Some(found)) = (severity, line.and_then(pasted::unseen)) {
            problem = problem.help(format!("this line has {found}"));
        }
        let line = line.filter(|line| !line.trim().is_empty());
        self.record(severity, place.map(Place::position), line, problem);
    }

    fn record(
        &self,
        severity: Severity,
        position: Option<Position>,
        line: Option<&str>,
        Problem { message, help }: Problem,
    ) {
        let mut found = match severity {
            Severity::Error => self.errors.borrow_mut(),
            Severity::Warning => self.warnings.borrow_mut(),
        };
        if found.len() == FINDINGS_MAX {
            return self.overflowed.set(true);
        }
        let source_line = line.map(str::to_owned);
        found.insert(Diagnostic { position, severity, message, help, source_line });
    }

    /// Keeps the line at `place` out of everything that is printed.
    pub fn hide(&self, place: &Place) {
        self.secret_lines.borrow_mut().insert((place.source.path.clone(), place.line));
    }

    pub fn is_hidden(&self, place: &Place) -> bool {
        self.secret_lines.borrow().contains(&(place.source.path.clone(), place.line))
    }

    /// Whether there is room for `bytes` more. The first refusal is reported.
    pub fn spend(&self, bytes: usize, place: &Place) -> bool {
        let had_room = !self.is_exhausted();
        self.spent.set(self.spent.get().saturating_add(bytes));
        if had_room && self.is_exhausted() {
            let limit = Bytes(self.expansion_max() as u64);
            let help = "look for aliases, variables or files that multiply each other";
            self.error(place, problem(format!("the files expand to over {limit}")).help(help));
        }
        !self.is_exhausted()
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent.get() > self.expansion_max()
    }

    /// Whether there is something to read at `path`, be it a pipe.
    pub fn has_file(&self, path: &Path) -> bool {
        match &self.sandbox {
            Some(sandbox) => sandbox.files.contains_key(path),
            None => path.exists() && !path.is_dir(),
        }
    }

    /// A text file, named at `from`. The error is left for the caller if the file is absent.
    pub fn read(&self, path: &Path, from: Option<&Place>) -> Result<Option<Rc<Source>>, Problem> {
        /// So that the limit on expansion also bounds how many files are opened.
        const FILE_COST: usize = 256 * NODE_BYTES;
        let bytes = self.read_bytes(path, FILE_BYTES_MAX, from)?;
        let fits = |bytes: &Vec<u8>| from.is_none_or(|at| self.spend(FILE_COST + bytes.len(), at));
        Ok(bytes.filter(fits).and_then(|bytes| self.decode(path, &bytes)))
    }

    /// As `read`, for a file that is taken as it is.
    pub fn read_bytes(
        &self,
        path: &Path,
        bytes_max: usize,
        from: Option<&Place>,
    ) -> Result<Option<Vec<u8>>, Problem> {
        let read = match &self.sandbox {
            Some(sandbox) => sandbox.read(path, bytes_max),
            None => read_bounded(path, bytes_max),
        };
        match read {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(problem(format!("{} does not exist", path.display())))
            }
            Err(error) => {
                self.error(from, format!("cannot read {}: {error}", path.display()));
                Ok(None)
            }
        }
    }

    pub fn decode(&self, path: &Path, bytes: &[u8]) -> Option<Rc<Source>> {
        let refuse = |fault @ NotText { line, column }| {
            let position = Position { file: path.to_owned(), line, column };
            self.record(Severity::Error, Some(position), None, problem(fault.to_string()));
        };
        Source::decode(path, bytes).map_err(refuse).ok()
    }

    /// The text of `node` as a `T`, whose own error says what is wrong.
    pub fn parse<T: FromStr<Err: Display>>(&self, node: Option<&Node>) -> Option<T> {
        let node = node?;
        node.as_text()?.parse().map_err(|error: T::Err| self.reject(node, error.to_string())).ok()
    }

    /// The text of `node` as a `T`, which people know as `what`.
    pub fn parse_as<T: FromStr>(&self, node: Option<&Node>, what: &str) -> Option<T> {
        let (node, text) = node?.filled("")?;
        text.trim().parse().map_err(|_| self.reject(node, format!("{text:?} is not {what}"))).ok()
    }

    pub fn number<T: TryFrom<i64>>(&self, node: Option<&Node>) -> Option<T> {
        let (node, number) = node.zip(node?.int(""))?;
        let fault = if number < 0 { "cannot be negative" } else { "is too large" };
        T::try_from(number).map_err(|_| self.reject(node, format!("{number} {fault} here"))).ok()
    }

    pub fn choice<T: Copy>(&self, node: Option<&Node>, choices: &[(&str, T)]) -> Option<T> {
        let (node, text) = node?.filled("")?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        if chosen.is_none() {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            let message = format!("{text:?} is not one of {}", names.join(", "));
            self.reject(node, problem(message).suggest(text, names));
        }
        chosen.map(|(_, value)| *value)
    }

    /// All that was found, in the order of the files.
    pub fn finish(self) -> Vec<Diagnostic> {
        let secret_lines = self.secret_lines.into_inner();
        let mut found: Vec<_> =
            self.errors.take().into_iter().chain(self.warnings.take()).collect();
        found.sort();
        for diagnostic in &mut found {
            let line = diagnostic.position.as_ref().map(|at| (at.file.clone(), at.line));
            if line.is_some_and(|line| secret_lines.contains(&line)) {
                diagnostic.source_line = None;
            }
        }
        found.extend(self.overflowed.get().then(|| Diagnostic {
            position: None,
            severity: Severity::Warning,
            message: format!("only the first {FINDINGS_MAX} errors and warnings are listed"),
            help: None,
            source_line: None,
        }));
        found
    }
}
