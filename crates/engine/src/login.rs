//! The registry login that a client sends along.
//!
//! Invariant: no error or warning quotes any of it.

use axum::{extract::FromRequestParts, http::request::Parts};
use muster_image::credentials::{Credentials, decode_base64};
use muster_model::image::RegistryLogin;

use crate::error::Error;

/// The header `X-Registry-Auth`.
pub enum Offered {
    Nothing,
    /// dockerd goes on without a login.
    Unreadable,
    Login(RegistryLogin),
}

impl Offered {
    fn read(header: &[u8]) -> Self {
        if header.is_empty() {
            return Self::Nothing;
        }
        let json = std::str::from_utf8(header).ok().and_then(decode_base64);
        match json.and_then(|json| muster_docker::json::decode::<Credentials>(&json).ok()) {
            Some(credentials) => credentials.login().map_or(Self::Nothing, Self::Login),
            None => Self::Unreadable,
        }
    }

    pub fn login(&self) -> Option<&RegistryLogin> {
        match self {
            Self::Login(login) => Some(login),
            Self::Nothing | Self::Unreadable => None,
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Offered {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        Ok(Self::read(parts.headers.get("x-registry-auth").map_or(b"", |it| it.as_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    #[test]
    fn a_login_is_read_in_every_form_that_clients_send() {
        let password = b"???>>>:".to_vec().into();
        let expected = RegistryLogin::Password { username: "me".into(), password };
        for json in [r#"{"Username":"me","password":"???>>>:"}"#, r#"{"auth":"bWU6Pz8/Pj4+Og=="}"#]
        {
            for header in [BASE64_STANDARD, BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD] {
                assert_eq!(Offered::read(header.encode(json).as_bytes()).login(), Some(&expected));
            }
        }
        for none in ["", "e30=", "bnVsbA=="] {
            assert!(matches!(Offered::read(none.as_bytes()), Offered::Nothing), "{none}");
        }
        assert!(matches!(Offered::read(b"hunter2!"), Offered::Unreadable));
    }
}
