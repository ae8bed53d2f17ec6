//! Finds out who a request is from, and lets it through to the routes or turns it away.
//!
//! Invariant: a user is looked up in a state that a quorum has confirmed since the request
//! came. Only a request that merely looks can do without, when there is no quorum.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{self, Request},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use muster_manager::Manager;
use muster_model::{access::User, id::UserId, state::State, trust::Fingerprint};
use muster_pki::UserToken;
use serde_json::json;

use super::{
    Caller, Rule,
    line::Peer,
    revocation::{Tenure, no_quorum},
    rules::{self, FLEET_PREFIXES},
};
use crate::{
    Backend, Node, PREFIX,
    respond::LINES_MEDIA,
    routes,
    view::{Error, ErrorCode},
};

/// Users whose routes stay built. One who drops out loses only a `docker exec` that is half begun.
const ROUTERS_MAX: usize = 64;

/// After this, a request that only looks does not wait for a leader to be found.
const LEADER_PATIENCE: Duration = Duration::from_secs(1);

/// The way into every API, for those who are not on the node's socket.
#[derive(Clone)]
pub struct Gate(Arc<Inner>);

struct Inner {
    node: Node,
    backend: Backend,
    others: Box<dyn Fn(&Node) -> Router + Send + Sync>,
    open: OnceLock<Router>,
    /// The most recently used first.
    routers: Mutex<VecDeque<(UserId, Router)>>,
}

enum Proof {
    Token(Fingerprint),
    Certificate(Fingerprint),
}

impl Gate {
    /// `others` builds the APIs other than the native one, for the node's caller.
    pub fn new(node: Node, others: impl Fn(&Node) -> Router + Send + Sync + 'static) -> Self {
        let node = Node { caller: Caller::Nobody, ..node };
        let (backend, others) = (Backend::of(&node), Box::new(others));
        Self(Arc::new(Inner {
            node,
            backend,
            others,
            open: OnceLock::new(),
            routers: Mutex::default(),
        }))
    }

    /// As if `request` had come from afar with this token.
    pub async fn call(&self, token: &str, request: Request) -> Response {
        self.pass(by_token(token), request, None).await
    }

    pub(super) async fn admit(&self, request: Request, peer: &Peer) -> Response {
        self.pass(proof(request.headers(), peer.certificate), request, Some(peer)).await
    }

    pub(super) fn backend(&self) -> &Backend {
        &self.0.backend
    }

    async fn pass(
        &self,
        proof: Result<Proof, Error>,
        request: Request,
        peer: Option<&Peer>,
    ) -> Response {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let (rule, _) = rules::find(&method, &path);
        if rule == Rule::Anyone {
            let open = self.0.open.get_or_init(|| self.build(Caller::Nobody));
            return route(open.clone(), request).await;
        }
        let (manager, user) = match async { self.identify(proof?, rule).await }.await {
            Ok(found) => found,
            Err(error) => {
                let from = peer.map(|peer| peer.address);
                tracing::debug!(?from, "turned away {method} {path:?}: {error}");
                return refuse(&path, error);
            }
        };
        let name = &user.spec.name;
        if let Some(need) = rule.refuses(&user.spec) {
            let limit = if user.spec.is_limited() { " of some stacks" } else { "" };
            let role = user.spec.role;
            let cause = format!("{name} is a {role}{limit}, and {method} {path} takes {need}");
            tracing::debug!("{cause:?}");
            return refuse(&path, ErrorCode::Forbidden.because(cause));
        }
        let tenure = Tenure::new(manager, user.id, !rule.only_looks());
        let response = route(self.router(&user), request.map(|body| tenure.bound(body))).await;
        if let Some(cause) = tenure.ending() {
            return refuse(&path, cause);
        }
        if let Some(peer) = peer.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            peer.cut_after(tenure.clone().end());
        }
        let media = response.headers().get(header::CONTENT_TYPE);
        match path.starts_with(PREFIX) && media.is_some_and(|it| it == LINES_MEDIA) {
            true => response.map(|body| tenure.bound_lines(body)),
            false => response.map(|body| tenure.bound(body)),
        }
    }

    async fn identify(&self, proof: Proof, rule: Rule) -> Result<(Manager, Arc<User>), Error> {
        // Its own words are for those who are known.
        let manager = self.0.backend.manager().map_err(|Error { code, .. }| {
            code.because("only a manager that runs and is unlocked knows the users; ask another")
        })?;
        let state = confirmed(&manager, rule).await?;
        let (found, shown) = match proof {
            Proof::Token(it) => (state.users().find(|user| user.spec.token == it), "token"),
            Proof::Certificate(it) => {
                (state.users().find(|user| user.spec.certificate == Some(it)), "certificate")
            }
        };
        let user = found.cloned().ok_or_else(|| {
            unknown(format!("no user of this cluster has that {shown}; it may have been revoked"))
        })?;
        Ok((manager, user))
    }

    fn router(&self, user: &Arc<User>) -> Router {
        let mut routers = self.0.routers.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = routers.iter().position(|(id, _)| *id == user.id);
        let router = match kept.and_then(|at| routers.remove(at)) {
            Some((_, router)) => router,
            None => self.build(Caller::User(user.clone())),
        };
        routers.push_front((user.id, router.clone()));
        routers.truncate(ROUTERS_MAX);
        router
    }

    fn build(&self, caller: Caller) -> Router {
        let node = Node { caller, ..self.0.node.clone() };
        routes::all(&node, (self.0.others)(&node))
    }
}

pub(super) async fn route(router: Router, request: Request) -> Response {
    let Ok(response) = TowerToHyperService::new(router).call(request).await;
    response
}

async fn confirmed(manager: &Manager, rule: Rule) -> Result<State, Error> {
    let leaderless = async {
        tokio::time::sleep(LEADER_PATIENCE).await;
        while manager.leader().is_some() {
            tokio::time::sleep(LEADER_PATIENCE / 10).await;
        }
    };
    let read = tokio::select! {
        read = manager.read() => read.ok(),
        () = leaderless, if rule.only_looks() => None,
    };
    let known = || Some(manager.watch().borrow().clone()).filter(|it| it.cluster().is_some());
    read.or_else(|| known().filter(|_| rule.only_looks())).ok_or_else(no_quorum)
}

fn proof(headers: &HeaderMap, certificate: Option<Fingerprint>) -> Result<Proof, Error> {
    if let Some(value) = headers.get(header::AUTHORIZATION) {
        return match value.to_str().ok().and_then(|text| text.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => by_token(token),
            _ => Err(unknown("the Authorization header must be `Bearer TOKEN`")),
        };
    }
    let certificate = certificate.ok_or_else(|| {
        unknown(
            "give a user's token, from MUSTER_TOKEN or as a bearer token, or a client certificate",
        )
    })?;
    // A browser would show its certificate for any page that asked it to.
    if headers.contains_key(header::ORIGIN) || headers.contains_key("sec-fetch-site") {
        return Err(unknown("a browser cannot use a client certificate; log in with a token"));
    }
    Ok(Proof::Certificate(certificate))
}

fn by_token(text: &str) -> Result<Proof, Error> {
    Ok(Proof::Token(text.parse::<UserToken>().map_err(unknown)?.digest()))
}

fn unknown(cause: impl ToString) -> Error {
    ErrorCode::Unauthenticated.because(cause)
}

/// In the shape that the path's API has for an error.
pub fn refuse(path: &str, error: Error) -> Response {
    let message = error.message.clone();
    let mut response = error.into_response();
    let status = response.status();
    if FLEET_PREFIXES.iter().any(|prefix| path.starts_with(prefix)) {
        let body = json!({"error": {"code": status.as_u16(), "message": message}});
        response = (status, Json(body)).into_response();
    } else if !path.starts_with("/api/") {
        response = (status, Json(json!({"message": message}))).into_response();
    }
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// Enters a [`Rule::Deed`] in the audit log before it is done, whoever asks.
pub async fn note_deeds(
    extract::State(node): extract::State<Arc<Backend>>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path().to_owned();
    if let (Rule::Deed(words), name) = rules::find(request.method(), &path)
        && let Ok(member) = node.member()
    {
        let name = name.map(|name| format!(" {name}")).unwrap_or_default();
        let deed = format!("{words}{name} on node {}", member.description.name);
        if let Err(error) = node.note(deed).await {
            return refuse(&path, error);
        }
    }
    next.run(request).await
}
