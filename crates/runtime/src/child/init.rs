//! `init: true`: a first process that passes signals on to the command and reaps orphans.
//!
//! It is this process itself, so the image needs nothing for it.

use std::{
    io::Read,
    os::fd::{AsFd, OwnedFd},
};

use rustix::{
    process::{DumpableBehavior, Pid, WaitOptions},
    thread::{CapabilitySet, CapabilitySets},
};

use super::{command, user::Identity};
use crate::{
    blueprint::{Blueprint, Confinement},
    error::{Doing, Result},
    helper::protocol::exit_of,
    sys::{self, SingleThreaded},
};

/// Forks the command, and lets it run once this process is as confined as it will be.
pub(super) fn fork_command(
    single: SingleThreaded,
    blueprint: &Blueprint,
    status: &OwnedFd,
    command: impl FnOnce() -> u8,
) -> Result<Pid> {
    let _ = rustix::thread::set_name(c"init");
    let process = &blueprint.process;
    let identity = Identity::of(process)?;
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
    drop(gate);
    command::set_ulimits(process)?;
    command::assume(&identity, process.confinement.as_ref())?;
    // The library that resolves paths keeps a `/proc` of its own open.
    let keep: Vec<_> = opener.iter().map(AsFd::as_fd).chain([status.as_fd()]).collect();
    single.close_all_but(&keep).doing("close the init's files")?;
    open_up(&identity, process.confinement.as_ref()).doing("open the init to its task")?;
    command::tie_to_parent(process)?;
    opener
        .iter()
        .try_for_each(|opener| rustix::io::write(opener, &[1]).map(drop))
        .doing("release the command")?;
    Ok(pid)
}

/// Lets the task into `/proc/1`: scripts and cron jobs log by writing to `/proc/1/fd/1`.
///
/// It stays shut where the task could gain by it: AppArmor binds only what is executed,
/// and two capabilities open the node's libraries through `/proc/1/map_files`.
fn open_up(identity: &Identity, confinement: Option<&Confinement>) -> rustix::io::Result<()> {
    if identity.uid != 0 {
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        rustix::thread::set_capabilities(None, sets)?;
    }
    let opens_maps = CapabilitySet::SYS_ADMIN | CapabilitySet::CHECKPOINT_RESTORE;
    match confinement {
        Some(it) if it.apparmor.is_none() && it.capabilities & opens_maps.bits() == 0 => {
            rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)
        }
        _ => Ok(()),
    }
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
