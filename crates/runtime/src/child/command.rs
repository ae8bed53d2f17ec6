//! The last steps of every start: limits, identity, confinement, and the command itself.

use std::{
    convert::Infallible, fs, io::ErrorKind, os::unix::process::CommandExt, process::Command,
};

use muster_model::spec::{Ulimit, UlimitName};
use rustix::{
    fs::FileType,
    io::Errno,
    process::{Gid, Resource, Rlimit, Uid},
    thread::{CapabilitySet, CapabilitySets},
};

use super::user::Identity;
use crate::{
    blueprint::{Confinement, Process},
    error::{Doing, Result, RuntimeError},
    sys,
};

/// Call while the host's `/proc` is still in view.
pub(super) fn set_oom_score(process: &Process) -> Result<()> {
    let write = |score: i32| fs::write("/proc/self/oom_score_adj", score.to_string());
    match process.oom_score_adj {
        Some(score) => write(score).doing_with(|| format!("set oom_score_adj to {score}")),
        None => {
            // A task does not inherit whatever protection the daemon has. Lowering the score may be refused.
            let _ = write(0);
            Ok(())
        }
    }
}

pub(super) fn execute(process: &Process) -> Result<Infallible> {
    let identity = Identity::of(process)?;
    let (program, args) = process.args.split_first().ok_or(RuntimeError::NoCommand)?;
    let mut command = Command::new(program);
    command.args(args).env_clear().env("HOME", &identity.home).envs(&process.env);

    hand_over_stdio(&identity);
    let working_dir = &process.working_dir;
    // A link such as `/proc/1/cwd` could lead outside the root; `current_dir` fails for such a place.
    std::env::set_current_dir(working_dir)
        .and_then(|()| std::env::current_dir())
        .doing_with(|| format!("enter the working directory {working_dir}"))?;
    set_ulimits(process)?;
    sys::restore_all_signals();
    // An emulated kernel may not know the setting, and then has not had it either.
    drop(muster_heap::allow_huge_pages());
    assume(&identity, process.confinement.as_ref())?;
    tie_to_parent(process)?;

    let error = command.exec();
    let absent = |cause| Err(RuntimeError::NoProgram { program: program.clone(), cause });
    let cause = match error.kind() {
        ErrorKind::NotFound if !program.contains('/') => {
            return absent("it is in no directory of PATH");
        }
        ErrorKind::NotFound if fs::metadata(program).is_ok() => {
            "its interpreter or loader does not exist".to_owned()
        }
        ErrorKind::NotFound => return absent("no such file"),
        _ if error.raw_os_error() == Some(libc::ENOEXEC) => {
            "it is not a program for this machine's architecture".to_owned()
        }
        _ => error.to_string(),
    };
    Err(RuntimeError::Step { action: format!("run {program:?}"), cause })
}

/// For when a shim and its guard are killed together. A change of user undoes it.
pub(super) fn tie_to_parent(process: &Process) -> Result<()> {
    if !process.exclusive {
        return Ok(());
    }
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
        .doing("tie the task to its shim")
}

/// Images link their log files to `/dev/stdout`, which a user can open only if it owns the pipe.
fn hand_over_stdio(identity: &Identity) {
    for fd in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
        let is_pipe = rustix::fs::fstat(fd)
            .is_ok_and(|status| FileType::from_raw_mode(status.st_mode) == FileType::Fifo);
        if identity.uid != 0 && (is_pipe || rustix::termios::isatty(fd)) {
            let _ = std::os::unix::fs::fchown(fd, Some(identity.uid), None);
        }
    }
}

pub(super) fn set_ulimits(process: &Process) -> Result<()> {
    process.ulimits.iter().try_for_each(|(name, limit)| set_ulimit(*name, *limit))
}

fn set_ulimit(name: UlimitName, limit: Ulimit) -> Result<()> {
    let resource = match name.as_str() {
        "as" => Resource::As,
        "core" => Resource::Core,
        "cpu" => Resource::Cpu,
        "data" => Resource::Data,
        "fsize" => Resource::Fsize,
        "locks" => Resource::Locks,
        "memlock" => Resource::Memlock,
        "msgqueue" => Resource::Msgqueue,
        "nice" => Resource::Nice,
        "nofile" => Resource::Nofile,
        "nproc" => Resource::Nproc,
        "rss" => Resource::Rss,
        "rtprio" => Resource::Rtprio,
        "rttime" => Resource::Rttime,
        "sigpending" => Resource::Sigpending,
        "stack" => Resource::Stack,
        other => {
            return Err(RuntimeError::Invalid(format!("this node cannot set the ulimit {other}")));
        }
    };
    let show = |value: Option<u64>| value.map_or("unlimited".to_owned(), |value| value.to_string());
    rustix::process::setrlimit(resource, Rlimit { current: limit.soft, maximum: limit.hard })
        .doing_with(|| {
            format!(
                "set the ulimit {name} to {} (the node's own is {})",
                show(limit.hard),
                show(rustix::process::getrlimit(resource).maximum)
            )
        })
}

/// Gives up everything that the task is not to have. The process must have one thread.
pub(super) fn assume(identity: &Identity, confinement: Option<&Confinement>) -> Result<()> {
    let switch_user = || {
        let groups: Vec<Gid> = identity.groups.iter().copied().map(Gid::from_raw).collect();
        let (uid, gid) = (Uid::from_raw(identity.uid), Gid::from_raw(identity.gid));
        rustix::thread::set_thread_groups(&groups)
            .and_then(|()| rustix::thread::set_thread_res_gid(gid, gid, gid))
            .and_then(|()| rustix::thread::set_thread_res_uid(uid, uid, uid))
            .doing_with(|| format!("become user {}:{}", identity.uid, identity.gid))
    };
    let Some(confinement) = confinement else { return switch_user() };

    if let Some(profile) = &confinement.apparmor {
        libcontainer::apparmor::apply_profile(profile)
            .doing_with(|| format!("apply the AppArmor profile {profile:?}"))?;
    }
    let kept = CapabilitySet::from_bits_retain(confinement.capabilities);
    for unwanted in (0..u64::BITS)
        .map(|number| CapabilitySet::from_bits_retain(1 << number))
        .filter(|one| !kept.contains(*one))
    {
        match rustix::thread::remove_capability_from_bounding_set(unwanted) {
            // Past the last that this kernel knows.
            Err(Errno::INVAL) => break,
            dropped => dropped.doing("drop a capability")?,
        }
    }
    rustix::thread::set_keep_capabilities(true)
        .doing("keep capabilities for the change of user")?;
    switch_user()?;

    let hold = |effective| {
        // `exec` takes these from a user other than root. Under `no-new-privileges` it
        // grants a file's capabilities only if they were permitted before.
        let permitted = kept | effective;
        let sets = CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() };
        rustix::thread::set_capabilities(None, sets).doing("set the task's capabilities")
    };
    let filter = || {
        confinement
            .seccomp
            .iter()
            .try_for_each(|program| sys::load_seccomp(program))
            .doing("load the seccomp filter")
    };
    // As in Docker, a user other than root gains the capabilities only through files that carry them.
    let own = if identity.uid == 0 { kept } else { CapabilitySet::empty() };
    if confinement.no_new_privileges {
        rustix::thread::set_no_new_privs(true).doing("forbid new privileges")?;
        hold(own).and_then(|()| filter())
    } else {
        // Where set-user-id programs are to work, loading a filter takes this capability.
        hold(own | CapabilitySet::SYS_ADMIN).and_then(|()| filter()).and_then(|()| hold(own))
    }
}
