//! The leader's findings on silent nodes, on a clock that the tests move.

use std::time::{Duration, Instant};

use muster_manager::{Liveness, TICK};
use muster_model::{
    change::Change,
    id::NodeId,
    node::{Node, Role, SUSPECT_AFTER, Silence, SilenceCause},
    state::State,
    time::{Span, Timestamp},
};
use muster_plan::Pass;

use crate::fixture::{deploy, description, service};

/// Nodes are numbered from 1. Each but those that a run names sends a heartbeat at every tick.
struct Watch {
    state: State,
    liveness: Liveness,
    now: Instant,
    began: Instant,
    /// `SECOND:NODE=STATUS`, with the limit passed if that is not the status's own.
    findings: Vec<String>,
}

fn node(number: u128) -> NodeId {
    NodeId::from_bits(number)
}

impl Watch {
    /// With a leader that has long been settled, and a task of one service on every node.
    fn new(nodes: u128, lost_after: Option<u64>) -> Self {
        Self::of(nodes, lost_after, false)
    }

    /// Where the tasks are exclusive, each heartbeat comes with a renewal.
    fn of(nodes: u128, lost_after: Option<u64>, exclusive: bool) -> Self {
        let (state, now) = (State::default(), Instant::now() + Duration::from_secs(1000));
        let liveness = Liveness::new(&state, now, None);
        let mut watch = Self { state, liveness, now, began: now, findings: Vec::new() };
        watch.plan(|pass| {
            for number in 1..=nodes {
                let description = description(&format!("n{number}"));
                pass.register(node(number), Role::Manager, description).unwrap();
            }
            let mut spec = service("web", nodes as u32);
            spec.task.placement.lost_after = lost_after.map(Span::from_secs);
            spec.task.placement.exclusive = exclusive;
            pass.command(deploy(spec)).unwrap();
        });
        watch.run(10, &[]);
        watch.began = watch.now;
        watch
    }

    fn plan(&mut self, step: impl FnOnce(&mut Pass)) {
        let mut rng = rand::rng();
        let mut pass = Pass::new(self.state.clone(), Timestamp::default(), &mut rng);
        step(&mut pass);
        self.state = pass.finish().state;
    }

    fn run(&mut self, seconds: u64, silent: &[u128]) -> &mut Self {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            self.now += TICK;
            for id in self.state.nodes().map(|it| it.id).filter(|id| !silent.contains(&id.bits())) {
                self.liveness.heard(id, self.now);
                self.liveness.renewed(id, self.now);
            }
            for (id, silence) in self.liveness.judge(&self.state, self.now) {
                let word = match (silence.cause, silence.passed.duration().as_secs()) {
                    (SilenceCause::Doubted, _) => "doubted".to_owned(),
                    (SilenceCause::Stopped, _) => "stopped".to_owned(),
                    (_, 0 | 3 | 10) => format!("{:?}", silence.status()).to_lowercase(),
                    (_, passed) => format!("{passed}s"),
                };
                let second = (self.now - self.began).as_secs();
                self.findings.push(format!("{second}:{}={word}", id.bits()));
                self.plan(|pass| pass.set_silence(id, silence).unwrap());
            }
        }
        self
    }

    fn elect(&mut self, predecessor: Option<(u128, u64)>) -> &mut Self {
        let last = predecessor.map(|(id, ago)| (node(id), self.now - Duration::from_secs(ago)));
        self.liveness = Liveness::new(&self.state, self.now, last);
        self
    }

    fn announce_restart(&mut self, number: u128) -> &mut Self {
        let silence = Silence { cause: SilenceCause::Restart, ..Silence::default() };
        self.plan(|pass| pass.set_silence(node(number), silence).unwrap());
        self.liveness.farewell(node(number), self.now);
        self
    }

    fn found(&self) -> String {
        self.findings.join(" ")
    }
}

#[test]
fn a_silent_node_is_written_down_once_at_each_limit() {
    for (nodes, lost_after, seconds, found) in [
        (3, None, 2, ""),
        (3, None, 9, "3:2=suspect 9:2=ready"),
        (3, None, 100, "3:2=suspect 10:2=down 100:2=ready"),
        (3, Some(30), 40, "3:2=suspect 10:2=down 30:2=30s 40:2=ready"),
        (3, Some(5), 20, "3:2=suspect 5:2=5s 10:2=down 20:2=ready"),
        (3, Some(1), 6, "3:2=suspect 4:2=4s 6:2=ready"),
    ] {
        let mut watch = Watch::new(nodes, lost_after);
        assert_eq!(watch.run(seconds, &[2]).run(30, &[]).found(), found);
    }
    assert_eq!(Watch::new(1, None).run(100, &[1]).found(), "", "alone, it is never lost");
}

#[test]
fn a_large_cluster_allows_for_its_slower_heartbeats() {
    let mut watch = Watch::new(3, None);
    let model = Node::clone(watch.state.node(node(3)).unwrap());
    for number in 4..=2000 {
        let description = description(&format!("n{number}"));
        let more = Node { id: node(number), description, ..model.clone() };
        watch.state.apply(&Change::PutNode(more.into()));
    }
    assert_eq!(watch.run(13, &[2]).run(1, &[]).found(), "5:2=suspect 12:2=down 13:2=ready");
}

#[test]
fn a_leader_whose_sessions_are_late_excuses_silence_for_a_while() {
    for (millis, found) in [(250, "3:2=suspect 10:2=down"), (1750, "6:2=suspect 10:2=down")] {
        let mut watch = Watch::new(3, None);
        watch.liveness.lagged(Duration::from_millis(millis));
        assert_eq!(watch.run(12, &[2]).found(), found);
    }
}

#[test]
fn a_crowd_is_given_up_one_node_at_a_time() {
    let suspects = "3:1=suspect 3:2=suspect 3:3=suspect";
    for (nodes, seconds, found) in [
        (5, 60, "10:1=doubted 10:2=doubted 10:3=doubted 20:1=down 30:2=down 40:3=down"),
        (9, 60, "10:1=down 10:2=down 10:3=down"),
    ] {
        let mut watch = Watch::new(nodes, None);
        assert_eq!(watch.run(seconds, &[1, 2, 3]).found(), format!("{suspects} {found}"));
    }
    let mut watch = Watch::new(5, None);
    let found = watch.run(12, &[1, 2, 3]).run(1, &[3]).found();
    assert!(found.ends_with("12:1=ready 12:2=ready 12:3=down"), "{found}");
}

#[test]
fn an_announced_restart_gets_a_minute_even_across_an_election() {
    let mut watch = Watch::new(3, None);
    assert_eq!(watch.announce_restart(2).run(1, &[]).run(99, &[2]).found(), "60:2=down");
    let mut watch = Watch::new(3, None);
    watch.announce_restart(2).run(5, &[2]).elect(Some((2, 5)));
    assert_eq!(watch.run(99, &[2]).found(), "65:2=down");
}

#[test]
fn a_new_leader_gives_nodes_time_and_counts_the_old_ones_silence() {
    for (predecessor, silent, seconds, found) in [
        (None, &[1, 2, 3][..], 4, ""),
        (None, &[2], 20, "5:2=suspect 10:2=down"),
        (Some((2, 1)), &[2], 20, "2:2=suspect 9:2=down"),
        (Some((2, 120)), &[2, 3], 4, "1:2=suspect"),
        (Some((2, 120)), &[], 20, ""),
    ] {
        let mut watch = Watch::new(3, None);
        assert_eq!(watch.elect(predecessor).run(seconds, silent).found(), found);
    }
    let mut watch = Watch::new(3, None);
    watch.run(15, &[2]).elect(None).run(30, &[2]);
    assert_eq!(watch.found(), "3:2=suspect 10:2=down", "what was down stays down");
}

#[test]
fn time_that_the_leader_spent_paused_is_held_against_nobody() {
    let mut watch = Watch::new(3, None);
    watch.now += Duration::from_secs(120);
    assert_eq!(watch.run(4, &[1, 2, 3]).run(20, &[2]).found(), "125:2=suspect 130:2=down");
}

#[test]
fn a_node_is_not_lost_while_a_lease_of_its_may_run() {
    let exclusive = |lost_after| Watch::of(3, lost_after, true);
    assert_eq!(exclusive(None).run(20, &[2]).found(), "3:2=suspect 10:2=down");

    // The old leader may have renewed its own until the election.
    let found = exclusive(None).elect(Some((2, 8))).run(20, &[2]).found();
    assert_eq!(found, "1:2=suspect 10:2=down");
    let found = exclusive(Some(30)).run(25, &[2]).elect(None).run(40, &[2]).found();
    assert_eq!(found, "3:2=suspect 10:2=down 55:2=30s");

    // A renewal that follows the farewell counts, though a heartbeat does not.
    let found = exclusive(Some(90)).announce_restart(2).run(4, &[]).run(99, &[2]).found();
    assert_eq!(found, "60:2=down 94:2=90s");

    let mut watch = exclusive(None);
    let going = Silence { passed: SUSPECT_AFTER, ..Silence::STOPPED };
    watch.plan(|pass| pass.set_silence(node(2), going).unwrap());
    watch.liveness.farewell(node(2), watch.now);
    assert_eq!(watch.run(1, &[]).run(99, &[2]).found(), "11:2=stopped");
}

#[test]
fn a_grant_starts_no_task_of_a_node_that_is_on_record_as_silent() {
    let may_start =
        |watch: &Watch| muster_manager::grant(&watch.state, node(2), Span::ZERO).may_start.len();
    assert_eq!(may_start(&Watch::new(3, None)), 0, "none is exclusive");
    let mut watch = Watch::of(3, None, true);
    assert_eq!(may_start(&watch), 1);
    assert_eq!(may_start(watch.run(4, &[2])), 0);
    assert_eq!(may_start(watch.run(1, &[])), 1);
    assert_eq!(may_start(watch.run(11, &[2]).run(1, &[])), 0, "it has been replaced");
}
