//! `serve --bootstrap`: whether the founding workloads are still owed, and reporting on them.
//!
//! Invariant: the debt is on disk before the cluster is, and stays until they have run. So a
//! bootstrap that is cut short is taken up again, and one that is done is never repeated.

use std::{fs, path::PathBuf, time::Duration};

use muster_model::time::Span;

use super::{
    data_dir::{self, DataDir},
    notify,
    settings::Settings,
};
use crate::cli::{Failure, Workloads};

pub const TIMEOUT_DEFAULT: Span = Span::from_secs(5 * 60);

/// A service manager waits this much longer, so that the node is the one to say what does not run.
const REPORT_MARGIN: Duration = Duration::from_secs(30);

/// What a service manager is asked for where there is no limit.
const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// In the data directory.
const OWED: &str = "bootstrap-owed";

pub struct Bootstrap {
    workloads: Workloads,
    timeout: Span,
    owed: PathBuf,
}

impl Bootstrap {
    /// `None` if there is none to do. It changes nothing, so an invalid file founds no cluster.
    pub fn read(settings: &Settings) -> Result<Option<Self>, Failure> {
        if settings.bootstrap.is_empty() {
            return Ok(None);
        }
        if !settings.join.is_empty() || settings.no_init {
            let advice =
                "--bootstrap founds a cluster, so it goes with neither --join nor --no-init";
            return Err(Failure::Usage(advice.to_owned()));
        }
        let owed = settings.data_dir.join(OWED);
        if data_dir::is_used(&settings.data_dir)? && !owed.exists() {
            tracing::info!("--bootstrap is ignored, since the cluster is founded already");
            return Ok(None);
        }
        let workloads = Workloads::read(&settings.bootstrap)?;
        Ok(Some(Self { workloads, timeout: settings.bootstrap_timeout, owed }))
    }

    /// A start without `--bootstrap` gives up one that is owed.
    pub fn note(bootstrap: Option<&Self>, dir: &DataDir) -> Result<(), Failure> {
        let Some(Self { owed, .. }) = bootstrap else {
            return data_dir::remove(&dir.path.join(OWED));
        };
        let noted = fs::File::create(owed).and_then(|_| muster_disk::sync_name(owed));
        noted.map_err(|cause| Failure::unwritable(owed, cause))
    }

    /// Returns once the workloads run, at a node that is starting on `socket`.
    pub async fn carry_out(self, socket: PathBuf) -> Result<(), Failure> {
        let limit = if self.timeout == Span::ZERO { YEAR } else { self.timeout.duration() };
        notify::needs(limit + REPORT_MARGIN);
        let names = self.workloads.bring_up(socket, self.timeout).await?;
        data_dir::remove(&self.owed)?;
        tracing::info!("the bootstrap is ready: {} running", names.join(", "));
        notify::ready();
        Ok(())
    }
}
