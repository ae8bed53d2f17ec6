//! What callers rely on, wherever the log is kept.

use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use muster_model::{id::NodeId, state::State};
use muster_store::{Options, Proposal, Status, Store, StoreError};

use crate::fixture::{commit, open, options, proposal, term, try_open, until, write};

#[tokio::test]
async fn pipelined_proposals_commit_in_order_and_survive_a_reopen() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path()).await;
    let first_term = term(&store).await;
    let (mut expected, mut pending) = (State::default(), Vec::new());
    for sequence in 0..200 {
        let proposal = proposal(first_term, sequence, 10);
        expected.apply(&proposal.changes[0]);
        pending.push(store.propose(proposal).await.unwrap());
    }
    for (sequence, pending) in (1..).zip(pending) {
        pending.await.unwrap();
        assert!(store.watch().borrow().sequence() >= sequence);
    }
    assert_eq!(store.read().await.unwrap(), expected);
    store.shutdown().await;
    assert!(matches!(store.read().await, Err(StoreError::Closed)));

    let store = open(dir.path()).await;
    assert_eq!(*store.watch().borrow(), expected);
    assert!(term(&store).await > first_term);
}

#[tokio::test]
async fn what_was_planned_in_another_term_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path()).await;
    let old = term(&store).await;
    store.shutdown().await;

    let store = open(dir.path()).await;
    let nothing = |term| Proposal { term, sequence: 0, changes: Arc::default() };
    assert!(matches!(commit(&store, proposal(old, 0, 1)).await, Err(StoreError::Stale)));
    assert!(matches!(commit(&store, nothing(old)).await, Err(StoreError::Stale)));
    commit(&store, nothing(term(&store).await)).await.unwrap();
    assert_eq!(store.read().await.unwrap().sequence(), 0);
    assert_eq!(write(&store, 1, 1).await.sequence(), 1);
}

#[tokio::test]
async fn a_refusal_discards_what_was_planned_after_it() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path()).await;
    let before = write(&store, 2, 1).await;
    let spent = term(&store).await;

    // The second has the right sequence number, but was planned on the first.
    let first = store.propose(proposal(spent, 1, 5)).await.unwrap();
    let second = store.propose(proposal(spent, 2, 5)).await.unwrap();
    assert!(matches!(first.await, Err(StoreError::Stale)));
    assert!(matches!(second.await, Err(StoreError::Stale)));

    let mut status = store.status();
    let renewed = |status: &Status| matches!(status, Status::Leading(term) if *term > spent);
    until(|| renewed(&status.borrow_and_update()).then_some(())).await;
    assert_eq!(store.read().await.unwrap(), before);
    let after = write(&store, 1, 1).await;
    store.shutdown().await;
    assert_eq!(open(dir.path()).await.read().await.unwrap(), after);
}

#[tokio::test]
async fn a_reader_gets_each_commit_or_is_told_of_the_gap() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path()).await;
    let mut commits = store.commits();
    write(&store, 2, 1).await;
    let first = commits.next().await.unwrap();
    assert_eq!((first.state.sequence(), first.changes.is_none()), (2, true));

    let mut followed = first.state;
    write(&store, 3, 1).await;
    for _ in 0..3 {
        let commit = commits.next().await.unwrap();
        followed.apply(&commit.changes.unwrap()[0]);
        assert_eq!(followed, commit.state);
    }

    let latest = write(&store, 100, 1).await;
    let gap = commits.next().await.unwrap();
    assert_eq!((gap.state, gap.changes.is_none()), (latest, true));
    let latest = write(&store, 1, 1).await;
    let next = commits.next().await.unwrap();
    assert_eq!((next.state, next.changes.is_some()), (latest, true));
}

#[tokio::test]
async fn a_directory_serves_one_process_and_one_node() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path()).await;
    assert!(matches!(try_open(dir.path()).await, Err(StoreError::InUse { .. })));
    store.shutdown().await;
    let other = Store::open(Options { node: NodeId::from_bits(8), ..options(dir.path()) }).await;
    assert!(matches!(other, Err(StoreError::OtherNode { .. })));
}

#[tokio::test]
async fn only_the_owner_can_read_the_files() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("store");
    let store = crate::compaction::compacted(&dir).await;
    store.shutdown().await;
    for (name, mode) in
        [("", 0o700), ("identity", 0o600), ("log", 0o600), ("witness", 0o600), ("snapshot", 0o600)]
    {
        assert_eq!(
            fs::metadata(dir.join(name)).unwrap().permissions().mode() & 0o777,
            mode,
            "{name}"
        );
    }
}
