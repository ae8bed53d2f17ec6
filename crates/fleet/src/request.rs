//! Reads a request's parts.
//!
//! Invariant: whatever is wrong with them is answered in fleet's shape of an error.

use axum::{
    body::Body,
    extract::{self, FromRequestParts},
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use serde::de::DeserializeOwned;

use crate::error::Error;

/// The last part of the path, decoded.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(Error::invalid)
    }
}

/// Unknown parameters are let be: `fleetctl` sends `alt=json` with every request.
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// Whether the filter `key` lets `value` pass. An empty one is no filter.
    pub fn allows(&self, key: &str, value: &str) -> bool {
        self.all(key).next().is_none_or(|wanted| wanted.is_empty() || wanted == value)
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(Error::invalid)
    }
}

pub fn require_json(headers: &HeaderMap) -> Result<(), Error> {
    let is_json = |value: &str| {
        let media = value.split(';').next().unwrap_or_default();
        media.trim().eq_ignore_ascii_case("application/json")
    };
    match Vec::from_iter(headers.get_all(header::CONTENT_TYPE)).as_slice() {
        [only] if only.to_str().is_ok_and(is_json) => Ok(()),
        _ => Err(Error::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the request needs one Content-Type, and it has to be application/json",
        )),
    }
}

/// By the rules of Go, in which fleet is written: keys in any case, and null for what is unset.
pub async fn document<T: DeserializeOwned + Send + 'static>(body: Body) -> Result<T, Error> {
    (muster_api::read_document(body, muster_docker::json::decode).await?)
        .map_err(|cause| Error::invalid(format!("unable to decode body: {cause}")))
}
