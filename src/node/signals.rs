//! The signals that end a node.
//!
//! Invariant: none is lost, however early it comes. It ends the process, or it is heard.

use std::io;

use muster_manager::Farewell;
use nix::sys::signal::{SigSet, Signal};
use tokio::signal::unix::{SignalKind, signal};

/// Ends the node like SIGTERM, and has it announce that its tasks are about to be stopped.
pub const DOWN_SIGNAL: rustix::process::Signal = rustix::process::Signal::USR1;

/// Call it before there is a second thread, and await the result on any runtime.
pub fn listen() -> io::Result<impl Future<Output = Farewell>> {
    let down = Signal::try_from(DOWN_SIGNAL.as_raw())?;
    let signals = [Signal::SIGTERM, Signal::SIGINT, down];
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _entered = runtime.enter();
    // Tokio's handler is in place a moment before its listener, and drops what comes between.
    let held = SigSet::from_iter(signals);
    held.thread_block()?;
    let [terminate, interrupt, down] = signals.map(|it| signal(SignalKind::from_raw(it as i32)));
    held.thread_unblock()?;
    let (mut terminate, mut interrupt, mut down) = (terminate?, interrupt?, down?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => Farewell::Restart,
            _ = interrupt.recv() => Farewell::Restart,
            _ = down.recv() => Farewell::Stop,
        }
    })
}
