//! Logins, redirects, mirrors and proxies: who is asked, and who sees a secret.

use std::env;

use muster_image::{ErrorKind, RegistrySettings};
use muster_model::image::RegistryLogin;

use crate::{
    fixture::*,
    mock::{Mock, Reply},
};

const BASIC: &str = "Basic YW5uOnB3";

fn demand_password(mock: &Mock, then: impl Fn(&str, Reply) -> Reply + Send + 'static) {
    mock.intercept(move |request, reply| match request.header("authorization") {
        BASIC => then(&request.target, reply),
        _ => Reply::new(401, "").header("WWW-Authenticate", r#"Basic realm="r""#),
    });
}

async fn pull_as_ann(node: &Node, name: &str) -> Vec<String> {
    contents(&node.store.ensure(&spec(name), Some(&password("ann", "pw")), |_| {}).await.unwrap())
}

fn saw_a_login(mock: &Mock) -> bool {
    mock.requests("").iter().any(|request| !request.header("authorization").is_empty())
}

#[tokio::test]
async fn each_kind_of_login_gets_a_token_and_gets_another_when_it_expires() {
    let secret = |text: &str| text.as_bytes().to_vec().into();
    let (mock, tokens) = (Mock::start(), Mock::start());
    let name = mock.push("1", &[layer("a")]);
    let mut issued = 0;
    tokens.intercept(move |request, _| {
        issued += 1;
        let asked = "scope=repository%3Ateam%2Fapp%3Apull&service=s";
        let exchange = format!("{asked}&grant_type=refresh_token&refresh_token=id&");
        if request.is_for(asked) && ["", BASIC].contains(&request.header("authorization")) {
            Reply::new(200, format!(r#"{{"token": "t{issued}"}}"#))
        } else if request.method == "POST" && request.body.starts_with(&exchange) {
            Reply::new(200, format!(r#"{{"access_token": "t{issued}"}}"#))
        } else {
            Reply::new(if request.method == "POST" { 400 } else { 401 }, "")
        }
    });
    let challenge = format!(r#"Bearer realm="http://{}/token",service="s""#, tokens.host());
    let mut spent = Vec::new();
    mock.intercept(move |request, reply| match request.header("authorization").to_owned() {
        token if token == "Bearer given" => reply,
        token if token.starts_with("Bearer t") && !spent.contains(&token) => {
            spent.push(token);
            reply
        }
        _ => Reply::new(401, "").header("WWW-Authenticate", &challenge),
    });

    for (login, is_right) in [
        (None, true),
        (Some(password("ann", "pw")), true),
        (Some(RegistryLogin::IdentityToken(secret("id"))), true),
        (Some(RegistryLogin::RegistryToken(secret("given"))), true),
        (Some(password("ann", "wrong")), false),
        (Some(RegistryLogin::IdentityToken(secret("wrong"))), false),
        (Some(RegistryLogin::RegistryToken(secret("wrong"))), false),
    ] {
        let pulled = Node::new().store.ensure(&spec(&name), login.as_ref(), |_| {}).await;
        match is_right {
            true => assert!(pulled.is_ok(), "{login:?}: {pulled:?}"),
            false => assert_fails(pulled, ErrorKind::Unauthorised, &["authentication failed"]),
        }
    }
}

#[tokio::test]
async fn a_wrong_login_does_not_fail_the_right_one_beside_it() {
    let (mock, node) = (Mock::start(), Node::new());
    let name = mock.push("1", &[layer("a")]);
    demand_password(&mock, |_, reply| reply);
    let (without, with) = tokio::join!(node.pull(&name), pull_as_ann(&node, &name));
    assert_fails(without, ErrorKind::Unauthorised, &["authentication is required"]);
    assert_eq!(with, ["a"]);
}

#[tokio::test]
async fn a_redirect_never_takes_the_login_along() {
    let (mock, storage) = (Mock::start(), Mock::start());
    let name = mock.push("1", &[layer("a")]);
    storage.push("1", &[layer("a")]);
    let (away, redirect) =
        (storage.host(), |to: String| Reply::new(307, "").header("Location", to));
    demand_password(&mock, move |target, _| match target.strip_prefix("/moved") {
        Some(target) => redirect(format!("http://{away}/first{target}")),
        None => redirect(format!("/moved{target}")),
    });
    storage.intercept(move |request, reply| match request.target.strip_prefix("/first") {
        Some(target) => redirect(target.to_owned()),
        None => reply,
    });
    assert_eq!(pull_as_ann(&Node::new(), &name).await, ["a"]);

    let (node, login) = (Node::new(), password("ann", "pw"));
    let resolve = async || node.store.resolve(&name.parse().unwrap(), Some(&login)).await;
    let challenge = format!("Bearer realm=http://{}/token", storage.host());
    storage.intercept(move |_, _| Reply::new(401, "").header("WWW-Authenticate", &challenge));
    assert_fails(resolve().await, ErrorKind::Unauthorised, &[]);
    storage.intercept(move |request, _| redirect(request.target.clone()));
    assert_fails(resolve().await, ErrorKind::Unreachable, &["redirects more than"]);
    assert!(!saw_a_login(&storage));
}

#[tokio::test]
async fn a_registry_that_redirects_to_another_is_followed_there_as_a_guest() {
    let [front, back, tokens] = [(); 3].map(|()| Mock::start());
    back.push("1", &[layer("a")]);
    let away = back.host();
    demand_password(&front, move |target, _| {
        Reply::new(307, "").header("Location", format!("http://{away}{target}"))
    });
    tokens.intercept(|_, _| Reply::new(200, r#"{"token": "guest"}"#));
    let challenge = format!("Bearer realm=http://{}/token", tokens.host());
    back.intercept(move |request, reply| match request.header("authorization") {
        "Bearer guest" => reply,
        _ => Reply::new(401, "").header("WWW-Authenticate", &challenge),
    });
    assert_eq!(pull_as_ann(&Node::new(), &front.name("1")).await, ["a"]);
    assert!(back.requests("").iter().all(|request| request.header("authorization") != BASIC));
    assert!(!saw_a_login(&tokens));
}

#[tokio::test]
async fn mirrors_come_first_and_the_registry_makes_up_for_them() {
    let [mock, broken, mirror] = [(); 3].map(|()| Mock::start());
    let urls =
        vec![format!("http://{}", broken.host()), format!("http://{}/cache/", mirror.host())];
    let settings = RegistrySettings { mirrors: [(mock.host(), urls)].into(), ..Default::default() };
    let node = Node::with(settings, patience());
    broken.intercept(|_, _| Reply::new(500, ""));
    demand_password(&mock, |_, reply| reply);
    for tag in ["mirrored", "altered", "absent"] {
        mock.push(tag, &[layer(tag)]);
    }
    for tag in ["mirrored", "altered"] {
        mirror.push(tag, &[layer(tag)]);
    }
    mirror.intercept(|request, reply| match request.is_for(digest(&layer("altered"))) {
        true => Reply::new(200, layer("changed")),
        false => reply,
    });

    node.resolve(&mock.name("mirrored")).await.unwrap();
    assert_eq!(pull_as_ann(&node, &mock.name("mirrored")).await, ["mirrored"]);
    assert!(mock.requests("").is_empty() && broken.requests("blobs").is_empty());
    assert!(!mirror.requests("/cache/v2/team/app/manifests/mirrored?ns=127.0.0.1").is_empty());
    for tag in ["altered", "absent"] {
        assert_eq!(pull_as_ann(&node, &mock.name(tag)).await, [tag]);
    }
    let says = ["authentication is required", &format!("mirror {}", broken.host())];
    assert_fails(node.pull(&mock.name("none")).await, ErrorKind::Unauthorised, &says);

    demand_password(&mirror, |_, reply| reply);
    mock.push("private", &[layer("private")]);
    assert_eq!(pull_as_ann(&node, &mock.name("private")).await, ["private"]);
    assert!(!saw_a_login(&mirror) && !saw_a_login(&broken));
}

#[tokio::test]
async fn a_proxy_is_used_except_for_loopback_and_no_proxy() {
    if let Ok(port) = env::var("PORT") {
        let hosts = ["far.localhost", "near.localhost", "localhost", "127.0.0.1"];
        let insecure: Vec<_> = hosts.iter().map(|host| format!("{host}:{port}")).collect();
        let settings = RegistrySettings { insecure: insecure.clone(), ..Default::default() };
        let node = Node::with(settings, patience());
        for (host, expected) in insecure.iter().zip(["proxied", "direct", "direct", "direct"]) {
            assert_eq!(contents(&node.pull(&format!("{host}/app:1")).await.unwrap()), [expected]);
        }
        return;
    }
    let (mock, proxy) = (Mock::start(), Mock::start());
    mock.push("1", &[layer("direct")]);
    proxy.push("1", &[layer("proxied")]);
    let (url, port) = (format!("http://ann:pw@{}", proxy.host()), mock.port.to_string());
    let exempt = format!("near.localhost:{port}");
    rerun_with(&[
        ("PORT", &port),
        ("HTTPS_PROXY", &url),
        ("http_proxy", &url),
        ("NO_PROXY", &exempt),
    ]);
    let seen = proxy.requests("");
    assert_eq!(
        (&seen[0].method[..], &seen[0].target),
        ("CONNECT", &format!("far.localhost:{port}"))
    );
    assert!(seen.iter().all(|request| request.header("proxy-authorization") == BASIC));
}
