//! Drives a `muster` binary in a test host, as a user would.
//!
//! Invariant: when a test fails, the node's log is in its report.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::{Host, Image, Output, Process, wait_for};

/// How much of a node's log a failed test shows.
const LOG_LINES_SHOWN: usize = 80;

/// A node's binary and data directory, and its `muster serve` while that runs.
pub struct Node {
    pub host: Host,
    binary: PathBuf,
    serve: Option<Process>,
    earlier_log: String,
}

impl Node {
    /// A node that is not serving yet.
    pub fn new(binary: impl AsRef<Path>, host: &Host) -> Self {
        let binary = std::path::absolute(binary).unwrap();
        Self { host: host.clone(), binary, serve: None, earlier_log: String::new() }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.host.dir().join("data")
    }

    /// The API's socket, which the test can reach at this path too.
    pub fn socket(&self) -> PathBuf {
        self.data_dir().join("muster.sock")
    }

    /// Starts `muster serve` with more `options`, and waits until it answers.
    #[track_caller]
    pub fn serve(&mut self, options: &[&str]) {
        self.spawn_serve(options);
        wait_for("the node to answer", || {
            assert!(self.serve.as_ref().is_some_and(Process::is_running), "`serve` ended");
            self.run(&["ls"]).ok()
        });
    }

    /// Starts `muster serve` with more `options`.
    #[track_caller]
    pub fn spawn_serve(&mut self, options: &[&str]) {
        assert!(self.serve.is_none(), "the node is already serving");
        let mut command = Command::new(&self.binary);
        command.arg("serve").arg("--data-dir").arg(self.data_dir()).args(options);
        self.serve = Some(self.host.spawn(command));
    }

    /// Signals `muster serve`, and waits for it to end.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Output {
        self.serve.as_ref().expect("the node should be serving").signal(signal);
        self.reap().unwrap()
    }

    /// Runs `muster down`, which must succeed and end `muster serve`.
    #[track_caller]
    pub fn down(&mut self) {
        self.run(&["down", "--data-dir", self.data_dir().to_str().unwrap()]).success();
        self.reap();
    }

    /// The `muster` command with `arguments`, pointed at this node.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).env("MUSTER_HOST", format!("unix://{}", self.socket().display()));
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.host.run(self.command(arguments))
    }

    /// Runs a command with `--json`; it must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.run(&[arguments, &["--json"]].concat()).json()
    }

    /// Puts `image` in the node with `muster image load`, and returns its id.
    #[track_caller]
    pub fn load(&self, image: &Image) -> String {
        let archive = tempfile::NamedTempFile::new_in(self.host.dir()).unwrap();
        let id = image.save(archive.path());
        self.run(&["image", "load", archive.path().to_str().unwrap()]).success();
        id
    }

    /// What every `muster serve` started here has printed.
    pub fn log(&self) -> String {
        let current = self.serve.as_ref().map(Process::output);
        let current = current.map(|output| output.stdout + &output.stderr);
        self.earlier_log.clone() + &current.unwrap_or_default()
    }

    #[track_caller]
    fn reap(&mut self) -> Option<Output> {
        let output = self.serve.take()?.wait();
        self.earlier_log += &format!("{}{}(`serve` ended)\n", output.stdout, output.stderr);
        Some(output)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- the log of node {}\n{}", self.host.name(), tail.join("\n"));
        }
    }
}
