//! Snapshots, and the log that they let go.

use std::{fs, path::Path};

use muster_store::{Compaction, Options, Store, StoreError};

use crate::fixture::{Files, PATIENCE, open, options, term, until, write};

const BY_COUNT: Compaction = Compaction { entries: 50, bytes: u64::MAX };
const BY_BYTES: Compaction = Compaction { entries: u64::MAX, bytes: 50_000 };

/// Waits until the log alone no longer holds the state.
async fn purged(dir: &Path) {
    until(|| dir.join("snapshot").exists().then_some(())).await;
    let purged = async {
        // The log may be copied in the middle of a write, which makes another error.
        while !matches!(
            Files::of(dir).without("snapshot").state().await,
            Err(StoreError::Damaged { path, .. }) if path.ends_with("snapshot")
        ) {}
    };
    tokio::time::timeout(PATIENCE, purged).await.unwrap();
}

/// An idle store with a snapshot of several pieces, and entries after it.
pub async fn compacted(dir: &Path) -> Store {
    let store = Store::open(Options { compaction: BY_COUNT, ..options(dir) }).await.unwrap();
    write(&store, 50, 10).await;
    purged(dir).await;
    write(&store, 5, 10).await;
    store
}

#[tokio::test]
async fn the_log_is_compacted_by_count() {
    let dir = tempfile::tempdir().unwrap();
    let store = compacted(dir.path()).await;
    // Further snapshots are taken while these are written.
    let state = write(&store, 200, 10).await;
    store.shutdown().await;
    assert_eq!(open(dir.path()).await.read().await.unwrap(), state);
}

#[tokio::test]
async fn the_log_is_compacted_by_bytes() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(Options { compaction: BY_BYTES, ..options(dir.path()) }).await.unwrap();
    let state = write(&store, 2, 30_000).await;
    purged(dir.path()).await;
    store.shutdown().await;
    assert_eq!(open(dir.path()).await.read().await.unwrap(), state);
}

#[tokio::test]
async fn writes_go_on_while_a_snapshot_cannot_be_written() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(Options { compaction: BY_COUNT, ..options(dir.path()) }).await.unwrap();
    let first_term = term(&store).await;
    let obstacle = dir.path().join("snapshot.new");
    fs::create_dir(&obstacle).unwrap();
    let state = write(&store, 120, 10).await;
    assert_eq!(term(&store).await, first_term);
    assert!(!dir.path().join("snapshot").exists());
    store.shutdown().await;

    fs::remove_dir(obstacle).unwrap();
    let store = Store::open(Options { compaction: BY_COUNT, ..options(dir.path()) }).await.unwrap();
    purged(dir.path()).await;
    assert_eq!(store.read().await.unwrap(), state);
}
