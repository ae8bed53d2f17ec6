//! The calls that managers answer.
//!
//! Invariant: these are formats that other releases read. A failure crosses the wire
//! in words, with just enough structure for the caller to act on it.

use muster_model::{
    command::{Command, Outcome},
    content::Payload,
    id::{CommandId, NodeId},
    node::{Availability, NodeDescription},
    refusal::RefusalKind,
    time::Timestamp,
    trust::{CertificateRecord, JoinSecret},
};
use muster_pki::{Issued, SigningRequest};
use muster_wire::{Access, Call, Down, Up};
use serde::{Deserialize, Serialize};

use crate::{Briefing, Contact, Joined, ManagerError, Returning, Seat};

macro_rules! calls {
    ($($(#[$doc:meta])* $call:ident = $name:literal, $access:ident, $request:ty => $reply:ty;)*) => {$(
        $(#[$doc])*
        pub(crate) struct $call;

        impl Call for $call {
            const NAME: &'static str = $name;
            const ACCESS: Access = Access::$access;
            type Request = $request;
            type Reply = $reply;
        }
    )*};
}

calls! {
    Join = "manager.join", Anyone, Application => Result<Joined, Denial>;
    Renew = "manager.renew", Nodes, SigningRequest => Result<Issued, Denial>;
    Locate = "manager.locate", Nodes, () => Result<Whereabouts, Denial>;
    /// Opens with a [`Hello`], which is answered before anything else is sent.
    Session = "manager.session", Nodes, Up<Hello> => Down<Notice>;
    Forward = "manager.forward", Managers, Errand => Result<Done, Undone>;
    /// The managers, as the one that is asked sees them.
    Survey = "manager.survey", Managers, () => Vec<Seat>;
}

/// A write that any manager may ask of the leader. Each is safe to repeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    Command {
        id: CommandId,
        command: Command,
        /// If an earlier attempt may have taken effect: a sequence number from before it.
        tried_after: Option<u64>,
    },
    Join {
        node: NodeId,
        description: Box<NodeDescription>,
        availability: Availability,
        certificate: CertificateRecord,
    },
    /// A certificate was issued to a node that the cluster has.
    Certify { node: NodeId, certificate: CertificateRecord },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Done {
    pub outcome: Outcome,
    /// Of a state that shows it.
    pub sequence: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Undone {
    Refused {
        kind: RefusalKind,
        message: String,
    },
    /// Another attempt, perhaps at another leader, may succeed.
    Interrupted {
        cause: String,
        in_doubt: bool,
    },
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Application {
    pub secret: JoinSecret,
    pub request: SigningRequest,
    pub description: NodeDescription,
    /// What a new node starts as.
    pub availability: Availability,
    pub clock: Timestamp,
    pub returning: Option<Returning>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Whereabouts {
    /// The epoch rises with each recovery.
    Leading {
        node: NodeId,
        epoch: u64,
    },
    Following(Contact),
}

/// What a node says of itself, at the start of a session and whenever any of it changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// Random for each process, which tells a restart from a second machine.
    pub instance: u64,
    /// Boxed, since each session's channel has room for 32 hellos.
    pub description: Box<NodeDescription>,
    /// The certificate that it has installed, leaf first.
    pub chain: Vec<Payload>,
    pub farewell: Option<Farewell>,
}

/// Why a node is about to go silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Farewell {
    /// Its tasks keep running, and it gets a minute to come back.
    Restart,
    /// It stops its tasks, and they are replaced at once.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Notice {
    /// A hello with this farewell is stored.
    Welcome(Option<Farewell>),
    Denied(Denial),
    Briefing(Briefing),
    /// The leader is still there.
    Pulse,
}

/// Why a manager turns a node away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Denial {
    #[error(
        "the join token is wrong, or has been rotated; `muster token worker` or \
         `muster token manager` on a manager prints the current one"
    )]
    WrongToken,
    #[error(
        "this node's clock says {node:.0} and the manager's says {manager:.0}; \
         set both right, or certificates will not be accepted"
    )]
    SkewedClock { node: Timestamp, manager: Timestamp },
    #[error(
        "this node was removed from the cluster; to join it as a new node, \
         run `muster down` and empty its data directory"
    )]
    Removed,
    #[error(
        "another machine is connected with this node's identity; \
         if this one is a copy, empty its data directory and join it anew"
    )]
    Twin,
    #[error("{0}")]
    Refused(String),
    #[error("the manager is getting too many requests from this machine; try again shortly")]
    Busy,
    #[error("{0}")]
    Unavailable(String),
}

impl From<ManagerError> for Denial {
    fn from(error: ManagerError) -> Self {
        match error {
            ManagerError::Refused(refusal) => Self::Refused(refusal.to_string()),
            error => Self::Unavailable(error.to_string()),
        }
    }
}
