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
    data_dir: PathBuf,
    serve: Option<Process>,
    earlier_log: String,
}

impl Node {
    /// A node that is not serving yet.
    pub fn new(binary: impl AsRef<Path>, host: &Host) -> Self {
        Self::with_data_dir(binary.as_ref(), host, host.dir().join("data"))
    }

    pub(crate) fn with_data_dir(binary: &Path, host: &Host, data_dir: PathBuf) -> Self {
        let binary = std::path::absolute(binary).unwrap();
        Self { host: host.clone(), binary, data_dir, serve: None, earlier_log: String::new() }
    }

    pub(crate) fn binary(&self) -> &Path {
        &self.binary
    }

    pub(crate) fn serve_pid(&self) -> Option<u32> {
        self.serve.as_ref().map(Process::pid)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.data_dir.clone()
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
            assert!(self.is_serving(), "`serve` ended");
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

    /// Signals `muster serve`, if it runs.
    pub fn signal(&self, signal: Signal) {
        self.serve.iter().for_each(|serve| serve.signal(signal));
    }

    /// Kills `muster serve`, if it runs, and waits for it to end.
    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.reap();
    }

    /// Waits for `muster serve` to end by itself.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> Output {
        wait_for("`serve` to end", || !self.is_serving());
        self.reap().expect("the node should have been started")
    }

    pub fn is_serving(&self) -> bool {
        self.serve.as_ref().is_some_and(Process::is_running)
    }

    /// Whether `muster serve` is frozen by SIGSTOP.
    pub fn is_paused(&self) -> bool {
        self.serve.as_ref().is_some_and(|serve| {
            let status = self.host.path(format!("/proc/{}/status", serve.pid()));
            std::fs::read_to_string(status).is_ok_and(|status| status.contains("State:\tT"))
        })
    }

    /// Whether `muster serve` runs, or has ended unasked.
    pub fn was_started(&self) -> bool {
        self.serve.is_some()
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
        self.load_with(image, &[])
    }

    #[track_caller]
    pub(crate) fn load_with(&self, image: &Image, options: &[&str]) -> String {
        let archive = tempfile::NamedTempFile::new_in(self.host.dir()).unwrap();
        let id = image.save(archive.path());
        self.run(&[&["image", "load", archive.path().to_str().unwrap()], options].concat())
            .success();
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
        let Output { stdout, stderr, code, signal, .. } = &output;
        self.earlier_log +=
            &format!("{stdout}{stderr}(`serve` ended: code {code:?}, signal {signal:?})\n");
        Some(output)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            if !self.is_serving() {
                self.reap();
            }
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- the log of node {}\n{}", self.host.name(), tail.join("\n"));
        }
    }
}
