//! One request: building it, sending it, and judging the answer's status.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Method, Request, Response, StatusCode, body::Incoming, header};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Body, Client, Endpoint, Error, segment};
use crate::json;

const PATIENCE_DEFAULT: Duration = Duration::from_secs(60);

/// Room for a listing of a large Swarm's configs, which come with their data.
const ANSWER_BYTES_MAX: usize = 512 << 20;

const REFUSAL_BYTES_MAX: usize = 64 << 10;

#[must_use]
pub struct Call {
    endpoint: Arc<Endpoint>,
    method: Method,
    path: String,
    query: Vec<String>,
    filters: BTreeMap<String, BTreeMap<String, bool>>,
    headers: Vec<(String, String)>,
    body: Result<Bytes, Error>,
    patience: Option<Duration>,
}

impl Call {
    pub(super) fn new(client: &Client, method: Method, path: &str) -> Self {
        let prefix = client.version.map(|version| format!("/v{version}")).unwrap_or_default();
        Self {
            endpoint: client.endpoint.clone(),
            method,
            path: prefix + path,
            query: Vec::new(),
            filters: BTreeMap::new(),
            headers: Vec::new(),
            body: Ok(Bytes::new()),
            patience: Some(PATIENCE_DEFAULT),
        }
    }

    pub fn query(mut self, key: &str, value: impl ToString) -> Self {
        self.query.push(format!("{}={}", segment(key), segment(&value.to_string())));
        self
    }

    pub fn filter(mut self, key: &str, value: impl ToString) -> Self {
        self.filters.entry(key.to_owned()).or_default().insert(value.to_string(), true);
        self
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).map(Bytes::from).map_err(unsendable);
        Self { body, ..self }.header("content-type", "application/json")
    }

    pub fn body(self, bytes: impl Into<Bytes>) -> Self {
        Self { body: Ok(bytes.into()), ..self }
    }

    /// For the answer's head, and again for a body that is read whole. A stream has no limit.
    pub fn timeout(self, patience: Option<Duration>) -> Self {
        Self { patience, ..self }
    }

    pub async fn read<T: DeserializeOwned>(self) -> Result<T, Error> {
        json::decode(&self.bytes().await?).map_err(|error| Error::Malformed(error.to_string()))
    }

    pub async fn done(self) -> Result<(), Error> {
        self.bytes().await.map(drop)
    }

    pub async fn bytes(self) -> Result<Bytes, Error> {
        let patience = self.patience;
        within(patience, self.stream().await?.whole(ANSWER_BYTES_MAX)).await
    }

    pub async fn stream(self) -> Result<Body, Error> {
        within(self.patience, self.send()).await.map(Body::new)
    }

    /// The connection itself, for a call such as `attach` that carries bytes both ways.
    pub async fn upgrade(self) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin, Error> {
        let call = self.header("connection", "Upgrade").header("upgrade", "tcp");
        let answer = within(call.patience, call.send()).await?;
        hyper::upgrade::on(answer).await.map(TokioIo::new).map_err(Error::lost)
    }

    async fn send(mut self) -> Result<Response<Incoming>, Error> {
        if !self.filters.is_empty() {
            let filters = serde_json::to_string(&self.filters).map_err(unsendable)?;
            self = self.query("filters", filters);
        }
        let Self { endpoint, method, path, query, headers, body, .. } = self;
        let joint = if query.is_empty() { "" } else { "?" };
        let request = Request::builder()
            .method(method)
            .uri(format!("{path}{joint}{}", query.join("&")))
            .header(header::HOST, endpoint.authority());
        let request = headers.into_iter().fold(request, |it, (name, value)| it.header(name, value));
        let request = request.body(Full::new(body?)).map_err(unsendable)?;
        let unreachable = |cause| Error::Unreachable { host: endpoint.to_string(), cause };
        let connection = TokioIo::new(endpoint.connect().await.map_err(unreachable)?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(connection).await.map_err(Error::lost)?;
        // It ends when the answer does, or is dropped. Its errors show there too.
        tokio::spawn(connection.with_upgrades());
        judge(sender.send_request(request).await.map_err(Error::lost)?).await
    }
}

async fn judge(answer: Response<Incoming>) -> Result<Response<Incoming>, Error> {
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
    }

    let status = answer.status();
    let is_so = [StatusCode::SWITCHING_PROTOCOLS, StatusCode::NOT_MODIFIED].contains(&status);
    if status.is_success() || is_so {
        return Ok(answer);
    }
    let body = Body::new(answer).whole(REFUSAL_BYTES_MAX).await.unwrap_or_default();
    let message = match (json::decode::<Refusal>(&body), String::from_utf8_lossy(&body).trim()) {
        (Ok(refusal), _) => refusal.message,
        (Err(_), "") => format!("dockerd answered {status}"),
        (Err(_), text) => format!("dockerd answered {status}: {}", text.escape_debug()),
    };
    Err(Error::Status { status: status.as_u16(), message })
}

async fn within<T>(
    patience: Option<Duration>,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    match patience {
        Some(limit) => {
            tokio::time::timeout(limit, work).await.map_err(|_| Error::TimedOut(limit))?
        }
        None => work.await,
    }
}

fn unsendable(cause: impl ToString) -> Error {
    Error::Unsendable(cause.to_string())
}
