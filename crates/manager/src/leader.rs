//! The leader's decisions for one term, without I/O: requests, time and randomness
//! go in; proposals and answers come out.
//!
//! Invariant: an answer, even a refusal or "nothing changed", is held until the
//! proposal of its pass, and with it all that it was planned on, is committed.

use std::{collections::VecDeque, time::Instant};

use muster_model::{
    assignment::TaskReport,
    command::{Command, Outcome},
    id::{CommandId, NodeId},
    node::{NodeDescription, NodeStatus, SUSPECT_AFTER, Silence, SilenceCause, Twins},
    refusal::Refusal,
    state::State,
    time::Timestamp,
    trust::CertificateRecord,
};
use muster_pki::fingerprint;
use muster_plan::{Pass, loss, network_key_due};
use muster_store::{Proposal, Term};
use rand::Rng;

use crate::{Errand, Farewell, Liveness, ManagerError, lease, timers::Timers};

#[derive(Clone, Debug)]
pub enum Request {
    Errand(Errand),
    Register(Box<Registration>),
    Reports {
        node: NodeId,
        reports: Vec<TaskReport>,
    },
    Twins {
        node: NodeId,
        twins: Option<Twins>,
    },
    /// The node asked for its leases no later than `at`. The answer shows that a quorum has
    /// confirmed this leader since, and is to be followed by a [`grant`](crate::grant).
    Renew {
        node: NodeId,
        at: Instant,
    },
    /// This node has made itself the only member of the store.
    TakeOver(NodeId),
}

/// What a node of the cluster has said of itself.
#[derive(Clone, Debug)]
pub struct Registration {
    pub node: NodeId,
    pub description: NodeDescription,
    /// The one that it has installed.
    pub certificate: Option<CertificateRecord>,
    pub farewell: Option<Farewell>,
    pub at: Instant,
}

/// Only a command's outcome has effects.
pub type Answer = Result<Outcome, ManagerError>;

/// Bounds a pass whose requests change little or nothing, so that its answers are not held long.
const REQUESTS_PER_PASS_MAX: usize = 256;

/// The planner bounds the number of changes. This bounds the few that can be large.
const CONTENT_BYTES_PER_PASS_MAX: usize = 1 << 20;

impl Request {
    /// The size of the secrets and configs that it brings.
    fn content_bytes(&self) -> usize {
        let Self::Errand(Errand::Command { command, .. }) = self else { return 0 };
        let contents = command.parts().into_iter().flat_map(|part| match part {
            Command::Deploy(deployment) => &deployment.contents[..],
            Command::CreateContent(content) => std::slice::from_ref(content),
            _ => &[],
        });
        contents.map(|content| content.data.as_bytes().len()).sum()
    }
}

/// `C` stands for whoever made a request, and comes back with the answer.
pub struct Leader<C> {
    term: Term,
    /// With every proposal so far, committed or not.
    state: State,
    timers: Timers,
    /// The time of the last pass.
    planned_at: Option<Timestamp>,
    liveness: Liveness,
    /// For the next pass.
    findings: Vec<(NodeId, Silence)>,
    retiring: bool,
    /// One item for each proposal in flight, oldest first.
    held: VecDeque<Vec<(C, Answer)>>,
}

impl<C> Leader<C> {
    /// Takes over from `committed`. The first pass is due at once, and plans everything.
    pub fn new(term: Term, committed: State, liveness: Liveness) -> Self {
        Self {
            term,
            state: committed,
            timers: Timers::default(),
            planned_at: None,
            liveness,
            findings: Vec::new(),
            retiring: false,
            held: VecDeque::new(),
        }
    }

    /// With every proposal so far.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// When a pass is due even without a request.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let due = self.planned_at.is_none() || self.retiring || !self.findings.is_empty();
        let timers = self.timers.first().into_iter().chain(network_key_due(&self.state));
        if due { Some(Timestamp::default()) } else { timers.min() }
    }

    /// A pass is also due if the clock is set back to before this, since a schedule's next
    /// time may then be an earlier one.
    pub fn planned_at(&self) -> Timestamp {
        self.planned_at.unwrap_or_default()
    }

    /// Whether it needs [`tick`](Self::tick). A cluster of one never judges its node.
    pub fn watches_nodes(&self) -> bool {
        self.state.nodes().nth(1).is_some()
    }

    /// For signs of life.
    pub fn liveness(&mut self) -> &mut Liveness {
        &mut self.liveness
    }

    /// Judges the nodes. To be called every [`TICK`](crate::TICK).
    pub fn tick(&mut self, at: Instant, now: Timestamp) {
        self.findings = self.liveness.judge(&self.state, at);
        self.retiring =
            self.liveness.is_settled() && loss::expired(&self.state, now).next().is_some();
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
        if self.planned_at.replace(now).is_none_or(|last| now < last) {
            pass.wake_all();
        }
        pass.wake(self.timers.take_due(now));
        for (node, silence) in std::mem::take(&mut self.findings) {
            // It fails only for a node that has left.
            drop(pass.set_silence(node, silence));
        }
        if std::mem::take(&mut self.retiring) {
            pass.retire_workers();
        }
        let (mut answers, mut content_bytes) = (Vec::new(), 0);
        for (request, caller) in requests.into_iter().take(REQUESTS_PER_PASS_MAX) {
            content_bytes += request.content_bytes();
            let answer = self.take(&mut pass, request);
            answers.push((caller, answer));
            if pass.is_full() || content_bytes >= CONTENT_BYTES_PER_PASS_MAX {
                break;
            }
        }
        self.held.push_back(answers);
        if has_rotated(pass.state()) {
            pass.finish_rotation();
        }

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

    fn take(&mut self, pass: &mut Pass, request: Request) -> Answer {
        match request {
            Request::Errand(Errand::Command { id, command, tried_after }) => {
                return carry_out(pass, id, command, tried_after);
            }
            Request::Errand(Errand::Join { node, description, availability, certificate }) => {
                let is_new = pass.state().node(node).is_none();
                pass.join(node, *description, certificate)?;
                if is_new {
                    pass.set_availability(node, availability)?;
                }
            }
            Request::Errand(Errand::Certify { node, certificate }) => {
                pass.edit_node(node, |node| {
                    // A rotation goes by the root of what the node is known to have installed.
                    let root =
                        node.certificate.map_or(certificate.root, |installed| installed.root);
                    node.certificate = Some(CertificateRecord { root, ..certificate });
                })?
            }
            Request::Register(registration) => self.register(pass, *registration)?,
            Request::Reports { node, reports } => pass.reports(node, reports),
            Request::Twins { node, twins } => pass.edit_node(node, |node| node.twins = twins)?,
            Request::Renew { node, at } => {
                // Refuses a node that has been removed.
                pass.edit_node(node, |_| {})?;
                self.liveness.renewed(node, at);
            }
            Request::TakeOver(node) => pass.take_over(node)?,
        }
        Ok(Outcome::default())
    }

    fn register(&mut self, pass: &mut Pass, registration: Registration) -> Result<(), Refusal> {
        let Registration { node, description, certificate, farewell, at } = registration;
        // Alone, a node has nobody to leave its tasks to.
        let farewell = farewell.filter(|_| pass.state().nodes().nth(1).is_some());
        let silence = match farewell {
            None => Silence::default(),
            Some(Farewell::Restart) => {
                Silence { cause: SilenceCause::Restart, ..Silence::default() }
            }
            // It says so before it stops its tasks, so their leases have to run out.
            Some(Farewell::Stop) if lease::lengths(pass.state(), node).next().is_some() => {
                Silence { passed: SUSPECT_AFTER, ..Silence::STOPPED }
            }
            Some(Farewell::Stop) => Silence::STOPPED,
        };
        pass.refresh(node, description, certificate, silence)?;
        match farewell {
            None => self.liveness.registered(node, at),
            Some(_) => self.liveness.farewell(node, at),
        }
        Ok(())
    }
}

fn carry_out(pass: &mut Pass, id: CommandId, command: Command, tried_after: Option<u64>) -> Answer {
    if let Some(receipt) = pass.state().receipt(id) {
        return Ok(receipt.outcome.clone());
    }
    if tried_after.is_some_and(|sequence| sequence < pass.state().receipts_forgotten()) {
        return Err(ManagerError::Forgotten);
    }
    let before = pass.state().sequence();
    let outcome = pass.command(command)?;
    if pass.state().sequence() > before {
        pass.keep_receipt(id, outcome.clone());
    }
    Ok(outcome)
}

/// Whether a rotation is under way, and every node that is not down has left the old root.
fn has_rotated(state: &State) -> bool {
    let Some(rotation) = state.trust().and_then(|trust| trust.rotation.as_ref()) else {
        return false;
    };
    let root = fingerprint(&rotation.root);
    let mut up = state.nodes().filter(|node| node.status != NodeStatus::Down).peekable();
    up.peek().is_some() && up.all(|node| node.certificate.is_some_and(|it| it.root == root))
}
