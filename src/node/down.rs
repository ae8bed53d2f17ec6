//! `muster down`: ends the node and its tasks, and undoes what they did to the machine.
//!
//! Invariant: it holds the directory's lock while it works, signals no process but that
//! lock's holder, and leaves stored state, logs and volumes.

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};
use serde::Serialize;

use super::{
    data_dir::{DataDir, Holder},
    failed, require_root,
    serve::SHUTDOWN_DEADLINE,
    settings,
    signals::DOWN_SIGNAL,
};
use crate::cli::{Failure, Target, environment};

/// Beyond `serve`'s own deadline.
const EXIT_PATIENCE: Duration = SHUTDOWN_DEADLINE.saturating_add(Duration::from_secs(2));

/// Each round ends one holder of the lock.
const ROUNDS_MAX: usize = 3;

#[derive(Debug, clap::Args)]
pub struct DownArgs {
    /// The node's data directory [env: MUSTER_DATA_DIR] [default: /var/lib/muster]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The file of settings that `serve` was given [env: MUSTER_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(from_global)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Stopped {
    /// The pid of the `serve` that was running.
    serve: Option<i32>,
    tasks: usize,
}

pub fn run(DownArgs { data_dir, config, json }: DownArgs) -> Result<(), Failure> {
    if data_dir.is_none() && config.is_none() {
        Target::refuse_afar(&environment)?;
    }
    let path = settings::data_dir(data_dir, config, &|name| env::var_os(name))?;
    require_root("down")?;
    let stopped = DataDir::existing(&path)?.as_ref().map(stop).transpose()?;
    let text = match stopped {
        _ if json => serde_json::to_string(&stopped.unwrap_or_default()).map_err(failed)?,
        None => format!("There is no node in {path:?}: nothing to do."),
        Some(Stopped { serve, tasks }) => format!(
            "{} {tasks} task{}.\nIts interfaces, rules, mounts and cgroups are gone; \
             its state, logs and volumes stay in {path:?}.",
            serve.map_or("The node was not running. Stopped".to_owned(), |pid| {
                format!("Stopped the node (process {pid}) and")
            }),
            if tasks == 1 { "" } else { "s" },
        ),
    };
    // The work is done, whether or not anyone is left to read of it.
    let _ = writeln!(io::stdout(), "{text}");
    Ok(())
}

fn stop(dir: &DataDir) -> Result<Stopped, Failure> {
    dir.queue()?;
    let serve = end_serve(dir)?.map(Pid::as_raw_pid);
    Ok(Stopped { serve, tasks: clear(dir)? })
}

/// Stops the tasks, which it counts, and undoes what the node set up. Needs the lock.
pub fn clear(dir: &DataDir) -> Result<usize, Failure> {
    // Tasks go first, as they may need the network to end well. No step's failure spares the rest.
    let units = muster_systemd::tear_down(&dir.path).map_err(failed);
    // Before the runtime stops their processes, as their `disable` scripts come first.
    let pods = muster_agent::tear_down_pods(&dir.path).map_err(failed);
    let tasks = muster_runtime::stop_all(&dir.path).map_err(failed);
    let on_docker = muster_agent::tear_down_docker(&dir.path, &dir.socket()).map_err(failed);
    let tasks = tasks.and_then(|own| Ok(own + pods? + on_docker?));
    let network = muster_net::tear_down(&dir.path.join("run")).map_err(failed);
    // Units that linger keep the tmpfs, by which they are known for the node's own.
    let units = units
        .and_then(|count| muster_runtime::tear_down(&dir.path).map(|()| count).map_err(failed));
    network.and(dir.remove_socket()).and_then(|()| Ok(units? + tasks?))
}

/// Takes the lock, and returns the process that had to be ended for that.
fn end_serve(dir: &DataDir) -> Result<Option<Pid>, Failure> {
    let mut ended = None;
    for _ in 0..ROUNDS_MAX {
        match dir.try_lock()? {
            None => return Ok(ended),
            Some(Holder(None)) => return Err(dir.in_use(Holder(None))),
            Some(Holder(Some(pid))) => {
                end_holder(dir, pid)?;
                ended = Some(pid);
            }
        }
    }
    Err(failed(
        "the node does not stay stopped\nIf a service manager starts it, stop it there first.",
    ))
}

fn end_holder(dir: &DataDir, pid: Pid) -> Result<(), Failure> {
    let cannot = |cause| failed(format!("cannot stop process {}: {cause}", pid.as_raw_pid()));
    let process = match pidfd_open(pid, PidfdFlags::empty()) {
        Err(Errno::SRCH) => return Ok(()),
        process => process.map_err(cannot)?,
    };
    // Had it exited just now, its number might be another process's.
    if dir.try_lock()?.is_none_or(|Holder(holder)| holder != Some(pid)) {
        return Ok(());
    }
    let patience = Timespec::try_from(EXIT_PATIENCE).map_err(failed)?;
    for signal in [DOWN_SIGNAL, Signal::KILL] {
        match pidfd_send_signal(&process, signal) {
            Err(Errno::SRCH) => break,
            sent => sent.map_err(cannot)?,
        }
        let exit = || poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&patience));
        if retry_on_intr(exit).map_err(cannot)? > 0 {
            break;
        }
    }
    Ok(())
}
