//! One node's part in an examination.
//!
//! Invariant: only a manager can make a node send probes, and only so many.

use std::{
    net::{SocketAddr, SocketAddrV4},
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::join_all;
use muster_agent::Agent;
use muster_model::{
    id::NodeId,
    overlay::{NodeNumber, OverlayEnd},
    time::Timestamp,
};
use muster_net::probe::{self, Arrivals, Round, Watch};
use muster_wire::{Access, Call, Client, Expect, Route, Server, Target, WireError};
use serde::{Deserialize, Serialize};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{NODES_MAX, host};
use crate::view::{Check, CheckResult, CheckStatus};

/// Beyond the deadlines of all steps together.
const EXAM_TIME_MAX: Duration = Duration::from_secs(60);

const PING_PATIENCE: Duration = Duration::from_secs(4);

/// The quickest of these says most about a clock.
const PINGS: usize = 3;

/// A path counts as broken only if every volley is lost on it.
const VOLLEYS: usize = 3;
const VOLLEY_PAUSE: Duration = Duration::from_millis(100);

pub struct Examine;

impl Call for Examine {
    const NAME: &'static str = "doctor.examine";
    const ACCESS: Access = Access::Managers;
    type Request = Step;
    type Reply = Report;
}

/// Answered with the node's time.
pub(crate) struct Ping;

impl Call for Ping {
    const NAME: &'static str = "doctor.ping";
    const ACCESS: Access = Access::Nodes;
    type Request = ();
    type Reply = Timestamp;
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Begin { round: Round, name: String },
    Probe { own: Sight, others: Vec<Sight> },
    Finish,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Begun {
        findings: Vec<CheckResult>,
        encrypts: bool,
    },
    /// In the order of the others.
    Probed(Vec<Sent>),
    Finished(Arrivals),
}

/// Where a node is to be called and probed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sight {
    pub id: NodeId,
    pub number: NodeNumber,
    pub control: Option<SocketAddr>,
    /// Absent also if it does not watch for probes.
    pub overlay: Option<OverlayEnd>,
    /// Whether it carries an encrypted network.
    pub encrypts: bool,
}

/// What one node has tried towards another. A field is absent where there was nothing to try.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sent {
    pub control: Option<Result<Clock, String>>,
    /// The size of the largest probe.
    pub overlay: Option<Result<u32, String>>,
    pub encrypted: Option<Result<u32, String>>,
}

/// How far another node's clock is ahead, in milliseconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Clock {
    pub ahead: i64,
    /// By how much that may be off.
    pub doubt: i64,
}

impl Clock {
    pub fn reversed(self) -> Self {
        Self { ahead: self.ahead.saturating_neg(), ..self }
    }
}

/// Takes part in managers' examinations, for as long as the routes are kept.
pub fn serve_doctor(server: &Server, agent: Agent, peers: Client) -> [Route; 2] {
    let examine = server.stream::<Examine, _>(move |_, mut steps, reports| {
        let mut exam = Exam::new(agent.clone(), peers.for_probing());
        async move {
            let follow = async {
                while let Some(step) = steps.next().await? {
                    reports.send(&exam.take(step).await.map_err(WireError::Failed)?).await?;
                }
                Ok(())
            };
            timeout(EXAM_TIME_MAX, follow).await.unwrap_or(Err(WireError::TimedOut(EXAM_TIME_MAX)))
        }
    });
    [examine, server.handle::<Ping, _>(|_, ()| async { SystemTime::now().into() })]
}

pub struct Exam {
    agent: Agent,
    client: Client,
    round: Round,
    watch: Option<Watch>,
}

impl Exam {
    pub fn new(agent: Agent, client: Client) -> Self {
        Self { agent, client, round: 0, watch: None }
    }

    pub async fn take(&mut self, step: Step) -> Result<Report, String> {
        match step {
            Step::Begin { round, name } => {
                self.watch = Some(Watch::open(round).map_err(|error| error.to_string())?);
                self.round = round;
                let (findings, encrypts) = check_own(self.agent.clone(), name).await?;
                Ok(Report::Begun { findings, encrypts })
            }
            Step::Probe { own, mut others } => {
                others.truncate(NODES_MAX);
                Ok(Report::Probed(self.probe(&own, &others).await))
            }
            Step::Finish => {
                let watch = self.watch.take().ok_or("the examination has not begun")?;
                let arrivals = spawn_blocking(|| watch.arrivals()).await;
                arrivals.map(Report::Finished).map_err(|error| error.to_string())
            }
        }
    }

    async fn probe(&self, own: &Sight, others: &[Sight]) -> Vec<Sent> {
        let call = async |other: &Sight| {
            Some(ping(&self.client, &Target::new(other.control?, Expect::Node(other.id))).await)
        };
        // The calls go first, which also has the kernel find its neighbours.
        let calls = join_all(others.iter().map(call)).await;
        let mut all: Vec<_> =
            calls.into_iter().map(|control| Sent { control, ..Sent::default() }).collect();
        let Some(from) = own.overlay.and_then(|end| ipv4(end.address)) else { return all };
        let send = |to: Option<SocketAddr>| {
            let sent = probe::send(self.round, own.number, *from.ip(), ipv4(to?)?);
            Some(sent.map_err(|error| error.to_string()))
        };
        for _ in 0..VOLLEYS {
            for (other, sent) in others.iter().zip(&mut all) {
                let encrypted = other.overlay.filter(|_| own.encrypts && other.encrypts);
                sent.overlay = send(other.overlay.map(|end| end.address));
                sent.encrypted = send(encrypted.map(|end| end.encrypted_address()));
                tokio::task::yield_now().await;
            }
            sleep(VOLLEY_PAUSE).await;
        }
        all
    }
}

/// The findings on this node's host and network, and whether it carries an encrypted network.
pub async fn check_own(agent: Agent, name: String) -> Result<(Vec<CheckResult>, bool), String> {
    let check = move || {
        let (mut findings, network) = (host::check(&name, agent.data_dir()), agent.network());
        let trouble = |message| Check::Overlay.found(CheckStatus::Broken, &name, message);
        findings.extend(network.troubles().into_iter().map(trouble));
        (findings, network.encrypts())
    };
    spawn_blocking(check).await.map_err(|error| error.to_string())
}

pub async fn ping(client: &Client, target: &Target) -> Result<Clock, String> {
    let mut best = Clock { ahead: 0, doubt: i64::MAX };
    let pings = async {
        for _ in 0..PINGS {
            let (asked, start) = (Timestamp::from(SystemTime::now()), Instant::now());
            let theirs = client.call::<Ping>(target, &(), PING_PATIENCE).await?;
            let doubt = i64::try_from(start.elapsed().as_millis() / 2).unwrap_or(i64::MAX);
            let ahead = theirs.unix_nanos().saturating_sub(asked.unix_nanos()) / 1_000_000 - doubt;
            best = if doubt < best.doubt { Clock { ahead, doubt } } else { best };
        }
        Ok(())
    };
    let outcome = timeout(PING_PATIENCE, pings).await;
    match outcome.unwrap_or(Err(WireError::TimedOut(PING_PATIENCE))) {
        Err(error) if best.doubt == i64::MAX => Err(error.to_string()),
        _ => Ok(best),
    }
}

fn ipv4(address: SocketAddr) -> Option<SocketAddrV4> {
    match address {
        SocketAddr::V4(address) => Some(address),
        SocketAddr::V6(_) => None,
    }
}
