//! Registries that refuse, fail, stall or lie.

use std::time::{Duration, Instant};

use muster_image::{ErrorKind, Patience};
use muster_model::image::Platform;

use crate::{
    fixture::*,
    mock::{Mock, Reply},
};

#[tokio::test]
async fn each_answer_has_its_kind_and_only_passing_faults_are_retried() {
    for (status, kind, requests, fix) in [
        (401, ErrorKind::Unauthorised, 1, "docker login"),
        (403, ErrorKind::Unauthorised, 1, "docker login"),
        (404, ErrorKind::NotFound, 1, "name and tag"),
        (429, ErrorKind::Unreachable, 5, "rate limit"),
        (500, ErrorKind::Unreachable, 5, "registry is up"),
    ] {
        let (mock, node) = (Mock::start(), Node::new());
        mock.intercept(move |_, _| Reply::new(status, r#"{"errors":[{"message":"\u001b[2J"}]}"#));
        let (name, from) = (mock.name("1"), format!("from {}:", mock.host()));
        let pulled = node.pull(&name).await;
        assert!(!pulled.as_ref().unwrap_err().to_string().contains(char::is_control));
        assert_fails(pulled, kind, &[&name, &from, fix]);
        assert_eq!(mock.requests("").len(), requests, "{status}");
        assert_fails(node.resolve(&name).await, kind, &[&name, fix]);
        assert!(mock.requests("").len() <= requests + 2, "a lookup is not retried");
    }
}

#[tokio::test]
async fn a_lookup_does_not_wait_to_try_a_closed_port_again() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let forever = Duration::from_secs(3600);
    let node = Node::with(Default::default(), Patience { pause: forever, ..patience() });
    let name = format!("{}/app", socket.local_addr().unwrap());
    let resolved = tokio::time::timeout(Duration::from_secs(25), node.resolve(&name)).await;
    assert_fails(resolved.unwrap(), ErrorKind::Unreachable, &["refused"]);
}

#[tokio::test]
async fn retry_after_is_obeyed_up_to_a_limit() {
    let (mock, node) = (Mock::start(), Node::new());
    let name = mock.push("1", &[layer("a")]);
    mock.intercept(|_, _| Reply::new(429, "").header("Retry-After", 86_400));
    assert_fails(node.pull(&name).await, ErrorKind::Unreachable, &["429"]);
    assert_eq!(mock.requests("").len(), 1);

    let mut first = None;
    mock.intercept(move |_, reply| {
        match first.get_or_insert_with(Instant::now).elapsed().as_secs() {
            0 => Reply::new(429, "").header("Retry-After", 1),
            _ => reply,
        }
    });
    node.pull(&name).await.unwrap();
    assert_eq!(mock.requests("manifests").len(), 3);
}

#[tokio::test]
async fn silence_ends_in_a_timeout() {
    let short = Duration::from_millis(200);
    let impatient = Patience { lookup: short, stall: short, attempts: 2, ..patience() };
    let (mock, node) = (Mock::start(), Node::with(Default::default(), impatient));
    mock.intercept(|_, _| Reply::silence());
    assert_fails(node.resolve(&mock.name("1")).await, ErrorKind::Unreachable, &["no answer"]);
    assert_fails(node.pull(&mock.name("1")).await, ErrorKind::Unreachable, &["no answer"]);
}

#[tokio::test]
async fn a_broken_or_stalled_download_resumes() {
    for hangs in [false, true] {
        let stall = Duration::from_secs(2);
        let node = Node::with(Default::default(), Patience { stall, attempts: 20, ..patience() });
        let (mock, blob) = (Mock::start(), digest(&layer("a")));
        let name = mock.push("1", &[layer("a")]);
        let wanted = blob.clone();
        mock.intercept(move |request, mut reply| {
            if request.is_for(&wanted) && request.header("range").is_empty() {
                (reply.cut_at, reply.hangs) = (Some(1000), hangs);
            }
            reply
        });
        assert_eq!(contents(&node.pull(&name).await.unwrap()), ["a"]);
        assert_eq!(mock.requests(blob).last().unwrap().header("range"), "bytes=1000-");
    }
}

#[tokio::test]
async fn a_download_starts_over_where_ranges_are_ignored_or_wrong() {
    for status in [200, 206, 416] {
        let (mock, node) = (Mock::start(), Node::new());
        let (name, mut cut) = (mock.push("1", &[layer("a")]), Some(1000));
        mock.intercept(move |request, mut reply| {
            if !request.header("range").is_empty() {
                return Reply::new(status, layer("a")).header("Content-Range", "bytes 0-1/2");
            }
            reply.cut_at = cut.take_if(|_| request.is_for(digest(&layer("a"))));
            reply
        });
        assert_eq!(contents(&node.pull(&name).await.unwrap()), ["a"], "{status}");
    }
}

#[tokio::test]
async fn attempts_run_out_only_without_headway() {
    let (mock, node) = (Mock::start(), Node::new());
    let name = mock.push("1", &[Tar::new().file("f", vec![7; 7 << 20]).end()]);
    let cut_at = |length| {
        mock.intercept(move |_, mut reply| {
            reply.cut_at = Some(length);
            reply
        });
    };
    cut_at(1000);
    assert_fails(node.pull(&name).await, ErrorKind::Unreachable, &["layer sha256:", "broke off"]);
    node.assert_empty();
    cut_at(1 << 20);
    assert_eq!(node.pull(&name).await.map(|_| node.store.list()[0].size.0), Ok(7 << 20));
}

#[tokio::test]
async fn altered_bytes_are_refused_and_never_kept() {
    let (mock, native) = (Mock::start(), Platform::native());
    let layers = [layer(&native.to_string())];
    let name = mock.publish("1", |blobs| blobs.index(&[&native.to_string()]));
    let (config, blob) = (digest(&config(&native, &layers)), digest(&layers[0]));
    let alterations: [fn(&mut Vec<u8>); 2] = [|body| body[9] ^= 1, |body| body.push(b' ')];
    for part in ["manifests/1", "manifests/sha256", config.hex(), blob.hex()] {
        let node = Node::new();
        for alter in alterations {
            let part = part.to_owned();
            mock.intercept(move |request, mut reply| {
                if request.is_for(&part) {
                    alter(&mut reply.body);
                }
                reply
            });
            assert_fails(node.pull(&name).await, ErrorKind::Corrupt, &[&name]);
            node.assert_empty();
        }
        mock.intercept(|_, reply| reply);
        assert_eq!(contents(&node.pull(&name).await.unwrap()), [native.to_string()]);
    }
}

#[tokio::test]
async fn a_layer_cannot_pass_for_another() {
    let (mock, node) = (Mock::start(), Node::new());
    let config = config(&Platform::native(), &[layer("true")]);
    for (blobs, says) in [(vec![layer("false")], "instead of"), (vec![], "lists 0 layers")] {
        let name = mock.publish("1", |all| all.manifest(&config, &blobs));
        assert_fails(node.pull(&name).await, ErrorKind::Corrupt, &[says]);
        node.assert_empty();
    }
}
