//! Accepts connections, and speaks HTTP on them.
//!
//! Invariant: no client can hold up another, or the node's shutdown.

use std::{convert::Infallible, io, time::Duration};

use axum::{
    Router,
    http::{HeaderValue, header},
    response::Response,
};
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{UnixListener, UnixStream},
    sync::watch,
    task::JoinSet,
};

use crate::{
    access::refuse,
    crowd::{Client, Crowd, Entry, no_room},
    stall::Impatient,
};

/// Of one socket, so that its clients cannot use up the node's descriptors.
const CONNECTIONS_MAX: usize = 8192;

/// The longest URL that hyper takes, and as much again for headers.
const HEAD_BYTES_MAX: usize = 128 << 10;

/// Also how long a connection may be idle between requests.
const HEAD_PATIENCE: Duration = Duration::from_secs(30);

/// For a client for which there is no room to ask, and to read why.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(5);

/// Lets answers that are nearly written finish. A stream that follows never does, and is cut.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(250);

/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn run(listener: UnixListener, router: Router, shutdown: impl Future<Output = ()>) {
    let router = router.layer(axum::middleware::map_request(crate::linger::linger));
    let crowd = Crowd::new(CONNECTIONS_MAX);
    let converse = |(stream, _): (UnixStream, _), closed| {
        let process = stream.peer_cred().ok().and_then(|peer| peer.pid());
        let entry = crowd.admit(Client::Process(process))?;
        Some(converse(stream, entry, TowerToHyperService::new(router.clone()), closed))
    };
    accept(|| listener.accept(), converse, shutdown).await;
}

/// Each conversation is told of the shutdown by the end of its channel. A client that gets none
/// is hung up on.
pub async fn accept<S, A, C>(
    next: impl Fn() -> A,
    converse: impl Fn(S, watch::Receiver<()>) -> Option<C>,
    shutdown: impl Future<Output = ()>,
) where
    A: Future<Output = io::Result<S>>,
    C: Future<Output = ()> + Send + 'static,
{
    let (closing, closed) = watch::channel(());
    let mut connections = JoinSet::new();
    let mut shutdown = std::pin::pin!(shutdown);
    loop {
        tokio::select! {
            () = &mut shutdown => break,
            Some(_) = connections.join_next() => {}
            accepted = next() => match accepted {
                Ok(stream) => {
                    if let Some(conversation) = converse(stream, closed.clone()) {
                        connections.spawn(conversation);
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a client of the API");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(closing);
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, connections.join_all()).await;
}

pub async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    entry: Entry,
    service: impl Service<Request<Incoming>, Response = Response, Error = Infallible>,
    closed: watch::Receiver<()>,
) {
    match entry {
        Entry::Seated(seat) => {
            let stream = Impatient::new(stream, seat.unread());
            let service = service_fn(move |request| seat.clone().visit(service.call(request)));
            speak(stream, service, closed).await;
        }
        Entry::Refused(_place) => {
            let refusal = speak(stream, service_fn(turn_away), closed);
            // Boxed, or each connection would be as large as both.
            let _ = Box::pin(tokio::time::timeout(REFUSAL_PATIENCE, refusal)).await;
        }
    }
}

async fn turn_away(request: Request<Incoming>) -> Result<Response, Infallible> {
    let mut response = refuse(request.uri().path(), no_room("connections"));
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    Ok(response)
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: impl Service<Request<Incoming>, Response = Response, Error = Infallible>,
    mut closed: watch::Receiver<()>,
) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_PATIENCE)
        .max_header_size(HEAD_BYTES_MAX)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let mut connection = std::pin::pin!(connection);
    let ended = tokio::select! {
        ended = &mut connection => ended,
        _ = closed.changed() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "a client of the API left early");
    }
}
