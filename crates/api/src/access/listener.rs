//! Accepts TLS connections on `--api`.
//!
//! Invariant: the pages get a request as it is, and have no way to the cluster but the gate.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, body::Body};
use hyper::{Request, body::Incoming, service::service_fn};
use muster_model::trust::Fingerprint;
use rustix::net::sockopt;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::watch,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    Certificates, Gate,
    gate::route,
    line::{Line, Peer},
};
use crate::{
    crowd::{Client, Crowd, Entry},
    linger::linger,
    server,
};

/// The node's socket has a bound of its own.
const CONNECTIONS_MAX: usize = 4096;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

/// A client that has vanished from a quiet stream is noticed a few minutes after this.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// The type of the record that a TLS client sends first.
const HANDSHAKE_RECORD: u8 = 22;

const NOT_TLS: &[u8] = b"HTTP/1.0 400 Bad Request\r\n\r\nThis port takes only HTTPS.\n";

/// Answers on `listener` until `shutdown`. `pages` has `/` and all under `/ui/`.
pub async fn serve_remote(
    listener: TcpListener,
    certificates: Arc<Certificates>,
    gate: Gate,
    pages: Router,
    shutdown: impl Future<Output = ()>,
) {
    let crowd = Crowd::new(CONNECTIONS_MAX);
    let converse = |(stream, address): (_, SocketAddr), closed| {
        let entry = crowd.admit(Client::at(address.ip()))?;
        let (certificates, gate, pages) = (certificates.clone(), gate.clone(), pages.clone());
        Some(converse(stream, address, entry, certificates, gate, pages, closed))
    };
    server::accept(|| listener.accept(), converse, shutdown).await;
}

async fn converse(
    stream: TcpStream,
    address: SocketAddr,
    entry: Entry,
    certificates: Arc<Certificates>,
    gate: Gate,
    pages: Router,
    closed: watch::Receiver<()>,
) {
    let greeted = timeout(HANDSHAKE_PATIENCE, greet(stream, &certificates, &gate)).await;
    let stream = match greeted.map_err(io::Error::from).flatten() {
        Ok(stream) => stream,
        Err(error) => return tracing::debug!(%address, %error, "no TLS with a client of the API"),
    };
    let (line, session) = stream.get_ref();
    let certificate = session.peer_certificates().and_then(<[_]>::first);
    let certificate = certificate.map(|der| Fingerprint::of(der));
    let peer = Arc::new(Peer { address, certificate, line: Arc::downgrade(&line.0) });
    let service = service_fn(move |request: Request<Incoming>| {
        let (gate, pages, peer) = (gate.clone(), pages.clone(), peer.clone());
        async move {
            let request = linger(request.map(Body::new)).await;
            let path = request.uri().path();
            let is_page = path == "/" || path.starts_with("/ui/");
            Ok::<_, Infallible>(match is_page {
                true => route(pages, request).await,
                false => gate.admit(request, &peer).await,
            })
        }
    });
    server::converse(stream, entry, service, closed).await;
}

async fn greet(
    mut stream: TcpStream,
    certificates: &Certificates,
    gate: &Gate,
) -> io::Result<TlsStream<Line>> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_keepintvl(&stream, KEEPALIVE_INTERVAL)?;
    let mut first = [HANDSHAKE_RECORD];
    stream.peek(&mut first).await?;
    if first != [HANDSHAKE_RECORD] {
        stream.write_all(NOT_TLS).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        return Err(io::Error::other("it speaks something else"));
    }
    let config = certificates.config(gate.backend(), stream.local_addr()?.ip());
    TlsAcceptor::from(config.map_err(io::Error::other)?).accept(Line(Arc::new(stream))).await
}
