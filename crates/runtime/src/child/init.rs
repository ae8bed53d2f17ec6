//! `init: true`: a first process that passes signals on to the command and reaps orphans.
//!
//! It is this process itself, so the image needs nothing for it.

use std::io::Read;

use rustix::process::{Pid, WaitOptions};

use super::{command, user::Identity};
use crate::{
    blueprint::Blueprint,
    error::{Doing, Result},
    helper::protocol::exit_of,
    sys::{self, SingleThreaded},
};

/// Forks the command, and lets it run once this process is as confined as it will be.
pub(super) fn fork_command(
    single: SingleThreaded,
    blueprint: &Blueprint,
    command: impl FnOnce() -> u8,
) -> Result<Pid> {
    let _ = rustix::thread::set_name(c"init");
    let process = &blueprint.process;
    let identity = Identity::look_up(process.user.as_deref(), &process.groups)?;
    // Under the host's process namespace, orphans would go to the host's init.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).doing("adopt orphans")?;
    sys::restore_all_signals();
    sys::block_all_signals();

    let (mut gate, opener) = std::io::pipe().doing("make a pipe")?;
    let mut opener = Some(opener);
    let pid = single.fork(|| {
        opener.take();
        if gate.read_exact(&mut [0]).is_ok() { command() } else { 1 }
    });
    let pid = pid.doing("fork the command")?;
    command::assume(&identity, process.confinement.as_ref())?;
    opener
        .iter()
        .try_for_each(|opener| rustix::io::write(opener, &[1]).map(drop))
        .doing("release the command")?;
    Ok(pid)
}

/// Returns the command's exit code, as a shell would.
pub(super) fn serve(command: Pid) -> u8 {
    loop {
        match sys::next_signal() {
            Ok(libc::SIGCHLD) => {
                while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                    if pid == command {
                        return u8::try_from(exit_of(status).code()).unwrap_or(u8::MAX);
                    }
                }
            }
            Ok(signal) => drop(sys::kill(command, signal)),
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            Err(_) => return u8::MAX,
        }
    }
}
