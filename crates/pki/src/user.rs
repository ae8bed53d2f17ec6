//! What a user shows: a token, `MSTUSR-1-<root fingerprint>-<secret>`, or a client certificate.
//!
//! Invariant: a user's certificate is signed by its own key and never by the cluster's CA, so no
//! node takes it for a node's. The cluster knows it, like a token, by its digest alone.

use std::{fmt, str::FromStr};

use muster_model::{
    content::Payload,
    name::UserName,
    time::Timestamp,
    token::{SECRET_BYTES, TokenKind},
    trust::{Fingerprint, Trust},
};
use rcgen::{DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyUsagePurpose};

use crate::{
    NodeKey, PkiError,
    authority::{ROOT_LIFETIME, SKEW, params},
    certificate::parse,
    fingerprint, signing_root,
};

/// A client offers its certificate only if the server names its issuer. With one name for all,
/// that holds under any root, and a browser has no certificate of its own to ask about.
const ISSUER: &str = "Muster user";

#[derive(Clone, PartialEq, Eq)]
pub struct UserToken {
    /// What the client checks the server by, before it sends the token.
    pub root: Fingerprint,
    secret: [u8; SECRET_BYTES],
}

impl UserToken {
    pub fn generate(trust: &Trust) -> Self {
        Self { root: fingerprint(signing_root(trust)), secret: rand::random() }
    }

    /// The secret is random, so a slow hash would add nothing.
    pub fn digest(&self) -> Fingerprint {
        Fingerprint::of(&self.secret)
    }

    pub fn to_text(&self) -> String {
        TokenKind::User.write(&self.root, &self.secret)
    }
}

impl fmt::Debug for UserToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("UserToken(..)")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUserToken {
    #[error(
        "that is not a user's token, which looks like MSTUSR-1-<fingerprint>-<secret>: copy it again"
    )]
    Shape,
    #[error("that is a token for nodes to join with; `muster user add` makes one for a user")]
    ForNodes,
}

impl FromStr for UserToken {
    type Err = InvalidUserToken;

    fn from_str(text: &str) -> Result<Self, InvalidUserToken> {
        if TokenKind::of(text) == Some(TokenKind::Join) {
            return Err(InvalidUserToken::ForNodes);
        }
        let (root, secret) = TokenKind::User.read(text).map_err(|_| InvalidUserToken::Shape)?;
        Ok(Self { root, secret })
    }
}

/// A client makes it for itself, so the key never travels.
pub struct UserCertificate {
    pub certificate: Payload,
    pub key: NodeKey,
}

impl UserCertificate {
    /// Like a token, it lasts until its user is removed.
    pub fn generate(name: &UserName, now: Timestamp) -> Result<Self, PkiError> {
        Self::named(name.as_str(), now)
    }

    /// The DER of the name that all of them have for their issuer.
    pub fn issuer() -> Result<Vec<u8>, PkiError> {
        let sample = Self::named(ISSUER, Timestamp::default() + SKEW)?.certificate;
        Ok(parse(&sample).ok_or(PkiError::NotAsRequested)?.issuer().as_raw().to_vec())
    }

    fn named(name: &str, now: Timestamp) -> Result<Self, PkiError> {
        let key = NodeKey::generate()?;
        let mut own = params(now.before(SKEW), now + ROOT_LIFETIME);
        let mut issuer = own.clone();
        issuer.distinguished_name.push(DnType::CommonName, ISSUER);
        own.distinguished_name.push(DnType::OrganizationalUnitName, "muster-user");
        own.distinguished_name.push(DnType::CommonName, name);
        own.is_ca = IsCa::ExplicitNoCa;
        own.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let signed = own.signed_by(&key.pair()?, &Issuer::new(issuer, key.pair()?))?;
        Ok(Self { certificate: signed.der().to_vec().into(), key })
    }
}
