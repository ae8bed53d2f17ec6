//! Answers a registry's demand for a login: directly, or by way of its token service.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use muster_model::{content::Payload, image::RegistryLogin};
use reqwest::{Url, header::HeaderValue};
use serde::Deserialize;

use crate::{ErrorKind, ImageError};

/// What to do about a 401.
#[derive(Debug, PartialEq)]
pub enum Answer {
    /// Repeat the request with this `Authorization`.
    Header(HeaderValue),
    /// `GET` a token.
    Fetch { url: Url, authorization: Option<HeaderValue> },
    /// `POST` for a token.
    Exchange { url: Url, form: Vec<(&'static str, String)> },
}

/// `challenges` is the `WWW-Authenticate` header. With `needs_tls`, no login is sent in the clear.
pub fn answer(
    challenges: &str,
    login: Option<&RegistryLogin>,
    repository: &str,
    needs_tls: bool,
) -> Result<Answer, ImageError> {
    let password = match login {
        Some(RegistryLogin::RegistryToken(token)) => {
            return bearer(&text(token)).map(Answer::Header);
        }
        Some(RegistryLogin::Password { username, password }) => {
            let pair = [username.as_bytes(), password.as_bytes()].join(&b':');
            Some(secret_header(format!("Basic {}", BASE64_STANDARD.encode(pair)))?)
        }
        Some(RegistryLogin::IdentityToken(_)) | None => None,
    };
    let Some(challenge) = parse(challenges).remove("bearer") else {
        return password
            .map(Answer::Header)
            .ok_or_else(|| refusal(login, "it asks for a password"));
    };
    let realm = challenge.get("realm").and_then(|realm| Url::parse(realm).ok());
    let Some(mut url) = realm else {
        return Err(
            ErrorKind::Unreachable.because("it asks for a token and names no token service")
        );
    };
    if needs_tls && login.is_some() && url.scheme() != "https" {
        return Err(ErrorKind::Unauthorised
            .because(format!("its token service {url} would get the login unencrypted"))
            .fix("serve it over TLS, or name the registry with --insecure-registry"));
    }
    let own = format!("repository:{repository}:pull");
    let scope = challenge.get("scope").filter(|scope| !scope.is_empty()).unwrap_or(&own);
    // A login is checked without asking for access to anything.
    let scope = Some(scope).filter(|_| !repository.is_empty());
    let service = challenge.get("service").map(|service| ("service", service.clone()));
    if let Some(RegistryLogin::IdentityToken(token)) = login {
        // OAuth takes all scopes in one field, where a query has a field for each.
        let mut form = Vec::from_iter(scope.map(|all| ("scope", all.clone())));
        form.extend(service);
        form.push(("grant_type", "refresh_token".to_owned()));
        form.push(("refresh_token", text(token)));
        form.push(("client_id", "muster".to_owned()));
        return Ok(Answer::Exchange { url, form });
    }
    let scopes = scope.into_iter().flat_map(|all| all.split(' '));
    let form = scopes.map(|scope| ("scope", scope.to_owned())).chain(service);
    url.query_pairs_mut().extend_pairs(form);
    Ok(Answer::Fetch { url, authorization: password })
}

/// The `Authorization` that a token service's reply grants.
pub fn granted(reply: &[u8]) -> Result<HeaderValue, ImageError> {
    #[derive(Deserialize)]
    struct Reply {
        token: Option<String>,
        access_token: Option<String>,
    }

    let reply = serde_json::from_slice::<Reply>(reply).ok();
    let mut tokens =
        reply.into_iter().flat_map(|reply| [reply.token, reply.access_token]).flatten();
    match tokens.find(|token| !token.is_empty()) {
        Some(token) => bearer(&token),
        None => Err(ErrorKind::Unreachable.because("its token service answered without a token")),
    }
}

pub fn refusal(login: Option<&RegistryLogin>, said: &str) -> ImageError {
    ErrorKind::Unauthorised.because(match login {
        Some(RegistryLogin::Password { username, .. }) => {
            format!("authentication failed for the user {username}: {said}")
        }
        Some(_) => format!("authentication failed for the stored token: {said}"),
        None => format!("authentication is required, or the image does not exist: {said}"),
    })
}

fn text(secret: &Payload) -> String {
    String::from_utf8_lossy(secret.as_bytes()).into_owned()
}

fn bearer(token: &str) -> Result<HeaderValue, ImageError> {
    secret_header(format!("Bearer {token}"))
}

fn secret_header(value: String) -> Result<HeaderValue, ImageError> {
    let mut header = HeaderValue::try_from(value)
        .map_err(|_| ErrorKind::Unauthorised.because("the token holds a control character"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// Each scheme's parameters, from `Basic realm="a", Bearer realm="b",scope="c,d"`.
fn parse(header: &str) -> BTreeMap<String, BTreeMap<String, String>> {
    let mut words = vec![String::new()];
    let (mut chars, mut quoted) = (header.chars(), false);
    while let Some(c) = chars.next() {
        match c {
            '"' => quoted = !quoted,
            ',' | ' ' | '\t' if !quoted => words.push(String::new()),
            _ => {
                let c = if c == '\\' && quoted { chars.next() } else { Some(c) };
                words.last_mut().into_iter().for_each(|word| word.extend(c));
            }
        }
    }
    let mut challenges = BTreeMap::<_, BTreeMap<_, _>>::new();
    let mut scheme = String::new();
    for word in words.iter().filter(|word| !word.is_empty()) {
        match word.split_once('=') {
            Some((key, value)) => {
                let parameters = challenges.entry(scheme.clone()).or_default();
                parameters.insert(key.to_ascii_lowercase(), value.to_owned());
            }
            None => scheme = word.to_ascii_lowercase(),
        }
    }
    challenges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_asked_for_as_the_challenge_says() {
        for (challenge, query) in [
            (r#"Bearer realm="https://t.example/""#, "scope=repository%3Aapp%3Apull"),
            (
                r#"bearer Realm=https://t.example/?a=1, service=s,scope="x""#,
                "a=1&scope=x&service=s",
            ),
            (
                r#"Basic realm="a, \"b", Bearer realm="https://t.example",scope="a,b c""#,
                "scope=a%2Cb&scope=c",
            ),
        ] {
            let url = format!("https://t.example/?{query}").parse().unwrap();
            let expected = Answer::Fetch { url, authorization: None };
            assert_eq!(answer(challenge, None, "app", true), Ok(expected));
        }
    }

    #[test]
    fn an_exchange_has_one_field_of_scopes_and_a_check_of_a_login_has_none() {
        let login = RegistryLogin::IdentityToken(b"t".to_vec().into());
        let challenge = r#"Bearer realm="https://t.example",scope="a b""#;
        for (repository, expected) in [("app", &["a b"][..]), ("", &[])] {
            let answer = answer(challenge, Some(&login), repository, true);
            let Ok(Answer::Exchange { form, .. }) = answer else { panic!("{answer:?}") };
            let scopes = form.iter().filter(|(key, _)| *key == "scope");
            assert_eq!(Vec::from_iter(scopes.map(|(_, value)| value.as_str())), expected);
        }
    }

    #[test]
    fn a_registry_behind_tls_cannot_send_the_login_over_plain_http() {
        let login = RegistryLogin::IdentityToken(b"t".to_vec().into());
        let answer =
            |needs_tls| answer("Bearer realm=http://t.example", Some(&login), "a", needs_tls);
        assert_eq!(answer(true).unwrap_err().kind(), ErrorKind::Unauthorised);
        assert!(matches!(answer(false), Ok(Answer::Exchange { .. })));
    }
}
