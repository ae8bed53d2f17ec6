//! Reads a request's parts as leniently as dockerd does.

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::request::Parts,
};
use muster_model::time::Timestamp;
use serde::de::DeserializeOwned;

use crate::{error::Error, filters::Filters};

/// The one variable part of a path.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(Error::invalid)
    }
}

/// A request's parameters. Unknown ones are ignored, and an empty one counts as absent.
#[derive(Clone, Debug, Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Result<Self, Error> {
        serde_urlencoded::from_str(query).map(Self).map_err(Error::invalid)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next().filter(|value| !value.is_empty())
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// Anything but a word for "no" is a yes.
    pub fn flag(&self, key: &str) -> bool {
        let is_no = |value: &str| ["", "0", "no", "false", "none"].contains(&value);
        self.get(key).is_some_and(|value| !is_no(&value.trim().to_lowercase()))
    }

    /// For the parameters of which dockerd refuses what is not a boolean.
    pub fn strict_flag(&self, key: &str) -> Result<bool, Error> {
        match self.get(key) {
            None | Some("0" | "f" | "F" | "false" | "False" | "FALSE") => Ok(false),
            Some("1" | "t" | "T" | "true" | "True" | "TRUE") => Ok(true),
            Some(other) => Err(Error::invalid(format!(
                "invalid value for {key}: {other}: {}",
                unparsed("Bool", other)
            ))),
        }
    }

    /// The version that the client read of the `kind` of object that it updates.
    pub fn version(&self, kind: &str) -> Result<u64, Error> {
        let text = self.get("version").unwrap_or_default();
        text.parse().map_err(|_| {
            Error::invalid(format!("invalid {kind} version '{text}': {}", unparsed("Uint", text)))
        })
    }

    /// Unix seconds, perhaps with a fraction. Zero counts as absent.
    pub fn time(&self, key: &str) -> Result<Option<Timestamp>, Error> {
        let Some(text) = self.get(key) else { return Ok(None) };
        let parse = || {
            let (seconds, fraction) = text.split_once('.').unwrap_or((text, "0"));
            let nanos = format!("{fraction:0<9}").get(..9)?.parse().ok()?;
            let seconds = seconds.parse::<i64>().ok()?.clamp(0, i64::from(u32::MAX) * 2);
            Some(std::time::Duration::new(seconds.unsigned_abs(), nanos))
        };
        let since_epoch = parse().ok_or_else(|| {
            Error::invalid(format!("invalid value for {key}: {text:?} is not in Unix seconds"))
        })?;
        Ok((!since_epoch.is_zero()).then(|| (std::time::UNIX_EPOCH + since_epoch).into()))
    }

    /// Refuses a filter that is not `known`.
    pub fn filters(&self, known: &[&str]) -> Result<Filters, Error> {
        let filters = Filters::parse(self.get("filters").unwrap_or("{}"))?;
        filters.only(known).map(|()| filters)
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        Self::parse(parts.uri.query().unwrap_or_default())
    }
}

/// As dockerd passes it on from Go's library.
fn unparsed(kind: &str, text: &str) -> String {
    format!("strconv.Parse{kind}: parsing {text:?}: invalid syntax")
}

/// A JSON body, whatever its `Content-Type` says.
pub struct Document<T>(pub T);

impl<S: Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Document<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        let decode = |bytes: &[u8]| match bytes.trim_ascii() {
            [] => Err(Error::invalid("got EOF while reading request body")),
            _ => muster_docker::json::decode(bytes).map_err(Error::invalid),
        };
        muster_api::read_document(request.into_body(), decode).await?.map(Self)
    }
}

/// Lets through only a path that ends in `/create`.
pub struct Create;

impl<S: Sync> FromRequestParts<S> for Create {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let creates = parts.uri.path().ends_with("/create");
        creates.then_some(Self).ok_or_else(|| Error::not_found("page not found"))
    }
}
