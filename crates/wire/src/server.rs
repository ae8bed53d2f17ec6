//! Routes calls to handlers, and decides who may make them.
//!
//! Invariant: a handler that is given a [`Peer`] runs only for a caller whose chain,
//! cluster, time and role were checked for this very call, and who was admitted.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use hyper::{Request, body::Incoming};
use muster_model::{content::Payload, node::Role, time::Timestamp};
use muster_pki::Certified;
use tokio::sync::{mpsc, oneshot, watch};

use crate::{
    Access, Call, Peer, Receiver, Refusal, Sender, Tls, WireError,
    call::{VERSION, VERSION_HEADER},
    stream::{Body, Ending, body},
    tls::{Dialer, now},
};

/// How long the one request of a unary call may take to arrive.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// The roots that a node trusts. Every server answers it.
pub(crate) struct Roots;

impl Call for Roots {
    const NAME: &'static str = "wire.roots";
    const ACCESS: Access = Access::Anyone;
    type Request = ();
    type Reply = Vec<Payload>;
}

type Admission = Arc<dyn Fn(&Peer, Access) -> Result<(), Refusal> + Send + Sync>;
type Run = dyn Fn(Exchange) -> BoxFuture<'static, Result<(), WireError>> + Send + Sync;

struct Handler {
    access: Access,
    run: Box<Run>,
}

/// One call, before it has types.
struct Exchange {
    address: SocketAddr,
    peer: Option<Peer>,
    requests: Incoming,
    replies: mpsc::Sender<Bytes>,
    call: watch::Receiver<()>,
}

impl Exchange {
    fn typed<C: Call>(self) -> (Receiver<C::Request>, Sender<C::Reply>) {
        let bytes_max = C::ACCESS.bytes_max();
        let requests = Receiver::new(self.requests, bytes_max, Some(self.call));
        (requests, Sender::new(self.replies, bytes_max))
    }
}

/// Open calls check themselves again whenever this changes.
#[derive(Default)]
struct Table {
    handlers: HashMap<&'static str, Arc<Handler>>,
    admission: Option<Admission>,
}

/// Cheap to clone. A handler's future is dropped when its caller leaves or is cut off.
#[derive(Clone)]
pub struct Server {
    pub(crate) tls: Tls,
    table: Arc<watch::Sender<Table>>,
    _roots: Option<Arc<Route>>,
}

/// Keeps a handler in its server. Dropping it removes the handler and ends its calls.
#[must_use = "the handler is removed when this is dropped"]
pub struct Route {
    table: Arc<watch::Sender<Table>>,
    name: &'static str,
    handler: Weak<Handler>,
}

impl Drop for Route {
    fn drop(&mut self) {
        // Dropped outside the lock, since a handler may own other routes.
        let mut removed = None;
        self.table.send_modify(|table| {
            if table.serves(self.name, &self.handler) {
                removed = table.handlers.remove(self.name);
            }
        });
    }
}

impl Table {
    fn serves(&self, name: &str, handler: &Weak<Handler>) -> bool {
        self.handlers.get(name).is_some_and(|found| Arc::as_ptr(found) == handler.as_ptr())
    }
}

impl Server {
    pub fn new(tls: Tls) -> Self {
        let mut server = Self { tls: tls.clone(), table: Arc::default(), _roots: None };
        let roots = move |_, ()| std::future::ready(tls.current().dialer.roots.clone());
        server._roots = Some(Arc::new(server.handle_open::<Roots, _>(roots)));
        server
    }

    /// Answers a unary call from nodes or managers, in place of any earlier handler.
    pub fn handle<C: Call, F>(
        &self,
        handler: impl Fn(Peer, C::Request) -> F + Send + Sync + 'static,
    ) -> Route
    where
        F: Future<Output = C::Reply> + Send + 'static,
    {
        let handler = Arc::new(handler);
        self.stream::<C, _>(move |peer, requests, replies| {
            let handler = handler.clone();
            unary::<C, _>(requests, replies, move |request| handler(peer, request))
        })
    }

    /// Answers a unary call that anyone may make. Only the caller's address is known.
    pub fn handle_open<C: Call, F>(
        &self,
        handler: impl Fn(SocketAddr, C::Request) -> F + Send + Sync + 'static,
    ) -> Route
    where
        F: Future<Output = C::Reply> + Send + 'static,
    {
        let handler = Arc::new(handler);
        self.route::<C>(Box::new(move |exchange| {
            let (handler, address) = (handler.clone(), exchange.address);
            let (requests, replies) = exchange.typed::<C>();
            unary::<C, _>(requests, replies, move |request| handler(address, request)).boxed()
        }))
    }

    /// Answers a call that streams either way or both. It ends when the handler returns.
    pub fn stream<C: Call, F>(
        &self,
        handler: impl Fn(Peer, Receiver<C::Request>, Sender<C::Reply>) -> F + Send + Sync + 'static,
    ) -> Route
    where
        F: Future<Output = Result<(), WireError>> + Send + 'static,
    {
        const { assert!(!matches!(C::ACCESS, Access::Anyone), "use handle_open for this call") };
        self.route::<C>(Box::new(move |exchange| {
            let Some(peer) = exchange.peer else {
                return std::future::ready(Err(WireError::Refused(Refusal::NoCertificate))).boxed();
            };
            let (requests, replies) = exchange.typed::<C>();
            handler(peer, requests, replies).boxed()
        }))
    }

    /// Sets who is let in, of those with a good certificate; until then all are. It is
    /// asked on every call, with the access that the call needs, and must not block.
    pub fn admit(
        &self,
        admission: impl Fn(&Peer, Access) -> Result<(), Refusal> + Send + Sync + 'static,
    ) {
        let mut other: Option<Admission> = Some(Arc::new(admission));
        self.table.send_modify(|table| std::mem::swap(&mut table.admission, &mut other));
    }

    /// Cuts off every open call whose caller is no longer admitted, or whose root is no
    /// longer trusted. A certificate that has merely expired since does not end a call.
    pub fn recheck(&self) {
        self.table.send_modify(|_| ());
    }

    fn route<C: Call>(&self, run: Box<Run>) -> Route {
        let handler = Arc::new(Handler { access: C::ACCESS, run });
        let route =
            Route { table: self.table.clone(), name: C::NAME, handler: Arc::downgrade(&handler) };
        let mut replaced = None;
        self.table.send_modify(|table| replaced = table.handlers.insert(C::NAME, handler));
        route
    }

    pub(crate) fn answer(&self, caller: &Arc<Caller>, request: Request<Incoming>) -> Body {
        self.begin(caller, request).unwrap_or_else(|refusal| {
            tracing::debug!(address = %caller.address, ?refusal, "refused a call");
            body(stream::iter([Ending::Refused(refusal).frame()]))
        })
    }

    fn begin(&self, caller: &Arc<Caller>, request: Request<Incoming>) -> Result<Body, Refusal> {
        let asked = request.headers().get(VERSION_HEADER);
        let asked = asked.and_then(|value| value.to_str().ok()?.parse().ok());
        if let Some(asked) = asked.filter(|asked| *asked > VERSION) {
            return Err(Refusal::VersionTooNew { asked, known: VERSION });
        }
        // Subscribed before the check, so that no change after it is missed.
        let mut changes = self.table.subscribe();
        let name = request.uri().path().trim_start_matches('/').to_owned();
        let handler = changes.borrow().handlers.get(&*name).cloned();
        let handler = handler.ok_or_else(|| Refusal::UnknownCall(name.clone()))?;
        let (access, began) = (handler.access, now());
        let peer = self.check(caller, access, began)?;

        let (replies, mut queue) = mpsc::channel(1);
        let (end, ending) = oneshot::channel();
        let (open, call) = watch::channel(());
        let (address, requests) = (caller.address, request.into_body());
        let exchange = Exchange { address, peer, requests, replies: replies.clone(), call };
        let (server, caller) = (self.clone(), caller.clone());
        tokio::spawn(async move {
            let _open = open;
            let (work, serving) = ((handler.run)(exchange), Arc::downgrade(&handler));
            drop(handler);
            let cut_off = async {
                while changes.changed().await.is_ok() && changes.borrow().serves(&name, &serving) {
                    if let Err(refusal) = server.check(&caller, access, began) {
                        return refusal;
                    }
                }
                Refusal::UnknownCall(name)
            };
            let _ = end.send(tokio::select! {
                biased;
                refusal = cut_off => Ending::CutOff(refusal),
                () = replies.closed() => return,
                outcome = work => match outcome {
                    Ok(()) => Ending::Complete,
                    Err(WireError::Failed(cause)) => Ending::Failed(cause),
                    Err(error) => Ending::Failed(error.to_string()),
                },
            });
        });

        // The queue closes with the call, even if the handler has passed its sender on.
        let ending = ending.map(|ending| ending.map(|e| e.frame()).unwrap_or_default()).shared();
        let mut ended = ending.clone().fuse();
        let queued = stream::poll_fn(move |context| {
            if ended.poll_unpin(context).is_ready() {
                queue.close();
            }
            queue.poll_recv(context)
        });
        Ok(body(queued.chain(stream::once(ending))))
    }

    fn check(
        &self,
        caller: &Caller,
        access: Access,
        at: Timestamp,
    ) -> Result<Option<Peer>, Refusal> {
        if access == Access::Anyone {
            return Ok(None);
        }
        let certified @ Certified { subject, key, .. } = caller.certified(&self.tls, at)?;
        let (issued, address) = (certified.issued(), caller.address);
        let peer = Peer { node: subject.node, role: subject.role, key, issued, address };
        let admission = self.table.borrow().admission.clone();
        admission.map_or(Ok(()), |admission| admission(&peer, access))?;
        if access == Access::Managers && peer.role != Role::Manager {
            return Err(Refusal::WrongRole);
        }
        Ok(Some(peer))
    }
}

async fn unary<C: Call, F: Future<Output = C::Reply>>(
    mut requests: Receiver<C::Request>,
    replies: Sender<C::Reply>,
    handler: impl FnOnce(C::Request) -> F,
) -> Result<(), WireError> {
    let request = tokio::time::timeout(REQUEST_TIMEOUT, requests.one()).await;
    let request = request.map_err(|_| WireError::TimedOut(REQUEST_TIMEOUT))??;
    replies.send(&handler(request).await).await
}

/// The other end of a connection.
pub(crate) struct Caller {
    address: SocketAddr,
    chain: Vec<Payload>,
    /// The chain's signatures are checked again only when the roots change.
    verified: Mutex<Option<(Arc<Dialer>, Certified)>>,
}

impl Caller {
    pub(crate) fn new(address: SocketAddr, chain: Vec<Payload>) -> Arc<Self> {
        Arc::new(Self { address, chain, verified: Mutex::default() })
    }

    pub(crate) fn certified(&self, tls: &Tls, at: Timestamp) -> Result<Certified, Refusal> {
        if self.chain.is_empty() {
            return Err(Refusal::NoCertificate);
        }
        let judge = tls.current().dialer.clone();
        let mut verified = self.verified.lock().unwrap_or_else(PoisonError::into_inner);
        let certified = match &*verified {
            Some((by, certified)) if Arc::ptr_eq(by, &judge) => *certified,
            _ => judge.verify(&self.chain, at).map_err(Refusal::Certificate)?,
        };
        *verified = Some((judge, certified));
        certified.check_time(at).map_err(Refusal::Certificate)?;
        Ok(certified)
    }
}
