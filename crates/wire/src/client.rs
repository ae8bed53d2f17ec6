//! Makes calls, over one connection for each peer and lane.
//!
//! Invariant: nothing is sent to a peer before its certificate has shown it to be
//! who the caller expects, and a call that may have been delivered is never repeated.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use futures_util::stream;
use hyper::{Request, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use muster_model::{content::Payload, id::NodeId, node::Role, time::Timestamp, trust::Fingerprint};
use muster_pki::JoinToken;
use nix::sys::socket::sockopt::TcpMaxSeg;
use tokio::{
    net::{TcpSocket, TcpStream, lookup_host},
    sync::{mpsc, oneshot},
    time::{Instant, timeout, timeout_at},
};
use tokio_rustls::TlsConnector;

use crate::{
    Access, Call, Lane, Receiver, Sender, Tls, WireError,
    call::{VERSION, VERSION_HEADER},
    crowd,
    server::Roots,
    stream::{Body, Ending, body, message},
    tls::{self, Dialer, Pings, now},
};

/// For the name, TCP and TLS together. It allows for one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The same for a node that calls a manager, which thousands may be doing. One that gave up would
/// only go to the end of the line. TCP alone still gets no more than [`CONNECT_TIMEOUT`].
const CROWDED_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a stream to be taken, and for the roots to be fetched.
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that has started no call for this long leaves the pool, within as long again.
const IDLE_MAX: Duration = Duration::from_secs(300);

/// Every IPv4 path takes TCP segments of this size.
const SMALL_SEGMENT_BYTES: u32 = 536;

/// Where to call, and who must answer there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// `host:port`.
    pub address: String,
    pub expect: Expect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Expect {
    AnyManager,
    /// This node, in either role.
    Node(NodeId),
    /// This node, with a manager's certificate.
    Manager(NodeId),
}

impl Target {
    pub fn new(address: impl ToString, expect: Expect) -> Self {
        Self { address: address.to_string(), expect }
    }

    fn silent(&self, patience: Duration) -> WireError {
        self.unreachable(format!("no answer within {patience:?}"))
    }

    fn unreachable(&self, cause: impl ToString) -> WireError {
        WireError::Unreachable { address: self.address.clone(), cause: cause.to_string() }
    }
}

/// Cheap to clone; the clones share their connections.
#[derive(Clone)]
pub struct Client {
    source: Source,
    pool: Arc<Pool>,
    manner: Manner,
}

type Pool = Mutex<HashMap<(Target, Lane), Entry>>;

#[derive(Clone, Copy)]
struct Manner {
    small_segments: bool,
    pings: Pings,
    connect_timeout: Duration,
}

impl Manner {
    const USUAL: Self =
        Self { small_segments: false, pings: Pings::BRISK, connect_timeout: CONNECT_TIMEOUT };
    const PATIENT: Self = Self { connect_timeout: CROWDED_CONNECT_TIMEOUT, ..Self::USUAL };
}

#[derive(Clone)]
enum Source {
    Node(Tls),
    /// Has no certificate, and speaks only to managers.
    Joining(Arc<Dialer>),
}

struct Entry {
    used: Instant,
    /// Locked while connecting, so that callers share one attempt.
    connection: Arc<tokio::sync::Mutex<Option<Connection>>>,
    _listed: oneshot::Sender<()>,
}

/// Tells a connection from the next to the same target.
pub struct Connected(Weak<tokio::sync::Mutex<Option<Connection>>>);

struct Connection {
    sender: http2::SendRequest<Body>,
    dialer: Arc<Dialer>,
    peer_expires: Timestamp,
}

impl Client {
    pub fn new(tls: Tls) -> Self {
        Self { source: Source::Node(tls), pool: Arc::default(), manner: Manner::USUAL }
    }

    /// One with new connections of its own, which also work on a path that loses large packets.
    pub fn for_probing(&self) -> Self {
        let manner = Manner { small_segments: true, ..Manner::USUAL };
        Self { source: self.source.clone(), pool: Arc::default(), manner }
    }

    /// One with new connections of its own, which cost next to nothing while they are idle. The
    /// price is that it takes a minute to notice a dead one, so its calls must notice silence.
    pub fn quiet(&self) -> Self {
        let manner = Manner { pings: Pings::RARE, ..Manner::PATIENT };
        Self { source: self.source.clone(), pool: Arc::default(), manner }
    }

    /// Has the next call to `target` make a new connection. Open calls go on.
    pub fn forget(&self, target: &Target) {
        lock(&self.pool).retain(|(known, _), _| known != target);
    }

    /// A client for a node that has only a token. It fetches the root that the token
    /// names from `address`, and then calls only managers under that root.
    pub async fn joining(address: &str, token: &JoinToken) -> Result<Self, WireError> {
        let target = Target::new(address, Expect::AnyManager);
        let dialer = |roots| Dialer::new(None, roots, None).map_err(|e| target.unreachable(e));
        let fetch = async {
            let (mut unverified, ()) =
                dial(&*dialer(Vec::new())?, &target, Manner::USUAL, |_| Ok(())).await?;
            let response = unverified.send_request(request::<Roots>(only::<Roots>(&())?)?).await;
            let body = response.map_err(|error| WireError::broken(&error))?.into_body();
            Receiver::<Vec<Payload>>::new(body, Access::Anyone.bytes_max(), None).one().await
        };
        let fetched = timeout(OPEN_TIMEOUT, fetch).await;
        let mut roots = fetched.map_err(|_| WireError::TimedOut(OPEN_TIMEOUT))??;
        roots.retain(|root| Fingerprint::of(root.as_bytes()) == token.root);
        if roots.is_empty() {
            return Err(WireError::WrongToken { address: target.address });
        }
        let source = Source::Joining(dialer(roots)?);
        Ok(Self { source, pool: Arc::default(), manner: Manner::PATIENT })
    }

    /// Makes the connection for such calls, so that their deadlines need not allow for it.
    pub async fn connect<C: Call>(&self, target: &Target) -> Result<Connected, WireError> {
        self.connection_within(target, C::LANE, self.manner.connect_timeout).await?;
        let pool = lock(&self.pool);
        let entry = pool.get(&(target.clone(), C::LANE));
        Ok(Connected(entry.map(|it| Arc::downgrade(&it.connection)).unwrap_or_default()))
    }

    /// As [`forget`](Self::forget), unless another connection has taken its place already.
    pub fn forget_only(&self, Connected(connection): &Connected) {
        lock(&self.pool).retain(|_, entry| Arc::as_ptr(&entry.connection) != connection.as_ptr());
    }

    /// One request and one reply, connecting included, `within` the given time.
    pub async fn call<C: Call>(
        &self,
        target: &Target,
        request: &C::Request,
        within: Duration,
    ) -> Result<C::Reply, WireError> {
        let started = Instant::now();
        let mut replies = self.start::<C>(target, only::<C>(request)?, within).await?;
        let reply = timeout(within.saturating_sub(started.elapsed()), async {
            let reply = replies.one().await?;
            // Reading on to the ending spares the stream a reset. The reply stands either way.
            let _ = replies.next().await;
            Ok(reply)
        });
        reply.await.map_err(|_| WireError::TimedOut(within))?
    }

    /// One request and a stream of replies. A refusal is the first thing received.
    pub async fn watch<C: Call>(
        &self,
        target: &Target,
        request: &C::Request,
    ) -> Result<Receiver<C::Reply>, WireError> {
        self.start::<C>(target, only::<C>(request)?, OPEN_TIMEOUT).await
    }

    /// A stream each way. A refusal is the first thing received. Dropping both ends the call.
    pub async fn open<C: Call>(
        &self,
        target: &Target,
    ) -> Result<(Sender<C::Request>, Receiver<C::Reply>), WireError> {
        let (frames, mut queue) = mpsc::channel(1);
        let requests = body(stream::poll_fn(move |context| queue.poll_recv(context)));
        let replies = self.start::<C>(target, requests, OPEN_TIMEOUT).await?;
        Ok((Sender::new(frames, C::ACCESS.bytes_max()), replies))
    }

    async fn start<C: Call>(
        &self,
        target: &Target,
        requests: Body,
        within: Duration,
    ) -> Result<Receiver<C::Reply>, WireError> {
        let deadline = Instant::now() + within.min(Duration::from_secs(u32::MAX.into()));
        let mut request = request::<C>(requests)?;
        // A pooled connection may close just as it is used.
        for _ in 0..2 {
            let patience = within.min(self.manner.connect_timeout);
            let connecting = self.connection_within(target, C::LANE, patience);
            let mut sender =
                timeout_at(deadline, connecting).await.map_err(|_| target.silent(patience))??;
            let response = timeout_at(deadline, sender.try_send_request(request)).await;
            match response.map_err(|_| WireError::TimedOut(within))? {
                Ok(reply) => {
                    return Ok(Receiver::new(reply.into_body(), C::ACCESS.bytes_max(), None));
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) => request = unsent,
                    None => return Err(WireError::broken(&error.into_error())),
                },
            }
        }
        Err(target.unreachable("it closes the connection"))
    }

    async fn connection_within(
        &self,
        target: &Target,
        lane: Lane,
        patience: Duration,
    ) -> Result<http2::SendRequest<Body>, WireError> {
        timeout(patience, self.connection(target, lane))
            .await
            .map_err(|_| target.silent(patience))?
    }

    async fn connection(
        &self,
        target: &Target,
        lane: Lane,
    ) -> Result<http2::SendRequest<Body>, WireError> {
        let slot = {
            let mut pool = lock(&self.pool);
            let used = Instant::now();
            let entry = pool.entry((target.clone(), lane)).or_insert_with_key(|key| {
                let (_listed, unlisted) = oneshot::channel();
                tokio::spawn(expire(Arc::downgrade(&self.pool), key.clone(), unlisted));
                Entry { used, connection: Arc::default(), _listed }
            });
            entry.used = used;
            entry.connection.clone()
        };
        let mut slot = slot.lock().await;
        let (dialer, joining) = match &self.source {
            Source::Node(tls) => (tls.current().dialer.clone(), false),
            Source::Joining(dialer) => (dialer.clone(), true),
        };
        // A connection that leaves the pool closes once its calls have ended.
        slot.take_if(|open| {
            open.sender.is_closed()
                || !Arc::ptr_eq(&open.dialer, &dialer)
                || open.peer_expires < now()
        });
        if let Some(open) = &*slot {
            return Ok(open.sender.clone());
        }
        let dialling = dial(&dialer, target, self.manner, |chain| {
            let address = target.address.clone();
            let peer = match dialer.verify(chain, now()) {
                Ok(peer) => peer,
                Err(cause) => return Err(WireError::Untrusted { address, cause }),
            };
            let found = peer.subject.node;
            match target.expect {
                Expect::Node(expected) | Expect::Manager(expected) if expected != found => {
                    Err(WireError::WrongNode { address, found, expected })
                }
                Expect::Node(_) if !joining => Ok(peer.expires),
                _ if peer.subject.role == Role::Manager => Ok(peer.expires),
                _ => Err(WireError::NotManager { address }),
            }
        });
        let (sender, peer_expires) = crowd::from_home(Box::pin(dialling)).await?;
        *slot = Some(Connection { sender: sender.clone(), dialer, peer_expires });
        Ok(sender)
    }
}

fn lock(pool: &Pool) -> MutexGuard<'_, HashMap<(Target, Lane), Entry>> {
    pool.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes an entry out of the pool once it is idle, since its pings cost both ends.
async fn expire(pool: Weak<Pool>, key: (Target, Lane), mut unlisted: oneshot::Receiver<()>) {
    while timeout(IDLE_MAX, &mut unlisted).await.is_err()
        && let Some(pool) = pool.upgrade()
    {
        let mut pool = lock(&pool);
        if pool.get(&key).is_some_and(|entry| entry.used.elapsed() >= IDLE_MAX) {
            pool.remove(&key);
        }
    }
}

fn only<C: Call>(request: &C::Request) -> Result<Body, WireError> {
    Ok(body(stream::iter([message(request, C::ACCESS.bytes_max())?, Ending::Complete.frame()])))
}

fn request<C: Call>(body: Body) -> Result<Request<Body>, WireError> {
    let request = Request::post(format!("https://muster/{}", C::NAME));
    request
        .header(VERSION_HEADER, VERSION)
        .body(body)
        .map_err(|e| WireError::Unsendable(e.to_string()))
}

/// Connects, and speaks HTTP/2 only if `judge` accepts the peer's chain.
async fn dial<T>(
    dialer: &Dialer,
    target: &Target,
    Manner { small_segments, pings, .. }: Manner,
    judge: impl FnOnce(&[Payload]) -> Result<T, WireError>,
) -> Result<(http2::SendRequest<Body>, T), WireError> {
    let reach = async {
        match small_segments {
            true => connect_small(&target.address).await,
            false => TcpStream::connect(&target.address).await,
        }
    };
    let reached =
        timeout(CONNECT_TIMEOUT, reach).await.map_err(|_| target.silent(CONNECT_TIMEOUT))?;
    let secure = async {
        let tcp = reached?;
        tcp.set_nodelay(true)?;
        let connector = TlsConnector::from(dialer.config.clone());
        let name = tcp.peer_addr()?.ip().into();
        connector.with_alpn(vec![pings.protocol.into()]).connect(name, tcp).await
    };
    let stream = secure.await.map_err(|error| target.unreachable(error))?;
    let verdict = judge(&tls::peer_chain(stream.get_ref().1))?;
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(pings.interval)
        .keep_alive_timeout(pings.timeout)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(tls::STREAM_WINDOW_BYTES)
        .initial_connection_window_size(tls::CONNECTION_WINDOW_BYTES)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(|error| target.unreachable(error))?;
    // Its calls report how it ends.
    tokio::spawn(connection);
    Ok((sender, verdict))
}

/// The size is announced to the peer, so it holds in both directions.
async fn connect_small(address: &str) -> io::Result<TcpStream> {
    let address = lookup_host(address).await?.next().ok_or(io::ErrorKind::NotFound)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    nix::sys::socket::setsockopt(&socket, TcpMaxSeg, &SMALL_SEGMENT_BYTES)?;
    socket.connect(address).await
}

#[cfg(test)]
mod tests {
    use muster_model::id::ClusterId;
    use muster_pki::{Credentials, Subject, new_root, new_trust};

    use super::*;
    use crate::{Refusal, Server};

    #[tokio::test]
    async fn a_newer_protocol_is_refused_with_both_versions() {
        let (cluster, node) = (ClusterId::from_bits(1), NodeId::from_bits(1));
        let subject = Subject { cluster, node, role: Role::Manager };
        let trust = new_trust(new_root(now()).unwrap());
        let tls = Tls::new(&Credentials::self_issued(&trust, subject, now()).unwrap()).unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = Target::new(listener.local_addr().unwrap(), Expect::Node(node));
        tokio::spawn(Server::new(tls.clone()).serve(listener));

        let mut newer = request::<Roots>(only::<Roots>(&()).unwrap()).unwrap();
        newer.headers_mut().insert(VERSION_HEADER, (VERSION + 1).into());
        let mut connection = Client::new(tls).connection(&target, Lane::Control).await.unwrap();
        let body = connection.send_request(newer).await.unwrap().into_body();
        let refusal = Refusal::VersionTooNew { asked: VERSION + 1, known: VERSION };
        assert_eq!(
            Receiver::<()>::new(body, 1024, None).one().await,
            Err(WireError::Refused(refusal))
        );
    }
}
