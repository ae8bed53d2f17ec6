//! Runs one more command inside a running task, confined as the task is.
//!
//! Invariant: the command does not outlive its caller's interest. When the control
//! socket closes, it is killed with whatever it started.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use muster_model::task::Exit;
use rustix::{
    event::{PollFd, PollFlags},
    process::{Pid, PidfdFlags, Signal, WaitOptions},
    thread::{ThreadNameSpaceType, move_into_thread_name_spaces},
};

use super::protocol::{self, ExecRequest};
use crate::{
    blueprint::Blueprint,
    child,
    error::{Doing, Result, RuntimeError},
    layout::TaskPaths,
    sys::SingleThreaded,
};

/// Above the kernel's usual limit on a command's arguments and environment.
const REQUEST_BYTES_MAX: u64 = 4 << 20;

/// What a shell gives for a command that it cannot run.
const CANNOT_RUN: u8 = 126;

pub(super) fn run(
    single: SingleThreaded,
    paths: &TaskPaths,
    mut control: UnixStream,
    output: OwnedFd,
) -> u8 {
    let _ = rustix::thread::set_name(c"muster-exec");
    let output = File::from(output);
    let exit = execute(single, paths, &control, &output).unwrap_or_else(|error| {
        let _ = writeln!(&output, "{error}");
        Exit::Code(CANNOT_RUN)
    });
    protocol::line(&exit).and_then(|line| control.write_all(&line)).is_err().into()
}

fn execute(
    single: SingleThreaded,
    paths: &TaskPaths,
    control: &UnixStream,
    output: &File,
) -> Result<Exit> {
    let mut request = Vec::new();
    BufReader::new(control.take(REQUEST_BYTES_MAX))
        .read_until(b'\n', &mut request)
        .doing("read the command")?;
    let ExecRequest { pid, hook } = serde_json::from_slice(&request).doing("read the command")?;
    let Blueprint { process, cgroup, .. } = Blueprint::load(paths)?;
    let process = process.with_hook(hook)?;

    let pid = Pid::from_raw(pid.cast_signed().max(0)).ok_or(RuntimeError::NotRunning)?;
    // Checked after it is opened, since the number may have gone to a stranger.
    let task =
        rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok().filter(|_| cgroup.contains(pid));
    let task = task.ok_or(RuntimeError::NotRunning)?;
    move_into_thread_name_spaces(task.as_fd(), ThreadNameSpaceType::PROCESS_ID)
        .doing("enter the task")?;

    let command = single.fork(|| {
        let Err(error) = child::join(single, &process, &cgroup, task, output);
        let _ = writeln!(&*output, "{error}");
        CANNOT_RUN
    });
    let command = command.doing("fork the command")?;

    let watch = rustix::process::pidfd_open(command, PidfdFlags::empty());
    let exited = watch.is_ok_and(|pidfd| {
        let mut watched = [PollFd::new(&pidfd, PollFlags::IN), PollFd::new(control, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, None)).is_ok()
            && !watched[0].revents().is_empty()
    });
    if !exited {
        let _ = rustix::process::kill_process(command, Signal::KILL);
        let _ = rustix::process::kill_process_group(command, Signal::KILL);
    }
    let status = rustix::process::waitpid(Some(command), WaitOptions::empty())
        .doing("wait for the command")?;
    status.map(|(_, status)| protocol::exit_of(status)).ok_or(RuntimeError::NotRunning)
}
