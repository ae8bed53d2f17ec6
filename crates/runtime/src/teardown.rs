//! `muster down`'s part: ends every task and undoes what the runtime did to the machine.
//!
//! It needs no daemon, and the caller must see to it that none runs. Logs, records and volumes stay.

use std::{
    io,
    path::Path,
    time::{Duration, Instant},
};

use muster_model::{spec::Signal, time::Span};
use rustix::mount::UnmountFlags;

use crate::{
    blueprint::Blueprint,
    cgroup::Subtree,
    error::{Doing, Result},
    helper::client,
    host,
    layout::{Layout, remove_tree},
    volume::Volumes,
};

/// How long after its grace a shim may take to kill its task and record that.
const KILL_ALLOWANCE: Duration = Duration::from_secs(40);

fn open(data_dir: &Path) -> Result<Layout> {
    host::check_privileges()?;
    Ok(Layout::new(data_dir.canonicalize().doing_with(|| format!("open {}", data_dir.display()))?))
}

/// Stops all tasks at once, each by its own signal and grace. Returns how many were running.
pub fn stop_all(data_dir: &Path) -> Result<usize> {
    let layout = open(data_dir)?;
    let asked = Instant::now();
    let mut stopping = Vec::new();
    for id in layout.task_ids().doing("list the tasks")? {
        let paths = layout.task(id);
        let (signal, grace) = Blueprint::load(&paths)
            .map_or((Signal::KILL, Span::ZERO), |task| (task.stop_signal, task.stop_grace));
        if client::ask_to_stop(&paths, signal, grace)?.is_some() {
            stopping.push((paths, grace));
        }
    }
    for (paths, grace) in &stopping {
        let left = grace.duration().saturating_add(KILL_ALLOWANCE).saturating_sub(asked.elapsed());
        if let Some(mut connection) = client::connect(paths)?
            .filter(|connection| connection.set_read_timeout(Some(left)).is_ok())
        {
            // A shim that hangs is killed with its cgroup.
            let _ = io::copy(&mut connection, &mut io::sink());
        }
    }
    Ok(stopping.len())
}

/// Stops all tasks, kills every helper, and removes the cgroups and the mounts, `run/` among them.
pub fn tear_down(data_dir: &Path) -> Result<()> {
    stop_all(data_dir)?;
    let layout = open(data_dir)?;
    Subtree::find(&layout)?.remove()?;
    Volumes::new(layout.volumes()).unmount_all()?;
    for paths in layout.task_ids().doing("list the tasks")?.into_iter().map(|id| layout.task(id)) {
        remove_tree(&paths.upper()).and_then(|()| remove_tree(&paths.work()))?;
    }
    if host::is_mount_point(&layout.run) {
        rustix::mount::unmount(&layout.run, UnmountFlags::DETACH)
            .doing_with(|| format!("unmount {}", layout.run.display()))?;
    }
    Ok(())
}
