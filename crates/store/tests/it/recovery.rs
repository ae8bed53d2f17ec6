//! Sealing, backups, forcing a new cluster, and refilling a damaged store.

use std::fs;

use muster_pki::SealKey;
use muster_store::{
    Options, Start, Status, Store, StoreError, read_backup, restore, set_aside, write_backup,
};

use crate::{
    cluster::{self, Cluster, id},
    compaction::compacted,
    fixture::{Files, NODE, key, open, options, until, write},
};

#[tokio::test]
async fn no_file_shows_the_state_and_another_key_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let store = compacted(dir.path()).await;
    let state = write(&store, 1, 100).await;
    store.shutdown().await;
    let files = Files::of(dir.path());
    let backup = write_backup(&state, &key(), Vec::new()).unwrap();
    for (name, bytes) in files.edited("backup", |bytes| *bytes = backup).0 {
        // Every object has both in it.
        for marker in [&b"xxxxxxxxxx"[..], b"config"] {
            assert!(!bytes.windows(marker.len()).any(|found| found == marker), "{name}");
        }
    }
    let wrong = Store::open(Options { key: SealKey::generate(), ..options(dir.path()) }).await;
    assert!(matches!(wrong, Err(StoreError::WrongKey { .. })));
    assert!(Files::of(dir.path()) == files);
}

#[tokio::test]
async fn a_backup_restores_whole_or_not_at_all() {
    let mut cluster = Cluster::of(1, Default::default()).await;
    let state = cluster.write(8, 100_000).await;
    let file_key = SealKey::generate();
    let backup = write_backup(&state, &file_key, Vec::new()).unwrap();
    let refused =
        |key, bytes: &[u8]| matches!(read_backup(key, bytes), Err(StoreError::BadBackup(_)));
    let other_key = key();
    assert!(refused(&other_key, &backup));
    assert!(refused(&file_key, &[&backup[..], b"x"].concat()));
    for at in [0, 30, backup.len() / 2, backup.len() - 1] {
        let mut altered = backup.clone();
        altered[at] ^= 1;
        assert!(refused(&file_key, &altered) && refused(&file_key, &backup[..at]), "{at}");
    }

    cluster.stop(1).await;
    let restored = read_backup(&file_key, &backup[..]).unwrap();
    let occupied = restore(&cluster.dir(1), id(1), &cluster::key(1), restored.clone());
    assert!(matches!(occupied, Err(StoreError::NotEmpty { .. })));
    restore(&cluster.dir(2), id(2), &cluster::key(2), restored).unwrap();
    cluster.start(2, Start::Join).await.unwrap();
    assert_eq!(cluster.store(2).read().await.unwrap(), state);
    cluster.join(3).await;
    cluster.reaches(3, &cluster.write(1, 10).await).await;
}

#[test]
fn a_backup_of_a_newer_format_is_refused_as_that() {
    let mut record = [0, 0, 0, 0, 99, 0, 0, 0, 0, 0];
    let checksum = crc32fast::hash(&record[4..]);
    record[..4].copy_from_slice(&checksum.to_le_bytes());
    let mut backup = key().writer(b"muster backup", Vec::new()).unwrap();
    std::io::Write::write_all(&mut backup, &record).unwrap();
    let read = read_backup(&key(), &backup.finish().unwrap()[..]);
    assert!(matches!(read, Err(StoreError::Newer { format: 99, .. })));
}

#[tokio::test]
async fn one_survivor_founds_a_new_cluster_that_the_old_members_cannot_disturb() {
    let mut cluster = Cluster::three().await;
    let (leader, survivor, other) = cluster.roles().await;
    cluster.kill(other).await;
    // The survivor holds the last write, though its files do not say that it is committed.
    let state = cluster.write(5, 10).await;
    cluster.kill(leader).await;
    cluster.misses(survivor, vec![leader, other]).await;
    cluster.stop(survivor).await;
    cluster.start(survivor, Start::ForceNewCluster).await.unwrap();
    assert_eq!(cluster.store(survivor).read().await.unwrap(), state);
    assert_eq!(cluster.store(survivor).members().len(), 1);

    cluster.heal();
    cluster.start(leader, Start::Join).await.unwrap();
    cluster.misses(leader, vec![survivor, other]).await;
    let old = cluster.on_leader(async |store| store.add_member(id(leader)).await).await;
    assert!(matches!(old, Err(StoreError::OtherGroup(_))), "{old:?}");
    cluster.stop(leader).await;
    set_aside(&cluster.dir(leader), id(leader), &cluster::key(leader)).unwrap();
    cluster.join(leader).await;
    cluster.reaches(leader, &cluster.write(1, 10).await).await;
}

#[tokio::test]
async fn nothing_is_forced_from_an_empty_store() {
    let dir = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let forced = Store::open(Options { start: Start::ForceNewCluster, ..options(dir.path()) });
        assert!(matches!(forced.await, Err(StoreError::NothingToRecover { .. })));
        Store::open(Options { start: Start::Join, ..options(dir.path()) })
            .await
            .unwrap()
            .shutdown()
            .await;
    }
    let store = open(dir.path()).await;
    assert!(matches!(store.read().await, Err(StoreError::Unfilled)));
    assert!(matches!(set_aside(dir.path(), NODE, &key()), Err(StoreError::InUse { .. })));
}

#[tokio::test]
async fn a_damaged_store_has_no_vote_until_it_is_refilled() {
    let mut cluster = Cluster::three().await;
    let (leader, damaged, behind) = cluster.roles().await;
    cluster.reaches(behind, &cluster.write(1, 10).await).await;
    cluster.kill(behind).await;
    let state = cluster.write(5, 10).await;
    cluster.kill(leader).await;
    cluster.stop(damaged).await;
    fs::write(cluster.dir(damaged).join("log"), "garbage").unwrap();
    assert!(matches!(cluster.start(damaged, Start::Join).await, Err(StoreError::Damaged { .. })));
    let aside = set_aside(&cluster.dir(damaged), id(damaged), &cluster::key(damaged)).unwrap();
    assert_eq!(fs::read(aside.join("log")).unwrap(), b"garbage");

    // Together these two would be a majority that lacks the last five writes.
    cluster.heal();
    cluster.start(damaged, Start::Found).await.unwrap();
    cluster.start(behind, Start::Join).await.unwrap();
    let heard = || {
        cluster
            .store(behind)
            .members()
            .iter()
            .any(|member| member.node == id(damaged) && member.reachable && !member.voter)
    };
    until(|| heard().then_some(())).await;
    cluster.misses(behind, vec![leader, damaged]).await;
    assert!(matches!(cluster.status(damaged), Status::Unavailable(StoreError::Unfilled)));

    cluster.start(leader, Start::Join).await.unwrap();
    cluster.votes(damaged).await;
    cluster.reaches(damaged, &state).await;
    cluster.kill(leader).await;
    assert!(cluster.write(1, 10).await.sequence() > state.sequence());
}
