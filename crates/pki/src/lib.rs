//! Certificates, join tokens, sealing and a node's identity on disk.
//!
//! Callers pass the time in, and decide who gets a certificate.

mod authority;
mod certificate;
mod cfssl;
mod client;
mod identity;
mod key;
mod listener;
mod seal;
mod token;
mod user;

pub use authority::{
    Issued, cross_sign, fingerprint, import_root, new_root, new_trust, sign, signing_root,
    trusted_roots,
};
pub use certificate::{CertificateError, Certified, Subject, expiry, verify};
pub use cfssl::{begin_rotation, issue, pem};
pub use client::{ClientError, Roots, client_config};
pub use identity::{Credentials, Identity, IdentityError};
pub use key::{KeyProof, NodeKey, SigningRequest};
pub use listener::{ListenerCertificate, is_dns_name};
use muster_model::id::NodeId;
pub use muster_model::token::InvalidToken;
pub use seal::{InvalidSealKey, OpenReader, SealError, SealKey, SealWriter};
pub use token::{JoinToken, new_join_secret, role_of_secret};
pub use user::{InvalidUserToken, UserCertificate, UserToken};

#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error("the signing request is malformed, or not signed with its own key")]
    BadRequest,
    #[error("node {0} does not hold the key that the cluster has on record: it must join again")]
    BadProof(NodeId),
    #[error("the root certificate cannot be used: {0}")]
    BadRoot(&'static str),
    #[error("the cluster does not hold the root CA's key: give the key, or an external CA")]
    NoRootKey,
    #[error("the certificate is not for the key and identity that were asked for")]
    NotAsRequested,
    #[error("no external CA signed the request: {0}")]
    ExternalCa(String),
    #[error("cannot make a key or certificate: {0}")]
    Crypto(#[from] rcgen::Error),
}
