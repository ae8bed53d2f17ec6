//! Reads a request's parts.
//!
//! Invariant: whatever is wrong with a request is answered in the API's one error
//! shape.

use std::collections::BTreeSet;

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use crate::{
    document::{self, invalid_body, read_document},
    view::{Error, ErrorCode, Freshness},
};

/// The one variable part of a path.
pub struct Name(pub String);

impl Name {
    /// What `find` makes of each of several names, without repeats. No name holds a comma.
    pub fn each<T: Ord>(&self, find: impl Fn(&str) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        self.0.split(',').map(find).collect::<Result<BTreeSet<_>, _>>().map(Vec::from_iter)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| ErrorCode::Invalid.because(error))
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        // `stale` is common to all that only look.
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let own: Vec<_> = pairs.filter(|pair| !pair.starts_with("stale=")).collect();
        decode(&own.join("&")).map(Self)
    }
}

pub fn freshness(parts: &Parts) -> Result<Freshness, Error> {
    decode(parts.uri.query().unwrap_or_default())
}

fn decode<T: DeserializeOwned>(query: &str) -> Result<T, Error> {
    serde_urlencoded::from_str(query)
        .map_err(|error| ErrorCode::Invalid.because(format!("the query is invalid: {error}")))
}

/// A JSON body, whatever its `Content-Type` says.
pub struct Document<T>(pub T);

impl<S: Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Document<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        read_document(request.into_body(), document::decode).await?.map(Self).map_err(invalid_body)
    }
}
