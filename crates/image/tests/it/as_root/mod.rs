//! Tests that need root or installed programs. Each runs wholly inside a test host.

mod overlay;
mod registry;
mod tls;

use muster_lab::{Host, Output, can_run, shell};

fn in_host(programs: &[&str], test: impl AsyncFnOnce()) {
    if can_run(programs) {
        Host::run_this_test(|| tokio::runtime::Runtime::new().unwrap().block_on(test()));
    }
}

fn sh(script: &str) -> String {
    Output::of(shell(script)).success()
}
