//! The leader's decisions for one term, without I/O: requests, time and randomness
//! go in; proposals and answers come out.
//!
//! Invariant: an answer, even a refusal or "nothing changed", is held until the
//! proposal of its pass, and with it all that it was planned on, is committed.

use std::collections::VecDeque;

use muster_model::{
    assignment::TaskReport,
    command::{Command, Outcome},
    id::NodeId,
    node::{NodeDescription, Role},
    refusal::Refusal,
    state::State,
    time::Timestamp,
};
use muster_plan::Pass;
use muster_store::{Proposal, Term};
use rand::Rng;

use crate::timers::Timers;

#[derive(Clone, Debug)]
pub enum Request {
    Command(Command),
    Register { node: NodeId, description: Box<NodeDescription> },
    Reports { node: NodeId, reports: Vec<TaskReport> },
}

/// Only a command's outcome has effects.
pub type Answer = Result<Outcome, Refusal>;

/// Bounds a pass whose requests change little or nothing, so that its answers are not held long.
const REQUESTS_PER_PASS_MAX: usize = 256;

/// The planner bounds the number of changes. This bounds the few that can be large.
const CONTENT_BYTES_PER_PASS_MAX: usize = 1 << 20;

impl Request {
    /// The size of the secrets and configs that it brings.
    fn content_bytes(&self) -> usize {
        let contents = match self {
            Self::Command(Command::Deploy(deployment)) => &deployment.contents[..],
            Self::Command(Command::CreateContent(content)) => std::slice::from_ref(content),
            Self::Command(_) | Self::Register { .. } | Self::Reports { .. } => &[],
        };
        contents.iter().map(|content| content.data.as_bytes().len()).sum()
    }
}

/// `C` stands for whoever made a request, and comes back with the answer.
pub struct Leader<C> {
    term: Term,
    /// With every proposal so far, committed or not.
    state: State,
    timers: Timers,
    has_planned: bool,
    /// One item for each proposal in flight, oldest first.
    held: VecDeque<Vec<(C, Answer)>>,
}

impl<C> Leader<C> {
    /// Takes over from `committed`. The first pass is due at once, and plans everything.
    pub fn new(term: Term, committed: State) -> Self {
        Self {
            term,
            state: committed,
            timers: Timers::default(),
            has_planned: false,
            held: VecDeque::new(),
        }
    }

    /// When a pass is due even without a request.
    pub fn wake_at(&self) -> Option<Timestamp> {
        if self.has_planned { self.timers.first() } else { Some(Timestamp::default()) }
    }

    /// Plans whatever is due, and draws from `requests` as many as one entry holds.
    ///
    /// The proposal may have no changes. Either way the caller follows it with
    /// [`committed`](Self::committed) or [`depose`](Self::depose).
    pub fn pass(
        &mut self,
        requests: impl IntoIterator<Item = (Request, C)>,
        now: Timestamp,
        rng: &mut impl Rng,
    ) -> Proposal {
        let mut pass = Pass::new(self.state.clone(), now, rng);
        if !std::mem::replace(&mut self.has_planned, true) {
            pass.wake_all();
        }
        pass.wake(self.timers.take_due(now));
        let mut founded = self.state.cluster().is_some();
        let (mut answers, mut content_bytes) = (Vec::new(), 0);
        for (request, caller) in requests.into_iter().take(REQUESTS_PER_PASS_MAX) {
            content_bytes += request.content_bytes();
            let answer = match request {
                Request::Command(command) => pass.command(command),
                Request::Register { node, description } => {
                    let first_role = if founded { Role::Worker } else { Role::Manager };
                    let role = self.state.node(node).map_or(first_role, |node| node.role);
                    let registered = pass.register(node, role, *description);
                    founded |= registered.is_ok();
                    registered.map(|()| Outcome::default())
                }
                Request::Reports { node, reports } => {
                    pass.reports(node, reports);
                    Ok(Outcome::default())
                }
            };
            answers.push((caller, answer));
            if pass.is_full() || content_bytes >= CONTENT_BYTES_PER_PASS_MAX {
                break;
            }
        }
        self.held.push_back(answers);

        let planned = pass.finish();
        for (service, time) in planned.wake {
            self.timers.set(service, time);
        }
        for service in planned.unfinished {
            self.timers.set(service, Some(Timestamp::default()));
        }
        let sequence = std::mem::replace(&mut self.state, planned.state).sequence();
        Proposal { term: self.term, sequence, changes: planned.changes.into() }
    }

    /// The oldest proposal in flight is committed. Returns the answers that waited for it.
    pub fn committed(&mut self) -> Vec<(C, Answer)> {
        self.held.pop_front().unwrap_or_default()
    }

    /// A proposal has failed, or the term is over. Returns those who get no answer.
    pub fn depose(self) -> impl Iterator<Item = C> {
        self.held.into_iter().flatten().map(|(caller, _)| caller)
    }
}
