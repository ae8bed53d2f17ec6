//! Accepts a server's connections.
//!
//! Invariant: handshakes, connections and their streams are bounded, and strangers,
//! who show no good certificate, cannot take the connections that are meant for nodes.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use hyper::{Response, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{Server, server::Caller, tls};

/// Further connections wait in the kernel's backlog.
const HANDSHAKES_MAX: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Three lanes for each of 5,000 nodes. Further connections are closed.
const NODE_CONNECTIONS_MAX: usize = 15_000;
const STRANGER_CONNECTIONS_MAX: usize = 256;
const STRANGER_STREAMS_MAX: u32 = 4;
const STRANGER_WINDOW_BYTES: u32 = 64 << 10;
/// A stranger may start calls for this long, and has as long again to finish them.
const STRANGER_TIME: Duration = Duration::from_secs(20);
/// The pause after a failed accept, as when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

struct Places {
    nodes: Semaphore,
    strangers: Semaphore,
}

impl Server {
    /// Serves until the future is dropped, which closes every connection.
    pub async fn serve(self, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));
        let places = Arc::new(Places {
            nodes: Semaphore::new(NODE_CONNECTIONS_MAX),
            strangers: Semaphore::new(STRANGER_CONNECTIONS_MAX),
        });
        let mut connections = JoinSet::new();
        while let Ok(handshake) = handshakes.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((tcp, address)) => {
                    let (server, places) = (self.clone(), places.clone());
                    connections.spawn(async move {
                        if let Err(error) = server.converse(tcp, address, handshake, &places).await
                        {
                            tracing::debug!(%address, %error, "a connection ended");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
            while connections.try_join_next().is_some() {}
        }
    }

    async fn converse(
        self,
        tcp: TcpStream,
        address: SocketAddr,
        handshake: OwnedSemaphorePermit,
        places: &Places,
    ) -> io::Result<()> {
        tcp.set_nodelay(true)?;
        let acceptor = TlsAcceptor::from(self.tls.current().server.clone());
        let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(tcp)).await??;
        let caller = Caller::new(address, tls::peer_chain(stream.get_ref().1));
        let known = caller.certified(&self.tls, tls::now()).is_ok();
        let (room, streams, window) = if known {
            (&places.nodes, tls::STREAMS_MAX, tls::STREAM_WINDOW_BYTES)
        } else {
            (&places.strangers, STRANGER_STREAMS_MAX, STRANGER_WINDOW_BYTES)
        };
        let Ok(_place) = room.try_acquire() else {
            tracing::warn!(%address, known, "too many connections: closing a new one");
            return Ok(());
        };
        drop(handshake);

        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(Response::new(self.answer(&caller, request))))
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(tls::PING_INTERVAL)
            .keep_alive_timeout(tls::PING_TIMEOUT)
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
