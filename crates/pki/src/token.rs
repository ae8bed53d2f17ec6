//! Join tokens: `SWMTKN-1-<root fingerprint>-<secret>`, both in base 36.
//!
//! Invariant: a secret is compared in constant time, and no error or `Debug` shows it.

use std::{fmt, str::FromStr};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use muster_model::{
    node::Role,
    token::{InvalidToken, SECRET_BYTES, TokenKind},
    trust::{Fingerprint, JoinSecret, Trust},
};

use crate::fingerprint;

pub fn new_join_secret() -> JoinSecret {
    JoinSecret(rand::random::<[u8; SECRET_BYTES]>().to_vec().into())
}

/// The role that `secret` lets a node join as, if any.
pub fn role_of_secret(trust: &Trust, secret: &JoinSecret) -> Option<Role> {
    let is =
        |ours: &JoinSecret| verify_slices_are_equal(ours.0.as_bytes(), secret.0.as_bytes()).is_ok();
    match (is(&trust.worker_secret), is(&trust.manager_secret)) {
        (true, _) => Some(Role::Worker),
        (_, true) => Some(Role::Manager),
        _ => None,
    }
}

#[derive(Clone, Debug)]
pub struct JoinToken {
    pub root: Fingerprint,
    pub secret: JoinSecret,
}

impl JoinToken {
    pub fn new(trust: &Trust, role: Role) -> Self {
        let secret = match role {
            Role::Manager => &trust.manager_secret,
            Role::Worker => &trust.worker_secret,
        };
        Self { root: fingerprint(&trust.root), secret: secret.clone() }
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&TokenKind::Join.write(&self.root, self.secret.0.as_bytes()))
    }
}

impl FromStr for JoinToken {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        let (root, secret) = TokenKind::Join.read(text)?;
        Ok(Self { root, secret: JoinSecret(secret.to_vec().into()) })
    }
}
