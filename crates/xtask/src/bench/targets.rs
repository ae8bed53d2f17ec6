//! What Muster means to reach in each row.

use std::fmt;

use super::{Kind, Row};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// So many times as good as the peer, or better.
    Lead(Kind, f64),
    /// At most so many times the peer's figure.
    Behind(Kind, f64),
    /// At most so many seconds, which follow from timers and not from the machine.
    Within(f64),
}

impl Target {
    pub fn of(row: Row) -> &'static [Self] {
        use Kind::{Bare, Nomad, Swarm};
        match row {
            Row::Start => &[Self::Lead(Swarm, 2.0)],
            Row::Idle | Row::VerdictMemory => &[Self::Lead(Swarm, 4.0)],
            Row::PerTask | Row::Create | Row::Roll => &[Self::Lead(Swarm, 5.0)],
            Row::Scale => &[Self::Lead(Swarm, 8.0), Self::Behind(Bare, 1.5)],
            Row::Overlay => &[Self::Lead(Swarm, 8.0)],
            Row::Processes => &[Self::Lead(Nomad, 10.0)],
            Row::Failover => &[Self::Lead(Swarm, 8.0), Self::Lead(Nomad, 2.0)],
            Row::Replace => &[Self::Within(12.0)],
            Row::Detour => &[Self::Within(4.0)],
            Row::Writes => &[Self::Lead(Swarm, 3.0)],
            Row::ReplicatedWrites => &[Self::Lead(Swarm, 7.0), Self::Lead(Nomad, 5.0)],
            Row::Verdicts => &[Self::Lead(Swarm, 10.0)],
            Row::Restart | Row::NoQuorum | Row::Elections | Row::Throughput | Row::Latency => &[],
        }
    }

    /// By Muster's own figure and its lead over each peer. None if the peer was not measured.
    pub fn is_met(self, own: f64, lead: impl Fn(Kind) -> Option<f64>) -> Option<bool> {
        Some(match self {
            Self::Lead(peer, least) => lead(peer)? >= least,
            Self::Behind(peer, most) => lead(peer)? * most >= 1.0,
            Self::Within(seconds) => own <= seconds,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lead(peer, least) => write!(f, "{least}× {peer:?}"),
            Self::Behind(peer, most) => write!(f, "within {most}× of {peer:?}"),
            Self::Within(seconds) => write!(f, "within {seconds} s"),
        }
    }
}
