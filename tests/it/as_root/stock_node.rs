//! A node at the default paths, which are each test host's own, so its files fit any other host.

use std::path::PathBuf;
use std::process::Command;

use muster_lab::{Host, Output, Process, shell, wait_for};

use crate::MUSTER;

pub struct StockNode {
    pub host: Host,
    pub serve: Process,
}

/// Where the test finds the host's `/var/lib`, which holds the data directory `muster`.
pub fn var_lib(host: &Host) -> PathBuf {
    host.dir().join("var-lib")
}

/// A file that lies beside these tests.
pub fn source(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/it/as_root/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

/// Runs a script in which `muster` is the binary under test.
#[track_caller]
pub fn script(host: &Host, text: &str) -> Output {
    let bin = std::path::Path::new(MUSTER).parent().unwrap().display();
    host.run(shell(&format!("PATH={bin}:$PATH\n{text}")))
}

impl StockNode {
    /// `muster` runs the binary, perhaps by way of another program. Returns once the node answers
    /// or `serve` has ended.
    #[track_caller]
    pub fn start(host: &Host, mut muster: Command, options: &[&str]) -> Self {
        muster.arg("serve").args(options);
        let node = Self { host: host.clone(), serve: host.spawn(muster) };
        let socket = var_lib(host).join("muster/muster.sock");
        let answers = || muster_lab::ask_api(&socket, "GET /api/v1/version", "").is_ok();
        wait_for("the node to answer", || answers() || !node.serve.is_running());
        node
    }

    #[track_caller]
    pub fn sh(&self, text: &str) -> Output {
        script(&self.host, text)
    }

    /// Signals a `serve` that another program has started, and waits for its end. Tasks run on.
    #[track_caller]
    pub fn stop_child(&self, signal: &str) {
        let children = format!("/proc/{0}/task/{0}/children", self.serve.pid());
        let wait = "while [ -e /proc/$pid ]; do sleep 0.05; done";
        self.sh(&format!("pid=$(cut -d ' ' -f 1 {children}); kill -{signal} $pid; {wait}"))
            .success();
    }

    pub fn log(&self) -> String {
        self.serve.output().stderr
    }
}
