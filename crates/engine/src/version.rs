//! The version of the API that a request speaks, which it gives at the start of its path.

use axum::{
    extract::Request,
    http::{HeaderValue, Uri},
    middleware::Next,
    response::{IntoResponse, Response},
};
use muster_docker::ApiVersion;

use crate::error::Error;

/// Moves the version from the path to the request's extensions, and tells of ours in the reply.
pub async fn negotiate(mut request: Request, next: Next) -> Response {
    let mut response = match split(request.uri()) {
        Ok((version, uri)) => {
            *request.uri_mut() = uri;
            request.extensions_mut().insert(version);
            next.run(request).await
        }
        Err(error) => error.into_response(),
    };
    let headers = response.headers_mut();
    if let Ok(newest) = HeaderValue::try_from(ApiVersion::NEWEST.to_string()) {
        headers.insert("api-version", newest);
    }
    headers.insert("docker-experimental", HeaderValue::from_static("false"));
    headers.insert("ostype", HeaderValue::from_static("linux"));
    let server = concat!("Muster/", env!("CARGO_PKG_VERSION"), " (linux)");
    headers.insert("server", HeaderValue::from_static(server));
    response
}

fn split(uri: &Uri) -> Result<(ApiVersion, Uri), Error> {
    let whole = uri.path_and_query().map_or("/", |it| it.as_str());
    let is_number =
        |text: &str| !text.is_empty() && text.chars().all(|c| c == '.' || c.is_ascii_digit());
    let prefixed = whole.strip_prefix("/v").and_then(|rest| rest.split_at_checked(rest.find('/')?));
    let Some((text, rest)) = prefixed.filter(|(text, _)| is_number(text)) else {
        return Ok((ApiVersion::NEWEST, uri.clone()));
    };
    // As dockerd compares them: a part that is absent or no number counts as 0.
    let mut parts = text.split('.').map(|part| part.parse().unwrap_or(0));
    match ApiVersion::new(parts.next().unwrap_or(0), parts.next().unwrap_or(0)) {
        version if version > ApiVersion::NEWEST => Err(Error::invalid(format!(
            "client version {text} is too new. Maximum supported API version is {}",
            ApiVersion::NEWEST
        ))),
        version if version < ApiVersion::OLDEST => Err(Error::invalid(format!(
            "client version {text} is too old. Minimum supported API version is {}, please \
             upgrade your client to a newer version",
            ApiVersion::OLDEST
        ))),
        version => Ok((version, rest.parse().map_err(Error::invalid)?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(uri: &str) -> Result<(ApiVersion, String), String> {
        let parts = split(&uri.parse().unwrap()).map_err(|error| error.message)?;
        Ok((parts.0, parts.1.to_string()))
    }

    #[test]
    fn a_version_leaves_the_path_and_one_out_of_range_is_refused() {
        assert_eq!(of("/v1.41/nodes?a=/b"), Ok((ApiVersion::new(1, 41), "/nodes?a=/b".into())));
        for plain in ["/version", "/volumes/x", "/v/x", "/v1.41"] {
            assert_eq!(of(plain), Ok((ApiVersion::NEWEST, plain.into())));
        }
        assert!(of("/v1.99/info").unwrap_err().starts_with("client version 1.99 is too new"));
        assert!(of("/v1.9/info").unwrap_err().starts_with("client version 1.9 is too old"));
    }
}
