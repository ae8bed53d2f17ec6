//! Makes one request of one registry or mirror: finds its scheme, logs in, follows redirects.
//!
//! Invariant: a login goes only to the registry and to the token service that the
//! registry itself names. Mirrors and the targets of redirects never see it.

use std::{
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use muster_model::image::{Digest, ImageName, RegistryLogin};
use reqwest::{
    Client, Method, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, HeaderValue, RANGE, WWW_AUTHENTICATE},
};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use super::{
    auth::{self, Answer},
    client,
    settings::{Endpoint, Patience, Trust},
};
use crate::{
    ErrorKind, ImageError, blocking,
    error::root_cause,
    manifest::{DOCUMENT_BYTES_MAX, MEDIA_TYPES},
};

const REDIRECTS_MAX: usize = 10;

pub struct Ask {
    pub method: Method,
    /// Below the repository.
    pub path: String,
    pub accept: &'static str,
    pub offset: u64,
}

impl Ask {
    pub fn manifest(reference: &str) -> Self {
        let path = format!("manifests/{reference}");
        Self { method: Method::GET, path, accept: MEDIA_TYPES, offset: 0 }
    }

    pub fn blob(digest: &Digest, offset: u64) -> Self {
        Self { method: Method::GET, path: format!("blobs/{digest}"), accept: "*/*", offset }
    }

    /// The registry itself, or a token service.
    pub fn root() -> Self {
        Self { method: Method::GET, path: String::new(), accept: "application/json", offset: 0 }
    }
}

pub struct Source {
    endpoint: Endpoint,
    name: ImageName,
    login: Option<RegistryLogin>,
    patience: Patience,
    client: OnceCell<Client>,
    /// The one of the endpoint's bases that has answered.
    base: OnceLock<String>,
    authorization: Mutex<Option<HeaderValue>>,
}

impl Source {
    pub fn new(
        endpoint: Endpoint,
        name: &ImageName,
        login: Option<&RegistryLogin>,
        patience: Patience,
    ) -> Self {
        Self {
            login: login.filter(|_| !endpoint.is_mirror).cloned(),
            endpoint,
            name: name.clone(),
            patience,
            client: OnceCell::new(),
            base: OnceLock::new(),
            authorization: Mutex::new(None),
        }
    }

    pub fn blame(&self, error: ImageError) -> ImageError {
        match self.endpoint.is_mirror {
            true => error.within(format!("mirror {}", self.endpoint.host)),
            false => error,
        }
    }

    /// A successful response.
    pub async fn get(&self, ask: &Ask) -> Result<Response, ImageError> {
        self.check(self.send(ask).await?).await
    }

    /// The response. A registry may redirect to another, which is asked for a guest's token.
    pub async fn send(&self, ask: &Ask) -> Result<Response, ImageError> {
        let (url, response) = self.send_logged_in(ask).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() != url.origin()
            && let Ok(token) = self.log_in(&response, None).await
        {
            return self.follow(ask, response.url(), Some(&token)).await;
        }
        Ok(response)
    }

    /// Logs in if the registry asks for that, as it does when a token expires. Gives the first URL too.
    async fn send_logged_in(&self, ask: &Ask) -> Result<(Url, Response), ImageError> {
        let used = self.authorization.lock().await.clone();
        let (url, response) = self.reach(ask, used.as_ref()).await?;
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != url.origin()
        {
            return Ok((url, response));
        }
        let renewed = {
            let mut current = self.authorization.lock().await;
            // Otherwise another layer's request has just renewed it.
            if *current == used {
                *current = Some(self.log_in(&response, self.login.as_ref()).await?);
            }
            current.clone()
        };
        let response = self.follow(ask, &url, renewed.as_ref()).await?;
        Ok((url, response))
    }

    /// Tries each scheme that the endpoint may speak, until one has answered.
    async fn reach(
        &self,
        ask: &Ask,
        authorization: Option<&HeaderValue>,
    ) -> Result<(Url, Response), ImageError> {
        let bases = self.base.get().map_or(&self.endpoint.bases[..], std::slice::from_ref);
        let mut failure = None;
        for (index, base) in bases.iter().enumerate() {
            let url = self.url(base, ask)?;
            let error = match self.follow(ask, &url, authorization).await {
                // This is how a TLS port answers plain HTTP.
                Ok(response) if response.status() == 400 && index + 1 < bases.len() => {
                    ErrorKind::Unreachable.because(format!("it answered {}", response.status()))
                }
                Ok(response) => {
                    self.base.get_or_init(|| base.clone());
                    return Ok((url, response));
                }
                Err(error) => error,
            };
            // That TLS fails as well says little about a registry that may go without it.
            if failure.is_none() || url.scheme() == "http" {
                failure = Some(error);
            }
        }
        Err(failure.unwrap_or_else(|| ErrorKind::Unreachable.because("it has no address")))
    }

    fn url(&self, base: &str, ask: &Ask) -> Result<Url, ImageError> {
        let path = match ask.path.as_str() {
            "" => String::new(),
            path => format!("{}/{path}", self.name.repository),
        };
        let mut url = Url::parse(&format!("{base}/v2/{path}")).map_err(|error| {
            ErrorKind::NotFound.because(format!("{base} is no address: {error}"))
        })?;
        // A mirror of several registries learns from this which one is meant.
        if self.endpoint.is_mirror {
            url.query_pairs_mut().append_pair("ns", &self.name.registry);
        }
        Ok(url)
    }

    async fn follow(
        &self,
        ask: &Ask,
        first: &Url,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response, ImageError> {
        let mut url = first.clone();
        for _ in 0..=REDIRECTS_MAX {
            let request = self.client().await?.request(ask.method.clone(), url.clone());
            let mut request = request.header(ACCEPT, ask.accept);
            if ask.offset > 0 {
                request = request.header(RANGE, format!("bytes={}-", ask.offset));
            }
            if let Some(authorization) = authorization.filter(|_| url.origin() == first.origin()) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = request.send().await.map_err(no_answer)?;
            let location = header(&response, "location").and_then(|to| url.join(to).ok());
            url = match location.filter(|_| response.status().is_redirection()) {
                Some(next) => next,
                None => return Ok(response),
            };
            // A blob is held to its digest. Nothing but TLS vouches for a tag or a token.
            if self.needs_tls(first) && url.scheme() != "https" && !ask.path.starts_with("blobs/") {
                return Err(ErrorKind::Unreachable.because("it redirects from TLS to plain HTTP"));
            }
        }
        Err(ErrorKind::Unreachable.because(format!("it redirects more than {REDIRECTS_MAX} times")))
    }

    fn needs_tls(&self, url: &Url) -> bool {
        self.endpoint.trust == Trust::Verified && url.scheme() == "https"
    }

    async fn log_in(
        &self,
        demand: &Response,
        login: Option<&RegistryLogin>,
    ) -> Result<HeaderValue, ImageError> {
        let challenges = demand.headers().get_all(WWW_AUTHENTICATE);
        let challenges: Vec<_> =
            challenges.iter().filter_map(|value| value.to_str().ok()).collect();
        let needs_tls = self.needs_tls(demand.url());
        let reply =
            match auth::answer(&challenges.join(","), login, &self.name.repository, needs_tls)? {
                Answer::Header(header) => return Ok(header),
                Answer::Fetch { url, authorization } => {
                    self.follow(&Ask::root(), &url, authorization.as_ref()).await
                }
                Answer::Exchange { url, form } => {
                    self.client().await?.post(url).form(&form).send().await.map_err(no_answer)
                }
            };
        let reply = reply.map_err(|error| error.within("its token service"))?;
        // OAuth refuses with 400, and a 404 here says nothing about the image.
        if matches!(reply.status().as_u16(), 400 | 404) {
            return Err(auth::refusal(login, &complaint(reply).await));
        }
        auth::granted(&read_body(self.check(reply).await?).await?)
    }

    pub async fn check(&self, response: Response) -> Result<Response, ImageError> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let pause =
            header(&response, "retry-after").and_then(|t| retry_after(t, SystemTime::now()));
        let said = complaint(response).await;
        Err(match status.as_u16() {
            401 | 403 => auth::refusal(self.login.as_ref(), &said),
            404 => ErrorKind::NotFound.because(format!("not found: {said}")),
            429 => ErrorKind::Unreachable
                .because(said)
                .fix("wait, or get round the rate limit with `docker login` or a mirror")
                .passing(pause.unwrap_or_default()),
            408 | 500.. => ErrorKind::Unreachable.because(said).passing(pause.unwrap_or_default()),
            _ => ErrorKind::Unreachable.because(said),
        })
    }

    async fn client(&self) -> Result<&Client, ImageError> {
        let build = || {
            let (endpoint, patience) = (self.endpoint.clone(), self.patience);
            blocking(move || client::build(&endpoint, patience))
        };
        self.client.get_or_try_init(build).await
    }
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub async fn read_body(mut response: Response) -> Result<Vec<u8>, ImageError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(no_answer)? {
        body.extend_from_slice(&chunk);
        if body.len() as u64 > DOCUMENT_BYTES_MAX {
            let cause = format!("it sent a document of more than {DOCUMENT_BYTES_MAX} bytes");
            return Err(ErrorKind::Corrupt.because(cause));
        }
    }
    Ok(body)
}

/// Names the host but not the URL, which may be signed.
pub fn no_answer(error: reqwest::Error) -> ImageError {
    let host = error.url().and_then(Url::host_str).map(str::to_owned);
    let cause = match error.is_timeout() {
        true => "no answer in time".to_owned(),
        false => root_cause(&error.without_url()),
    };
    let failure = ErrorKind::Unreachable.because(match host {
        Some(host) => format!("{host}: {cause}"),
        None => format!("the transfer broke off: {cause}"),
    });
    // By the time that rustls's errors get here, only their text tells them apart.
    if cause.contains("invalid peer certificate") {
        failure.fix("put its CA in /etc/docker/certs.d/HOST:PORT/ca.crt or in the system's store")
    } else if cause.contains("corrupt message") {
        failure.fix("if it speaks plain HTTP, name it with `muster serve --insecure-registry`")
    } else {
        failure.passing(Duration::ZERO)
    }
}

/// The status, and the registry's own words if it has any.
async fn complaint(response: Response) -> String {
    let status = response.status();
    let body = read_body(response).await.unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let words = [&body["errors"][0]["message"], &body["details"], &body["error"]];
    match words.into_iter().find_map(Value::as_str) {
        Some(words) => format!("it answered {status}, \"{words:.200}\""),
        None => format!("it answered {status}"),
    }
}

/// The header holds seconds or a date.
fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        SystemTime::try_from(date).ok()?.duration_since(now).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        for (text, seconds) in [
            ("7", Some(7)),
            ("Thu, 01 Jan 1970 00:01:30 GMT", Some(30)),
            ("Thu, 01 Jan 1970 00:00:30 GMT", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(text, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
