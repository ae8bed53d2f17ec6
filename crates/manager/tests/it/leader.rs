//! The leader's decisions, with no store and no clock.

use muster_manager::{Leader, Request};
use muster_model::{id::NodeId, state::State, time::Timestamp};
use muster_store::{Proposal, Term};
use rand::{SeedableRng, rngs::StdRng};

use crate::fixture::{NODE, create_config, deploy, description, service};

/// Four passes, none of them committed yet.
fn planned() -> (Leader<&'static str>, [Proposal; 4]) {
    let mut leader = Leader::new(Term(3), State::default());
    let mut rng = StdRng::seed_from_u64(1);
    let register = |node| Request::Register { node, description: Box::new(description("a")) };
    let web = || Request::Command(deploy(service("web", 2)));
    let passes = [
        vec![(register(NODE), "register"), (web(), "deploy")],
        vec![(register(NodeId::from_bits(8)), "taken")],
        vec![(web(), "same")],
        vec![(Request::Command(deploy(service("db", 1))), "other")],
    ];
    let proposals = passes.map(|requests| leader.pass(requests, Timestamp::default(), &mut rng));
    (leader, proposals)
}

#[test]
fn each_pass_is_planned_on_the_uncommitted_ones_before_it() {
    let (_, [first, taken, same, other]) = planned();
    assert_eq!((first.term, first.sequence), (Term(3), 0));
    assert!(taken.changes.is_empty() && same.changes.is_empty());
    assert_eq!(other.sequence, first.changes.len() as u64);
    assert_eq!(planned().1[3].changes, other.changes, "the same inputs plan the same changes");
}

#[test]
fn answers_wait_for_their_commit_and_fall_with_it() {
    let (mut leader, _) = planned();
    let mut commit = || -> Vec<_> {
        leader.committed().into_iter().map(|(caller, answer)| (caller, answer.is_ok())).collect()
    };
    assert_eq!(commit(), [("register", true), ("deploy", true)]);
    assert_eq!(commit(), [("taken", false)]);
    assert_eq!(leader.depose().collect::<Vec<_>>(), ["same", "other"]);
}

#[test]
fn what_does_not_fit_in_one_entry_is_left_for_the_next() {
    let (mut leader, _) = planned();
    let (now, mut rng) = (Timestamp::default(), StdRng::seed_from_u64(2));
    let config = |name| (Request::Command(create_config(name, 600_000)), name);
    let mut waiting = ["one", "two", "three"].map(config).into_iter();
    assert_eq!(leader.pass(&mut waiting, now, &mut rng).changes.len(), 2);
    assert_eq!(waiting.len(), 1);
}

#[test]
fn a_large_service_is_finished_by_passes_that_are_due_at_once() {
    let (mut leader, proposals) = planned();
    let (now, mut rng) = (Timestamp::default(), StdRng::seed_from_u64(2));
    let mut entries = Vec::from(proposals);
    let large = (Request::Command(deploy(service("large", 700))), "large");
    entries.push(leader.pass([large], now, &mut rng));
    while leader.wake_at().is_some_and(|time| time <= now) {
        assert!(entries.len() < 50, "the passes do not end");
        entries.push(leader.pass([], now, &mut rng));
    }
    assert!(entries.len() > 5, "the service fitted in one entry");
    let mut state = State::default();
    entries.iter().flat_map(|entry| &*entry.changes).for_each(|change| state.apply(change));
    assert_eq!(state.service_tasks(state.service_named("large").unwrap().id).count(), 700);
}
