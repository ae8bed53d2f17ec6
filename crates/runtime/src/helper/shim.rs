//! The shim: a task's parent, which records its output and its end whether or not an agent runs.
//!
//! Invariant: by the time that a shim's connections close, the task has no process
//! left, all its output is in its log or with whoever attends it, and its end is on record.

use std::{
    io::{Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    time::{Duration, Instant},
};

use muster_model::{
    log::Stream,
    spec::{Namespace, Signal},
    task::Exit,
    time::Span,
};
use rustix::{
    event::{PollFd, PollFlags, Timespec},
    net::sockopt::{Timeout, set_socket_timeout},
    pipe::{PipeFlags, pipe_with},
    process::{Pid, PidfdFlags, WaitOptions},
    thread::UnshareFlags,
};

use super::{
    guard::Guard,
    loan::Loan,
    output::Output,
    protocol::{self, Greeting, SHIM_VERSION, ShimRequest},
};
use crate::{
    blueprint::Blueprint,
    cgroup::TaskCgroup,
    child::{self, Stdio},
    error::{Doing, Result, RuntimeError},
    layout::TaskPaths,
    lease,
    logs::LogWriter,
    record::{self, Ended, Started},
    sys::{self, SingleThreaded},
};

/// Long enough to fill a volume from a large image.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(600);

/// An agent needs a few at once. Further ones wait to be accepted.
const CONNECTIONS_MAX: usize = 16;

pub(super) fn run(
    single: SingleThreaded,
    paths: &TaskPaths,
    listener: UnixListener,
    network: Option<OwnedFd>,
) -> u8 {
    let _ = rustix::thread::set_name(c"muster-shim");
    let mut connections = Vec::new();
    let ended = match start(single, paths, network) {
        Ok(task) => task.supervise(&listener, &mut connections),
        Err(error) => Ended { error: Some(error.to_string()), ..Ended::lost() },
    };
    record::write_ended(paths, &ended);
    0
}

struct Task {
    pid: Pid,
    pidfd: OwnedFd,
    started: Started,
    cgroup: TaskCgroup,
    output: Output,
    /// Held so that the task's standard input stays open.
    input: Option<OwnedFd>,
    has_terminal: bool,
    loan: Loan,
    stop: Stop,
    /// An exclusive task has one.
    guard: Option<Guard>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    NotAsked,
    /// `None` stands for a grace too long to count.
    Signalled {
        kill_at: Option<Instant>,
    },
    Killed,
}

fn start(single: SingleThreaded, paths: &TaskPaths, network: Option<OwnedFd>) -> Result<Task> {
    record::begin(paths)?;
    let blueprint = Blueprint::load(paths)?;
    let exclusive = blueprint.process.exclusive;
    if exclusive && lease::live_until(paths).is_none() {
        return Err(RuntimeError::NoLease);
    }
    let pipe = || pipe_with(PipeFlags::CLOEXEC).doing("make a pipe");
    let ((stdout, stdout_end), (stderr, stderr_end)) = (pipe()?, pipe()?);
    let (stdin_end, input) = blueprint.stdin_open.then(pipe).transpose()?.unzip();
    let stdio = Stdio { input: stdin_end, output: stdout_end, error: stderr_end };
    let (status, status_end) = protocol::message_pair().doing("make a socket")?;

    if blueprint
        .container
        .as_ref()
        .is_some_and(|container| !container.host_namespaces.contains(&Namespace::Pid))
    {
        sys::unshare(UnshareFlags::NEWPID).doing("make a process namespace")?;
    }
    let pid = single
        .fork(|| child::start(single, &blueprint, paths, stdio, network, status_end))
        .doing("fork the task")?;
    let watch = || {
        let pidfd =
            rustix::process::pidfd_open(pid, PidfdFlags::empty()).doing("watch the task")?;
        let guard = exclusive.then(|| Guard::post(single, paths, pidfd.as_fd(), &blueprint.cgroup));
        Ok((pidfd, guard.transpose()?, await_command(&status)?))
    };
    let (pidfd, guard, terminal) = watch().inspect_err(|_| {
        let _ = sys::kill(pid, libc::SIGKILL);
        let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
    })?;

    let input =
        input.and_then(|pipe| terminal.as_ref().map_or(Some(pipe), |it| it.try_clone().ok()));
    let streams = match terminal {
        Some(terminal) => vec![(Stream::Stdout, terminal)],
        None => vec![(Stream::Stdout, stdout), (Stream::Stderr, stderr)],
    };
    Ok(Task {
        pid,
        pidfd,
        started: Started { pid: pid.as_raw_pid().cast_unsigned(), at: record::now() },
        cgroup: blueprint.cgroup,
        output: Output::new(streams, LogWriter::new(paths.kept.clone(), blueprint.logs)),
        input,
        has_terminal: blueprint.tty,
        loan: blueprint.one_off.map_or(Loan::None, |_| Loan::offer()),
        stop: Stop::NotAsked,
        guard,
    })
}

/// Waits until the child has executed its command, which closes `status`. Returns its terminal, if it made one.
fn await_command(status: &OwnedFd) -> Result<Option<OwnedFd>> {
    set_socket_timeout(status, Timeout::Recv, Some(START_TIMEOUT)).doing("set a time limit")?;
    let mut terminal = None;
    let mut buffer = [0; 1024];
    loop {
        match protocol::receive(status, &mut buffer).doing("get the task started in time")? {
            (0, _) => return Ok(terminal),
            (length, descriptors) if descriptors.is_empty() => {
                return Err(RuntimeError::Reported(
                    String::from_utf8_lossy(&buffer[..length]).into_owned(),
                ));
            }
            (_, mut descriptors) => terminal = descriptors.pop(),
        }
    }
}

impl Task {
    fn supervise(mut self, listener: &UnixListener, connections: &mut Vec<UnixStream>) -> Ended {
        let _ = listener.set_nonblocking(true);
        loop {
            let [exited, called] = self.sleep(listener, connections);
            if exited {
                return self.finish();
            }
            if self.loan == Loan::None {
                self.output.copy_some();
            }
            if called {
                connections.retain_mut(|connection| self.obey(connection));
            }
            // Before any is accepted, which could take the number of the borrower's descriptor.
            if self.loan.lapse(connections) {
                self.hang_up();
            }
            if called {
                connections.extend(
                    listener
                        .incoming()
                        .take(CONNECTIONS_MAX - connections.len())
                        .map_while(Result::ok)
                        .filter_map(|new| self.greet(new)),
                );
            }
            if self.until_kill() == Some(Duration::ZERO) {
                let _ = sys::kill(self.pid, libc::SIGKILL);
                self.stop = Stop::Killed;
            }
        }
    }

    /// Waits for anything to happen. Returns whether the task or its guard has exited, and whether an agent has called.
    fn sleep(&self, listener: &UnixListener, connections: &[UnixStream]) -> [bool; 2] {
        let listener = (connections.len() < CONNECTIONS_MAX).then(|| listener.as_fd());
        let agents = listener.into_iter().chain(connections.iter().map(AsFd::as_fd));
        let guard = self.guard.iter().map(|guard| guard.pidfd.as_fd());
        let awaits_attendant = self.loan.time_left().is_some() && self.stop == Stop::NotAsked;
        let processes = guard.chain((!awaits_attendant).then(|| self.pidfd.as_fd()));
        let pause = self.output.pause(Instant::now());
        let is_copying = self.loan == Loan::None && pause.is_none();
        let outputs = self.output.descriptors().filter(|_| is_copying);
        let processes_end = processes.clone().count();
        let agents_end = processes_end + agents.clone().count();
        let watched = processes.chain(agents).chain(outputs.map(|(_, fd)| fd));
        let mut watched: Vec<_> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = self.until_kill().into_iter().chain(self.loan.time_left()).chain(pause).min();
        let timeout = timeout.and_then(|left| Timespec::try_from(left).ok());
        let _ = rustix::event::poll(&mut watched, timeout.as_ref());
        [&watched[..processes_end], &watched[processes_end..agents_end]]
            .map(|part| part.iter().any(|fd| !fd.revents().is_empty()))
    }

    /// Tells a task that nobody attends it. One that needs no input runs on.
    fn hang_up(&mut self) {
        self.input = None;
        if self.has_terminal {
            let _ = sys::kill(self.pid, libc::SIGHUP);
        }
    }

    fn until_kill(&self) -> Option<Duration> {
        match self.stop {
            Stop::Signalled { kill_at } => {
                kill_at.map(|at| at.saturating_duration_since(Instant::now()))
            }
            Stop::NotAsked | Stop::Killed => None,
        }
    }

    fn greet(&self, mut connection: UnixStream) -> Option<UnixStream> {
        connection.set_nonblocking(true).ok()?;
        // An agent that has sent its request and gone cannot be greeted, and is still to be obeyed.
        let _ = connection.write_all(
            &protocol::line(&Greeting { version: SHIM_VERSION, started: self.started }).ok()?,
        );
        Some(connection)
    }

    /// Carries out a request, if one waits. Returns whether the connection is still open.
    fn obey(&mut self, connection: &mut UnixStream) -> bool {
        let mut buffer = [0; 256];
        let length = match connection.read(&mut buffer) {
            Ok(length @ 1..) => length,
            Ok(0) => return false,
            Err(error) => return error.kind() == std::io::ErrorKind::WouldBlock,
        };
        match serde_json::from_slice(&buffer[..length]) {
            Ok(ShimRequest::Stop { signal, grace }) => self.stop(signal, grace),
            Ok(ShimRequest::Signal(signal)) => drop(sys::kill(self.pid, signal.number())),
            Ok(ShimRequest::Borrow) => {
                let input = self.input.as_ref().map(AsFd::as_fd);
                if self.loan.grant(connection, self.output.descriptors(), input) {
                    // Or the borrower could not end it.
                    self.input = None;
                }
            }
            Err(_) => {}
        }
        true
    }

    fn stop(&mut self, signal: Signal, grace: Span) {
        let deadline = Instant::now().checked_add(grace.duration());
        self.stop = match self.stop {
            Stop::NotAsked => {
                let _ = sys::kill(self.pid, signal.number());
                Stop::Signalled { kill_at: deadline }
            }
            // Some programs take a second signal as "stop at once", so a repeat can only shorten the grace.
            Stop::Signalled { kill_at } => {
                Stop::Signalled { kill_at: kill_at.into_iter().chain(deadline).min() }
            }
            Stop::Killed => Stop::Killed,
        };
    }

    fn finish(mut self) -> Ended {
        // It still runs if it is its guard that has ended.
        let _ = sys::kill(self.pid, libc::SIGKILL);
        let status = rustix::process::waitpid(Some(self.pid), WaitOptions::empty()).ok().flatten();
        let at = record::now();
        self.cgroup.kill();
        if !matches!(self.loan, Loan::Out(_)) {
            self.output.copy_rest();
        }
        let lapsed = self.guard.is_some_and(Guard::dismiss);
        let killed = Exit::Signal(Signal::KILL);
        let exit = status.map(|(_, status)| protocol::exit_of(status)).map(|exit| {
            // A shell or an init in front of the command passes the kill on as a code.
            let by_kernel = exit.code() == killed.code()
                && self.stop != Stop::Killed
                && !lapsed
                && self.cgroup.ran_out_of_memory();
            if by_kernel { Exit::OutOfMemory } else { exit }
        });
        Ended {
            exit,
            at,
            stopped: self.stop != Stop::NotAsked,
            started: Some(self.started),
            error: None,
            lapsed,
        }
    }
}
