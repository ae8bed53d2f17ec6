//! Decides when to take a snapshot, after which Raft drops the log that it covers.
//!
//! Invariant: a snapshot that cannot be written costs only the space that it would
//! have freed. Writes go on, and it is tried again.

use std::{sync::Arc, time::Duration};

use openraft::RaftMetrics;
use tokio::sync::watch;

use crate::{
    StoreError,
    disk::Disk,
    error::blocking,
    log_file::Extent,
    machine::Image,
    raft::{LogId, Raft, Types},
};

/// A failed attempt fills the disk for a moment, so the next does not follow closely.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// A large deploy would have the growing state written out again and again, so a snapshot is
/// followed by a rest: this long for each whole 256 KiB of it.
const REST_PER_STEP: Duration = Duration::from_millis(500);
const REST_MAX: Duration = Duration::from_secs(60);

/// How long a leader keeps entries for followers that are only a little behind.
const FOLLOWER_GRACE: Duration = Duration::from_secs(2);

/// How much the log grows between snapshots. Reaching either limit is enough.
#[derive(Clone, Copy, Debug)]
pub struct Compaction {
    pub entries: u64,
    /// Raised to the size of the last snapshot, so that a large state is not
    /// rewritten for every few changes.
    pub bytes: u64,
}

impl Default for Compaction {
    /// Keeps the replay at a start to a fraction of a second, and a small cluster's files at
    /// one size: `log` is as large as the most that it has held.
    fn default() -> Self {
        Self { entries: 4096, bytes: 256 << 10 }
    }
}

impl Compaction {
    /// Ends only when Raft has stopped.
    pub(crate) async fn run(
        self,
        raft: &Raft,
        disk: &Arc<Disk>,
        image: watch::Receiver<Image>,
    ) -> StoreError {
        let mut growth = disk.growth.subscribe();
        let mut due = Extent { entries: self.entries, bytes: self.bytes };
        loop {
            let reached = |log: &Extent| log.entries >= due.entries || log.bytes >= due.bytes;
            let Ok(mut next) = growth.wait_for(reached).await.map(|log| *log) else {
                return StoreError::Closed;
            };
            // What is written is not yet applied, and the snapshot is to cover it.
            if let Err(error) = applied_all_written(raft).await {
                return error;
            }
            let (disk, image) = (disk.clone(), image.borrow().clone());
            let covered = image.applied;
            match blocking(move || disk.snapshots.save(&image)).await {
                Ok(size) => {
                    next +=
                        Extent { entries: self.entries.max(1), bytes: self.bytes.max(size).max(1) };
                    due = next;
                    followers_reach(raft, covered).await;
                    if let Err(error) = raft.trigger().snapshot().await {
                        return StoreError::internal(error);
                    }
                    tokio::time::sleep(rest_after(size)).await;
                }
                Err(error) => {
                    tracing::warn!("the store's log is not compacted: {error}");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }
}

fn rest_after(snapshot_bytes: u64) -> Duration {
    REST_MAX
        .min(REST_PER_STEP.saturating_mul(u32::try_from(snapshot_bytes >> 18).unwrap_or(u32::MAX)))
}

/// Whoever is still behind afterwards gets the snapshot.
async fn followers_reach(raft: &Raft, covered: Option<LogId>) {
    let reached = |metrics: &RaftMetrics<Types>| {
        metrics.replication.iter().flatten().all(|(_, matched)| *matched >= covered)
    };
    let _ = raft.wait(Some(FOLLOWER_GRACE)).metrics(reached, "compaction").await;
}

async fn applied_all_written(raft: &Raft) -> Result<(), StoreError> {
    let last = raft.with_raft_state(|state| state.log_ids.last().map(|id| id.index)).await;
    let last = last.map_err(StoreError::internal)?;
    // Entries that a new leader cuts off are replaced, so the index is reached in the end.
    let done = |metrics: &RaftMetrics<Types>| metrics.last_applied.map(|id| id.index) >= last;
    raft.wait(None).metrics(done, "compaction").await.map(drop).map_err(StoreError::internal)
}
