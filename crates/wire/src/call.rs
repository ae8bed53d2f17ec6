//! What a call is, who makes it, and how it can fail.
//!
//! Invariant: [`WireError::may_have_run`] is false only when no handler saw the call.

use std::{net::SocketAddr, time::Duration};

use muster_model::{id::NodeId, node::Role, time::Timestamp, trust::Fingerprint};
use muster_pki::CertificateError;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The newest protocol that this release speaks.
pub(crate) const VERSION: u32 = 1;
pub(crate) const VERSION_HEADER: &str = "muster-protocol";

/// Holds a deploy with a hundred configs of the largest size.
pub const MESSAGE_BYTES_MAX: usize = 128 << 20;
/// For calls that need no certificate.
pub const OPEN_MESSAGE_BYTES_MAX: usize = 256 << 10;

pub trait Message: Serialize + DeserializeOwned + Send + Sync + 'static {}
impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Message for T {}

/// A call that nodes make to each other. In a stream, `Request` and `Reply` are the
/// types of each message. A failure that the caller acts on belongs in `Reply`.
pub trait Call: 'static {
    /// Unique, and fit for a URL's path: `raft.vote`.
    const NAME: &'static str;
    const ACCESS: Access;
    const LANE: Lane = Lane::Control;
    type Request: Message;
    type Reply: Message;
}

/// Is shown the calls of a crate by its `list_calls`, so that a test can hold them against those
/// of earlier releases.
pub trait Census {
    fn call<C: Call>(&mut self);
    /// A value that travels or is stored as bytes within another.
    fn payload<T: Message>(&mut self, name: &str);
}

/// Who may make a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// No certificate is needed, and none is looked at.
    Anyone,
    Nodes,
    Managers,
}

impl Access {
    pub(crate) const fn bytes_max(self) -> usize {
        match self {
            Self::Anyone => OPEN_MESSAGE_BYTES_MAX,
            Self::Nodes | Self::Managers => MESSAGE_BYTES_MAX,
        }
    }
}

/// Each lane has its own connection to a peer, so none queues behind another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Small and urgent: votes and heartbeats.
    Urgent,
    Control,
    /// Snapshots and logs.
    Bulk,
}

/// The caller, as its certificate names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub node: NodeId,
    pub role: Role,
    pub key: Fingerprint,
    /// See [`muster_pki::Certified::issued`].
    pub issued: Timestamp,
    pub address: SocketAddr,
}

/// Why a server does not take a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    #[error("the call needs a node's certificate")]
    NoCertificate,
    #[error("it does not accept this node's certificate: {0}")]
    Certificate(CertificateError),
    #[error("this node was removed from the cluster: it must join again")]
    Removed,
    #[error("only a manager may make the call, and this node is not one")]
    WrongRole,
    #[error("it does not serve the call {0:?}: it is not a manager now, or runs an older release")]
    UnknownCall(String),
    #[error("this node speaks protocol {asked} and the peer at most {known}: upgrade the peer")]
    VersionTooNew { asked: u32, known: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("cannot trust {address}: {cause}")]
    Untrusted { address: String, cause: CertificateError },
    #[error("{address} is node {found}, not {expected}: the address has passed to another node")]
    WrongNode { address: String, found: NodeId, expected: NodeId },
    #[error("{address} is a worker: give the address of a manager")]
    NotManager { address: String },
    #[error(
        "the join token is not for the root CA of {address}: it is another cluster's, or from \
         before the CA was rotated"
    )]
    WrongToken { address: String },
    #[error("the peer refused: {0}")]
    Refused(Refusal),
    #[error("cannot send a message: {0}")]
    Unsendable(String),
    #[error("the peer cut the call off: {0}")]
    CutOff(Refusal),
    #[error("timed out: the peer did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("the call broke off: {0}")]
    Broken(String),
    #[error("cannot read the peer's message: {0}")]
    Unreadable(String),
    /// The handler's own error.
    #[error("the call failed: {0}")]
    Failed(String),
}

impl WireError {
    /// False if the call, or the message being sent, was certainly not delivered.
    pub fn may_have_run(&self) -> bool {
        match self {
            Self::Unreachable { .. }
            | Self::Untrusted { .. }
            | Self::WrongNode { .. }
            | Self::NotManager { .. }
            | Self::WrongToken { .. }
            | Self::Refused(_)
            | Self::Unsendable(_) => false,
            Self::CutOff(_)
            | Self::TimedOut(_)
            | Self::Broken(_)
            | Self::Unreadable(_)
            | Self::Failed(_) => true,
        }
    }

    pub(crate) fn broken(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        Self::Broken(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }

    pub(crate) fn ended() -> Self {
        Self::Broken("the other end has left".to_owned())
    }
}
