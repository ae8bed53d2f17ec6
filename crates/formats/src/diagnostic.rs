//! Errors and warnings about a file, with their place in it.
//!
//! Invariant: what is printed holds no control character from the file, so a
//! file cannot drive the terminal.

use std::{fmt, path::PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

/// Lines and columns count from 1, columns in characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub file: PathBuf,
    pub line: usize,
    pub column: usize,
}

/// `Display` gives one line, starting with `file:line:column`; `render` shows the source too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    /// Absent when the fault is in no file, or its file cannot be read.
    pub position: Option<Position>,
    pub severity: Severity,
    pub message: String,
    pub help: Option<String>,
    /// Absent, too, where the line may hold a secret.
    pub source_line: Option<String>,
}

/// Everything found in files that are refused: at least one error, and any warnings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

/// How much of a long line is shown on each side of the caret.
const CONTEXT_CHARS: usize = 100;

impl Diagnostic {
    /// Several lines, without a final line break: the message, the source line, a caret and the help.
    pub fn render(&self) -> String {
        let mut text = format!("{}: {}", self.severity, self.headline());
        if let (Some(position), Some(line)) = (&self.position, &self.source_line) {
            let column = position.column.saturating_sub(1);
            let skipped = column.saturating_sub(CONTEXT_CHARS);
            let shown: String = line.chars().skip(skipped).take(2 * CONTEXT_CHARS).collect();
            let number = position.line.to_string();
            let (margin, indent) = (" ".repeat(number.len()), " ".repeat(column - skipped));
            text += &format!("\n  {number} | {}\n  {margin} | {indent}^", printable(&shown));
        }
        if let Some(help) = &self.help {
            text += &format!("\n  help: {}", printable(help));
        }
        text
    }

    fn headline(&self) -> String {
        printable(&match &self.position {
            Some(position) => format!("{position}: {}", self.message),
            None => self.message.clone(),
        })
    }
}

impl Diagnostics {
    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.iter().filter(|diagnostic| diagnostic.severity == Severity::Error)
    }
}

/// One character for each, so that a caret still lines up.
fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        '\t' | '\n' => ' ',
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.chars().map(shown).collect()
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file.display(), self.line, self.column)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline())?;
        self.help.iter().try_for_each(|help| write!(f, "; {}", printable(help)))
    }
}

/// Each one rendered: the warnings first, so that the errors are what stays on the screen.
impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let warnings = self.0.iter().filter(|found| found.severity == Severity::Warning);
        let all: Vec<String> = warnings.chain(self.errors()).map(Diagnostic::render).collect();
        f.write_str(&all.join("\n"))
    }
}

impl std::error::Error for Diagnostics {}
