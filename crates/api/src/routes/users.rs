//! Users, and the audit log.
//!
//! Invariant: a token leaves in one answer, and only its digest goes to the leader.

use axum::{Json, extract::State, response::Response};
use muster_model::{
    access::{User, UserRole, UserSpec},
    command::Command,
    content::Payload,
    trust::Fingerprint,
};
use muster_pki::{Certified, UserToken};
use rustls::{
    pki_types::{CertificateDer, pem::PemObject},
    server::ParsedCertificate,
};

use super::{Answer, Backend, Looking, execute, now, parse};
use crate::{
    Caller,
    extract::{Document, Name, Query},
    lookup::not_found,
    openapi::Route,
    respond::listing,
    translate::same,
    view::{self, Error, ErrorCode},
};

pub fn routes() -> Vec<Route<Backend>> {
    vec![
        Route::get("/whoami", whoami).about("The caller").gives::<view::User>(),
        Route::get("/users", list).about("List users").may_be_stale().gives_all::<view::User>(),
        Route::post("/users", add)
            .about("Add a user, and give its token this once")
            .takes::<view::NewUser>()
            .gives::<view::AddedUser>(),
        Route::delete("/users/{name}", remove)
            .about("Remove users, named with commas between them, and end what they have open")
            .gives::<view::Outcome>(),
        Route::get("/audit", audit)
            .about("Who changed what, oldest first")
            .query::<view::AuditFilter>()
            .may_be_stale()
            .gives_all::<view::AuditEntry>(),
    ]
}

async fn whoami(State(node): State<Backend>) -> Json<view::User> {
    let (role, stacks) = (view::UserRole::Admin, Vec::new());
    Json(match &node.caller {
        Caller::User(user) => shown(user),
        _ => view::User { name: "socket".into(), role, stacks, certificate: None, created: None },
    })
}

async fn list(looking: Looking) -> Result<Response, Error> {
    let state = looking.state().await?;
    let rows = state.users().len();
    listing(rows, move || {
        let mut users: Vec<_> = state.users().map(|user| shown(user)).collect();
        users.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(users)
    })
    .await
}

async fn add(
    State(node): State<Backend>,
    Document(new): Document<view::NewUser>,
) -> Answer<view::AddedUser> {
    let state = node.read().await?;
    let unfounded = || ErrorCode::Unavailable.because("the cluster is still being founded");
    let token = UserToken::generate(state.trust().ok_or_else(unfounded)?);
    let spec = UserSpec {
        name: parse(&new.name)?,
        role: match new.role {
            view::UserRole::Viewer => UserRole::Viewer,
            view::UserRole::Deployer => UserRole::Deployer,
            view::UserRole::Admin => UserRole::Admin,
        },
        stacks: new.stacks.iter().map(|name| parse(name)).collect::<Result<_, _>>()?,
        token: token.digest(),
        certificate: new.certificate.as_deref().map(fingerprint).transpose()?,
    };
    let outcome = node.manager()?.execute(Command::AddUser(Box::new(spec.clone()))).await?;
    let user = view::User { created: outcome.at.or_else(|| Some(now())), ..described(&spec) };
    Ok(Json(view::AddedUser { user, token: token.to_text() }))
}

fn fingerprint(pem: &str) -> Result<Fingerprint, Error> {
    let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok();
    let der = der.filter(|der| ParsedCertificate::try_from(der).is_ok());
    let der = der.ok_or_else(|| ErrorCode::Invalid.because("the certificate is not one in PEM"))?;
    if Certified::read(&[Payload::from(der.to_vec())]).is_ok() {
        return Err(ErrorCode::Invalid.because("that is a node's certificate, and not a user's"));
    }
    Ok(Fingerprint::of(&der))
}

async fn remove(State(node): State<Backend>, names: Name) -> Answer<view::Outcome> {
    let state = node.read().await?;
    let find = |name: &str| match state.user_named(name) {
        Some(user) => Ok(user.spec.name.clone()),
        None => Err(not_found("user", name, state.users().map(|it| it.spec.name.as_str()))),
    };
    execute(&node, Command::RemoveUsers(names.each(find)?)).await
}

async fn audit(
    looking: Looking,
    Query(filter): Query<view::AuditFilter>,
) -> Result<Response, Error> {
    let state = looking.state().await?;
    let rows = state.audit().count();
    listing(rows, move || {
        let newest = state.audit().rev().take_while(|it| Some(it.number) > filter.after);
        let entries = newest.map(|entry| view::AuditEntry {
            number: entry.number,
            time: entry.at,
            user: entry.actor.to_string(),
            action: entry.action.clone(),
            effects: entry.effects.clone(),
        });
        let is_wanted = |it: &view::AuditEntry| {
            filter.user.as_ref().is_none_or(|user| user.eq_ignore_ascii_case(&it.user))
        };
        let mut entries: Vec<_> =
            entries.filter(is_wanted).take(filter.tail.unwrap_or(usize::MAX)).collect();
        entries.reverse();
        Ok(entries)
    })
    .await
}

fn shown(user: &User) -> view::User {
    view::User { created: Some(user.created), ..described(&user.spec) }
}

fn described(spec: &UserSpec) -> view::User {
    view::User {
        name: spec.name.to_string(),
        role: same!(spec.role, UserRole => UserRole { Viewer, Deployer, Admin }),
        stacks: spec.stacks.iter().map(ToString::to_string).collect(),
        certificate: spec.certificate.map(|it| it.to_string()),
        created: None,
    }
}
