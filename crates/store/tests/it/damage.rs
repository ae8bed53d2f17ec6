//! Starting from files that a crash, a bad disk or a newer release left.

use futures_util::{StreamExt, stream};
use muster_model::state::State;
use muster_store::StoreError;

use crate::{
    compaction::compacted,
    fixture::{Files, open, try_open, write},
};

const PAGE: usize = 4096;

/// The files of a store that crashed while idle, and what it had acknowledged.
async fn crashed() -> (Files, State) {
    let dir = tempfile::tempdir().unwrap();
    let store = compacted(dir.path()).await;
    (Files::of(dir.path()), store.read().await.unwrap())
}

#[track_caller]
fn assert_damaged(result: Result<State, StoreError>, name: &str, case: &str) {
    let sequence = result.as_ref().map(State::sequence).ok();
    let Err(error @ StoreError::Damaged { .. }) = &result else {
        panic!("{name}, {case}: state {sequence:?}, error {:?}", result.err());
    };
    let message = error.to_string();
    assert!(message.contains(&format!("/{name} is damaged")), "{case}: {message}");
    assert!(message.contains("backup"), "{message}");
}

#[tokio::test]
async fn a_torn_last_write_is_dropped_and_the_rest_kept() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path()).await;
    let acknowledged = write(&store, 20, 100).await;
    let before = Files::of(dir.path());
    write(&store, 1, 20_000).await;
    let after = Files::of(dir.path()).0.remove("log").unwrap();

    // The first page is what makes a commit count, and it is written last.
    let changed = |at: &usize| before.0["log"].get(*at).unwrap_or(&0) != &after[*at];
    let changed: Vec<_> = (PAGE..after.len()).filter(changed).collect();
    for count in (0..=10).map(|tenths| changed.len() * tenths / 10) {
        let torn = before.edited("log", |log| {
            log.resize(log.len().max(after.len()), 0);
            changed[..count].iter().for_each(|&at| log[at] = after[at]);
        });
        assert_eq!(torn.state().await.unwrap(), acknowledged, "{count} bytes written");
    }
}

#[tokio::test]
async fn a_half_written_snapshot_is_dropped() {
    let (files, state) = crashed().await;
    let half = &files.0["snapshot"][..500];
    let dir = files.edited("snapshot.new", |draft| draft.extend(half)).lay_out();
    assert_eq!(open(dir.path()).await.read().await.unwrap(), state);
    assert!(!dir.path().join("snapshot.new").exists());
}

#[tokio::test]
async fn a_witness_that_was_never_synced_does_no_harm() {
    let (files, state) = crashed().await;
    for files in [files.without("witness"), files.edited("witness", |bytes| bytes.truncate(7))] {
        assert_eq!(files.state().await.unwrap(), state);
    }
}

#[tokio::test]
async fn an_interrupted_founding_is_finished() {
    let dir = tempfile::tempdir().unwrap();
    open(dir.path()).await.shutdown().await;
    let founded = Files::of(dir.path()).without("witness");
    let drafted = founded.without("log").edited("log.new", |log| log.extend(&founded.0["log"]));
    let begun = drafted.without("identity").edited("log.new", |log| log.truncate(100));
    for files in [drafted, begun] {
        assert_eq!(files.state().await.unwrap(), State::default());
    }
}

#[tokio::test]
async fn a_flipped_bit_in_the_log_is_reported_or_changes_nothing() {
    let (files, state) = crashed().await;
    let log = &files.0["log"];
    let used = |at: &usize| log[at / PAGE * PAGE..][..PAGE].iter().any(|byte| *byte != 0);
    let header = (0..16 * 8).chain((16 * 8..320 * 8).step_by(61));
    let pages = (PAGE..log.len()).step_by(1361).filter(used).map(|at| at * 8 + at % 8);
    let mut reported = 0;
    let starts = header.chain(pages).map(|bit| {
        let flipped = files.edited("log", |log| log[bit / 8] ^= 1 << (bit % 8));
        async move { (bit, flipped.state().await) }
    });
    // A start mostly waits for the disk, and waits that overlap share its flushes.
    let mut outcomes = stream::iter(starts).buffer_unordered(12);
    while let Some((bit, outcome)) = outcomes.next().await {
        match outcome {
            Ok(found) => assert!(found == state, "bit {bit} left state {}", found.sequence()),
            damaged => {
                assert_damaged(damaged, "log", &format!("bit {bit}"));
                reported += 1;
            }
        }
    }
    assert!(reported > 0);
}

#[tokio::test]
async fn a_flipped_bit_in_the_last_entry_is_not_taken_for_a_torn_write() {
    let dir = tempfile::tempdir().unwrap();
    let store = compacted(dir.path()).await;
    write(&store, 1, 20_000).await;
    let flipped = Files::of(dir.path()).edited("log", |log| {
        // The entry is sealed, so it is found by its record's format and length.
        let is_header = |bytes: &[u8]| matches!(*bytes, [2, 0, low, high, 0, 0] if (20_000..21_000).contains(&u16::from_le_bytes([low, high])));
        let at = log.windows(6).position(is_header).unwrap() + 100;
        log[at] ^= 1;
    });
    assert_damaged(flipped.state().await, "log", "last entry");
}

#[tokio::test]
async fn a_flipped_bit_in_the_other_files_is_reported() {
    let (files, _) = crashed().await;
    for name in ["identity", "snapshot"] {
        let length = files.0[name].len();
        for at in (0..length).step_by(length / 20).chain([length - 1]) {
            let flipped = files.edited(name, |bytes| bytes[at] ^= 0x10);
            assert_damaged(flipped.state().await, name, &format!("byte {at}"));
        }
    }
}

#[tokio::test]
async fn a_short_or_missing_file_is_never_an_empty_store() {
    let (files, _) = crashed().await;
    for name in ["identity", "log", "snapshot"] {
        assert_damaged(files.without(name).state().await, name, "missing");
        let length = files.0[name].len();
        // A snapshot's end mark has 52 bytes.
        for keep in [0, 5, (length / 2).min(PAGE), length - 52] {
            let short = files.edited(name, |bytes| bytes.truncate(keep));
            assert_damaged(short.state().await, name, &format!("{keep} bytes"));
        }
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_untouched() {
    let (files, _) = crashed().await;
    let newer = files.edited("snapshot.new", |draft| draft.push(1)).edited("identity", |record| {
        record[4] += 1;
        let checksum = crc32fast::hash(&record[4..]);
        record[..4].copy_from_slice(&checksum.to_le_bytes());
    });
    let dir = newer.lay_out();
    let error = try_open(dir.path()).await.err().unwrap();
    assert!(matches!(error, StoreError::Newer { format: 3, .. }), "{error}");
    assert!(Files::of(dir.path()) == newer);
}
