//! Several members: failures, catching up, and changes of who they are.

use std::{sync::Arc, time::Instant};

use muster_model::id::ContentId;
use muster_store::{Compaction, Proposal, Start, Status, StoreError};

use crate::{
    cluster::{Cluster, id},
    fixture::{Files, commit, proposal, read, term, until},
};

const OFTEN: Compaction = Compaction { entries: 10, bytes: u64::MAX };
const NEVER: Compaction = Compaction { entries: u64::MAX, bytes: u64::MAX };

#[tokio::test]
async fn a_leader_that_loses_power_loses_no_acknowledged_write() {
    let mut cluster = Cluster::three().await;
    for _ in 0..3 {
        let acknowledged = cluster.write(10, 100).await.sequence();
        let leader = cluster.leader().await;
        let began = Instant::now();
        cluster.cut(leader);
        let state = cluster.write(1, 100).await;
        println!("from the leader's silence to the next write: {:?}", began.elapsed());
        assert!(state.sequence() > acknowledged);
        assert!(
            (0..=acknowledged).all(|n| state.content(ContentId::from_bits(n.into())).is_some())
        );

        cluster.stop(leader).await;
        cluster.heal();
        cluster.start(leader, Start::Found).await.unwrap();
        cluster.reaches(leader, &state).await;
    }
}

#[tokio::test]
async fn five_go_on_without_two_and_survive_all_stopping() {
    let mut cluster = Cluster::of(5, Compaction::default()).await;
    for _ in 0..2 {
        cluster.kill(cluster.leader().await).await;
        cluster.write(1, 10).await;
    }
    let mut state = cluster.write(1, 10).await;
    for node in cluster.nodes() {
        cluster.kill(node).await;
    }
    cluster.heal();
    for node in 1..=5 {
        cluster.start(node, Start::Join).await.unwrap();
    }
    assert_eq!(cluster.write(0, 0).await, state);
    state = cluster.write(1, 10).await;
    for node in 1..=5 {
        cluster.reaches(node, &state).await;
    }
}

#[tokio::test]
async fn a_leader_in_a_minority_commits_nothing_and_serves_no_stale_read() {
    let cluster = Cluster::three().await;
    let before = cluster.write(2, 10).await;
    let (old, a, b) = cluster.roles().await;
    let (store, old_term) = (cluster.store(old), term(cluster.store(old)).await);
    cluster.cut(old);
    let lost = store.propose(proposal(old_term, before.sequence(), 77)).await;
    let (read, state) = tokio::join!(store.read(), cluster.write(2, 10));
    assert!(read.is_err());
    if let Ok(lost) = lost {
        assert!(matches!(lost.await, Err(StoreError::InDoubt(_) | StoreError::NotLeader)));
    }
    cluster.misses(old, vec![a, b]).await;
    let refused = commit(store, proposal(old_term, before.sequence(), 1)).await.unwrap_err();
    assert!(matches!(refused, StoreError::NoQuorum { .. }), "{refused}");
    assert!(matches!(store.read().await, Err(StoreError::NoQuorum { .. })));
    assert_eq!(*store.watch().borrow(), before);
    cluster.heal();
    cluster.reaches(old, &state).await;
}

#[tokio::test]
async fn a_follower_reads_every_write_and_names_its_leader_or_who_is_missing() {
    let cluster = Cluster::three().await;
    let (_, follower, _) = cluster.roles().await;
    let store = cluster.store(follower);
    let mut commits = store.commits();
    let mut followed = commits.next().await.unwrap().state;
    for _ in 0..10 {
        let state = cluster.write(1, 10).await;
        assert_eq!(read(store).await.unwrap(), state);
        // A write that an election left in doubt is made again, so there may be two.
        while followed.sequence() < state.sequence() {
            followed.apply(&commits.next().await.unwrap().changes.unwrap()[0]);
        }
        assert_eq!(followed, state);
    }

    let since = Instant::now();
    let (leader, follower, other) = until(|| {
        let (leader, follower, other) = Cluster::around(cluster.leading()?);
        let Status::Following { leader: named, heard } = cluster.status(follower) else {
            return None;
        };
        (named == id(leader) && heard > since).then_some((leader, follower, other))
    })
    .await;
    cluster.cut(follower);
    cluster.misses(follower, vec![leader, other]).await;
}

#[tokio::test]
async fn a_member_that_was_away_catches_up_by_log_or_by_snapshot() {
    for compaction in [NEVER, OFTEN] {
        let mut cluster = Cluster::of(3, compaction).await;
        let (_, away, _) = cluster.roles().await;
        cluster.stop(away).await;
        let state = cluster.write(40, 40_000).await;
        cluster.start(away, Start::Join).await.unwrap();
        cluster.reaches(away, &state).await;
    }
}

#[tokio::test]
async fn sixty_four_megabytes_reach_a_new_member_by_log_and_by_snapshot() {
    let mut cluster = Cluster::of(1, NEVER).await;
    let (store, term) = (cluster.store(1), term(cluster.store(1)).await);
    // One entry that takes several messages, then many that take one each.
    let changes: Arc<[_]> = (0..8).map(|n| proposal(term, n, 1 << 20).changes[0].clone()).collect();
    commit(store, Proposal { term, sequence: 0, changes }).await.unwrap();
    let state = cluster.write(56, 1 << 20).await;
    cluster.join(2).await;
    cluster.reaches(2, &state).await;
    assert!(!cluster.dir(2).join("snapshot").exists());

    // A forced cluster has no log to send.
    cluster.kill(2).await;
    cluster.stop(1).await;
    cluster.start(1, Start::ForceNewCluster).await.unwrap();
    cluster.join(3).await;
    cluster.reaches(3, &state).await;
    assert!(cluster.dir(3).join("snapshot").exists());
}

#[tokio::test]
async fn a_change_that_would_cost_the_majority_is_refused() {
    let mut cluster = Cluster::three().await;
    let (leader, dead, live) = cluster.roles().await;
    cluster.kill(dead).await;
    let remove =
        async |node| cluster.on_leader(async |store| store.remove_member(id(node)).await).await;
    let refusal = remove(live).await.unwrap_err();
    assert!(matches!(refusal, StoreError::WouldLoseQuorum { .. }), "{refusal}");
    assert!(refusal.to_string().contains(&format!("no answer from {}", id(dead))), "{refusal}");
    let absent = cluster.store(cluster.leader().await).add_member(id(4)).await;
    assert!(matches!(absent, Err(StoreError::Unreachable { .. })), "{absent:?}");

    remove(dead).await.unwrap();
    remove(leader).await.unwrap();
    term(cluster.store(live)).await;
    assert!(matches!(remove(live).await, Err(StoreError::LastVoter(_))));
    assert_eq!(cluster.store(live).members().len(), 1);
    assert_eq!(cluster.write(1, 10).await.sequence(), 1);
}

#[tokio::test]
async fn a_member_needed_for_the_majority_is_found_at_a_new_address() {
    let mut cluster = Cluster::three().await;
    let (_, dead, moved) = cluster.roles().await;
    cluster.kill(dead).await;
    cluster.kill(moved).await;
    cluster.heal();
    // No forwarder leads to it now.
    cluster.advertise = true;
    cluster.start(moved, Start::Join).await.unwrap();
    let state = cluster.write(1, 10).await;
    cluster.reaches(moved, &state).await;
    let leader = cluster.on_leader(async |store| store.hand_over(Some(id(6 - dead - moved))).await);
    assert_ne!(leader.await.unwrap(), id(moved));
    cluster.reaches(moved, &cluster.write(1, 10).await).await;
}

#[tokio::test]
async fn leadership_is_handed_over_on_request_and_on_shutdown() {
    let mut cluster = Cluster::three().await;
    let (_, heir, _) = cluster.roles().await;
    let new = cluster.on_leader(async |store| store.hand_over(Some(id(heir))).await).await;
    assert_eq!(new.unwrap(), id(heir));
    term(cluster.store(heir)).await;
    let state = cluster.write(1, 10).await;

    let began = Instant::now();
    cluster.stop(heir).await;
    let says_so = |node: &u8| {
        cluster.store(*node).members().iter().any(|member| member.leader && member.node != id(heir))
    };
    assert!(cluster.nodes().iter().any(says_so), "it stopped without a successor");
    assert!(cluster.write(1, 10).await.sequence() > state.sequence());
    println!("from the leader's shutdown to the next write: {:?}", began.elapsed());
}

#[tokio::test]
async fn the_leader_copes_with_a_follower_whose_log_went_back() {
    let mut cluster = Cluster::three().await;
    let (_, follower, _) = cluster.roles().await;
    cluster.stop(follower).await;
    let earlier = Files::of(&cluster.dir(follower));
    cluster.start(follower, Start::Join).await.unwrap();
    let state = cluster.write(5, 10).await;
    cluster.reaches(follower, &state).await;
    cluster.stop(follower).await;
    for (name, bytes) in earlier.0 {
        std::fs::write(cluster.dir(follower).join(name), bytes).unwrap();
    }
    cluster.start(follower, Start::Join).await.unwrap();
    cluster.reaches(follower, &state).await;
}
