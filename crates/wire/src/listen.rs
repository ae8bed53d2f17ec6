//! Accepts a server's connections.
//!
//! Invariant: handshakes, connections and their streams are bounded, and strangers,
//! who show no good certificate, cannot take the connections that are meant for nodes.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_util::future::Either;
use hyper::{Response, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use muster_model::{
    node::Role,
    shares::{Shares, machine_at},
};
use nix::sys::socket::{Backlog, listen};
use tokio::{
    io::Interest,
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::{
    Server,
    crowd::{self, Crowd},
    server::Caller,
    tls::{self, Pings},
    turns::{Arrival, Turns},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Three for each node of the largest cluster. Further connections are closed.
const NODE_CONNECTIONS_MAX: usize = 50_000;
/// Fewer connections than this are not worth a thread.
const CROWD_MIN: usize = 64;
const STRANGER_CONNECTIONS_MAX: usize = 512;
const STRANGER_STREAMS_MAX: u32 = 4;
const STRANGER_WINDOW_BYTES: u32 = 64 << 10;
/// A stranger may start calls for this long, and has as long again to finish them.
const STRANGER_TIME: Duration = Duration::from_secs(20);
/// The pause after a failed accept, as when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

struct Places {
    nodes: Semaphore,
    strangers: Shares<IpAddr>,
}

impl Server {
    /// Serves until the future is dropped, which closes every connection.
    pub async fn serve(self, listener: TcpListener) {
        // The usual backlog is 128, and a new leader is called by every node.
        if let Err(error) = listen(&listener, Backlog::MAXCONN) {
            tracing::debug!(%error, "cannot lengthen the backlog");
        }
        let mut crowd = None;
        let mut turns = Turns::new();
        let places = Arc::new(Places {
            nodes: Semaphore::new(NODE_CONNECTIONS_MAX),
            strangers: Shares::new(STRANGER_CONNECTIONS_MAX),
        });
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            match listener.accept().await {
                Ok((tcp, address)) => {
                    let Some(arrival) = turns.arrive(machine_at(address.ip())) else {
                        tracing::debug!(%address, "too many handshakes: closing a new connection");
                        continue;
                    };
                    let (server, places) = (self.clone(), places.clone());
                    if crowd.is_none() && connections.len() >= CROWD_MIN {
                        // Without it they are served here, and it is tried again.
                        crowd = Crowd::start().ok();
                    }
                    let runtime =
                        crowd.as_ref().map_or_else(Handle::current, |it| it.handle.clone());
                    let task = async move {
                        if let Err(error) = server.take(tcp, address, arrival, &places).await {
                            tracing::debug!(%address, %error, "a connection ended");
                        }
                    };
                    connections.spawn_on(task, &runtime);
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn take(
        self,
        tcp: TcpStream,
        address: SocketAddr,
        arrival: Arrival,
        places: &Places,
    ) -> io::Result<()> {
        tcp.set_nodelay(true)?;
        // It was accepted on another runtime, if this is the crowd's.
        let tcp = TcpStream::from_std(tcp.into_std()?)?;
        let turn = arrival.turn().await.map_err(io::Error::other)?;
        let acceptor = TlsAcceptor::from(self.tls.current().server.clone());
        let secure = async {
            // Handshakes for callers that gave up while they waited would keep the rest waiting too.
            if tcp.ready(Interest::READABLE).await?.is_read_closed() {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            acceptor.accept(tcp).await
        };
        let mut stream = timeout(HANDSHAKE_TIMEOUT, Box::pin(secure)).await??;
        let caller = Caller::new(address, tls::peer_chain(stream.get_ref().1));
        let role = caller.certified(&self.tls, tls::now()).ok().map(|it| it.subject.role);
        let known = role.is_some();
        let place = match known {
            true => places.nodes.try_acquire().ok().map(Either::Left),
            false => places.strangers.take(machine_at(address.ip()), 1).map(Either::Right),
        };
        let Some(_place) = place else {
            tracing::warn!(%address, known, "too many connections: closing a new one");
            return Ok(());
        };
        drop(turn);

        let Some(home) = crowd::home().filter(|_| role == Some(Role::Manager)) else {
            return Box::pin(self.converse(stream, caller, known)).await;
        };
        crowd::hand_over(stream.get_mut().0, &home)?;
        let mut task = JoinSet::new();
        task.spawn_on(self.converse(stream, caller, known), &home);
        task.join_next().await.transpose()?.unwrap_or(Ok(()))
    }

    async fn converse(
        self,
        stream: TlsStream<TcpStream>,
        caller: Arc<Caller>,
        known: bool,
    ) -> io::Result<()> {
        let (streams, window, pings) = match known {
            true => (tls::STREAMS_MAX, tls::STREAM_WINDOW_BYTES, Pings::agreed(stream.get_ref().1)),
            false => (STRANGER_STREAMS_MAX, STRANGER_WINDOW_BYTES, Pings::BRISK),
        };
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(Response::new(self.answer(&caller, request))))
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(pings.interval)
            .keep_alive_timeout(pings.timeout)
            .max_concurrent_streams(streams)
            .initial_stream_window_size(window)
            .initial_connection_window_size(streams * window)
            .serve_connection(TokioIo::new(stream), service);
        tokio::pin!(connection);
        tokio::select! {
            outcome = &mut connection => outcome,
            () = sleep(STRANGER_TIME), if !known => {
                connection.as_mut().graceful_shutdown();
                timeout(STRANGER_TIME, connection).await?
            }
        }
        .map_err(io::Error::other)
    }
}
