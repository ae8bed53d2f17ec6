//! The keys that may sign pods, the deploy policy and the check of artifacts.
//!
//! Invariant: of a file that is sent, only public keys reach the leader.

use axum::{Json, extract::State};
use muster_model::{
    command::Command,
    signers::{DeployPolicy, KeyId, Signers, SignersChange, TrustedKey},
};
use muster_trust::{KeyFacts, Keyring, Standing};

use super::{Answer, Backend, Looking, execute, now, parse};
use crate::{
    archive::blocking,
    extract::{Document, Name},
    openapi::Route,
    view::{self, Error, ErrorCode, KeyKind, KeyStatus, Outcome},
};

/// What gpg calls a key's long id: the end of its fingerprint.
const LONG_ID_DIGITS: usize = 16;

pub fn routes() -> Vec<Route<Backend>> {
    vec![
        Route::get("/trust", rules)
            .about("The deploy policy, and the check of artifacts")
            .may_be_stale()
            .gives::<view::TrustRules>(),
        Route::get("/trust/keys", list)
            .about("List the keys that may sign pods")
            .may_be_stale()
            .gives_all::<view::TrustedKey>(),
        Route::post("/trust/keys", add)
            .about("Trust public keys, or bring them up to date")
            .takes::<view::NewKeys>()
            .gives::<view::AddedKeys>(),
        Route::delete("/trust/keys/{name}", remove)
            .about("Stop trusting a key; no pod is stopped")
            .gives::<Outcome>(),
        Route::post("/trust/policy", set_policy)
            .about("Replace the deploy policy")
            .takes::<view::DeployPolicy>()
            .gives::<Outcome>(),
        Route::delete("/trust/policy", remove_policy)
            .about("Let each trusted key deploy any pod")
            .gives::<Outcome>(),
        Route::post("/trust/artifacts", set_artifact_check)
            .about("Set which signature artifacts need")
            .takes::<view::ArtifactCheckChange>()
            .gives::<Outcome>(),
    ]
}

async fn rules(looking: Looking) -> Answer<view::TrustRules> {
    let state = looking.state().await?;
    let Signers { policy, artifact_check, .. } = &*state.settings().signers;
    let (policy, artifact_check) = (policy.clone().map(Into::into), (*artifact_check).into());
    Ok(Json(view::TrustRules { policy, artifact_check }))
}

async fn list(looking: Looking) -> Answer<Vec<view::TrustedKey>> {
    let signers = looking.state().await?.settings().signers.clone();
    blocking(move || Ok(Json(signers.keys.values().filter_map(row).collect()))).await
}

async fn add(
    State(node): State<Backend>,
    Document(view::NewKeys { data, owner }): Document<view::NewKeys>,
) -> Answer<view::AddedKeys> {
    let invalid =
        |cause| ErrorCode::Invalid.because(format!("the file cannot be trusted: {cause}"));
    let mut keys =
        blocking(move || Keyring::read(data.as_bytes()).map_err(invalid)).await?.into_keys();
    for key in keys.values_mut().filter(|_| owner.is_some()) {
        match key {
            TrustedKey::Minisign { owner: unknown, .. } => {
                *unknown = owner.as_deref().map(address).transpose()?
            }
            TrustedKey::Openpgp(_) => {
                return Err(ErrorCode::Invalid.because("an OpenPGP key names its own owner"));
            }
        }
    }
    let command = Command::Signers(SignersChange::AddKeys(keys.values().cloned().collect()));
    let warnings = node.manager()?.execute(command).await?.warnings;
    let signers = node.read().await?.settings().signers.clone();
    let rows = move || Ok(keys.keys().filter_map(|id| row(signers.keys.get(id)?)).collect());
    Ok(Json(view::AddedKeys { keys: blocking(rows).await?, warnings }))
}

async fn remove(State(node): State<Backend>, Name(name): Name) -> Answer<Outcome> {
    let key = find(&node.read().await?.settings().signers, &name)?;
    execute(&node, Command::Signers(SignersChange::RemoveKey(key))).await
}

async fn set_policy(
    State(node): State<Backend>,
    Document(view::DeployPolicy { groups, apps, pods }): Document<view::DeployPolicy>,
) -> Answer<Outcome> {
    let policy = Some(DeployPolicy { groups, apps, pods });
    execute(&node, Command::Signers(SignersChange::Policy(policy))).await
}

async fn remove_policy(State(node): State<Backend>) -> Answer<Outcome> {
    execute(&node, Command::Signers(SignersChange::Policy(None))).await
}

async fn set_artifact_check(
    State(node): State<Backend>,
    Document(change): Document<view::ArtifactCheckChange>,
) -> Answer<Outcome> {
    let check = parse(&change.artifact_check.to_string())?;
    execute(&node, Command::Signers(SignersChange::ArtifactCheck(check))).await
}

/// By the start of its id, or as gpg and minisign show it.
fn find(signers: &Signers, typed: &str) -> Result<KeyId, Error> {
    let text = typed.trim_start_matches("0x").replace(' ', "").to_ascii_uppercase();
    let fits = |id: &&KeyId| {
        (!text.is_empty() && id.0.starts_with(&text))
            || id.0.trim_start_matches('0') == text
            || (text.len() == LONG_ID_DIGITS && id.0.ends_with(&text))
    };
    match signers.keys.keys().filter(fits).collect::<Vec<_>>()[..] {
        [id] => Ok(id.clone()),
        [] => Err(ErrorCode::NotFound
            .because(format!("no trusted key has the id {typed:?}; `muster trust ls` lists them"))),
        _ => Err(ErrorCode::Ambiguous
            .because(format!("{typed:?} starts the id of more than one key; give more of it"))),
    }
}

fn address(text: &str) -> Result<String, Error> {
    let is_plain =
        text.contains('@') && !text.contains(|c: char| c.is_whitespace() || c.is_control());
    is_plain.then(|| text.to_owned()).ok_or_else(|| {
        ErrorCode::Invalid.because(format!("the owner must be an email address, not {text:?}"))
    })
}

/// Blocks: judging a key takes a few signatures' checks, and there may be hundreds of keys.
fn row(key: &TrustedKey) -> Option<view::TrustedKey> {
    let KeyFacts { signer, standing, expires } = KeyFacts::of(key, now()).ok()?;
    Some(view::TrustedKey {
        id: signer.key.0,
        kind: match key {
            TrustedKey::Openpgp(_) => KeyKind::Openpgp,
            TrustedKey::Minisign { .. } => KeyKind::Minisign,
        },
        addresses: signer.addresses.into_iter().collect(),
        status: match standing {
            Standing::Valid => KeyStatus::Valid,
            Standing::Expired(_) => KeyStatus::Expired,
            Standing::Revoked => KeyStatus::Revoked,
            Standing::Unbound => KeyStatus::Unbound,
            Standing::NotForSigning => KeyStatus::NotForSigning,
            Standing::Weak => KeyStatus::Weak,
        },
        expires,
    })
}
