//! Why a manager did not do what it was asked, and why a node did not reach one.

use std::{sync::Arc, time::Duration};

use muster_model::{refusal::Refusal, state::FEATURE_VERSION};
use muster_pki::PkiError;
use muster_store::StoreError;
use muster_wire::{self as wire, WireError};

use crate::Denial;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ManagerError {
    /// The request itself is at fault, and nothing was changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A write that ends so has happened wholly or not at all.
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "the store has not answered in {} s, and a change may yet take effect; \
         check whether the manager's disk is stalled or overloaded", .0.as_secs()
    )]
    Stalled(Duration),
    /// What the leader said, or why it could not be asked.
    #[error("the leader has not confirmed the request: {0}")]
    Leader(String),
    #[error(
        "the leader changed, and the new one cannot tell whether the command was carried out; \
         look before you repeat it"
    )]
    Forgotten,
    #[error(transparent)]
    Pki(Arc<PkiError>),
    #[error(
        "the cluster is at feature version {0}, and this release supports {FEATURE_VERSION}; \
         run the newer release"
    )]
    NewerCluster(u32),
    #[error("this manager's copy of the state does not make it a manager; join again with a token")]
    NotManager,
    #[error("cannot write the backup: {0}")]
    Backup(String),
    #[error("the manager has stopped on an internal error: {0}")]
    Crashed(String),
}

impl From<PkiError> for ManagerError {
    fn from(error: PkiError) -> Self {
        Self::Pki(Arc::new(error))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum UplinkError {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Wire(WireError),
    #[error("no manager's address is known; give one with --join")]
    NoAddress,
}

impl From<WireError> for UplinkError {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Refused(wire::Refusal::Removed)
            | WireError::CutOff(wire::Refusal::Removed) => Self::Denied(Denial::Removed),
            error => Self::Wire(error),
        }
    }
}

impl UplinkError {
    /// The node has left the cluster for good.
    pub fn is_removed(&self) -> bool {
        matches!(self, Self::Denied(Denial::Removed))
    }

    /// The node's certificate, or the roots that it knows, are no good any more.
    /// It gets back in with a token: see [`Returning`](crate::Returning).
    pub fn needs_token(&self) -> bool {
        use muster_pki::CertificateError::{Expired, UnknownRoot};
        matches!(
            self,
            Self::Wire(
                WireError::Refused(wire::Refusal::Certificate(Expired { .. } | UnknownRoot(_)))
                    | WireError::Untrusted { cause: UnknownRoot(_), .. }
            )
        )
    }

    /// Whether trying again, with nothing changed on this node, cannot help.
    pub fn is_final(&self) -> bool {
        match self {
            Self::Denied(denial) => !matches!(denial, Denial::Unavailable(_) | Denial::Busy),
            Self::Wire(error) => {
                self.needs_token()
                    || matches!(error, WireError::WrongToken { .. } | WireError::Untrusted { .. })
            }
            Self::NoAddress => true,
        }
    }

    /// Of the failures at two managers, the one that says more.
    pub(crate) fn or(self, other: Self) -> Self {
        let weight = |error: &Self| match error {
            Self::NoAddress => 0,
            _ if error.is_removed() => 4,
            _ if error.is_final() => 3,
            Self::Denied(_) => 2,
            Self::Wire(_) => 1,
        };
        if weight(&other) >= weight(&self) { other } else { self }
    }
}
