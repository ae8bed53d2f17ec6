//! Judges nodes by their silence, without I/O and on monotonic time.
//!
//! Invariant: only time in which this leader was listening is held against a node,
//! and a finding is made only when the node passes a limit or is heard again.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use muster_model::{
    id::NodeId,
    node::{Node, NodeStatus, SUSPECT_AFTER, Silence, SilenceCause},
    state::State,
};
use muster_plan::loss;

use crate::{heartbeat, lease::Leases};

/// How often [`Liveness::judge`] expects to be called.
pub const TICK: Duration = Duration::from_millis(250);

/// A gap between ticks that means that the leader was not running. Shorter ones
/// cannot add up with a heartbeat's period to suspicion.
const PAUSE: Duration = Duration::from_millis(1500);

/// Sessions that are later than this show an overloaded leader, which excuses so many times as
/// much silence, up to the last.
const LATENESS_MIN: Duration = Duration::from_millis(250);
const LATENESS_FACTOR: u32 = 4;
const LATENESS_SLACK_MAX: Duration = Duration::from_secs(20);

const RESTART_GRACE: Duration = Duration::from_secs(60);

/// For agents to find a new leader. It grows with the cluster, since they register at a limited rate.
const ELECTION_GRACE: Duration = Duration::from_secs(5);
const ELECTION_GRACE_PER_NODE: Duration = Duration::from_millis(10);

/// For the old leader to answer Raft, which is quicker than for its agent to register.
const PREDECESSOR_GRACE: Duration = Duration::from_secs(1);

/// Fewer nodes than this that go silent together are never a crowd.
const CROWD_MIN: usize = 3;

/// Of a crowd, one node is given up in this time for every `NODES_PER_TURN` in the cluster.
const TURN: Duration = Duration::from_secs(10);
const NODES_PER_TURN: usize = 50;

pub struct Liveness {
    watches: BTreeMap<NodeId, Watch>,
    last_tick: Instant,
    /// Not counted of any silence, since a large cluster's heartbeats are further apart, and a
    /// busy leader reads them late.
    slack: Duration,
    /// The part of it that is due at the next tick for such lateness.
    lag: Duration,
    /// No finding of silence is made before this.
    grace_until: Instant,
    /// The exception: the old leader, and from when it may be found suspect.
    predecessor: Option<(NodeId, Instant)>,
    leases: Leases,
    /// While there is a crowd, when the next of it is given up.
    next_turn: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Watch {
    since: Instant,
    /// Whether `since` is a sign of life, and not an assumption or a farewell.
    heard: bool,
    /// After an announced restart.
    excused_until: Option<Instant>,
    /// It is of the crowd, and its turn has come.
    given_up: bool,
}

impl Watch {
    fn from(since: Instant) -> Self {
        Self { since, heard: false, excused_until: None, given_up: false }
    }
}

impl Liveness {
    /// For a new leader. `predecessor` is the old one, and when Raft last heard from it.
    pub fn new(state: &State, now: Instant, predecessor: Option<(NodeId, Instant)>) -> Self {
        let watch = |node: &Node| {
            let recorded = now.checked_sub(node.silence.passed.duration()).unwrap_or(now);
            let last_message = predecessor.filter(|(id, _)| *id == node.id).map(|(_, at)| at);
            let restarts = node.silence.cause == SilenceCause::Restart;
            let since = last_message.map_or(recorded, |at| at.min(recorded));
            Watch { excused_until: restarts.then(|| now + RESTART_GRACE), ..Watch::from(since) }
        };
        Self {
            watches: state.nodes().map(|node| (node.id, watch(node))).collect(),
            last_tick: now,
            slack: Duration::ZERO,
            lag: Duration::ZERO,
            grace_until: now + election_grace(state),
            predecessor: predecessor.map(|(node, _)| (node, now + PREDECESSOR_GRACE)),
            leases: Leases::new(now),
            next_turn: None,
        }
    }

    pub fn registered(&mut self, node: NodeId, at: Instant) {
        self.watches.insert(node, Watch { heard: true, ..Watch::from(at) });
    }

    /// A heartbeat that follows a farewell does not take it back.
    pub fn heard(&mut self, node: NodeId, at: Instant) {
        if self.watches.get(&node).is_none_or(|it| it.since <= at && it.excused_until.is_none()) {
            self.registered(node, at);
        }
    }

    /// Raft has heard from the node, which shows that it lives but not that its agent does.
    /// That counts only until it has had time to register.
    pub fn glimpsed(&mut self, node: NodeId, at: Instant) {
        if !self.is_settled() {
            self.watches.entry(node).and_modify(|watch| watch.since = watch.since.max(at));
        }
    }

    /// A session has waited this long for its thread.
    pub fn lagged(&mut self, lateness: Duration) {
        self.lag = LATENESS_SLACK_MAX.min(lateness.saturating_sub(LATENESS_MIN) * LATENESS_FACTOR);
    }

    /// The node is about to be granted leases that count from `at`, or from earlier.
    pub fn renewed(&mut self, node: NodeId, at: Instant) {
        self.leases.renew(node, at);
    }

    /// The node has said that it is going, for a restart or for good.
    pub fn farewell(&mut self, node: NodeId, at: Instant) {
        let excused_until = Some(at + RESTART_GRACE);
        self.watches.insert(node, Watch { excused_until, ..Watch::from(at) });
    }

    /// Whether nodes have had time to find this leader.
    pub fn is_settled(&self) -> bool {
        self.last_tick >= self.grace_until
    }

    /// The findings that differ from those in `state`.
    pub fn judge(&mut self, state: &State, now: Instant) -> Vec<(NodeId, Silence)> {
        // It shrinks slowly, since the nodes have yet to hear of a shorter period.
        let fading = self.slack.saturating_sub(TICK / 2);
        self.allow_for_pause(state, now);
        let mut ids = state.nodes().map(|node| node.id).peekable();
        self.watches.retain(|node, _| {
            while ids.next_if(|id| id < node).is_some() {}
            ids.peek() == Some(node)
        });
        let spacing = heartbeat::slack(heartbeat::period(self.watches.len()));
        self.slack = fading.max(spacing + std::mem::take(&mut self.lag));
        self.leases.forget_removed(state);
        let alone = state.nodes().nth(1).is_none();
        let (mut findings, mut silent) = (Vec::new(), Vec::new());
        for node in state.nodes() {
            let watch = *self.watches.entry(node.id).or_insert(Watch::from(now));
            let is_excused = watch.excused_until.is_some_and(|until| now < until);
            if node.silence.cause == SilenceCause::Stopped && !watch.heard {
                if node.silence != Silence::STOPPED
                    && self.leases.running(state, node.id, now).is_none()
                {
                    findings.push((node.id, Silence::STOPPED));
                }
            } else if alone || now.duration_since(watch.since) < SUSPECT_AFTER.duration() {
                if watch.heard && node.silence != Silence::default() {
                    findings.push((node.id, Silence::default()));
                }
            } else if now.duration_since(watch.since) < SUSPECT_AFTER.duration() + self.slack {
                continue;
            } else if !is_excused && self.is_settled() {
                silent.push((&**node, watch));
            } else if !is_excused
                && node.status == NodeStatus::Ready
                && self.predecessor.is_some_and(|(old, from)| old == node.id && from <= now)
            {
                findings.push((node.id, Silence { passed: SUSPECT_AFTER, ..Silence::default() }));
            }
        }

        let crowded = is_crowd(state, &silent);
        if !crowded {
            self.next_turn = None;
            self.watches.values_mut().for_each(|watch| watch.given_up = false);
        }
        for (node, watch) in silent {
            let length = now.duration_since(watch.since).saturating_sub(self.slack);
            let limits = loss::limits(state, node.id).into_iter();
            let lease = self.leases.running(state, node.id, now);
            let limits = limits.take_while(|limit| lease.is_none_or(|lease| *limit < lease));
            let passed = limits.take_while(|limit| limit.duration() <= length).last();
            let Some(passed) = passed.filter(|passed| *passed > node.silence.passed) else {
                continue;
            };
            let waits = crowded
                && passed > SUSPECT_AFTER
                && node.status != NodeStatus::Down
                && !watch.given_up
                && !self.take_turn(node.id, now);
            let finding = match waits {
                true => Silence {
                    passed: node.silence.passed.max(SUSPECT_AFTER),
                    cause: SilenceCause::Doubted,
                },
                false => Silence { passed, cause: SilenceCause::Unknown },
            };
            findings.extend((finding != node.silence).then_some((node.id, finding)));
        }
        findings
    }

    fn allow_for_pause(&mut self, state: &State, now: Instant) {
        let gap = now.duration_since(std::mem::replace(&mut self.last_tick, now));
        if gap < PAUSE {
            return;
        }
        // Its sessions were as late, and that is excused here.
        self.lag = Duration::ZERO;
        self.grace_until = now + election_grace(state);
        self.predecessor = None;
        self.next_turn = self.next_turn.map(|turn| turn + gap);
        for watch in self.watches.values_mut() {
            // An old sign of life must not pass for a new one.
            watch.heard &= watch.since + gap >= now;
            watch.since = (watch.since + gap).min(now);
            watch.excused_until = watch.excused_until.map(|until| until + gap);
        }
    }

    fn take_turn(&mut self, node: NodeId, now: Instant) -> bool {
        let share = self.watches.len().div_ceil(NODES_PER_TURN);
        let pause = TURN / u32::try_from(share).unwrap_or(u32::MAX).max(1);
        if *self.next_turn.get_or_insert(now + TURN) > now {
            return false;
        }
        self.next_turn = Some(now + pause);
        self.watches.entry(node).and_modify(|watch| watch.given_up = true);
        true
    }
}

/// More than a third, so that the loss of one zone in three is dealt with at full speed.
/// Nodes that were down already count on neither side.
fn is_crowd(state: &State, silent: &[(&Node, Watch)]) -> bool {
    let is_up = |node: &Node| node.status != NodeStatus::Down;
    let given_up = silent.iter().filter(|(node, watch)| !is_up(node) && watch.given_up).count();
    let waiting = silent.iter().filter(|(node, _)| is_up(node)).count();
    let all = || state.nodes().filter(|it| is_up(it)).count() + given_up;
    let crowd = waiting + given_up;
    waiting > 0 && crowd >= CROWD_MIN && crowd * 3 > all()
}

fn election_grace(state: &State) -> Duration {
    let nodes = u32::try_from(state.node_count()).unwrap_or(u32::MAX);
    ELECTION_GRACE + ELECTION_GRACE_PER_NODE * nodes
}
