//! Starts, replaces and stops the DNS helper.
//!
//! Invariant: a helper is known by the lock that it holds, never by a pid on file, so no other
//! process can be mistaken for it.

use std::{
    io::{self, Read},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};

use super::{Zone, files};
use crate::{
    NetConfig, NetError,
    error::Context,
    kernel::{tolerate, wait_readable},
    site,
};

/// For starting and for ending; either takes milliseconds on a machine that is not swamped.
const WAIT_MAX: Duration = Duration::from_secs(30);

pub(crate) struct Helper {
    dir: PathBuf,
    config: NetConfig,
    /// Absent until the first `want`, and so long an adopted helper keeps its zone.
    zone: Option<Zone>,
    written: bool,
}

impl Helper {
    pub fn new(dir: PathBuf, config: NetConfig) -> Self {
        Self { dir, config, zone: None, written: false }
    }

    pub fn want(&mut self, zone: &Zone) {
        if self.zone.as_ref() != Some(zone) {
            (self.zone, self.written) = (Some(zone.clone()), false);
        }
    }

    pub fn converge(&mut self) -> Result<(), NetError> {
        if let Some(zone) = &self.zone {
            if !self.written {
                site::save(&files::zone_path(&self.dir), zone)?;
                self.written = true;
            }
            if !files::holder_is_current(&self.dir) {
                stop_helper(&self.dir)?;
            }
        }
        self.ensure_running()
    }

    pub fn ensure_running(&self) -> Result<(), NetError> {
        if files::holder(&self.dir).to("look for the DNS helper")?.is_some() {
            return Ok(());
        }
        let helper = &self.config.helper;
        let mut command = Command::new(&helper.program);
        // The program may be `/proc/self/exe`, which says little in a listing of processes.
        command.arg0(helper.name).args(&helper.args).arg(&self.dir).current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn().to(format_args!("run {}", helper.program.display()))?;
        if let Err(error) = (self.config.on_helper_spawn)(child.id()) {
            tracing::warn!("the DNS helper stays in the daemon's cgroup and ends with it: {error}");
        }
        let said = first_words(&mut child).unwrap_or_else(|error| error.to_string());
        if said != files::READY {
            let _ = child.kill();
            let status = child.wait().to("wait for the DNS helper")?;
            return Err(NetError::Helper(format!("{} ({status})", said.trim())));
        }
        let reaper = std::thread::Builder::new().name("dns-reaper".to_owned());
        reaper.spawn(move || child.wait()).map(drop).to("watch the DNS helper")
    }
}

fn first_words(child: &mut Child) -> io::Result<String> {
    let mut pipe = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
    wait_readable(&pipe, WAIT_MAX)?;
    let mut said = [0; 1024];
    let length = pipe.read(&mut said)?;
    Ok(String::from_utf8_lossy(&said[..length]).into_owned())
}

/// Returns once it has ended. It has nothing to save, so it is simply killed.
pub(crate) fn stop_helper(dir: &Path) -> Result<(), NetError> {
    let stop = || {
        let Some(pid) = files::holder(dir)? else { return Ok(()) };
        let handle = pidfd_open(pid, PidfdFlags::empty())?;
        // Only now is the handle sure to be the helper's, and not that of an heir to its pid.
        if files::holder(dir)? != Some(pid) {
            return Ok(());
        }
        pidfd_send_signal(&handle, Signal::KILL)?;
        wait_readable(handle, WAIT_MAX)
    };
    tolerate(Errno::SRCH, stop()).to("stop the DNS helper")
}
